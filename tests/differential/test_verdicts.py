"""What is allowed, what is not, and what is left open."""

import pickle
import threading

import ml_dtypes
import numpy as np
import pytest
from onnx import defs, numpy_helper

import refonnx
from tests.differential.faulty import cosine
from tests.support import node_model, parse

RNG = np.random.default_rng(0)
NAN, INF = np.nan, np.inf


def normal(*shape, dtype=np.float32):
    return RNG.standard_normal(shape).astype(dtype)


def verdict(op, inputs, output, tolerances=None, **keywords):
    outputs = output if isinstance(output, tuple) else [output]
    return refonnx.compare(
        *node_model(op, *inputs, **keywords), outputs, **tolerances or {}
    ).verdict


def next_up(x, steps=1):
    return (x.view(f"i{x.itemsize}") + steps).view(x.dtype)


@pytest.mark.parametrize(
    ("output", "kind"),
    [
        (np.float64([1, 0]), "type"),
        (np.float32([[1, 0]]), "shape"),
        (next_up(np.float32([1, 0])), "value"),
        (np.float32([1, -0.0]), "value"),
        (None, "structure"),
    ],
)
def test_what_was_only_moved_must_be_exact(output, kind):
    report = refonnx.compare(*node_model("Identity", np.float32([1, 0])), [output])
    assert (report.verdict, report.to_dict()["discrepancy"]["kind"]) == ("mismatch", kind)
    assert report.culprit.op_type == "Identity"


def test_the_number_of_outputs_must_match():
    assert verdict("Neg", [np.float32([1])], (np.float32([-1]),) * 2) == "mismatch"


def test_integers_are_exact_past_float64():
    x = np.int64([2**62 + 1, -(2**63) + 1])
    assert verdict("Neg", [x], -x) == "match"
    assert verdict("Neg", [x], -x - 1) == "mismatch"


def test_nan_equals_nan_and_nothing_else():
    x = np.float32([-1, 0, 1])
    assert verdict("Log", [x], np.float32([-NAN, -INF, 0])) == "match"
    assert verdict("Log", [x], np.float32([0, -INF, 0])) == "mismatch"
    assert verdict("Log", [x], np.float32([NAN, -3.4e38, 0])) == "mismatch"
    assert verdict("Log", [x], np.float32([NAN, -INF, NAN])) == "mismatch"


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_one_node_is_held_to_its_budget(dtype):
    x = np.linspace(-1, 1, 50).astype(dtype)
    y = np.exp(x.astype(np.float64)).astype(dtype)
    assert verdict("Exp", [x], next_up(y, 2)) == "match"
    assert verdict("Exp", [x], next_up(y, 8)) == "mismatch"
    assert verdict("Exp", [x], next_up(y, 8), {"scale": 4}) == "match"


def test_a_fused_multiply_add_is_allowed():
    model = parse("g (float[N] a, float[N] b, float[N] c) => (y) { p = Mul(a, b)  y = Add(p, c) }")
    a, b = normal(500), normal(500)
    c = np.where(np.arange(500) % 4, normal(500), -(a * b))
    fused = (a.astype(np.float64) * b + c).astype(np.float32)
    feeds = {"a": a, "b": b, "c": c}
    assert refonnx.compare(model, feeds, [fused]).verdict == "match"
    assert refonnx.compare(model, feeds, [fused * np.float32(1.0001)]).verdict == "mismatch"


def test_regrouped_additions_are_allowed():
    model = parse("g (float[N] a, float[N] b, float[N] c) => (y) { s = Add(a, b)  y = Add(s, c) }")
    a, b, c = normal(2000) * 100, normal(2000) * 100, normal(2000)
    assert refonnx.compare(model, {"a": a, "b": b, "c": c}, [a + (b + c)]).verdict == "match"


def test_a_reciprocal_for_a_division_may_cross_a_floor():
    model = parse("g (float[N] a, float[N] b) => (y) { q = Div(a, b)  y = Floor(q) }")
    b = np.arange(1, 200, dtype=np.float32)
    feeds = {"a": 3 * b, "b": b}
    floored = np.floor(3 * b * (1 / b))
    assert (floored != 3).any()
    assert refonnx.compare(model, feeds, [floored]).verdict == "match"
    assert refonnx.compare(model, {"a": 3.5 * b, "b": b}, [floored]).verdict == "mismatch"


