"""The operators of ai.onnx.preview.training."""

from refonnx.ops.core.define import TRAINING
from refonnx.strategies.arrays import MODERATE, POSITIVE
from refonnx.strategies.node_builder import NodeBuilder
from refonnx.strategies.rulebook import OUTPUT, rule
from refonnx.strategies.shapes import draw_shape

# What each optimised tensor comes with: itself, its gradient, then its state.
_ROLES = {
    "Momentum": (MODERATE, MODERATE, MODERATE),
    "Adagrad": (MODERATE, MODERATE, POSITIVE),
    "Adam": (MODERATE, MODERATE, MODERATE, POSITIVE),
}


@rule("Adagrad Adam Momentum", domain=TRAINING, typed_by=2, weight=0.15)
def optimiser(n: NodeBuilder) -> None:
    roles, count = _ROLES[n.name], n.choices.pick((1, 2))
    for tensor in range(count):
        shape = None
        for role, values in enumerate(roles):
            shape = n.tensor(2 + role * count + tensor, shape, values, dtype=n.dtype)
    n.exactly(0, n.choices.pick((0.5, 0.1, 1.0)), shapes=False)
    n.exactly(1, n.choices.pick((0, 1, 10)), shapes=False)
    n.outputs = [True] * (count * (len(roles) - 1))


@rule("Gradient", domain=TRAINING, typed_by=OUTPUT, weight=0.15)
def gradient(n: NodeBuilder) -> None:
    graph = n.graph
    x = y = graph.source(n.array(n.dtype, draw_shape(n.choices, (0, 3)), MODERATE), "input")
    while graph.room > 0 and (y is x or n.chance(0.4)):
        name = n.choices.pick(("Mul", "Add", "Tanh", "Sigmoid"))
        y = graph.add(graph.schema(name), n.dtype, [y, x][: 1 + (name in ("Mul", "Add"))], {})[0]
    n.inputs[0], n.outputs = x, [True]
    n.set(xs=[x.name], y=y.name)
