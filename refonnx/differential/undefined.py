"""Open points where any result is legal. Each docstring says what refonnx returns."""

from typing import Any

import numpy as np

from refonnx.differential import probes
from refonnx.differential.families import is_training_dropout
from refonnx.differential.formats import format_of
from refonnx.differential.observed import Observed, as_float64, is_float_tensor, is_integer_tensor
from refonnx.differential.open_points import open_point
from refonnx.differential.probes import has_non_finite, infinities, nans
from refonnx.ops.indexing import element_coordinates, tuple_coordinates
from refonnx.values.dtypes import BOOL, STRING, bit_width, finite_range
from refonnx.values.rounding import round_to

# Random numbers.


@open_point(
    "random",
    "undefined",
    "Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
)
def _random(node: Observed) -> Any:
    """Random operators, and Dropout in training, draw from the seed."""
    return node.operator != "Dropout" or is_training_dropout(node)


@open_point("dropout-mask", "undefined", "Dropout")
def _dropout_mask(node: Observed) -> Any:
    """Before opset 12, Dropout's mask outside training is all ones."""
    return node.version < 12 and (False, True)


# Conversions.


@open_point("float-to-integer", "undefined", "Cast CastLike")
def _float_to_integer(node: Observed) -> Any:
    """A float is truncated into int32 (int64 for uint32 and the 64-bit types), whose lowest value
    stands for NaN, infinity and whatever does not fit; then the low bits are kept. NaN is 0 in
    int8 and INT_MIN in int32. Types under 8 bits truncate, and give 0 out of range."""
    if not (is_float_tensor(node.x) and is_integer_tensor(node.y)):
        return False
    x, (lowest, highest) = as_float64(node.x), finite_range(node.y.dtype)
    fits = (np.trunc(x) >= lowest) & (np.trunc(x) < highest + 1)
    return ~fits | ((bit_width(node.y.dtype) < 8) & (x % 1 != 0))


@open_point("narrow-float-specials", "undefined", "Cast CastLike QuantizeLinear")
def _narrow_float_specials(node: Observed) -> Any:
    """NaN is +0 in float4 and float6. Infinity is NaN in a FNUZ float8 before opset 24.
    float8e8m0 takes the magnitude of a negative number."""
    name = node.y.dtype.name
    if node.x.dtype == STRING or not is_float_tensor(node.y) or node.y.itemsize > 1:
        return False
    if "e8m0" in name:
        return ~((node.wide(0) >= 2.0**-127) & (node.wide(0) <= 2.0**127))
    if name.endswith("fnuz") and node.version < 24:
        return infinities(node.x)
    return bit_width(node.y.dtype) < 8 and nans(node.x)


@open_point("number-as-text", "refusable", "Cast CastLike ai.onnx.ml.CastMap")
def _number_as_text(node: Observed) -> Any:
    """A float or a bool becomes the fewest digits that read back: `0.1`, `1e+20`, `3`, `NaN`,
    `INF`. Text that is a fraction or out of range becomes an integer as a float would."""
    if node.y.dtype == STRING:
        return isinstance(node.x, dict) or is_float_tensor(node.x) or node.x.dtype == BOOL
    if isinstance(node.x, dict) or node.x.dtype != STRING or is_float_tensor(node.y):
        return False
    return node.x != np.frompyfunc(lambda number: str(int(number)), 1, 1)(node.y)


@open_point("quantize-non-finite", "undefined", "QuantizeLinear DynamicQuantizeLinear")
def _quantize_non_finite(node: Observed) -> Any:
    """Quantised to an integer, NaN is 0 and infinity saturates. A dynamic range that is empty has
    scale 1."""
    if node.operator == "DynamicQuantizeLinear":
        x = node.wide(0)
        span = x.max(initial=0.0) - x.min(initial=0.0)
        return not x.size or not (span == 0 or 255 * 2.0**-126 <= span < 2.0**128)
    scale = node.wide(1)
    if not (np.isfinite(scale) & (scale != 0)).all():
        return True
    return is_integer_tensor(node.y) and ~np.isfinite(node.wide(0))


@open_point("bitcast-bits", "undefined", "BitCast")
def _bitcast_bits(node: Observed) -> Any:
    """BitCast keeps a NaN's bits, and a byte above 1 in a bool."""
    return node.y.view(np.uint8) > 1 if node.y.dtype == BOOL else nans(node.x)


# Integers.


