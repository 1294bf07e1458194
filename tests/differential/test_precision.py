"""`precision`: the errors that it predicts are held to onnxruntime's, and to numpy's."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto

import refonnx
from refonnx.runtime import load
from tests.cli.conftest import command  # noqa: F401
from tests.differential.networks import FEEDS, block
from tests.support import parse, run_onnxruntime

X = np.random.default_rng(5).standard_normal((4, 32), np.float32)
NORM = """g (float[4,32] x) => (float[4,32] y) <float two = {2}, float zero = {0}> {
    [idle] far = Exp(x)
    [square] s = Pow(x, two)
    [mean] m = ReduceMean<axes = [1]>(s)
    [root] r = Sqrt(m)
    [divide] n = Div(x, r)
    [floor] f = Min(far, zero)
    [sum] y = Add(n, f)
}"""


def error_of(given, right):
    return np.linalg.norm(np.float64(given) - right) / np.linalg.norm(np.float64(right))


def checked(model, feeds, **options):
    """The mixed model is valid, and within the tolerance on the peer."""
    found = refonnx.precision(model, feeds, **options)
    onnx.checker.check_model(found.model, full_check=True)
    for pair in zip(
        run_onnxruntime(found.model, feeds), run_onnxruntime(model, feeds), strict=True
    ):
        assert error_of(*pair) <= options.get("tolerance", 0.01)
    return found


def test_a_tame_model_keeps_nothing_and_its_weights_are_halves():
    found = checked(block(), FEEDS)
    assert (found.keep, 1e-4 < found.error < 2e-3) == ([], True)
    assert {t.data_type for t in found.model.graph.initializer} == {TensorProto.FLOAT16}
    assert [node.op_type for node in found.model.graph.node].count("Cast") == 2
    assert refonnx.diff_models(block(), found.model, FEEDS).verdict == "match"


@pytest.mark.parametrize(
    ("to", "dtype"), [("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)]
)
def test_the_error_is_that_of_the_type(to, dtype):
    model = parse("g (float[4,32] x) => (float[4,32] y) { y = Mul(x, x) }", opset=11)
    expected = error_of(X.astype(dtype) * X.astype(dtype), X * X)
    assert refonnx.precision(model, {"x": X}, to=to).error == pytest.approx(expected, rel=1e-4)


def test_only_the_overflow_that_matters_is_kept():
    found = checked(parse(NORM, opset=17), {"x": X * 400})
    assert found.keep == ["square", "mean", "root"]
    assert found.outputs[0].plain > 0.5
    idle, square = found.layers[:2]
    assert ("overflow" in idle.hazard, idle.note, "overflow" in square.note) == (True, "", True)


def test_underflow_and_several_samples():
    model = parse(NORM, opset=17)
    found = refonnx.precision(model, [{"x": X}, {"x": X * 1e-4}])
    assert found.keep == ["square", "mean", "root"]
    assert "underflow" in found.layers[1].note


def test_cancellation():
    model = parse("""g (float[4,32] x) => (float[4,32] y) <float big = {1000}> {
        t = Tanh(x)  up = Add(t, big)  down = Sub(up, big)  y = Sin(down) }""")
    found = checked(model, {"x": X})
    assert (found.keep, found.layers[2].note) == (["up", "down"], "cancellation")


def test_a_tighter_tolerance_keeps_more():
    loose, tight = (checked(block(), FEEDS, tolerance=x) for x in (3e-4, 1e-6))
    assert 0 < len(loose.keep) < len(tight.keep)


def test_bodies_and_functions_are_converted_inside():
    model = parse(
        """g (float[4,32] x) => (float[4,32] y) <bool yes = {1}> {
            [outer] a = Abs(x)
            y = If(yes)<then_branch = t () => (float[4,32] p) { p = own.length(a) },
                        else_branch = e () => (float[4,32] q) { [unused] q = Neg(a) }> }
        <domain: "own", opset_import: ["" : 21]>
        length (v) => (w) { s = Mul(v, v)  r = Sqrt(s)  w = Neg(r) }""",
        imports='"own" : 1',
    )
    found = checked(model, {"x": X * 400})
    assert [(row.operator, row.kept) for row in found.layers] == [
        ("Abs", False), ("Mul", True), ("Sqrt", True), ("Neg", False)
    ]  # fmt: skip


def test_operands_that_must_be_float32_and_sizes_that_must_be_exact():
    model = parse("""g (float[1,1,4,32] x) => (float[1,1,8,64] y, int64 n)
        <float[4] scales = {1, 1, 2, 2}, int64 size = {99}, float two = {2}> {
        y = Resize(x, , scales)  f = Cast<to = 1>(size)  g = Add(f, two)  n = Cast<to = 7>(g) }""")
    assert checked(model, {"x": X[None, None]}).keep == ["f", "g"]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"to": "int8"}, ValueError),
        ({"tolerance": 0}, ValueError),
        ({"feeds": []}, refonnx.FeedError),
    ],
)
def test_bad_arguments(options, error):
    with pytest.raises(error, match=min(options)):
        refonnx.precision(block(), **{"feeds": FEEDS} | options)


def test_a_model_that_is_converted_already_is_refused():
    with pytest.raises(refonnx.ModelError, match="no node in float32"):
        refonnx.precision(refonnx.precision(block(), FEEDS).model, FEEDS)


def test_the_command(command, tmp_path):  # noqa: F811
    model = parse(NORM, opset=17)
    model.graph.node[1].name = "<b>square"
    onnx.save(model, "m.onnx")
    np.savez("calm.npz", x=X)
    np.savez("wild.npz", x=X * 400)
    words = "precision m.onnx -i calm.npz -i wild.npz --tolerance 2% --save out.onnx --html p.html"
    done = command(*words.split(), "--json")
    assert (done.code, done.json["keep"]) == (0, ["<b>square", "mean", "root"])
    assert error_of(*(run_onnxruntime(x, {"x": X * 400})[0] for x in ("out.onnx", model))) < 0.01
    page = (tmp_path / "p.html").read_text()
    assert ("first node to keep: &lt;b&gt;square" in page, "<b>square" in page) == (True, False)
    refused = command("precision", "m.onnx", "--save", "./m.onnx")
    assert (refused.code, onnx.load("m.onnx")) == (2, model)


def test_a_mixed_model_too_large_for_one_file(command, tmp_path, monkeypatch):  # noqa: F811
    model = parse("g (float[4,32] x) => (float[4,64] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(w := np.resize(X, (32, 64)), "w"))
    onnx.save(model, "m.onnx")
    monkeypatch.setattr(load, "LARGEST_FILLED", 1000)
    assert command("precision", "m.onnx", "--save", "out.onnx").code == 0
    assert (tmp_path / "out.onnx.data").stat().st_size == w.size * 2
    assert error_of(run_onnxruntime("out.onnx", {"x": X})[0], X @ w) < 0.01


def test_inputs_that_give_only_nan_vouch_for_nothing():
    model = parse("g (float[2] x) => (float[2] y) { y = Sqrt(x) }")
    with pytest.raises(refonnx.ExecutionError, match="'y' is all NaN"):
        refonnx.precision(model, {"x": [-1, -2]})
    assert refonnx.precision(model, [{"x": [-1, -2]}, {"x": [1, 4]}]).error == 0


def test_a_masked_element_does_not_hide_the_error_of_the_others():
    nodes = "[up] a = Add(x, c) [down] s = Sub(a, c) y = Add(s, mask)"
    stored = "<float c = {1000}, float[3] mask = {-10000, 0, 0}>"
    model = parse(f"g (float[3] x) => (float[3] y) {stored} {{ {nodes} }}")
    assert refonnx.precision(model, {"x": [0, 0.2, 0.7]}).keep == ["up", "down"]
