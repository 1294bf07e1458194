"""Subgraphs, sequences and optionals."""

import itertools

import numpy as np
import pytest

import refonnx
from tests.support import (
    assert_agrees_with_onnxruntime,
    assert_same,
    parse,
    run_node,
    run_onnxruntime,
)

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
SEQUENCE = [X[0], X[1], X[0, :1]]


def agree(model, **feeds):
    assert_same(refonnx.run(model, feeds), run_onnxruntime(model, feeds))


def loop(nodes, scanned="float[2] t", start="n, go"):
    return parse(f"""g (int64 n, bool go, float[2] x) => (float[] y, ys) {{
      y, ys = Loop({start}, x) <body = b (int64 i, bool c, float[] a) => (bool d, e, {scanned}) {{
        {nodes}
      }}>
    }}""")


def loop_feeds(trips, go=True):
    return {"n": np.array(trips), "go": np.array(go), "x": np.float32([1, 2])}


DOUBLE = "d = Identity(c) e = Add(a, a) t = Neg(e)"


@pytest.mark.parametrize(("trips", "go"), [(-1, True), (0, True), (1, True), (9, True), (9, False)])
@pytest.mark.parametrize("start", ["n, go", 'n, ""'])
def test_loop_agrees_with_onnxruntime(trips, go, start):
    agree(loop(DOUBLE, start=start), **loop_feeds(trips, go))


@pytest.mark.parametrize("scanned", ["float[2] t", "float[N] t", "float[] t", "t"])
def test_zero_trips_have_the_shape_that_a_trip_would_give(scanned):
    model = loop(DOUBLE, scanned)
    assert_same(refonnx.run(model, loop_feeds(0))[1], np.empty((0, 2), np.float32))
    assert refonnx.run(model, loop_feeds(0), precision="float64")[1].dtype == np.float64


@pytest.mark.parametrize(
    "nodes",
    [
        "k = Constant<value_ints = [7]>() t = Gather(a, k)",
        """t = Loop("", c, a) <body = f (int64 j, bool p, float[] u) => (bool q, float[] v) {
          q = Identity(p) v = Identity(u) }>""",
    ],
)
def test_a_body_that_never_runs_may_be_one_that_fails_or_never_ends(nodes):
    model = loop(f"d = Identity(c) e = Identity(a) {nodes}", "float[N] t")
    assert_same(refonnx.run(model, loop_feeds(0))[1], np.empty((0, 0), np.float32))


def test_scan_outputs_of_scalar_strings():
    model = loop('d = Identity(c) e = Identity(a) t = Constant<value_string = "s">()', "string t")
    assert [type(item) for item in refonnx.run(model, loop_feeds(3))[1]] == [str] * 3


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("d = Identity(c) e = Concat<axis = 0>(a, a) t = Identity(e)", "between iterations"),
        ("d = Identity(c) e = Shape(a) t = Identity(a)", "loop-carried value changes"),
        ("d = Identity(i) e = Identity(a) t = Identity(a)", "one bool"),
    ],
)
def test_loop_refusals(nodes, cause):
    with pytest.raises(refonnx.ExecutionError, match=cause):
        refonnx.run(loop(nodes, "t"), loop_feeds(2))


@pytest.mark.parametrize("limits", [{"seconds": 0.02}, {"memory": 1000}])
def test_an_endless_loop_meets_its_limits(limits):
    with pytest.raises(refonnx.LimitError):
        refonnx.run(loop(DOUBLE, start='"", go'), loop_feeds(0), limits=refonnx.Limits(**limits))


STEP = "body = b (float[] a, float[] e) => (float[] c, float[] o) { c = Sub(e, a) o = Add(c, e) }"


def test_scan_axes_and_directions_agree_with_onnxruntime():
    for axis, back, out_axis, out_back in itertools.product([0, -1], [0, 1], [0, 1, -1], [0, 1]):
        model = parse(f"""g (float[A, B] s, float[2, 3, 4] x) => (float[] z, float[] y) {{
          z, y = Scan(s, x) <num_scan_inputs = 1, {STEP},
            scan_input_axes = [{axis}], scan_input_directions = [{back}],
            scan_output_axes = [{out_axis}], scan_output_directions = [{out_back}]>
        }}""")
        agree(model, s=X.take(0, axis), x=X)


