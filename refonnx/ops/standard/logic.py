"""Boolean logic, comparisons and operations on bits."""

from typing import Literal

import numpy as np

from refonnx.ops.core.checks import broadcast_shape
from refonnx.ops.core.define import exact
from refonnx.ops.core.facts import ELEMENTWISE
from refonnx.ops.numerics.broadcasting import Binary, with_legacy_broadcast
from refonnx.values.dtypes import BOOL, Array, DType
from refonnx.values.rounding import widen


def _broadcasting(ufunc: np.ufunc, dtype: DType | None = None) -> Binary:
    def apply(a: Array, b: Array) -> Array:
        broadcast_shape(a, b, dtype=dtype)
        return ufunc(a, b)

    return apply


with_legacy_broadcast("And")(_broadcasting(np.logical_and))
with_legacy_broadcast("Or")(_broadcasting(np.logical_or))
with_legacy_broadcast("Xor")(_broadcasting(np.logical_xor))
with_legacy_broadcast("Equal")(_broadcasting(np.equal, BOOL))
with_legacy_broadcast("Less")(_broadcasting(np.less, BOOL))
with_legacy_broadcast("Greater")(_broadcasting(np.greater, BOOL))
exact("LessOrEqual", ELEMENTWISE)(_broadcasting(np.less_equal, BOOL))
exact("GreaterOrEqual", ELEMENTWISE)(_broadcasting(np.greater_equal, BOOL))
exact("BitwiseAnd", ELEMENTWISE)(_broadcasting(np.bitwise_and))
exact("BitwiseOr", ELEMENTWISE)(_broadcasting(np.bitwise_or))
exact("BitwiseXor", ELEMENTWISE)(_broadcasting(np.bitwise_xor))


@exact("Not", ELEMENTWISE)
def logical_not(x: Array) -> Array:
    return np.logical_not(x)


@exact("BitwiseNot", ELEMENTWISE)
def bitwise_not(x: Array) -> Array:
    return np.invert(x)


@exact("BitShift", ELEMENTWISE)
def bit_shift(x: Array, y: Array, *, direction: Literal["LEFT", "RIGHT"]) -> Array:
    """A count that is negative, or the width or more, shifts every bit out, in numpy too."""
    broadcast_shape(x, y)
    return np.left_shift(x, y) if direction == "LEFT" else np.right_shift(x, y)


@exact("IsNaN", ELEMENTWISE)
def is_nan(x: Array) -> Array:
    return np.isnan(x)


@exact("IsInf", ELEMENTWISE)
def is_infinite(x: Array, *, detect_negative: int, detect_positive: int) -> Array:
    if detect_negative and detect_positive:
        return np.isinf(x)
    return np.isinf(x) & np.where(widen(x) < 0, bool(detect_negative), bool(detect_positive))
