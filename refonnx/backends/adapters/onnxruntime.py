"""ONNX Runtime."""

import ctypes
import os
import re
from collections.abc import Mapping
from typing import Any, Literal

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

from refonnx.backends.adapters.conversion import from_bytes, to_bytes
from refonnx.backends.portable import bake_overrides, in_graph_order
from refonnx.values.dtypes import is_numpy_type

# The binding refuses these, or hands them back as plain bytes.
NARROW_TYPES = r"bfloat16|float[468]|int[24]\b"
LEVELS = {
    "none": onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL,
}


def run(
    model: onnx.ModelProto,
    feeds: Mapping[str, Any],
    *,
    optimization: Literal["none", "basic", "extended", "all"] = "all",
    provider: str = "CPUExecutionProvider",
    threads: int = 1,
) -> list[Any]:
    if model.ir_version < 4:  # Here it takes every initializer for a constant.
        model, feeds = bake_overrides(model, feeds)
    feeds = {name: to_binding(value) for name, value in feeds.items()}
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = LEVELS[optimization]
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=[provider], enable_fallback=False
    )
    names = [info.name for info in model.graph.output]
    fed_narrow = any(
        isinstance(x, np.ndarray) and not is_numpy_type(x.dtype) for x in feeds.values()
    )
    gives_narrow = any(re.search(NARROW_TYPES, info.type) for info in session.get_outputs())
    values = {
        name: to_ort_value(x) if fed_narrow or gives_narrow else x for name, x in feeds.items()
    }
    if not gives_narrow:
        return in_graph_order(session.run(names, values), list(model.graph.output))
    if not all(isinstance(x, onnxruntime.OrtValue) for x in values.values()):
        raise NotImplementedError(
            "onnxruntime's Python binding cannot return a type that numpy lacks from a model "
            "that takes strings, sequences or maps"
        )
    return [from_ort_value(x) for x in session.run_with_ort_values(names, values)]


def to_binding(value: Any) -> Any:
    """The binding guesses the type of a map from its first entry, which must be a Python value."""
    if isinstance(value, list) and value and not is_numpy_type(dtype := np.asarray(value[0]).dtype):
        raise NotImplementedError(f"onnxruntime's Python binding cannot carry sequences of {dtype}")
    if not isinstance(value, dict):
        return value
    if not value or any(getattr(x, "dtype", np.float32) == np.float64 for x in value.values()):
        raise NotImplementedError("onnxruntime's Python binding cannot carry empty or double maps")
    return {key: np.asarray(x).item() for key, x in value.items()}


def to_ort_value(value: Any) -> Any:
    """Leaves as they are the values that an `OrtValue` cannot be made of."""
    if not isinstance(value, np.ndarray) or value.dtype == object:
        return value
    code = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    result = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(value.shape), code)
    if data := to_bytes(value):
        if len(data) != result.tensor_size_in_bytes():
            raise NotImplementedError(f"onnxruntime lays out {value.dtype} in an unknown way")
        ctypes.memmove(result.data_ptr(), data, len(data))
    return result


def from_ort_value(value: Any) -> Any:
    if not value.has_value():
        return None
    if not value.is_tensor():
        raise NotImplementedError(
            "onnxruntime's Python binding cannot return sequences or maps with a type that "
            "numpy lacks"
        )
    if not re.search(NARROW_TYPES, value.data_type()):
        return value.numpy().copy()
    size = value.tensor_size_in_bytes()
    data = ctypes.string_at(value.data_ptr(), size) if size else b""
    return from_bytes(data, value.element_type(), value.shape())


def check(provider: str = "CPUExecutionProvider", **others: Any) -> None:
    """onnxruntime would only warn, and test the CPU instead."""
    if provider not in (available := onnxruntime.get_available_providers()):
        raise ValueError(f"onnxruntime has no provider {provider!r}, only {', '.join(available)}")
