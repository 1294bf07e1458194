"""What can be tested about the official cases that are expected to fail."""

import warnings

import mpmath
import numpy as np
import pytest
from onnx.backend.test.loader import load_model_tests

import refonnx
from tests import official_exceptions as exceptions
from tests.support import assert_same, run_onnxruntime


@pytest.fixture(scope="module")
def official():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = {case.name: case for case in load_model_tests(kind="node")}

    def load(name):
        model = cases[name].model
        inputs, expected = cases[name].data_sets[0]
        feeds = {info.name: x for info, x in zip(model.graph.input, inputs, strict=True)}
        return model, feeds, expected

    return load


def with_length(model, length):
    """The same nodes on vectors of another length."""
    model = type(model).FromString(model.SerializeToString())
    for shape in (
        info.type.tensor_type.shape for info in (*model.graph.input, *model.graph.output)
    ):
        if shape.dim:
            del shape.dim[1:]
            shape.dim[0].dim_value = length
    return model


@pytest.mark.parametrize("name", exceptions.BERNOULLI)
def test_bernoulli_has_its_distribution(official, name):
    model, feeds, (expected,) = official(name)
    x = np.full(40_000, 0.25, feeds["x"].dtype)
    (y,) = refonnx.run(with_length(model, x.size), {"x": x})
    # A function body that draws 1 where uniform > p would be the opposite of the operator's text.
    opposite = any(node.op_type == "Greater" for node in model.graph.node)
    assert (y.dtype, set(y.tolist())) == (expected.dtype, {0, 1})
    assert abs(y.mean() - (0.75 if opposite else 0.25)) < 0.01


@pytest.mark.parametrize("name", exceptions.DROPOUT)
def test_dropout_has_its_distribution(official, name):
    model, feeds, _ = official(name)
    x, ratio = np.full(40_000, 3, np.float32), float(feeds["r"])
    y, *mask = refonnx.run(with_length(model, x.size), feeds | {"x": x})
    assert set(y.tolist()) == {0, 3 / (1 - ratio)}
    assert abs((y == 0).mean() - ratio) < 0.01
    assert_same(mask, [y != 0] * (len(model.graph.output) - 1))


@pytest.mark.parametrize("name", exceptions.LOG_SOFTMAX)
def test_expanded_log_softmax_cancels_in_its_own_type(official, name):
    model, feeds, (expected,) = official(name)
    tiny = np.abs(expected) < 1
    assert np.all(1 - expected[tiny] == 1)
    assert_same(refonnx.run(model, feeds)[0], np.where(tiny, 0, expected), rtol=1e-3)
    if expected.dtype != np.float64:
        (wide,) = refonnx.run(model, feeds, precision="float64")
        assert_same(wide.astype(expected.dtype), expected, rtol=1e-3)


def test_expanded_attention_passes_without_rounding_between_nodes(official):
    model, feeds, (expected,) = official(exceptions.ATTENTION)
    (wide,) = refonnx.run(model, feeds, precision="float64")
    assert_same(wide, expected.astype(np.float64), rtol=1e-3, atol=1e-7)
    assert np.sum(~np.isclose(refonnx.run(model, feeds)[0], expected, 1e-3, 1e-7)) == 2


@pytest.mark.parametrize("name", exceptions.DFT)
def test_inverse_dft_equals_the_exact_sum(official, name):
    model, feeds, (expected,) = official(name)
    signal = feeds["x"][0, :, :, 0].tolist()
    assert not feeds["x"][..., 1].any()

    def term(k, n, column):
        return signal[n][column] * mpmath.expjpi(mpmath.mpf(2 * k * n) / 10) / 10

    bins = [[sum(term(k, n, c) for n in range(10)) for c in range(10)] for k in range(10)]
    exact = np.complex64([bins])[..., None].view(np.float32)
    assert_same(refonnx.run(model, feeds)[0], exact, rtol=1e-7, atol=1e-13)
    assert not np.allclose(exact, expected, rtol=1e-3, atol=1e-7)


def test_average_pool_differs_only_where_the_window_overhangs(official):
    model, feeds, (expected,) = official(exceptions.POOL)
    (y,) = refonnx.run(model, feeds)
    assert_same(y, run_onnxruntime(model, feeds)[0], atol=1e-6)
    # The last window on each axis has 4 of its 5 taps inside, and the model declares no pads.
    inside = np.float32([1] * 8 + [4 / 5])
    assert_same(y * np.einsum("i,j,k", inside, inside, inside), expected, atol=1e-6)
