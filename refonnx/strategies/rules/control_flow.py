"""Operators with subgraphs.

A body is run once as it is built, on values that its parameters could have. It stays valid on
other trips because no rule relies on the elements of an operand that is not `settled`.
"""

import numpy as np

from refonnx.ops.core.define import PREVIEW, TRAINING
from refonnx.strategies.arrays import MODERATE, draw_indices
from refonnx.strategies.graph_builder import GraphBuilder, Operand, sequence_type, tensor_type
from refonnx.strategies.node_builder import NodeBuilder, add_node, draw_operator
from refonnx.strategies.options import element_types
from refonnx.strategies.rulebook import OUTPUT, rule
from refonnx.strategies.rules.containers import sequence
from refonnx.strategies.rules.sequence_models import heads
from refonnx.strategies.shapes import divisors, draw_shape, draw_size
from refonnx.values.dtypes import BOOL, FLOAT32, FLOAT64, INT64, Array, DType, zeros
from refonnx.values.types import ValueType

# Defined on every value, and keeping the type and the shape.
_UNARY = ("Neg", "Abs", "Not", "Relu", "Sigmoid", "Tanh")
_BINARY = ("Add", "Sub", "Mul", "Max", "And", "Xor")
_GRADIENT = f"{TRAINING}.Gradient"  # which needs an input of the graph that it is in


def _identity_takes(dtype: DType, version: int) -> bool:
    """Where nothing else has a body's type, its outputs come through Identity."""
    return dtype.name != "bfloat16" or version >= 13


def _transformed(body: GraphBuilder, x: Operand, *others: Operand) -> Operand:
    """A new value of the type and shape of `x`. `others` have those too."""
    dtype, choices = x.value.dtype, body.choices
    names = [name for name in _UNARY + _BINARY if body.has(name, dtype)]
    names = [name for name in names if body.wants(name, dtype)] or names
    binary = [name for name in names if name in _BINARY]
    name = choices.pick(binary if others and binary else names or ["Identity"])
    inputs = [x, choices.pick([*others] or [x])] if name in _BINARY else [x]
    return body.offer(body.add(body.schema(name), dtype, inputs, {})[0])


def _extras(n: NodeBuilder, body: GraphBuilder) -> list[Operand]:
    """Perhaps the results of any other operator, as further outputs of the body."""
    menu = body.menu.only(lambda s: not (s.rule.nests and body.depth > 1) and s.name != _GRADIENT)
    if not menu or not n.chance(0.4):
        return []
    undo, allowed = body.checkpoint(), element_types(n.signature.output(0))
    body.promised = 1
    results = add_node(body, *draw_operator(body, menu))
    body.promised = 0
    kept = [x for x in results if x.type.dtype in allowed and x.static and x.is_tensor]
    if kept := [x for x in kept if x.value.size or n.undefined]:
        return kept[:2]
    undo()
    return []


def _captured(
    n: NodeBuilder, graph: GraphBuilder, dtype: DType, shape: tuple[int, ...] | None = None
) -> Operand:
    """A tensor for a body to read from outside."""
    holder = NodeBuilder(graph, n.schema, n.dtype)
    holder.tensor(0, shape, dtype=dtype)
    return holder.inputs[0]


def _conclude(n: NodeBuilder, results: list[Operand]) -> None:
    n.outputs = [True] * len(results)
    n.static &= all(x.static for x in results)
    n.settled = False


@rule("If", typed_by=OUTPUT, takes=_identity_takes, nests=True)
def if_(n: NodeBuilder) -> None:
    x = _captured(n, n.graph, n.dtype)
    n.tensor(0, (1,) if n.chance(0.2) else ())
    first, second = n.graph.nested(), n.graph.nested()
    results = [_transformed(first, x), *_extras(n, first)]
    others = [
        _transformed(second, _captured(n, second, y.value.dtype, y.value.shape))
        for y in results[1:]
        if second.has("Identity", y.value.dtype)
    ]
    results = results[:1] + [y for y in results[1:] if second.has("Identity", y.value.dtype)]
    others.insert(0, _transformed(second, x))
    branches = [first.as_body(results), second.as_body(others)]
    then_branch, else_branch = branches[::-1] if n.chance(0.5) else branches
    n.set(then_branch=then_branch, else_branch=else_branch)
    _conclude(n, results + others)
    n.outputs = [True] * len(results)


def _parameter(body: GraphBuilder, x: Array, static: bool = True) -> Operand:
    return body.offer(body.parameter(x, tensor_type(x, static), static=static))


