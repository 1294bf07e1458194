import ml_dtypes
import numpy as np
import pytest

from refonnx import ExecutionError
from tests.support import assert_agrees_with_onnxruntime, assert_same, run_node


def problem(seed):
    rng = np.random.default_rng(seed)
    rank = seed % 3 + 1
    x = rng.integers(-5, 5, (2, 2, *rng.integers(5, 9, rank))).astype(np.float32)
    kernel = rng.integers(1, 4, rank)
    attributes = {"kernel_shape": kernel.tolist(), "strides": rng.integers(1, kernel + 1).tolist()}
    if seed % 4 == 0:
        return x, attributes | {"auto_pad": str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))}
    return x, attributes | {
        "pads": rng.integers(0, np.tile(kernel, 2)).tolist(),
        "dilations": rng.integers(1, 3, rank).tolist(),
        "ceil_mode": int(rng.integers(2)),
    }


@pytest.mark.parametrize("seed", range(36))
@pytest.mark.parametrize(
    ("op", "extra"),
    [
        ("MaxPool", {}),
        ("MaxPool", {"outputs": 2}),
        ("MaxPool", {"outputs": 2, "storage_order": 1}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1}),
        ("LpPool", {"p": 3}),
    ],
)
def test_pools(op, extra, seed):
    x, attributes = problem(seed)
    assert_agrees_with_onnxruntime(op, x, opset=22, **attributes, **extra)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize("opset", [7, 10, 11, 18])
def test_old_versions_long_kernels_and_global_pools(op, opset):
    x = np.random.default_rng(0).normal(size=(2, 3, 25, 4)).astype(np.float32)
    assert_agrees_with_onnxruntime(op, x, kernel_shape=[20, 2], pads=[1, 0, 2, 1], opset=opset)
    assert_agrees_with_onnxruntime("Global" + op, x, opset=opset)


def test_lp_pool_1_takes_a_fractional_p():
    y = run_node("LpPool", np.float32([[[4, -9]]]), kernel_shape=[2], p=0.5, opset=1)
    assert_same(y, np.float32([[[25]]]))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_max_pool_keeps_nan_and_never_picks_padding(dtype):
    x = np.array([[[-np.inf, 1, np.nan, 2]]], dtype)
    y, indices = run_node("MaxPool", x, kernel_shape=[2], pads=[1, 0], outputs=2, opset=22)
    assert_same(y, np.array([[[-np.inf, 1, np.nan, np.nan]]], dtype))
    assert indices.tolist() == [[[0, 1, 2, 2]]]
    assert_same(run_node("GlobalMaxPool", x, opset=22), np.array([[[np.nan]]], dtype))


def test_max_pool_int8_padding():
    y = run_node("MaxPool", np.int8([[[-128, -5]]]), kernel_shape=[2], pads=[1, 1])
    assert_same(y, np.int8([[[-128, -5, -5]]]))


@pytest.mark.parametrize("unit", [2.0**-1000, 2.0**1021])
@pytest.mark.parametrize(("op", "expected"), [("LpPool", 7), ("AveragePool", 11 / 3)])
def test_no_intermediate_overflows_or_vanishes(op, expected, unit):
    x, y = np.array([[[2, 3, 6]]]) * unit, np.array([[[expected * unit]]])
    assert_same(run_node(op, x, kernel_shape=[3]), y)
    assert_same(run_node("Global" + op, x), y)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_empty_results_and_refusals(op):
    assert run_node(op, np.ones((0, 2, 4)), kernel_shape=[2]).shape == (0, 2, 3)
    with pytest.raises(ExecutionError, match="kernel_shape must have 1"):
        run_node(op, np.ones((1, 2, 4)), kernel_shape=[2, 2])
    with pytest.raises(ExecutionError, match="kernel is larger"):
        run_node(op, np.ones((1, 2, 4)), kernel_shape=[9])


def test_max_unpool():
    x = np.random.default_rng(0).normal(size=(2, 3, 4, 6)).astype(np.float32)
    attributes = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1, 0, 1, 0]}
    y, indices = run_node("MaxPool", x, outputs=2, **attributes)
    assert_agrees_with_onnxruntime("MaxUnpool", y, indices, **attributes)
    with pytest.raises(ExecutionError, match="index is outside"):
        run_node("MaxUnpool", y, -indices, **attributes)


def test_a_norm_of_low_order_keeps_its_smallest_elements():
    y = run_node("GlobalLpPool", np.array([[[2.0**512, 2.0**-1024]]]), p=2.0**-9, opset=1)
    assert_same(y, np.array([[[2.25**512]]]), rtol=1e-12)
