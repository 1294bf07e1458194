"""Values on their way into a run, and on their way out."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from refonnx.errors import FeedError
from refonnx.values.dtypes import STRING, Array, DType, Value, dtype_name, is_float
from refonnx.values.maps import TypedMap
from refonnx.values.rounding import round_to
from refonnx.values.tensors import read_only
from refonnx.values.types import ValueInfo, ValueType, describe_shape


def unknown_name(what: str, name: object, known: Collection[str]) -> FeedError:
    spellings = {spelling.casefold(): spelling for spelling in known if spelling}
    near = difflib.get_close_matches(str(name).casefold(), spellings, n=1)
    hint = f": did you mean {spellings[near[0]]!r}?" if near else ""
    return FeedError(f"unknown {what} {name!r}{hint}")


def accept_feeds(
    feeds: Mapping[str, Any], inputs: Mapping[str, ValueInfo], required: Iterable[str]
) -> dict[str, Value]:
    """The feeds, checked against the model's inputs, as values that no operator can write to."""
    if not isinstance(feeds, Mapping):
        raise FeedError(f"feeds must map input names to values, but are a {type(feeds).__name__}")
    for name in feeds:
        if name not in inputs:
            raise unknown_name("input", name, inputs)
    if missing := [name for name in required if name not in feeds]:
        raise FeedError(f"missing feed for input {', '.join(map(repr, missing))}")
    return {name: _accept(feeds[name], inputs[name].declared, f"feed {name!r}") for name in feeds}


def _accept(value: Any, declared: ValueType, what: str) -> Value:
    item = declared.item or ValueType()
    if declared.kind == "optional":
        return None if value is None else _accept(value, item, what)
    if declared.kind == "seq" or (declared.kind is None and _is_list_of_arrays(value)):
        if not isinstance(value, list | tuple):
            raise FeedError(f"{what} must be a list for {declared}, not {type(value).__name__}")
        return [_accept(x, item, f"item {index} of {what}") for index, x in enumerate(value)]
    if declared.kind == "map":
        if not isinstance(value, Mapping):
            raise FeedError(f"{what} must be a dict for {declared}, not {type(value).__name__}")
        keys = _tensor(list(value), declared.dtype, f"a key of {what}").tolist() if value else []
        if item.shape == (1,):  # How exporters declare a map of scalars.
            item = ValueType(item.kind, item.dtype)
        entries = [_accept(x, item, f"a value of {what}") for x in value.values()]
        return TypedMap(zip(keys, entries, strict=True), item.dtype)
    tensor = _tensor(value, declared.dtype, what)
    _check_shape(tensor, declared, what)
    return read_only(tensor)


def _is_list_of_arrays(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value)


def _tensor(value: Any, dtype: DType | None, what: str) -> Array:
    if value is None:
        raise FeedError(f"{what} is None, but the input is not optional")
    try:
        tensor = np.asarray(value)
    except ValueError as error:
        raise FeedError(f"{what} is ragged: its rows differ in length") from error
    if tensor.dtype.kind == "U":
        tensor = tensor.astype(STRING)
    if not (tensor.dtype.isnative and tensor.flags.aligned):
        tensor = tensor.astype(tensor.dtype.newbyteorder("="))
    if dtype is None or tensor.dtype == dtype:
        return tensor
    if not isinstance(value, np.ndarray | np.generic) and STRING not in (dtype, tensor.dtype):
        converted = round_to(tensor, dtype)
        if is_float(dtype) or np.array_equal(converted, tensor):
            return converted
    raise FeedError(
        f"{what} has type {dtype_name(tensor.dtype)}, but the model takes {dtype_name(dtype)}"
    )


def _check_shape(tensor: Array, declared: ValueType, what: str) -> None:
    shape = declared.shape
    if shape is None or shape == tensor.shape:
        return
    shapes = f"its shape is {describe_shape(tensor.shape)}, the model takes {describe_shape(shape)}"
    if tensor.ndim != len(shape):
        raise FeedError(f"{what} has rank {tensor.ndim}, not {len(shape)}: {shapes}")
    for axis, (size, expected) in enumerate(zip(tensor.shape, shape, strict=True)):
        if isinstance(expected, int) and 0 <= expected != size:
            raise FeedError(f"{what} has the wrong size in dimension {axis}: {shapes}")


def release(values: Sequence[Value]) -> list[Value]:
    """The values as the caller's own: they share no memory with feeds, model or one another.

    Feeds and constants are read-only, and so is every view of them.
    """
    taken: set[int] = set()

    def own(value: Value) -> Value:
        if isinstance(value, list):
            return [own(item) for item in value]
        if isinstance(value, dict):
            return {key: own(item) for key, item in value.items()}
        if not isinstance(value, np.ndarray):
            return value
        owner = id(value if value.base is None else value.base)
        if owner in taken or not value.flags.carray:
            return value.copy()
        taken.add(owner)
        return value

    return [own(value) for value in values]


def lend(value: Value) -> Value:
    """A value that a run still needs, in a form that cannot change it."""
    if isinstance(value, list):
        return [lend(item) for item in value]
    if isinstance(value, dict):
        return {key: lend(item) for key, item in value.items()}
    return read_only(value) if isinstance(value, np.ndarray) else value