@rule("Loop", typed_by=2, takes=_identity_takes, nests=True)
def loop(n: NodeBuilder) -> None:
    n.tensor(2, dtype=n.dtype, ranks=(0, 3), least=0 if n.undefined else 1)
    initial, trips = n.inputs[2], 0 if n.open_point(0.15) else n.choices.pick((2, 1, 3, 4))
    outer = _captured(n, n.graph, n.dtype, initial.value.shape)
    body = n.graph.nested()
    counter, going = _parameter(body, np.zeros((), INT64)), _parameter(body, np.ones((), BOOL))
    state = _parameter(body, initial.value, initial.static)
    breaks = body.has("Less", INT64) and n.chance(0.35)
    if breaks:
        last = body.source(np.array(n.choices.integer(0, 3), INT64), "Constant")
        going = body.add(body.schema("Less"), INT64, [counter, last], {})[0]
    else:
        going = body.add(body.schema("Identity"), BOOL, [going], {})[0]
    if not breaks or n.chance(0.6):
        n.exactly(0, trips)
    if breaks or n.chance(0.7):
        n.exactly(1, not n.open_point(0.1))
    results = [_transformed(body, state, outer)]
    if n.chance(0.5) and results[0].static:
        results.append(_transformed(body, results[0]))
    results += _extras(n, body)
    n.set(body=body.as_body([going, *results]))
    _conclude(n, results)
    n.static &= len(results) == 1


@rule("Scan", typed_by=1, takes=_identity_takes, nests=True, weight=0.7)
def scan(n: NodeBuilder) -> None:
    batched = n.version < 9  # with a batch axis, and an input of lengths
    whole = _captured(n, n.graph, n.dtype, draw_shape(n.choices, (1 + batched, 3), 1, 24))
    shape = whole.value.shape
    axis = 1 if batched else n.choices.integer(0, len(shape) - 1) if n.chance(0.4) else 0
    rest = shape[:axis] + shape[axis + 1 :]
    n.tensor(int(batched), rest, dtype=n.dtype)
    n.inputs[1 + batched] = whole
    body = n.graph.nested()
    static = all(x.static for x in n.inputs.values())
    state, item = (_parameter(body, zeros(rest[batched:], n.dtype), static) for _ in range(2))
    results = [_transformed(body, state, item)]
    if n.chance(0.7):
        results.append(_transformed(body, results[0], item))
    results += _extras(n, body)
    n.set(body=body.as_body(results), num_scan_inputs=1)
    if n.chance(0.4):
        n.set(directions=[1], scan_input_directions=[1])
    if axis or n.chance(0.3):
        n.set(scan_input_axes=[n.signed(axis, len(shape))])
    if results[1:] and n.chance(0.4):
        ranks = [x.value.ndim + 1 for x in results[1:]]
        n.set(
            scan_output_axes=[n.signed(n.choices.integer(0, rank - 1), rank) for rank in ranks],
            scan_output_directions=[n.choices.integer(0, 1) for _ in ranks],
        )
    if batched and n.open_point(0.3):
        n.exactly(0, draw_indices(n.choices, shape[:1], 1, shape[1]), shapes=False)
    _conclude(n, results)


@rule("SequenceMap", nests=True, weight=0.3)
def sequence_map(n: NodeBuilder) -> None:
    sequence(n)
    body, any_shape = n.graph.nested(), ValueType("tensor", n.dtype)
    parameters = [body.parameter(zeros((), n.dtype), any_shape)]
    if n.chance(0.5):
        if n.chance(0.5):
            n.inputs[1] = n.inputs[0]
        else:
            n.tensor(1, (), dtype=n.dtype)
        parameters.append(body.parameter(zeros((), n.dtype), any_shape))
    results = [_transformed(body, *parameters) for _ in range(n.choices.pick((1, 1, 2)))]
    n.set(body=body.as_body(results, shapes=False))
    n.declared = [sequence_type(n.dtype)] * len(results)
    _conclude(n, results)


@rule("FlexAttention", domain=PREVIEW, nests=True, weight=0.3)
def flex_attention(n: NodeBuilder) -> None:
    batch, q_heads, queries, size = heads(n, MODERATE, packed=False)
    kv_heads, keys = n.choices.pick(divisors(q_heads)[::-1]), draw_size(n.choices, 1, 9)
    n.tensor(1, (batch, kv_heads, keys, size), MODERATE)
    n.tensor(2, (batch, kv_heads, keys, draw_size(n.choices, 1, 5)), MODERATE)
    working = FLOAT64 if n.dtype == FLOAT64 else FLOAT32  # what the modifiers see by default
    for name in ("score_mod", "prob_mod"):
        if n.chance(0.4):
            body = n.graph.nested()
            scores = _parameter(body, zeros((batch, q_heads, queries, keys), working), False)
            n.set(**{name: body.as_body([_transformed(body, scores)])}, softmax_precision=None)
