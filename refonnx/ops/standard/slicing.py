"""Operators that cut tensors along their axes, join them, and pad them."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Literal, TypeAlias

import numpy as np

from refonnx.errors import ExecutionError
from refonnx.ops.core.checks import integers, normalize_axes, normalize_axis, require, scalar
from refonnx.ops.core.context import reserve
from refonnx.ops.core.define import exact
from refonnx.ops.core.facts import ALL, MOVES, VIEWS
from refonnx.ops.standard.shapes import require_whole, sizes_of
from refonnx.values.dtypes import INT64, Array, zeros
from refonnx.values.rounding import round_to

Integers: TypeAlias = Array | Sequence[int]
OldPadMode: TypeAlias = Literal["constant", "reflect", "edge"]


@exact("Concat", MOVES(copies=ALL))
def concat(*parts: Array, axis: int = 1) -> Array:
    first = parts[0].shape
    axis = normalize_axis(axis, len(first))
    before, after, length = first[:axis], first[axis + 1 :], 0
    for part in parts:
        shape = part.shape
        if len(shape) != len(first) or shape[:axis] != before or shape[axis + 1 :] != after:
            raise ExecutionError(
                f"shapes {list(first)} and {list(shape)} cannot be concatenated on axis {axis}"
            )
        length += shape[axis]
    reserve((*before, length, *after), parts[0].dtype)
    return np.concatenate(parts, axis)


def cut(x: Array, lengths: Sequence[int], axis: int) -> list[Array]:
    """Consecutive parts of `x` along a normalised axis."""
    total, size = sum(lengths), x.shape[axis]
    require(total == size, f"split sums to {total}, but axis {axis} has size {size}")
    whole = (slice(None),) * axis
    return [x[*whole, start:end] for start, end in pairwise(accumulate(lengths, initial=0))]


@exact("Split", VIEWS, since=13)
def split_(
    x: Array,
    split: Integers | None = None,
    *,
    axis: int,
    num_outputs: int | None = None,
    output_count: int,
    version: int,
) -> tuple[Array, ...]:
    axis = normalize_axis(axis, x.ndim)
    size = x.shape[axis]
    if version >= 18:
        require((split is None) != (num_outputs is None), "give either split or num_outputs")
    if split is not None:
        lengths = sizes_of(split, "split")
        require(
            len(lengths) == output_count,
            f"split has {len(lengths)} entries, but the node has {output_count} outputs",
        )
    else:
        require(
            num_outputs in (None, output_count),
            f"num_outputs is {num_outputs}, but the node has {output_count} outputs",
        )
        chunk = -(-size // output_count)
        last = size - chunk * (output_count - 1)
        require(
            last >= 0 if version >= 18 else last == chunk,
            f"an axis of size {size} cannot be split into {output_count} equal parts",
        )
        lengths = [chunk] * (output_count - 1) + [last]
    return tuple(cut(x, lengths, axis))


@exact("Split", VIEWS)
def split_1(
    x: Array,
    lengths: Array | None = None,
    *,
    axis: int = 0,
    split: tuple[int, ...] | None = None,
    output_count: int,
) -> tuple[Array, ...]:
    require(lengths is None or split is None, "split is both an input and an attribute")
    given = (split or None) if lengths is None else require_whole(lengths, "split")
    return split_(x, given, axis=axis, output_count=output_count, version=1)


@exact("Slice", VIEWS, since=10)
def slice_(
    x: Array,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Array:
    starts, ends = integers(starts, "starts"), integers(ends, "ends")
    axes = _chosen_axes(axes, x.ndim, len(starts))
    steps = [1] * len(starts) if steps is None else integers(steps, "steps")
    require(
        len(starts) == len(ends) == len(axes) == len(steps),
        "starts, ends, axes and steps must have the same length",
    )
    require(0 not in steps, "a step cannot be 0")
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Python clamps as ONNX does, but for a backward start before the first element.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return _part(x, index)


@exact("Slice", VIEWS)
def slice_1(
    x: Array, *, starts: tuple[int, ...], ends: tuple[int, ...], axes: tuple[int, ...] | None = None
) -> Array:
    return slice_(x, starts, ends, axes)


def _part(x: Array, slices: Iterable[slice]) -> Array:
    """A view, at rank 0 too, where numpy would give a scalar."""
    return x[tuple(slices)] if x.ndim else x


def _chosen_axes(axes: Integers | None, rank: int, count: int) -> tuple[int, ...]:
    """The axes given, or else the first `count`."""
    return normalize_axes(range(count) if axes is None else integers(axes, "axes"), rank)


@exact("Pad", MOVES(copies=(0, 2)), since=19)
def pad(
    x: Array,
    pads: Integers,
    value: Array | None = None,
    axes: Integers | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"],
) -> Array:
    """Negative pads crop first, so the other modes repeat only what is left."""
    pads, axes = integers(pads, "pads"), _chosen_axes(axes, x.ndim, x.ndim)
    require(len(pads) == 2 * len(axes), f"pads has {len(pads)} entries for {len(axes)} axes")
    shape, offsets, kept = list(x.shape), [0] * x.ndim, [slice(None)] * x.ndim
    for axis, begin, end in zip(axes, pads, pads[len(axes) :], strict=False):
        size = x.shape[axis]
        shape[axis], offsets[axis] = begin + size + end, max(begin, 0)
        require(shape[axis] >= 0, f"pads remove more than the {size} elements of axis {axis}")
        kept[axis] = slice(max(-begin, 0), max(size + end, 0))
    x = _part(x, kept)
    reserve(shape, x.dtype)
    if mode == "constant":
        if value is None:
            result = zeros(shape, x.dtype)
        else:
            result = np.full(shape, scalar(value, "constant_value"), x.dtype)
        inside = (slice(at, at + size) for at, size in zip(offsets, x.shape, strict=True))
        _part(result, inside)[...] = x
        return result
    if 0 in shape:
        return np.empty(shape, x.dtype)
    require(x.size, f"mode {mode!r} cannot pad an axis that has no elements")
    for axis in axes:
        if shape[axis] != x.shape[axis]:
            reserve([shape[axis]], INT64)
            positions = np.arange(shape[axis]) - offsets[axis]
            x = x.take(_fold(positions, x.shape[axis], mode), axis)
    return x


def _fold(positions: Array, size: int, mode: str) -> Array:
    """The element of an axis that each position, inside or outside it, repeats."""
    if mode == "wrap":
        return positions % size
    if mode == "edge" or size == 1:
        return positions.clip(0, size - 1)
    mirrored: Array = size - 1 - np.abs(positions % (2 * size - 2) - (size - 1))
    return mirrored


@exact("Pad", MOVES(copies=(0, 2)), since=11)
def pad_11(*operands: Array, mode: OldPadMode) -> Array:
    return pad(*operands, mode=mode)


@exact("Pad", MOVES(copies=(0, 2)), since=2)
def pad_2(x: Array, *, pads: tuple[int, ...], value: float, mode: OldPadMode) -> Array:
    return pad(x, pads, round_to(np.array(value), x.dtype), mode=mode)


@exact("Pad", MOVES(copies=(0, 2)))
def pad_1(x: Array, *, paddings: tuple[int, ...], value: float, mode: OldPadMode) -> Array:
    return pad(x, paddings, round_to(np.array(value), x.dtype), mode=mode)


@exact("CenterCropPad", MOVES)
def center_crop_pad(x: Array, shape: Array, *, axes: tuple[int, ...] | None = None) -> Array:
    sizes, axes = sizes_of(shape, "shape"), _chosen_axes(axes, x.ndim, x.ndim)
    require(len(sizes) == len(axes), f"shape has {len(sizes)} entries for {len(axes)} axes")
    changes = [size - x.shape[axis] for size, axis in zip(sizes, axes, strict=True)]
    # Whether it is added or removed, an odd element is at the end.
    begins = [change // 2 if change > 0 else -(-change // 2) for change in changes]
    ends = [change - begin for change, begin in zip(changes, begins, strict=True)]
    return pad(x, begins + ends, None, axes, mode="constant")