@pytest.mark.parametrize(
    "x",
    [
        normal(5000),
        np.sort(normal(5000)),
        np.full(5000, 0.1, np.float32),
        np.float32([1e8, 1, -1e8]),
    ],
)
def test_a_sum_may_be_taken_in_sequence(x):
    assert verdict("ReduceSum", [x], np.cumsum(x)[-1:]) == "match"


def test_a_product_in_float16_is_caught_unless_it_is_declared():
    a, b = normal(16, 512), normal(512, 16)
    narrow = (a.astype(np.float16) @ b.astype(np.float16)).astype(np.float32)
    assert verdict("MatMul", [a, b], a @ b) == "match"
    assert verdict("MatMul", [a, b], narrow) == "mismatch"
    assert verdict("MatMul", [a, b], narrow, {"computes_in": "float16"}) == "match"


def test_a_tolerance_that_means_nothing_is_no_match():
    assert verdict("ReduceSum", [np.ones(4096, np.float16)], np.float16([2048])) == "inconclusive"


def test_a_near_tie_may_fall_the_other_way_and_a_real_tie_may_not():
    model = parse("g (float[2,3] x) => (y) { e = Exp(x)  y = ArgMax<axis = 1, keepdims = 0>(e) }")
    x = np.float32([[0.5, 0.5000001, 0], [0, 1, 2]])
    assert refonnx.compare(model, {"x": x}, [np.int64([0, 2])]).verdict == "match"
    assert refonnx.compare(model, {"x": x}, [np.int64([1, 1])]).verdict == "mismatch"
    assert verdict("ArgMax", [np.float32([2, 2])], np.int64([1])) == "mismatch"


def test_quantisation_ties_follow_the_rule_only_where_they_are_exact():
    x, zero = np.float32([2.5, 4]), np.int8(0)
    assert verdict("QuantizeLinear", [x, np.float32(1), zero], np.int8([3, 4])) == "mismatch"
    scale = np.float32(0.1)
    assert verdict("QuantizeLinear", [x * scale, scale, zero], np.int8([3, 4])) == "match"
    assert verdict("QuantizeLinear", [x * scale, scale, zero], np.int8([2, 5])) == "mismatch"


def test_subnormals_may_be_flushed():
    x = np.float32([1e-40, 1, 2])
    assert verdict("Mul", [x, np.float32(1e30)], np.float32([0, 1e30, 2e30])) == "match"
    assert verdict("Identity", [x], np.float32([0, 1, 2])) == "mismatch"


def test_fixed_tolerances_replace_the_derived_ones():
    x, y = np.float32([1, 4]), np.float32([1.001, 2])
    for tolerances in ({"rtol": 2e-3}, {"atol": 2e-3}, {"ulps": 10_000}):
        assert verdict("Sqrt", [x], y, tolerances) == "match"
    assert verdict("Sqrt", [x], next_up(np.sqrt(x)), {"rtol": 0}) == "mismatch"


@pytest.mark.parametrize(
    "bad", [{"rtol": -1}, {"scale": NAN}, {"computes_in": "int8"}, {"waive": ["random"]}]
)
def test_bad_settings_are_refused(bad):
    with pytest.raises(ValueError, match=r"must be|no convention"):
        verdict("Neg", [np.float32(1)], np.float32(-1), bad)


def test_a_convention_is_named_and_can_be_waived():
    case = node_model("Clip", np.float32([NAN, 0.5, 9]), np.float32(0), np.float32(1))
    report = refonnx.compare(*case, np.float32([0, 0.5, 1]))
    assert (report.verdict, report.conventions) == ("mismatch", ("clip-nan",))
    assert "--waive clip-nan" in str(report)
    waived = refonnx.compare(*case, np.float32([0, 0.5, 1]), waive="clip-nan")
    assert (waived.verdict, waived.checked) == ("match", pytest.approx(2 / 3))
    other = refonnx.compare(*case, np.float32([NAN, 0.5, 9]))
    assert (other.verdict, other.conventions) == ("mismatch", ())


