"""Numbers for which any result is legal. Each docstring says what refonnx returns."""

from typing import Any

import numpy as np

from refonnx.differential.executed import (
    ExecutedNode,
    as_float64,
    is_float_tensor,
    is_integer_tensor,
)
from refonnx.differential.open_points import probes
from refonnx.differential.open_points.probes import has_non_finite, infinities, nans
from refonnx.differential.open_points.reach import spoilt_samples
from refonnx.differential.open_points.table import open_point
from refonnx.values.dtypes import BOOL, STRING, bit_width, finite_range

# Random numbers.


@open_point(
    "random",
    "undefined",
    "Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
)
def _random(node: ExecutedNode) -> Any:
    """Random operators, and Dropout in training, draw from the seed."""
    return not node.only_moves


@open_point("dropout-mask", "padding", "Dropout")
def _dropout_mask(node: ExecutedNode) -> Any:
    """Before opset 12, Dropout's mask outside training is all ones."""
    return node.version < 12 and (False, True)


# Conversions.


@open_point("float-to-integer", "undefined", "Cast CastLike")
def _float_to_integer(node: ExecutedNode) -> Any:
    """A float is truncated into int32 (int64 for uint32 and the 64-bit types), whose lowest value
    stands for NaN, infinity and whatever does not fit; then the low bits are kept. NaN is 0 in
    int8 and INT_MIN in int32. Types under 8 bits truncate, and give 0 out of range."""
    if not (is_float_tensor(node.x) and is_integer_tensor(node.y)):
        return False
    x, (lowest, highest) = as_float64(node.x), finite_range(node.y.dtype)
    fits = (np.trunc(x) >= lowest) & (np.trunc(x) < highest + 1)
    return ~fits | ((bit_width(node.y.dtype) < 8) & (x % 1 != 0))


@open_point("narrow-float-specials", "undefined", "Cast CastLike QuantizeLinear")
def _narrow_float_specials(node: ExecutedNode) -> Any:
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
def _number_as_text(node: ExecutedNode) -> Any:
    """A float or a bool becomes the fewest digits that read back: `0.1`, `1e+20`, `3`, `NaN`,
    `INF`. Text that is a fraction or out of range becomes an integer as a float would."""
    if node.y.dtype == STRING:
        return isinstance(node.x, dict) or is_float_tensor(node.x) or node.x.dtype == BOOL
    if isinstance(node.x, dict) or node.x.dtype != STRING or is_float_tensor(node.y):
        return False
    return node.x != np.frompyfunc(lambda number: str(int(number)), 1, 1)(node.y)


@open_point("quantize-non-finite", "undefined", "QuantizeLinear DynamicQuantizeLinear")
def _quantize_non_finite(node: ExecutedNode) -> Any:
    """Quantised to an integer, NaN is 0 and infinity saturates. A dynamic range that is empty has
    scale 1."""
    if node.operator == "DynamicQuantizeLinear":
        x = node.wide(0)
        span = x.max(initial=0.0) - x.min(initial=0.0)
        return not x.size or not (span == 0 or 255 * 2.0**-126 <= span < 2.0**128)
    return is_integer_tensor(node.y) and ~np.isfinite(node.wide(0))


@open_point("quantize-scale", "refusable", "QuantizeLinear")
def _quantize_scale(node: ExecutedNode) -> Any:
    """A scale that is 0 or not finite divides as any other does."""
    scale = node.wide(1)
    return not (np.isfinite(scale) & (scale != 0)).all()


@open_point("requantize-scale", "refusable", "QLinearConv QLinearMatMul")
def _requantize_scale(node: ExecutedNode) -> Any:
    """With an output scale of 0, or any scale that is not finite, NaN is 0 and infinity
    saturates."""
    return has_non_finite(*node.inputs) or not node.wide(6).all()


@open_point("bitcast-bits", "undefined", "BitCast")
def _bitcast_bits(node: ExecutedNode) -> Any:
    """BitCast keeps a NaN's bits, and a byte above 1 in a bool."""
    return node.y.view(np.uint8) > 1 if node.y.dtype == BOOL else nans(node.x)


