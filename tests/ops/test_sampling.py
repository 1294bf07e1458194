import numpy as np
import pytest

from refonnx import ExecutionError
from tests.support import assert_agrees_with_onnxruntime, assert_same, run_node


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("mode", "rank", "opset"),
    [
        *[("bilinear", 2, 16), ("bicubic", 2, 16), ("nearest", 2, 16)],
        *[("linear", 3, 20), ("nearest", 3, 22), ("cubic", 2, 22)],
    ],
)
def test_grid_sample(mode, rank, opset, padding_mode, align_corners):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 3, *[4, 5, 3][:rank])).astype(np.float32)
    grid = rng.normal(0, 2, (2, *[6] * rank, rank)).astype(np.float32)
    attributes = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    assert_agrees_with_onnxruntime("GridSample", x, grid, opset=opset, atol=1e-5, **attributes)


def sampled(row, points, **attributes):
    grid = np.float32(points).reshape(1, -1, 1)
    return run_node("GridSample", row[None, None], grid, **attributes)[0, 0]


@pytest.mark.parametrize(
    ("padding_mode", "expected"),
    [
        ("zeros", [0, 0, 0, np.nan]),
        ("border", [4, 2, 4, np.nan]),
        ("reflection", [3, 3, np.nan, np.nan]),
    ],
)
def test_far_points(padding_mode, expected):
    y = sampled(np.array([2.0, 4]), [1e30, -1e30, np.inf, np.nan], padding_mode=padding_mode)
    assert_same(y, np.array(expected))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_zero_weight_reads_nothing(mode):
    y = sampled(np.array([np.inf, 2, np.nan]), [-9, -1, 0, 9], mode=mode, align_corners=1)
    assert_same(y, np.array([0, np.inf, 2, 0]))


def test_types():
    words, large = np.array(["a", "b"], object), np.array([2**63 - 1, 1])
    assert sampled(words, [0.5, 3], mode="nearest").tolist() == ["b", ""]
    assert sampled(large, [-0.5, 3], mode="nearest").tolist() == [2**63 - 1, 0]
    assert_same(sampled(np.int8([0, -7]), [0]), np.int8([-3]))
    with pytest.raises(ExecutionError, match="strings"):
        sampled(words, [0])


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("size", [[2, 3, 4, 5], [2, 1, 2, 3, 4]])
def test_affine_grid(size, align_corners):
    theta = np.random.default_rng(0).normal(size=(2, len(size) - 2, len(size) - 1))
    operands = theta.astype(np.float32), np.array(size)
    assert_agrees_with_onnxruntime("AffineGrid", *operands, align_corners=align_corners)
