"""What fuzzing TVM and OpenVINO showed to be wrong in the way that they were judged."""

import importlib.util

import numpy as np
import pytest

import refonnx
from tests.support import parse

X = np.float32([1, 2, 3])


def verdict_of(backend, graph, opset=21, **feeds):
    if importlib.util.find_spec(backend) is None:
        pytest.skip(f"{backend} is not installed")
    return refonnx.diff(parse(graph, opset=opset), feeds, backend=backend).verdict


@pytest.mark.parametrize(
    "graph",
    [
        "(float[1] y) <int64[1] k = {1}> { y, i = TopK <sorted = 0> (x, k) }",
        "(float[3] y) { p = Cast <to = 11> (x) y = Pow(x, p) }",
        "(float[3, 4] y) <int64 d = {4}, float[2] v = {0, 1}> { y = OneHot(x, d, v) }",
        "(int64[1] y) { n = Cast <to = 7> (x) y = ReduceLogSumExp(n) }",
    ],
)
def test_a_limit_that_tvm_states_is_unsupported(graph):
    assert verdict_of("tvm", f"g (float[3] x) => {graph}", x=X) == "unsupported"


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


@pytest.mark.parametrize(
    "operator, opset, conventions",
    [
        ("MaxPool", 21, ("pool-last-window",)),
        ("LpPool", 22, ("pool-last-window",)),
        ("MaxPool", 22, ()),
    ],
)
def test_an_extra_window_names_a_convention_where_the_text_is_silent(operator, opset, conventions):
    model = parse(
        f"""g (float[1, 1, 2] x) => (float[1, 1, ?] y)
        {{ y = {operator} <kernel_shape=[2], strides=[2], pads=[0, 1], ceil_mode=1> (x) }}""",
        opset=opset,
    )
    x = np.ones((1, 1, 2), np.float32)
    report = refonnx.compare(model, {"x": x}, [x])
    assert (report.verdict, report.conventions) == ("mismatch", conventions)


@pytest.mark.parametrize("x, verdict", [(np.inf, "inconclusive"), (1.0, "mismatch")])
def test_infinity_may_meet_the_gaps_of_a_dilated_transposed_kernel(x, verdict):
    model = parse(
        """g (float[1, 1, 1] x) => (float[1, 1, 3] y) <float[1, 1, 2] w = {1, 1}>
        { y = ConvTranspose <dilations = [2]> (x, w) }"""
    )
    filled = np.float32([[[x, np.nan, x]]])
    assert refonnx.compare(model, {"x": np.float32([[[x]]])}, [filled]).verdict == verdict


@pytest.mark.parametrize(
    "attributes, slope, verdict",
    [
        ("", 0.01, "match"),
        ("", float(np.float32(0.01)), "match"),
        ("", 0.01000001, "mismatch"),
        ("<alpha = 0.01>", 0.01, "mismatch"),
    ],
)
def test_a_default_may_be_the_decimal_that_the_text_writes(attributes, slope, verdict):
    model = parse(f"g (double[3] x) => (double[3] y) {{ y = LeakyRelu {attributes} (x) }}")
    x = -X.astype(np.float64)
    assert refonnx.compare(model, {"x": x}, [x * slope]).verdict == verdict


@pytest.mark.parametrize(
    "graph",
    [
        """(uint64[6] y) <int64[1] s = {6}> { n = Cast <to = 13> (x) y = Resize(n, "", "", s) }""",
        """(float[1, 1, 3, 1, 1] y)
        <int64[3] s = {1, 1, 3}, int64[3] image = {3, 1, 1}, int64[3] block = {1, 1, 1}>
        { c = Reshape(x, s) y = Col2Im <strides = [1, 1, 1]> (c, image, block) }""",
        """(float[3, 1, 1, 1] y) <int64[3] s = {3, 1, 1}, float[1, 1, 1] w = {1}>
        { c = Reshape(x, s) y = RNN <hidden_size = 1, activations = ["Softsign"]> (c, w, w) }""",
    ],
)
def test_a_limit_that_openvino_states_is_unsupported(graph):
    assert verdict_of("openvino", f"g (float[3] x) => {graph}", x=X) == "unsupported"


@pytest.mark.parametrize(
    "opset, low, verdict", [(12, 2, "inconclusive"), (12, 0, "error"), (13, 2, "error")]
)
def test_crossed_bounds_may_be_refused_until_the_text_settles_them(opset, low, verdict):
    def refuses(model, feeds):
        raise ValueError("min must not be above max")

    model = parse(
        f"g (float[3] x) => (float[3] y) <float a = {{{low}}}, float b = {{1}}>"
        "{ y = Clip(x, a, b) }",
        opset=opset,
    )
    assert refonnx.diff(model, {"x": X}, backend=refuses).verdict == verdict


def test_softplus_may_cancel_two_terms_of_the_size_of_x():
    model = parse("g (float[200] x) => (float[200] y) { y = Softplus(x) }")
    x = np.linspace(-20, 0, 200, dtype=np.float32)
    y = x + np.log(1 + np.exp(-x))
    assert refonnx.compare(model, {"x": x}, [y]).verdict == "match"
    assert refonnx.compare(model, {"x": x}, [y + np.float32(1e-5)]).verdict == "mismatch"
