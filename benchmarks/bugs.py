"""Bugs of the kinds that compilers have, and an onnxruntime that has one of them.

A bug is planted by rewriting the model on its way to onnxruntime, so all the other nodes keep a
real runtime's rounding.
"""

import os
from dataclasses import dataclass

import onnx.parser

from refonnx.backends.adapters import onnxruntime


@dataclass(frozen=True)
class Bug:
    # The operator at fault, or for a fusion a producer and its reader.
    operators: str
    # Nodes that use it. They read `a` and `b`, float32[4,6,8] each, and make the float32 `s`.
    site: str
    # What the backend does instead: from operands x0, x1, ... to y. SAME is the node itself, with
    # the operands and attributes that it is given in place of its own. A fusion sees the producer's
    # operands as p0, p1, ... "abort" and "raise" do just that.
    instead: str


def ints(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>() "


def integer(name, value):
    return f"{name} = Constant<value_int = {value}>() "


def real(name, value):
    return f"{name} = Constant<value_float = {value:.9e}>() "


def via_half(source, name):
    return f"{name}16 = Cast<to = 10>({source}) {name} = Cast<to = 1>({name}16) "


def scaled(factor):
    return f"t = SAME() {real('k', factor)} y = Mul(t, k)"


def as_integers(source, name, factor, to):
    product = f"{real(f'{name}k', factor)} {name}f = Mul({source}, {name}k)"
    return f"{product} {name} = Cast<to = {to}>({name}f) "


# The weights that a site may read: w[8,8], gain[8], bias[8], filters[6,6,3], channel[6].
BUGS = {
    "Clip loses NaN": Bug(
        "Clip",
        real("low", -1) + real("high", 1) + "l = Log(b) m = Add(a, l) s = Clip(m, low, high)",
        "t = SAME() n = IsNaN(x0) y = Where(n, x1, t)",
    ),
    "Trilu's k is off by one": Bug(
        "Trilu",
        integer("k", 1) + "s = Trilu(a, k)",
        integer("one", 1) + "k = Add(x1, one) y = SAME(x0, k)",
    ),
    "CastLike gives the wrong type": Bug(
        "CastLike",
        "d = Cast<to = 11>(a) c = CastLike(d, b) s = Cast<to = 1>(c)",
        "y = Cast<to = 10>(x0)",
    ),
    "CastLike's wrong type fails its reader": Bug(
        "CastLike", "d = Cast<to = 11>(a) s = CastLike(d, b)", "y = Cast<to = 10>(x0)"
    ),
    "integer Div is widened to float": Bug(
        "Div",
        as_integers("a", "i", 100, 6)
        + "n = Constant<value = int32 {7}>() q = Div(i, n) s = Cast<to = 1>(q)",
        "f = Cast<to = 1>(x0) g = Cast<to = 1>(x1) y = Div(f, g)",
    ),
    "int64 Div passes through float32": Bug(
        "Div",
        as_integers("a", "i", 1e9, 7)
        + integer("n", 7)
        + "q = Div(i, n) r = Mod(q, n) s = Cast<to = 1>(r)",
        "f = Cast<to = 1>(x0) g = Cast<to = 1>(x1) q = Div(f, g) y = Cast<to = 7>(q)",
    ),
    "Mean over the wrong count": Bug(
        "Mean", "s = Mean(a, b, bias)", "t = Sum(x0, x1, x2) " + real("n", 2) + "y = Div(t, n)"
    ),
    "LayerNorm's epsilon is 1e-3": Bug(
        "LayerNormalization", "s = LayerNormalization(a, gain, bias)", "y = SAME<epsilon = 1e-3>()"
    ),
    "LayerNorm's epsilon is the default": Bug(
        "LayerNormalization",
        "s = LayerNormalization<epsilon = 1e-12>(a, gain, bias)",
        "y = SAME<epsilon = 1e-5>()",
    ),
    "InstanceNorm's epsilon is 1e-3": Bug(
        "InstanceNormalization",
        "s = InstanceNormalization(a, channel, channel)",
        "y = SAME<epsilon = 1e-3>()",
    ),
    "tanh for exact Gelu": Bug("Gelu", "s = Gelu(a)", 'y = SAME<approximate = "tanh">()'),
    "MatMul in float16": Bug(
        "MatMul",
        "s = MatMul(a, w)",
        via_half("x0", "l") + via_half("x1", "r") + "t = MatMul(l, r) " + via_half("t", "y"),
    ),
    "Conv's weights in float16": Bug(
        "Conv",
        "s = Conv<pads = [1, 1]>(a, filters, channel)",
        via_half("x1", "h") + "y = SAME(x0, h)",
    ),
    "Exp is off by 1e-4": Bug("Exp", "t = Tanh(a) s = Exp(t)", scaled(1 + 1e-4)),
    "MatMul is off by 1e-4": Bug("MatMul", "s = MatMul(a, w)", scaled(1 + 1e-4)),
    "Sqrt is off by 1e-5": Bug("Sqrt", "t = Abs(a) s = Sqrt(t)", scaled(1 + 1e-5)),
    "Softmax over the wrong axis": Bug(
        "Softmax", "s = Softmax<axis = 1>(a)", "y = SAME<axis = -1>()"
    ),
    "LeakyRelu ignores alpha": Bug(
        "LeakyRelu", "t = Sub(a, b) s = LeakyRelu<alpha = 0.02>(t)", "y = SAME<alpha = 0.01>()"
    ),
    "HardSigmoid's slope is 1/6": Bug(
        "HardSigmoid", "s = HardSigmoid(a)", "y = SAME<alpha = 0.16666667>()"
    ),
    "Selu's constants have four digits": Bug(
        "Selu", "s = Selu(a)", "y = SAME<alpha = 1.673, gamma = 1.051>()"
    ),
    "AveragePool counts its padding": Bug(
        "AveragePool",
        "s = AveragePool<kernel_shape = [3], pads = [1, 1]>(a)",
        "y = SAME<count_include_pad = 1>()",
    ),
    "MaxPool ignores ceil_mode": Bug(
        "MaxPool",
        "s = MaxPool<kernel_shape = [3], strides = [2], ceil_mode = 1>(a)",
        "y = SAME<ceil_mode = 0>()",
    ),
    "Pad repeats the edge for reflect": Bug(
        "Pad",
        ints("p", 0, 0, 2, 0, 0, 1) + 's = Pad<mode = "reflect">(a, p)',
        'y = SAME<mode = "edge">()',
    ),
    "Resize aligns corners": Bug(
        "Resize",
        ints("to", 4, 6, 13) + 's = Resize<mode = "linear">(a, "", "", to)',
        'y = SAME<coordinate_transformation_mode = "align_corners">()',
    ),
    "CumSum ignores exclusive": Bug(
        "CumSum",
        integer("axis", -1) + "s = CumSum<exclusive = 1>(a, axis)",
        "y = SAME<exclusive = 0>()",
    ),
    "Gemm ignores beta": Bug(
        "Gemm",
        "f = Flatten<axis = 2>(a) s = Gemm<beta = 0.5>(f, w, bias)",
        "y = SAME<beta = 1.0>()",
    ),
    "Round takes halves up": Bug(
        "Round",
        as_integers("a", "i", 20, 6)
        + real("h", 0.5)
        + "f = Cast<to = 1>(i) t = Mul(f, h) s = Round(t)",
        real("h", 0.5) + "t = Add(x0, h) y = Floor(t)",
    ),
    "Mod has the dividend's sign": Bug(
        "Mod",
        "t = Sub(a, b) "
        + as_integers("t", "i", 50, 7)
        + integer("n", 7)
        + "r = Mod(i, n) s = Cast<to = 1>(r)",
        "y = SAME<fmod = 1>()",
    ),
    "ArgMax takes the last of a tie": Bug(
        "ArgMax",
        "t = Round(a) i = ArgMax<axis = -1>(t) s = Cast<to = 1>(i)",
        "y = SAME<select_last_index = 1>()",
    ),
    "ReduceMax starts from zero": Bug(
        "ReduceMax",
        ints("axes", 0) + "t = Sub(a, b) s = ReduceMax(t, axes)",
        "t = SAME() y = Relu(t)",
    ),
    "Gather takes a negative index for 0": Bug(
        "Gather",
        ints("i", 2, -1, 0) + "s = Gather<axis = 1>(a, i)",
        integer("zero", 0) + "i = Max(x1, zero) y = SAME(x0, i)",
    ),
    "fused Conv and Relu lose the bias": Bug(
        "Conv Relu", "c = Conv(a, filters, channel) s = Relu(c)", "c = Conv(p0, p1) y = Relu(c)"
    ),
    "fused Mul and Sub swap their operands": Bug(
        "Mul Sub", "m = Mul(a, gain) s = Sub(m, b)", "y = Sub(x1, x0)"
    ),
    "two Transposes always cancel": Bug(
        "Transpose Transpose",
        "t = Transpose<perm = [1, 0, 2]>(a) s = Transpose<perm = [0, 2, 1]>(t)",
        "y = Identity(p0)",
    ),
    "a Cast to int and back is dropped": Bug(
        "Cast Cast", as_integers("a", "i", 10, 6) + "s = Cast<to = 1>(i)", "y = Identity(p0)"
    ),
    "Erf aborts": Bug("Erf", "s = Erf(a)", "abort"),
    "Tile raises": Bug("Tile", ints("r", 1, 2, 1) + "s = Tile(a, r)", "raise"),
    "fused Sin and Cos raise": Bug("Sin Cos", "t = Sin(a) s = Cos(t)", "raise"),
}


def backend(model, feeds, *, bug):
    planted, graph = BUGS[bug], model.graph
    *fused, operator = planted.operators.split()
    exposed = {output.name for output in graph.output}
    makers = {node.output[0]: node for node in graph.node if node.output[0] not in exposed}
    nodes = []
    for node in graph.node:
        producer = makers.get(node.input[0]) if node.input else None
        if node.op_type != operator or (fused and not (producer and [producer.op_type] == fused)):
            nodes.append(node)
        elif planted.instead == "abort":
            os.abort()
        elif planted.instead == "raise":
            raise RuntimeError(f"cannot lower {node.output[0]!r}, node {len(nodes)} of the graph")
        else:
            nodes += _rewritten(node, producer, planted.instead)
    graph.CopyFrom(
        onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    )
    for output in graph.output:  # The bug may change a type or a shape.
        output.ClearField("type")
    return onnxruntime.run(model, feeds)


def _rewritten(node, producer, text):
    names = {f"x{index}": name for index, name in enumerate(node.input)} | {"y": node.output[0]}
    names |= {f"p{index}": name for index, name in enumerate(producer.input if producer else ())}
    nodes = list(onnx.parser.parse_graph(f"bug () => () {{ {text} }}").node)
    for new in nodes:
        for side in (new.input, new.output):
            side[:] = [names.get(name, f"{node.output[0]}/{name}") for name in side]
        if new.op_type == "SAME":
            given = {attribute.name for attribute in new.attribute}
            new.op_type = node.op_type
            new.input.extend(node.input[len(new.input) :])
            new.attribute.extend(a for a in node.attribute if a.name not in given)
    return nodes