@open_point("integer-division", "refusable", "Div Mod")
def _integer_division(node: Observed) -> Any:
    """Integer Div or Mod by 0 is 0, and INT_MIN / -1 is INT_MIN. A crash is still a finding."""
    if not is_integer_tensor(node.y):
        return False
    lowest, divisor = finite_range(node.y.dtype)[0], node.inputs[1]
    if node.attribute("broadcast"):
        return bool((divisor == 0).any() or ((node.x == lowest).any() and (divisor < 0).any()))
    return (divisor == 0) | (lowest < 0 and (node.x == lowest) & (divisor == -1))


@open_point(
    "integer-overflow",
    "undefined",
    "Pow ReduceSum ReduceProd ReduceL1 ReduceSumSquare CumSum CumProd MatMul Gemm Einsum Shrink",
)
def _integer_overflow(node: Observed) -> Any:
    """Integer powers, sums and products that overflow wrap around. 0 to a negative power is 0."""
    return probes.overflows(node, absolute=node.operator not in ("Pow", "Shrink"))


@open_point(
    "integer-inner-overflow", "undefined", "ReduceMean ReduceL2 ReduceLogSum ReduceLogSumExp"
)
def _integer_inner_overflow(node: Observed) -> Any:
    """These reductions of integers give the true value, although their inner sum does not fit, or
    what Cast gives if that value is not finite."""
    result = probes.unrounded_result(node)
    if result is None:
        return False
    sizes = probes.unrounded_result(node, absolute=True)
    assert sizes is not None
    inner = {
        "ReduceMean": sizes * node.x.size / max(node.y.size, 1),
        "ReduceL2": sizes * sizes,
        "ReduceLogSum": np.exp(sizes),
        "ReduceLogSumExp": sizes * 2**11,  # The function body goes through float64.
    }[node.operator]
    return ~np.isfinite(result) | (inner >= finite_range(node.y.dtype)[1] * (1 - 1e-9))


@open_point("integer-with-fraction", "undefined", "Gemm Shrink Pow")
def _integer_with_fraction(node: Observed) -> Any:
    """Integers with a fractional alpha, beta, bias, lambd or exponent give the exact value,
    truncated once."""
    if not is_integer_tensor(node.y):
        return False
    if node.operator == "Pow":
        return is_float_tensor(node.inputs[1]) and node.wide(1) % 1 != 0
    return any(node.attribute(name, 0) % 1 for name in ("alpha", "beta", "bias", "lambd"))


@open_point("wide-shift", "undefined", "BitShift")
def _wide_shift(node: Observed) -> Any:
    """Before opset 28, a shift by the type's width or more gives 0."""
    return node.version < 28 and node.inputs[1] >= bit_width(node.y.dtype)


# NaN and infinity.


@open_point("nan-in-order", "undefined", "ReduceMax ReduceMin GlobalMaxPool MaxPool MaxRoiPool")
def _nan_in_order(node: Observed) -> Any:
    """The maximum or minimum of several values is NaN if one of them is."""
    return nans(node.y)


@open_point(
    "nan-in-ranking",
    "undefined",
    "ArgMax ArgMin Hardmax TopK ScatterElements ScatterND Shrink ThresholdedRelu",
)
def _nan_in_ranking(node: Observed) -> Any:
    """NaN is the extreme for ArgMax, ArgMin and Hardmax, the largest for TopK, wins a Scatter's
    max or min, and fails the test of Shrink and ThresholdedRelu."""
    if node.operator.startswith("Scatter"):
        return node.attribute("reduction") in ("max", "min") and nans(node.y)
    unordered = nans(node.x)
    if node.operator in ("Shrink", "ThresholdedRelu") or not unordered.any():
        return unordered
    if node.operator == "Hardmax" and node.version < 13:
        return True
    return unordered.any(node.attribute("axis"), keepdims=node.attribute("keepdims", 1) != 0)


@open_point("nan-in-selection", "undefined shape", "Unique NonMaxSuppression")
def _nan_in_selection(node: Observed) -> Any:
    """Unique has one NaN, sorted last, and the zero that comes first. NonMaxSuppression ranks NaN
    last."""
    if node.operator == "NonMaxSuppression":
        return has_non_finite(*node.inputs[:2])
    signs = np.signbit(node.wide(0)[node.x == 0]) if is_float_tensor(node.x) else ()
    return bool(nans(node.x).any()) or len(set(signs)) > 1


@open_point("clip-infinity", "undefined", "Clip")
def _clip_infinity(node: Observed) -> Any:
    """With no bound, Clip keeps infinity (Clip-6 has finite defaults)."""
    y = node.y
    return is_float_tensor(y) and (
        infinities(y) | (node.version == 6 and np.abs(as_float64(y)) > 3.4e38)
    )


