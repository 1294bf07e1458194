"""Shrinking keeps a valid model and the same failure."""

from dataclasses import replace

import numpy as np
import onnx
import onnx.parser
import pytest

import refonnx
from refonnx.backends import open_backend
from refonnx.differential.comparison import evidence_of
from refonnx.differential.examine import examine
from refonnx.differential.examiner import Examiner
from refonnx.differential.shrink import ShrinkLimits, cause_of, shrink
from refonnx.graph.walk import all_nodes
from refonnx.runtime.violations import without_model_warnings
from tests.differential.faulty import cosine
from tests.support import parse, run_onnxruntime

CHAIN = parse("g (float[3,5] x) => (float[3,5] y) { a = Neg(x) b = Sin(a) y = Tanh(b) }")


def normal(model):
    rng = np.random.default_rng(0)
    inputs = refonnx.Session(model).inputs
    return {x.name: rng.standard_normal(x.shape).astype(np.float32) for x in inputs}


def operators(report):
    return [node.op_type for node in all_nodes(report.model.graph.node)]


def shrunk(model, backend, feeds=None, **options):
    report = refonnx.diff(model, feeds or normal(model), backend, **options)
    small = report.shrink()
    onnx.checker.check_model(small.model, full_check=True)
    again = refonnx.diff(small.model, small.feeds, backend, **options)
    assert report.verdict == small.verdict == again.verdict != "match"
    return small


def spoiling(operator, change=lambda y: y + 1, when=lambda model: True):
    """Spoils the outputs of any model that holds the operator."""

    def backend(model, feeds):
        outputs = run_onnxruntime(model, feeds)
        spoils = any(node.op_type == operator for node in model.graph.node) and when(model)
        return [change(y) if spoils else y for y in outputs]

    return backend


def test_a_long_model_costs_few_calls():
    nodes = [f"v{i + 1} = {'Sin' if i == 170 else 'Neg'}(v{i})" for i in range(200)]
    model = parse(f"g (float[4,4] v0) => (float[4,4] v200) {{ {' '.join(nodes)} }}")
    calls = []
    report = refonnx.diff(model, normal(model), lambda *case: calls.append(1) or cosine(*case))
    calls.clear()
    small = report.shrink()
    assert (small.culprit.op_type, operators(small), len(calls) < 15) == ("Sin", ["Sin"], True)
    assert [x.tolist() for x in small.feeds.values()] == [[0]]


@pytest.mark.parametrize(
    ("inputs", "node", "most"),
    [
        ("float[2,9,9] a, float[9,9] b", "MatMul(a, b)", 2),
        ("float[7,1,5] a, float[6,5] b", "Add(a, b)", 2),
        (
            "float[2,6,9,9] a, float[4,3,3,3] b, float[4] c",
            "Conv<group=2, kernel_shape=[3,3]>(a, b, c)",
            2,
        ),
        ("float[4,6,5] a", "Reshape(a, target)", 2),
        ("float[5,2,3] a, float[1,16,3] b, float[1,16,4] c", "LSTM<hidden_size=4>(a, b, c)", 9),
        ("float[40,3] a", "Gather(a, indices)", 2),
        ("float[2,5,3] a, float[5] b, float[5] c", "InstanceNormalization(a, b, c)", 3),
    ],
)
def test_coupled_axes_shrink_together(inputs, node, most):
    model = parse(f"""g ({inputs}) => (float[] y) <int64[2] target = {{12, 10}}> {{
        indices = Constant<value_ints = [39, -7, 20]>()
        y = {node}
    }}""")
    model.graph.output[0].CopyFrom(onnx.shape_inference.infer_shapes(model).graph.output[0])
    small = shrunk(model, spoiling(node.partition("(")[0].partition("<")[0]))
    assert sum(x.size for x in small.feeds.values()) <= most
    assert len(small.model.graph.node) == 1


def test_the_slice_with_the_worst_element_is_kept():
    x = np.ones((30, 30), np.float32)
    x[7, 22] = 1234.5678
    model = parse("g (float[30,30] x) => (float[30,30] y) { y = Abs(x) }")
    small = shrunk(model, spoiling("Abs", lambda y: np.minimum(y, 1100)), {"x": x})
    assert small.feeds["x"].tolist() == [1200]


