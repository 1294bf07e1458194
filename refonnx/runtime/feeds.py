"""Values on their way into a run, and on their way out."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from refonnx.errors import FeedError
from refonnx.ops.core.context import CURRENT_RUN, reserve, tolerate
from refonnx.values.convert import to_tensor
from refonnx.values.dtypes import STRING, Array, Value, dtype_name
from refonnx.values.maps import TypedMap
from refonnx.values.sequences import TypedSequence
from refonnx.values.tensors import read_only
from refonnx.values.text import suggestion
from refonnx.values.types import Shape, ValueInfo, ValueType, describe_shape, fits

# What exporters write for "any size". Like "?", and unlike a name, it ties no two sizes together.
_PLACEHOLDERS = frozenset({"none", "unk", "unknown", "dynamic", "_"})


def unknown_name(what: str, name: object, known: Collection[str]) -> FeedError:
    return FeedError(f"unknown {what} {name!r}{suggestion(name, known)}")


def accept_feeds(
    feeds: Mapping[str, Any], inputs: Mapping[str, ValueInfo], required: Sequence[str]
) -> dict[str, Value]:
    """The feeds, checked against the model's inputs, as values that no operator can write to."""
    if type(feeds) is not dict and not isinstance(feeds, Mapping):
        raise FeedError(f"feeds must map input names to values, but are a {type(feeds).__name__}")
    for name in feeds:
        if name not in inputs:
            raise unknown_name("input", name, inputs)
    for name in required:
        if name not in feeds:
            missing = ", ".join(repr(name) for name in required if name not in feeds)
            raise FeedError(f"missing feed for input {missing}")
    values, memory = {}, CURRENT_RUN.get().memory
    named_sizes: dict[str, tuple[int, str]] = {}
    for name, value in feeds.items():
        declared = inputs[name].declared
        if (
            type(value) is np.ndarray
            and value.dtype is declared.dtype is not STRING
            and value.shape == declared.shape
            and value.flags.aligned
            and value.nbytes <= memory
        ):
            values[name] = read_only(value)  # The usual feed, which `_accept` would take as it is.
            continue
        values[name] = value = _accept(value, declared, f"feed {name!r}")
        if declared.shape and declared.shape != value.shape:
            _bind_sizes(name, value, declared, named_sizes)
    return values


def _bind_sizes(
    name: str, tensor: Array, declared: ValueType, named: dict[str, tuple[int, str]]
) -> None:
    """One name should be one size, but exporters give one name to a prompt and to its mask."""
    for dim, size in zip(declared.shape or (), tensor.shape, strict=True):
        if isinstance(dim, str):
            first, source = named.setdefault(dim, (size, name))
            if first != size and dim.isidentifier() and dim.lower() not in _PLACEHOLDERS:
                tolerate(
                    f"dimension {dim!r} has size {first} in feed {source!r}, "
                    f"but size {size} in feed {name!r}"
                )


def _accept(value: Any, declared: ValueType, what: str) -> Value:
    if declared.kind is None and (value is None or isinstance(value, Mapping)):
        return None if value is None else _accept_map(value, declared, ValueType(), what)
    if declared.kind == "tensor" or (declared.kind is None and not _is_list_of_arrays(value)):
        return _accept_tensor(value, declared, what)
    item = declared.item or ValueType()
    if declared.kind == "optional":
        return None if value is None else _accept(value, item, what)
    if declared.kind == "map":
        return _accept_map(value, declared, item, what)
    if not isinstance(value, list | tuple):
        raise FeedError(f"{what} must be a list for {declared}, not {type(value).__name__}")
    items = [_accept(x, item, f"item {index} of {what}") for index, x in enumerate(value)]
    if item.dtype is None:
        _require_one_type(items, what)
    return TypedSequence([], item.dtype) if item.kind == "tensor" and not items else items


def _accept_map(value: Any, declared: ValueType, item: ValueType, what: str) -> Value:
    if not isinstance(value, Mapping):
        raise FeedError(f"{what} must be a dict for {declared}, not {type(value).__name__}")
    keys = to_tensor(list(value), declared.dtype, f"a key of {what}")
    if keys.ndim != 1 or len(set(keys.tolist())) < len(value):
        raise FeedError(f"the keys of {what} must be distinct integers or strings")
    if item.shape == (1,):  # How exporters declare a map of scalars.
        item = ValueType(item.kind, item.dtype)
    entries = [_accept(x, item, f"a value of {what}") for x in value.values()]
    if item.dtype is None:
        _require_one_type(entries, what)
    return TypedMap(zip(keys.tolist(), entries, strict=True), item.dtype)


def _require_one_type(items: Sequence[Value], what: str) -> None:
    kinds = {dtype_name(x.dtype) if isinstance(x, np.ndarray) else "non-tensor" for x in items}
    if len(kinds) > 1:
        raise FeedError(f"{what} mixes element types: {' and '.join(sorted(kinds))}")


def _is_list_of_arrays(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value)


def _accept_tensor(tensor: Any, declared: ValueType, what: str) -> Array:
    dtype, shape = declared.dtype, declared.shape
    ready = type(tensor) is np.ndarray and tensor.dtype is dtype and tensor.flags.aligned
    if not ready or dtype is STRING:
        tensor = to_tensor(tensor, dtype, what)
    if shape is not None and shape != tensor.shape and not fits(tensor.shape, shape):
        raise _wrong_shape(tensor.shape, shape, what)
    if tensor.nbytes > (run := CURRENT_RUN.get()).memory:
        run.watch_memory = True
    return read_only(tensor)


def _wrong_shape(sizes: tuple[int, ...], shape: Shape, what: str) -> FeedError:
    shapes = f"its shape is {describe_shape(sizes)}, the model takes {describe_shape(shape)}"
    if len(sizes) != len(shape):
        return FeedError(f"{what} has rank {len(sizes)}, not {len(shape)}: {shapes}")
    axis = next(k for k, size in enumerate(shape) if isinstance(size, int) and size != sizes[k])
    return FeedError(f"{what} has the wrong size in dimension {axis}: {shapes}")


def release(values: Sequence[Value]) -> list[Value]:
    """The values as the caller's own: they share no memory with feeds, model or one another.

    Feeds and constants are read-only, and so is every view of them.
    """
    taken: set[int] = set()
    return [_own(value, taken) for value in values]


def _own(value: Value, taken: set[int]) -> Value:
    if isinstance(value, np.ndarray):
        owner = id(value if value.base is None else value.base)
        if owner in taken or not value.flags.carray:
            if value.nbytes > CURRENT_RUN.get().memory:
                reserve(value.shape, value.dtype)
            return value.copy()
        taken.add(owner)
    elif isinstance(value, list):
        return [_own(item, taken) for item in value]
    elif isinstance(value, dict):
        return {key: _own(item, taken) for key, item in value.items()}
    return value


def lend(value: Value) -> Value:
    """A value that a run still needs, in a form that cannot change it."""
    if isinstance(value, list):
        return [lend(item) for item in value]
    if isinstance(value, dict):
        return {key: lend(item) for key, item in value.items()}
    return read_only(value) if isinstance(value, np.ndarray) else value
