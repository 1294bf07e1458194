"""Operators that choose elements, or sample between them."""

import numpy as np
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
