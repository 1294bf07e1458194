"""Backends that run in the caller's process, and the strings that name the others."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from onnx.backend.test.runner import BackendIsNotSupposedToImplementIt
from onnx.helper import make_sparse_tensor
from onnx.numpy_helper import from_array

import refonnx
from refonnx.backends import open_backend
from refonnx.backends.spec import format_spec, parse_spec
from refonnx.compat import Backend
from tests.backends import unruly
from tests.support import assert_same, parse

MODEL = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
X = np.float32([1, 2])


def run(backend, **keywords):
    return open_backend(backend, **keywords).run(MODEL, {"x": X})


@pytest.mark.parametrize("wrap", [lambda y: y, lambda y: [y], lambda y: (y,), lambda y: {"y": y}])
def test_a_callable_returns_its_outputs_in_any_form(wrap):
    (y,) = run(lambda model, feeds: wrap(-feeds["x"])).outputs
    assert_same(y, -X)


def test_a_dict_is_put_in_the_graphs_order():
    model = parse("g (float[2] x) => (float[2] a, float[2] b) { a = Neg(x) b = Abs(x) }")
    a, b = open_backend(lambda m, f: {"b": X, "extra": 0, "a": -X}).run(model, {"x": X}).outputs
    assert_same(a, -X)
    assert_same(b, X)


@pytest.mark.parametrize(
    "returned, expected",
    [
        (np.float64([1, 2]), np.float64([1, 2])),
        (np.float32(1), np.array(1, np.float32)),
        ([1.0, 2.0], X),
        ([0.1, 2.0], np.float64([0.1, 2])),
        (np.array([b"a"]), np.array(["a"], object)),
    ],
)
def test_a_wrong_type_or_shape_is_not_hidden(returned, expected):
    assert_same(run(lambda model, feeds: [returned]).outputs[0], expected)


@pytest.mark.parametrize(
    "returned, cause",
    [(None, "None"), ([X, X], "2 came back"), ({"z": X}, "'y'"), ([object()], "object")],
)
def test_what_is_not_the_outputs_is_an_error(returned, cause):
    outcome = run(lambda model, feeds: returned)
    assert outcome.status == "error" and cause in outcome.message


@pytest.mark.parametrize(
    "kind, status",
    [
        (NotImplementedError, "unsupported"),
        (BackendIsNotSupposedToImplementIt, "unsupported"),
        (refonnx.UnsupportedError, "unsupported"),
        (ValueError, "error"),
        (SystemExit, "error"),
    ],
)
def test_exceptions_become_outcomes(kind, status):
    def backend(model, feeds):
        raise kind("why")

    outcome = run(backend)
    assert (outcome.status, outcome.message) == (status, f"{kind.__name__}: why")


def test_a_backend_shares_nothing_with_its_caller():
    buffer = X.copy()

    def vandal(model, feeds):
        model.graph.ClearField("node")
        feeds["x"][:] = 0
        return buffer

    (y,) = run(vandal).outputs
    buffer[:] = 9
    assert len(MODEL.graph.node) == 1 and X.tolist() == y.tolist() == [1, 2]


@pytest.mark.parametrize("backend", [unruly.Doubler, unruly.Doubler(), unruly])
def test_an_onnx_backend_is_a_class_an_instance_or_a_module(backend):
    assert_same(run(backend).outputs[0], 2 * X)


def test_an_onnx_backend_gets_a_feed_that_overrides_a_default():
    model = parse("g (float[2] k = {5, 5}, float[2] x) => (float[2] y) { y = Sub(x, k) }")
    assert_same(open_backend(Backend).run(model, {"x": X, "k": 3 * X}).outputs[0], -2 * X)


def test_source_imports_what_can_be_imported():
    assert open_backend(lambda model, feeds: []).standalone_source() is None
    names = {}
    exec(open_backend(unruly.scale, options={"by": 3}).standalone_source(), names)
    assert_same(names["run"](MODEL, {"x": X})[0], 3 * X)


def test_a_runner_passes_through():
    runner = open_backend(unruly.scale)
    assert open_backend(runner) is runner and runner.spec is None
    assert_same(run(pickle.loads(pickle.dumps(runner))).outputs[0], X)


@pytest.mark.parametrize(
    "backend, keywords, cause",
    [
        (7, {}, "not a backend"),
        (lambda feeds: [], {}, r"cannot be called with \(model, feeds\)"),
        (unruly.scale, {"options": {"bye": 2}}, "did you mean 'by'"),
        ("onnxruntme", {}, "did you mean 'onnxruntime'"),
        ("tvm[target", {}, "cannot read"),
        ("tvm[llvm]", {}, "cannot read"),
        ("tvm", {"options": {"target": object()}}, "JSON"),
        ("tvm", {"timeout": 0}, "positive"),
        ("__main__:run", {}, "pass the object"),
    ],
)
def test_bad_usage_raises(backend, keywords, cause):
    with pytest.raises(refonnx.RefOnnxError, match=cause):
        open_backend(backend, **keywords)


@pytest.mark.parametrize(
    "value", ["none", "1", "true", "False", "a,b]", "", 2, 0.5, None, [1, "x"]]
)
def test_options_survive_the_string(value):
    options = {"a": value, "b": "3d"}
    assert parse_spec(format_spec("m:f", options)) == ("m:f", options)


def test_a_feed_replaces_a_sparse_default():
    model = parse("g (float[2] x, float[2] v, float[2] w) => (float[2] y) { y = Sum(x, v, w) }")
    for name in "vw":
        parts = from_array(np.float32([5]), name), from_array(np.int64([0]))
        model.graph.sparse_initializer.append(make_sparse_tensor(*parts, [2]))
    (y,) = open_backend(Backend).run(model, {"x": X, "v": X}).outputs
    assert_same(y, np.float32([7, 4]))


def test_a_prepare_without_a_signature_is_not_blamed():
    class Compiled:
        @property
        def __signature__(self):
            raise ValueError("no signature found for builtin")

        def __call__(self, model):
            return Backend.prepare(model)

    assert run(SimpleNamespace(prepare=Compiled())).status == "ok"
