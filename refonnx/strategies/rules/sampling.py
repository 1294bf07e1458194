"""Operators that read an image between its pixels, and those on regions of it."""

import math
from fractions import Fraction

import numpy as np

from refonnx.strategies.arrays import ANY, FINITE, MODERATE, PROBABILITY, Values, draw_indices
from refonnx.strategies.node_builder import Limits, NodeBuilder
from refonnx.strategies.rulebook import rule
from refonnx.strategies.rules.windows import image
from refonnx.strategies.shapes import Dims, draw_shape, draw_size
from refonnx.values.dtypes import Array, is_float, is_integer

_EXACT_SCALES = (2, 1, 0.5)  # whose coordinates float32 holds, so that none is nearly a tie
_SCALES = (2, 0.6, 0.6, 0.8, 1.7, 0.3, 0.6, 1.5, 3, 0.75, 1.25, *_EXACT_SCALES)


def _interpolates(n: NodeBuilder) -> bool:
    """Draw `mode`, and return whether it mixes elements."""
    mixable = is_float(n.dtype) or (is_integer(n.dtype) and n.undefined)
    modes = n.schema.operator.parameters.choices["mode"]
    mixing = [mode for mode in modes if mode != "nearest"]
    if mixable and n.chance(0.6):
        mode = mixing[-1] if n.chance(0.3) else mixing[0]
        if mode != n.signature.defaults["mode"] or n.chance(0.5):
            n.set(mode=mode)
        else:
            n.set(mode=None)
        return True
    n.attribute("mode", ("nearest",))
    return False


def _sampled(n: NodeBuilder, mixes: bool) -> Limits:
    return n.defined(FINITE) if mixes else ANY


def _scale(n: NodeBuilder, size: int, scales: tuple[float, ...]) -> float:
    """One that leaves an element, and whose product with `size` is not nearly whole."""

    def clear(scale: float) -> bool:
        length = Fraction(float(np.float32(scale))) * size
        nearly_whole = 0 < abs(length - round(length)) < 1e-3
        return 1 <= length <= max(size, 32) and not nearly_whole

    return n.choices.pick([scale for scale in scales if clear(scale)])


@rule("Upsample", weight=0.7)
def upsample(n: NodeBuilder) -> None:
    shape = image(n, _sampled(n, _interpolates(n)), spatial=(2,))
    height, width = (
        _scale(n, size, (2, 1, 3, 1.5) if n.undefined else (2, 1)) for size in shape[2:]
    )
    if n.version < 7:
        n.set(height_scale=height, width_scale=width)
    else:
        n.put("scales", [1, 1, height, width])


def _transformation(n: NodeBuilder, exact: bool) -> str:
    listed = n.schema.operator.parameters.choices.get("coordinate_transformation_mode", ())
    absent = {"tf_half_pixel_for_nn": n.version != 11, "half_pixel_symmetric": n.version < 19}
    absent["tf_crop_and_resize"] = not (is_float(n.dtype) and n.undefined)
    absent["align_corners"] = exact
    modes = [mode for mode in listed if not absent.get(mode)]
    return n.attribute("coordinate_transformation_mode", modes, absent="")


