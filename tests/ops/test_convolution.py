from itertools import product

import ml_dtypes
import numpy as np
import pytest

from refonnx import ExecutionError, LimitError
from tests.support import assert_agrees_with_onnxruntime, assert_same, run_node


def whole(rng, *shape, dtype=np.float32):
    """Small integers, whose sums of products are exact in any runtime."""
    return rng.integers(-4, 5, shape).astype(dtype)


def geometry(rng, rank):
    return {
        "strides": rng.integers(1, 4, rank).tolist(),
        "dilations": rng.integers(1, 3, rank).tolist(),
        "pads": rng.integers(0, 3, 2 * rank).tolist(),
    }


def problem(seed):
    rng = np.random.default_rng(seed)
    rank, group, channels, maps = rng.integers(1, 4, 4).tolist()
    x = whole(rng, 2, group * channels, *rng.integers(5, 9, rank))
    w = whole(rng, group * maps, channels, *rng.integers(1, 4, rank))
    return rng, x, w, geometry(rng, rank) | {"group": group}


@pytest.mark.parametrize("seed", range(40))
def test_conv(seed):
    rng, x, w, attributes = problem(seed)
    if seed % 2:
        del attributes["pads"], attributes["dilations"]
        attributes["strides"] = np.minimum(attributes["strides"], w.shape[2:]).tolist()
        attributes["auto_pad"] = ["SAME_UPPER", "SAME_LOWER", "VALID"][seed % 3]
    b = whole(rng, len(w))
    assert_agrees_with_onnxruntime("Conv", x, w, b, opset=[7, 11, 22][seed % 3], **attributes)


@pytest.mark.parametrize(
    ("x", "w", "group"),
    [
        ((2, 16, 50, 47), (8, 16, 3, 3), 1),
        ((2, 40, 30, 31), (40, 1, 3, 3), 40),
        ((1, 4, 30011), (6, 2, 7), 2),
        ((1, 2, 3, 90, 91), (2, 2, 3, 3, 3), 1),
        ((2, 6, 5, 5), (4, 3, 1, 1), 2),
    ],
)
def test_conv_in_blocks(x, w, group):
    rng = np.random.default_rng(0)
    assert_agrees_with_onnxruntime("Conv", whole(rng, *x), whole(rng, *w), group=group)


@pytest.mark.parametrize("seed", range(15))
def test_conv_integer(seed):
    _, x, w, attributes = problem(seed)
    x, w = x.astype(np.int8).view(np.uint8), w.astype(np.int8).view(np.uint8)
    assert_agrees_with_onnxruntime("ConvInteger", x, w, np.uint8(7), np.uint8(200), **attributes)


@pytest.mark.parametrize("seed", range(15))
def test_qlinear_conv(seed):
    rng, x, w, attributes = problem(seed)
    scales = np.float32(2.0 ** rng.integers(-3, 3, len(w)))
    operands = (
        *((x + 9).astype(np.uint8), np.float32(0.5), np.uint8(8)),
        *((w + 5).astype(np.uint8), scales, np.full(len(w), 4, np.uint8)),
        *(np.float32(0.25), np.uint8(101), whole(rng, len(w), dtype=np.int32)),
    )
    assert_agrees_with_onnxruntime("QLinearConv", *operands, **attributes)


def test_conv_integer_with_a_zero_point_per_filter():
    x, w = np.int8([[[2, 3]]]), np.int8([[[5]], [[-128]]])
    y = run_node("ConvInteger", x, w, None, np.int8([1, 127]))
    assert_same(y, np.int32([[[8, 12], [-510, -765]]]))


def test_conv_integer_wraps_in_32_bits():
    x = np.full((1, 40001, 1), 255, np.uint8)
    assert_same(run_node("ConvInteger", x, x), np.int32([[[255 * 255 * 40001 - 2**32]]]))


@pytest.mark.parametrize("seed", range(40))
def test_conv_transpose(seed):
    rng, x, w, attributes = problem(seed)
    w = whole(rng, x.shape[1], 2, *w.shape[2:])
    if seed % 4 < 2:
        attributes["output_padding"] = rng.integers(0, attributes["strides"]).tolist()
    elif seed % 4 == 2:
        del attributes["pads"]
        attributes["strides"] = np.minimum(attributes["strides"], w.shape[2:]).tolist()
        attributes["auto_pad"] = ["SAME_UPPER", "SAME_LOWER", "VALID"][seed % 3]
    else:
        del attributes["pads"]
        attributes["output_shape"] = ((np.array(x.shape[2:]) - 1) * attributes["strides"]).tolist()
    b = whole(rng, 2 * attributes["group"])
    assert_agrees_with_onnxruntime("ConvTranspose", x, w, b, **attributes)


