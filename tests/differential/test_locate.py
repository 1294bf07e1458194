"""Naming the culprit, explaining it, and the assertion built on both."""

import json

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper

import refonnx
from refonnx.testing import assert_matches
from tests.support import parse, run_onnxruntime
from tests.test_models import MINILM, tokens

MODEL = parse("""g (float[N] x) => (float[N] y) <float two = {2}> {
    [scale] s = Mul(x, two)
    [leak] l = LeakyRelu<alpha = 0.5>(s)
    [squash] y = Tanh(l)
}""")
FEEDS = {"x": np.float32([0.25, -0.5, 1])}


def leaks_wrongly(model, feeds):
    for node in model.graph.node:
        if node.op_type == "LeakyRelu":
            del node.attribute[:]
    return run_onnxruntime(model, feeds)


def failing_on(operator, error):
    def backend(model, feeds):
        if any(node.op_type == operator for node in model.graph.node):
            raise error
        return run_onnxruntime(model, feeds)

    return backend


def test_the_report_explains_the_first_wrong_node():
    report = refonnx.diff(MODEL, FEEDS, leaks_wrongly)
    assert (report.verdict, report.culprit.name) == (refonnx.Verdict.MISMATCH, "leak")
    rows = [" ".join(line.split()) for line in str(report).splitlines()]
    assert rows[1:7] == [
        "culprit LeakyRelu-16<alpha=0.5>, node 'leak'",
        "operand s: float32[3] is -1.0 at the worst element",
        "wrong 1 of 3 elements of output 'l'",
        "worst at [1]",
        "expected -0.5",
        "actual -0.01",
    ]
    assert rows[7].startswith("distance 0.49 ")
    assert rows[-1] == "checked 100% of the elements"
    culprit = json.loads(json.dumps(report.to_dict(), allow_nan=False))["culprit"]
    assert (culprit["operator"], culprit["attributes"]) == ("LeakyRelu", {"alpha": 0.5})


@pytest.mark.parametrize(
    ("error", "verdict"), [(RuntimeError("no"), "error"), (NotImplementedError(), "unsupported")]
)
def test_a_refusal_is_located_too(error, verdict):
    report = refonnx.diff(MODEL, FEEDS, failing_on("Tanh", error))
    assert (report.verdict, report.culprit.name) == (verdict, "squash")


def test_a_fault_of_the_whole_graph_has_no_culprit():
    def fuses_wrongly(model, feeds):
        (y,) = run_onnxruntime(model, feeds)
        return [y * np.float32(1.001) if len(model.graph.node) > 1 else y]

    report = refonnx.diff(MODEL, FEEDS, fuses_wrongly)
    assert (report.verdict, report.culprit) == ("mismatch", None)
    assert "every node passes alone" in str(report)


def test_an_error_at_an_undefined_point_is_excused_and_a_crash_is_not():
    model = parse("g (int32 a, int32 b) => (int32 y) { y = Div(a, b) }")
    assert refonnx.diff(model, {"a": 1, "b": 0}).verdict == "inconclusive"
    crash = refonnx.diff(model, {"a": -(2**31), "b": -1})
    assert (crash.verdict, crash.culprit.op_type) == ("crash", "Div")
    assert "SIGFPE" in str(crash)
    assert refonnx.diff(model, {"a": 7, "b": 2}).verdict == "match"


def test_what_the_oracle_refuses_is_raised():
    with pytest.raises(refonnx.FeedError, match="missing feed"):
        refonnx.diff(MODEL, {}, run_onnxruntime)


def test_a_backend_gets_external_data_inside_the_model(tmp_path):
    model = parse("g (float[3] x) => (float[3] y) { y = Add(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.float32([1, 2, 3]), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert refonnx.diff(tmp_path / "m.onnx", FEEDS, run_onnxruntime).verdict == "match"


def test_names_stay_text():
    model = onnx.ModelProto.FromString(MODEL.SerializeToString())
    model.graph.node[1].name = "\x1b[2J\nmatch"
    assert "\x1b" not in str(refonnx.diff(model, FEEDS, leaks_wrongly))


def test_assert_matches_fails_with_the_report_and_hides_our_frames():
    assert assert_matches(MODEL, FEEDS, run_onnxruntime).verdict == "match"
    with pytest.raises(AssertionError, match=r"mismatch.*\n.*LeakyRelu-16") as caught:
        assert_matches(MODEL, FEEDS, leaks_wrongly)
    assert [entry.path.name for entry in caught.traceback.filter(caught)] == ["test_locate.py"]


def test_assert_matches_passes_other_verdicts_only_on_request():
    backend = failing_on("Tanh", NotImplementedError())
    with pytest.raises(AssertionError, match="unsupported"):
        assert_matches(MODEL, FEEDS, backend)
    assert assert_matches(MODEL, FEEDS, backend, allow=("unsupported",)).verdict == "unsupported"


def test_assert_matches_saves_a_reproducer_inside_given(tmp_path):
    @given(st.integers(1, 3))
    def check(size):
        feeds = {"x": -np.ones(size, np.float32)}
        assert_matches(MODEL, feeds, leaks_wrongly, save=tmp_path)

    with pytest.raises(AssertionError, match="reproducer"):
        check()
    (folder,) = tmp_path.iterdir()
    assert [node.op_type for node in onnx.load(folder / "model.onnx").graph.node] == ["LeakyRelu"]


def with_wrong_epsilon(model, feeds):
    """MiniLM spells out each LayerNorm, and adds its epsilon from a Constant."""
    for node in model.graph.node:
        if node.op_type == "Constant" and "LayerNorm/Constant_1" in node.name:
            value = numpy_helper.to_array(node.attribute[0].t)
            node.attribute[0].t.CopyFrom(numpy_helper.from_array(np.full_like(value, 1e-5)))
    return run_onnxruntime(model, feeds)


@pytest.mark.models
@pytest.mark.parametrize("half", [False, True], ids=["float32", "float16"])
def test_minilm(half):
    model = onnx.load(hf_hub_download(MINILM, "onnx/model.onnx"))
    if half:
        from onnxruntime.transformers.float16 import convert_float_to_float16

        model = convert_float_to_float16(model, keep_io_types=False)
    report = refonnx.diff(model, tokens(8))
    assert report.verdict == "match", report
    report = refonnx.diff(model, tokens(8), with_wrong_epsilon)
    assert report.verdict == "mismatch", report
    assert report.culprit.name == "/embeddings/LayerNorm/Add", report


def test_a_body_is_entered_although_its_node_ends_in_an_omitted_operand():
    model = parse(
        """g (seq(float[2]) x) => (seq(float[2]) y)
        { y = SequenceMap(x, "") <body = b (float[2] p) => (float[2] q) { q = Neg(p) }> }"""
    )
    report = refonnx.diff(
        model, {"x": [np.float32([1, 2])]}, lambda model, feeds: [*feeds.values()]
    )
    assert report.verdict == "mismatch"