# Integers.


@open_point("integer-division", "refusable", "Div Mod")
def _integer_division(node: ExecutedNode) -> Any:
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
def _integer_overflow(node: ExecutedNode) -> Any:
    """Integer powers, sums and products that overflow wrap around. 0 to a negative power is 0."""
    return probes.overflows(node, absolute=node.operator not in ("Pow", "Shrink"))


@open_point(
    "integer-inner-overflow", "undefined", "ReduceMean ReduceL2 ReduceLogSum ReduceLogSumExp"
)
def _integer_inner_overflow(node: ExecutedNode) -> Any:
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
def _integer_with_fraction(node: ExecutedNode) -> Any:
    """Integers with a fractional alpha, beta, bias, lambd or exponent give the exact value,
    truncated once."""
    if not is_integer_tensor(node.y):
        return False
    if node.operator == "Pow":
        return is_float_tensor(node.inputs[1]) and node.wide(1) % 1 != 0
    return any(node.attribute(name, 0) % 1 for name in ("alpha", "beta", "bias", "lambd"))


@open_point("huge-exponent", "undefined", "Pow")
def _huge_exponent(node: ExecutedNode) -> Any:
    """A negative float to an odd integer power is negative, even if the exponent would turn even
    in float32 (in float64, for a float64 base)."""
    exponent = node.inputs[1]
    if not (is_float_tensor(node.x) and is_integer_tensor(exponent)):
        return False
    digits = 53 if node.x.itemsize == 8 else 24
    return (node.wide(0) < 0) & (exponent % 2 == 1) & (np.abs(node.wide(1)) >= 2.0**digits)


@open_point("wide-shift", "undefined", "BitShift")
def _wide_shift(node: ExecutedNode) -> Any:
    """Before opset 28, a shift by the type's width or more gives 0."""
    return node.version < 28 and node.inputs[1] >= bit_width(node.y.dtype)


# NaN and infinity.


@open_point("nan-in-order", "undefined", "ReduceMax ReduceMin GlobalMaxPool MaxPool MaxRoiPool")
def _nan_in_order(node: ExecutedNode) -> Any:
    """The maximum or minimum of several values is NaN if one of them is."""
    return nans(node.y)


@open_point(
    "nan-in-ranking",
    "undefined",
    "ArgMax ArgMin Hardmax TopK ScatterElements ScatterND Shrink ThresholdedRelu",
)
def _nan_in_ranking(node: ExecutedNode) -> Any:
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
def _nan_in_selection(node: ExecutedNode) -> Any:
    """Unique has one NaN, sorted last, and the zero that comes first. NonMaxSuppression ranks NaN
    last."""
    if node.operator == "NonMaxSuppression":
        return has_non_finite(*node.inputs[:2])
    signs = np.signbit(node.wide(0)[node.x == 0]) if is_float_tensor(node.x) else ()
    return bool(nans(node.x).any()) or len(set(signs)) > 1


@open_point("crossed-bounds", "refusable", "Clip")
def _crossed_bounds(node: ExecutedNode) -> Any:
    """Before opset 13 too, a `min` above `max` gives `max` everywhere."""
    low = node.attribute("min", node.wide(1, default=-np.inf))
    high = node.attribute("max", node.wide(2, default=np.inf))
    return node.version < 13 and bool(np.any(low > high))


@open_point("clip-infinity", "undefined", "Clip")
def _clip_infinity(node: ExecutedNode) -> Any:
    """With no bound, Clip keeps infinity (Clip-6 has finite defaults)."""
    y = node.y
    return is_float_tensor(y) and (
        infinities(y) | (node.version == 6 and np.abs(as_float64(y)) > 3.4e38)
    )


@open_point(
    "zero-times-infinity",
    "undefined",
    "Gelu GeGLU HardSwish Mish Softsign SwiGLU Swish Softmax LogSoftmax PRelu LeakyRelu Selu",
)
def _zero_times_infinity(node: ExecutedNode) -> Any:
    """Where the formula meets 0 times infinity or infinity minus infinity, the result is NaN:
    Gelu(-inf), Softsign(inf), Softmax of a row that is all -inf or holds +inf."""
    return any(infinities(x).any() for x in node.inputs) and nans(node.y)


