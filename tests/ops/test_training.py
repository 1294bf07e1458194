import mpmath
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import refonnx
from refonnx import ExecutionError, ModelError, UnsupportedError
from refonnx.ops.training.derivatives import RULES
from tests.support import assert_same, node_model, parse, run_node

DOMAIN = "ai.onnx.preview.training"
OPTIMISERS = [
    ("Adagrad", 3, {"decay_factor": 0.25, "epsilon": 0.125}),
    ("Adam", 4, {"alpha": 0.5, "beta": 0.75, "norm_coefficient_post": 0.125}),
    ("Momentum", 3, {"alpha": 0.5, "beta": 0.75, "mode": "standard"}),
    ("Momentum", 3, {"alpha": 0.5, "beta": 0.75, "mode": "nesterov"}),
]


@pytest.mark.parametrize(("op", "roles", "attributes"), OPTIMISERS)
@pytest.mark.parametrize("count", [0, 3])
def test_optimisers_keep_each_tensors_type(op, roles, attributes, count):
    rng = np.random.default_rng(0)
    tensors = [rng.random(3).astype(dtype) for dtype in ["f4", "f8"] * roles]
    keywords = {"domain": DOMAIN, "opset": 1, "norm_coefficient": 0.25, **attributes}
    head = np.float32(0.5), np.int64(count)
    results = run_node(op, *head, *tensors, outputs=2 * roles - 2, **keywords)
    for index, dtype in enumerate(["f4", "f8"]):
        model, feeds = node_model(op, *head, *tensors[index::2], outputs=roles - 1, **keywords)
        expected = [x.astype(dtype) for x in ReferenceEvaluator(model).run(None, feeds)]
        assert_same(list(results)[index::2], expected, 1e-6, 1e-7)


def test_a_squared_gradient_may_overflow_without_stopping_the_step():
    x, _ = run_node("Adagrad", 0.5, 0, 1.0, 1e200, 0.0, domain=DOMAIN, opset=1, outputs=2)
    assert_same(x, np.float64(0.5))


def test_optimiser_inputs_come_in_groups():
    with pytest.raises(ExecutionError, match="4 equal groups"):
        run_node("Adam", 0.5, 0, 1.0, 1.0, 1.0, domain=DOMAIN, opset=1, outputs=3)


def gradient_model(nodes, kind="double", attributes='xs = ["a", "b"]', given="a, b", opset=21):
    return parse(
        f"""g ({kind}[] a, {kind}[] b) => ({kind}[] da, {kind}[] db, {kind}[] y)
        <int64[1] zero = {{0}}, int64[1] last = {{-1}}, int64[3] picks = {{1, 1, 0}},
         int64[4] pads = {{1, 0, 0, 1}}, int64[2] twice = {{2, 1}}, int64[1,2] at = {{1, 0}}> {{
          da, db = {DOMAIN}.Gradient<{attributes}, y = "y">({given})
          {nodes}
        }}""",
        opset,
        f'"{DOMAIN}" : 1',
    )


