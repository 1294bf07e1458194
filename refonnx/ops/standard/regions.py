"""Operators on boxes in an image: pooling within them, and choosing among them."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np

from refonnx.ops.core.checks import require, scalar
from refonnx.ops.core.context import check_deadline, reserve
from refonnx.ops.core.define import accumulating, exact
from refonnx.ops.core.facts import COMPUTES
from refonnx.ops.core.shortcuts import replaceable
from refonnx.ops.numerics.accumulate import without_overflow
from refonnx.ops.standard.sampling import Taps, clamped, resample, taps_at
from refonnx.values.dtypes import FLOAT32, FLOAT64, INT64, Array


def _blank_pools(x: Array, boxes: Array, images: Array, bins: Sequence[int]) -> Array:
    """Check what both kinds of pool are given, and make their result."""
    require(x.ndim == 4, "the input must have rank 4")
    require(len(bins) == 2 and min(bins) >= 1, "the output needs a positive height and width")
    require(np.isfinite(boxes).all(), "the scaled rois must be finite")
    require(((images >= 0) & (images < len(x))).all(), f"a batch index is outside [0, {len(x)})")
    shape = (len(boxes), x.shape[1], *bins)
    reserve(shape)
    return np.zeros(shape)


@accumulating("RoiAlign", COMPUTES(steers=(2,)))
def roi_align(
    x: Array,
    rois: Array,
    batch_indices: Array,
    *,
    mode: Literal["avg", "max"],
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: Literal[
        "half_pixel", "output_half_pixel"
    ] = "output_half_pixel",
) -> Array:
    require(rois.shape[1:] == (4,), "rois must have shape [num_rois, 4]")
    require(batch_indices.shape == rois.shape[:1], "batch_indices must have shape [num_rois]")
    require(sampling_ratio >= 0, "sampling_ratio cannot be negative")
    boxes, bins = rois * spatial_scale, (output_height, output_width)
    y = _blank_pools(x, boxes, batch_indices, bins)
    starts = boxes[:, 1::-1]
    lengths = boxes[:, :1:-1] - starts
    if coordinate_transformation_mode == "half_pixel":
        starts = starts - 0.5
    else:
        lengths = np.maximum(lengths, 1)
    samples = np.maximum(np.ceil(lengths / bins), 0)
    if sampling_ratio:
        samples[...] = sampling_ratio
    return align_regions(y, x, batch_indices, starts, lengths, samples, mode) if x.size else y


@replaceable
def align_regions(
    y: Array, x: Array, images: Array, starts: Array, lengths: Array, samples: Array, mode: str
) -> Array:
    """Fill `y`. On each axis, a region has a start, a length and a bin's count of samples."""
    for roi, image in enumerate(images):
        rows, columns = (
            bin_taps(
                starts[roi, i],
                lengths[roi, i],
                int(samples[roi, i]),
                y.shape[2 + i],
                x.shape[2 + i],
            )
            for i in range(2)
        )
        if not rows.indices.size or not columns.indices.size:
            continue
        top, left = rows.indices.min(), columns.indices.min()
        patch = x[image, :, top : rows.indices.max() + 1, left : columns.indices.max() + 1]
        rows, columns = (
            Taps(rows.indices - top, rows.weights),
            Taps(columns.indices - left, columns.weights),
        )
        y[roi] = without_overflow(partial(_pool_bins, rows, columns, mode), patch)
    return y


