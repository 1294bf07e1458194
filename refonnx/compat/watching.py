"""What a `ReferenceEvaluator` does with each value on request: print it, or check it."""

from collections.abc import Iterable, Mapping

import numpy as np
from onnx import NodeProto, ValueInfoProto

from refonnx.errors import ModelError
from refonnx.values.dtypes import Value
from refonnx.values.types import ValueType, decode_value_info, describe, describe_shape, fits

_MOST_ELEMENTS = 5


def print_node(node: NodeProto, verbose: int) -> None:
    if verbose > 1:
        print(f"{node.op_type}({_shown(node.input)}) -> {_shown(node.output)}")


def print_value(mark: str, name: str, value: Value, verbose: int) -> None:
    if verbose > 2:
        print(f" +{mark} {_shown([name])}: {_summary(value, verbose)}")


def _shown(names: Iterable[str]) -> str:
    return ", ".join(name if name.isprintable() else repr(name) for name in names)


def _summary(value: Value, verbose: int) -> str:
    if isinstance(value, list):
        return ", ".join(_summary(item, verbose) for item in value)
    if not isinstance(value, np.ndarray):
        return repr(value)
    kind = f"{value.dtype}:{value.shape}"
    if verbose > 3 or value.dtype.hasobject:
        first = value.flat[:_MOST_ELEMENTS].tolist()
        many = value.size > _MOST_ELEMENTS
        return f"{kind}:{','.join(map(repr, first))}..." if many else f"{kind}:{first}"
    return f"{kind} in [{value.min()}, {value.max()}]" if value.size else f"{kind} (empty)"


class DeclarationError(ModelError):
    """A value is not of the type or the shape that the model declares for it."""


def check_declarations(declared: Iterable[ValueInfoProto], values: Mapping[str, Value]) -> None:
    """Each value has its declared type and shape, and each dimension's name stands for one size."""
    sizes: dict[str, int] = {}
    for info in map(decode_value_info, declared):
        if info.name in values:
            _check(info.name, values[info.name], info.declared, sizes)


def _check(name: str, value: Value, declared: ValueType, sizes: dict[str, int]) -> None:
    if declared.kind in ("seq", "optional") and declared.item and value is not None:
        for item in value if declared.kind == "seq" else [value]:
            _check(name, item, declared.item, sizes)
    if declared.kind != "tensor":
        return
    shape = declared.shape
    if isinstance(value, np.ndarray) and value.dtype.kind == "U":
        value = value.astype(object)
    is_typed = isinstance(value, np.ndarray) and declared.dtype in (None, value.dtype)
    if not is_typed or (shape is not None and not fits(value.shape, shape)):
        wanted = f"{declared}{'' if shape is None else describe_shape(shape)}"
        raise DeclarationError(f"{name!r} is declared {wanted}, but is {describe(value)}")
    for dim, size in zip(shape or (), value.shape, strict=False):
        if isinstance(dim, str) and sizes.setdefault(dim, size) != size:
            raise DeclarationError(f"dimension {dim!r} is {sizes[dim]}, but {size} in {name!r}")
