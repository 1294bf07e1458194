"""Runs of nodes that compilers fuse or fold, which single draws would almost never line up."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from refonnx.strategies.arrays import ANY, MODERATE, Values
from refonnx.strategies.attributes import free_attributes
from refonnx.strategies.graph_builder import GraphBuilder, Operand
from refonnx.strategies.node_builder import NodeBuilder, add_node
from refonnx.strategies.shapes import Dims, Ranks, draw_size
from refonnx.values.dtypes import BFLOAT16, INT64, DType, is_float
from refonnx.values.rounding import round_to

_LEAST_OPSET = 11  # Before it, too many of these operators had other forms.
_CODES = np.dtype(np.uint8)
_MARKS: dict[str, DType] = {"#": INT64, "*": _CODES}


class Chain:
    """Adds the nodes of one pattern, all of one type unless an operand says otherwise."""

    def __init__(self, graph: GraphBuilder, dtype: DType) -> None:
        self.graph, self.dtype, self.choices = graph, dtype, graph.choices

    def start(self, ranks: Ranks = (1, 4), values: Values = ANY) -> Operand:
        """A tensor to begin from, old or new."""
        draft = NodeBuilder(self.graph, self.graph.schema("Identity"), self.dtype)
        if values is ANY and not draft.undefined:
            values = MODERATE  # so that no later node meets an infinity
        draft.tensor(0, values=values, ranks=ranks, least=1)
        return draft.inputs[0]

    def constant(self, value: Any, dtype: DType | None = None) -> Operand:
        x = round_to(np.array(value), self.dtype if dtype is None else dtype)
        return self.graph.source(x, "Constant" if self.choices.chance(0.25) else "initializer")

    def weights(self, shape: Dims) -> Operand:
        draft = NodeBuilder(self.graph, self.graph.schema("Identity"), self.dtype)
        return self.constant(draft.array(self.dtype, shape, MODERATE))

    def by_rule(self, name: str, *inputs: Operand, **attributes: Any) -> Operand:
        """A node whose rule decides the rest."""
        self.graph.promised = max(self.graph.promised, 1)
        results = add_node(self.graph, self.graph.schema(name), self.dtype, *inputs, **attributes)
        self.graph.promised -= 1
        return results[0]

    def node(self, name: str, *inputs: Operand, static: bool = True, **settings: Any) -> Operand:
        """A node with these settings, as attributes or as constant inputs, and no others."""
        draft = NodeBuilder(self.graph, self.graph.schema(name), inputs[0].value.dtype)
        draft.inputs.update(enumerate(inputs))
        draft.set(**dict.fromkeys(free_attributes(draft.schema)))
        for key, value in settings.items():
            if key in draft.signature.attribute_types:
                draft.set(**{key: value})
            else:
                draft.inputs[len(draft.inputs)] = self.constant(value, INT64)
        draft.outputs, draft.static = [True], static
        result = draft.finish()[0]
        self.graph.promised = max(self.graph.promised - 1, 0)
        return result

    def allows(self, *names: str) -> bool:
        """Whether these may follow the nodes that the pattern has promised."""
        wanted = all(self.graph.wants(name, self.dtype) for name in names)
        return wanted and self.graph.room + self.graph.promised >= len(names)

    def activation(self, x: Operand) -> None:
        names = ("Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "Clip")
        if (usable := list(filter(self.allows, names))) and self.choices.chance(0.75):
            name = self.choices.pick(usable)
            if name == "Clip":
                self.graph.promised = max(self.graph.promised, 1)
                self.node(name, x, self.constant(0), self.constant(6))
            else:
                self.by_rule(name, x)


Build: TypeAlias = Callable[[Chain], None]


@dataclass(frozen=True, slots=True)
class Pattern:
    build: Build
    nodes: list[str]  # those that it always adds: "#" marks one on shapes, "*" one on codes
    floats_only: bool


_PATTERNS: list[Pattern] = []


def pattern(nodes: str, *, floats_only: bool = True) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        _PATTERNS.append(Pattern(build, nodes.split(), floats_only))
        return build

    return register


def add_pattern(graph: GraphBuilder) -> bool:
    """Add one, if the options and the room allow any."""
    options, space = graph.options, graph.room + graph.promised
    if space < 2 or graph.model.opsets[""] < _LEAST_OPSET:
        return False
    types = options.types_for(graph.schema("Identity"))
    present = {x.type.dtype for x in graph.pool}
    if not types:
        return False
    dtype = graph.choices.weighted(types.only(present.__contains__) or types)

    def possible(entry: Pattern) -> bool:
        if len(entry.nodes) > space or (entry.floats_only and not is_float(dtype)):
            return False
        if "Shape" in entry.nodes and options.constant_shapes:
            return False
        return all(graph.wants(n.lstrip("#*"), _MARKS.get(n[0], dtype)) for n in entry.nodes)

    if usable := list(filter(possible, _PATTERNS)):
        chosen = graph.choices.pick(usable)
        graph.promised = max(graph.promised, len(chosen.nodes))
        chosen.build(Chain(graph, dtype))
    return bool(usable)


@pattern("Add Mul", floats_only=False)
def neutral_elements(c: Chain) -> None:
    c.node("Mul", c.node("Add", c.start((0, 4)), c.constant(0)), c.constant(c.choices.pick((1, 0))))


@pattern("Sub Mul", floats_only=False)
def folded_constants(c: Chain) -> None:
    x = c.start((0, 3))
    c.node("Mul", x, c.node("Sub", c.weights(x.value.shape), c.weights(())))


@pattern("Transpose Transpose", floats_only=False)
def transposes(c: Chain) -> None:
    c.by_rule("Transpose", c.by_rule("Transpose", c.start((2, 4))))


@pattern("Reshape Reshape", floats_only=False)
def reshapes(c: Chain) -> None:
    c.by_rule("Reshape", c.by_rule("Reshape", c.start()))


@pattern("Slice Max", floats_only=False)
def sliced_operand(c: Chain) -> None:
    c.node("Max", c.by_rule("Slice"), c.weights(()))


@pattern("MatMul Add")
def dense_layer(c: Chain) -> None:
    x, width = c.start((2, 3)), draw_size(c.choices, 1, 17)
    product = c.node("MatMul", x, c.weights((x.value.shape[-1], width)))
    c.activation(c.node("Add", product, c.weights((width,))))


@pattern("Transpose MatMul Div Softmax MatMul")
def attention(c: Chain) -> None:
    x = c.start((3, 3), MODERATE)
    scores = c.node("MatMul", x, c.node("Transpose", x, perm=(0, 2, 1)))
    c.node("MatMul", c.node("Softmax", c.node("Div", scores, c.constant(4)), axis=-1), x)


def _convolution(c: Chain) -> Operand:
    """With constant weights, or there would be nothing to fold into them."""
    x, maps = c.start((4, 4)), draw_size(c.choices, 1, 4)
    kernel = c.choices.pick((1, 3))
    w = c.weights((maps, x.value.shape[1], kernel, kernel))
    bias = [c.weights((maps,))] if c.choices.chance(0.5) else []
    return c.node("Conv", x, w, *bias, kernel_shape=(kernel, kernel), pads=[kernel // 2] * 4)


@pattern("Conv BatchNormalization")
def convolution_block(c: Chain) -> None:
    y = _convolution(c)
    maps = y.value.shape[1:2]
    parameters = [*(c.weights(maps) for _ in range(3)), c.constant(np.arange(*maps) + 0.5)]
    c.activation(c.node("BatchNormalization", y, *parameters))


@pattern("Conv Mul Add")
def scaled_convolution(c: Chain) -> None:
    y = _convolution(c)
    per_channel = (y.value.shape[1], 1, 1)
    c.activation(c.node("Add", c.node("Mul", y, c.weights(per_channel)), c.weights(per_channel)))


@pattern("Pad MaxPool")
def padded_pool(c: Chain) -> None:
    padded = c.node("Pad", c.start((4, 4), MODERATE), pads=(0, 0, 1, 1) * 2)
    pools = [name for name in ("MaxPool", "AveragePool") if c.allows(name)]
    c.node(c.choices.pick(pools), padded, kernel_shape=(2, 2))


def _over_root_mean_square(c: Chain, x: Operand) -> None:
    two = c.constant(2, INT64 if c.dtype == BFLOAT16 else None)  # as Pow-13 needs
    mean = c.node("ReduceMean", c.node("Pow", x, two), axes=[-1])
    y = c.node("Div", x, c.node("Sqrt", c.node("Add", mean, c.constant(1e-3))))
    for name in ("Mul", "Add"):
        if c.allows(name):
            c.graph.promised = max(c.graph.promised, 1)
            y = c.node(name, y, c.weights(x.value.shape[-1:]))


@pattern("ReduceMean Sub Pow ReduceMean Add Sqrt Div")
def layer_norm(c: Chain) -> None:
    x = c.start((2, 3))
    _over_root_mean_square(c, c.node("Sub", x, c.node("ReduceMean", x, axes=[-1])))


@pattern("Pow ReduceMean Add Sqrt Div")
def rms_norm(c: Chain) -> None:
    _over_root_mean_square(c, c.start((2, 3)))


@pattern("Div Erf Add Mul Mul")
def gelu(c: Chain) -> None:
    x = c.start()
    gate = c.node("Add", c.node("Erf", c.node("Div", x, c.constant(2**0.5))), c.constant(1))
    c.node("Mul", c.node("Mul", x, gate), c.constant(0.5))


@pattern("Sigmoid Mul")
def swish(c: Chain) -> None:
    x = c.start()
    c.node("Mul", x, c.node("Sigmoid", x))


@pattern("QuantizeLinear *DequantizeLinear")
def quantized_pair(c: Chain) -> None:
    scale, zero = c.constant(c.choices.pick((0.5, 0.1))), c.constant(3, _CODES)

    def round_trip(x: Operand) -> Operand:
        return c.node("DequantizeLinear", c.node("QuantizeLinear", x, scale, zero), scale, zero)

    y = round_trip(c.start(values=MODERATE))
    inner = [name for name in ("Relu", "Sigmoid", "Transpose") if c.allows(name)]
    if inner and c.graph.room + c.graph.promised >= 3 and c.choices.chance(0.6):
        c.graph.promised = max(c.graph.promised, 3)
        round_trip(c.by_rule(c.choices.pick(inner), y))


@pattern("Shape #Gather #Unsqueeze #Concat Reshape", floats_only=False)
def shape_arithmetic(c: Chain) -> None:
    x = c.start((2, 4))
    size = c.node("Gather", c.node("Shape", x), c.constant(c.choices.pick((0, -1)), INT64))
    target = c.node("Concat", c.node("Unsqueeze", size, axes=[0]), c.constant([-1], INT64), axis=0)
    c.node("Reshape", x, target, static=False)


@pattern("Shape #Mul Expand", floats_only=False)
def shape_of_another(c: Chain) -> None:
    doubled = c.node("Mul", c.node("Shape", c.start((1, 2))), c.constant(2, INT64))
    c.node("Expand", c.weights(()), doubled, static=False)
