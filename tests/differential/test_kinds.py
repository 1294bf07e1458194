"""Which of the three kinds a failure is."""

import numpy as np
import onnx.parser
import pytest

import refonnx
from tests.support import parse

X = np.float32([0.5, 1, 2, 3])


@pytest.mark.parametrize(
    ("node", "x", "actual", "kind"),
    [
        ("Exp(x)", X, np.exp(X), None),
        ("Exp(x)", X, np.float32(np.float16(np.exp(X))), "accuracy"),
        ("Exp(x)", X, 2**X, "breach"),
        ("Exp(x)", X, np.exp(X) * np.float32([1, 1, np.nan, 1]), "breach"),
        ("Exp(x)", X, np.exp(X)[:3], "breach"),
        ("Identity(x)", X / 3, np.float32(np.float16(X / 3)), "breach"),
        ("Relu(x)", -X, np.float32([0.001] * 4), "breach"),
        ("Cast<to=1>(x)", np.float32([0]), np.float32([2**-7]), "breach"),
        ("ReduceSum(x)", np.float32([3, -1, -2]), np.float32([0.001]), "accuracy"),
        ("Relu(x)", np.float32([np.nan]), np.float32([0]), "convention"),
        ("ReduceSum(x)", np.int64([2**60, 1]), np.int64([2**60]), "accuracy"),
        ("ReduceSum(x)", np.int64([1000, 1]), np.int64([1000]), "breach"),
        ("Identity(x)", np.int64([2**60 + 1]), np.int64([2**60]), "breach"),
    ],
)
def test_a_report_says_the_kind(node, x, actual, kind):
    declared = "float" if x.dtype == np.float32 else "int64"
    model = parse(f"g ({declared}[N] x) => ({declared}[M] y) {{ y = {node} }}")
    report = refonnx.compare(model, {"x": x}, [actual])
    assert report.to_dict()["kind"] == kind
    assert (f"kind         {kind}: " in str(report)) == (kind is not None)


@pytest.mark.parametrize(("label", "kind"), [(0, "convention"), (1, "breach")])
def test_no_convention_of_scoring_excuses_a_label_that_is_no_class(label, kind):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 1]>
        g (float[1,1] x) => (int64[1] y) { y, scores = ai.onnx.ml.LinearClassifier<
            classlabels_ints=[0,100], coefficients=[-1.0,1.0], intercepts=[0.0,0.0]>(x) }""")
    report = refonnx.compare(model, {"x": np.float32([[2]])}, [np.int64([label])])
    assert report.to_dict()["kind"] == kind


def test_a_gain_is_not_shown_as_the_fault_of_one_element():
    model = parse("g (float[64,1024] a, float[1024,64] b) => (float[64,64] y) { y = MatMul(a, b) }")
    a, b = np.random.default_rng(0).standard_normal((2, 64, 1024), np.float32)
    text = str(refonnx.compare(model, {"a": a, "b": b.T}, [a @ b.T * np.float32(1.000001)]))
    (distance,) = (line for line in text.splitlines() if "distance" in line)
    assert "has a gain" in text
    assert "allowed" not in distance


def test_a_selu_of_zero_times_infinity_is_no_failure():
    model = parse("g (float[N] x) => (float[N] y) { y = Selu<gamma=0.0>(x) }")
    feeds = {"x": np.float32([np.inf, 1, 2])}
    assert refonnx.compare(model, feeds, [np.float32([0, 0, 0])]).verdict == "match"
    assert refonnx.compare(model, feeds, [np.float32([0, 0, 1])]).verdict == "mismatch"
