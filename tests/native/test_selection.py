"""Operators that choose elements, or sample between them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.native.harness import (
    FLOATS,
    INTEGERS,
    SOME_SPECIAL,
    assert_exact,
    assert_rounded,
    seeded,
    shapes,
    tensors,
)
from tests.support import assert_same, run_node

fewer = settings(seeded, max_examples=25)


@seeded
@given(st.data(), st.sampled_from(FLOATS + INTEGERS[:6]), shapes(), st.integers(0, 1))
def test_top_k(data, dtype, shape, largest):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    x, k = data.draw(tensors(shape, dtype)), np.array([data.draw(st.integers(0, shape[axis]))])
    assert_exact("TopK", x, k, axis=axis, largest=largest, outputs=2, opset=24, may_decline=not k)


@fewer
@given(st.data(), st.sampled_from([1, 9, 150]), st.integers(0, 1), st.sampled_from([0, 0.25, 1]))
def test_non_max_suppression(data, count, centred, overlap):
    kind = data.draw(st.sampled_from(["plain", "plain", "mixed"]))
    # Whole coordinates make equal boxes, empty ones, and overlaps that equal the threshold.
    boxes = np.rint(data.draw(tensors((2, count, 4), np.float32, [kind])))
    scores = data.draw(tensors((2, 3, count), np.float32))
    limits = np.array([data.draw(st.sampled_from([1, 5, 2**62]))]), np.float32([overlap])
    options = {"center_point_box": centred, "may_decline": kind == "mixed"}
    assert_exact("NonMaxSuppression", boxes, scores, *limits, **options)


def slack_for(x):
    return 2.0**-46 * np.nan_to_num(np.abs(x.astype("f8")), posinf=0).max()


@fewer
@given(st.data(), st.sampled_from(FLOATS), st.sampled_from(["linear", "cubic"]), st.integers(0, 1))
def test_resize(data, dtype, mode, antialias):
    x = data.draw(tensors((2, 3, 11, 37), dtype, SOME_SPECIAL))
    sizes = np.array(
        [2, 3, data.draw(st.integers(1, 30)), data.draw(st.sampled_from([5, 74, 300]))]
    )
    assert_rounded(
        "Resize", x, None, None, sizes, mode=mode, antialias=antialias, slack=slack_for(x)
    )


@fewer
@given(st.data(), st.sampled_from(FLOATS), st.sampled_from([(9,), (7, 12), (3, 4, 5)]))
def test_grid_sample(data, dtype, sizes):
    batch = data.draw(st.integers(1, 2))
    x = data.draw(tensors((batch, 3, *sizes), dtype, SOME_SPECIAL))
    grid = data.draw(tensors((batch, *[6] * len(sizes), len(sizes)), np.float32, SOME_SPECIAL)) / 4
    options = {
        "mode": data.draw(st.sampled_from(["linear", "cubic"])),
        "padding_mode": data.draw(st.sampled_from(["zeros", "border", "reflection"])),
        "align_corners": data.draw(st.integers(0, 1)),
    }
    assert_rounded("GridSample", x, grid, slack=slack_for(x), **options)


@fewer
@given(st.data(), st.sampled_from(FLOATS), st.sampled_from([0, 1, 2]), st.sampled_from([1, 9]))
def test_roi_align(data, dtype, sampling_ratio, count):
    x = data.draw(tensors((2, 5, 11, 14), dtype, SOME_SPECIAL))
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    corners = rng.uniform(-3, 10, (count, 2))
    rois = np.hstack([corners, corners + rng.uniform(-1, 9, (count, 2))]).astype(dtype)
    options = {
        "coordinate_transformation_mode": data.draw(
            st.sampled_from(["half_pixel", "output_half_pixel"])
        ),
        "sampling_ratio": sampling_ratio,
        "output_height": 3,
        "output_width": 2,
        "may_decline": count == 1,
    }
    assert_rounded("RoiAlign", x, rois, rng.integers(0, 2, count), slack=slack_for(x), **options)


@fewer
@given(
    st.data(),
    st.sampled_from([FLOATS[0], *FLOATS[2:], *INTEGERS]),
    st.sampled_from(["add", "max", "min"]),
)
def test_scatters_that_reduce(data, dtype, reduction):
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    x, updates = (data.draw(tensors((n, 7), dtype, ("plain", "zeros"))) for n in (5, 40))
    if dtype in FLOATS:  # Sums of these are exact in any order.
        x, updates = np.rint(x), np.rint(updates)
        updates[3, :3] = np.nan, np.inf, -np.inf
    options = {"reduction": reduction, "may_decline": dtype in FLOATS and reduction != "add"}
    for op, width in (("ScatterElements", 7), ("ScatterND", 1)):
        indices = rng.integers(-5, 5, (40, width))
        assert_exact(op, x, indices, updates, **options)
        zero = dtype.type(0)  # Adding it leaves no -0, for which an extreme is left to numpy.
        assert_exact(op, x + zero, indices, updates + zero, reduction=reduction)


@pytest.mark.parametrize("kernels", [False, True])
@pytest.mark.parametrize(("reduction", "winner"), [("max", 0.0), ("min", -0.0)])
def test_scatters_put_the_negative_zero_below_the_positive_one(reduction, winner, kernels):
    terms = np.where(np.eye(40, 41), winner, -winner).astype(np.float32)
    operands = terms[:1], np.zeros((39, 41), np.int64), terms[1:]
    y = run_node("ScatterElements", *operands, reduction=reduction, options={"kernels": kernels})
    assert_same(y, np.float32([[winner] * 40 + [-winner]]))
