"""Preprocessing, maps, linear models and support vector machines."""

import mpmath
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import refonnx
from tests.support import (
    assert_agrees_with_onnxruntime,
    assert_same,
    node_model,
    run_node,
    run_onnxruntime,
)

ML = {"domain": "ai.onnx.ml", "opset": 1}
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]
X = np.float32([[1, -2, 3], [0, 0, 0], [2.5, 1, -1], [-1, 4, 2]])
WORDS = np.array([["a", "b"], ["zz", "c"]], object)


def floats(count, seed=0):
    return np.random.default_rng(seed).normal(size=count).tolist()


def agrees(op, *inputs, **keywords):
    assert_agrees_with_onnxruntime(op, *inputs, atol=1e-5, **ML | keywords)


def run(op, *inputs, **keywords):
    return run_node(op, *inputs, **ML | keywords)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize("rows", [slice(None), 0])
def test_preprocessing(dtype, rows):
    x = X.astype(dtype)[rows]
    agrees("ArrayFeatureExtractor", x, np.int64([[2, 0], [0, 1]]))
    agrees("FeatureVectorizer", x, x, x, inputdimensions=[3, 2, 4])
    agrees("Scaler", x, offset=[1.0], scale=[0.3])
    agrees("Scaler", x, offset=floats(3), scale=floats(3, 1))
    for norm in ("MAX", "L1", "L2"):
        agrees("Normalizer", x, norm=norm)
    if dtype != np.int32:
        agrees("OneHotEncoder", np.abs(x), cats_int64s=[2, 0, 1])
    assert_same(run("Binarizer", x, threshold=1.0), (x > 1).astype(dtype))


def test_imputer():
    x = np.where(X == 1, np.nan, X)
    agrees("Imputer", x, imputed_value_floats=floats(3), replaced_value_float=np.nan)
    agrees("Imputer", x, imputed_value_floats=[7.0])
    agrees("Imputer", X.astype(np.int64), imputed_value_int64s=[2**60 + 1], replaced_value_int64=1)


def test_long_integers_do_not_pass_through_floats():
    x = np.int64([2**60 - 1, 2**60, 2**60 + 1])
    assert_same(run("Binarizer", x, threshold=2.0**60), np.int64([0, 0, 1]))
    assert_same(run("Scaler", x, offset=[2.0**60], scale=[2.0]), np.float32([-2, 0, 2]))
    assert_same(run("OneHotEncoder", x, cats_int64s=[2**60]), np.float32([[0], [1], [0]]))


@pytest.mark.parametrize("scale", [1e-320, 1e-200, 4e307])
def test_normalizer_stays_in_range(scale):
    x = np.array([3.0, -4.0]) * scale
    assert_same(run("Normalizer", x, norm="L2"), np.float32([0.6, -0.8]))
    assert_same(run("Normalizer", x, norm="L1"), np.float32([3 / 7, -4 / 7]))


def test_encoders():
    for x in (WORDS, np.int64([5, -1, 1, 7])):
        agrees("CategoryMapper", x, cats_strings=["a", "c"], cats_int64s=[7, 5])
        agrees("LabelEncoder", x, classes_strings=["c", "a"], default_int64=9)
    agrees("OneHotEncoder", WORDS, cats_strings=["c", "a"])
    tables = {"strings": ["a", "c"], "int64s": [1, 3], "floats": [2.5, 1.0]}
    inputs = {"strings": WORDS, "int64s": X.astype(np.int64), "floats": X}
    for opset in (2, 4):
        for keys, x in inputs.items():
            for values in tables:
                lists = {f"keys_{keys}": tables[keys], f"values_{values}": tables[values]}
                agrees("LabelEncoder", x, opset=opset, **lists)


def test_label_encoder_versions_differ_on_zero_nan_and_repeats():
    x = np.float32([0.0, -0.0, np.nan, -np.nan, 1])
    table = {"keys_floats": [0.0, np.nan, 1.0, 1.0], "values_int64s": [1, 2, 3, 4]}
    assert_same(run("LabelEncoder", x, opset=2, **table), np.int64([1, -1, 2, -1, 3]))
    assert_same(run("LabelEncoder", x, opset=4, **table), np.int64([1, 1, 2, 2, 4]))


