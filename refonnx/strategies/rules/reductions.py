"""Operators that work along axes: reductions, scans, softmaxes and sorts."""

import math

from refonnx.strategies.arrays import ANY, FINITE, NONZERO, NOT_NAN, POSITIVE, Values, draw_indices
from refonnx.strategies.node_builder import Limits, NodeBuilder
from refonnx.strategies.rulebook import rule
from refonnx.strategies.shapes import draw_shape, replaced
from refonnx.values.dtypes import finite_range, is_float, is_integer


def without_overflow(n: NodeBuilder, degree: int | None = 1) -> Limits:
    """Integers whose sum of `degree`th powers fits their type; with None, whose product does."""
    if not is_integer(n.dtype) or n.open_point(0.3):
        return ANY
    highest = finite_range(n.dtype)[1]

    def for_size(size: int) -> Values:
        bound = highest ** (1 / size) if degree is None else (highest // size) ** (1 / degree)
        bound = max(math.floor(bound * 0.99), 1)
        return Values(-bound, bound)

    return for_size


def _reducible(n: NodeBuilder) -> Limits:
    match n.name.removeprefix("Reduce"):
        case "Max" | "Min":
            return n.defined(NOT_NAN)
        case "LogSum":
            return n.usually(POSITIVE) if is_float(n.dtype) else Values(1, 1000)
        case "LogSumExp":
            return ANY if is_float(n.dtype) else Values(-20, 20)
        case "Prod":
            return without_overflow(n, None)
        case "L2" | "SumSquare":
            return without_overflow(n, 2)
    return without_overflow(n)


@rule("ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare", weight=2)
@rule("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp")
def reduce(n: NodeBuilder) -> None:
    choices = n.choices
    no_value = n.name == "ReduceMean" or ("Log" in n.name and is_integer(n.dtype))
    may_be_empty = n.undefined or not no_value
    if may_be_empty and n.chance(0.12):
        shape = draw_shape(choices, (1, 4), 1)
        hollow = choices.integer(0, len(shape) - 1)
        n.tensor(0, replaced(shape, hollow, 0))
        n.put("axes", [n.signed(hollow, len(shape))])
        return
    rank = len(n.tensor(0, values=_reducible(n), least=0 if may_be_empty else 1))
    n.attribute("noop_with_empty_axes", (0, 1, 1))
    if rank and not n.chance(0.35):
        axes = choices.sample(range(rank), choices.integer(1, rank))
        n.put("axes", [n.signed(axis, rank) for axis in axes])
    elif n.takes("noop_with_empty_axes") and n.chance(0.5):
        n.put("axes", [])


@rule("ArgMax ArgMin")
def arg_extreme(n: NodeBuilder) -> None:
    shape = n.tensor(
        0,
        lambda: draw_shape(n.choices, (1, 5), 1),
        n.defined(NOT_NAN),
        fits=any,  # Some axis has an element.
    )
    n.axis(len(shape), among=[axis for axis, size in enumerate(shape) if size])


@rule("Softmax", weight=2)
@rule("Hardmax LogSoftmax LogCumSumExp")
def softmax(n: NodeBuilder) -> None:
    n.axis(len(n.tensor(0, values=n.defined(FINITE), ranks=(1, 5))))


@rule("CumSum CumProd")
def cumulative(n: NodeBuilder) -> None:
    values = without_overflow(n, 1 if n.name == "CumSum" else None)
    rank = len(n.tensor(0, values=values, ranks=(1, 5)))
    n.exactly(1, n.signed(n.choices.integer(0, rank - 1), rank))


@rule("TopK")
def top_k(n: NodeBuilder) -> None:
    shape = n.tensor(0, values=n.defined(NOT_NAN), ranks=(1, 5), least=1)
    size = shape[n.axis(len(shape))]
    k = n.choices.integer(1, size)
    if n.takes("k"):
        n.set(k=k)
    else:
        n.exactly(1, [k])
    n.settled = bool(n.attribute("sorted", (1, 0) if n.undefined else (1,), absent=1))


@rule("Unique")
def unique(n: NodeBuilder) -> None:
    rank = len(n.tensor(0, values=n.defined(NONZERO), ranks=(1, 4)))  # Zeros may differ in sign.
    if n.chance(0.5):
        n.axis(rank)


@rule("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", weight=0.6)
def loss(n: NodeBuilder) -> None:
    batch, classes, *rest = n.tensor(0, values=n.defined(FINITE), ranks=(2, 4), least=1)
    targets = draw_indices(n.choices, (batch, *rest), 0, classes - 1)
    if n.chance(0.4):
        ignored = n.choices.pick((0, -1, classes, -100))
        if targets.size > 1 or n.undefined:
            targets.flat[-1] = ignored
        if n.undefined or (targets != ignored).any():
            n.set(ignore_index=ignored)
        else:
            targets[...] = 0
    n.exactly(1, targets, shapes=False)
    n.maybe(2, (classes,), Values(0.125, 8))
