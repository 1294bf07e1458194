"""Python values as protobuf, and the types that a model must declare."""

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from onnx import (
    AttributeProto,
    ModelProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    checker,
    helper,
    numpy_helper,
)
from onnx.shape_inference import InferenceError, infer_shapes

from refonnx.graph.walk import all_subgraphs
from refonnx.ops.core.define import ML
from refonnx.values.dtypes import Value, code_of
from refonnx.values.types import ValueType

_LONGEST_SHAPE = 1024  # Inference reads the elements of shapes, axes and splits, never of weights.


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


def type_of(value: Value, *, sizes: bool = True) -> TypeProto | None:
    """The type that a value shows, if it shows one. Without `sizes`, only a tensor's rank."""
    if isinstance(value, np.ndarray):
        shape = value.shape if sizes else [None] * value.ndim
        return helper.make_tensor_type_proto(code_of(value.dtype), shape)
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        item = helper.make_tensor_type_proto(code_of(value[0].dtype), None)
        return helper.make_sequence_type_proto(item)
    return None


def tensor_info(tensor: TensorProto) -> ValueInfoProto:
    return helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)


def inferred_types(model: ModelProto) -> dict[str, TypeProto]:
    """By name and at any depth, as declared or inferred. The weights' data is not copied."""
    main, light = model.graph, ModelProto(ir_version=model.ir_version)
    light.opset_import.extend(model.opset_import)
    light.functions.extend(model.functions)
    for field in ("node", "input", "output", "value_info", "sparse_initializer"):
        getattr(light.graph, field).extend(getattr(main, field))
    for t in main.initializer:
        bare = TensorProto(name=t.name, data_type=t.data_type, dims=t.dims)
        light.graph.initializer.append(t if math.prod(t.dims) <= _LONGEST_SHAPE else bare)
    with suppress(InferenceError, ValueError):
        main = infer_shapes(light).graph
    graphs = (*all_subgraphs(main.node), main)
    values = (value for g in graphs for value in (*g.value_info, *g.output, *g.input))
    return {value.name: value.type for value in values if value.type.WhichOneof("value")}


def passes_checker(model: ModelProto) -> bool:
    try:
        checker.check_model(model, full_check=True)
    except (checker.ValidationError, InferenceError, ValueError, RuntimeError):
        return False
    return True


def lowest_ir_version(opsets: Mapping[str, int]) -> int:
    """At least 4, before which every initializer also had to be an input."""
    return max(4, _first_release(opsets.get("", 1), opsets.get(ML, 1)))


@cache
def _first_release(opset: int, ml_opset: int) -> int:
    return min(row[1] for row in helper.VERSION_TABLE if row[2] >= opset and row[3] >= ml_opset)
