"""Boolean logic, comparisons and operations on bits."""

from typing import Literal

import numpy as np

from refonnx.ops.core.checks import broadcast_shape
from refonnx.ops.core.define import exact
from refonnx.ops.core.facts import ELEMENTWISE
from refonnx.ops.numerics.broadcasting import binary, unary, with_legacy_broadcast
from refonnx.values.dtypes import BOOL, Array
from refonnx.values.rounding import widen

with_legacy_broadcast("And")(binary(np.logical_and))
with_legacy_broadcast("Or")(binary(np.logical_or))
with_legacy_broadcast("Xor")(binary(np.logical_xor))
with_legacy_broadcast("Equal")(binary(np.equal, BOOL))
with_legacy_broadcast("Less")(binary(np.less, BOOL))
with_legacy_broadcast("Greater")(binary(np.greater, BOOL))
exact("LessOrEqual", ELEMENTWISE)(binary(np.less_equal, BOOL))
exact("GreaterOrEqual", ELEMENTWISE)(binary(np.greater_equal, BOOL))
exact("BitwiseAnd", ELEMENTWISE)(binary(np.bitwise_and))
exact("BitwiseOr", ELEMENTWISE)(binary(np.bitwise_or))
exact("BitwiseXor", ELEMENTWISE)(binary(np.bitwise_xor))
exact("Not", ELEMENTWISE)(unary(np.logical_not))
exact("BitwiseNot", ELEMENTWISE)(unary(np.invert))
exact("IsNaN", ELEMENTWISE)(unary(np.isnan))


@exact("BitShift", ELEMENTWISE)
def bit_shift(x: Array, y: Array, *, direction: Literal["LEFT", "RIGHT"]) -> Array:
    """A count that is negative, or the width or more, shifts every bit out, in numpy too."""
    broadcast_shape(x, y)
    return np.left_shift(x, y) if direction == "LEFT" else np.right_shift(x, y)


@exact("IsInf", ELEMENTWISE)
def is_infinite(x: Array, *, detect_negative: int, detect_positive: int) -> Array:
    if detect_negative and detect_positive:
        return np.isinf(x)
    return np.isinf(x) & np.where(widen(x) < 0, bool(detect_negative), bool(detect_positive))
