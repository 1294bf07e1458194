"""refonnx itself."""

from collections.abc import Mapping
from typing import Any

import onnx

import refonnx


def run(model: onnx.ModelProto, feeds: Mapping[str, Any], *, kernels: bool = True) -> list[Any]:
    return list(refonnx.run(model, feeds, kernels=kernels, threads=1))
