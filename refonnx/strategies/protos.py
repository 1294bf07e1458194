"""Python values as protobuf."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from onnx import AttributeProto, TypeProto, ValueInfoProto, helper, numpy_helper

from refonnx.ops.core.define import ML
from refonnx.values.dtypes import code_of
from refonnx.values.types import ValueType


def attribute_proto(name: str, value: Any, kind: Any) -> AttributeProto:
    """`kind` is the type that the schema gives the attribute."""
    match kind:
        case AttributeProto.INT:
            number = code_of(value) if isinstance(value, np.dtype) else int(value)
            return AttributeProto(name=name, type=kind, i=number)
        case AttributeProto.FLOAT:
            return AttributeProto(name=name, type=kind, f=float(value))
        case AttributeProto.INTS:
            return AttributeProto(name=name, type=kind, ints=map(int, value))
        case AttributeProto.FLOATS:
            return AttributeProto(name=name, type=kind, floats=map(float, value))
        case AttributeProto.STRINGS:
            return AttributeProto(name=name, type=kind, strings=[x.encode() for x in value])
        case AttributeProto.TENSOR:
            value = numpy_helper.from_array(value)
        case AttributeProto.TYPE_PROTO:
            value = type_proto(value)
    return helper.make_attribute(name, value)


def type_proto(declared: ValueType) -> TypeProto:
    code = 0 if declared.dtype is None else code_of(declared.dtype)
    if declared.item is None:
        return helper.make_tensor_type_proto(code, declared.shape)
    item = type_proto(declared.item)
    if declared.kind == "map":
        return helper.make_map_type_proto(code, item)
    if declared.kind == "seq":
        return helper.make_sequence_type_proto(item)
    return helper.make_optional_type_proto(item)


def value_info(name: str, declared: ValueType) -> ValueInfoProto:
    return ValueInfoProto(name=name, type=type_proto(declared))


def lowest_ir_version(opsets: Mapping[str, int]) -> int:
    """At least 4, before which every initializer also had to be an input."""
    return max(4, _first_release(opsets.get("", 1), opsets.get(ML, 1)))


@cache
def _first_release(opset: int, ml_opset: int) -> int:
    return min(row[1] for row in helper.VERSION_TABLE if row[2] >= opset and row[3] >= ml_opset)
