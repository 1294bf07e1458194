"""Softmax and its relatives."""

import math
from collections.abc import Callable

import numpy as np

from refonnx.ops.accumulate import log_total_exp
from refonnx.ops.checks import normalize_axis
from refonnx.ops.define import accumulating, exact
from refonnx.ops.reductions import arg_max
from refonnx.values.dtypes import Array


@accumulating("Softmax", since=13)
def softmax(x: Array, *, axis: int = -1) -> Array:
    """Of a float64 tensor. A row that is all -inf, or holds +inf or NaN, gives NaN."""
    axis = normalize_axis(axis, x.ndim)
    if not x.size:
        return x
    y: Array = x - x.max(axis, keepdims=True)
    np.exp(y, out=y)
    y /= y.sum(axis, keepdims=True)
    return y


@accumulating("LogSoftmax", since=13)
def log_softmax(x: Array, *, axis: int = -1) -> Array:
    axis = normalize_axis(axis, x.ndim)
    if not x.size:
        return x
    y: Array = x - x.max(axis, keepdims=True)
    y -= log_total_exp(y, (axis,))
    return y


@exact("Hardmax", since=13)
def hardmax(x: Array, *, axis: int = -1) -> Array:
    axis = normalize_axis(axis, x.ndim)
    y = np.zeros(x.shape, x.dtype)
    if x.size:
        np.put_along_axis(y, arg_max(x, axis=axis, keepdims=1), 1, axis)
    return y


def _flattening(along_rows: Callable[[Array], Array]) -> Callable[..., Array]:
    """Before version 13, all the axes from `axis` on make one row."""

    def operator(x: Array, *, axis: int, version: int) -> Array:
        # Version 1 sets no range, and its text allows rows of one element.
        split = axis if version == 1 and axis == x.ndim else normalize_axis(axis, x.ndim)
        rows = x.reshape(math.prod(x.shape[:split]), math.prod(x.shape[split:]))
        return along_rows(rows).reshape(x.shape)

    return operator


flattened_softmax = accumulating("Softmax")(_flattening(softmax))
accumulating("LogSoftmax")(_flattening(log_softmax))
exact("Hardmax")(_flattening(hardmax))
