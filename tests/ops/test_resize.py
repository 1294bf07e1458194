import ml_dtypes
import numpy as np
import pytest

from refonnx import ExecutionError, LimitError
from tests.support import assert_agrees_with_onnxruntime, assert_same, run_node

IMAGE = np.random.default_rng(0).normal(size=(2, 2, 7, 6)).astype(np.float32)
MODES = [
    *({"nearest_mode": m} for m in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")),
    {"mode": "linear"},
    {"mode": "cubic"},
    {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
]
TRANSFORMATIONS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric"]


def resized(x, length, **attributes):
    return run_node("Resize", x, None, None, np.array([length]), **attributes)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("transformation", [*TRANSFORMATIONS, "align_corners"])
def test_modes(mode, transformation):
    attributes = mode | {"coordinate_transformation_mode": transformation, "atol": 1e-5}
    scales, sizes = np.float32([1, 1, 0.5, 2]), np.array([2, 2, 14, 3])
    assert_agrees_with_onnxruntime("Resize", IMAGE, None, scales, **attributes)
    assert_agrees_with_onnxruntime("Resize", IMAGE, None, None, sizes, **attributes)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("exclude_outside", [0, 1])
@pytest.mark.parametrize("scales", [[0.6, 0.4], [0.3, 1.7]])
def test_antialias(mode, exclude_outside, scales):
    attributes = {"mode": mode, "exclude_outside": exclude_outside, "antialias": 1, "atol": 1e-5}
    assert_agrees_with_onnxruntime("Resize", IMAGE, None, np.float32([1, 1, *scales]), **attributes)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_aspect_ratio(policy):
    attributes = {"axes": [3, 2], "keep_aspect_ratio_policy": policy, "mode": "linear"}
    assert_agrees_with_onnxruntime("Resize", IMAGE, None, None, np.array([9, 4]), **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_crop(mode):
    roi, sizes = np.float32([0, 0, -0.25, 0.875, 1, 1, 0.75, 0.125]), np.array([2, 2, 5, 3])
    attributes = {"coordinate_transformation_mode": "tf_crop_and_resize", "mode": mode}
    assert_agrees_with_onnxruntime(
        "Resize", IMAGE, roi, None, sizes, extrapolation_value=9.0, **attributes
    )


def test_crop_with_scales_is_sized_by_the_roi():
    attributes = {"coordinate_transformation_mode": "tf_crop_and_resize", "mode": "linear"}
    y = run_node("Resize", np.arange(5.0), np.float32([0.5, 1]), np.float32([2]), **attributes)
    assert_same(y, np.array([2, 2.5, 3, 3.5, 4]))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_versions(mode):
    up, down, empty = np.float32([1, 1, 2, 2.5]), np.float32([1, 1, 0.75, 0.6]), np.float32([])
    assert_agrees_with_onnxruntime("Upsample", IMAGE, scales=up.tolist(), mode=mode, opset=7)
    assert_agrees_with_onnxruntime("Upsample", IMAGE, up, mode=mode, opset=9)
    for scales in up, down:
        assert_agrees_with_onnxruntime("Resize", IMAGE, scales, mode=mode, opset=10)
    sizes = np.array([2, 2, 14, 3])
    assert_agrees_with_onnxruntime("Resize", IMAGE, empty, empty, sizes, mode=mode, opset=11)
    old_mode = mode.replace("linear", "bilinear")
    y = run_node("Upsample", IMAGE, height_scale=2.0, width_scale=2.5, mode=old_mode, opset=1)
    assert_same(y, run_node("Upsample", IMAGE, up, mode=mode, opset=9))


def test_every_tie_is_exact():
    for size in range(1, 30, 3):
        for length in range(1, 12):
            expected = [(2 * i + 1) * size // (2 * length) for i in range(length)]
            y = resized(np.arange(size), length, nearest_mode="round_prefer_ceil")
            assert y.tolist() == expected


@pytest.mark.parametrize(
    "x",
    [
        np.uint64([2**64 - 1, 1]),
        np.array(["a", "b"], object),
        np.array([True, False]),
        np.array([-0.0, np.inf], ml_dtypes.bfloat16),
    ],
)
def test_nearest_moves_data(x):
    assert_same(resized(x, 4), x.repeat(2))


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_a_zero_weight_reads_nothing(mode):
    x = np.array([1, np.inf, 3, np.nan])
    assert_same(resized(x, 12, mode=mode)[1::3], x)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.int64, np.uint64])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_flat_integers_stay_flat(dtype, mode):
    x = np.full(11, np.iinfo(dtype).max - 1, dtype)
    for length in 3, 23:
        for exclude_outside in 0, 1:
            y = resized(x, length, mode=mode, antialias=1, exclude_outside=exclude_outside)
            assert_same(y, np.full(length, x[0]))


def test_other_types_interpolate():
    y = resized(np.array([2**62, 2**62 + 7]), 4, mode="linear")
    assert_same(y, 2**62 + np.array([0, 1, 5, 7]))
    assert_same(resized(np.int8([0, -7]), 4, mode="linear"), np.int8([0, -1, -5, -7]))
    assert_same(resized(np.uint8([0, 255]), 4, mode="cubic")[::3], np.uint8([0, 255]))
    assert_same(
        resized(np.complex64([4, 4j]), 4, mode="linear")[1:3], np.complex64([3 + 1j, 1 + 3j])
    )


def test_lengths():
    assert run_node("Resize", np.ones(10), None, np.float32([0.7])).shape == (7,)
    assert resized(np.ones(3), 0).shape == (0,)
    with pytest.raises(LimitError):
        run_node("Resize", np.ones(10), None, np.float32([1e30]))


@pytest.mark.parametrize(
    ("scales", "sizes", "cause"),
    [
        (None, None, "must be given"),
        (np.float32([2]), np.array([2]), "only one"),
        (np.float32([0]), None, "greater than 0"),
        (np.float32([np.nan]), None, "finite"),
        (np.float32([1, 1]), None, "list of 1"),
        (None, np.array([-1]), "negative"),
    ],
)
def test_refusals(scales, sizes, cause):
    with pytest.raises(ExecutionError, match=cause):
        run_node("Resize", np.ones(3), None, scales, sizes)
