"""Harmless violations give one warning, and are errors under `strict=True`."""

import warnings

import numpy as np
import pytest
from onnx import TensorProto, helper

import refonnx
from refonnx import ModelError, ModelWarning, UnsupportedError
from tests.support import assert_same, parse

X = np.array([[1, 3], [-2, 2]], np.float32)
HEAD = "g (float[2, 2] x) => (float[2, 2] y)"
TWICE = "{ t = Neg(x) u = Neg(t) y = Neg(u) }"


def in_branch(body, declared=""):
    return f"""{HEAD} {{ c = Constant<value = bool {{1}}>() y = If(c) <
        then_branch = a () => (float[2, 2] r) {declared} {{ {body} }},
        else_branch = b () => (float[2, 2] s) {{ s = Neg(x) }} > }}"""


def in_function(body, opset=21, imports=""):
    function = f'<domain: "f", opset_import: ["" : {opset}{imports}]> F (x) => (y) {{ {body} }}'
    return parse(f"{HEAD} {{ y = f.F(x) }} {function}", opset, '"f" : 1')


def with_axes(node, constants="", opset=21):
    """`node` reads x as `t`, of shape [1, 2, 2]."""
    shapes = "int64[3] deep = {1, 2, 2}, int64[2] flat = {2, 2}" + (constants and ", " + constants)
    return parse(
        f"{HEAD} <{shapes}> {{ t = Reshape(x, deep) v = {node} y = Reshape(v, flat) }}", opset
    )


def edited(graph, edit):
    model = parse(graph)
    edit(model)
    return model


def spell_out(*protos):
    for proto in protos:
        proto.domain = "ai.onnx"


def without_shape(model):
    model.graph.output[0].type.tensor_type.ClearField("shape")


def with_dangling_info(model):
    model.graph.value_info.append(helper.make_tensor_value_info("gone", TensorProto.FLOAT, [1]))


NORMALIZE = "w = Constant<value = float[2] {1, 1}>() y = LayerNormalization<epsilon = 0.0>(x, w)"
SIGNS = np.array([[-1, 1], [-1, 1]], np.float32)
SPECTRUM = np.array([[[[4, 0], [-2, 0]]], [[[0, 0], [-4, 0]]]], np.float32)
STFT = "g (float[2, 2] x) => (float[2, 1, 2, 2] y) <int64 n = {2}>"
TOLERATED = {
    "auto_pad": (with_axes('MaxPool<kernel_shape = [1], auto_pad = "">(t)'), X),
    "read as .'Relu'": (
        with_axes(
            'RNN<activations = ["relu"]>(t, w, r)',
            "float[1, 2, 2] w = {1, 0, 0, 1}, float[1, 2, 2] r = {0, 0, 0, 0}",
        ),
        np.maximum(X, 0),
    ),
    "tf_half_pixel_for_nn": (
        with_axes(
            'Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn">(t, "", s)',
            "float[3] s = {1, 1, 1}",
        ),
        X,
    ),
    "needs opset 18": (
        with_axes(
            'ScatterElements<reduction = "max">(t, i, u)',
            "int64[1, 1, 1] i = {0}, float[1, 1, 1] u = {-9}",
            opset=16,
        ),
        X,
    ),
    "LayerNormalization": (parse(f"{HEAD} {{ {NORMALIZE} }}", 11), SIGNS),
    "LayerNormalization is used": (in_function(NORMALIZE, 11), SIGNS),
    "rank 2": (parse(f'{STFT} {{ y = STFT(x, n, "", n) }}'), SPECTRUM),
    "STFT": (parse(f'{STFT} {{ t = Identity(x) y = STFT(t, n, "", n) }}'), SPECTRUM),
    "order": (parse(f"{HEAD} {{ y = Neg(u) u = Neg(t) t = Neg(x) }}"), -X),
    "topological": (parse(in_branch("r = Neg(t) t = Identity(x)")), -X),
    "not in topological": (in_function("y = Neg(t) t = Identity(x)"), -X),
    "declared int64": (parse(f"{HEAD} <int64[2, 2] t, int64[2, 2] u> {TWICE}"), -X),
    r"declared \[7\]": (parse(f"{HEAD} <float[7] t, float[8] u> {TWICE}"), -X),
    "stale value_info": (parse(in_branch("t = Neg(x) r = Identity(t)", "<float[9] t>")), -X),
    "no value 'gone'": (edited(HEAD + TWICE, with_dangling_info), -X),
    "stale output shape": (parse(f"g (float[2, 2] x) => (float[1, 2] y) {TWICE}"), -X),
    "dim_value -1": (parse(f"g (float[-1, 2] x) => (float[-1, -1] y) {TWICE}"), -X),
    "no shape": (edited(HEAD + TWICE, without_shape), -X),
    "ai.onnx": (edited(HEAD + TWICE, lambda model: spell_out(*model.graph.node)), -X),
    "spelled": (edited(HEAD + TWICE, lambda model: spell_out(*model.opset_import)), -X),
    "com.acme": (parse(HEAD + TWICE, imports='"com.acme" : 1, "org.other" : 3'), -X),
    "com.acme.*order": (
        parse(f"{HEAD} <float[7] t> {{ y = Neg(t) t = Identity(x) }}", imports='"com.acme" : 1'),
        -X,
    ),
}