M = (2, 3)
UNARY = "Neg Abs Exp Sin Cos Erf Tanh Sigmoid Softplus Softsign Relu LeakyRelu Elu Reciprocal"
UNARY += " Sign Floor Ceil Round Identity Flatten Transpose Trilu Softmax LogSoftmax"
GRAPHS = [
    *((f"t = {op}(a)", M, ()) for op in UNARY.split()),
    *((f"e = Exp(a) t = {op}(e)", M, ()) for op in ["Log", "Sqrt"]),
    *((f"t = {op}(a, b)", (2, 1), (3,)) for op in ["Add", "Sub", "Mul", "Div", "Max", "Min"]),
    *((f"t = {op}(a, b, a)", M, (3,)) for op in ["Sum", "Mean"]),
    *((f"t = {op}<keepdims = 0>(a, last)", M, ()) for op in RULES if op.startswith("Reduce")),
    *(("t = MatMul(a, b)", *pair) for pair in [((3,), (3,)), ((4, 2, 3), (3,)), (M, (2, 3, 1))]),
    ("t = MatMul(a, b)", (3,), (2, 3, 4)),
    ("t = ReduceMean(a)", M, ()),
    ("e = Exp(a) t = Pow(e, b)", M, (3,)),
    ("t = Gemm<transA = 1, alpha = 0.5>(a, a, b)", M, (3,)),
    ("t = Gemm<transB = 1, beta = 2.0>(a, a, b)", M, (2, 1)),
    ("t = Conv<group = 2, strides = [2], dilations = [2], pads = [2, 1]>(a, b)",
     (2, 4, 6), (2, 2, 2)),
    ('t = Conv<auto_pad = "SAME_LOWER">(a, b)', (1, 1, 3, 3), (2, 1, 2, 2)),
    ("w = Mul(a, a) t = Conv(a, w, b)", (2, 1, 2), (2,)),
    ("t = Gather(a, picks)", M, ()),
    ("t = GatherElements(a, at)", M, ()),
    ("t = GatherND(a, at)", M, ()),
    ("t = Pad(a, pads, b)", M, ()),
    ("t = Tile(a, twice)", M, ()),
    ("t = Slice(a, zero, last)", M, ()),
    ("u = Unsqueeze(a, zero) t = Squeeze(u)", M, ()),
    ("u = SpaceToDepth<blocksize = 2>(a) t = DepthToSpace<blocksize = 2>(u)", (1, 2, 2, 2), ()),
    ("s = Shape(a) e = Expand(b, s) t = Reshape(e, last)", M, (3,)),
    ("c = Concat<axis = 0>(a, b, a) u, v = Split<num_outputs = 2>(c) t = Mul(u, v)", M, M),
    ("c = Less(a, b) t = Where(c, a, b)", M, (3,)),
    ("c = Cast<to = 11>(a) t = CastLike(c, b)", M, ()),
]  # fmt: skip


@pytest.mark.parametrize(("nodes", "a", "b"), GRAPHS)
def test_gradients_against_central_differences(nodes, a, b):
    session = refonnx.Session(gradient_model(f"{nodes} y = Sin(t)"))
    rng = np.random.default_rng(1)
    feeds = {"a": rng.normal(size=a), "b": rng.normal(size=b)}
    for (name, x), slope in zip(feeds.items(), session.run(feeds)[:2], strict=True):
        expected = np.zeros(x.shape)
        for index in np.ndindex(x.shape):
            step = np.zeros(x.shape)
            step[index] = 1e-6
            up, down = (
                session.run(feeds | {name: np.asarray(x + s)}, outputs=["y"])[0].sum()
                for s in (step, -step)
            )
            expected[index] = (up - down) / 2e-6
        assert_same(slope, expected, 1e-6, 1e-7)


def test_a_gradient_is_rounded_once_and_taken_at_its_own_inputs():
    model = gradient_model("p = Mul(a, b) y = Tanh(p)", "float", given="b, a")
    da, db, _ = refonnx.run(model, {"a": np.array(3, "f4"), "b": np.array(7, "f4")})
    assert_same([da, db], [np.float32(float(k * mpmath.sech(21) ** 2)) for k in (3, 7)])


def test_the_gradient_at_an_intermediate_value():
    model = gradient_model("h = Atan(a) y = Mul(h, b)", attributes='xs = ["h", "b"]')
    da, db, _ = refonnx.run(model, {"a": np.array(3.0), "b": np.array(7.0)})
    assert_same([da, db], [np.float64(7), np.float64(3)])


@pytest.mark.parametrize(
    ("nodes", "attributes", "error", "cause"),
    [
        ("y = Atan(a)", 'xs = ["a", "b"]', UnsupportedError, "cannot differentiate Atan"),
        ("y = Neg(da)", 'xs = ["a", "b"]', UnsupportedError, "gradient of a gradient"),
        ("y = Add(a, b)", 'xs = ["a"]', ModelError, "neither xs nor zs"),
        ("y = Neg(a)", 'xs = ["a", "c"]', ModelError, "undefined name 'c'"),
        ("y = Neg(a)", 'xs = ["a"], zs = ["b"]', ExecutionError, "more outputs"),
    ],
)
def test_gradient_refusals(nodes, attributes, error, cause):
    feeds = {"a": np.array(1.0), "b": np.array(2.0)}
    with pytest.raises(error, match=cause):
        refonnx.run(gradient_model(nodes, attributes=attributes), feeds)