def test_label_encoder_of_a_scalar_with_tensors():
    table = {"keys_tensor": np.int16([3]), "values_tensor": np.float64([0.1])}
    table = {name: numpy_helper.from_array(value) for name, value in table.items()}
    assert_same(run("LabelEncoder", np.int16(3), opset=4, **table), np.float64(0.1))
    assert_same(run("LabelEncoder", np.int16(4), opset=4, **table), np.float64(-0.0))


def map_model(op, key, value, **attributes):
    model, _ = node_model(op, X, **ML, **attributes)
    item = helper.make_tensor_type_proto(value, [])
    model.graph.input[0].type.CopyFrom(helper.make_map_type_proto(key, item))
    return model


@pytest.mark.parametrize("cast_to", ["TO_FLOAT", "TO_INT64"])
@pytest.mark.parametrize("form", ["DENSE", "SPARSE"])
def test_cast_map(cast_to, form):
    attributes = {"cast_to": cast_to, "map_form": form, "max_map": 5}
    model = map_model("CastMap", TensorProto.INT64, TensorProto.FLOAT, **attributes)
    feeds = {"x0": {3: -1.5, 0: 2.0, 1: 7.25}}
    assert_same(refonnx.run(model, feeds), run_onnxruntime(model, feeds))


def test_cast_map_of_strings():
    model = map_model("CastMap", TensorProto.INT64, TensorProto.STRING, cast_to="TO_INT64")
    (y,) = refonnx.run(model, {"x0": {2: str(2**60 + 1), -1: "-4"}})
    assert_same(y, np.int64([[-4, 2**60 + 1]]))
    model = map_model("CastMap", TensorProto.INT64, TensorProto.FLOAT, cast_to="TO_STRING")
    assert refonnx.run(model, {"x0": {0: 1.5}})[0].tolist() == [["1.5"]]


def test_dict_vectorizer():
    vocabulary = {"string_vocabulary": ["a", "c", "b", "z"]}
    model = map_model("DictVectorizer", TensorProto.STRING, TensorProto.INT64, **vocabulary)
    assert_same(refonnx.run(model, {"x0": {"c": 8, "a": 4}})[0], np.int64([[4, 8, 0, 0]]))
    assert_same(refonnx.run(model, {"x0": {}})[0], np.int64([[0, 0, 0, 0]]))
    with pytest.raises(refonnx.ExecutionError, match="not in the vocabulary"):
        refonnx.run(model, {"x0": {"q": 1}})
    model = map_model("DictVectorizer", TensorProto.INT64, TensorProto.STRING, **vocabulary)
    with pytest.raises(refonnx.ExecutionError, match="keys must be of type string"):
        refonnx.run(model, {"x0": {1: "a"}})
    model.graph.node[0].attribute[0].CopyFrom(helper.make_attribute("int64_vocabulary", [2, 1]))
    assert refonnx.run(model, {"x0": {1: "a"}})[0].tolist() == [["", "a"]]


@pytest.mark.parametrize("x", [X, X[0], X[:0]])
def test_zip_map(x):
    for keys in ({"classlabels_int64s": [5, 1, 2]}, {"classlabels_strings": ["b", "a", "c"]}):
        model, feeds = node_model("ZipMap", x, **ML, **keys)
        assert list(refonnx.run(model, feeds)) == run_onnxruntime(model, feeds)


@pytest.mark.parametrize("post_transform", TRANSFORMS)
@pytest.mark.parametrize("x", [X, X[0]])
def test_linear(post_transform, x):
    model = {"coefficients": floats(9), "intercepts": [0.0, 1.0, -2.0]}
    model["post_transform"] = post_transform
    agrees("LinearRegressor", x, targets=3, **model)
    agrees("LinearClassifier", x, outputs=2, classlabels_strings=["a", "b", "c"], **model)


def test_linear_classifier_with_one_score_for_two_classes():
    model = {"coefficients": floats(3), "intercepts": [0.25], "classlabels_strings": ["a", "b"]}
    agrees("LinearClassifier", X, outputs=2, **model)