def test_attributes_and_optional_operands_and_results_go():
    model = parse("""g (float[2,4] x, float[4] s, float[4] b) => (float[2,4] y, float[2,1] m) {
        y, m = LayerNormalization<epsilon = 0.1, axis = 1>(x, s, b)
    }""")
    (node,) = shrunk(model, spoiling("LayerNormalization")).model.graph.node
    assert (node.input, node.output, node.attribute) == (["x", "s"], ["y"], [])


@pytest.mark.parametrize(
    "body",
    [
        """t = Constant<value = bool {0}>()
        y = If(t) <then_branch = a () => (float[3] p) { p = Neg(x) },
                   else_branch = b () => (float[3] q) { n = Abs(x) q = Sin(n) }>""",
        """n = Constant<value_int = 3>() t = Constant<value = bool {1}>()
        y = Loop(n, t, x) <body = b (int64 i, bool c, float[3] v) => (bool d, float[3] w) {
            d = Identity(c) s = Sin(v) w = Add(s, x) }>""",
        """y = Scan(x) <num_scan_inputs = 1, body = b (float v) => (float w) {
            s = Sin(v) w = Neg(s) }>""",
        "y = local.Wave(x)",
    ],
)
def test_it_gets_inside_bodies(body):
    function = (
        '<domain: "local", opset_import: ["" : 21]> Wave (p) => (q) { r = Neg(p) q = Sin(r) }'
    )
    model = parse(f"g (float[3] x) => (float[3] y) {{ {body} }} {function}", imports='"local" : 1')
    small = shrunk(model, cosine)
    assert (operators(small), small.culprit.op_type, small.model.functions) == (["Sin"], "Sin", [])


def test_a_body_that_must_stay_is_emptied():
    model = parse("""g (float[3] x, bool c) => (float[3] y) {
        y = If(c) <then_branch = a () => (float[3] p) { n = Neg(x) p = Exp(n) },
                   else_branch = b () => (float[3] q) { q = Abs(x) }>
    }""")
    small = shrunk(model, spoiling("If"), {"x": np.float32([1, 2, 3]), "c": np.array(True)})
    assert set(operators(small)) == {"If", "Identity"}
    assert small.feeds["x"].size == 1


def test_a_fault_of_the_graph_shrinks_to_its_pattern():
    model = parse("""g (float[4] x) => (float[4] y) {
        a = Abs(x) b = Sin(a) c = Neg(b) d = Tanh(c) e = Exp(d) y = Add(e, a)
    }""")

    def feeds_exp(model):
        return "Sin" in [node.op_type for node in ancestors_of_exp(model)]

    def ancestors_of_exp(model):
        wanted = {x for node in model.graph.node if node.op_type == "Exp" for x in node.input}
        for node in reversed(model.graph.node):
            if wanted.intersection(node.output):
                wanted.update(node.input)
                yield node

    small = shrunk(model, spoiling("Exp", when=feeds_exp))
    assert (operators(small), small.culprit) == (["Sin", "Exp"], None)


def test_constants_stay_constant():
    model = parse(
        "g (float[2] x) => (float[2] y) <float[2] k = {3, 4}> { s = Sin(k) y = Add(x, s) }"
    )
    small = shrunk(model, spoiling("Sin", when=lambda model: model.graph.initializer))
    assert (operators(small), small.feeds) == (["Sin"], {})


def test_an_error_keeps_its_cause_but_not_its_numbers_and_names():
    def backend(model, feeds):
        for index, node in enumerate(model.graph.node):
            if node.op_type == "Sin":
                x = next(iter(feeds.values()))
                cause = "too long" if x.size > 2 else "too short"
                raise RuntimeError(f"node {index} ({node.output[0]}) on {x.shape}: {cause}")
        return run_onnxruntime(model, feeds)

    small = shrunk(CHAIN, backend)
    assert cause_of(small) == ("error", "RuntimeError: node on : too long")
    assert (operators(small), small.feeds["a"].size) == (["Sin"], 3)


