import numpy as np
import pytest

from refonnx import ExecutionError, LimitError
from tests.support import assert_agrees_with_onnxruntime, run_node

IMAGES = np.random.default_rng(0).normal(size=(2, 3, 7, 9)).astype(np.float32)
CORNERS = np.random.default_rng(1).uniform(-6, 22, (20, 2, 2)).astype(np.float32)
ROIS = np.sort(CORNERS, axis=1).reshape(-1, 4)
BATCH = np.arange(20) % 2


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("sampling_ratio", [0, 1, 3])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(mode, sampling_ratio, opset):
    attributes = {"mode": mode, "sampling_ratio": sampling_ratio, "spatial_scale": 0.5}
    attributes |= {"output_height": 2, "output_width": 3, "opset": opset, "atol": 1e-5}
    assert_agrees_with_onnxruntime("RoiAlign", IMAGES, ROIS, BATCH, **attributes)


@pytest.mark.parametrize("boxes", [ROIS, ROIS.round(), CORNERS.reshape(-1, 4)])
@pytest.mark.parametrize("pooled_shape", [[1, 1], [2, 4]])
def test_max_roi_pool(boxes, pooled_shape):
    rois = np.column_stack([BATCH, boxes]).astype(np.float32)
    attributes = {"pooled_shape": pooled_shape, "spatial_scale": 0.5}
    assert_agrees_with_onnxruntime("MaxRoiPool", IMAGES, rois, **attributes)


def test_bad_rois():
    assert run_node("RoiAlign", IMAGES, ROIS[:0], BATCH[:0]).shape == (0, 3, 1, 1)
    with pytest.raises(ExecutionError, match="batch index"):
        run_node("RoiAlign", IMAGES, ROIS, -BATCH)
    with pytest.raises(ExecutionError, match="finite"):
        run_node("RoiAlign", IMAGES, ROIS * np.inf, BATCH)
    with pytest.raises(LimitError):
        run_node("RoiAlign", IMAGES, ROIS * 1e30, BATCH)


@pytest.mark.parametrize("center_point_box", [0, 1])
@pytest.mark.parametrize("most", [0, 3, 2**63 - 1])
@pytest.mark.parametrize("overlap", [0, 0.3, 1])
def test_non_max_suppression(center_point_box, most, overlap):
    rng = np.random.default_rng(0)
    boxes = rng.uniform(0, 4, (2, 30, 4)).astype(np.float32)
    scores = rng.integers(0, 9, (2, 3, 30)).astype(np.float32)
    operands = boxes, scores, np.array([most]), np.float32([overlap]), np.float32([1.5])
    assert_agrees_with_onnxruntime(
        "NonMaxSuppression", *operands, center_point_box=center_point_box
    )


def test_a_score_at_the_threshold_is_kept_and_empty_boxes_overlap_nothing():
    boxes, scores = np.zeros((1, 3, 4), np.float32), np.float32([[[1, 2, 0]]])
    y = run_node("NonMaxSuppression", boxes, scores, 9, None, np.float32(1))
    assert y.tolist() == [[0, 0, 1], [0, 0, 0]]
