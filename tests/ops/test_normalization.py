"""Normalisations and losses."""

import numpy as np
import pytest

from refonnx import RefOnnxError
from tests.support import assert_agrees_with_onnxruntime, assert_same, run_node


def draw(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 2, shape).astype(np.float32)


X = draw(2, 4, 3, 2)
PARAMETERS = [draw(4, seed=seed) for seed in range(4)]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        *[("BatchNormalization", [X, *PARAMETERS], {"opset": v}) for v in (7, 9, 14, 15)],
        ("BatchNormalization", [X, *[draw(4, 3, 2)] * 4], {"opset": 7, "spatial": 0}),
        ("BatchNormalization", [draw(5), *[draw(1)] * 4], {}),
        ("BatchNormalization", [X, *PARAMETERS], {"training_mode": 1, "outputs": 3}),
        ("InstanceNormalization", [X, *PARAMETERS[:2]], {"epsilon": 0.1}),
        *[("GroupNormalization", [X, *PARAMETERS[:2]], {"num_groups": n}) for n in (1, 2, 4)],
        *[
            ("LayerNormalization", [X, *[draw(*X.shape[a:])] * 2], {"axis": a, "outputs": 3})
            for a in (0, 1, -2)
        ],
        ("RMSNormalization", [X, draw(3, 2)], {"axis": 2, "opset": 23}),
        ("MeanVarianceNormalization", [X], {}),
        ("MeanVarianceNormalization", [X], {"axes": [1, -2]}),
        *[("LpNormalization", [X - 1], {"p": p, "axis": a}) for p in (1, 2) for a in (0, -2)],
        *[("LRN", [X], {"size": size, "alpha": 0.5}) for size in (1, 3, 5, 11)],
    ],
)
def test_agrees_with_onnxruntime(op, inputs, attributes):
    assert_agrees_with_onnxruntime(op, *inputs, atol=2e-5, **attributes)


@pytest.mark.parametrize("opset", [6, 7, 9])
def test_old_batch_normalization_trains(opset):
    x, one = np.array([[1.0], [5.0]]), np.ones(1)
    options = {"epsilon": 0.0, "momentum": 0.5, "outputs": 5, "opset": opset}
    outputs = run_node("BatchNormalization", x, one, one, one, one, **options)
    assert [y.tolist() for y in outputs] == [[[0], [2]], [2], [2.5], [3], [4]]


def test_group_normalization_18_has_parameters_per_group():
    scale, bias = draw(2), draw(2, seed=1)
    old = run_node("GroupNormalization", X, scale, bias, num_groups=2, opset=18)
    assert_same(
        old, run_node("GroupNormalization", X, scale.repeat(2), bias.repeat(2), num_groups=2)
    )


@pytest.mark.parametrize("pair", [(-1e-300, 1e-300), (-1.7e308, 1.7e308), (1e16, 1e16 + 2)])
def test_standardizing_does_not_depend_on_scale_or_offset(pair):
    y = run_node("LayerNormalization", np.array(pair), np.ones(2), epsilon=0.0)
    assert_same(y, np.array([-1.0, 1.0]), rtol=1e-15)


def test_extreme_and_degenerate_rows():
    huge, ones = np.array([1.5e308, 1.5e308]), np.ones(2)
    assert_same(run_node("LayerNormalization", huge, ones), np.zeros(2))
    assert_same(run_node("RMSNormalization", huge, ones, opset=23), ones, rtol=1e-15)
    assert_same(run_node("LpNormalization", huge, p=1), ones / 2)
    assert_same(run_node("LpNormalization", np.zeros(2)), np.zeros(2))
    assert_same(run_node("MeanVarianceNormalization", np.full(3, 0.1), axes=[0]), np.zeros(3))
    lrn = run_node("LRN", np.array([[1e200]]), size=1, alpha=1.0, beta=0.5)
    assert_same(lrn, np.ones((1, 1)), rtol=1e-15)
    assert run_node("LayerNormalization", np.zeros((2, 0)), np.ones(0)).shape == (2, 0)


@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_losses_agree_with_onnxruntime(op, reduction):
    labels = np.random.default_rng(0).integers(0, 4, (2, 3, 2))
    for weights in ([], PARAMETERS[:1]):
        for ignored in ({}, {"ignore_index": 1}):
            assert_agrees_with_onnxruntime(op, X, labels, *weights, reduction=reduction, **ignored)


def test_an_ignored_sample_is_not_read():
    x = np.array([[np.nan, -np.inf], [-1, -2]])
    loss = run_node("NegativeLogLikelihoodLoss", x, np.array([-100, 1]), ignore_index=-100)
    assert_same(loss, np.float64(2))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("BatchNormalization", [X, draw(1), *PARAMETERS[1:]], {}, "scale must have shape"),
        ("BatchNormalization", [X, *PARAMETERS], {"outputs": 3}, "outputs"),
        ("GroupNormalization", [X, *PARAMETERS[:2]], {"num_groups": 3}, "cannot be split"),
        ("LayerNormalization", [draw(2), X], {}, "cannot broadcast"),
        ("LpNormalization", [X], {"p": 3}, "'p'"),
        ("LRN", [X], {"size": 0}, "must be positive"),
        ("SoftmaxCrossEntropyLoss", [draw(1, 2), np.array([-1])], {}, "label is outside"),
    ],
)
def test_refusals(op, inputs, attributes, cause):
    with pytest.raises(RefOnnxError, match=cause):
        run_node(op, *inputs, **attributes)
