"""The kernels of the pools."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from refonnx.native.library import (
    BYTE_TYPES,
    FLOAT_TYPES,
    NARROW_TYPES,
    Result,
    c_kernel,
    settings,
)
from refonnx.native.reductions import reduce_mean
from refonnx.native.windows import slide_windows
from refonnx.ops.numerics.windows import Slide, Window
from refonnx.ops.standard.pooling import pooled, window_sizes
from refonnx.values.dtypes import FLOAT32, Array, finite_range, is_float

_WIDE = 8  # From this many taps in a row, windows that do not overlap are quicker as a reduction.
_LOWEST, _NOTHING = np.array([-math.inf]), np.array([-0.0])
_window_sizes = lru_cache(maxsize=16)(window_sizes)


@c_kernel("MaxPool", (*NARROW_TYPES, *BYTE_TYPES))
def max_pool(
    x: Array, *, output_count: int, kernel_shape: Sequence[int], **window: Window
) -> Result:
    if x.size < settings.least_cheap or output_count > 1:
        return NotImplemented
    slides, _ = pooled(x, kernel_shape, **window)
    if is_float(x.dtype):
        return slide_windows("largest", x, slides, x.dtype, fill=-math.inf, starts=_LOWEST)
    lowest = finite_range(x.dtype)[0]
    y = slide_windows("largest", x, slides, FLOAT32, fill=lowest, starts=_LOWEST)
    return y.astype(x.dtype)


def _tile_evenly(s: Slide) -> bool:
    return s.kernel == s.span == s.stride and s.steps * s.kernel == s.size and not s.before


@c_kernel("AveragePool", NARROW_TYPES)
def average_pool(
    x: Array, *, kernel_shape: Sequence[int], count_include_pad: int = 0, **window: Window
) -> Result:
    if x.size < settings.least_cheap:
        return NotImplemented
    slides, _ = pooled(x, kernel_shape, **window)
    if all(s.steps == 1 and s.kernel == s.span == s.size and not s.before for s in slides):
        return global_average_pool(x)
    if slides[-1].kernel >= _WIDE and all(map(_tile_evenly, slides)):
        tiles = x.reshape(*x.shape[:2], *[n for s in slides for n in (s.steps, s.kernel)])
        within = tuple(range(3, tiles.ndim, 2))
        return reduce_mean(tiles, within).squeeze(within)
    divisors = _window_sizes(tuple(slides), count_include_pad)
    return slide_windows("sum", x, slides, x.dtype, fill=0, starts=_NOTHING, divisors=divisors)


@c_kernel("GlobalAveragePool", FLOAT_TYPES)
def global_average_pool(x: Array) -> Result:
    if x.size < settings.least_cheap or x.ndim < 3:
        return NotImplemented
    return reduce_mean(x, tuple(range(2, x.ndim)))