@open_point("zero-alpha", "undefined", "Celu Gemm HardSigmoid")
def _zero_alpha(node: ExecutedNode) -> Any:
    """An alpha of 0 is multiplied like any other, so a NaN or an infinity gives NaN. Celu,
    whose formula then meets 0 times infinity, keeps an x that is not negative."""
    if node.operator == "Celu":
        return node.attribute("alpha") == 0 and ~(node.wide(0) < 0)
    return node.attribute("alpha") == 0 and nans(node.y)


@open_point(
    "non-finite-spreads",
    "undefined",
    """AffineGrid Attention BatchNormalization CausalConvWithState Conv ConvTranspose DFT DeformConv
    Det Einsum GRU GridSample GroupNormalization InstanceNormalization LRN LSTM LayerNormalization
    LinearAttention LpNormalization MeanVarianceNormalization NegativeLogLikelihoodLoss
    RMSNormalization RNN Resize RoiAlign STFT SoftmaxCrossEntropyLoss Upsample
    ai.onnx.preview.FlexAttention ai.onnx.ml.LinearClassifier ai.onnx.ml.LinearRegressor
    ai.onnx.ml.Normalizer ai.onnx.ml.SVMClassifier ai.onnx.ml.SVMRegressor
    com.microsoft.DynamicQuantizeLSTM""",
)
def _non_finite_spreads(node: ExecutedNode) -> Any:
    """How far a NaN or an infinity spreads within one item of a batch depends on the algorithm. A
    sample of weight 0 and a hidden key are not read; a convolution's padding is multiplied."""
    if node.operator in ("Resize", "Upsample") and node.attribute("mode") == "nearest":
        return False
    operands = {
        "Attention": node.inputs[:3] + node.inputs[4:],
        "Conv": node.inputs[1:2],
        "ConvTranspose": node.inputs[1:2],
    }
    if node.operator == "ConvTranspose" and max(node.attribute("dilations") or [1]) > 1:
        operands["ConvTranspose"] = node.inputs[:2]  # The kernel's gaps may be filled with zeros.
    if not has_non_finite(*operands.get(node.operator, node.inputs)):
        return False
    if node.operator == "Conv":
        padded = any(node.attribute("pads", ())) or node.attribute("auto_pad").startswith("SAME")
        return padded and nans(node.y)
    if node.operator == "BatchNormalization" and len(node.outputs) == 1:
        # Folded into one factor and one offset, only an infinite parameter gives something else.
        return any(infinities(x).any() for x in node.inputs[1:]) or infinities(node.y)
    if node.operator.endswith("Normalization") or node.operator == "Einsum":
        # NaN reaches the same elements on every route; infinity may or may not turn into it.
        spoilt = {
            i: np.where(infinities(node.inputs[i]), np.nan, node.wide(i))
            for i in node.float_positions()
        }
        return any(infinities(x).any() for x in node.inputs) and tuple(
            map(nans, node.rerun(spoilt))
        )
    return spoilt_samples(node)


@open_point(
    "nothing-to-average",
    "refusable",
    """ReduceMean GlobalAveragePool GlobalMaxPool LpNormalization NegativeLogLikelihoodLoss
    SoftmaxCrossEntropyLoss BlackmanWindow HammingWindow HannWindow Attention BatchNormalization
    GroupNormalization InstanceNormalization LayerNormalization RMSNormalization""",
)
def _nothing_to_average(node: ExecutedNode) -> Any:
    """0 / 0 is NaN, or 0 for integers: a mean of nothing, a loss with every sample ignored, a
    symmetric window of one element. The global maximum of an empty image is -inf."""
    if node.operator.endswith("Window"):
        return node.y.size == 1 and not node.attribute("periodic")
    if not node.x.size:
        return any(y is not None and y.size for y in node.outputs)
    return not has_non_finite(*node.inputs) and nans(node.y)
