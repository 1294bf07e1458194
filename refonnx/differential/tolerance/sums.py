"""The error of a sum, in any order, with an accumulator as narrow as the operands.

A short sum gets its worst case. For a long one that would be hundreds of times any real error, so
it gets the scatter of the least accurate order, a plain loop, in which each partial sum is rounded
at random (Higham and Mary's model). Equal terms, and terms too small to count, are not rounded at
random, and add a bias.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from refonnx.differential.executed import ExecutedNode, finite, magnitude
from refonnx.differential.formats import FloatFormat, format_of
from refonnx.ops.standard.reductions import reduction_axes
from refonnx.values.dtypes import FLOAT32, FLOAT64, Array
from refonnx.values.rounding import round_to

SHORT = 8  # terms, up to which the worst case is used
UNORDERED = 32  # terms, up to which no order makes the partial sums much larger
SPARSE = 1 / 32  # the share of an operand that is not zero, below which its terms are counted
ROUNDING = 0.21  # the RMS error of one rounding, over eps times the value
MOST_BIAS = 1 / 16  # of a sum: an accumulator that loses more is too narrow for it
WHOLE_SLACK = 1 / 8  # of a sum of whole numbers, for algorithms that transform their operands
TRANSFORMED = 12  # the scatter of Winograd's and Fourier's convolutions, in eps


class Error(NamedTuple):
    """How far each element may be off."""

    bound: Any  # It may all lie in one direction.
    scatter: Any = 0.0  # the RMS of what comes on top, at random

    @property
    def usual(self) -> Any:
        """What the RMS error of many elements stays below."""
        return self.bound + 1.6 * self.scatter

    @property
    def most(self) -> Any:
        """What no element passes. Partial sums vary in size too, so the tails are long."""
        return self.bound + 16 * self.scatter

    @property
    def steady(self) -> Any:
        """The same for terms of one sign, whose tails are normal."""
        return self.bound + 6 * self.scatter


Count: TypeAlias = Callable[[ExecutedNode], float]
Along: TypeAlias = Callable[[ExecutedNode], tuple[int, int]]  # the summed axis of two operands


def worst_case(count: Array | float, total: Array, f: FloatFormat) -> Error:
    """For `count` rounded terms whose absolute values add up to `total`."""
    error = (count + 2) * f.unit * total + np.where(total > 0, count * f.underflow, 0.0)
    return Error(np.where(total > f.max, np.inf, error))


def _likely(count: float, y: Array, root: Array, half: Any, bias: Any, f: FloatFormat) -> Error:
    """`root` is that of the terms' squares, and `half` the largest sum of half of them."""
    ordered = np.maximum(half - 3 * root, 0.0)
    # Partial sums are a random walk that ends at y: their mean square is y²/3 + root²/6. Where the
    # sum is short, one walk strays further from that mean than the threshold allows for.
    to_end, astray = (1 / 3, 1 / 6) if count > 2**15 else (1 / 2, 1 / 5 + min(1, 16 / count))
    partial = np.hypot(np.hypot(y * math.sqrt(to_end), root * math.sqrt(astray)), ordered)
    scatter = math.sqrt(count + 3) * (ROUNDING * f.eps * partial + (root > 0) * f.underflow / 3)
    bias = np.minimum(bias, MOST_BIAS * np.maximum(y, half))
    vanishing = (root > 0) & (root < 4 * math.sqrt(count) * f.underflow)
    reach = np.minimum(math.sqrt(count) * root, y + 6 * root + 2 * ordered)
    return Error(np.where(reach > f.max, np.inf, bias + vanishing * count * f.underflow), scatter)


def _if_few(error: Error, used: Array, total: Array, f: FloatFormat) -> Error:
    """Zeros add no error, so a sum of a few other terms is a short one."""
    short = np.where(used <= SHORT, worst_case(used, total, f).bound, np.inf)
    is_less = short < error.most
    return Error(np.where(is_less, short, error.bound), error.scatter * ~is_less)


def _if_whole(error: Error, total: Array, f: FloatFormat) -> Error:
    """Whole numbers add up exactly, in any order, while every partial sum is one that `f` holds."""
    exact = (total <= 2 / f.eps) & (error.most > WHOLE_SLACK)
    return Error(np.where(exact, WHOLE_SLACK, error.bound), np.where(exact, 0.0, error.scatter))


def _is_whole(x: Array) -> bool:
    return bool((x == np.rint(x)).all())


@lru_cache(maxsize=16)
def _shuffle(length: int) -> Array:
    return np.random.default_rng(0).permutation(length)


def _repeated(x: Array, axis: int) -> float:
    """The chance that two elements along `axis` are equal, and not zero, where it is highest."""
    equal = (x == x.take(_shuffle(x.shape[axis]), axis)) & (x != 0)
    return float(equal.mean(axis).max(initial=0.0))


