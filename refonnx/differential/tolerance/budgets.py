"""How far a sound backend's result for one node may be from the right one.

The figures allow for what runtimes measure and for what TOSA and WebNN publish. Every operator
is listed, unless it only moves data, is random, or is fused and so takes the budgets of its parts.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from refonnx.differential.executed import ExecutedNode, as_float64, is_float_tensor, magnitude, peak
from refonnx.differential.formats import Arithmetic, FloatFormat, coarser, format_of
from refonnx.differential.tolerance import error_terms as terms
from refonnx.differential.tolerance import rows, sums
from refonnx.differential.tolerance.error_terms import Term, is_power_of_two
from refonnx.differential.tolerance.sums import Error
from refonnx.graph.walk import operator_of
from refonnx.ops.core.registry import facts_of
from refonnx.runtime.plan import Step
from refonnx.values.dtypes import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    STRING,
    Array,
    DType,
    dtype_of,
)


@dataclass(frozen=True, slots=True)
class Budget:
    ulps: float = 0  # of the result
    absolute: float = 0  # in ULPs of 1
    term: Term | None = None
    # Whether `term` also holds for outputs that are not floats. These may be off by `steps` more.
    discrete: bool = False
    steps: int = 0
    # Whether the formula has constants, or the runtimes have kernels, in float32 alone.
    float32_inside: bool = False


def _in_eps(formula: Callable[[ExecutedNode, Array], Any]) -> Term:
    """A term that is `formula(node, |y|)` ULPs of 1."""
    return lambda node, index, y, f: f.eps * formula(node, y)


def _x(node: ExecutedNode) -> Array:
    return magnitude(node.x)


def _log(y: Array) -> Array:
    return np.abs(np.log(np.where(y > 0, y, 1.0)))


def _steepness(node: ExecutedNode) -> Array:
    """1 / |1 - x²|, by which a formula that first rounds 1 - x² loses digits near ±1."""
    gap = np.abs(1 - _x(node) ** 2)
    return np.where(gap > 0, 1 / gap, 0.0)


def _fourier(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    """A fast transform spreads its error over all bins, also those that it then leaves out."""
    length = max(*node.x.shape, *y.shape)
    growth = 32 + 4 * math.sqrt(length)
    return terms.sensitivity()(node, index, y, f) + f.eps * growth * max(peak(y), peak(node.x))


def _softplus(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    """As x + log(1 + exp(-x)), two terms of the size of x cancel, until exp leaves its range."""
    return f.eps * np.minimum(_x(node), -math.log(f.tiny))


def _selu(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    """The published text of the operator gives its defaults to five decimals: 1.67326, 1.0507."""
    given = {attribute.name for attribute in node.step.node.attribute}
    defaults = (node.attribute(name) for name in ("alpha", "gamma") if name not in given)
    cut = sum(abs(1 - round(value, 5) / value) for value in defaults)
    return np.asarray(2 * f.eps * abs(node.attribute("alpha") * node.attribute("gamma")) + cut * y)


def _quotient(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    """A product with the divisor's reciprocal, which may itself leave the normal range."""
    reciprocal = 1 / magnitude(node.inputs[1])
    error = np.where(reciprocal < f.tiny, _x(node) * f.underflow, 0.0)
    return np.where(np.isfinite(reciprocal) & (reciprocal > f.max), np.inf, error)


