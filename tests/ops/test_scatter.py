import ml_dtypes
import numpy as np
import pytest
from onnx import defs

import refonnx
from tests.support import assert_agrees_with_onnxruntime, assert_same, run_node

NEWEST = defs.onnx_opset_version()
needs_mean = pytest.mark.skipif(NEWEST < 29, reason="there is no mean reduction")
needs_cache = pytest.mark.skipif(NEWEST < 24, reason="there is no TensorScatter")


def reduced(reduction, terms, dtype):
    """All of `terms` aimed at one element, by both operators, which must agree."""
    terms, keywords = np.array(terms, dtype), {"reduction": reduction, "opset": NEWEST}
    indices = np.zeros(len(terms) - 1, np.int64)
    y = run_node("ScatterElements", terms[:1], indices, terms[1:], **keywords)
    assert_same(run_node("ScatterND", terms[:1], indices[:, None], terms[1:], **keywords), y)
    assert y.dtype == dtype
    return y.item()


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_reductions_agree_with_onnxruntime(reduction, dtype):
    rng = np.random.default_rng(0)

    def values(*shape):
        return rng.integers(-4, 5, shape).astype(dtype)

    data = values(3, 4, 3)
    for axis in (0, 1, -1):
        operands = data, rng.integers(-3, 3, (2, 4, 3)), values(2, 4, 3)
        assert_agrees_with_onnxruntime("ScatterElements", *operands, axis=axis, reduction=reduction)
    for length in (1, 2, 3):
        operands = data, rng.integers(-3, 3, (2, 3, length)), values(2, 3, *data.shape[length:])
        assert_agrees_with_onnxruntime("ScatterND", *operands, reduction=reduction)


@pytest.mark.parametrize(
    ("reduction", "terms", "dtype", "expected"),
    [
        ("add", [2048, 1, 1], np.float16, 2050),
        ("add", [256, 1, 1], ml_dtypes.bfloat16, 258),
        ("add", [1e308, 1e308, -1e308], np.float64, 1e308),
        ("add", [2**63 - 1, 1, 2], np.int64, -(2**63) + 2),
        ("add", [True, True], np.bool_, True),
        ("add", ["a", "b", "c"], object, "abc"),
        ("mul", [2.0**100] * 20 + [2.0**-100] * 20 + [3], np.float32, 3),
        ("mul", [2.0**-1074, 0.5, 2.0**1023, -(2.0**52)], np.float64, -1),
        ("mul", [1e300, 1e300, 0], np.float64, 0),
        ("mul", [1e-300, 1e-300, np.inf], np.float64, np.inf),
        ("mul", [1j, 1j], np.complex64, -1),
        ("mul", [16, 16, 3], np.uint8, 0),
        ("max", [2**64 - 2, 2**64 - 1], np.uint64, 2**64 - 1),
        pytest.param("mean", [-1, -2], np.int8, -2, marks=needs_mean),
        pytest.param("mean", [-(2**63)] * 3, np.int64, -(2**63), marks=needs_mean),
        pytest.param("mean", [2**64 - 1, 2**64 - 2], np.uint64, 2**64 - 2, marks=needs_mean),
        pytest.param("mean", [1.5e308, 1.5e308], np.float64, 1.5e308, marks=needs_mean),
        pytest.param("mean", [-np.inf, 1e308, 1e308], np.float64, -np.inf, marks=needs_mean),
    ],
)
def test_reductions_are_exact(reduction, terms, dtype, expected):
    assert reduced(reduction, terms, dtype) == expected


def test_nan_and_negative_zero():
    assert np.isnan(reduced("max", [1, np.nan, 2], np.float32))
    assert np.isnan(reduced("min", [np.nan, 2], np.float32))
    assert np.signbit(reduced("add", [-0.0, -0.0], np.float32))


def test_empty_tuples_address_the_whole_tensor():
    y = run_node(
        "ScatterND", np.ones(2), np.zeros((3, 0), np.int64), np.ones((3, 2)), reduction="add"
    )
    assert_same(y, np.array([4.0, 4.0]))


@needs_cache
def test_circular_cache_wraps_only_the_sequence_axis():
    cache, update = np.zeros((2, 1, 3)), np.array([[[1.0, 2.0]], [[3.0, 4.0]]])
    starts = np.int64([2, 2**63 - 1])  # The second is 1 modulo 3.
    y = run_node("TensorScatter", cache, update, starts, axis=-1, mode="circular", opset=24)
    assert y.tolist() == [[[2, 0, 1]], [[0, 3, 4]]]
    with pytest.raises(refonnx.ExecutionError, match="linear mode"):
        run_node("TensorScatter", cache, update, starts, axis=-1, opset=24)


def test_refusals():
    x = np.ones(2)
    with pytest.raises(refonnx.ExecutionError, match="out of bounds"):
        run_node("ScatterElements", x, np.int64([0, -3]), x)
    with pytest.raises(refonnx.ExecutionError, match="updates must have shape"):
        run_node("ScatterND", x, np.int64([[0], [1]]), x[:1])
    with pytest.raises(refonnx.ExecutionError, match="needs opset 29"):
        run_node("ScatterElements", x, np.int64([0, 1]), x, reduction="mean", opset=18)
    with pytest.raises(refonnx.ExecutionError, match="not defined for complex"):
        reduced("max", [1j, 2], np.complex64)
