"""Orders, shapes and attributes for which any result is legal. Each docstring is our choice."""

from typing import Any

import numpy as np

from refonnx.differential.executed import ExecutedNode, as_float64, is_float_tensor
from refonnx.differential.formats import format_of
from refonnx.differential.open_points import probes
from refonnx.differential.open_points.table import open_point
from refonnx.ops.standard.einsum import axis_labels
from refonnx.ops.standard.indexing import element_coordinates, tuple_coordinates
from refonnx.values.rounding import round_to

REDUCTIONS = """
    ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare
"""

# Order.


@open_point("repeated-index", "undefined", "Scatter ScatterElements ScatterND MaxUnpool")
def _repeated_index(node: ExecutedNode) -> Any:
    """Of several updates to one element, with no reduction, the last wins."""
    indices = node.inputs[1]
    if node.attribute("reduction", "none") != "none" or not node.y.size:
        return False
    if node.operator == "MaxUnpool":
        return np.bincount(indices.ravel(), minlength=node.y.size).reshape(node.y.shape) > 1
    if node.operator == "ScatterND":
        targets = tuple_coordinates(node.x, indices)
    else:
        targets = element_coordinates(node.x, indices, node.attribute("axis") % node.x.ndim)
    hits = np.zeros(node.x.shape, np.int64)
    np.add.at(hits, targets, 1)
    return hits > 1 if targets else indices.size != 1


@open_point("unsorted-topk", "undefined", "TopK")
def _unsorted_topk(node: ExecutedNode) -> Any:
    """TopK with sorted = 0 sorts all the same."""
    return not node.attribute("sorted", 1) and node.y.shape[node.attribute("axis")] > 1


@open_point("suppression-threshold", "undefined shape", "NonMaxSuppression")
def _suppression_threshold(node: ExecutedNode) -> Any:
    """A score equal to the threshold is kept, and an overlap within rounding of the threshold is
    compared in float32."""
    if node.input(4) is not None and (node.inputs[1] == node.inputs[4].reshape(())).any():
        return True
    if node.input(3) is None:
        return False
    nudged = (np.clip(node.wide(3) * (1 + sign * 1e-5), 0, 1) for sign in (-1, 1))
    return any(not np.array_equal(node.rerun({3: limit})[0], node.y) for limit in nudged)


@open_point(
    "label-tie",
    "undefined",
    "ai.onnx.ml.LinearClassifier ai.onnx.ml.TreeEnsembleClassifier ai.onnx.ml.SVMClassifier",
)
def _label_tie(node: ExecutedNode) -> Any:
    """Of classes whose scores tie, the first is the label."""
    scores = np.sort(as_float64(node.outputs[-1]), axis=-1)
    if scores.shape[-1] < 2:
        return False
    return ~(scores[..., -1] - scores[..., -2] > 1e-5 * np.abs(scores).max(-1)), False


# Shapes and coordinates.


@open_point("loop-without-condition", "undefined shape", "Loop")
def _loop_without_condition(node: ExecutedNode) -> Any:
    """A Loop with no `cond` stops when its body returns false."""
    names = node.step.node.input
    if len(names) > 1 and names[1]:
        return False
    body = node.attribute("body").graph
    makers = {name: step for step in body.steps for name in step.outputs}
    condition = body.outputs[0].name
    while condition in makers and makers[condition].node.op_type == "Identity":
        condition = makers[condition].inputs[0]
    if condition in makers and makers[condition].node.op_type == "Constant":
        return not np.all(makers[condition].attributes.get("value"))
    return condition != body.inputs[1].name and not np.all(body.constants.get(condition))


@open_point("no-trips", "undefined shape", "Loop Scan")
def _no_trips(node: ExecutedNode) -> Any:
    """After no trips, a scan output has the shape that one trip would give, with length 0."""
    return tuple(isinstance(y, np.ndarray) and not y.size for y in node.outputs)