MASKED = """g (float[2,3] x) => (y) <int64[2] at = {2, 0}, int32[3] k = {1, 1, 1}> {
    i = Cast<to = 6>(x)  a = Add(i, k)  g = Gather<axis = 1>(a, at)  t = Transpose(g)  y = LAST(t)
}"""


def test_masks_flow_exactly_through_elementwise_and_moving_nodes():
    model, feeds = parse(MASKED.replace("LAST", "Neg")), {"x": [[1, INF, NAN], [4, 5, 6]]}
    report = refonnx.compare(model, feeds, [np.int32([[123, -7], [-2, -5]])])
    assert (report.verdict, report.checked) == ("match", 0.75)
    assert refonnx.compare(model, feeds, [np.int32([[123, -7], [9, -5]])]).verdict == "mismatch"


def test_masks_cover_the_whole_of_other_outputs():
    model, feeds = parse(MASKED.replace("LAST", "ReduceMax")), {"x": [[1, 2, NAN], [4, 5, 6]]}
    report = refonnx.compare(model, feeds, [np.int32([[0]])])
    assert (report.verdict, report.checked) == ("inconclusive", 0)


def test_masks_leave_a_subgraph():
    model = parse("""g (bool c) => (y) { y = If(c) <
        then_branch = t () => (float[2] a) { a = RandomUniform<shape = [2]>() },
        else_branch = e () => (float[2] b) { b = Constant<value = float[2] {1, 2}>() }> }""")
    assert refonnx.compare(model, {"c": True}, np.float32([5, 5])).verdict == "inconclusive"
    assert refonnx.compare(model, {"c": True}, np.float32([5, 5, 5])).verdict == "mismatch"
    assert refonnx.compare(model, {"c": False}, np.float32([5, 5])).verdict == "mismatch"


@pytest.mark.parametrize(
    ("op", "inputs", "output", "keywords"),
    [
        ("Div", [np.int32([1]), np.int32([0])], np.int32([7]), {}),
        ("Pow", [np.int32([10]), np.int32([10])], np.int32([7]), {}),
        ("ReduceSum", [np.int32([2**31 - 1, 1])], np.int32([7]), {}),
        ("ReduceMax", [np.float32([1, NAN])], np.float32([1]), {}),
        ("ArgMax", [np.float32([1, NAN])], np.int64([0]), {}),
        ("Clip", [np.float32([INF])], np.float32([3.4e38]), {}),
        ("ReduceMean", [np.float32([])], np.float32([0]), {}),
        ("Softmax", [np.float32([-INF, -INF])], np.float32([0, 0]), {}),
        ("ScatterElements", [np.int8([0]), np.int64([0, -1]), np.int8([1, 2])], np.int8([1]), {}),
        ("Cast", [np.float32([0.5])], np.array(["0.500"], object), {"to": 8}),
        ("Resize", [np.ones(10, np.float32), None, np.float32([0.7])], np.ones(6, np.float32), {}),
        ("MaxPool", [np.ones((1, 1, 1), np.float32)], np.zeros((1, 1, 1), np.float32),
         {"kernel_shape": [2], "dilations": [2], "pads": [1, 1]}),
    ],
)  # fmt: skip
def test_an_undefined_result_is_neither_right_nor_wrong(op, inputs, output, keywords):
    assert verdict(op, inputs, output, **keywords) == "inconclusive"


def test_large_integers_that_fit_are_not_open():
    x = np.int64([2**53 + 1, 2])
    assert verdict("ReduceSum", [x], np.int64([2**53 + 4])) == "mismatch"
    assert verdict("Pow", [np.int64([3]), np.int64([39])], np.int64([3.0**39])) == "mismatch"