@open_point(
    "zero-times-infinity",
    "undefined",
    "Gelu GeGLU HardSwish Mish Softsign SwiGLU Swish Softmax LogSoftmax PRelu LeakyRelu",
)
def _zero_times_infinity(node: Observed) -> Any:
    """Where the formula meets 0 times infinity or infinity minus infinity, the result is NaN:
    Gelu(-inf), Softsign(inf), Softmax of a row that is all -inf or holds +inf."""
    return any(infinities(x).any() for x in node.inputs) and nans(node.y)


@open_point(
    "non-finite-spreads",
    "undefined",
    """AffineGrid Attention BatchNormalization CausalConvWithState Conv ConvTranspose DFT DeformConv
    Det Einsum GRU GridSample GroupNormalization InstanceNormalization LRN LSTM LayerNormalization
    LinearAttention LpNormalization MeanVarianceNormalization NegativeLogLikelihoodLoss
    RMSNormalization RNN Resize RoiAlign STFT SoftmaxCrossEntropyLoss Upsample
    ai.onnx.preview.FlexAttention ai.onnx.ml.LinearClassifier ai.onnx.ml.LinearRegressor
    ai.onnx.ml.Normalizer ai.onnx.ml.SVMClassifier ai.onnx.ml.SVMRegressor""",
)
def _non_finite_spreads(node: Observed) -> Any:
    """How far a NaN or an infinity spreads depends on the algorithm. A sample of weight 0 and a
    hidden key are not read; a convolution's padding is multiplied."""
    if node.operator in ("Resize", "Upsample") and node.attribute("mode") == "nearest":
        return False
    operands = {"Attention": node.inputs[:3] + node.inputs[4:], "Conv": node.inputs[1:2]}
    if not has_non_finite(*operands.get(node.operator, node.inputs)):
        return False
    by_row = node.operator.endswith("Normalization") and len(node.outputs) == 1
    return nans(node.y) | infinities(node.y) if by_row and not infinities(node.x).any() else True


@open_point(
    "nothing-to-average",
    "refusable",
    """ReduceMean GlobalAveragePool GlobalMaxPool LpNormalization NegativeLogLikelihoodLoss
    SoftmaxCrossEntropyLoss BlackmanWindow HammingWindow HannWindow Attention BatchNormalization
    GroupNormalization InstanceNormalization LayerNormalization RMSNormalization""",
)
def _nothing_to_average(node: Observed) -> Any:
    """0 / 0 is NaN, or 0 for integers: a mean of nothing, a loss with every sample ignored, a
    symmetric window of one element. The global maximum of an empty image is -inf."""
    if node.operator.endswith("Window"):
        return node.y.size == 1 and not node.attribute("periodic")
    if not node.x.size:
        return any(y is not None and y.size for y in node.outputs)
    return not has_non_finite(*node.inputs) and nans(node.y)


# Order.


@open_point("repeated-index", "undefined", "Scatter ScatterElements ScatterND MaxUnpool")
def _repeated_index(node: Observed) -> Any:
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
def _unsorted_topk(node: Observed) -> Any:
    """TopK with sorted = 0 sorts all the same."""
    return not node.attribute("sorted", 1) and node.y.shape[node.attribute("axis")] > 1


@open_point("suppression-threshold", "undefined shape", "NonMaxSuppression")
def _suppression_threshold(node: Observed) -> Any:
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
def _label_tie(node: Observed) -> Any:
    """Of classes whose scores tie, the first is the label."""
    scores = np.sort(as_float64(node.outputs[-1]), axis=-1)
    if scores.shape[-1] < 2:
        return False
    return ~(scores[..., -1] - scores[..., -2] > 1e-5 * np.abs(scores).max(-1)), False


# Shapes and coordinates.


@open_point("loop-without-condition", "undefined shape", "Loop")
def _loop_without_condition(node: Observed) -> Any:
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
def _no_trips(node: Observed) -> Any:
    """After no trips, a scan output has the shape that one trip would give, with length 0."""
    return tuple(isinstance(y, np.ndarray) and not y.size for y in node.outputs)


@open_point("backward-slice", "undefined shape", "Slice")
def _backward_slice(node: Observed) -> Any:
    """A backward Slice to the largest integer is empty, by the clamping rule."""
    if node.input(4) is None:
        return False
    return bool(((node.inputs[4] < 0) & np.isin(node.inputs[2], (2**31 - 1, 2**63 - 1))).any())


@open_point("empty-axes", "undefined shape", "Squeeze")
def _empty_axes(node: Observed) -> Any:
    """Squeeze with an empty list of axes changes nothing."""
    axes = node.attribute("axes", node.input(1))
    return axes is not None and not len(axes) and 1 in node.x.shape