def of_rows(terms: Array, f: FloatFormat) -> Error:
    """For the sums along the last axis of finite float64 terms, which is kept."""
    count, sizes = terms.shape[-1], np.abs(terms)

    def size_of_sum(x: Array) -> Array:
        return np.abs(x.sum(-1, keepdims=True))

    total = size_of_sum(sizes)
    if count <= SHORT:
        return worst_case(count, total, f)
    y, unit = size_of_sum(terms), np.where(total > 0, total, 1.0)
    root = unit * np.sqrt(size_of_sum((sizes / unit) ** 2))
    half = np.maximum(size_of_sum(terms[..., : count // 2]), size_of_sum(terms[..., ::2]))
    largest = np.maximum(np.maximum(y, half), root)
    # A term is rounded to the ULP of the sum that it joins. Equal terms are rounded alike there,
    # and small ones are lost.
    bias = np.zeros(y.shape)
    for step in (f.ulp(largest) / level for level in (1, 2, 4)):
        drift = size_of_sum(np.rint(terms / step) * step - terms)
        bias = np.fmax(bias, 1.5 * drift - math.sqrt(count) * step)
    error = _likely(count, y, root, half, bias, f)
    # A bias within the scatter does not show in one row, but it does in many.
    error = error._replace(bound=np.fmax(error.bound, error.scatter * y / unit))
    error = _if_few(error, np.count_nonzero(terms, -1, keepdims=True), total, f)
    return _if_whole(error, total, f) if _is_whole(terms) else error


def as_rows(x: Array, axes: Sequence[int]) -> Array:
    """With `axes` merged into one, which comes last."""
    kept = [size for axis, size in enumerate(x.shape) if axis not in axes]
    merged = math.prod(x.shape[axis] for axis in axes)
    return np.moveaxis(x, axes, range(-len(axes), 0)).reshape(*kept, merged)


def reduced_rows(node: ExecutedNode) -> Array:
    """The finite operand of a Reduce node or a global pool, with one row for each result."""
    x = finite(node.x)
    if node.operator.startswith("Global"):
        return as_rows(x, range(2, x.ndim))
    named = node.attribute("axes") if node.input(1) is None else node.inputs[1]
    return as_rows(x, reduction_axes(x.ndim, named, node.attribute("noop_with_empty_axes", 0)))


_TERMS: dict[str, Callable[[Array], Array]] = {"ReduceL1": np.abs, "ReduceSumSquare": np.square}
_MEANS = ("ReduceMean", "GlobalAveragePool")
REDUCTIONS = ("ReduceSum", *_TERMS, *_MEANS)


def reduced_terms(node: ExecutedNode) -> Array:
    return _TERMS.get(node.operator, np.asarray)(reduced_rows(node))


def reduction(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Error:
    """A mean may overflow before it divides."""
    terms = reduced_terms(node)
    error, divisor = of_rows(terms, f), terms.shape[-1] if node.operator in _MEANS else 1
    shape = (*terms.shape[:-1], 1)
    return Error(*(np.broadcast_to(x / divisor, shape).reshape(y.shape) for x in error))


def running(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Error:
    """A running sum is a row's sum, in proportion to how much of the row it has taken."""
    axis = int(node.inputs[1].item())
    terms = np.moveaxis(finite(node.x), axis, -1)
    total = np.asarray(node.evaluate([magnitude(node.x), node.inputs[1]]))
    worst = worst_case(terms.shape[-1], total, f).bound
    # Each result carries the errors of all before it, so they are not independent.
    likely = np.moveaxis(of_rows(terms, f).most, -1, axis)
    return Error(np.minimum(worst, likely))


def loop_share(terms: Array, f: FloatFormat) -> Array:
    """What a plain loop in `f` gives for each row, as a share of the true sum."""
    looped = np.add.accumulate(round_to(terms, f.dtype), -1)[..., -1:]
    return np.nan_to_num(round_to(looped, FLOAT64) / terms.sum(-1, keepdims=True), nan=1.0)


def linear(count: Count, along: Along | None = None, *, mean: bool = False) -> Any:
    """The term of an operator that sums products of its operands, with one factor from each."""

    def term(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Error:
        terms, factors = count(node), {i: finite(node.inputs[i]) for i in node.float_positions()}
        gains = {name: node.attribute(name) for name in ("alpha", "beta") if node.attribute(name)}

        def summed(replaced: dict[int, Array], power: int = 1) -> Array:
            operands = [replaced.get(i, x) for i, x in enumerate(node.inputs)]
            changed = {name: np.abs(np.float64(gain)) ** power for name, gain in gains.items()}
            return np.abs(np.asarray(node.evaluate(operands, **changed), FLOAT64))

        def total() -> Array:
            return summed({i: np.abs(x) for i, x in factors.items()})

        if terms <= SHORT:
            size = total()
            error = worst_case(terms, size, f)
        else:
            # The squares of float64 numbers can leave its range.
            is_wide = node.y.dtype == FLOAT64 and f.dtype == FLOAT64
            squares = None if is_wide else summed({i: x * x for i, x in factors.items()}, 2)
            root = total() if squares is None else np.sqrt(squares / (terms if mean else 1))
            half, repeated = (0.0 if terms <= UNORDERED else 4 * root), 1.0
            if along is not None and terms > UNORDERED:
                halves = _halves(factors[1], along(node)[1])
                half = np.maximum(*(summed(factors | {1: x}) for x in halves))
                repeated = math.prod(
                    _repeated(factors[i], axis) for i, axis in enumerate(along(node))
                )
            # Equal terms are rounded alike, and a sum of one sign outgrows its smallest terms.
            share = terms * f.unit * (math.sqrt(repeated) + terms * f.unit / 6)
            bias = share * np.maximum(np.maximum(y, half) - 3 * root, 0.0)
            error = _likely(terms, y, root, half, bias, f)
            if min(np.count_nonzero(x) / max(x.size, 1) for x in factors.values()) < SPARSE:
                used = summed({i: (x != 0) * 1.0 for i, x in factors.items()}, 0) * (
                    terms if mean else 1
                )
                error = _if_few(error, used, total(), f)
            if node.operator in ("Conv", "ConvTranspose"):
                error = Error(error.bound, np.hypot(error.scatter, _transformed(node, root, f)))
            is_plain = not mean and set(gains.values()) <= {1}
            if is_plain and f.eps > 1e-6 and all(map(_is_whole, factors.values())):
                error = _if_whole(error, total(), f)
            size = y + 3 * root
        # The sum may overflow before it is divided or scaled.
        unscaled = size * terms if mean else size / min(abs(gains.get("alpha", 1)), 1)
        if node.attribute("alpha") == 0:
            unscaled = node.evaluate([np.abs(factors[0]), np.abs(factors[1])], alpha=1.0)
        if abs(alpha := gains.get("alpha", 1)) > 1:  # or an operand, if that is scaled first
            unscaled = np.maximum(unscaled, abs(alpha) * _largest_factor(node, factors))
        return error._replace(bound=np.where(unscaled > f.max, np.inf, error.bound))

    return term


def _largest_factor(node: ExecutedNode, factors: dict[int, Array]) -> Array:
    """Of the products in each element of a Gemm."""
    a = np.abs(factors[0]).max(-2 if node.attribute("transA") else -1, initial=0.0)
    b = np.abs(factors[1]).max(-1 if node.attribute("transB") else -2, initial=0.0)
    return np.asarray(np.maximum(a[..., :, None], b[..., None, :]))


def _halves(x: Array, axis: int) -> list[Array]:
    """The first half of the terms, as a loop takes them, and every other one, as lanes do."""
    place = np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
    return [x * (2 * place < len(place)), x * (place % 2 == 0)]


def _transformed(node: ExecutedNode, root: Array, f: FloatFormat) -> Any:
    """A convolution through a transform spreads the error of its largest terms over the image.

    No runtime that is worth trusting does that in fewer digits than float32 has.
    """
    if math.prod(node.inputs[1].shape[2:]) == 1:
        return 0.0
    largest = root.max(tuple(range(2, root.ndim)), keepdims=True)
    growth = TRANSFORMED * math.sqrt(1 + node.inputs[1].shape[1] / 32)
    return growth * min(f.eps, format_of(FLOAT32).eps) * largest


def reduced_count(node: ExecutedNode) -> float:
    return node.x.size / max(node.y.size, 1)


def window_count(node: ExecutedNode) -> float:
    return math.prod(node.attribute("kernel_shape"))


def contracted(node: ExecutedNode) -> tuple[int, int]:
    is_flipped = node.attribute("transA") and node.x.ndim > 1
    return -2 if is_flipped else -1, -1 if node.attribute("transB") or node.inputs[
        1
    ].ndim < 2 else -2


def product_count(node: ExecutedNode) -> float:
    return node.x.shape[contracted(node)[0]] + (node.input(2) is not None)


def channels(node: ExecutedNode) -> tuple[int, int]:
    return 1, 0 if node.operator == "ConvTranspose" else 1


def filter_count(node: ExecutedNode) -> float:
    weights = node.inputs[1]
    return weights.size / max(weights.shape[1 - channels(node)[1]], 1) + 1


def einsum_count(node: ExecutedNode) -> float:
    ones = [np.ones(x.shape) for x in node.inputs]
    return float(np.max(node.evaluate(ones), initial=1.0)) + len(node.inputs)


def einsum(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Error:
    """In another order, a partial result may leave the range before the other factors join it."""
    error: Error = linear(einsum_count)(node, index, y, f)
    if len(node.inputs) < 2:
        return error
    partial = np.asarray(node.evaluate([np.maximum(magnitude(x), 1.0) for x in node.inputs]))
    lost = f.underflow * partial if len(node.inputs) > 2 else 0.0
    return error._replace(bound=np.where(partial > f.max, np.inf, error.bound + lost))
