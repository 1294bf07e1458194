"""What a graph declares of its inputs and outputs, held against what it computes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from refonnx.errors import ModelError
from refonnx.ops.core.context import tolerate
from refonnx.ops.core.signature import NOTHING, TypeKey, type_name
from refonnx.values.dtypes import Value, dtype_name
from refonnx.values.rounding import unrounded_dtype
from refonnx.values.types import ValueInfo, ValueType

Types = Mapping[str, TypeKey | None]


def input_type(info: ValueInfo, constants: dict[str, Value]) -> TypeKey | None:
    if not info.name:
        raise ModelError("a graph input has no name")
    default = constants.get(info.name)
    if default is not None and info.dtype is not None and default.dtype != info.dtype:
        raise ModelError(
            f"input {info.name!r} is declared {dtype_name(info.dtype)}, "
            f"but its initializer is {dtype_name(default.dtype)}"
        )
    return info.dtype


def checked_output(info: ValueInfo, types: Types, main: bool, lenient: bool) -> ValueInfo:
    """The output's declaration, with its element type filled in if the model leaves that out."""
    if info.name not in types or not info.name:
        raise ModelError(f"undefined name {info.name!r}, listed as an output")
    declared, computed = info.declared, types[info.name]
    if lenient:  # A body's declaration only tells what its results would be after no trips.
        return ValueInfo(info.name, ValueType()) if main else info
    if main and declared.shape is None and declared.kind in ("tensor", None):
        tolerate(f"output {info.name!r} declares no shape")
    if declared.dtype is computed and declared.kind == "tensor":
        return info
    if not isinstance(computed, np.dtype):
        return info
    if info.dtype is None and info.declared.kind in ("tensor", None):
        return ValueInfo(info.name, ValueType("tensor", computed, info.shape))
    check_output_type(info, computed)
    return info


def check_output_type(info: ValueInfo, computed: TypeKey) -> None:
    declared = info.declared
    if not _is_of_type(computed, declared):
        raise ModelError(
            f"output {info.name!r} is declared {dtype_name(info.dtype) if info.dtype else declared}"
            f", but the graph computes type {type_name(computed)}"
        )


def _is_of_type(key: TypeKey, declared: ValueType) -> bool:
    item = declared.item or ValueType()
    match declared.kind:
        case "tensor":
            return isinstance(key, np.dtype) and (declared.dtype is None or declared.dtype == key)
        case "seq":
            return isinstance(key, tuple) and (key[1] is None or _is_of_type(key[1], item))
        case "optional":
            return key is NOTHING or _is_of_type(key, item)
        case "map":
            return isinstance(key, str) and key == "map"
    return True


def unrounded_info(info: ValueInfo) -> ValueInfo:
    if info.dtype is None:
        return info
    return ValueInfo(info.name, replace(info.declared, dtype=unrounded_dtype(info.dtype)))