@open_point("near-whole-length", "undefined shape", "Resize Upsample Range")
def _near_whole_length(node: Observed) -> Any:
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
def _near_tie_coordinate(node: Observed) -> Any:
    """Coordinates are exact fractions, so a nearest neighbour or a crop's edge never depends on
    rounding. In float32 they can, unless the scale is a short binary fraction."""
    crops = node.attribute("coordinate_transformation_mode") == "tf_crop_and_resize"
    if node.attribute("mode") != "nearest" and not crops:
        return False
    return probes.coordinates_near_a_jump(node)


@open_point("window-in-padding", "refusable", "MaxPool AveragePool LpPool")
def _window_in_padding(node: Observed) -> Any:
    """A window that lies wholly in padding gives -inf (index -1), or 0 for an average or a norm."""
    if not node.y.size:
        return False
    ones = np.ones(node.x.shape)
    padded = any(node.attribute("pads", ())) or any(d > 1 for d in node.attribute("dilations", ()))
    return padded and ~(as_float64(node.rerun({0: ones})[0]) > 0)


@open_point("window-count", "undefined shape", "MaxPool AveragePool LpPool")
def _window_count(node: Observed) -> Any:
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
def _negative_padding(node: Observed) -> Any:
    """Where SAME padding would be negative (a stride above the kernel), there is none."""
    return node.attribute("auto_pad").startswith("SAME") and any(
        s.reach < s.size - 1 for s in probes.slides(node)
    )


@open_point("transpose-output-shape", "refusable", "ConvTranspose")
def _transpose_output_shape(node: Observed) -> Any:
    """An output larger than the full result is extended at the end. ConvTranspose-1 cuts odd
    padding by its own formula."""
    if not (node.attribute("output_shape") or node.attribute("auto_pad").startswith("SAME")):
        return False
    extra = node.attribute("output_padding") or [0] * (node.x.ndim - 2)
    cut = [
        (s.size - 1) * s.stride + s.span + padding - s.steps
        for s, padding in zip(probes.slides(node), extra, strict=True)
    ]
    return any(total < -1 or (node.version == 1 and total > 0 and total % 2) for total in cut)


@open_point("single-sample-grid", "undefined", "AffineGrid")
def _single_sample_grid(node: Observed) -> Any:
    """With align_corners, an axis of length 1 has coordinate -1."""
    return bool(node.attribute("align_corners")) and 1 in node.y.shape[1:-1]


# Single operators.


@open_point("threshold-type", "undefined", "Shrink ThresholdedRelu")
def _threshold_type(node: Observed) -> Any:
    """The input is compared with the attribute itself, not with its value in the input's type."""
    threshold = np.float64(node.attribute("lambd", node.attribute("alpha")))
    held = as_float64(round_to(np.asarray(threshold), node.x.dtype))
    return held != threshold and np.abs(node.wide(0)) == abs(held)


@open_point("one-hot-index", "undefined", "OneHot")
def _one_hot_index(node: Observed) -> Any:
    """An index that is not finite, or negative before opset 11, gives only off values."""
    indices = node.wide(0)
    return not (np.abs(indices) < 2.0**63).all() or (node.version < 11 and (indices < 0).any())


@open_point("saved-statistics", "undefined", "BatchNormalization")
def _saved_statistics(node: Observed) -> Any:
    """Before opset 14, `saved_var` is the batch's variance."""
    return len(node.outputs) == 5 and (False, False, False, False, True)


@open_point("empty-sequence-state", "undefined", "RNN GRU LSTM")
def _empty_sequence_state(node: Observed) -> Any:
    """A sequence of length 0 keeps its initial state. Affine and ScaledTanh default to the
    identity's parameters."""
    unset = {"Affine", "ScaledTanh"} & set(node.attribute("activations", ()))
    given = node.attribute("activation_alpha") and node.attribute("activation_beta")
    return bool(unset and not given) or not (node.x.size and node.wide(4, default=1).all())


@open_point("attention-scale", "refusable", "Attention")
def _attention_scale(node: Observed) -> Any:
    """A scale that is not positive and a negative softcap are used as given. From opset 24, a mask
    whose last dimension is 1 is padded with -inf."""
    short = node.version >= 24 and node.input(3) is not None and node.inputs[3].shape[-1:] == (1,)
    return node.attribute("scale", 1) <= 0 or node.attribute("softcap", 0) < 0 or short


@open_point("text-rules", "undefined shape", "StringNormalizer StringSplit")
def _text_rules(node: Observed) -> Any:
    """Case and white space beyond ASCII follow Unicode. Split, "" is one substring."""
    texts = node.x.ravel().tolist()
    empty = "" in texts and bool(node.attribute("delimiter"))
    return not texts or empty or not all(text.isascii() for text in texts)
