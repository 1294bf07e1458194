"""The errors of operators that divide by a statistic of a row: Softmax and the norms."""

import math

import numpy as np

from refonnx.differential.executed import (
    ExecutedNode,
    as_float64,
    finite,
    is_float_tensor,
    magnitude,
)
from refonnx.differential.formats import FloatFormat, coarser, format_of
from refonnx.differential.tolerance import sums
from refonnx.values.dtypes import FLOAT32, FLOAT64, Array, dtype_of


def _exponentials(rows: Array) -> Array:
    return finite(np.exp(rows - rows.max(-1, keepdims=True, initial=-np.inf)))


def _share(terms: Array, f: FloatFormat) -> Array:
    """The relative error of each row's sum of terms that are not negative."""
    return finite(sums.of_rows(terms, f).steady / terms.sum(-1, keepdims=True))


def softmax_terms(node: ExecutedNode) -> tuple[Array, list[int]]:
    """What each row adds up, and the shape of those sums among the operand's axes."""
    x = as_float64(node.x)
    axis = node.attribute("axis")
    axis = axis % x.ndim if axis < x.ndim else axis
    axes = [axis] if node.version >= 13 else list(range(axis, x.ndim))
    shape = [1 if at in axes else size for at, size in enumerate(x.shape)]
    return _exponentials(sums.as_rows(x, axes)), shape


def _denominator(node: ExecutedNode, f: FloatFormat) -> Array:
    terms, shape = softmax_terms(node)
    return _share(terms, f).reshape(shape)


