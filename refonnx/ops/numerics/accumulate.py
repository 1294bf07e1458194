"""Sums, products and norms in float64 whose intermediates neither overflow nor underflow.

Each takes the plain route first, or one that costs about as much. Scaling by a power of two is
exact, so the careful route changes nothing but the range.
"""

import math
from collections.abc import Callable

import numpy as np

from refonnx.ops.core.context import reserve
from refonnx.values.dtypes import INT64, Array

Axes = tuple[int, ...]

# A sum of squares above this has lost nothing of weight to underflow.
_LEAST_SAFE_SQUARE = 2.0**-900
# Enough for any number of terms, times any float32 attribute.
_HEADROOM = 2.0**256


def term_count(x: Array, axes: Axes) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def reduced_shape(x: Array, axes: Axes) -> list[int]:
    """The shape of a reduction that keeps its axes, as everything here does."""
    return [1 if axis in axes else size for axis, size in enumerate(x.shape)]


def total(x: Array, axes: Axes) -> Array:
    """The plain sum. As in IEEE 754, it is -0 if every term is."""
    if not x.size:
        reserve(reduced_shape(x, axes), x.dtype)
    start = -0.0 if x.size and x.dtype.kind == "f" else 0
    return np.asarray(np.add.reduce(x, axes, keepdims=True, initial=start))


def without_overflow(linear: Callable[..., Array], *operands: Array | None) -> Array:
    """`linear(*operands)`, for a function whose result scales as its operands do together.

    Where that is not finite, perhaps only an intermediate overflowed: smaller operands tell.
    """
    y = linear(*operands)
    if (finite := np.isfinite(y)).all():
        return y
    again = linear(*(x if x is None else x / _HEADROOM for x in operands)) * _HEADROOM
    return np.where(finite | np.isnan(again), y, again)


def scaled_total(x: Array, axes: Axes) -> tuple[Array, Array | float]:
    """The sum, as a number and a factor that is 1 unless a partial sum would overflow."""
    plain = total(x, axes)
    finite = np.isfinite(plain)
    if finite.all():
        return plain, 1.0
    scale = np.where(finite, 1.0, 2.0**64)
    return total(x / scale, axes), scale


def mean(x: Array, axes: Axes) -> Array:
    return without_overflow(lambda x: total(x, axes) / term_count(x, axes), x)


def squares_are_safe(sums: Array) -> bool:
    """Whether these sums of squares can be trusted without `unit_scale`."""
    return bool(((sums > _LEAST_SAFE_SQUARE) & (sums < np.inf)).all())


def unit_scale(x: Array, axes: Axes) -> Array:
    """Powers of two to divide `x` by, after which its largest squares are well in range."""
    peak = np.maximum.reduce(np.abs(x), axes, keepdims=True, initial=0.0)
    return np.asarray(np.ldexp(1.0, np.clip(np.frexp(peak)[1], -600, 600)))


def scaled_norm(x: Array, axes: Axes) -> tuple[Array, Array | float]:
    """The Euclidean norm, as a number and a factor."""
    squares = total(x * x, axes)
    if squares_are_safe(squares):
        return np.sqrt(squares), 1.0
    scale = unit_scale(x, axes)
    return np.sqrt(total(np.square(x / scale), axes)), scale


def balanced_factors(x: Array, axis: int) -> tuple[Array, Array]:
    """`x` scaled so that its running product stays near 1, and that product's lost exponents."""
    logs = np.log2(np.abs(x))
    exponents = np.rint(np.cumsum(np.where(np.isfinite(logs), logs, 0.0), axis)).astype(INT64)
    return np.ldexp(x, -np.diff(exponents, axis=axis, prepend=0)), exponents


def running_product(x: Array, axis: int) -> Array:
    """Prefix products."""
    factors, exponents = balanced_factors(x, axis)
    return np.asarray(np.ldexp(np.cumprod(factors, axis), exponents))


def log_total_exp(shifted: Array, axes: Axes, exp: Array | None = None) -> Array:
    """log(sum(exp(shifted))) where the largest term is exp(0): that 1 must not absorb the rest."""
    peaks = shifted == 0
    rest = total(np.where(peaks, 0.0, np.exp(shifted) if exp is None else exp), axes)
    return np.asarray(np.log1p(rest + (total(peaks, axes) - 1)))
