"""The operators that Gradient can differentiate, each with its vector-Jacobian product.

At a kink, Relu and Abs have slope 0, and tied extremes share their slope equally.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from refonnx.ops.core.checks import integers, normalize_axes
from refonnx.ops.core.context import reserve
from refonnx.ops.core.facts import Operands
from refonnx.ops.core.registry import facts_of
from refonnx.ops.standard.activations import sigmoid
from refonnx.ops.standard.linalg import matrix_product
from refonnx.values.dtypes import Array, Value


class Record(Protocol):
    """A node that has run, with its operands and results."""

    step: Any
    inputs: list[Value]
    outputs: Sequence[Value]


# From a record, the slope of an output, an input's index and that output's, to the input's slope.
Rule: TypeAlias = Callable[[Record, Array, int, int], Array]


def _rerun(record: Record, operands: Sequence[Value], position: int = 0) -> Array:
    """The node on other operands. Rules use it to learn what its attributes and version mean."""
    return np.asarray(record.step.call(operands)[0][position])


def _unbroadcast(slope: Array, shape: tuple[int, ...]) -> Array:
    padded = (1,) * (np.ndim(slope) - len(shape)) + shape
    stretched = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return np.asarray(np.sum(slope, axis=stretched)).reshape(shape)


def _elementwise(*partials: Callable[..., Any]) -> Rule:
    """Each partial derivative takes the operands, the result and the attributes."""

    def rule(record: Record, slope: Array, index: int, _: int) -> Array:
        partial = partials[min(index, len(partials) - 1)]
        local = partial(*record.inputs, record.outputs[0], **record.step.attributes)
        return _unbroadcast(slope * local, record.inputs[index].shape)

    return rule


def _movement(record: Record, slope: Array, index: int, position: int) -> Array:
    """For an operator that only copies elements: moving their numbers shows where each went."""
    x, data = record.inputs[index], _copied(record)
    if index not in data:
        return np.zeros(x.shape)
    operands = [
        np.zeros_like(v) if i in data and v is not None else v for i, v in enumerate(record.inputs)
    ]
    background = _rerun(record, operands, position)
    operands[index] = np.arange(1.0, x.size + 1).reshape(x.shape)
    sources = _rerun(record, operands, position)
    copied = (background == 0) & (sources > 0)  # An attribute can fill in other values.
    totals = np.bincount(sources[copied].astype(np.intp) - 1, np.asarray(slope)[copied], x.size)
    return totals.astype(np.float64).reshape(x.shape)


def _copied(record: Record) -> Operands:
    return facts_of(record.step.operator).copied(record.step.attributes, record.inputs)


def _cast(record: Record, slope: Array, index: int, _: int) -> Array:
    return np.zeros(record.inputs[index].shape) if index else slope


def _extreme(record: Record, slope: Array, index: int, _: int) -> Array:
    hits = [x == record.outputs[0] for x in record.inputs]
    return _unbroadcast(slope * hits[index] / sum(hits), record.inputs[index].shape)


def _matmul(record: Record, slope: Array, index: int, _: int) -> Array:
    a, b = record.inputs
    if b.ndim == 1:
        b, slope = b[:, None], np.expand_dims(slope, -1)
    if a.ndim == 1:
        a, slope = a[None], np.expand_dims(slope, -2)
    full = matrix_product(a.mT, slope) if index else matrix_product(slope, b.mT)
    return _unbroadcast(full, (a, b)[index].shape).reshape(record.inputs[index].shape)


def _gemm(record: Record, slope: Array, index: int, _: int) -> Array:
    attributes, (a, b) = record.step.attributes, record.inputs[:2]
    if index == 2:
        return _unbroadcast(attributes["beta"] * slope, record.inputs[2].shape)
    flipped = attributes["transA"], attributes["transB"]
    a, b = a.T if flipped[0] else a, b.T if flipped[1] else b
    full = matrix_product(a.T, slope) if index else matrix_product(slope, b.T)
    return np.asarray(attributes["alpha"] * (full.T if flipped[index] else full))


def _conv(record: Record, slope: Array, index: int, _: int) -> Array:
    if index == 2:
        return np.asarray(slope.sum(axis=(0, *range(2, slope.ndim))))
    (x, w), groups = record.inputs[:2], record.step.attributes["group"]
    if not (x.size and w.size and slope.size):
        return np.zeros((x, w)[index].shape)
    taps, area = math.prod(w.shape[2:]), math.prod(x.shape[2:])
    # One-hot kernels on an image of positions show what each tap reads; 0 is padding.
    reserve((groups * taps, taps))
    image = np.tile(np.arange(1.0, area + 1), groups).reshape(1, groups, *x.shape[2:])
    kernels = np.tile(np.eye(taps), (groups, 1)).reshape(-1, 1, *w.shape[2:])
    sources = _rerun(record, [image, kernels])[0, :taps].reshape(taps, -1).astype(np.intp)
    slope = slope.reshape(len(x), groups, -1, sources.shape[1])
    padded = np.zeros((len(x), groups, w.shape[1], area + 1))
    if index:
        padded[..., 1:] = x.reshape(len(x), groups, -1, area)
        by_tap = [matrix_product(slope, padded[..., read].mT).sum(axis=0) for read in sources]
        return np.stack(by_tap, axis=-1).reshape(w.shape)
    weights = w.reshape(groups, -1, w.shape[1], taps)
    for tap, read in enumerate(sources):
        padded[..., read] += matrix_product(weights[..., tap].mT, slope)
    return padded[..., 1:].reshape(x.shape)


def _reduction(partial: Callable[[Array, Array, tuple[int, ...]], Any]) -> Rule:
    """`partial` takes the operand, the result with its axes kept, and those axes."""

    def rule(record: Record, slope: Array, *_: int) -> Array:
        (x, *rest), attributes = record.inputs, record.step.attributes
        listed = integers(rest[0] if rest else attributes.get("axes", ()), "axes")
        if not listed and not attributes.get("noop_with_empty_axes"):
            listed = list(range(x.ndim))
        axes = normalize_axes(listed, x.ndim)
        kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        local = partial(x, record.outputs[0].reshape(kept), axes)
        return np.broadcast_to(np.reshape(slope, kept) * local, x.shape)

    return rule


def _softmax(record: Record, slope: Array, *_: int) -> Array:
    (y,), step = record.outputs, record.step
    axis = step.attributes["axis"] + y.ndim * (step.attributes["axis"] < 0)
    axes = (axis,) if step.version >= 13 else tuple(range(axis, y.ndim))
    if step.node.op_type == "LogSoftmax":
        return np.asarray(slope - np.exp(y) * slope.sum(axes, keepdims=True))
    return np.asarray(y * (slope - (slope * y).sum(axes, keepdims=True)))


_STEPS = ("Sign", "Floor", "Ceil", "Round")

RULES: dict[str, Rule] = {
    **dict.fromkeys(_STEPS, _elementwise(lambda x, y: 0.0)),
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    **dict.fromkeys(("Add", "Sum"), _elementwise(lambda *_, **__: 1.0)),
    "Mean": _elementwise(lambda *values: 1 / (len(values) - 1)),
    "Sub": _elementwise(lambda *_, **__: 1.0, lambda *_, **__: -1.0),
    "Mul": _elementwise(lambda a, b, y, **_: b, lambda a, b, y, **_: a),
    "Div": _elementwise(lambda a, b, y, **_: 1 / b, lambda a, b, y, **_: -y / b),
    "Pow": _elementwise(
        lambda a, b, y, **_: np.where(b == 0, 0.0, b * a ** (b - 1.0)),
        lambda a, b, y, **_: np.where(y == 0, 0.0, y * np.log(a)),
    ),
    **dict.fromkeys(("Max", "Min"), _extreme),
    "Neg": _elementwise(lambda x, y: -1.0),
    "Abs": _elementwise(lambda x, y: np.sign(x)),
    "Reciprocal": _elementwise(lambda x, y: -y * y),
    "Sqrt": _elementwise(lambda x, y: 0.5 / y),
    "Exp": _elementwise(lambda x, y: y),
    "Log": _elementwise(lambda x, y: 1 / x),
    "Sin": _elementwise(lambda x, y: np.cos(x)),
    "Cos": _elementwise(lambda x, y: -np.sin(x)),
    "Erf": _elementwise(lambda x, y: 2 / math.sqrt(math.pi) * np.exp(-x * x)),
    # Not 1 - y² and y(1 - y), which lose the tails.
    "Tanh": _elementwise(lambda x, y: np.cosh(x) ** -2.0),
    "Sigmoid": _elementwise(lambda x, y: y * sigmoid(np.asarray(-x))),
    "Softplus": _elementwise(lambda x, y: sigmoid(x)),
    "Softsign": _elementwise(lambda x, y: (1 + np.abs(x)) ** -2.0),
    "Relu": _elementwise(lambda x, y: np.heaviside(x, 0.0)),
    "LeakyRelu": _elementwise(lambda x, y, alpha: np.where(x > 0, 1.0, alpha)),
    "Elu": _elementwise(lambda x, y, alpha: np.where(x > 0, 1.0, alpha * np.exp(x))),
    "MatMul": _matmul,
    "Gemm": _gemm,
    "Conv": _conv,
    "ReduceSum": _reduction(lambda x, y, axes: 1.0),
    "ReduceMean": _reduction(lambda x, y, axes: y.size / max(x.size, 1)),
    "ReduceSumSquare": _reduction(lambda x, y, axes: 2 * x),
    "ReduceL1": _reduction(lambda x, y, axes: np.sign(x)),
    "ReduceL2": _reduction(lambda x, y, axes: np.where(y == 0, 0.0, x / y)),
    "ReduceLogSumExp": _reduction(lambda x, y, axes: np.exp(x - y)),
    **dict.fromkeys(
        ("ReduceMax", "ReduceMin"),
        _reduction(lambda x, y, axes: (x == y) / np.sum(x == y, axes, keepdims=True)),
    ),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
}


def rule_for(name: str, record: Record) -> Rule | None:
    return _movement if _copied(record) else RULES.get(name)
