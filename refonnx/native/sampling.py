"""Weighted sums of the elements that taps pick, in one pass."""

import math
from collections.abc import Sequence

import numpy as np

from refonnx.native.buffers import allocate
from refonnx.native.library import Result, address, ffi, lib, settings, thread_count
from refonnx.ops.core.context import CURRENT_RUN, check_deadline
from refonnx.ops.core.registry import DeclinedError
from refonnx.ops.core.shortcuts import shortcut
from refonnx.ops.numerics.windows import blocks
from refonnx.ops.standard import regions, sampling
from refonnx.ops.standard.sampling import Taps
from refonnx.values.dtypes import FLOAT64, INT64, Array

_TAPS_AT_ONCE = 1 << 16
_MOST_TERMS = 1 << 30  # Nothing looks at the deadline during one call.


def _resample(x: Array, axis: int, taps: Taps, start: float) -> Array:
    (count, samples), length, current = taps.indices.shape, x.shape[axis], CURRENT_RUN.get()
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    size = outer * samples * inner
    if not 0 < size * count <= _MOST_TERMS or 8 * max(size, x.size) > current.memory:
        raise DeclinedError
    indices = np.ascontiguousarray(taps.indices, INT64)
    weights = np.ascontiguousarray(taps.weights, FLOAT64)
    if weights.shape != indices.shape or indices.view(np.uint64).max() >= length:
        raise DeclinedError
    tables = ffi.from_buffer("int64_t[]", indices), ffi.from_buffer("double[]", weights)
    resampling = ffi.new("Resampling *", (outer, length, inner, count, samples, *tables, start))
    x = np.ascontiguousarray(x)
    y, target = allocate((*x.shape[:axis], samples, *x.shape[axis + 1 :]), FLOAT64, 8 * size)
    lib.run_resampling(resampling, target, address(x), thread_count(size * count, current.threads))
    return y


@shortcut(sampling.resample)
def resample(x: Array, axis: int, taps: Taps, combine: np.ufunc = np.add) -> Result:
    if x.size < settings.least_costly or x.dtype != FLOAT64 or combine is not np.add:
        return NotImplemented
    check_deadline()
    return _resample(x, axis, taps, -0.0)


@shortcut(sampling.sample)
def sample(x: Array, taps: Sequence[Taps]) -> Result:
    points = taps[0].indices.shape[2]
    corners = math.prod(len(axis.indices) for axis in taps)
    if x.size < settings.least_costly or x.dtype != FLOAT64 or not points:
        return NotImplemented
    if 8 * len(x) * points * max(corners, x.shape[1]) > CURRENT_RUN.get().memory:
        return NotImplemented
    (indices, weights), *others = taps
    for axis, size in zip(others, x.shape[3:], strict=True):
        indices = (indices[:, None] * size + axis.indices).reshape(-1, len(x), points)
        weights = (weights[:, None] * axis.weights).reshape(-1, len(x), points)
    images = []
    for item, image in enumerate(x):
        check_deadline()
        flat = Taps(indices[:, item], weights[:, item])
        images.append(_resample(image.reshape(len(image), -1), 1, flat, 0.0))
    return images[0][None] if len(x) == 1 else np.stack(images)


@shortcut(regions.align_regions)
def align_regions(
    y: Array, x: Array, images: Array, starts: Array, lengths: Array, samples: Array, mode: str
) -> Result:
    """Regions with the same counts of samples go together, and channels go side by side."""
    if (
        mode != "avg"
        or y.size < settings.least_costly
        or not 0 < samples.min() <= samples.max() < 64
    ):
        return NotImplemented
    (_, channels, height, width), bins = x.shape, y.shape[2:]
    pixels = np.ascontiguousarray(np.moveaxis(x, 1, -1)).reshape(-1, channels)
    for counts in np.unique(samples, axis=0):
        alike, down, across = np.flatnonzero((samples == counts).all(1)), *map(int, counts)
        for (part,) in blocks(alike.shape, _TAPS_AT_ONCE // (4 * down * across * math.prod(bins))):
            rois = alike[part]
            rows = regions.bin_taps(starts[rois, 0], lengths[rois, 0], down, bins[0], height)
            columns = regions.bin_taps(starts[rois, 1], lengths[rois, 1], across, bins[1], width)
            # [row tap, column tap, row bin, column bin, region]
            lines = (images[rois] * height + rows.indices) * width
            indices = lines[:, None, :, None] + columns.indices[:, None]
            weights = rows.weights[:, None, :, None] * columns.weights[:, None]
            taps = Taps(*(table.reshape(4 * down * across, -1) for table in (indices, weights)))
            means = _resample(pixels, 0, taps, -0.0) / (down * across)
            if not np.isfinite(means).all():  # Perhaps only a sum overflowed.
                return NotImplemented
            y[rois] = means.reshape(*bins, len(rois), channels).transpose(2, 3, 0, 1)
    return y