@pytest.mark.parametrize(("name", "verdict"), [("aborts", "crash"), ("hangs", "timeout")])
def test_crashes_and_timeouts_shrink(name, verdict):
    timeout = 0.3 if verdict == "timeout" else 60
    report = refonnx.diff(
        CHAIN, normal(CHAIN), f"tests.differential.faulty:{name}", timeout=timeout
    )
    small = shrink(report, ShrinkLimits(calls=2))
    assert (small.verdict, small.message, operators(small)) == (verdict, report.message, ["Sin"])
    assert small.feeds["a"].size < 15


def test_a_clear_mismatch_does_not_become_marginal():
    model = parse("g (float[1] x) => (float[1] y) { y = Exp(x) }")
    backend = spoiling("Exp", lambda y: y * np.where(y > 10, np.float32(2), np.float32(1 + 2e-6)))
    assert refonnx.diff(model, {"x": np.float32([0])}, backend).verdict == "mismatch"
    small = shrunk(model, backend, {"x": np.float32([4.321])})
    assert small.feeds["x"].tolist() == [4]
    assert evidence_of(small).discrepancy.worst[0].distance > 10


def test_it_is_deterministic_and_bounded_and_changes_nothing():
    calls = []
    report = refonnx.diff(CHAIN, normal(CHAIN), lambda *case: calls.append(1) or cosine(*case))
    assert report.shrink().model == report.shrink().model
    assert report.model == CHAIN
    for limits, most in ((ShrinkLimits(calls=2), 2), (ShrinkLimits(seconds=0), 0)):
        calls.clear()
        assert operators(shrink(report, limits)) == ["Sin"]
        assert len(calls) == most


def test_what_cannot_be_shrunk():
    passing = refonnx.diff(CHAIN, normal(CHAIN), run_onnxruntime)
    assert passing.shrink() is passing
    recorded = refonnx.compare(CHAIN, normal(CHAIN), np.zeros((3, 5), np.float32))
    with pytest.raises(refonnx.RefOnnxError, match=r"recorded outputs.* cannot be shrunk"):
        recorded.shrink()


def test_shrinking_does_not_stray_into_an_open_point():
    def one_short(model, feeds):
        (y,) = refonnx.run(model, feeds)
        dilated = any(
            a.name == "dilations" and a.ints[0] > 1 for a in model.graph.node[0].attribute
        )
        return [y[..., dilated:]]

    # On an input of length 1, both taps of the window would lie in the padding.
    model = parse(
        """g (float[1, 1, 6] x) => (float[1, 1, 6] y)
        { y = MaxPool <kernel_shape = [2], dilations = [2], auto_pad = "SAME_UPPER"> (x) }"""
    )
    small = refonnx.diff(model, {"x": np.ones((1, 1, 6), np.float32)}, backend=one_short).shrink()
    assert small.verdict == "mismatch" and small.feeds["x"].size < 6
    assert not small.to_dict()["open_points"]


def test_shrinking_keeps_the_rank_that_a_body_declares():
    model = parse("""g (int64 n, bool go, float[1, 1] x) => (float[1, 1] y) {
        y = Loop (n, go, x) <body = b (int64 i, bool c, float[1, 1] v) => (bool d, float[1, 1] w) {
            d = Identity(c)  w = Identity(v) }> }""")

    def wrong_in_loops(model, feeds):
        loops = any(node.op_type == "Loop" for node in model.graph.node)
        return [y + loops for y in refonnx.run(model, feeds)]

    feeds = {"n": np.array(1), "go": np.array(True), "x": np.float32([[3]])}
    assert refonnx.diff(model, feeds, wrong_in_loops).shrink().feeds["x"].ndim == 2


def test_a_failure_that_needs_an_overridden_initializer_keeps_it():
    model = parse(
        "g (float[4] x, float[4] w) => (float[4] y) <float[4] w = {1, 1, 1, 1}>"
        "{ a = Neg(x) b = Mul(a, w) y = Tanh(b) }"
    )

    def folds_defaults(model, feeds):
        stored = {x.name for x in model.graph.initializer}
        return list(refonnx.run(model, {k: x for k, x in feeds.items() if k not in stored}))

    feeds = {"x": np.float32([1, 2, 3, 4]) / 8, "w": np.float32([2, 3, 4, 5])}
    small = shrunk(model, folds_defaults, feeds)
    assert operators(small) == ["Mul"] and small.feeds["w"].size == 1


