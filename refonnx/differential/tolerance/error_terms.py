"""The parts of an error budget that depend on a node's operands.

A term takes the node, which output, that output's absolute value in float64, and the format that
the backend computes in. It returns a bound per element. Infinity means that a sound backend may
overflow on the way, and so return anything.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from refonnx.differential.executed import ExecutedNode, as_float64
from refonnx.differential.formats import FloatFormat, format_of
from refonnx.errors import RefOnnxError
from refonnx.ops.standard.normalization import is_training
from refonnx.values.dtypes import FLOAT32, FLOAT64, STRING, Array, dtype_of

Term: TypeAlias = Callable[[ExecutedNode, int, Array, FloatFormat], Any]
Count: TypeAlias = Callable[[ExecutedNode], float]


def magnitude(x: Array) -> Array:
    """|x| in float64, with 0 for what is not finite: a NaN in the result is no rounding error."""
    size = np.abs(as_float64(x))
    return np.where(np.isfinite(size), size, 0.0)


def peak(x: Array | None) -> float:
    return 0.0 if x is None else float(magnitude(x).max(initial=0.0))


def is_power_of_two(x: Array) -> Array:
    return np.abs(np.frexp(as_float64(x))[0]) == 0.5


def summation_error(count: float, total: Array, result: Array, f: FloatFormat) -> Array:
    """For `count` rounded terms added in any order, whose absolute values add up to `total`.

    Linear in the length, as the worst case is. Where terms cancel, partial sums wander rather than
    grow, so the part of `total` that cancels counts with the square root of the length.
    """
    rounding = np.minimum(count * total, count * result + 4 * math.sqrt(count) * total) + 2 * total
    error = f.unit * rounding + np.where(total > 0, count * f.underflow, 0.0)
    return np.where(total > f.max, np.inf, error)


def _on_magnitudes(node: ExecutedNode, positions: Iterable[int] | None = None) -> Array:
    """The node's result if none of its terms cancelled."""
    chosen = node.float_positions() if positions is None else positions
    return np.abs(as_float64(node.rerun({i: magnitude(node.inputs[i]) for i in chosen})[0]))


