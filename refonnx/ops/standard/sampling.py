"""Reading a tensor between its elements: the one sampler, GridSample and AffineGrid."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from refonnx.ops.core.checks import integers, require
from refonnx.ops.core.context import check_deadline, reserve
from refonnx.ops.core.define import accumulating
from refonnx.ops.core.facts import COMPUTES
from refonnx.ops.core.parameters import PassedTo
from refonnx.ops.core.shortcuts import replaceable
from refonnx.ops.numerics.accumulate import without_overflow
from refonnx.ops.numerics.windows import blocks, spatial_shape
from refonnx.values.dtypes import FLOAT64, INT64, STRING, Array, finite_range, is_integer, zeros

Padding: TypeAlias = Literal["zeros", "border", "reflection"]


class Taps(NamedTuple):
    """The elements along one axis that samples are made of. Both have shape [tap, *samples]."""

    indices: Array
    weights: Array


# The filters take floats or Fractions, and are factored so that their zeros are exact.


def linear_filter(distance: Array) -> Array:
    return np.maximum(1 - np.abs(distance), 0)


def cubic_filter(distance: Array, a: Any = -0.75) -> Array:
    t = np.minimum(np.abs(distance), 2)
    return (t - 1) * np.where(t <= 1, (a + 2) * t * t - t - 1, a * (t - 2) * (t - 2))


def taps_at(positions: Array, size: int, *, cubic: bool = False) -> Taps:
    """The taps around each position. Some may be outside [0, size). NaN gives NaN weights."""
    positions = np.clip(positions, -3, size + 2)  # from here on, every tap is outside
    floor = np.floor(np.nan_to_num(positions))
    offsets = np.arange(-1, 3) if cubic else np.arange(2)
    indices = np.add.outer(offsets, floor.astype(INT64))
    if cubic:
        return Taps(indices, cubic_filter(indices - positions))
    return Taps(indices, np.stack([floor + 1 - positions, positions - floor]))


def clamped(taps: Taps, size: int) -> Taps:
    """Taps outside read the border."""
    return Taps(np.clip(taps.indices, 0, size - 1), taps.weights)


def zeroed(taps: Taps, size: int) -> Taps:
    """Taps outside count for nothing."""
    indices = np.clip(taps.indices, 0, size - 1)
    return Taps(indices, taps.weights * (indices == taps.indices))


def _weigh(values: Array, weights: Array) -> Array:
    """Scale `values` in place. What has no weight is not read, be it infinity or NaN."""
    values *= weights
    if not weights.all():
        np.copyto(values, 0, where=weights == 0)
    return values


@replaceable
def resample(x: Array, axis: int, taps: Taps, combine: np.ufunc = np.add) -> Array:
    """Replace one axis by samples along it."""
    shape = (*x.shape[:axis], taps.indices.shape[1], *x.shape[axis + 1 :])
    reserve(shape)
    weights = taps.weights.reshape(taps.weights.shape + (1,) * (x.ndim - axis - 1))
    y = None
    start: Any = {"initial": -0.0} if combine is np.add and x.dtype == FLOAT64 else {}
    for block in blocks([len(weights)], 2**16 // max(math.prod(shape), 1)):
        check_deadline()
        terms = _weigh(x.take(taps.indices[block], axis), weights[block])
        part = (
            terms.squeeze(axis) if terms.shape[axis] == 1 else combine.reduce(terms, axis, **start)
        )
        y = part if y is None else combine(y, part, out=y)
    return np.zeros(shape) if y is None else y


@replaceable
def sample(x: Array, taps: Sequence[Taps]) -> Array:
    """Sample [N, C, *sizes] at points, given [tap, N, point] taps per axis, into [N, C, point]."""
    shape = (*x.shape[:2], taps[0].indices.shape[2])
    reserve(shape)
    y = np.zeros(shape)
    if not x.size:
        return y
    x = np.ascontiguousarray(x)
    for corner in itertools.product(*(zip(*axis, strict=True) for axis in taps)):
        check_deadline()
        indices, weights = zip(*corner, strict=True)
        y += _weigh(_pick(x, indices), np.prod(weights, axis=0)[:, None])
    return y


def _pick(x: Array, indices: Sequence[Array]) -> Array:
    """The [N, C, point] elements at [N, point] indices for each spatial axis."""
    planes = np.arange(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], 1) * math.prod(x.shape[2:])
    return x.take(planes + np.ravel_multi_index(tuple(indices), x.shape[2:])[:, None])


def interpolate(x: Array, weighted_sums: Callable[[Array], Array]) -> Array:
    """Apply an interpolation of float64 tensors to a tensor of any type."""
    require(x.dtype != STRING, "strings cannot be interpolated: only mode 'nearest' takes them")
    if x.dtype.kind == "c":
        parts = [weighted_sums(part.astype(FLOAT64)) for part in (x.real, x.imag)]
        return np.stack(parts, axis=-1).view(np.complex128)[..., 0]
    wide = x.astype(FLOAT64, copy=False)
    y = without_overflow(weighted_sums, wide)
    if not is_integer(x.dtype):
        return y
    # The result is truncated, so rounding noise must not leave it just short of a whole number.
    noise = 2.0**-47 * np.minimum(np.abs(wide).max(initial=0), np.maximum(np.abs(y), 2**20))
    y = np.where(np.abs(y - np.rint(y)) <= noise, np.rint(y), np.nan_to_num(y))
    lowest, highest = finite_range(x.dtype)
    return np.where(y >= highest, x.dtype.type(highest), np.maximum(y, lowest).astype(x.dtype))


@accumulating("GridSample", COMPUTES, since=20)
def grid_sample(
    x: Array,
    grid: Array,
    *,
    align_corners: int,
    mode: Literal["linear", "nearest", "cubic"],
    padding_mode: Padding,
) -> Array:
    sizes = spatial_shape(x)
    require(
        grid.ndim == x.ndim and (grid.shape[0], grid.shape[-1]) == (len(x), len(sizes)),
        f"grid must have rank {x.ndim} and shape [{len(x)}, ..., {len(sizes)}]",
    )
    shape = x.shape[:2] + grid.shape[1:-1]
    reserve(shape)
    if not x.size or not grid.size:
        require(padding_mode == "zeros" or 0 in shape, "an empty image has no border to sample")
        return zeros(shape, x.dtype)
    points = grid.reshape(len(x), -1, len(sizes))[..., ::-1]
    taps = [
        _grid_taps(points[..., axis], size, mode, padding_mode, align_corners)
        for axis, size in enumerate(sizes)
    ]
    if mode != "nearest":
        return interpolate(x, lambda wide: sample(wide, taps)).reshape(shape)
    inside = np.all([axis.weights[0] for axis in taps], axis=0)[:, None]
    picked = _pick(x, [axis.indices[0] for axis in taps])
    return np.where(inside, picked, zeros((), x.dtype)).reshape(shape)


@accumulating("GridSample", COMPUTES, since=16)
def grid_sample_16(
    x: Array,
    grid: Array,
    *,
    mode: Literal["bilinear", "nearest", "bicubic"],
    **rest: Annotated[Any, PassedTo(grid_sample)],
) -> Array:
    require(x.ndim == 4, "before opset 20 the input must have rank 4")
    renamed: Any = mode.removeprefix("bi")
    return grid_sample(x, grid, mode=renamed, **rest)


def _grid_taps(grid: Array, size: int, mode: str, padding: Padding, align_corners: int) -> Taps:
    if padding == "reflection":
        grid = np.fmod(grid, 4)
        for _ in range(2):
            grid = np.where(np.abs(grid) > 1, np.copysign(2, grid) - grid, grid)
    extent = size - 1 if align_corners else size
    positions = np.clip(grid, -(2.0**64), 2.0**64) * (extent / 2) + (size - 1) / 2
    if mode == "nearest":
        nearest = np.rint(np.clip(np.nan_to_num(positions), -1, size)).astype(INT64)
        taps = Taps(nearest[None], ~np.isnan(positions)[None])
    else:
        taps = taps_at(positions, size, cubic=mode == "cubic")
    if padding == "zeros":
        return zeroed(taps, size)
    if padding == "reflection":
        period = max(2 * extent, 1)
        indices = taps.indices % period
        mirrored = period - indices - (0 if align_corners else 1)
        taps = Taps(np.where(indices < size, indices, mirrored), taps.weights)
    return clamped(taps, size)


@accumulating("AffineGrid", COMPUTES(steers=(1,)))
def affine_grid(theta: Array, size: Array, *, align_corners: int) -> Array:
    dims = integers(size, "size")
    require(len(dims) in (4, 5), "size must be [N, C, H, W] or [N, C, D, H, W]")
    require(min(dims) >= 0, f"size {dims} has a negative dimension")
    batch, _, *sizes = dims
    rank = len(sizes)
    expected = [batch, rank, rank + 1]
    require(list(theta.shape) == expected, f"theta must have shape {expected} for size {dims}")
    shape = (batch, *sizes, rank)
    reserve(shape)
    grid = np.zeros(shape)
    if not grid.size:
        return grid
    columns = np.moveaxis(theta, -1, 0).reshape(rank + 1, batch, *[1] * rank, rank)
    for inner, length in enumerate(reversed(sizes)):
        extent = length - 1 if align_corners else length
        centres = np.arange(1 - length, length, 2) / extent if extent else np.array([-1.0])
        grid += columns[inner] * centres.reshape(-1, *[1] * (inner + 1))
    return grid + columns[rank]