def test_sequences_maps_and_strings_are_compared():
    x = np.float32([1, 2])
    assert verdict("SequenceConstruct", [x, x], [x, x]) == "match"
    assert verdict("SequenceConstruct", [x, x], [x, -x]) == "mismatch"
    assert verdict("SequenceConstruct", [x, x], [x]) == "mismatch"
    zipped = {"domain": "ai.onnx.ml", "opset": 1, "classlabels_strings": ["a", "b"]}
    assert verdict("ZipMap", [x[None]], [{"b": 2.0, "a": 1.0}], **zipped) == "match"
    assert verdict("ZipMap", [x[None]], [{"a": 2.0, "b": 1.0}], **zipped) == "mismatch"
    assert verdict("ZipMap", [x[None]], [{"a": 1.0, "c": 2.0}], **zipped) == "mismatch"
    words = np.array(["a"], object)
    assert verdict("StringConcat", [words, words], np.array(["aa"])) == "match"
    assert verdict("StringConcat", [words, words], np.array(["a"])) == "mismatch"


def test_recorded_outputs_may_come_by_name():
    case = node_model("Neg", np.float32([1]))
    assert refonnx.compare(*case, {"y0": np.float32([-1])}).verdict == "match"
    with pytest.raises(refonnx.FeedError, match="did you mean 'y0'"):
        refonnx.compare(*case, {"y": np.float32([-1])})


@pytest.mark.parametrize(
    "form",
    [
        lambda y: [y.tolist()],
        lambda y: iter([y]),
        lambda y: {"y0": y}.values(),
        lambda y: [numpy_helper.from_array(y)],
    ],
)
def test_recorded_outputs_take_the_forms_that_a_backends_do(form):
    case, y = node_model("Neg", np.float32([0.1, 2])), np.float32([-0.1, -2])
    case[0].graph.output[0].type.CopyFrom(case[0].graph.input[0].type)
    assert refonnx.diff(*case, lambda model, feeds: form(y)).verdict == "match"
    assert refonnx.compare(*case, form(y)).verdict == "match"
    assert refonnx.compare(*case, form(-y)).verdict == "mismatch"


@pytest.mark.parametrize("outputs", [None, object(), [[[1], [1, 2]]]])
def test_what_is_no_output_at_all_is_not_the_devices_fault(outputs):
    case = node_model("Neg", np.float32([1]))
    case[0].graph.output[0].type.CopyFrom(case[0].graph.input[0].type)
    with pytest.raises(refonnx.FeedError, match="recorded"):
        refonnx.compare(*case, outputs)


def test_a_misspelt_setting_gets_a_suggestion():
    case = *node_model("Neg", np.float32([1])), np.float32([-1])
    with pytest.raises(TypeError, match=r"^unexpected keyword .* did you mean 'rtol'"):
        refonnx.compare(*case, rtoll=1)
    with pytest.raises(ValueError, match="did you mean 'clip-nan'"):
        refonnx.compare(*case, waive="clipnan")


@pytest.mark.parametrize("backend", [cosine, "tests.differential.faulty:cosine"])
def test_a_pickled_report_still_shrinks(backend):
    model = parse("g (float[4] x) => (float[4] y) { a = Neg(x)  y = Sin(a) }")
    report = refonnx.diff(model, {"x": normal(4)}, backend, progress=True, scale=2)
    copy = pickle.loads(pickle.dumps(report))
    assert copy.to_dict() == report.to_dict()
    assert [node.op_type for node in copy.shrink().model.graph.node] == ["Sin"]


def test_a_comparison_in_one_thread_mutes_no_warning_in_another():
    model = parse("g (float[1] x) => (float[1] y) <float[1] gone> { y = Neg(x) }")
    inside, done = threading.Event(), threading.Event()

    def backend(_, feeds):
        inside.set()
        done.wait(10)
        return [-feeds["x"]]

    with pytest.warns(refonnx.ModelWarning) as caught:
        thread = threading.Thread(target=refonnx.diff, args=(model, {"x": [1.0]}, backend))
        thread.start()
        inside.wait(10)
        before = len(caught)
        refonnx.Session(model)
        done.set()
        thread.join()
    assert (before, len(caught)) == (1, 2)


@pytest.mark.skipif(not defs.has("BitCast"), reason="the installed onnx has no BitCast")
def test_bits_that_read_as_an_infinity_are_no_overflow():
    model = parse("g (float[1] x) => (float[1] y) { y = BitCast<to = 1>(x) }", opset=26)
    infinity = np.float32([np.inf])
    assert refonnx.compare(model, {"x": infinity}, [infinity]).verdict == "match"
