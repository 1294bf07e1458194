"""Activations, and the functions that are made of the same loops."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refonnx
from tests.native.harness import (
    FLOATS,
    NARROW,
    SOME_SPECIAL,
    assert_exact,
    assert_rounded,
    broadcasting,
    seeded,
    shapes,
    tensors,
)
from tests.support import assert_same, parse

few = settings(seeded, max_examples=8)
CONTRIB = {"domain": "com.microsoft", "opset": 1}
ATTRIBUTES = {
    **dict.fromkeys(("Sin", "Cos", "Asin", "Acos", "Atan", "Mish", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "ThresholdedRelu", "Elu", "Swish", "Celu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}
# These are computed as in numpy, so there is no approximation to check on all inputs.
SAME_BITS = ("LeakyRelu", "ThresholdedRelu", "Softsign", "HardSwish", "HardSigmoid")


@pytest.mark.parametrize("op", ATTRIBUTES)
@few
@given(
    st.data(), shapes(), st.sampled_from([1e-37, 0.01, 0.5, 3.0, 1e30]), st.sampled_from([0.5, 2.0])
)
def test_activation(op, data, shape, first, second):
    attributes = dict(zip(ATTRIBUTES[op], (first, second), strict=False))
    check = assert_exact if op in SAME_BITS else assert_rounded
    check(op, data.draw(tensors(shape, np.float32)), opset=24, **attributes)


@pytest.mark.parametrize("op", ["LeakyRelu", "ThresholdedRelu", "HardSwish", "Selu"])
@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
def test_every_input_of_16_bits(op, dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    assert_exact(op, x, **dict.fromkeys(ATTRIBUTES[op], 0.3))


@pytest.mark.parametrize("op", ["LeakyRelu", "Elu", "Celu", "Swish"])
@pytest.mark.parametrize("alpha", [0.0, -0.0, -2.0, np.inf, np.nan])
def test_unusual_attributes_are_left_to_numpy(op, alpha):
    x = np.linspace(-9, 9, 301, dtype=np.float32)
    assert_exact(op, x, opset=24, alpha=alpha, may_decline=True)


@pytest.mark.parametrize("op", ["BiasGelu", "FastGelu"])
@few
@given(st.data(), NARROW, shapes())
def test_gelu_of_a_sum(op, data, dtype, shape):
    x, bias = (data.draw(tensors(sizes, dtype)) for sizes in (shape, shape[-1:]))
    assert_rounded(op, x, bias, **CONTRIB)


@pytest.mark.parametrize("op", ["Gelu", "FastGelu", "QuickGelu"])
@few
@given(st.data(), shapes())
def test_the_other_gelus(op, data, shape):
    assert_rounded(op, data.draw(tensors(shape, np.float32)), **CONTRIB)


@seeded
@given(st.data(), st.sampled_from(FLOATS), shapes())
def test_prelu(data, dtype, shape):
    slope = tuple(size if data.draw(st.booleans()) else 1 for size in shape[1:])
    assert_exact("PRelu", data.draw(tensors(shape, dtype)), data.draw(tensors(slope, dtype)))


@few
@given(st.data(), NARROW)
def test_a_cube_and_a_sum_of_three_are_rounded_once(data, dtype):
    assert_rounded("Pow", data.draw(tensors((3, 70), dtype)), np.array(3, dtype))
    for op in ("Sum", "Mean"):
        assert_exact(op, *data.draw(broadcasting(dtype, dtype, dtype, kinds=SOME_SPECIAL)))


def test_activations_in_a_chain_give_the_bits_that_they_give_apart():
    model = parse("""g (float[40, 99] x) => (float[40, 99] y) <float three = {3}> {
        a = LeakyRelu <alpha = 0.2> (x)
        b = Pow(a, three)
        c = Elu <alpha = 1.5> (b)
        d = HardSigmoid(c)
        y = Sin(d)
    }""")
    feeds = {"x": np.random.default_rng(0).normal(size=(40, 99)).astype(np.float32)}
    session = refonnx.Session(model)
    *_, last = session.trace(feeds)
    for _ in range(3):
        assert_same(session.run(feeds), last.outputs)
