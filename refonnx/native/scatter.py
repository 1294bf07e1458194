"""Scatters that add or take an extreme, without sorting their updates."""

import numpy as np

from refonnx.native.library import NARROW_TYPES, Result, settings
from refonnx.ops.core.shortcuts import shortcut
from refonnx.ops.numerics.extremes import has_negative_zero
from refonnx.ops.standard import scatter
from refonnx.values.dtypes import Array
from refonnx.values.rounding import round_to, widen

_UFUNCS: dict[str, np.ufunc] = {"add": np.add, "max": np.maximum, "min": np.minimum}
_MOST_UNTOUCHED = 16  # elements for each update; with more, widening them all costs more


@shortcut(scatter.reduce_into)
def reduce_into(result: Array, rows: Array, updates: Array, reduction: str) -> Result:
    if reduction not in _UFUNCS or updates.size < max(
        settings.least_costly, result.size // _MOST_UNTOUCHED
    ):
        return NotImplemented
    if result.dtype not in NARROW_TYPES and result.dtype.kind not in "iu":
        return NotImplemented
    if reduction != "add" and (has_negative_zero(result) or has_negative_zero(updates)):
        return NotImplemented
    sums, width = widen(result), result.shape[1]
    # numpy has a quick loop only for single elements.
    places = rows if width == 1 else (rows[:, None] * width + np.arange(width)).ravel()
    _UFUNCS[reduction].at(sums.reshape(-1), places, widen(updates).ravel())
    return round_to(sums, result.dtype)
