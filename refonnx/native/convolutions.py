"""Convolutions: as matrix products, or as sliding windows where a group has few filters."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

import numpy as np

from refonnx.native.buffers import allocate
from refonnx.native.library import NARROW_TYPES, Result, c_kernel, planner, settings
from refonnx.native.products import is_small, matrix_product, multiply
from refonnx.native.quantization import centred
from refonnx.native.windows import slide_windows
from refonnx.ops.core.context import reserve
from refonnx.ops.core.parameters import PassedTo
from refonnx.ops.core.registry import DeclinedError
from refonnx.ops.core.shortcuts import shortcut
from refonnx.ops.numerics.windows import Slide, blocks, window_view
from refonnx.ops.standard import convolution
from refonnx.ops.standard.convolution import ConvAttributes, conv_slides, transposed_slides
from refonnx.values.dtypes import FLOAT64, INT16, INT32, Array
from refonnx.values.rounding import widen

_FEW_FILTERS = 4  # in a group: they would leave much of a tile of the matrix product empty
_CACHED = 2**16  # float64 elements that stay in a core's cache between a copy and its use
MOST_BYTE_TERMS = 2**31 // 255**2  # whose sum int32 is sure to hold


def _patches(x: Array, slides: Sequence[Slide], group: int, fill: int = 0) -> Array:
    """Every window, as a view of shape [N, group, C, *kernel, *steps]."""
    rank, windows = len(slides), window_view(x, slides, fill)
    windows = windows.reshape(*windows.shape[: rank + 1], group, -1, *windows.shape[-rank:])
    return windows.transpose(*range(rank, rank + 3), *range(rank), *range(rank + 3, windows.ndim))


def _is_pointwise(slides: Sequence[Slide]) -> bool:
    return all(s.kernel == s.stride == 1 and s.steps == s.size for s in slides)


def _convolve(x: Array, w: Array, b: Array | None, slides: Sequence[Slide], group: int) -> Array:
    shape = (len(x), len(w), *[s.steps for s in slides])
    reserve(shape)
    bias = None if b is None else widen(b).reshape(group, -1, 1)
    if _is_pointwise(slides) and group == 1:
        planes = x.reshape(x.shape[1], -1) if len(x) == 1 else x.reshape(len(x), 1, x.shape[1], -1)
        bias = None if bias is None else bias[0]
        return matrix_product(w.reshape(w.shape[:2]), planes, bias).reshape(shape)
    if len(w) <= _FEW_FILTERS * group:
        starts = np.zeros(len(w)) if bias is None else bias.ravel() + 0.0
        weights = w.astype(FLOAT64, order="C")
        with suppress(DeclinedError):
            return slide_windows(
                "weighted", x, slides, x.dtype, fill=0, starts=starts, weights=weights
            )
    filters = w.reshape(1, group, -1, *w.shape[1:])
    return multiply(shape, filters, _patches(x, slides, group), bias, 2, len(slides))


@planner
def _slides(*shapes: tuple[int, ...], **attributes: Any) -> list[Slide]:
    return conv_slides(*(np.broadcast_to(False, shape) for shape in shapes), **attributes)


@c_kernel("Conv", NARROW_TYPES)
def conv(x: Array, w: Array, b: Array | None = None, **attributes: ConvAttributes) -> Result:
    if is_small(x, w) or not (x.size and w.size) or (b is not None and b.shape != w.shape[:1]):
        return NotImplemented
    if attributes["auto_pad"] == "NOTSET":  # Otherwise there may be a violation to report.
        slides = _slides(x.shape, w.shape, **attributes)
    else:
        slides = conv_slides(x, w, **attributes)
    return _convolve(x, w, b, slides, attributes["group"])


@c_kernel("ConvTranspose", NARROW_TYPES)
def conv_transpose(
    x: Array,
    w: Array,
    b: Array | None = None,
    **attributes: Annotated[Any, PassedTo(transposed_slides)],
) -> Result:
    """The results with one remainder by the strides are a convolution with some of the taps."""
    if is_small(x, w) or not (x.size and w.size):
        return NotImplemented
    slides, group = transposed_slides(x, w, **attributes), attributes["group"]
    maps, strides = w.shape[1] * group, [s.stride for s in slides]
    shape = (len(x), maps, *[s.size for s in slides])
    if 0 in shape or any(s.dilation > 1 or s.stride > s.kernel for s in slides):
        return NotImplemented
    if b is not None and b.shape != (maps,):
        return NotImplemented
    reserve(shape)
    windows = []
    for s in slides:
        taps, steps = -(-s.kernel // s.stride), -(-(s.before + s.size) // s.stride)
        windows.append(Slide(s.steps, taps, 1, 1, taps - 1, 0, steps))
    bias = None if b is None else b.repeat(math.prod(strides))
    parts = _convolve(x, _phase_filters(w, strides, group), bias, windows, group)
    if np.isnan(parts).any():  # Perhaps an infinity met a zero that only fills a gap.
        return NotImplemented
    parts = parts.reshape(len(x), maps, *strides, *parts.shape[2:])
    y, _ = allocate(shape, x.dtype, math.prod(shape) * x.itemsize)
    for firsts in np.ndindex(*strides):
        target = y[tuple(map(slice, (0, 0, *firsts), shape, (1, 1, *strides)))]
        places = [
            divmod(first + s.before, s.stride) for first, s in zip(firsts, slides, strict=True)
        ]
        steps_read = [
            slice(at, at + n) for (at, _), n in zip(places, target.shape[2:], strict=True)
        ]
        target[...] = parts[:, :, *[phase for _, phase in places], *steps_read]
    return y


def _phase_filters(w: Array, strides: Sequence[int], group: int) -> Array:
    """From [C, M, *kernel] to Conv's layout, with a filter for each map and remainder."""
    missing = [(0, -size % stride) for size, stride in zip(w.shape[2:], strides, strict=True)]
    if any(count for _, count in missing):
        w = np.pad(w, [(0, 0), (0, 0), *missing])
    taps = [size // stride for size, stride in zip(w.shape[2:], strides, strict=True)]
    split = [n for pair in zip(taps, strides, strict=True) for n in pair]
    w = w.reshape(group, -1, w.shape[1], *split)
    tap_axes = tuple(range(3, w.ndim, 2))
    w = np.flip(w, tap_axes).transpose(0, 2, *range(4, w.ndim, 2), 1, *tap_axes)
    # The channels go last for the copy, as numpy is slow to copy short runs.
    w = np.moveaxis(w, -1 - len(taps), -1)
    return np.moveaxis(w.reshape(-1, *taps, w.shape[-1]), -1, 1)


@shortcut(convolution.centred_conv)
def centred_conv(
    x: Array, w: Array, x_zero: Array, w_zero: Array, **attributes: ConvAttributes
) -> Result:
    if is_small(x, w) or not (x.size and w.size) or w[:1].size > MOST_BYTE_TERMS:
        return NotImplemented
    slides, group = conv_slides(x, w, **attributes), attributes["group"]
    shape = (len(x), len(w), *[s.steps for s in slides])
    reserve(shape)
    w, zero = centred(w, w_zero), int(x_zero)
    if len(w) <= _FEW_FILTERS * group:
        weights = w.astype(FLOAT64, order="C")
        starts = -zero * weights.reshape(len(w), -1).sum(1)
        with suppress(DeclinedError):
            return slide_windows(
                "weighted", x, slides, INT32, fill=zero, starts=starts, weights=weights
            )
    filters, patches = w.reshape(1, group, -1, *w.shape[1:]), _patches(x, slides, group, zero)
    return multiply(shape, filters, patches, np.array(zero, INT16), 2, len(slides))


@shortcut(convolution.filter_windows)
def filter_windows(x: Array, w: Array, slides: Sequence[Slide], group: int) -> Result:
    """In float64: windows are copied into columns for BLAS, a block at a time."""
    if x.size + w.size < settings.least_cheap:
        return NotImplemented
    filters, steps = w.reshape(group, len(w) // group, -1), [s.steps for s in slides]
    if _is_pointwise(slides):
        return (filters @ x.reshape(len(x), group, w.shape[1], -1)).reshape(len(x), -1, *steps)
    if len(w) <= _FEW_FILTERS * group and x.dtype == w.dtype == FLOAT64:
        with suppress(DeclinedError):
            weights, starts = np.ascontiguousarray(w), np.zeros(len(w))
            return slide_windows(
                "weighted", x, slides, FLOAT64, fill=0, starts=starts, weights=weights
            )
    patches: Any = _patches(x, slides, group)
    _, maps, depth = filters.shape
    y = np.empty((len(x), group, maps, *steps))
    # BLAS repacks the filters for each block, so many filters call for many columns.
    width = max(_CACHED // depth, min(4 * maps, 1024))
    for items, groups, *region in blocks((len(x), group, *steps), width):
        columns = np.ascontiguousarray(patches[items, groups, ..., *region])
        target = y[items, groups, :, *region]
        np.matmul(
            filters[groups],
            columns.reshape(*target.shape[:2], depth, -1),
            out=target.reshape(*target.shape[:3], -1),  # a view, since blocks are contiguous
        )
    return y.reshape(len(x), -1, *steps)
