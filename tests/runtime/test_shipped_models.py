"""Models that break a rule and that onnxruntime runs: we warn, and give its answer."""

import numpy as np
import pytest
from onnxruntime.datasets import get_example

import refonnx
from tests.support import assert_same, parse, run_onnxruntime

FEEDS = {"x": np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4) - 3}
GAIN = "float[4] s = {1, 2, 3, 4}"


def model_of(body, opset=17, constants="", result="float", imports=""):
    head = f"g (float[1, 1, 4, 4] x) => ({result}[?, ?, ?, ?] y)"
    return parse(f"{head} {constants and f'<{constants}>'} {{ {body} }}", opset, imports)


def without_default_import(model):
    del model.opset_import[0]
    return model


TOLERATED = {
    "domain 'com.microsoft'": model_of("y = com.microsoft.Gelu(x)"),
    "domain 'ai.onnx.ml'": model_of("y = ai.onnx.ml.Binarizer(x)"),
    "domain 'ai.onnx'": without_default_import(
        model_of("y = Softmax(x)", imports='"com.microsoft" : 1')
    ),
    "no attribute 'note'": model_of("y = LayerNormalization<note = 1>(x, s)", 17, GAIN),
    "no attribute 'n'": model_of("y = SimplifiedLayerNormalization<n = 1>(x, s)", 17, GAIN),
    "'stash_type' is 0": model_of("y = RMSNormalization<stash_type = 0>(x, s)", 23, GAIN),
    "exists only from opset 17": model_of(
        "h = Cast<to = 10>(x) y = LayerNormalization(h, s)", 12, GAIN
    ),
    "ThresholdedRelu": model_of("y = ThresholdedRelu<alpha = 2.0>(x)", 7),
    "along axis 1": model_of(
        "t = Transpose<perm = [0, 2, 1, 3]>(x) q = QuantizeLinear(t, s) y = DequantizeLinear(q, s)",
        10,
        GAIN,
    ),
    "'wrap' needs opset 19": model_of(
        'y = Pad<mode = "wrap", pads = [0, 0, 1, 2, 0, 0, 1, 0]>(x)', 10
    ),
    "half_pixel_symmetric": model_of(
        'y = Resize<coordinate_transformation_mode = "half_pixel_symmetric">(x, "", p)',
        13,
        "float[4] p = {1, 1, 1.3, 2}",
    ),
    "says the same": model_of(
        'y = MaxPool<auto_pad = "SAME_UPPER", kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)'
    ),
    "same value": model_of("y = Mul(x, s)", 17, f"{GAIN}, {GAIN}"),
    "Constant-11": model_of("w = Constant<value_float = 2.0>() y = Mul(x, w)", 11),
    "Constant-1 ": model_of("w = Constant<value = int64[4] {1, 1, 2, 8}>() y = Reshape(x, w)", 7),
    "read as 'value'": model_of("w = Constant<weight = float {2}>() y = Mul(x, w)"),
}


@pytest.mark.parametrize("cause", TOLERATED)
def test_a_violation_warns_every_session_and_is_an_error_under_strict(cause):
    model = TOLERATED[cause]
    for _ in range(2):
        with pytest.warns(refonnx.ModelWarning, match=cause):
            outputs = refonnx.run(model, FEEDS)
    assert_same(outputs, run_onnxruntime(model, FEEDS), rtol=1e-5, atol=1e-6)
    with pytest.raises(refonnx.ModelError, match=cause):
        refonnx.run(model, FEEDS, strict=True)


@pytest.mark.parametrize(
    ("cause", "model"),
    [
        ("no opset for domain 'acme'", model_of("y = acme.Relu(x)")),
        ("no attribute 'note'", model_of("y = Relu<note = 1>(x)")),
        ("more than once", model_of("y = Mul(x, s)", 17, f"{GAIN}, {GAIN.replace('1', '5')}")),
        (
            "together with auto_pad",
            model_of(
                'y = MaxPool<auto_pad = "VALID", kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)'
            ),
        ),
    ],
)
def test_what_leaves_the_meaning_in_doubt_is_refused(cause, model):
    with pytest.raises(refonnx.RefOnnxError, match=cause):
        refonnx.run(model, FEEDS)


def test_onnxruntimes_iris_example_runs():
    path, feeds = get_example("logreg_iris.onnx"), {"float_input": FEEDS["x"][0, 0, :3, :2]}
    with pytest.warns(refonnx.ModelWarning, match="only the first 6"):
        labels, maps = refonnx.run(path, feeds)
    expected = run_onnxruntime(path, feeds)
    assert_same(labels, expected[0])
    assert maps == [pytest.approx(row, abs=1e-6) for row in expected[1]]


@pytest.mark.parametrize("imports", ["", '"com.microsoft.nchwc" : 1'])
@pytest.mark.parametrize("before", ["t = Neg(x)", "t = Unheard(x)"])
def test_the_layout_of_one_machine_is_refused_with_the_way_out(before, imports):
    model = model_of(f"{before} y = com.microsoft.nchwc.ReorderInput(t)", imports=imports)
    with pytest.raises(refonnx.UnsupportedError, match="`extended`"):
        refonnx.Session(model)
