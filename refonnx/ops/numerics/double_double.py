"""Numbers as the sum of two float64s, for exponents: exp(t) turns one ULP of t into |t| ULPs."""

from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from refonnx.values.dtypes import INT32, INT64, Array

# A rounded value and what the rounding left out. Each is a float or a float64 array.
Pair: TypeAlias = tuple[Any, Any]

# The first has 21 trailing zero bits, so its product with a binary exponent is exact.
_LN2 = 6.93147180369123816490e-01, 1.90821492927058770002e-10
# Past this exponent, no product of two float64s brings an exponential back into range.
_EXPONENT_LIMIT = 3000.0


def constant(digits: str) -> Pair:
    return float(digits), float(Fraction(digits) - Fraction(float(digits)))


def add(a: Pair, b: Pair) -> Pair:
    high = a[0] + b[0]
    from_b = high - a[0]
    return high, (a[0] - (high - from_b)) + (b[0] - from_b) + (a[1] + b[1])


def multiply(a: Pair, b: Pair) -> Pair:
    high, low = product(a[0], b[0])
    return high, low + (a[0] * b[1] + a[1] * b[0])


def product(a: Any, b: Any) -> Pair:
    """Dekker's exact product. Close to overflow it is only the rounded one."""
    (a1, a2), (b1, b2), high = _halves(a), _halves(b), a * b
    low = ((a1 * b1 - high) + a1 * b2 + a2 * b1) + a2 * b2
    return high, np.where(np.isfinite(low), low, 0.0)


def to_odd(pair: Pair) -> Array:
    """One float64 that rounds to any narrower type as the exact sum does."""
    high, low = map(np.asarray, pair)
    inexact_and_even = (low != 0) & (high.view(INT64) & 1 == 0)
    return np.where(inexact_and_even, np.nextafter(high, np.copysign(np.inf, low)), high)


def _halves(x: Any) -> Pair:
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def exp_times(exponent: Pair, *factors: Any) -> Array:
    """exp(exponent) times the factors. Only the result can overflow or underflow."""
    high, low = exponent
    within = np.abs(high) < _EXPONENT_LIMIT
    twos = np.where(within, np.rint(high / _LN2[0]), 0.0)
    mantissa = np.exp((high - twos * _LN2[0]) + (np.where(within, low, 0.0) - twos * _LN2[1]))
    twos = twos.astype(INT32)
    for fraction, more in map(np.frexp, factors):
        mantissa, twos = mantissa * fraction, twos + more
    return np.ldexp(mantissa, twos)
