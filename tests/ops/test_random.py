"""Random operators: their distributions, types and seeds. Tolerances are about five sigmas."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

from refonnx import RefOnnxError
from tests.support import assert_same, run_node

COUNT = 40_000


def test_normal():
    y = run_node("RandomNormal", shape=[COUNT], mean=3.0, scale=2.0)
    assert y.dtype == np.float32
    assert (y.mean(), y.std()) == pytest.approx((3, 2), abs=0.05)


@pytest.mark.parametrize("dtype", [bfloat16, np.float16, np.float32, np.float64])
def test_uniform_stays_in_its_range(dtype):
    y = run_node("RandomUniformLike", np.zeros(COUNT, dtype), low=1.0, high=3.0, opset=22)
    assert y.dtype == dtype
    y = y.astype(np.float64)
    assert 1 <= y.min() < y.max() < 3
    assert (y.mean(), y.var()) == pytest.approx((2, 1 / 3), abs=0.015)


@pytest.mark.parametrize("op", ["RandomNormalLike", "RandomUniformLike", "Bernoulli"])
def test_seeds(op):
    def draw(session, **attributes):
        return run_node(op, np.full(64, 0.5), options={"seed": session}, **attributes).tolist()

    assert draw(0) == draw(0) != draw(1)
    assert draw(0, seed=1.0) == draw(1, seed=1.0) != draw(0, seed=2.0)
    scalar = run_node(op, np.float64(0.5), dtype=10)
    assert (scalar.shape, scalar.dtype) == ((), np.float16)


def test_bernoulli_and_multinomial():
    chances = np.array([0, 0.25, 0.75, 0])
    flips = run_node("Bernoulli", np.tile(chances, (COUNT, 1)), dtype=9)
    assert flips.mean(0) == pytest.approx(chances, rel=0.05)
    logits = np.array([[-np.inf, 1000, 1000 + np.log(3), -np.inf]])
    picks = run_node("Multinomial", logits, sample_size=COUNT)
    assert picks.dtype == np.int32
    assert np.bincount(picks[0], minlength=4) / COUNT == pytest.approx(chances, rel=0.05)


@pytest.mark.parametrize("dtype", [np.float32, float8_e4m3fn])
def test_dropout_in_training(dtype):
    x = np.ones(COUNT, dtype)
    y, mask = run_node("Dropout", x, np.array(0.75, dtype), True, outputs=2, opset=22)
    assert mask.mean() == pytest.approx(0.25, abs=0.011)
    assert_same(y, (4.0 * mask).astype(dtype))


def test_old_dropout():
    x = np.arange(1.0, 65)
    assert_same(run_node("Dropout", x, outputs=2, opset=7), [x, np.ones(64)])
    assert_same(run_node("Dropout", x, outputs=2, opset=10), [x, np.ones(64, bool)])
    assert_same(run_node("Dropout", x, is_test=1, opset=6), x)
    assert set(run_node("Dropout", x, opset=6) / x) == {0, 2}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("RandomNormal", [], {"shape": [-1]}, "negative dimension"),
        ("RandomUniform", [], {"shape": [2**40, 2**40]}, "memory limit"),
        ("RandomNormalLike", [np.arange(2)], {}, "must be a float"),
        ("Bernoulli", [np.array([1.5])], {}, "outside"),
        ("Multinomial", [np.full((1, 2), -np.inf)], {}, "no finite maximum"),
        ("Dropout", [np.ones(2), 1.0, True], {}, "ratio must be"),
    ],
)
def test_refusals(op, inputs, attributes, cause):
    with pytest.raises(RefOnnxError, match=cause):
        run_node(op, *inputs, **attributes)