def _pool_bins(rows: Taps, columns: Taps, mode: str, patch: Array) -> Array:
    """The maximum is over the weighted corners of all samples, as the official case has it."""
    combine = np.add if mode == "avg" else np.maximum
    y = resample(resample(patch, 1, rows, combine), 2, columns, combine)
    return y / (len(rows.indices) * len(columns.indices) // 4) if mode == "avg" else y


def bin_taps(start: Array, length: Array, samples: int, bins: int, size: int) -> Taps:
    """The two taps of every sample in each bin. A sample over a pixel beyond the image is 0.

    For several regions, `start` and `length` are vectors, and the taps are [tap, bin, region].
    """
    reserve([samples, bins, start.size, 16])
    centres = np.arange(samples)[:, None] + np.arange(bins) * samples + 0.5
    centres = centres.reshape(samples, bins, *[1] * start.ndim)
    positions = start + centres * length / (samples * bins)
    indices, weights = clamped(taps_at(np.clip(positions, 0, size - 1), size), size)
    weights = weights * ((positions >= -1) & (positions <= size))
    return Taps(*(x.reshape(2 * samples, bins, *start.shape) for x in (indices, weights)))


@exact("MaxRoiPool", COMPUTES)
def max_roi_pool(
    x: Array, rois: Array, *, pooled_shape: Sequence[int], spatial_scale: float
) -> Array:
    require(rois.shape[1:] == (5,), "rois must have shape [num_rois, 5]")
    rois = rois.astype(FLOAT64)
    boxes = rois[:, 1:] * spatial_scale
    y = _blank_pools(x, boxes, rois[:, 0], pooled_shape)
    boxes = np.trunc(boxes) + np.trunc(2 * np.modf(boxes)[0])  # halves round away from zero
    for roi, box in enumerate(boxes if x.size else ()):
        check_deadline()
        left, top, right, bottom = map(int, box)
        rows, has_rows = _bin_members(top, bottom, pooled_shape[0], x.shape[2])
        columns, has_columns = _bin_members(left, right, pooled_shape[1], x.shape[3])
        reserve([x.shape[1], rows.size + columns.size, max(x.shape[3], pooled_shape[0])], x.dtype)
        peaks = x[int(rois[roi, 0])].take(rows, 1).max(1).take(columns, 2).max(2)
        np.copyto(y[roi], peaks.astype(FLOAT64), where=np.outer(has_rows, has_columns))
    return y


def _bin_members(first: int, last: int, bins: int, size: int) -> tuple[Array, Array]:
    """The [member, bin] pixels of each bin (short bins repeat one), and which bins have any."""
    edges = np.arange(bins + 1, dtype=object) * max(last - first + 1, 1)
    starts = np.clip(first + edges[:-1] // bins, 0, size).astype(INT64)
    ends = np.clip(first - (-edges[1:] // bins), 0, size).astype(INT64)
    members = starts + np.arange(max((ends - starts).max(), 1))[:, None]
    return np.minimum(members, ends - 1), starts < ends


@accumulating("NonMaxSuppression", COMPUTES(sized_by_data=True))
def non_max_suppression(
    boxes: Array,
    scores: Array,
    max_output_boxes_per_class: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: Literal[0, 1],
) -> Array:
    require(boxes.shape[2:] == (4,), "boxes must have shape [batches, boxes, 4]")
    require(
        scores.ndim == 3 and scores.shape[::2] == boxes.shape[:2],
        f"scores must have shape [{len(boxes)}, classes, {boxes.shape[1]}]",
    )
    most = _setting(max_output_boxes_per_class, "max_output_boxes_per_class")
    overlap = _setting(iou_threshold, "iou_threshold")
    require(0 <= overlap <= 1, f"iou_threshold must be in [0, 1], but is {overlap}")
    eligible = np.ones(scores.shape, bool)
    if score_threshold is not None:
        eligible = scores >= _setting(score_threshold, "score_threshold")
    a, b = np.moveaxis(boxes[..., :2], -1, 0), np.moveaxis(boxes[..., 2:], -1, 0)
    if center_point_box:
        a, b = a - b / 2, a + b / 2
    corners = np.concatenate([np.minimum(a, b), np.maximum(a, b)])
    selected = []
    for batch, label in np.argwhere(eligible.any(axis=2)) if scores.size else ():
        candidates = np.flatnonzero(eligible[batch, label])
        kept = suppress(
            corners[:, batch].take(candidates, 1), scores[batch, label, candidates], most, overlap
        )
        selected += [(int(batch), int(label), box) for box in candidates[kept].tolist()]
    return np.array(selected, INT64).reshape(-1, 3)


def _setting(operand: Array | None, name: str) -> float:
    return 0 if operand is None else scalar(operand, name).item()


@replaceable
def suppress(corners: Array, scores: Array, most: float, overlap: float) -> Array:
    """Which of the boxes, best first, no box that was kept before overlaps too much."""
    ranked = np.argsort(-scores, kind="stable")
    low, high = corners[:2, ranked], corners[2:, ranked]
    areas = (high - low).prod(axis=0)
    alive = np.ones(len(areas), bool)
    kept: list[int] = []
    while len(kept) < most and alive.any():
        check_deadline()
        best = int(alive.argmax())
        kept.append(best)
        alive[best] = False
        sides = np.minimum(high[:, best:], high[:, [best]])
        sides -= np.maximum(low[:, best:], low[:, [best]])
        shared = np.maximum(sides, 0).prod(axis=0)
        iou = shared / (areas[best:] + areas[best] - shared)
        # Compared in the threshold's type, so that 1/7 equals a threshold of 1/7.
        alive[best:] &= ~(iou.astype(FLOAT32) > np.float32(overlap))
    return ranked[kept]