def test_scan_8_lengths():
    model = parse(
        f"""g (int64[B] n, float[B, 4] s, float[B, 3, 4] x) => (float[] z, float[] y) {{
          z, y = Scan(n, s, x) <num_scan_inputs = 1, directions = [1], {STEP}>
        }}""",
        opset=8,
    )
    agree(model, n=np.int64([2, 3]), s=X[:, 0], x=X)
    outputs = refonnx.run(model, {"n": np.int64([0, 0]), "s": X[:, 0], "x": X})
    assert_same(outputs, [X[:, 0], np.zeros_like(X)])


def test_if_runs_only_the_branch_taken():
    model = parse("""g (bool[1] c, float[2] x, int64 i) => (float[] y) {
      y = If(c) <then_branch = t () => (float[] p) { p = Gather(x, i) },
                 else_branch = e () => (float[] q) { q = Identity(x) }>
    }""")
    feeds = {"x": np.float32([1, 2]), "i": np.array(7)}
    assert_same(refonnx.run(model, feeds | {"c": np.array([False])})[0], feeds["x"])
    with pytest.raises(refonnx.ExecutionError, match="out of bounds"):
        refonnx.run(model, feeds | {"c": np.array([True])})


@pytest.mark.parametrize("position", range(-3, 3))
def test_positions_agree_with_onnxruntime(position):
    assert_agrees_with_onnxruntime("SequenceAt", SEQUENCE, np.int32(position))
    assert_agrees_with_onnxruntime("SequenceErase", SEQUENCE, np.int64(position))
    assert_agrees_with_onnxruntime("SequenceInsert", SEQUENCE, X, np.int64(position))


def test_splitting_and_joining_agree_with_onnxruntime():
    for axis in (0, 1, -1):
        assert_agrees_with_onnxruntime("SplitToSequence", X, axis=axis, keepdims=0)
        assert_agrees_with_onnxruntime("SplitToSequence", X, np.int64(3), axis=axis)
        assert_agrees_with_onnxruntime("ConcatFromSequence", [X, X + 1], axis=axis)
        assert_agrees_with_onnxruntime("ConcatFromSequence", [X, X + 1], axis=axis, new_axis=1)


def test_sequence_refusals():
    with pytest.raises(refonnx.ExecutionError, match="mix element types"):
        run_node("SequenceInsert", SEQUENCE, np.int64(1))
    with pytest.raises(refonnx.ModelError, match="mixed operand types"):
        run_node("SequenceConstruct", X, np.int64(1))
    with pytest.raises(refonnx.ExecutionError, match="out of bounds"):
        run_node("SequenceInsert", SEQUENCE, X, np.int64(-4))
    with pytest.raises(refonnx.ExecutionError, match="must be positive"):
        run_node("SplitToSequence", X, np.int64(0))


def test_an_empty_sequence_keeps_its_type():
    model = parse("g (int64 x) => (s, y) { s = SequenceEmpty() y = SequenceInsert(s, x) }")
    with pytest.raises(refonnx.ExecutionError, match="mix element types"):
        refonnx.run(model, {"x": np.array(1)})
    (empty,) = refonnx.Session(model).run({"x": np.array(1)}, outputs=["s"])
    assert (type(empty), empty) == (list, [])


def test_optionals():
    model = parse("""g (optional(float[1]) x) => (bool has, float[1] y) {
      has = OptionalHasElement(x) y = OptionalGetElement(x)
    }""")
    agree(model, x=np.float32([3]))
    assert_same(refonnx.Session(model).run({"x": None}, outputs=["has"]), [np.array(False)])
    with pytest.raises(refonnx.ExecutionError, match="optional is empty"):
        refonnx.run(model, {"x": None})
