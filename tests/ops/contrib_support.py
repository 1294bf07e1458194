"""Seeded operands, and single nodes of `com.microsoft`."""

import numpy as np
import pytest

import refonnx
from tests.support import assert_same, node_model, run_node, run_onnxruntime

MICROSOFT = {"domain": "com.microsoft", "opset": 1}

_random = np.random.RandomState(0)


@pytest.fixture(autouse=True)
def reseed():
    _random.seed(0)


def floats(*shape):
    return np.asarray(_random.standard_normal(shape), np.float32)


def scales(*shape):
    return np.asarray(_random.uniform(0.01, 0.03, shape), np.float32)


def codes(dtype, *shape):
    """Signed ones keep to 7 bits, beyond which onnxruntime's products saturate on AVX2."""
    low, high = (0, 256) if np.dtype(dtype).kind == "u" else (-64, 64)
    return np.asarray(_random.randint(low, high, shape), dtype)


def run(op, *inputs, **keywords):
    return run_node(op, *inputs, **MICROSOFT | keywords)


def agree(op, *inputs, **keywords):
    """Integers equal onnxruntime's and floats are close. Without rounding, floats are float64."""
    model, feeds = node_model(op, *inputs, **MICROSOFT | keywords)
    actual = refonnx.run(model, feeds)
    assert_same(actual, run_onnxruntime(model, feeds), rtol=2e-5, atol=2e-5)
    for wide, narrow in zip(refonnx.run(model, feeds, precision="float64"), actual, strict=True):
        assert wide.dtype == (np.float64 if narrow.dtype.kind == "f" else narrow.dtype)
