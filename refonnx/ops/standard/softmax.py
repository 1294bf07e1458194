"""Softmax and its relatives."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np

from refonnx.ops.core.checks import normalize_axis
from refonnx.ops.core.define import accumulating, exact
from refonnx.ops.core.facts import BLENDS, COMPUTES
from refonnx.ops.core.parameters import PassedTo
from refonnx.ops.numerics import double_double
from refonnx.ops.numerics.accumulate import log_total_exp
from refonnx.ops.standard.reductions import arg_max
from refonnx.values.dtypes import FLOAT64, Array, DType


def _exp_of_difference(x: Array, peak: Array) -> Array:
    """exp(x - peak) to float64's precision: the exponential magnifies the difference's rounding."""
    high, low = double_double.add((x, 0.0), (-peak, 0.0))
    y: Array = np.exp(high)
    y += y * np.where(np.isfinite(low), low, 0.0)
    return y


@accumulating("Softmax", BLENDS, since=13)
def softmax(x: Array, *, axis: int = -1, input_types: Sequence[DType] = ()) -> Array:
    """Of a float64 tensor. A row that is all -inf, or holds +inf or NaN, gives NaN."""
    axis = normalize_axis(axis, x.ndim)
    if not x.size:
        return x
    peak = x.max(axis, keepdims=True)
    if FLOAT64 in input_types:
        y = _exp_of_difference(x, peak)
    else:
        y = x - peak
        np.exp(y, out=y)
    y /= y.sum(axis, keepdims=True)
    return y


@accumulating("LogSoftmax", BLENDS, since=13)
def log_softmax(x: Array, *, axis: int = -1, input_types: Sequence[DType] = ()) -> Array:
    axis = normalize_axis(axis, x.ndim)
    if not x.size:
        return x
    peak = x.max(axis, keepdims=True)
    y: Array = x - peak
    y -= log_total_exp(y, (axis,), _exp_of_difference(x, peak) if FLOAT64 in input_types else None)
    return y


@exact("Hardmax", COMPUTES(jumps=True), since=13)
def hardmax(x: Array, *, axis: int = -1) -> Array:
    axis = normalize_axis(axis, x.ndim)
    y = np.zeros(x.shape, x.dtype)
    if x.size:
        np.put_along_axis(y, arg_max(x, axis=axis, keepdims=1), 1, axis)
    return y


def as_rows(x: Array, axis: int, version: int) -> Array:
    """Before version 13, all the axes from `axis` on make one row."""
    # Version 1 sets no range, and its text allows rows of one element.
    split = axis if version == 1 and axis == x.ndim else normalize_axis(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:split]), math.prod(x.shape[split:]))


def _flattened(function: Callable[..., Array]) -> Callable[..., Array]:
    def on_rows(
        x: Array, *, axis: int, version: int, **rest: Annotated[Any, PassedTo(function)]
    ) -> Array:
        return function(as_rows(x, axis, version), **rest).reshape(x.shape)

    return on_rows


accumulating("Softmax", BLENDS)(_flattened(softmax))
accumulating("LogSoftmax", BLENDS)(_flattened(log_softmax))
exact("Hardmax", COMPUTES(jumps=True))(_flattened(hardmax))
