"""Arithmetic, rounding to integers, extremes and selection, on broadcast operands."""

from functools import reduce
from typing import Literal

import numpy as np

from refonnx.ops.core.checks import broadcast_shape, require, scalar
from refonnx.ops.core.define import accumulating, elementary, exact
from refonnx.ops.core.facts import ELEMENTWISE
from refonnx.ops.numerics.accumulate import without_overflow
from refonnx.ops.numerics.broadcasting import (
    binary,
    require_same_shape,
    unary,
    with_legacy_broadcast,
)
from refonnx.values.dtypes import FLOAT64, INT64, UINT64, Array, is_float
from refonnx.values.rounding import round_to, widen

with_legacy_broadcast("Add")(binary(np.add))
with_legacy_broadcast("Sub")(binary(np.subtract))
with_legacy_broadcast("Mul")(binary(np.multiply))
exact("Neg", ELEMENTWISE)(unary(np.negative))
exact("Abs", ELEMENTWISE)(unary(np.abs))
exact("Sqrt", ELEMENTWISE)(unary(np.sqrt))
exact("Floor", ELEMENTWISE(jumps=True))(unary(np.floor))
exact("Ceil", ELEMENTWISE(jumps=True))(unary(np.ceil))
exact("Round", ELEMENTWISE(jumps=True))(unary(np.rint))  # half to even


@with_legacy_broadcast("Div")
def divide(a: Array, b: Array) -> Array:
    """Integers truncate toward zero. An integer over 0 is 0, and the lowest over -1 wraps."""
    broadcast_shape(a, b)
    if is_float(a.dtype):
        return np.divide(a, b)
    floor, remainder = np.divmod(a, b)
    return floor + ((remainder != 0) & (floor < 0))


@exact("Mod", ELEMENTWISE(jumps=True))
def modulo(a: Array, b: Array, *, fmod: Literal[0, 1], version: int) -> Array:
    broadcast_shape(a, b)
    require(fmod or version >= 28 or not is_float(a.dtype), "floats need fmod = 1 before opset 28")
    return (np.fmod if fmod else np.remainder)(widen(a), widen(b))


@with_legacy_broadcast("Pow", elementary)
def power(x: Array, y: Array) -> Array:
    # np.power will not do for floats: it takes some exponents of 0.5 for a square root, which
    # differs at -0 and -inf.
    broadcast_shape(x, y, dtype=FLOAT64)
    if not is_float(x.dtype):
        if not is_float(y.dtype):
            return _integer_power(x, y)
        whole = (y == np.trunc(y)) & (np.abs(y) < 2.0**63)
        inexact = round_to(np.float_power(x, y), x.dtype)
        return np.where(whole, _integer_power(x, round_to(y, INT64)), inexact)
    if y.ndim == 0 and y == 2:
        return x * x
    if is_float(y.dtype) or y.dtype.itemsize < 8:
        return np.float_power(x, y)
    # Float64 would drop the low bits of a large exponent, and its parity with them.
    low = np.where(np.abs(y.astype(FLOAT64)) < 2.0**53, y, np.fmod(y, 2048))
    return np.float_power(x, low) * np.float_power(x, y - low)


def _integer_power(x: Array, y: Array) -> Array:
    """Overflow wraps. A negative power truncates to 0 unless the base is 1 or -1."""
    wrapped = np.power(x.astype(UINT64), y.astype(UINT64)).astype(x.dtype)
    return np.where((y < 0) & (np.abs(x) != 1), 0, wrapped)


@exact("Sign", ELEMENTWISE(jumps=True))
def sign(x: Array) -> Array:
    return np.sign(x) + x.dtype.type(0)  # adding 0 turns -0 into +0


@exact("Reciprocal", ELEMENTWISE)
def reciprocal(x: Array) -> Array:
    return np.divide(x.dtype.type(1), x)


def maximum(a: Array, b: Array) -> Array:
    """IEEE 754-2019 `maximum`: NaN wins, and +0 is above -0. numpy leaves zeros to the CPU."""
    y = np.maximum(a, b)
    return np.where((a == 0) & (b == 0), a + b, y) if _has_float_zero(y) else y


def minimum(a: Array, b: Array) -> Array:
    """IEEE 754-2019 `minimum`: NaN wins, and -0 is below +0."""
    y = np.minimum(a, b)
    return np.where((a == 0) & (b == 0), -(-a - b), y) if _has_float_zero(y) else y


def _has_float_zero(x: Array) -> bool:
    return is_float(x.dtype) and bool((x == 0).any())


@exact("Max", ELEMENTWISE)
def largest(*operands: Array, version: int) -> Array:
    _check_shapes(operands, version)
    return reduce(maximum, operands)


@exact("Min", ELEMENTWISE)
def smallest(*operands: Array, version: int) -> Array:
    _check_shapes(operands, version)
    return reduce(minimum, operands)


@accumulating("Sum", ELEMENTWISE)
def total(*operands: Array, version: int) -> Array:
    _check_shapes(operands, version)
    return without_overflow(lambda *terms: reduce(np.add, terms), *operands)


@accumulating("Mean", ELEMENTWISE)
def mean(*operands: Array, version: int) -> Array:
    _check_shapes(operands, version)
    return without_overflow(lambda *terms: reduce(np.add, terms) / len(terms), *operands)


def _check_shapes(operands: tuple[Array, ...], version: int) -> None:
    if version < 8:
        require_same_shape(*operands, when="before opset 8")
    broadcast_shape(*operands)


@exact("Clip", ELEMENTWISE, since=11)
def clip(x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    """`x < low ? low : x`, then `x > high ? high : x`. So a NaN bound is no bound.

    numpy's quicker extremes give just that, unless the bound is NaN or a zero.
    """
    if low is not None:
        low = scalar(low, "min")
        x = np.maximum(x, low) if abs(low.item()) > 0 else np.where(x < low, low, x)
    if high is not None:
        high = scalar(high, "max")
        x = np.minimum(x, high) if abs(high.item()) > 0 else np.where(x > high, high, x)
    return x


@exact("Clip", ELEMENTWISE)
def clip_by_attributes(x: Array, *, min: float = -np.inf, max: float = np.inf) -> Array:
    return clip(x, round_to(np.array(min), x.dtype), round_to(np.array(max), x.dtype))


@exact("Where", ELEMENTWISE(copies=(1, 2)))
def where(condition: Array, x: Array, y: Array) -> Array:
    broadcast_shape(condition, x, y)
    return np.where(condition, x, y)