def test_no_chain_of_identities_is_left_in_a_body():
    body = "() => (float[2] r) { a = Neg(x) b = Abs(a) d = Sin(b) e = Tanh(d) r = Relu(e) }"
    model = parse(
        f"g (float[2] x) => (float[2] y) <bool c = {{1}}> "
        f"{{ y = If<then_branch = t {body}, else_branch = f {body}>(c) }}"
    )

    def backend(model, feeds):
        nested = [node for node in all_nodes(model.graph.node) if node not in model.graph.node]
        is_wrong = any(node.op_type == "Sin" for node in nested)
        return [y + np.float32(is_wrong) for y in refonnx.run(model, feeds)]

    assert len(operators(shrunk(model, backend))) <= 4


def test_a_lead_that_a_second_opinion_clears_is_not_kept(monkeypatch):
    def misled(examiner, model, feeds, recorded=None, **options):
        if examiner.is_hasty:  # Every candidate looks wrong at first.
            recorded = [y + 1 for y in refonnx.run(model, feeds)]
            return replace(examine(examiner, model, feeds, recorded, **options), actual=None)
        return examine(examiner, model, feeds, recorded, **options)

    monkeypatch.setattr("refonnx.differential.shrink.search.examine", misled)
    backend = spoiling("Sin", when=lambda model: len(model.graph.node) > 1)
    assert len(operators(shrunk(CHAIN, backend))) == 2


def test_a_hasty_look_at_a_bias_on_exact_zeros_gives_a_verdict():
    model = parse(
        "g (float[1,5,1] x) => (float[1,5,1] y) <float[1] s = {-1}>"
        "{ n = LayerNormalization(x, s) y = Relu(n) }"
    )
    x = np.float32([3.58, 5.2, 3.67, 5.66, 3.85]).reshape(1, 5, 1)
    hasty = Examiner(open_backend(lambda model, feeds: [np.ones_like(x)]), is_hasty=True)
    assert examine(hasty, model, {"x": x}, locate=False).verdict in ("mismatch", "inconclusive")


def test_a_strictly_valid_model_does_not_shrink_to_one_that_is_only_tolerated():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 1]>
        g (float[4,3] x) => (float[4,1] y) {
            y = ai.onnx.ml.LinearRegressor<coefficients=[1.0,2.0,3.0]>(x) }""")

    def backend(model, feeds):
        with without_model_warnings():
            return [y + 1 for y in refonnx.run(model, feeds)]

    small = refonnx.diff(model, {"x": np.ones((4, 3), np.float32)}, backend).shrink()
    (y,) = refonnx.run(small.model, small.feeds, strict=True)
    assert (small.verdict, y.size) == ("mismatch", 1)


def test_shrinking_keeps_a_zero_point_to_the_shape_of_its_scale_and_no_scale_becomes_zero():
    model = parse(
        """g (uint8[3,4] x) => (float[3,4] y)
        <float[4] s = {0.5, 0.25, 2, 3}, uint8[4] z = {1, 2, 3, 4}>
        { y = DequantizeLinear(x, s, z) }"""
    )
    backend = spoiling("DequantizeLinear", when=lambda model: len(model.graph.node[0].input) == 3)
    small = shrunk(model, backend, {"x": np.full((3, 4), 9, np.uint8)})
    values = {x.name: onnx.numpy_helper.to_array(x) for x in small.model.graph.initializer}
    assert values["s"].shape == values["z"].shape and values["s"].size == 1 and values["s"].all()


def test_the_keys_of_an_attention_shrink_as_data():
    model = parse(
        """g (float[9,1,2,2] q, float[9,1,2,2] k, float[9,1,2,2] v) => (float[9,1,2,2] y)
        { y = Attention(q, k, v) }""",
        opset=23,
    )
    small = shrunk(model, lambda model, feeds: [refonnx.run(model, feeds)[0] + 1])
    assert small.feeds["k"].size == 1


def test_shrinking_gives_a_global_pool_no_input_without_a_spatial_axis():
    model = parse("g (float[2,3,4,4] x) => (float[2,3,1,1] y) { y = GlobalMaxPool(x) }")
    small = shrunk(model, lambda model, feeds: [refonnx.run(model, feeds)[0] + 1])
    assert small.feeds["x"].shape == (1, 1, 1)
