"""Operators that pick elements by index, by position or by a mask."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, Literal

import numpy as np

from refonnx.errors import ExecutionError
from refonnx.ops.core.checks import normalize_axis, require, scalar
from refonnx.ops.core.context import reserve
from refonnx.ops.core.define import exact
from refonnx.ops.core.facts import COMPUTES, MOVES, SELECTS
from refonnx.values.dtypes import INT64, STRING, Array, is_float, zeros
from refonnx.values.rounding import widen


def require_in_bounds(indices: Array, size: int, axis: int) -> None:
    """Indices lie in [-size, size - 1]."""
    if indices.size:
        ends = (indices.item(),) if indices.size == 1 else (indices.min(), indices.max())
        for index in map(int, ends):
            if not -size <= index < size:
                raise ExecutionError(
                    f"index {index} is out of bounds for axis {axis}, of size {size}"
                )


def element_coordinates(data: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    """Each index's own coordinates, with the one on `axis` replaced by its value."""
    axis = normalize_axis(axis, data.ndim)
    require(indices.ndim == data.ndim, f"indices has rank {indices.ndim}, but data {data.ndim}")
    for other, (count, size) in enumerate(zip(indices.shape, data.shape, strict=True)):
        require(other == axis or count <= size, f"indices is larger than data on axis {other}")
    require_in_bounds(indices, data.shape[axis], axis)
    grid = _grid(indices, indices.ndim)
    return (*grid[:axis], indices, *grid[axis + 1 :])


def tuple_coordinates(data: Array, indices: Array, batch_dims: int = 0) -> tuple[Array, ...]:
    """Coordinates on the leading axes of `data`: the batch's, then those in each index tuple."""
    require(data.ndim and indices.ndim, "data and indices must have rank 1 or more")
    require(
        0 <= batch_dims < min(data.ndim, indices.ndim),
        f"batch_dims {batch_dims} is out of range for ranks {data.ndim} and {indices.ndim}",
    )
    require(
        data.shape[:batch_dims] == indices.shape[:batch_dims],
        "the batch dimensions of data and indices differ",
    )
    length, rank = indices.shape[-1], data.ndim - batch_dims
    require(length <= rank, f"index tuples of length {length} are too long for {rank} axes")
    columns = [indices[..., component] for component in range(length)]
    for axis, column in enumerate(columns, batch_dims):
        require_in_bounds(column, data.shape[axis], axis)
    return (*(_grid(columns[0], batch_dims) if columns else ()), *columns)


def flat_positions(coordinates: Sequence[Array], shape: Sequence[int]) -> Array:
    """Where coordinates that are in bounds, and may count from the end, lie in row-major order."""
    terms = [np.zeros((), INT64)]
    for axis, (x, size) in enumerate(zip(coordinates, shape, strict=True)):
        x = x.astype(INT64, copy=False)
        terms.append((x % size if x.min(initial=0) < 0 else x) * math.prod(shape[axis + 1 :]))
    return reduce(np.add, sorted(terms, key=np.size))


def _grid(x: Array, count: int) -> list[Array]:
    """The coordinates of the elements of `x` on its first `count` axes, ready to broadcast."""
    if not x.size:  # Its other axes may be of any length.
        return [np.empty(x.shape, INT64)] * count
    return [np.arange(x.shape[a]).reshape(-1, *[1] * (x.ndim - a - 1)) for a in range(count)]


@exact("Gather", SELECTS)
def gather(data: Array, indices: Array, *, axis: int) -> Array:
    axis = normalize_axis(axis, data.ndim)
    require_in_bounds(indices, data.shape[axis], axis)
    if indices.ndim == 0:
        index: list[Any] = [*[slice(None)] * axis, int(indices), ...]
        return data[tuple(index)]
    shape = (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :])
    reserve(shape, data.dtype)
    return np.empty(shape, data.dtype) if 0 in shape else data.take(indices, axis)


@exact("GatherElements", SELECTS)
def gather_elements(data: Array, indices: Array, *, axis: int) -> Array:
    coordinates = element_coordinates(data, indices, axis)
    if not data.flags.c_contiguous:  # `take` would copy all of it.
        return data[coordinates]
    return data.take(flat_positions(coordinates, data.shape))


