"""refonnx itself."""

from collections.abc import Mapping
from typing import Any

import onnx

import refonnx
from refonnx.native import cpu_level


def run(model: onnx.ModelProto, feeds: Mapping[str, Any], *, kernels: bool = True) -> list[Any]:
    return runtime_run(model, feeds, kernels)


def runtime_run(model: onnx.ModelProto, feeds: Mapping[str, Any], kernels: bool) -> list[Any]:
    return list(refonnx.run(model, feeds, kernels=kernels, threads=1))


def check(kernels: bool = False) -> None:
    if kernels and not cpu_level():
        raise ValueError("the C kernels are not built, so numpy would run instead")