def softmax(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    """x - max is rounded before exp magnifies it, and |log y| is at least that difference."""
    return y * (f.eps * np.abs(np.log(np.maximum(y, f.tiny))) + _denominator(node, f)) + f.underflow


def log_softmax(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    error = _denominator(node, f) + f.eps * magnitude(node.x)
    # The function body before opset 13, and many runtimes, take the logarithm of Softmax.
    return np.where((y > -math.log(f.tiny)) & (node.version < 13), np.inf, error)


def log_sum_exp(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    return _share(_exponentials(sums.reduced_rows(node)), f).reshape(y.shape)


def log_of_sum(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    terms = sums.reduced_rows(node)
    share = sums.of_rows(terms, f).most / np.abs(terms.sum(-1, keepdims=True))
    cancels = ~(share < 0.5) & terms.any(-1, keepdims=True)
    return np.where(cancels, np.inf, 2 * share).reshape(y.shape)


def root_of_powers(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    """The p-th root of a sum of p-th powers, as the specification writes it."""
    p = node.attribute("p", 2)
    share: Array | float
    if node.operator == "LpPool":
        count, share = sums.window_count(node), f.eps * sums.window_count(node)
    else:
        terms = finite(np.abs(sums.reduced_rows(node)) ** p)
        count, share = terms.shape[-1], f.eps + _share(terms, f).reshape(y.shape)
    logarithm = np.abs(np.log(np.maximum(y, f.tiny))) if p not in (1, 2) else 0.0
    error = (share + 2 * f.eps * logarithm) * y
    error += np.where(y**p < count * f.tiny / f.eps, (count * f.underflow) ** (1 / p), 0.0)
    # ReduceL2's function body adds the squares in the operand's type, so any backend may.
    is_declared = node.operator == "ReduceL2" and is_float_tensor(node.x)
    largest = min(f.max, format_of(node.x.dtype).max) if is_declared else f.max
    overflows = (y**p > largest) | (np.isinf(as_float64(node.outputs[index])))
    return np.where(overflows, np.inf, error)


def unit_vector(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    """The powers under the root may leave the range, and the quotient is then off by as much."""
    x, axis, p = magnitude(node.x), node.attribute("axis"), node.attribute("p")
    terms = np.moveaxis(x**p, axis, -1)
    total = terms.sum(-1, keepdims=True)
    share = terms.shape[-1] * f.underflow / total + _share(finite(terms), f)
    share = np.moveaxis(np.where(total > f.max, np.inf, share), -1, axis)
    return np.where(share < 0.5, share * y, np.where(x > 0, np.inf, 0.0))


def _groups(node: ExecutedNode) -> tuple[Array, tuple[int, ...]]:
    """A norm's input, and the axes over which it takes each mean and variance."""
    x = finite(node.x)
    match node.operator:
        case "GroupNormalization":
            return x.reshape(x.shape[0], node.attribute("num_groups"), -1), (2,)
        case "InstanceNormalization":
            return x, tuple(range(2, x.ndim))
        case "BatchNormalization":
            return x, (0, *range(2, x.ndim))
        case "MeanVarianceNormalization":
            return x, tuple({axis % x.ndim for axis in node.attribute("axes") or range(x.ndim)})
    return x, tuple(range(node.attribute("axis") % x.ndim, x.ndim))


def _gain_and_bias(node: ExecutedNode) -> tuple[Array, Array]:
    gain, bias = magnitude(node.wide(1, default=1.0)), magnitude(node.wide(2))
    if node.operator not in ("GroupNormalization", "InstanceNormalization", "BatchNormalization"):
        return gain, bias
    if node.x.ndim < 2 or node.x.shape[1] % gain.size:
        return gain.max(), bias.max()
    shape, repeats = (-1, *[1] * (node.x.ndim - 2)), node.x.shape[1] // gain.size
    return gain.repeat(repeats).reshape(shape), bias.repeat(repeats).reshape(shape)


def _statistics_format(node: ExecutedNode, count: int, f: FloatFormat) -> FloatFormat:
    stash = node.attribute("stash_type")
    inner = f if stash is None or f.dtype != node.x.dtype else format_of(dtype_of(stash))
    if inner.dtype == FLOAT64 and f.dtype != FLOAT64:
        return format_of(FLOAT32)  # No runtime keeps more, and the result would not show it.
    # A sum of so many squares stops growing in the type itself, so it has to be kept wider.
    return format_of(FLOAT32) if stash is None and count * inner.unit > 1 else inner


def normalization(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    """The variance may be E[x²] - E[x]², as in the function bodies, in the stash type."""
    x, axes = _groups(node)
    count = math.prod(x.shape[axis] for axis in axes)
    inner = _statistics_format(node, count, f)
    centred = "RMS" not in node.operator and "Simplified" not in node.operator
    mean = x.mean(axes, keepdims=True) if centred else np.zeros(())
    square = (x * x).mean(axes, keepdims=True)
    variance = ((x - mean) ** 2).mean(axes, keepdims=True) + node.attribute("epsilon", 0.0)

    def error_of_mean(terms: Array, size: Array) -> Array:
        error = sums.of_rows(sums.as_rows(finite(terms), axes), inner).steady
        return error.reshape(square.shape) / count + 4 * inner.unit * size

    mean_error = 2 * error_of_mean(x, np.sqrt(square)) if centred else np.zeros(())
    square_error = error_of_mean(x * x, square) + np.abs(mean) * mean_error
    if centred:  # or the mean of the deviations' squares
        square_error = np.maximum(square_error, error_of_mean((x - mean) ** 2, variance))
    variance_error = (square_error + inner.underflow) / variance
    lost = ~(variance_error < 0.25) | ~(square * count < inner.max)
    if index:
        is_mean = index == 1 and centred
        return np.where(lost, np.inf, mean_error if is_mean else y * (variance_error + f.eps))
    deviation = np.sqrt(variance)
    normal = np.abs(x - mean) / deviation
    error = mean_error / deviation + normal * variance_error
    error += 2 * coarser(f, inner).eps * (normal + np.abs(mean) / deviation) + f.underflow
    error += inner.underflow * (1 + 1 / deviation)
    gain, bias = _gain_and_bias(node)
    lost = np.broadcast_to(lost, x.shape).reshape(y.shape)
    error = gain * error.reshape(y.shape) + f.eps * bias
    # Folded into x * factor + offset, the factor and the offset may overflow on their own.
    folded = np.broadcast_to((1 + np.abs(x) + np.abs(mean)) / deviation, x.shape).reshape(y.shape)
    return np.where(lost | (gain * folded + bias > f.max), np.inf, error)