@open_point("backward-slice", "undefined shape", "Slice")
def _backward_slice(node: ExecutedNode) -> Any:
    """A backward Slice to the largest integer is empty, by the clamping rule."""
    if node.input(4) is None:
        return False
    return bool(((node.inputs[4] < 0) & np.isin(node.inputs[2], (2**31 - 1, 2**63 - 1))).any())


@open_point("empty-axes", "undefined shape", "Squeeze")
def _empty_axes(node: ExecutedNode) -> Any:
    """Squeeze with an empty list of axes changes nothing."""
    axes = node.attribute("axes", node.input(1))
    return axes is not None and not len(axes) and 1 in node.x.shape


@open_point("repeated-axis", "undefined shape", f"Squeeze {REDUCTIONS}")
def _repeated_axis(node: ExecutedNode) -> Any:
    """An axis that is named twice counts once."""
    axes = node.attribute("axes", node.input(1))
    named = [] if axes is None else [int(axis) % max(node.x.ndim, 1) for axis in np.ravel(axes)]
    return len(set(named)) < len(named)


@open_point("nothing-to-mirror", "refusable", "Pad")
def _nothing_to_mirror(node: ExecutedNode) -> Any:
    """Reflecting an axis of length 1 repeats its element."""
    lengths = zip(node.x.shape, node.y.shape, strict=True)
    return node.attribute("mode") == "reflect" and any(old == 1 < new for old, new in lengths)


@open_point("nearest-excluded", "refusable", "Resize")
def _nearest_excluded(node: ExecutedNode) -> Any:
    """exclude_outside changes nothing in nearest mode, although it could leave no weight."""
    return node.attribute("mode") == "nearest" and bool(node.attribute("exclude_outside"))


@open_point("outside-the-grid", "undefined", "GridSample com.microsoft.GridSample")
def _outside_the_grid(node: ExecutedNode) -> Any:
    """Outside the image, a cubic sample with border padding repeats the border for each tap, and
    does not move the coordinate. A nearest one is reflected before a tie is rounded."""
    mode, padding, grid = node.attribute("mode"), node.attribute("padding_mode"), node.wide(1)
    outside = np.expand_dims((np.abs(grid) > 1).any(axis=-1), 1)
    if (mode, padding) == ("nearest", "reflection") and outside.any() and node.y.size:
        places = np.arange(node.x.size, dtype=np.float64).reshape(node.x.shape)
        below, above = (node.evaluate([places, grid + step]) for step in (-1e-9, 1e-9))
        return outside & (below != above)
    return mode.endswith("cubic") and padding == "border" and outside


@open_point("near-whole-length", "undefined shape", "Resize Upsample Range")
def _near_whole_length(node: ExecutedNode) -> Any:
    """Resize rounds length times scale to float32 before the floor (10 by 0.7 is 7), and counts
    the roi of a crop. Range takes the ceiling of the float64 quotient."""
    if node.operator == "Range":
        if not is_float_tensor(node.y):
            return False
        start, limit, delta = (node.wide(index) for index in range(3))
        slack = 4 * format_of(node.y.dtype).eps * (abs(start) + abs(limit)) / abs(delta)
        count = (limit - start) / delta
        return bool(0 < abs(count - np.round(count)) <= slack)
    scales = probes.resize_scales(node)
    crops = node.attribute("coordinate_transformation_mode") == "tf_crop_and_resize"
    return any(crops or probes.is_near_whole(length * scale) for length, scale in scales)


@open_point("near-tie-coordinate", "undefined", "Resize Upsample")
def _near_tie_coordinate(node: ExecutedNode) -> Any:
    """Coordinates are exact fractions, so a nearest neighbour or a crop's edge never depends on
    rounding. In float32 they can, unless the scale is a short binary fraction."""
    crops = node.attribute("coordinate_transformation_mode") == "tf_crop_and_resize"
    if node.attribute("mode") != "nearest" and not crops:
        return False
    return probes.coordinates_near_a_jump(node)