@rule("Resize", weight=4)
def resize(n: NodeBuilder) -> None:
    mixes = _interpolates(n)
    if n.chance(0.2):
        shape = n.tensor(0, values=_sampled(n, mixes), ranks=(1, 3), least=1)
        changed = axes = list(range(len(shape)))
    else:
        shape = image(n, _sampled(n, mixes), spatial=(2, 2, 2, 1, 3))
        axes, changed = list(range(len(shape))), list(range(2, len(shape)))
    if n.takes("axes") and n.chance(0.2):
        axes = n.choices.sample(changed, n.choices.integer(1, len(changed)))
        n.set(axes=[n.signed(axis, len(shape)) for axis in axes])
    exact = not (mixes or n.undefined)
    crops = _transformation(n, exact) == "tf_crop_and_resize"
    n.attribute("antialias", (0, 0, 0, 1) if mixes else (0,))
    n.attribute("exclude_outside", (0, 1) if n.attribute("mode") == "cubic" else (0,))
    if crops:
        starts = [n.choices.pick((0, 0.25, -0.25)) if axis in changed else 0 for axis in axes]
        ends = [n.choices.pick((1, 0.75, 1.25)) if axis in changed else 1 for axis in axes]
        n.exactly("roi", starts + ends)
    elif n.version == 11:
        n.exactly("roi", [])
    if crops or (n.version >= 11 and not exact and n.chance(0.35)):
        if n.version == 11:
            n.inputs[2] = n.graph.source(np.empty(0, np.float32), "initializer")
        n.exactly(
            "sizes", [draw_size(n.choices, 1, 10) if a in changed else shape[a] for a in axes]
        )
        # Other policies scale every listed axis alike, the batch too.
        alike = len(axes) <= len(changed) and max(shape) <= 4 * min(shape[axis] for axis in axes)
        n.attribute("keep_aspect_ratio_policy", None if alike and not crops else ("stretch",))
    else:
        scales = _EXACT_SCALES if exact else _SCALES
        n.exactly("scales", [_scale(n, shape[a], scales) if a in changed else 1 for a in axes])
        n.set(keep_aspect_ratio_policy=None)


@rule("GridSample", needs_finite=True)
def grid_sample(n: NodeBuilder) -> None:
    spatial = (2,) if n.version < 20 else (2, 2, 1, 3)
    batch, _, *sizes = image(n, _sampled(n, _interpolates(n)), spatial)
    grid = (batch, *draw_shape(n.choices, (len(sizes),) * 2, 1, 24), len(sizes))
    reach = 1.5 if n.undefined or n.attribute("padding_mode") == "zeros" else 1
    n.tensor(1, grid, ANY if n.open_point(0.1) else Values(-reach, reach))


@rule("AffineGrid", weight=0.6, needs_finite=True)
def affine_grid(n: NodeBuilder) -> None:
    rank, batch = n.choices.pick((2, 3)), draw_size(n.choices, 1, 3)
    least = 2 if n.attribute("align_corners") and not n.undefined else 1
    n.tensor(0, (batch, rank, rank + 1))
    n.exactly(1, [batch, 1, *(draw_size(n.choices, least, 5) for _ in range(rank))])


def _boxes(n: NodeBuilder, shape: Dims, count: int) -> Array:
    """Rows of x1, y1, x2, y2 on a grid of halves, some of them reaching past the image."""
    corners = draw_indices(n.choices, (count, 2, 2), 0, 2 * max(shape[2:]) + 2) / 2
    return np.sort(corners, axis=1).reshape(count, 4)


@rule("MaxRoiPool RoiAlign", weight=0.6)
def regions(n: NodeBuilder) -> None:
    shape = n.tensor(0, values=n.defined(FINITE), ranks=(4, 4), least=1)
    count = draw_size(n.choices, 1, 3)
    boxes, images = _boxes(n, shape, count), draw_indices(n.choices, (count,), 0, shape[0] - 1)
    if n.name == "RoiAlign":
        n.exactly(1, boxes if n.undefined else np.add(boxes, (0, 0, 0.5, 0.5)), shapes=False)
        n.exactly(2, images, shapes=False)
    else:
        n.exactly(1, np.column_stack([images, boxes]), shapes=False)
        n.set(pooled_shape=[draw_size(n.choices, 1, 3) for _ in range(2)])


@rule("NonMaxSuppression", weight=0.6)
def non_max_suppression(n: NodeBuilder) -> None:
    batch, classes, count = (draw_size(n.choices, 1, most) for most in (2, 3, 17))
    n.tensor(0, (batch, count, 4), Values(0, 8) if n.attribute("center_point_box") else MODERATE)
    n.tensor(1, (batch, classes, count), PROBABILITY)
    if n.chance(0.9):
        n.exactly(2, [n.choices.pick((2, 1, 100, 0))])
    if n.chance(0.8):
        n.exactly(3, [n.choices.pick((math.pi / 6, 0.0, 0.11, 1.0))], shapes=False)
    if n.chance(0.5):
        n.exactly(4, [n.choices.pick((0.3, 0.7, -1.0))], shapes=False)