def accumulation(count: Count, *, mean: bool = False) -> Term:
    """A sum of products of the operands. A `mean` may overflow before it divides."""

    def term(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
        terms, total = count(node), _on_magnitudes(node)
        error = summation_error(terms, total, y, f)
        return np.where(total * terms > f.max, np.inf, error) if mean else error

    return term


def reduced_count(node: ExecutedNode) -> float:
    return node.x.size / max(node.y.size, 1)


def scanned_count(node: ExecutedNode) -> float:
    return node.x.shape[int(node.inputs[1].item())]


def window_count(node: ExecutedNode) -> float:
    return math.prod(node.attribute("kernel_shape"))


def product_count(node: ExecutedNode) -> float:
    transposed = node.attribute("transA") and node.x.ndim > 1
    return node.x.shape[-2 if transposed else -1] + 1


def filter_count(node: ExecutedNode) -> float:
    weights = node.inputs[1]
    outputs = weights.shape[1 if node.operator == "ConvTranspose" else 0]
    return weights.size / max(outputs, 1) + 1


def einsum_count(node: ExecutedNode) -> float:
    ones = {index: np.ones(node.inputs[index].shape) for index in node.float_positions()}
    counted = as_float64(node.rerun(ones)[0]).max(initial=1.0)
    return min(counted, math.prod(x.size for x in node.inputs)) + len(node.inputs)


def einsum(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    """In another order, a partial result may leave the range before the other factors join it."""
    error = accumulation(einsum_count)(node, index, y, f)
    if len(node.inputs) < 2:
        return error
    partial = np.asarray(node.evaluate([np.maximum(magnitude(x), 1.0) for x in node.inputs]))
    lost = f.underflow * partial if len(node.inputs) > 2 else 0.0
    return np.where(partial > f.max, np.inf, error + lost)


def gemm(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    sizes = [magnitude(x) for x in node.inputs]
    alpha, beta = abs(node.attribute("alpha")), abs(node.attribute("beta"))
    # The product may overflow before alpha scales it.
    largest = node.evaluate(sizes, alpha=max(alpha, 1.0), beta=beta)
    total = largest if alpha >= 1 else node.evaluate(sizes, alpha=alpha, beta=beta)
    return np.where(largest > f.max, np.inf, summation_error(product_count(node) + 1, total, y, f))


def product(count: Count) -> Term:
    """In another order, the large factors alone may overflow, or the small ones underflow."""

    def term(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
        factors = [node.inputs[i] for i in node.float_positions()]
        sizes = [np.where(magnitude(x) == 0, 1.0, magnitude(x)) for x in factors]

        def partial(select: np.ufunc) -> Array:
            chosen = dict(zip(node.float_positions(), (select(x, 1.0) for x in sizes), strict=True))
            return as_float64(node.rerun(chosen)[0])

        escapes = (partial(np.maximum) > f.max) | (partial(np.minimum) < f.tiny)
        return np.where(escapes, np.inf, count(node) * f.eps * y)

    return term


def root_of_powers(count: Count) -> Term:
    """The p-th root of a sum of p-th powers, as the specification writes it."""

    def term(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
        terms, p = count(node), node.attribute("p", 2)
        logarithm = np.abs(np.log(np.maximum(y, f.tiny))) if p not in (1, 2) else 0.0
        error = f.eps * (terms + 2 * logarithm) * y
        error += np.where(y**p < terms * f.tiny / f.eps, (terms * f.underflow) ** (1 / p), 0.0)
        overflows = (y**p > f.max) | (np.isinf(as_float64(node.outputs[index])))
        return np.where(overflows, np.inf, error)

    return term


def unit_vector(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    """The powers under the root may underflow, and the quotient is then off by as much."""
    x, axis, p = magnitude(node.x), node.attribute("axis"), node.attribute("p")
    share = x.shape[axis] * f.underflow / (x**p).sum(axis, keepdims=True)
    lost = np.where(share < 0.5, share * y, np.where(x > 0, np.inf, 0.0))
    return sensitivity()(node, index, y, f) + lost


def log_of_sum(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    uncancelled = node.rerun({0: magnitude(node.x)})[0]
    result, total = np.exp(as_float64(node.y)), np.exp(as_float64(uncancelled))
    share = summation_error(reduced_count(node), total, np.nan_to_num(result), f) / result
    cancels = ~(share < 0.5) & (total > 0)
    return np.where(cancels, np.inf, 2 * share)


def _row_length(node: ExecutedNode) -> int:
    axis = node.attribute("axis") % node.x.ndim
    return node.x.shape[axis] if node.version >= 13 else math.prod(node.x.shape[axis:])


def softmax(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    """x - max is rounded before exp magnifies it, and |log y| is at least that difference."""
    return f.eps * y * (np.abs(np.log(np.maximum(y, f.tiny))) + _row_length(node) / 2) + f.underflow


def log_softmax(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    error = f.eps * (_row_length(node) / 2 + magnitude(node.x))
    # The function body before opset 13, and many runtimes, take the logarithm of Softmax.
    return np.where((y > -math.log(f.tiny)) & (node.version < 13), np.inf, error)


def batch_normalization(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    given = (node.attribute("training_mode"), node.attribute("is_test"), node.step.outputs)
    if is_training(*given, node.version):
        return (normalization if index == 0 else sensitivity())(node, index, y, f)
    uncancelled = {position: magnitude(node.inputs[position]) for position in range(3)}
    total = as_float64(node.rerun(uncancelled | {3: -magnitude(node.inputs[3])})[0])
    mixed = max(format_of(x.dtype).eps for x in node.inputs)
    # Folded into x * factor + offset, the factor may overflow on its own.
    unit = {0: np.ones(node.x.shape), 2: np.zeros(node.inputs[2].shape)}
    factor = as_float64(node.rerun(uncancelled | unit | {3: unit[2]})[0])
    return np.where(np.maximum(total, factor) > f.max, np.inf, 4 * max(f.eps, mixed) * total)


def _groups(node: ExecutedNode) -> tuple[Array, tuple[int, ...]]:
    """A norm's input, and the axes over which it takes each mean and variance."""
    x = np.nan_to_num(node.wide(0), posinf=0.0, neginf=0.0)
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


def normalization(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    """The variance may be E[x²] - E[x]², as in the function bodies, in the stash type."""
    x, axes = _groups(node)
    count = math.prod(x.shape[axis] for axis in axes)
    stash = node.attribute("stash_type")
    inner = f if stash is None or f.dtype != node.x.dtype else format_of(dtype_of(stash))
    if inner.dtype == FLOAT64 and f.dtype != FLOAT64:
        inner = format_of(FLOAT32)  # No runtime keeps more, and the result would not show it.
    centred = "RMS" not in node.operator and "Simplified" not in node.operator
    mean = x.mean(axes, keepdims=True) if centred else np.zeros(())
    square = (x * x).mean(axes, keepdims=True)
    variance = ((x - mean) ** 2).mean(axes, keepdims=True) + node.attribute("epsilon", 0.0)
    growth = (4 + math.sqrt(count) + count / 32) * inner.unit
    mean_error = growth * np.sqrt(square) * centred
    variance_error = (growth * square + inner.underflow) / variance
    lost = ~(variance_error < 0.25) | ~(square * count < inner.max)
    if index:
        return np.where(
            lost, np.inf, mean_error if index == 1 and centred else y * (variance_error + f.eps)
        )
    deviation = np.sqrt(variance)
    normal = np.abs(x - mean) / deviation
    error = mean_error / deviation + normal * variance_error
    error += 2 * max(f.eps, inner.eps) * (normal + np.abs(mean) / deviation) + f.underflow
    error += inner.underflow * (1 + 1 / deviation)
    gain, bias = _gain_and_bias(node)
    lost = np.broadcast_to(lost, x.shape).reshape(y.shape)
    error = gain * error.reshape(y.shape) + f.eps * bias
    # Folded into x * factor + offset, the factor and the offset may overflow on their own.
    folded = np.broadcast_to((1 + np.abs(x) + np.abs(mean)) / deviation, x.shape).reshape(y.shape)
    return np.where(lost | (gain * folded + bias > f.max), np.inf, error)


def _change(node: ExecutedNode, index: int, replaced: dict[int, Array]) -> Array:
    """How far one output moves for other operands."""
    before = node.outputs[index]
    try:
        after = node.rerun(replaced)[index]
    except RefOnnxError:
        return np.zeros(before.shape)
    if after.shape != before.shape:
        return np.full(before.shape, np.inf)
    if before.dtype == STRING:
        return np.where(after == before, 0.0, np.inf)
    return distance(as_float64(after), as_float64(before))


def distance(a: Array, b: Array) -> Array:
    """|a - b|, where NaN equals NaN and is infinitely far from every number."""
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0.0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))


def decimal_defaults(node: ExecutedNode, index: int) -> Any:
    """A default that the schema holds in float32 may be taken as the text writes it: 1e-05."""
    given = {attribute.name for attribute in node.step.node.attribute}
    decimals = {
        name: float(str(np.float32(value)))
        for name, value in node.step.attributes.items()
        if isinstance(value, float) and name not in given
    }
    if all(value == node.attribute(name) for name, value in decimals.items()):
        return 0.0
    return magnitude(np.asarray(node.rerun_with(decimals)[index] - node.outputs[index]))


def sensitivity(*positions: int) -> Term:
    """For a node with many roundings inside: a sound result is exact for nearby operands.

    So measure how far the result moves when the float operands move by two ULPs.
    """

    def term(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
        moved = [i for i in node.float_positions() if not positions or i in positions]
        rng, change = np.random.default_rng(0), np.zeros(y.shape)
        for _ in range(4 if moved else 0):
            signs = {i: rng.integers(0, 2, node.inputs[i].shape) * 2 - 1 for i in moved}
            nudged = {i: node.wide(i) * (1 + 2 * f.eps * signs[i]) for i in moved}
            change = np.maximum(change, _change(node, index, nudged))
        if node.outputs[index].dtype.kind in "iubO":
            return change
        finite = change[np.isfinite(change)]
        # An element whose four samples were all small by chance borrows from the others.
        typical = math.sqrt(np.mean(finite**2)) if finite.size else 0.0
        largest = max((peak(node.inputs[i]) for i in moved), default=0.0)
        overflows = (
            largest * largest * max((x.size for x in node.inputs if x is not None), default=1)
            > f.max
        )
        return np.where(overflows, np.inf, 4 * change + typical + 4 * f.eps * peak(y))

    return term


def interpolation(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    """Coordinates are rounded in proportion to their size, and weigh neighbours that may differ."""
    length = max((*node.x.shape, *y.shape), default=1)
    # Attributes, scales and coordinates are float32 in the specification, whatever the data is.
    eps = max(f.eps, format_of(FLOAT32).eps)
    largest = peak(node.x)
    return np.full(y.shape, np.inf if 8 * largest > f.max else eps * (8 + 2 * length) * largest)


def grid_sample(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    grid = node.wide(1)
    # Short binary fractions give exact coordinates, so their ties follow the rule.
    step = np.where(grid * 256 % 1 == 0, 0.0, 4 * format_of(node.inputs[1].dtype).eps)
    step = np.where(np.abs(grid) > 2**10, 4 * f.eps, step) * (1 + magnitude(grid))
    change = np.maximum(*(_change(node, index, {1: grid + sign * step}) for sign in (-1, 1)))
    if node.attribute("mode") == "nearest":
        return np.where(change > 0, np.inf, 0.0)
    return 4 * change + interpolation(node, index, y, f)


def requantization(*scales: int) -> Term:
    """One step, where the quotient is near a tie. The last of `scales` is the divisor."""

    def term(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
        last = scales[-1]
        eps = max(
            format_of(FLOAT32).eps,
            *(
                format_of(node.inputs[i].dtype).eps
                for i in (*scales, 0)
                if i in node.float_positions()
            ),
            0.0,
        )
        # Powers of two make a tie exact, and all but QLinearConv say which way it then falls.
        exact = all(is_power_of_two(node.inputs[i]).all() for i in scales)
        if eps >= 1 or (exact and node.operator != "QLinearConv"):
            return np.zeros(y.shape)
        nudged = ({last: node.wide(last) * (1 + sign * 4 * eps)} for sign in (-1, 1))
        return np.maximum(*(_change(node, index, scale) for scale in nudged))

    return term


def dynamic_quantization(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    if index == 1:
        return 3 * f.eps * y
    x = node.wide(0)
    low, high = x.min(initial=0.0), x.max(initial=0.0)
    scale = (high - low) / 255

    def near_tie(steps: Array) -> Array:
        return np.abs(np.abs(steps) % 1 - 0.5) <= 4 * f.eps * np.abs(steps)

    return near_tie(low / scale) * 1.0 + (near_tie(x / scale) if index == 0 else 0.0)


def float_remainder(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    """As a - trunc(a / b) * b, whose quotient may fall on either side of a whole number."""
    a, b = magnitude(node.inputs[0]), magnitude(node.inputs[1])
    error = 2 * f.eps * (a + y)
    exact = (a % 1 == 0) & (b % 1 == 0) & (a * f.eps < 1) & (y == 0)
    wraps = (np.minimum(y, np.abs(b - y)) <= error) & ~exact
    return np.where(a / b > f.max, np.inf, error + np.where(wraps, b, 0.0))
