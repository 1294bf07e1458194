"""How far apart two values are, as one figure and without any tolerance."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from refonnx.differential import elements
from refonnx.differential.executed import as_float64, finite, is_float_tensor
from refonnx.differential.tolerance.leeway import rms
from refonnx.values.dtypes import FLOAT32, Array, Value, is_integer

CLIPPED_MASK = -9e3  # Converters clip to -65,504 or to -10,000.
_SAFE_SQUARES = 1e-20, 1e30  # Between these, a sum of squares in float32 has lost nothing.


@np.errstate(all="ignore")
def relative_error(ours: Value, theirs: Value) -> float:
    """The RMS of the error over that of `ours`. For labels, the share that differ.

    Floats of any width compare. It is infinite where only one of the two is finite.
    """
    if ours is theirs:
        return 0.0
    if is_float_tensor(ours) and is_float_tensor(theirs) and ours.shape == theirs.shape:
        return _float_error(ours, theirs)
    if elements.misfit(ours, theirs):
        return math.inf
    if not isinstance(ours, np.ndarray):
        pairs = zip(elements.tensors(ours), elements.tensors(theirs), strict=True)
        return max((relative_error(a, b) for (_, a), (_, b) in pairs), default=0.0)
    distance = elements.distances(ours, elements.as_tensor(theirs))
    if is_integer(ours.dtype) and ours.itemsize < 8:  # quantised numbers or pixels
        return rms(distance) / (rms(as_float64(ours)) or 1.0)
    return float(np.count_nonzero(distance) / max(distance.size, 1))


def _float_error(ours: Array, theirs: Array) -> float:
    if max(ours.itemsize, theirs.itemsize) <= 4:
        flat = ours.astype(FLOAT32, copy=False).ravel()
        gap = flat - theirs.astype(FLOAT32, copy=False).ravel()
        error, size = float(gap @ gap), float(flat @ flat)
        low, high = _SAFE_SQUARES
        if low < size < high and (low < error < high or not gap.any()):
            return math.sqrt(error / size)
    return rms(elements.distance(as_float64(ours), as_float64(theirs))) / (rms(finite(ours)) or 1.0)


def output_error(ours: Value, theirs: Value) -> float:
    """A few masked elements, as among logits, must not drown the error of all the others."""
    error = relative_error(ours, theirs)
    if not 0 < error < math.inf or not is_float_tensor(ours) or not is_float_tensor(theirs):
        return error
    shown = ours > CLIPPED_MASK
    return error if shown.all() else max(error, relative_error(ours[shown], theirs[shown]))


def worst_error(ours: Sequence[Value], theirs: Sequence[Value] | None) -> float:
    """Over all outputs. None stands for a run that failed."""
    return math.inf if theirs is None else max(map(output_error, ours, theirs), default=0.0)


def closeness(ours: Value, theirs: Value) -> dict[str, Any]:
    """The `max_error` and `cosine` of a row, for two values of one type and shape."""
    if not is_float_tensor(ours):
        return {}
    a, b = (x.ravel() / (rms(x) or 1.0) for x in map(finite, (ours, theirs)))
    largest = float(elements.distances(ours, theirs).max(initial=0.0))
    return {"max_error": largest, "cosine": min(float(a @ b) / max(a.size, 1), 1.0)}