@pytest.mark.parametrize("cause", TOLERATED)
def test_a_violation_warns_once_at_the_callers_line(cause):
    model, expected = TOLERATED[cause]
    with pytest.warns(ModelWarning, match=cause) as caught:
        session = refonnx.Session(model)
        for _ in range(2):
            assert_same(session.run({"x": X})[0], expected)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("cause", TOLERATED)
def test_a_violation_is_an_error_under_strict(cause):
    with pytest.raises(ModelError, match=cause):
        refonnx.run(TOLERATED[cause][0], {"x": X}, strict=True)


def test_a_warning_made_an_error_is_not_wrapped():
    with warnings.catch_warnings(), pytest.raises(ModelWarning):
        warnings.simplefilter("error")
        refonnx.run(TOLERATED["STFT"][0], {"x": X})


@pytest.mark.parametrize(
    "model",
    [
        parse(f"{HEAD} <float[2, N] t, float[?, 2] u> {TWICE}", imports='"ai.onnx.ml" : 1'),
        parse(HEAD + TWICE, imports='"com.microsoft" : 1'),
        parse(in_branch("r = Neg(x)")),
        in_function("y = Neg(x)"),
    ],
)
def test_a_valid_model_passes_strict(model):
    assert_same(refonnx.run(model, {"x": X}, strict=True)[0], -X)


def test_a_negative_size_reads_as_unknown():
    with pytest.warns(ModelWarning):
        assert refonnx.Session(TOLERATED["dim_value -1"][0]).inputs[0].shape == (None, 2)


def test_one_dimension_name_with_two_sizes():
    model = parse("g (float[N] a, float[N] b) => (float[?] y) { y = Add(a, b) }")
    feeds = {"a": [1], "b": [1, 2]}
    with pytest.warns(ModelWarning, match="'N' has size 1 in feed 'a', but size 2 in feed 'b'"):
        assert refonnx.run(model, feeds)[0].tolist() == [2, 3]
    with pytest.raises(ModelError, match="dimension 'N'"):
        refonnx.run(model, feeds, strict=True)


def test_all_unknown_operators_are_named_in_the_first_line():
    function = '<domain: "f", opset_import: ["" : 21]> F (x) => (y) { y = Third(x) }'
    graph = in_branch("t = Second(x) r = f.F(t)").replace("{ c =", "{ z = acme.First(x) c =")
    with pytest.raises(UnsupportedError) as caught:
        refonnx.Session(parse(graph + function, imports='"f" : 1, "acme" : 1'))
    assert str(caught.value) == "unknown operators acme.First, Second, Third"
