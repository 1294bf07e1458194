"""Operators that make a tensor from little or nothing, and random ones."""

import numpy as np
from onnx import helper, numpy_helper

from refonnx.strategies.arrays import MODERATE, PROBABILITY
from refonnx.strategies.node_builder import NodeBuilder
from refonnx.strategies.rulebook import OUTPUT, rule
from refonnx.strategies.shapes import draw_shape, draw_size
from refonnx.values.dtypes import FLOAT32, INT64, STRING, is_float

_LISTED = {FLOAT32: "value_float", INT64: "value_int", STRING: "value_string"}


@rule("Constant", typed_by=OUTPUT, weight=0.4)
def constant(n: NodeBuilder) -> None:
    x = n.array(n.dtype, draw_shape(n.choices))
    if n.version >= 12 and n.dtype in _LISTED and x.size and x.ndim < 2 and n.chance(0.7):
        n.set(**{_LISTED[n.dtype] + "s" * x.ndim: x.tolist()})
    elif n.version >= 11 and n.dtype in (FLOAT32, INT64) and x.size and x.ndim and n.chance(0.1):
        kept = np.arange(0, x.size, 2, dtype=INT64)
        values, indices = map(numpy_helper.from_array, (x.ravel()[kept], kept))
        n.set(sparse_value=helper.make_sparse_tensor(values, indices, x.shape))
    else:
        n.set(value=x)


@rule("ConstantOfShape", typed_by=OUTPUT)
def constant_of_shape(n: NodeBuilder) -> None:
    n.exactly(0, draw_shape(n.choices))
    if n.dtype != FLOAT32 or n.chance(0.8):
        n.set(value=n.array(n.dtype, (1,)))


def _maybe_typed(n: NodeBuilder, *, needed: bool = False) -> None:
    if needed or n.chance(0.5):
        n.set(dtype=n.result_type())


@rule("EyeLike")
def eye_like(n: NodeBuilder) -> None:
    n.tensor(0, ranks=(2, 2))
    _maybe_typed(n)


@rule("Range")
def range_(n: NodeBuilder) -> None:
    choices, fractional = n.choices, is_float(n.dtype)
    starts = [0, 1, -3, 10, *([2**32 + 1, 2**53 + 1] * (n.dtype == INT64 and n.graph.special))]
    start, count = choices.pick(starts), draw_size(choices, 0, 17)
    delta = choices.pick((1, 2, -1, -3, 0.5, -0.25) if fractional else (1, 2, -1, -3))
    # Short of a whole number of steps, or exactly on one.
    short = 0 if not n.chance(0.5) else delta / 2 if fractional else int(delta / 2)
    for slot, value in enumerate((start, start + count * delta - short, delta)):
        n.exactly(slot, value)


def _distribution(n: NodeBuilder) -> None:
    if n.takes("low") and n.chance(0.6):
        n.set(low=n.choices.pick((0, -1, -10)), high=n.choices.pick((1, 0.5, 10)))
    elif n.takes("mean") and n.chance(0.6):
        n.set(mean=n.choices.pick((0, -1, 10)), scale=n.choices.pick((1, 0.5, 10)))


@rule("RandomNormal RandomUniform", typed_by=OUTPUT, weight=0.1)
def random_tensor(n: NodeBuilder) -> None:
    n.set(shape=draw_shape(n.choices, (1, 4)))
    _maybe_typed(n, needed=n.dtype != FLOAT32)
    _distribution(n)


@rule("RandomNormalLike RandomUniformLike", weight=0.1)
def random_like(n: NodeBuilder) -> None:
    n.tensor(0)
    _maybe_typed(n, needed=not is_float(n.dtype))
    _distribution(n)


@rule("Bernoulli", weight=0.15)
def bernoulli(n: NodeBuilder) -> None:
    n.tensor(0, values=PROBABILITY)
    _maybe_typed(n)


@rule("Multinomial", weight=0.15)
def multinomial(n: NodeBuilder) -> None:
    n.tensor(0, values=MODERATE, ranks=(2, 2), least=1)
    n.attribute("sample_size", (1, 2, 5))
    _maybe_typed(n)


@rule("Dropout", weight=0.7)
def dropout(n: NodeBuilder) -> None:
    n.tensor(0)
    training, ratios = n.open_point(0.1), (0.5, 0.0, 0.25)
    n.settled = not training
    if n.version < 12:
        n.attribute("ratio", ratios)
        n.set(is_test=not training)
        # The mask outside training is open, and before version 10 so is its type.
        n.outputs = [True] * (2 if n.version >= 10 and n.open_point(0.2) else 1)
        return
    if n.chance(0.6):
        n.type_of(1, lambda dtype: dtype.itemsize > 1)
        n.exactly(1, n.choices.pick(ratios), shapes=False)
    if training or n.chance(0.4):
        n.exactly(2, training)