@open_point("non-finite-coordinate", "refusable", "GridSample DeformConv RoiAlign")
def _non_finite_coordinate(node: ExecutedNode) -> Any:
    """GridSample at NaN is NaN (0 for nearest), and at infinity lies outside the image. Any
    sampler may refuse a coordinate that is not finite."""
    return probes.has_non_finite(node.inputs[2 if node.operator == "DeformConv" else 1])


@open_point("empty-region", "undefined", "RoiAlign")
def _empty_region(node: ExecutedNode) -> Any:
    """A region of no height or width has no adaptive samples, and pools to 0."""
    is_adaptive = not node.attribute("sampling_ratio")
    if not (is_adaptive and node.attribute("coordinate_transformation_mode") == "half_pixel"):
        return False
    boxes = node.wide(1) * node.attribute("spatial_scale")
    return (boxes[:, 2:] <= boxes[:, :2]).any(axis=1).reshape(-1, 1, 1, 1)


@open_point("window-in-padding", "refusable", "MaxPool AveragePool LpPool")
def _window_in_padding(node: ExecutedNode) -> Any:
    """A window that lies wholly in padding gives -inf (index -1), or 0 for an average or a norm."""
    if not node.y.size:
        return False
    ones = np.ones(node.x.shape)
    padded = any(node.attribute("pads", ())) or any(d > 1 for d in node.attribute("dilations", ()))
    return padded and ~(as_float64(node.rerun({0: ones})[0]) > 0)


@open_point(
    "window-count", "undefined shape", "MaxPool AveragePool LpPool Conv ConvInteger QLinearConv"
)
def _window_count(node: ExecutedNode) -> Any:
    """ceil_mode changes nothing under auto_pad, and a kernel larger than the padded input gives no
    window."""
    slides = probes.slides(node)
    if node.attribute("auto_pad").startswith("SAME"):
        return False
    rooms = [(s.before + s.size + s.after - s.span, s.stride) for s in slides]
    valid = node.attribute("ceil_mode") and node.attribute("auto_pad") == "VALID"
    return any(room < 0 or (valid and room % stride) for room, stride in rooms)


@open_point(
    "negative-padding", "refusable", "MaxPool AveragePool LpPool Conv ConvInteger QLinearConv"
)
def _negative_padding(node: ExecutedNode) -> Any:
    """Where SAME padding would be negative (a stride above the kernel), there is none."""
    # Half of -1 truncates to no shift, but an average counts the padding as well.
    harmless = 0 if node.operator == "AveragePool" else 1
    return node.attribute("auto_pad").startswith("SAME") and any(
        s.reach < s.size - harmless for s in probes.slides(node)
    )


@open_point("transpose-output-shape", "refusable", "ConvTranspose")
def _transpose_output_shape(node: ExecutedNode) -> Any:
    """An output larger than the full result is extended at the end. ConvTranspose-1 cuts odd
    padding by its own formula."""
    if not (node.attribute("output_shape") or node.attribute("auto_pad").startswith("SAME")):
        return False
    extra = node.attribute("output_padding") or [0] * (node.x.ndim - 2)
    cut = [
        (s.size - 1) * s.stride + s.span + padding - s.steps
        for s, padding in zip(probes.slides(node), extra, strict=True)
    ]
    # Half of -1 may be rounded either way. An official case settles that, but not for SAME.
    least = 0 if node.attribute("auto_pad").startswith("SAME") else -1
    return any(total < least or (node.version == 1 and total > 0 and total % 2) for total in cut)


@open_point("single-sample-grid", "undefined", "AffineGrid")
def _single_sample_grid(node: ExecutedNode) -> Any:
    """With align_corners, an axis of length 1 has coordinate -1."""
    return bool(node.attribute("align_corners")) and 1 in node.y.shape[1:-1]


# Single operators.


