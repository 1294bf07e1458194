"""The declared type of a value, and how a value reads in a message."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, TypeAlias

import numpy as np
from onnx import TensorShapeProto, TypeProto, ValueInfoProto

from refonnx.errors import UnsupportedError
from refonnx.values.dtypes import DType, Value, dtype_name, dtype_of, onnx_name
from refonnx.values.text import as_str, one_line

# A dimension is a size, the name of a symbolic size, or unknown.
Shape: TypeAlias = tuple[int | str | None, ...]
Tolerate: TypeAlias = Callable[[str], None]  # told of each harmless violation


@dataclass(frozen=True, slots=True)
class ValueType:
    """A `TypeProto`, decoded. Whatever the model leaves out is None."""

    kind: Literal["tensor", "seq", "map", "optional"] | None = None
    dtype: DType | None = None  # of a tensor's elements, or of a map's keys
    shape: Shape | None = None
    item: "ValueType | None" = None  # what a sequence, map or optional holds

    def __str__(self) -> str:
        element = "?" if self.dtype is None else onnx_name(self.dtype)
        match self.kind:
            case "tensor":
                return f"tensor({element})"
            case "map":
                return f"map({element},{self.item})"
            case None:
                return "?"
        return f"{self.kind}({self.item})"


@dataclass(frozen=True, slots=True)
class ValueInfo:
    """A graph's input or output."""

    name: str
    declared: ValueType

    @property
    def type(self) -> str:
        """As ONNX writes it: `tensor(float)`, `seq(tensor(int64))`."""
        return str(self.declared)

    @property
    def dtype(self) -> DType | None:
        """The element type, if this is a tensor."""
        return self.declared.dtype if self.declared.kind == "tensor" else None

    @property
    def shape(self) -> Shape | None:
        return self.declared.shape

    def __repr__(self) -> str:
        return f"ValueInfo(name={self.name!r}, type={self.type!r}, shape={self.shape})"


def decode_value_info(proto: ValueInfoProto, tolerate: Tolerate | None = None) -> ValueInfo:
    declaration = proto.type
    if not declaration.HasField("tensor_type"):
        return ValueInfo(proto.name, decode_type(declaration, tolerate))
    declared, violations = _decode_bytes(declaration.SerializeToString())
    if tolerate:
        for violation in violations:
            tolerate(violation)
    return ValueInfo(proto.name, declared)


@lru_cache(maxsize=4096)
def _decode_bytes(data: bytes) -> tuple[ValueType, list[str]]:
    """A type and its violations. Serialising one takes a tenth of the time of walking it."""
    violations: list[str] = []
    return decode_type(TypeProto.FromString(data), violations.append), violations


def decode_type(proto: TypeProto, tolerate: Tolerate | None = None) -> ValueType:
    match kind := proto.WhichOneof("value"):
        case "tensor_type" | "sparse_tensor_type":
            tensor = getattr(proto, kind)
            dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
            if not tensor.HasField("shape"):
                return ValueType("tensor", dtype)
            return ValueType("tensor", dtype, _decode_shape(tensor.shape, tolerate))
        case "sequence_type":
            return ValueType("seq", item=decode_type(proto.sequence_type.elem_type, tolerate))
        case "optional_type":
            return ValueType("optional", item=decode_type(proto.optional_type.elem_type, tolerate))
        case "map_type":
            key, item = proto.map_type.key_type, proto.map_type.value_type
            return ValueType("map", dtype_of(key), item=decode_type(item, tolerate))
        case None:
            return ValueType()
    raise UnsupportedError(f"values of {kind} are not supported")


def _decode_shape(proto: TensorShapeProto, tolerate: Tolerate | None) -> Shape:
    shape: list[int | str | None] = []
    for dim in proto.dim:
        size = dim.dim_value
        if size > 0 or (size == 0 and dim.HasField("dim_value")):
            shape.append(size)
            continue
        if size < 0 and tolerate:
            tolerate(f"a declared shape has dim_value {size}, which is read as unknown")
        shape.append(as_str(dim.dim_param) or None)
    return tuple(shape)


def fits(sizes: tuple[int, ...], shape: Shape) -> bool:
    """Whether a tensor's sizes agree with the rank and the fixed sizes of a declared shape."""
    if len(sizes) != len(shape):
        return False
    for size, declared in zip(sizes, shape, strict=True):
        if size != declared and isinstance(declared, int):
            return False
    return True


def describe_shape(shape: Shape) -> str:
    return "[" + ",".join("?" if size is None else one_line(str(size)) for size in shape) + "]"


def describe(value: Value) -> str:
    """Type and shape in a few characters: `float32[2,3]`."""
    if isinstance(value, np.ndarray):
        return dtype_name(value.dtype) + describe_shape(value.shape)
    if isinstance(value, list):
        first = f" from {describe(value[0])}" if value else ""
        return f"sequence of {len(value)}{first}"
    if isinstance(value, dict):
        return f"map of {len(value)}"
    return "none" if value is None else type(value).__name__