@exact("GatherND", SELECTS)
def gather_nd(data: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    coordinates = tuple_coordinates(data, indices, batch_dims)
    require(coordinates, "index tuples cannot be empty")
    reserve(indices.shape[:-1] + data.shape[len(coordinates) :], data.dtype)
    return np.asarray(data[coordinates], data.dtype)


@exact("Compress", MOVES(sized_by_data=True))
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    require(x.ndim, "the input must have rank 1 or more")
    require(condition.ndim == 1, f"condition must have rank 1, not {condition.ndim}")
    if axis is None:
        x, axis = x.reshape(-1), 0
    return gather(x, np.flatnonzero(condition), axis=axis)


@exact("NonZero", COMPUTES(sized_by_data=True))
def non_zero(x: Array) -> Array:
    mask = np.asarray(x != ("" if x.dtype == STRING else x.dtype.type(0)))
    shape = x.ndim, int(np.count_nonzero(mask))
    reserve(shape, INT64)
    return np.array(mask.nonzero(), INT64) if x.ndim else np.empty(shape, INT64)


@exact("OneHot", MOVES(copies=(2,)))
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int, version: int) -> Array:
    axis = normalize_axis(axis, indices.ndim + 1)
    require(values.shape == (2,), f"values must have shape [2], not {list(values.shape)}")
    asked = widen(scalar(depth, "depth")).item()
    require(-1 < asked < 2**63, f"depth cannot be {asked}")
    classes = int(asked)
    shape = (*indices.shape[:axis], classes, *indices.shape[axis:])
    reserve(shape, values.dtype)
    result = np.full(shape, values[:1].reshape(()), values.dtype)
    if is_float(indices.dtype):
        indices = np.trunc(widen(indices))
    # Compared before any cast, so that neither NaN nor a huge index can land on a class.
    valid = np.atleast_1d((indices >= (-classes if version >= 11 else 0)) & (indices < classes))
    where = valid.nonzero()[: indices.ndim]
    result[*where[:axis], np.atleast_1d(indices)[valid].astype(INT64), *where[axis:]] = values[1]
    return result


@exact("Trilu", MOVES)
def trilu(x: Array, k: Array | None = None, *, upper: int) -> Array:
    require(x.ndim >= 2, f"the input must have rank 2 or more, not {x.ndim}")
    diagonal = 0 if k is None else int(scalar(k, "k"))
    if not x.size:
        return x
    rows, columns = x.shape[-2:]
    # Column minus row, against k. Clamping k changes nothing, and keeps the sum in range.
    edge = np.arange(rows)[:, None] + min(max(diagonal, -rows), columns)
    kept = np.arange(columns) >= edge if upper else np.arange(columns) <= edge
    return np.where(kept, x, zeros((), x.dtype))


def require_lengths(lengths: Array, batch: int, steps: int) -> None:
    """`sequence_lens` has a length of at most `steps` for each item of the batch."""
    require(
        lengths.shape == (batch,),
        f"sequence_lens must have shape [{batch}], not {list(lengths.shape)}",
    )
    require(((lengths >= 0) & (lengths <= steps)).all(), f"sequence_lens must lie in [0, {steps}]")


@exact("ReverseSequence", MOVES)
def reverse_sequence(
    x: Array, lengths: Array, *, batch_axis: Literal[0, 1], time_axis: Literal[0, 1]
) -> Array:
    require(x.ndim >= 2, f"the input must have rank 2 or more, not {x.ndim}")
    require(batch_axis != time_axis, "batch_axis and time_axis must differ")
    batch, steps = x.shape[batch_axis], x.shape[time_axis]
    require_lengths(lengths, batch, steps)
    if not x.size:
        return x
    time = np.arange(steps)[:, None]
    source = np.where(time < lengths, lengths - 1 - time, time)
    return x.swapaxes(0, time_axis)[source, np.arange(batch)].swapaxes(0, time_axis)