@open_point("threshold-type", "undefined", "Shrink ThresholdedRelu")
def _threshold_type(node: ExecutedNode) -> Any:
    """The input is compared with the attribute itself, not with its value in the input's type."""
    threshold = np.float64(node.attribute("lambd", node.attribute("alpha")))
    held = as_float64(round_to(np.asarray(threshold), node.x.dtype))
    return held != threshold and np.abs(node.wide(0)) == abs(held)


@open_point("stretched-letter", "refusable", "Einsum")
def _stretched_letter(node: ExecutedNode) -> Any:
    """A letter of size 1 broadcasts, as an ellipsis does."""
    terms, _ = axis_labels(node.attribute("equation"), [x.ndim for x in node.inputs])
    sized = {
        (label, size)
        for term, x in zip(terms, node.inputs, strict=True)
        for label, size in zip(term, x.shape, strict=True)
        if label.isalpha()
    }
    return len(sized) > len(dict(sized))


@open_point("stretched-zero-point", "refusable", "MatMulInteger QLinearMatMul")
def _stretched_zero_point(node: ExecutedNode) -> Any:
    """A zero point or a scale with one element serves for all rows or columns, whatever its rank
    and the size of the other."""
    if node.operator == "QLinearMatMul":
        return any(node.inputs[at].size != node.inputs[at + 1].size for at in (1, 4, 6))
    for at, summed in (0, -1), (1, -2):
        zero, shape = node.input(at + 2), list(node.inputs[at].shape)
        if zero is not None and zero.size == 1 and zero.ndim > 1:
            if len(shape) < 2:
                return True
            shape[summed] = 1
            if tuple(shape) != zero.shape:
                return True
    return False


@open_point("no-spatial-axis", "refusable", "InstanceNormalization")
def _no_spatial_axis(node: ExecutedNode) -> Any:
    """An input of rank 2 is normalised as if each channel had one element."""
    return node.x.ndim < 3


@open_point("one-hot-index", "undefined", "OneHot")
def _one_hot_index(node: ExecutedNode) -> Any:
    """An index that is not finite, or negative before opset 11, gives only off values."""
    indices = node.wide(0)
    return not (np.abs(indices) < 2.0**63).all() or (node.version < 11 and (indices < 0).any())


@open_point("saved-statistics", "padding", "BatchNormalization")
def _saved_statistics(node: ExecutedNode) -> Any:
    """Before opset 14, `saved_var` is the batch's variance."""
    return len(node.outputs) == 5 and (False, False, False, False, True)


@open_point("empty-sequence-state", "undefined", "RNN GRU LSTM")
def _empty_sequence_state(node: ExecutedNode) -> Any:
    """A sequence of length 0 keeps its initial state. Affine and ScaledTanh default to the
    identity's parameters."""
    unset = {"Affine", "ScaledTanh"} & set(node.attribute("activations", ()))
    given = node.attribute("activation_alpha") and node.attribute("activation_beta")
    return bool(unset and not given) or not (node.x.size and node.wide(4, default=1).all())


@open_point("attention-scale", "refusable", "Attention")
def _attention_scale(node: ExecutedNode) -> Any:
    """A scale that is not positive and a negative softcap are used as given. From opset 24, a mask
    whose last dimension is 1 is padded with -inf."""
    short = node.version >= 24 and node.input(3) is not None and node.inputs[3].shape[-1:] == (1,)
    short = short and sum(x.shape[-2] for x in (node.input(1), node.input(4)) if x is not None) > 1
    return node.attribute("scale", 1) <= 0 or node.attribute("softcap", 0) < 0 or short


@open_point("text-rules", "undefined shape", "StringNormalizer StringSplit")
def _text_rules(node: ExecutedNode) -> Any:
    """Case and white space beyond ASCII follow Unicode. Split, "" is one substring."""
    texts = node.x.ravel().tolist()
    empty = "" in texts and bool(node.attribute("delimiter"))
    return not texts or empty or not all(text.isascii() for text in texts)
