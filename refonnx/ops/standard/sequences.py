"""Sequences and optionals."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from refonnx.errors import ExecutionError
from refonnx.ops.core.checks import normalize_axis, require, scalar
from refonnx.ops.core.context import growth_limit, reserve
from refonnx.ops.core.define import exact
from refonnx.ops.core.facts import COMPUTES, HOLDS
from refonnx.ops.standard.shapes import sizes_of, unsqueeze
from refonnx.ops.standard.slicing import concat, cut
from refonnx.values.dtypes import FLOAT32, INT64, Array, DType, Value, dtype_name, dtype_of
from refonnx.values.memory import too_large
from refonnx.values.sequences import ARRAY_HEADER, PrivateSequence, TypedSequence, cost
from refonnx.values.types import ValueType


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


@exact("SequenceEmpty", HOLDS)
def sequence_empty(*, dtype: int | None = None) -> list[Array]:
    return TypedSequence([], FLOAT32 if dtype is None else dtype_of(dtype))


@exact("SequenceConstruct", HOLDS)
def sequence_construct(*tensors: Array) -> list[Array]:
    return list(tensors)


@exact("SequenceLength", COMPUTES(unread=(0,)))
def sequence_length(sequence: list[Array]) -> Array:
    return np.array(len(sequence), INT64)


@exact("SequenceAt", HOLDS(steers=(1,)))
def sequence_at(sequence: list[Array], position: Array) -> Array:
    return sequence[_position(position, len(sequence), len(sequence) - 1)]


@exact("SequenceInsert", HOLDS(steers=(2,)))
def sequence_insert(
    sequence: list[Array], tensor: Array, position: Array | None = None
) -> list[Array]:
    index = _position(position, len(sequence), len(sequence))
    result = _changeable(sequence)
    insert_in_place(result, index, tensor)
    return result


def _changeable(sequence: list[Array]) -> TypedSequence:
    return sequence if isinstance(sequence, PrivateSequence) else TypedSequence(sequence)


def insert_in_place(sequence: TypedSequence, index: int, tensor: Array) -> None:
    if sequence.dtype is not None:
        require_one_type([sequence.dtype, tensor.dtype])
    size = sequence.nbytes + cost(tensor)
    if size > (limit := growth_limit()):
        raise too_large(f"a sequence of {len(sequence) + 1:,} tensors", size, limit)
    sequence.insert(index, tensor)
    sequence.dtype, sequence.nbytes = tensor.dtype, size


@exact("SequenceErase", HOLDS(steers=(1,)))
def sequence_erase(sequence: list[Array], position: Array | None = None) -> list[Array]:
    require(sequence, "cannot erase from an empty sequence")
    index = _position(position, len(sequence), len(sequence) - 1)
    result = _changeable(sequence)
    result.nbytes -= cost(result.pop(index))
    return result


@exact("SplitToSequence", HOLDS(steers=(1,)))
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
        reserve([count], np.dtype((np.void, ARRAY_HEADER)))
        lengths = [chunk] * count + ([rest] if rest else [])
    parts = cut(x, lengths, axis)
    if split is None and not keepdims:
        parts = [part.squeeze(axis) for part in parts]
    return parts or TypedSequence([], x.dtype)


@exact("ConcatFromSequence", HOLDS)
def concat_from_sequence(sequence: list[Array], *, axis: int, new_axis: Literal[0, 1]) -> Array:
    require(sequence, "cannot concatenate an empty sequence")
    require_one_type([tensor.dtype for tensor in sequence])
    if new_axis:
        sequence = [unsqueeze(tensor, [axis]) for tensor in sequence]
    return concat(*sequence, axis=axis)


@exact("Optional", HOLDS)
def optional(x: Value = None, *, type: ValueType | None = None) -> Value:
    require(x is not None or type is not None, "give either an input or the attribute 'type'")
    return x


@exact("OptionalHasElement", COMPUTES(unread=(0,)))
def optional_has_element(x: Value = None) -> Array:
    return np.array(x is not None)


@exact("OptionalGetElement", HOLDS)
def optional_get_element(x: Value = None) -> Value:
    require(x is not None, "the optional is empty")
    return x
