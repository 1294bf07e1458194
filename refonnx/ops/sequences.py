"""Sequences and optionals."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from refonnx.errors import ExecutionError
from refonnx.ops.checks import normalize_axis, require, scalar
from refonnx.ops.context import reserve
from refonnx.ops.define import exact
from refonnx.ops.shapes import sizes_of, unsqueeze
from refonnx.ops.slicing import concat, cut
from refonnx.values.dtypes import FLOAT32, INT64, Array, DType, Value, dtype_name, dtype_of
from refonnx.values.types import ValueType

# What an array costs before its first element: the bulk of a long sequence of small tensors.
_ARRAY_HEADER = np.dtype((np.void, np.empty((0, 0)).__sizeof__()))


class _Empty(list[Array]):
    """An empty sequence that knows the type of the tensors that it may be given."""

    def __init__(self, dtype: DType) -> None:
        super().__init__()
        self.dtype = dtype


def require_one_type(dtypes: Sequence[DType]) -> None:
    for dtype in dtypes:
        if dtype != dtypes[0]:
            raise ExecutionError(
                f"a sequence cannot mix element types: {dtype_name(dtypes[0])} "
                f"and {dtype_name(dtype)}"
            )


def _position(position: Array | None, length: int, highest: int) -> int:
    """A position in [-length, highest], counted from the front. It defaults to the highest."""
    index = highest if position is None else int(scalar(position, "position"))
    require(
        -length <= index <= highest,
        f"position {index} is out of bounds for a sequence of length {length}",
    )
    return index + length if index < 0 else index


@exact("SequenceEmpty")
def sequence_empty(*, dtype: int | None = None) -> list[Array]:
    return _Empty(FLOAT32 if dtype is None else dtype_of(dtype))


@exact("SequenceConstruct")
def sequence_construct(*tensors: Array) -> list[Array]:
    return list(tensors)


@exact("SequenceLength")
def sequence_length(sequence: list[Array]) -> Array:
    return np.array(len(sequence), INT64)


@exact("SequenceAt")
def sequence_at(sequence: list[Array], position: Array) -> Array:
    return sequence[_position(position, len(sequence), len(sequence) - 1)]


@exact("SequenceInsert")
def sequence_insert(
    sequence: list[Array], tensor: Array, position: Array | None = None
) -> list[Array]:
    if sequence:
        require_one_type([sequence[0].dtype, tensor.dtype])
    elif isinstance(sequence, _Empty):
        require_one_type([sequence.dtype, tensor.dtype])
    index = _position(position, len(sequence), len(sequence))
    if index == len(sequence):
        return sequence + [tensor]  # noqa: RUF005 (unpacking would copy twice)
    return [*sequence[:index], tensor, *sequence[index:]]


@exact("SequenceErase")
def sequence_erase(sequence: list[Array], position: Array | None = None) -> list[Array]:
    require(sequence, "cannot erase from an empty sequence")
    index = _position(position, len(sequence), len(sequence) - 1)
    return sequence[:index] + sequence[index + 1 :] or _Empty(sequence[0].dtype)


@exact("SplitToSequence")
def split_to_sequence(
    x: Array, split: Array | None = None, *, axis: int, keepdims: int
) -> list[Array]:
    axis = normalize_axis(axis, x.ndim)
    if split is not None and split.ndim:
        lengths = sizes_of(split, "split")
    else:
        chunk = 1 if split is None else int(split)
        require(chunk > 0, f"a scalar split must be positive, not {chunk}")
        count, rest = divmod(x.shape[axis], chunk)
        reserve([count], _ARRAY_HEADER)
        lengths = [chunk] * count + ([rest] if rest else [])
    parts = cut(x, lengths, axis)
    if split is None and not keepdims:
        parts = [part.squeeze(axis) for part in parts]
    return parts or _Empty(x.dtype)


@exact("ConcatFromSequence")
def concat_from_sequence(sequence: list[Array], *, axis: int, new_axis: Literal[0, 1]) -> Array:
    require(sequence, "cannot concatenate an empty sequence")
    require_one_type([tensor.dtype for tensor in sequence])
    if new_axis:
        sequence = [unsqueeze(tensor, [axis]) for tensor in sequence]
    return concat(*sequence, axis=axis)


@exact("Optional")
def optional(x: Value = None, *, type: ValueType | None = None) -> Value:
    require(x is not None or type is not None, "give either an input or the attribute 'type'")
    return x


@exact("OptionalHasElement")
def optional_has_element(x: Value = None) -> Array:
    return np.array(x is not None)


@exact("OptionalGetElement")
def optional_get_element(x: Value = None) -> Value:
    require(x is not None, "the optional is empty")
    return x