@pytest.mark.parametrize("post_transform", ["LOGISTIC", "PROBIT"])
def test_transforms_keep_their_tails(post_transform):
    with mpmath.workdps(60):
        if post_transform == "LOGISTIC":
            x = np.float32([-100, -20, 0.5, 30])
            expected = [1 / (1 + mpmath.exp(-float(v))) for v in x]
        else:
            x = np.float32([0, 1e-30, 0.01, 0.5, 0.5000001, 0.9999999, 1])
            expected = [mpmath.sqrt(2) * mpmath.erfinv(2 * mpmath.mpf(float(p)) - 1) for p in x]
    y = run("LinearRegressor", x[:, None], coefficients=[1.0], post_transform=post_transform)
    assert_same(y, np.float32(expected)[:, None])


def svm(classes, kernel):
    counts = [2, 1, 3, 2][:classes]
    return {
        "classlabels_ints": [7, 3, 5, 1][:classes],
        "vectors_per_class": counts,
        "support_vectors": floats(3 * sum(counts)),
        "coefficients": floats((classes - 1) * sum(counts), 1),
        "rho": floats(classes * (classes - 1) // 2, 2),
        "kernel_type": kernel,
        "kernel_params": [0.25, 0.5, 3.0],
        "outputs": 2,
    }


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("classes", [2, 3, 4])
def test_svm_classifier(classes, kernel):
    model = svm(classes, kernel)
    for post_transform in TRANSFORMS if classes > 2 else ["NONE"]:
        agrees("SVMClassifier", X, post_transform=post_transform, **model)
    pairs = len(model["rho"])
    agrees("SVMClassifier", X, prob_a=floats(pairs, 3), prob_b=floats(pairs, 4), **model)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("one_class", [0, 1])
def test_svm_regressor(kernel, one_class):
    model = {"kernel_type": kernel, "kernel_params": [0.25, 0.5, 2.0], "one_class": one_class}
    model |= {"rho": [0.3], "coefficients": floats(3, 1)}
    agrees("SVMRegressor", X, n_supports=3, support_vectors=floats(9), **model)
    agrees("SVMRegressor", X, **model)


def test_svm_classifier_without_support_vectors():
    model = {"coefficients": floats(9), "rho": [0.5], "kernel_params": [0.0] * 3}
    agrees("SVMClassifier", X, outputs=2, classlabels_ints=[4, 5, 6], **model)


def test_rbf_kernel_far_from_the_origin():
    model = {"n_supports": 1, "support_vectors": [2.0**40], "coefficients": [1.0], "rho": [0.0]}
    x = np.array([2.0**40 + 1])
    y = run("SVMRegressor", x, kernel_type="RBF", kernel_params=[1.0, 0, 0], **model)
    assert_same(y, np.float32([[np.exp(-1)]]))


def test_empty_batch():
    labels, scores = run("SVMClassifier", X[:0], prob_a=[1.0], prob_b=[1.0], **svm(2, "RBF"))
    assert_same([labels, scores], [np.int64([]), np.empty((0, 2), np.float32)])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("ArrayFeatureExtractor", [X, np.int64([-1])], {}, "out of range"),
        ("FeatureVectorizer", [X, X[:1]], {}, "number of rows"),
        ("FeatureVectorizer", [X], {"inputdimensions": [2**62]}, "memory limit"),
        ("Imputer", [X], {"imputed_value_int64s": [1]}, "do not fit"),
        ("Imputer", [np.int32([0])], {"imputed_value_int64s": [2**40]}, "do not fit"),
        ("Scaler", [X], {"offset": [1.0, 2.0], "scale": [1.0, 2.0]}, "have length 2"),
        ("OneHotEncoder", [X], {"cats_int64s": [1], "zeros": 0}, "is unknown"),
        ("OneHotEncoder", [WORDS], {"cats_int64s": [1]}, "categories are int64"),
        ("LabelEncoder", [X], {"keys_int64s": [1], "values_int64s": [1], "opset": 4}, "keys are"),
        ("ZipMap", [X], {"classlabels_int64s": [1]}, "3 columns"),
        ("ZipMap", [X], {}, "exactly one of"),
        ("LinearRegressor", [X], {"coefficients": [1.0]}, "coefficients has length 1"),
        ("SVMClassifier", [X], svm(3, "RBF") | {"rho": [1.0]}, "rho has length 1"),
    ],
)
def test_refusals(op, inputs, attributes, cause):
    with pytest.raises(refonnx.RefOnnxError, match=cause):
        run(op, *inputs, **attributes)
