"""OpenVINO."""

# ruff: noqa: E402

import functools
import sys
from collections.abc import Mapping
from typing import Any, Literal

# Importing OpenVINO reports home, unless importing its telemetry package fails.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import numpy as np
import onnx
import openvino

from refonnx.backends.adapters.conversion import (
    from_bytes,
    require_tensors,
    simplest_model,
    to_bytes,
    with_fed_shapes,
)
from refonnx.backends.portable import bake_overrides, fed_inputs, threads_for
from refonnx.values.dtypes import is_numpy_type

# OpenVINO's names for the types that numpy lacks, and ONNX's.
NARROW_TYPES = {
    "bf16": "BFLOAT16",
    "f8e4m3": "FLOAT8E4M3FN",
    "f8e5m2": "FLOAT8E5M2",
    "f8e8m0": "FLOAT8E8M0",
    "f4e2m1": "FLOAT4E2M1",
    "i4": "INT4",
    "u4": "UINT4",
    "u2": "UINT2",
}


def run(
    model: onnx.ModelProto,
    feeds: Mapping[str, Any],
    *,
    device: str = "CPU",
    precision: Literal["f32", "f16", "bf16"] = "f32",
    shapes: Literal["fed", "declared"] = "fed",
    threads: int | None = None,
    scratch_folder: str | None = None,
) -> list[Any]:
    require_tensors([*model.graph.input, *model.graph.output], "OpenVINO")
    if shapes == "fed":
        model = with_fed_shapes(model, feeds)
    model, feeds = bake_overrides(model, feeds)
    threads = threads_for(model, feeds) if threads is None else threads
    source: bytes | str = model.SerializeToString()
    if scratch_folder:
        onnx.save(model, source := f"{scratch_folder}/model.onnx")
    converted, compiled = runtime_compile(source, device, settings_for(device, precision, threads))
    names = input_names(converted, model)
    tensors = [to_openvino(feeds[name], converted.input(i)) for i, name in enumerate(names)]
    return [from_openvino(tensor) for tensor in runtime_run(compiled, tensors)]


def settings_for(device: str, precision: str, threads: int) -> dict[str, Any]:
    settings: dict[str, Any] = {"INFERENCE_PRECISION_HINT": precision}
    if device == "CPU":
        settings |= {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
        # Or it quantises activations of its own accord wherever weights are quantised.
        settings |= {"DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}  # 2024 takes it only as text.
    return settings


def runtime_compile(model: bytes | str, device: str, settings: dict[str, Any]) -> Any:
    converted = core().read_model(model)
    return converted, core().compile_model(converted, device, settings)


def runtime_run(compiled: Any, tensors: list[Any]) -> Any:
    request = compiled.create_infer_request()
    for index, tensor in enumerate(tensors):
        request.set_input_tensor(index, tensor)
    request.infer()
    return request.output_tensors


@functools.cache
def core() -> Any:
    return openvino.Core()


def input_names(converted: Any, model: onnx.ModelProto) -> list[str]:
    """OpenVINO drops unused inputs, and renames those that reach an output unchanged."""
    fed = [info.name for info in fed_inputs(model)]
    if len(fed) == len(converted.inputs):
        return fed
    sources = {
        name: node.input[0] for node in model.graph.node if node.input for name in node.output
    }
    names = []
    for port in converted.inputs:
        known = [port.get_node().get_friendly_name(), *port.get_names()]
        name = next((name for name in known if name in fed), known[-1])
        while name in sources:
            name = sources[name]
        if name not in fed or name in names:
            raise NotImplementedError(f"cannot tell which input OpenVINO has renamed {known[0]!r}")
        names.append(name)
    return names


def to_openvino(value: Any, port: Any) -> Any:
    if value.dtype == object:
        if not np.array_equal(fixed := value.astype(str), value):
            raise NotImplementedError("OpenVINO's Python binding drops a string's trailing NULs")
        return openvino.Tensor(fixed)
    tensor = openvino.Tensor(port.get_element_type(), openvino.Shape(value.shape))
    if is_numpy_type(value.dtype):
        tensor.data[...] = value
    elif value.size:
        tensor.data.reshape(-1).view(np.uint8)[:] = np.frombuffer(to_bytes(value), np.uint8)
    return tensor


def from_openvino(tensor: Any) -> Any:
    name = tensor.element_type.get_type_name()
    if name == "string":
        return tensor.str_data.astype(object)
    if name in NARROW_TYPES:  # The binding shows their bytes as some other type.
        code = onnx.TensorProto.DataType.Value(NARROW_TYPES[name])
        return from_bytes(tensor.data.tobytes(), code, list(tensor.shape))
    return tensor.data.copy()


def check(device: str = "CPU", precision: str = "f32", **others: Any) -> None:
    available = core().available_devices
    if device not in available and device not in [name.partition(".")[0] for name in available]:
        raise ValueError(f"OpenVINO has no device {device!r}, only {', '.join(available)}")
    # The precision is only a hint, and a device that lacks it takes another.
    _, compiled = runtime_compile(
        simplest_model().SerializeToString(), device, settings_for(device, precision, 1)
    )
    if (used := compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()) != precision:
        raise ValueError(f"OpenVINO's {device} cannot compute in {precision}: it would use {used}")
