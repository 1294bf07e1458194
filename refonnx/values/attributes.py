"""Node attributes as Python values."""

from typing import Any

from onnx import AttributeProto

from refonnx.errors import ModelError
from refonnx.values.external import ExternalData
from refonnx.values.tensors import decode_sparse_tensor, decode_tensor
from refonnx.values.types import decode_type


def decode_attribute(proto: AttributeProto, external: ExternalData | None = None) -> Any:
    """A number, a str, an array, a ValueType or a GraphProto, or a tuple of them."""
    match proto.type:
        case AttributeProto.INT:
            return proto.i
        case AttributeProto.FLOAT:
            return proto.f
        case AttributeProto.INTS:
            return tuple(proto.ints)
        case AttributeProto.FLOATS:
            return tuple(proto.floats)
        case AttributeProto.STRING:
            return _text(proto.s, proto)
        case AttributeProto.STRINGS:
            return tuple(_text(item, proto) for item in proto.strings)
        case AttributeProto.TENSOR:
            return decode_tensor(proto.t, external)
        case AttributeProto.TENSORS:
            return tuple(decode_tensor(item, external) for item in proto.tensors)
        case AttributeProto.SPARSE_TENSOR:
            return decode_sparse_tensor(proto.sparse_tensor, external)
        case AttributeProto.TYPE_PROTO:
            return decode_type(proto.tp)
        case AttributeProto.GRAPH:
            return proto.g
    kind = AttributeProto.AttributeType.Name(proto.type)
    raise ModelError(f"attribute {proto.name!r} is of type {kind}, which no operator takes")


def _text(data: bytes, proto: AttributeProto) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise ModelError(f"attribute {proto.name!r} is not UTF-8 text") from error