def _dequantization(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    """x - zero_point may be rounded to the output's type before it is scaled.

    Signed bytes may be moved to unsigned ones, whose offset is then taken off in float32.
    """
    steps = f.eps * peak(node.input(2)) + 128 * format_of(FLOAT32).eps * (node.x.dtype == np.int8)
    return np.where(peak(node.x) > f.max, np.inf, steps * peak(node.input(1)))


def _distance(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    """As |a|² - 2ab + |b|², whose terms cancel for points that are close together."""
    a, b = (np.square(magnitude(x)).sum(axis=1) for x in node.inputs)
    squares = a[:, None] + b
    error = (4 + math.sqrt(node.x.shape[1])) * (f.eps * squares + f.underflow)
    if node.attribute("metric") == "euclidean":
        error = np.minimum(np.sqrt(error), error / np.maximum(y, f.tiny))
    return np.where(2 * squares > f.max, np.inf, error)


def _scatter(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Any:
    def count(node: ExecutedNode) -> float:
        """The most updates that meet in one element."""
        ones = [np.ones(node.x.shape), node.inputs[1], np.ones(node.inputs[2].shape)]
        return float(np.max(node.evaluate(ones, reduction="add"))) + 1

    match node.attribute("reduction"):
        case "add" | "mean":
            return sums.linear(count)(node, index, y, f)
        case "mul":
            return terms.product(count)(node, index, y, f)
    return 0.0


# The argument of an exponential is rounded when it is scaled, and the result magnifies that.
_EXPONENTIAL = _in_eps(lambda node, y: 2 * y * _log(y))
_GATED = Budget(6, 1, _in_eps(lambda node, y: 8 * _x(node)), float32_inside=True)
_GATED_PAIR = Budget(8, 0, _in_eps(lambda n, y: (1 + 8 * _x(n)) * magnitude(n.inputs[1])))
_SAMPLED = Budget(4, term=terms.interpolation, discrete=True, steps=1)
_NORMALIZED = Budget(2, term=rows.normalization)
_SENSITIVE = Budget(16, term=terms.sensitivity())  # with many roundings inside


def _sum(count: sums.Count, *, mean: bool = False) -> Budget:
    return Budget(1, term=sums.linear(count, mean=mean))


def _operand_count(node: ExecutedNode) -> float:
    return len(node.inputs)


_TABLE: dict[str, Budget | None] = {
    "Add Sub Mul Shrink": Budget(1),
    "Div": Budget(3, term=_quotient),
    "Reciprocal Sqrt LeakyRelu PRelu": Budget(2),
    "Mod": Budget(1, term=terms.float_remainder),
    "Range": Budget(1, term=_in_eps(lambda node, y: (2 + y.size / 2) * peak(y))),
    "Exp Expm1 Cosh Pow": Budget(4, term=_EXPONENTIAL),
    "Sinh": Budget(4, 1, _EXPONENTIAL),
    "Log Log1p Softsign": Budget(5),
    "Sin Cos": Budget(4, 1, _in_eps(lambda node, y: _x(node))),
    "Tan": Budget(6, 1, _in_eps(lambda node, y: 2 * _x(node) * (1 + y * y))),
    "Atan Asinh": Budget(6, 2),
    "Asin Acos Acosh": Budget(6, 2, _in_eps(lambda node, y: np.sqrt(_steepness(node)))),
    "Atanh": Budget(6, 2, _in_eps(lambda node, y: _steepness(node))),
    "Erf": Budget(4, 16, steps=1),
    "DFT STFT": Budget(4, term=_fourier),
    "Tanh Sigmoid": Budget(4, 4),
    "Softplus": Budget(6, 1, _softplus),
    "Elu Celu": Budget(4, term=_in_eps(lambda node, y: 2 * abs(node.attribute("alpha")))),
    "Selu": Budget(4, term=_selu),
    "HardSigmoid": Budget(2, 1, _in_eps(lambda node, y: abs(node.attribute("beta")))),
    "Gelu HardSwish Mish Swish": _GATED,
    "GeGLU SwiGLU": _GATED_PAIR,
    "Sum": _sum(_operand_count),
    "Mean": _sum(_operand_count, mean=True),
    " ".join(sums.REDUCTIONS): Budget(1, term=sums.reduction),
    "AveragePool": _sum(sums.window_count, mean=True),
    "CumSum": Budget(1, term=sums.running),
    "MatMul Gemm": Budget(1, term=sums.linear(sums.product_count, sums.contracted)),
    "GroupedMatMul": _sum(sums.product_count),
    "Conv ConvTranspose": Budget(1, term=sums.linear(sums.filter_count, sums.channels)),
    "Col2Im": _sum(lambda node: math.prod(node.inputs[2].tolist())),
    "Einsum": Budget(1, term=sums.einsum),
    "ScatterElements ScatterND": Budget(term=_scatter),
    "ReduceProd": Budget(1, term=terms.product(sums.reduced_count)),
    "CumProd": Budget(1, term=terms.product(terms.scanned_count)),
    # ReduceL2's function body takes the root of integers in float32.
    "ReduceL2 GlobalLpPool": Budget(3, term=rows.root_of_powers, discrete=True, steps=1),
    "LpPool": Budget(3, term=rows.root_of_powers),
    "LpNormalization": Budget(8, term=rows.unit_vector),
    "ReduceLogSum": Budget(5, term=rows.log_of_sum, steps=1),
    "ReduceLogSumExp": Budget(5, 6, rows.log_sum_exp, steps=1),
    "LogCumSumExp": Budget(5, 6, _in_eps(lambda node, y: max(node.x.shape) * (2 + y))),
    "Softmax": Budget(8, term=rows.softmax),
    "LogSoftmax": Budget(4, 6, rows.log_softmax),
    "BatchNormalization": Budget(2, term=terms.batch_normalization),
    """LayerNormalization RMSNormalization InstanceNormalization GroupNormalization
    MeanVarianceNormalization SimplifiedLayerNormalization""": _NORMALIZED,
    "LRN": Budget(16, term=terms.sensitivity(), float32_inside=True),  # alpha / size
    "Resize Upsample RoiAlign": _SAMPLED,
    "GridSample": Budget(term=terms.grid_sample, discrete=True, steps=1),
    "BlackmanWindow HammingWindow HannWindow MelWeightMatrix": Budget(
        4, 8, steps=1, float32_inside=True
    ),
    "AffineGrid": Budget(4, term=_in_eps(lambda node, y: 16 * peak(node.x)), float32_inside=True),
    "SoftmaxCrossEntropyLoss": Budget(16, 16, terms.sensitivity()),
    """CausalConvWithState DeformConv Det NegativeLogLikelihoodLoss TfIdfVectorizer
    ai.onnx.ml.Normalizer ai.onnx.ml.Scaler ai.onnx.preview.training.Adagrad
    ai.onnx.preview.training.Adam ai.onnx.preview.training.Gradient
    ai.onnx.preview.training.Momentum""": _SENSITIVE,
    # The scale is worked out in float32, whatever the data is.
    "Attention": Budget(float32_inside=True),
    "LinearAttention ai.onnx.preview.FlexAttention": Budget(
        16, 16, terms.sensitivity(), float32_inside=True
    ),
    "QuantizeLinear": Budget(term=terms.requantization(1), discrete=True),
    "QLinearConv QLinearMatMul": Budget(term=terms.requantization(1, 4, 6), discrete=True),
    "DynamicQuantizeLinear": Budget(term=terms.dynamic_quantization, discrete=True),
    "DequantizeLinear": Budget(2, term=_dequantization),
    "DequantizePacked": Budget(4, term=_in_eps(lambda node, y: 4 * peak(y))),
    "com.microsoft.MatMulNBits": Budget(term=terms.quantized_rows),
    "com.microsoft.QMoE": Budget(term=terms.quantized_rows),
    "com.microsoft.CDist": Budget(2, term=_distance),
    """com.microsoft.CausalConvWithState com.microsoft.Inverse
    com.microsoft.VarlenCausalConvWithState""": _SENSITIVE,
    "com.microsoft.GatedDeltaNet com.microsoft.LinearAttention": Budget(
        16, 16, terms.sensitivity(), float32_inside=True
    ),
    "com.microsoft.GatherPacked": Budget(4, term=_in_eps(lambda node, y: 4 * peak(y))),
    "NonMaxSuppression com.microsoft.DynamicTimeWarping": Budget(),
    """ai.onnx.ml.LinearClassifier ai.onnx.ml.LinearRegressor ai.onnx.ml.SVMClassifier
    ai.onnx.ml.SVMRegressor""": Budget(16, 16, float32_inside=True),
    # Branches compare exactly, so only the sum of the leaves is rounded.
    """ai.onnx.ml.TreeEnsemble ai.onnx.ml.TreeEnsembleClassifier
    ai.onnx.ml.TreeEnsembleRegressor""": Budget(16, 16, _in_eps(lambda node, y: 16 * peak(y))),
    # These round nothing, or round in one way only.
    """Abs And ArgMax ArgMin BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast
    CastLike Ceil Clip ConvInteger Equal EyeLike Floor GlobalMaxPool Greater GreaterOrEqual Hardmax
    ImageDecoder IsInf IsNaN Less LessOrEqual MatMulInteger Max MaxPool MaxRoiPool Min Neg NonZero
    Not OptionalHasElement Or Pack ReduceMax ReduceMin RegexFullMatch Relu Round SequenceLength
    Shape Sign Size StringConcat StringNormalizer StringSplit ThresholdedRelu TopK Unique Unpack Xor
    ai.onnx.ml.Binarizer ai.onnx.ml.CastMap ai.onnx.ml.CategoryMapper ai.onnx.ml.DictVectorizer
    ai.onnx.ml.FeatureVectorizer ai.onnx.ml.Imputer ai.onnx.ml.LabelEncoder
    ai.onnx.ml.OneHotEncoder Dropout com.microsoft.MatMulInteger16 com.microsoft.MurmurHash3
    com.microsoft.NGramHashMapping com.microsoft.NGramRepeatBlock com.microsoft.Tokenizer
    com.microsoft.VarlenNGramHashMapping""": None,
}
BUDGETS = {name: budget for group, budget in _TABLE.items() for name in group.split()}


def budget_for(node: ExecutedNode) -> Budget | None:
    operator = node.step.operator
    if operator is None or node.only_moves or node.facts.random:
        return None
    if node.facts.fused:
        return BUDGETS.get(node.operator)  # for what it rounds outside its parts
    if operator.facts is None:  # A plug-in states no budget, so its own is measured.
        stated = BUDGETS.get(node.operator)
        if stated is None or not (stated.ulps or stated.term):
            return None if operator.numerics == "exact" else _SENSITIVE
    return BUDGETS[node.operator]


def rounds_often(step: Step) -> bool:
    """Whether its error depends on the type that a backend keeps between its roundings."""
    budget = BUDGETS.get(operator_of(step.node))
    return facts_of(step.operator).fused or bool(budget and (budget.ulps > 1 or budget.term))


def rounds_inside(node: ExecutedNode) -> bool:
    """Whether even a result of integers alone comes from real arithmetic, as a logarithm does."""
    return bool((budget := budget_for(node)) and budget.steps)


def working_type(node: ExecutedNode, narrow: FloatFormat | None = None) -> DType:
    """The type in which a backend may compute the parts of a fused node."""
    f = _working_format(node, node.y, budget_for(node) or Budget(), narrow)
    return f.dtype if f.is_bounded else FLOAT64


def _working_format(
    node: ExecutedNode, output: Array, budget: Budget, narrow: FloatFormat | None
) -> FloatFormat:
    floats = [x.dtype for x in (output, *node.inputs) if is_float_tensor(x) and x.itemsize > 1]
    named: list[DType] = [FLOAT32] * budget.float32_inside
    if node.attribute("softmax_precision"):  # It names the least precision allowed.
        named.append(dtype_of(node.attribute("softmax_precision")))
    if node.attribute("accuracy_level", 0) in (2, 3):
        named.append(FLOAT16 if node.attribute("accuracy_level") == 2 else BFLOAT16)
    f = coarser(format_of(floats[0] if floats else FLOAT32), narrow)
    return reduce(coarser, map(format_of, named), f)


def allowance(node: ExecutedNode, index: int, arithmetic: Arithmetic) -> Error | None:
    """The budget of each element of one output."""
    error, budget, output = _error(node, index, arithmetic), budget_for(node), node.outputs[index]
    if error is None or budget is None or not budget.ulps or not is_float_tensor(output):
        return error
    # A subnormal result may be flushed, and one that underflowed may stop at the last normal.
    f, y = _working_format(node, output, budget, arithmetic.narrow), np.abs(as_float64(output))
    flushed = np.maximum(error.bound, np.maximum(y, 2 * f.underflow))
    # An exponential is a power of two times a factor up to 2, and that power may be flushed.
    least = f.tiny * (2 if node.operator in ("Exp", "Softmax") and output.itemsize > 2 else 1)
    return error._replace(bound=np.where(y < least, flushed, error.bound))


def _error(node: ExecutedNode, index: int, arithmetic: Arithmetic) -> Error | None:
    budget, output = budget_for(node), node.outputs[index]
    if budget is None or not isinstance(output, np.ndarray) or output.dtype.kind == "c":
        return None
    f = _working_format(node, output, budget, arithmetic.narrow)
    if not is_float_tensor(output) and not budget.discrete:
        return Error(np.full(output.shape, float(budget.steps))) if budget.steps else None
    y = np.zeros(output.shape) if output.dtype == STRING else magnitude(output)
    if not output.size or any(isinstance(x, np.ndarray) and not x.size for x in node.inputs[:1]):
        return Error(np.zeros(output.shape))
    declared, is_widened = f, f.dtype.itemsize == 2 and arithmetic.widens(node.operator)
    if is_widened and is_float_tensor(output):
        f = format_of(FLOAT32)
    found = budget.term(node, index, y, f) if budget.term else 0.0
    error, scatter = found if isinstance(found, Error) else (found, 0.0)
    error = np.broadcast_to(np.fmax(error, 0.0), y.shape)
    if not is_float_tensor(output):
        return Error(np.floor(error) + budget.steps if budget.steps else error)
    if output.dtype == f.dtype == FLOAT64:
        # A backend that reads them so has all of this error, where twins take a part of a budget.
        error = error + 2 * terms.decimal_defaults(node, index)
    if budget.ulps or budget.absolute:
        ulp = coarser(declared, format_of(output.dtype)).ulp(y)
        # No polynomial is as far off, in the ULPs of a 16-bit float, as some are in float32's.
        absolute = min(budget.absolute, 4) if f.dtype.itemsize == 2 else budget.absolute
        error = error + (budget.ulps if f is declared else 1) * ulp + absolute * f.eps
    if f is not declared and isinstance(found, Error):
        # A compiler still rounds a sum's operands anew when it folds a factor into them.
        scatter = scatter + sums.ROUNDING * declared.eps * math.sqrt(np.mean(y * y))
    # NaN and infinity are not rounded versions of anything.
    is_number = np.isfinite(as_float64(output))
    if not is_number.all():
        error, scatter = np.where(is_number | (error == math.inf), error, 0.0), scatter * is_number
    return Error(error, np.fmax(scatter, 0.0))


def stray(node: ExecutedNode, index: int, arithmetic: Arithmetic) -> Error | None:
    """How far an output may stray inside a graph, where a compiler can also regroup or skip."""
    error, output = _error(node, index, arithmetic), node.outputs[index]
    if not is_float_tensor(output):
        return error
    f = coarser(format_of(output.dtype), arithmetic.narrow)
    if node.operator in ("Cast", "CastLike") and node.x.dtype != STRING and output.itemsize > 1:
        rounded = (as_float64(node.x) != as_float64(output)) & np.isfinite(as_float64(output))
        return Error(np.where(rounded, f.ulp(magnitude(output)), 0.0))
    if error is None or node.operator not in ("Add", "Sub", "Mul", "Div"):
        return error
    a, b, y = magnitude(node.inputs[0]), magnitude(node.inputs[1]), magnitude(output)
    if b.shape != y.shape and node.attribute("broadcast"):
        return error
    # Arithmetic on sizes is exact in any order, and noise in it would change shapes.
    whole = (a == np.rint(a)) & (b == np.rint(b)) & ((a + b + y) * f.eps < 1)
    if node.operator in ("Add", "Sub"):
        # No more can be lost than the smaller term, so a huge mask hides a score exactly.
        regrouped = np.minimum(error.bound + f.unit * a + f.unit * b, 2 * np.minimum(a, b))
        return Error(np.where(whole, 0.0, regrouped))
    is_product = node.operator == "Mul"
    scaled = ((is_power_of_two(b) | ((a == 1) & is_product)) & (y >= f.tiny)) | (a == 0) | (b == 0)
    return Error(np.where(scaled | (whole & is_product), 0.0, error.bound))
