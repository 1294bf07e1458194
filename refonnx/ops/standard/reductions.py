"""Reductions over a set of axes, and the positions of extremes."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from refonnx.ops.core.checks import integers, normalize_axis, require
from refonnx.ops.core.context import reserve
from refonnx.ops.core.define import accumulating, exact
from refonnx.ops.core.facts import BLENDS
from refonnx.ops.numerics import accumulate
from refonnx.ops.numerics.accumulate import Axes, reduced_shape, term_count, total
from refonnx.ops.numerics.extremes import with_ordered_zeros
from refonnx.values.dtypes import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT64,
    UINT64,
    Array,
    finite_range,
    is_float,
)

Reducer = Callable[[Array, Axes], Array]

# A smaller logarithm magnifies the rounding of its argument more than fourfold.
LOG_NEAR_ZERO = 0.25


def reduction_axes(rank: int, axes: Array | Axes | None, noop_with_empty_axes: int) -> Axes:
    """The axes that a Reduce node names. To name none is to name all, unless it is a no-op."""
    listed = [] if axes is None else integers(axes, "axes")
    if not listed and not noop_with_empty_axes:
        return tuple(range(rank))
    # The specification does not forbid naming an axis twice.
    return tuple(sorted({normalize_axis(axis, rank) for axis in listed}))


def _reduction(name: str, *, rounds: bool = True) -> Callable[[Reducer], Reducer]:
    """Define every version of a Reduce operator from a function that keeps the reduced axes."""

    def decorate(reducer: Reducer) -> Reducer:
        def operator(
            x: Array,
            axes_input: Array | None = None,
            *,
            keepdims: int,
            axes: Axes | None = None,
            noop_with_empty_axes: int = 0,
        ) -> Array:
            named = axes if axes_input is None else axes_input
            over = reduction_axes(x.ndim, named, noop_with_empty_axes)
            if not x.size:
                reserve(reduced_shape(x, over), x.dtype)
            y = np.asarray(reducer(x, over))
            return y if keepdims else y.squeeze(over)

        (accumulating if rounds else exact)(name, BLENDS(steers=(1,)))(operator)
        return reducer

    return decorate


def _comparable(x: Array) -> Array:
    """numpy compares 16-bit floats slowly, and bfloat16 with no care for NaN."""
    return x.astype(FLOAT32) if x.dtype in (FLOAT16, BFLOAT16) else x


@_reduction("ReduceSum")
def reduce_sum(x: Array, axes: Axes) -> Array:
    if not is_float(x.dtype):
        return total(x, axes)
    return accumulate.without_overflow(lambda x: total(x, axes), x)


@_reduction("ReduceMean")
def reduce_mean(x: Array, axes: Axes) -> Array:
    if is_float(x.dtype):
        return accumulate.mean(x, axes)
    # Quotients and remainders are summed apart, so that no sum outgrows the type.
    count = max(term_count(x, axes), 1)
    quotients, remainders = np.divmod(x if x.dtype == UINT64 else x.astype(INT64), count)
    carry, left = np.divmod(total(remainders, axes), count)
    floor = total(quotients, axes) + carry
    return np.asarray(floor + ((floor < 0) & (left != 0)))


@_reduction("ReduceProd")
def reduce_prod(x: Array, axes: Axes) -> Array:
    if not is_float(x.dtype) or term_count(x, axes) < 3 or not x.size:
        return np.asarray(np.multiply.reduce(x, axes, keepdims=True))
    factors = np.moveaxis(x, axes, range(len(axes))).reshape(term_count(x, axes), -1)
    return accumulate.running_product(factors, 0)[-1].reshape(reduced_shape(x, axes))


@_reduction("ReduceL1")
def reduce_l1(x: Array, axes: Axes) -> Array:
    return total(np.abs(x), axes)


@_reduction("ReduceSumSquare")
def reduce_sum_square(x: Array, axes: Axes) -> Array:
    return total(x * x, axes)


@_reduction("ReduceL2")
def reduce_l2(x: Array, axes: Axes) -> Array:
    if is_float(x.dtype):
        norm, scale = accumulate.scaled_norm(x, axes)
        return norm * scale
    squares = total(np.square(x.astype(FLOAT64)), axes)
    if (squares < 2.0**52).all():  # then the sum is exact, and so is the floor of its root
        return np.asarray(np.sqrt(squares))
    squares = total(np.asarray(np.square(x.astype(object)), object), axes)
    roots = [math.isqrt(square) % 2**64 for square in squares.ravel().tolist()]
    return np.array(roots, UINT64).reshape(squares.shape)


@_reduction("ReduceLogSum")
def reduce_log_sum(x: Array, axes: Axes) -> Array:
    if not is_float(x.dtype):
        return np.asarray(np.log(total(x.astype(object), axes).astype(FLOAT64)))
    scaled, scale = accumulate.scaled_total(x, axes)
    plain = scaled * scale
    y = np.where(np.isfinite(plain), np.log(plain), np.log(scaled) + np.log(scale))
    if not (near_one := np.abs(y) < LOG_NEAR_ZERO).any():
        return y
    # The 1 is taken from the largest terms before they can absorb the rest.
    peak = x.max(axes, keepdims=True)
    peaks = x == peak
    excess = (total(peaks, axes) * peak - 1) + total(np.where(peaks, 0.0, x), axes)
    return np.where(near_one & (peak <= 2), np.log1p(excess), y)


@_reduction("ReduceLogSumExp")
def reduce_log_sum_exp(x: Array, axes: Axes) -> Array:
    peak = reduce_max(x, axes)
    if term_count(x, axes) < 2:
        return peak
    if is_float(x.dtype):
        return np.where(np.isfinite(peak), peak + accumulate.log_total_exp(x - peak, axes), peak)
    gaps = np.subtract(peak.astype(UINT64), x.astype(UINT64)).astype(FLOAT64)
    floor = peak + accumulate.log_total_exp(-gaps, axes).astype(x.dtype)
    return np.asarray(floor + (floor < 0))  # toward zero: the true value is never an integer


def _extreme(x: Array, axes: Axes, *, largest: bool) -> Array:
    """NaN wins, and -0 is less than +0, so that the order of the elements cannot matter."""
    pick = np.maximum if largest else np.minimum
    if not is_float(x.dtype):
        start = finite_range(x.dtype)[0 if largest else 1]
        return np.asarray(pick.reduce(x, axes, keepdims=True, initial=start))
    x = _comparable(x)
    y = np.asarray(pick.reduce(x, axes, keepdims=True, initial=-np.inf if largest else np.inf))
    return with_ordered_zeros(y, x, partial(np.any, axis=axes, keepdims=True), largest=largest)


@_reduction("ReduceMax", rounds=False)
def reduce_max(x: Array, axes: Axes) -> Array:
    return _extreme(x, axes, largest=True)


@_reduction("ReduceMin", rounds=False)
def reduce_min(x: Array, axes: Axes) -> Array:
    return _extreme(x, axes, largest=False)


def _position(
    find: Callable[..., Array], x: Array, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Array:
    """Where the extreme is. NaN counts as the extreme, as it does in ReduceMax and ReduceMin."""
    axis = normalize_axis(axis, x.ndim)
    require(x.shape[axis], f"axis {axis} is empty, so it has no extreme")
    x = _comparable(x)
    if not select_last_index:
        return find(x, axis, keepdims=bool(keepdims))
    return np.asarray(x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=bool(keepdims)))


arg_max = exact("ArgMax", BLENDS)(partial(_position, np.argmax))
exact("ArgMin", BLENDS)(partial(_position, np.argmin))