@pytest.mark.parametrize(("opset", "expected"), [(10, [1, 2]), (11, [2, 3])])
def test_conv_transpose_splits_odd_padding_by_version(opset, expected):
    x, w = np.float32([[[1]]]), np.float32([[[1, 2, 3]]])
    y = run_node("ConvTranspose", x, w, output_shape=[2], opset=opset)
    assert_same(y, np.float32([[expected]]))


@pytest.mark.parametrize("seed", range(12))
def test_deform_conv_with_no_offset_is_conv(seed):
    _, x, w, attributes = problem(seed)
    y = run_node("Conv", x, w, **attributes)
    offset = np.zeros((2, w[0, 0].size * (x.ndim - 2), *y.shape[2:]), np.float32)
    np.testing.assert_array_equal(run_node("DeformConv", x, w, offset, **attributes), y)


def test_deform_conv():
    rng = np.random.default_rng(0)
    x, w, b = whole(rng, 2, 6, 5, 6), whole(rng, 6, 2, 2, 3), whole(rng, 6)
    offset, mask = whole(rng, 2, 24, 4, 4) * 0.375, whole(rng, 2, 12, 4, 4)
    assert_agrees_with_onnxruntime("DeformConv", x, w, offset, b, mask, group=3, offset_group=2)


@pytest.mark.parametrize("seed", range(12))
def test_col2im(seed):
    rng, x, w, attributes = problem(seed)
    steps = run_node("Conv", x, w, **attributes).shape[2:]
    count = np.prod(steps)
    del attributes["group"]
    columns = whole(rng, 2, 3 * w[0, 0].size, count)
    shapes = np.array(x.shape[2:]), np.array(w.shape[2:])
    # By the definition, since onnxruntime disagrees with it in three dimensions.
    taps = w[0, 0].size
    expected = np.zeros((2, 3, *x.shape[2:]), np.float32)
    values = columns.reshape(2, 3, taps, count)
    for (t, tap), (s, step) in product(
        enumerate(np.ndindex(w.shape[2:])), enumerate(np.ndindex(steps))
    ):
        pixel = np.multiply(step, attributes["strides"]) + np.multiply(tap, attributes["dilations"])
        pixel -= attributes["pads"][: len(steps)]
        if ((pixel >= 0) & (pixel < x.shape[2:])).all():
            expected[:, :, *pixel] += values[:, :, t, s]
    assert_same(run_node("Col2Im", columns, *shapes, **attributes), expected)


@pytest.mark.parametrize(
    ("dtype", "columns", "expected"),
    [
        (np.int64, [[1, 2**60], [1, 3]], [1, 2**60 + 1, 3]),
        (bool, [[0, 1], [1, 0]], [0, 1, 0]),
        (np.complex64, [[1, 2j], [1, 3]], [1, 1 + 2j, 3]),
        (ml_dtypes.bfloat16, [[1, 2], [1, 3]], [1, 3, 3]),
        (object, [["a", "b"], ["", "c"]], ["a", "b", "c"]),
    ],
)
def test_col2im_types(dtype, columns, expected):
    y = run_node("Col2Im", np.array([columns], dtype), np.array([1, 3]), np.array([1, 2]))
    assert_same(y, np.array([[[expected]]], dtype))


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_no_items_and_no_channels(op):
    ones = np.ones((2, 2, 1), np.float32)
    assert run_node(op, ones[:0], ones).shape == (0, 2, 1)
    w = ones[:, :0] if op == "Conv" else ones[:0]
    assert_same(run_node(op, ones[:1, :0], w, np.float32([3, 4])), np.float32([[[3], [4]]]))


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("kernel", [1, 2])
def test_a_zero_weight_times_infinity_is_nan(op, kernel):
    x, w = np.full((1, 1, 40), np.inf), np.zeros((1, 1, kernel))
    assert np.isnan(run_node(op, x, w)).all()


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"strides": [0]}, "strides must be at least 1"),
        ({"pads": [1]}, "pads must have 2 values"),
        ({"pads": [-1, 0]}, "pads must be at least 0"),
        ({"pads": [1, 0], "auto_pad": "VALID"}, "together with auto_pad"),
        ({"dilations": [4]}, "kernel is larger"),
        ({"kernel_shape": [3]}, "not that of the weights"),
        ({"group": 2}, "2 channels"),
    ],
)
def test_refusals(attributes, cause):
    with pytest.raises(ExecutionError, match=cause):
        run_node("Conv", np.ones((1, 2, 4)), np.ones((2, 2, 2)), **attributes)


def test_absurd_sizes():
    x = np.ones((1, 1, 2))
    assert_same(run_node("Conv", x, x, strides=[2**62]), np.array([[[2.0]]]))
    for op, attributes in ("Conv", {"pads": [2**62] * 2}), ("ConvTranspose", {"strides": [2**62]}):
        with pytest.raises(LimitError):
            run_node(op, x, x, **attributes)
