"""Pools. A maximum or a sum over a box is taken one axis at a time."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np

from refonnx.ops.core.checks import integers, require
from refonnx.ops.core.context import check_deadline, reserve
from refonnx.ops.core.define import accumulating, exact
from refonnx.ops.core.facts import BLENDS, MOVES
from refonnx.ops.numerics.accumulate import mean, without_overflow
from refonnx.ops.numerics.extremes import with_ordered_zeros
from refonnx.ops.numerics.windows import (
    Ints,
    Slide,
    Window,
    blocks,
    declared_slides,
    slides_over,
    spatial_shape,
    window_view,
)
from refonnx.values.dtypes import INT64, Array, finite_range, is_float

_NOWHERE = np.iinfo(INT64).max  # the index of padding: any element comes before it


def pooled(
    x: Array, kernel: Sequence[int], **window: Window
) -> tuple[list[Slide], tuple[int, ...]]:
    slides = slides_over(spatial_shape(x), kernel, **window)
    shape = (*x.shape[:2], *(s.steps for s in slides))
    reserve(shape, x.dtype)
    return slides, shape


def _combine_taps(taps: Array, combine: np.ufunc) -> Array:
    """Reduce the first axis. numpy is slow at that if it is short and has the smallest stride."""
    if len(taps) == 1:
        return taps[0].copy()
    if len(taps) <= 16:
        y = combine(taps[0], taps[1])
        for tap in taps[2:]:
            combine(y, tap, out=y)
        return y
    y = np.empty(taps.shape[1:], taps.dtype)
    for block in blocks(y.shape, 2**24 // len(taps)):
        y[block] = combine.reduce(taps[:, *block])
    return y


def _pool(x: Array, slides: Sequence[Slide], combine: np.ufunc, fill: float) -> Array:
    for axis, slide in enumerate(slides, 2):
        x = _combine_taps(window_view(x, [slide], fill, axis), combine)
    return x


@exact("MaxPool", BLENDS)
def max_pool(
    x: Array,
    *,
    output_count: int,
    kernel_shape: Sequence[int],
    storage_order: Literal[0, 1] = 0,
    **window: Window,
) -> Array | tuple[Array, Array]:
    slides, shape = pooled(x, kernel_shape, **window)
    if 0 in shape:
        return np.empty(shape, x.dtype), np.empty(shape, INT64)
    lowest = -math.inf if is_float(x.dtype) else finite_range(x.dtype)[0]
    any_of = partial(_pool, slides=slides, combine=np.logical_or, fill=False)
    if output_count == 1:
        return with_ordered_zeros(_pool(x, slides, np.maximum, lowest), x, any_of, largest=True)
    reserve(shape, INT64)
    numbers = np.arange(x.size, dtype=INT64)
    y, indices = x, numbers.reshape(x.shape)
    for axis, slide in reversed(list(enumerate(slides, 2))):
        taps = window_view(y, [slide], lowest, axis)
        places = window_view(indices, [slide], _NOWHERE, axis)
        y = _combine_taps(taps, np.maximum)
        indices = np.full(y.shape, _NOWHERE)
        for tap, place in zip(taps, places, strict=True):
            check_deadline()
            np.minimum(indices, place, out=indices, where=(tap == y) | (tap != tap))
    found = indices != _NOWHERE
    if storage_order:
        column_major = numbers.reshape(*x.shape[:2], *x.shape[:1:-1])
        column_major = column_major.transpose(0, 1, *range(x.ndim - 1, 1, -1))
        indices[found] = column_major.take(indices[found])
    return with_ordered_zeros(y, x, any_of, largest=True), np.where(found, indices, -1)


def window_sizes(slides: Sequence[Slide], count_include_pad: int) -> Array:
    """What an average divides by, for each window."""
    count = np.ones(())
    for s in slides:
        if count_include_pad:  # what ceil_mode reaches beyond the padding still does not count
            s = s._replace(size=s.before + s.size + s.after, before=0, after=0)
        reserve([s.size])
        taps = window_view(np.ones(s.size), [s], first=0)
        count = np.multiply.outer(count, _combine_taps(taps, np.add))
    return np.maximum(count, 1)


@accumulating("AveragePool", BLENDS)
def average_pool(
    x: Array, *, kernel_shape: Sequence[int], count_include_pad: int = 0, **window: Window
) -> Array:
    slides, shape = pooled(x, kernel_shape, **window)
    if 0 in shape:
        return np.empty(shape)
    count = window_sizes(slides, count_include_pad)
    return without_overflow(lambda x: _pool(x, slides, np.add, 0) / count, x)


def _lp_norm(x: Array, axes: tuple[int, ...], p: float) -> Array:
    """Scaled by the largest element, so that no power overflows or vanishes."""
    require(0 < p < math.inf, f"p must be positive and finite, but is {p}")
    reserve(x.shape)
    x = np.abs(x)
    if p < 1:  # No power can overflow, and scaling would lose small elements that still count.
        return (x**p).sum(axes, keepdims=True) ** (1 / p)
    peak = x.max(axes, keepdims=True, initial=0)
    scale = np.where(np.isfinite(peak) & (peak > 0), peak, 1)
    if p <= 512:  # a power of two divides exactly, and is near enough
        scale = np.ldexp(0.5, np.frexp(scale)[1])
    x /= scale
    x **= p
    return scale * x.sum(axes, keepdims=True) ** (1 / p)


@accumulating("LpPool", BLENDS)
def lp_pool(x: Array, *, p: float, kernel_shape: Sequence[int] = (), **window: Window) -> Array:
    slides, shape = pooled(x, kernel_shape, **window)
    if 0 in shape:
        return np.empty(shape)
    return _lp_norm(window_view(x, slides), tuple(range(len(slides))), p).reshape(shape)


def _spatial_axes(x: Array) -> tuple[int, ...]:
    require(x.ndim >= 2, "the input needs a batch axis and a channel axis")
    return tuple(range(2, x.ndim))


@exact("GlobalMaxPool", BLENDS)
def global_max_pool(x: Array) -> Array:
    reserve(x.shape[:2], x.dtype)  # An empty input can have any number of channels.
    axes = _spatial_axes(x)
    y = x.max(axes, keepdims=True, initial=-math.inf)
    return with_ordered_zeros(y, x, partial(np.any, axis=axes, keepdims=True), largest=True)


@accumulating("GlobalAveragePool", BLENDS)
def global_average_pool(x: Array) -> Array:
    return mean(x, _spatial_axes(x))


@accumulating("GlobalLpPool", BLENDS)
def global_lp_pool(x: Array, *, p: float) -> Array:
    return _lp_norm(x, _spatial_axes(x), p)


@exact("MaxUnpool", MOVES)
def max_unpool(
    x: Array,
    indices: Array,
    output_shape: Array | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    slides = declared_slides(spatial_shape(x), kernel_shape, strides, None, pads)
    require(indices.shape == x.shape, "the indices must have the shape of the input")
    if output_shape is None:
        sizes = [s._replace(steps=s.size).reach - s.before - s.after for s in slides]
        shape = [*x.shape[:2], *sizes]
    else:
        shape = integers(output_shape, "output_shape")
        require(
            len(shape) == x.ndim and tuple(shape[:2]) == x.shape[:2],
            f"output_shape {shape} must have the input's rank, batch and channels",
        )
    require(min(shape) >= 0, f"the output shape {shape} has a negative dimension")
    reserve(shape, x.dtype)
    y = np.zeros(math.prod(shape), x.dtype)
    require(((indices >= 0) & (indices < y.size)).all(), f"an index is outside [0, {y.size})")
    y[indices.ravel()] = x.ravel()
    return y.reshape(shape)
