"""Confirmed wrong results of real runtimes, so that they are not counted as false alarms.

A defect explains a mismatch only if the node that is blamed meets its predicate. One without a
reason of its own is named after its reproducer in defects/, whose README has the reason.
"""

from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np
from onnx import helper

import refonnx
from benchmarks.locating import blamed
from refonnx.differential.comparison import evidence_of


class Node(NamedTuple):
    x: list  # the operands as the oracle has them, padded with None
    y: list  # the oracle's results
    fed: list[bool]  # whether each operand is a graph input
    makers: list  # the node that made each operand, or None
    attributes: dict
    operator: str
    alone: refonnx.Report  # the failure of the blamed nodes on their own

    def get(self, name, default=None):
        value = self.attributes.get(name, default)
        return value.decode() if isinstance(value, bytes) else value

    def type(self, index=0):
        return str(getattr(self.x[index], "dtype", ""))

    def exceeds(self, limit, dtypes="int64 uint64"):
        """Whether an operand or a result of those types is larger than that."""
        arrays = (x for x in (*self.x, *self.y) if str(getattr(x, "dtype", None)) in dtypes.split())
        return any((np.abs(x.astype(float)) > limit).any() for x in arrays)

    def made_by(self, index, operators):
        return bool(self.makers[index]) and self.makers[index].operator in operators.split()

    def has_nan(self):
        return any((x != x).any() for x in self.x if isinstance(x, np.ndarray))

    def passes(self, **tolerances):
        """Whether the mismatch goes with other tolerances."""
        alone = self.alone
        report = refonnx.compare(alone.model, alone.feeds, alone.actual, **tolerances)
        return report.verdict != "mismatch"

    def gives(self, y):
        """Whether the backend's result is that, to three digits."""
        got, y = (np.asarray(x).astype(float) for x in (self.alone.actual[0], y))
        return got.shape == y.shape and np.allclose(got, y, rtol=2e-3, atol=0, equal_nan=True)


class Defect(NamedTuple):
    name: str
    operators: str  # or "*"
    meets: Callable[[Node], object]
    reason: str = ""
    is_fusion: bool = False  # whether it explains a region, and not a culprit


def _quantizes(n, operator):
    return n.operator == "QuantizeLinear" and n.makers[0] and n.makers[0].operator == operator


def _same_and_dilated(n):
    return n.get("auto_pad", "").startswith("SAME") and max(n.get("dilations", [1])) > 1


def _reduces_nothing(n):
    return n.get("noop_with_empty_axes") and (n.x[1] is None or not n.x[1].size)


def _keeps_aspect(n):
    return n.get("keep_aspect_ratio_policy", "stretch") != "stretch"


def _inexact_scale(n):
    scales = n.x[2] if n.x[2] is not None else np.empty(0)
    return scales.size == n.x[0].ndim and (scales * n.x[0].shape % 1).any()


def _indices_are_smaller(n):
    data, indices = (np.delete(x.shape, n.get("axis", 0)) for x in n.x[:2])
    return (indices < data).any()


def _bias_has_its_own_scale(n):
    if not all(maker and maker.x[1] is not None for maker in n.makers[:3]):
        return False
    a, b, bias = (maker.x[1] for maker in n.makers[:3])
    is_quantised = n.makers[2].type() == "int32" and b.size == bias.size
    return is_quantised and not np.allclose(a * b, bias, rtol=1e-3, atol=0)


def _stops_short_of_infinity(n):
    if "float" not in n.type() or not np.isinf(y := n.y[0].astype(float)).any():
        return False
    limits = (float(ml_dtypes.finfo(dtype).max) for dtype in (n.y[0].dtype, np.float32))
    return any(n.gives(np.clip(y, -limit, limit)) for limit in limits)


def _has_subnormal_odds(n):
    return (np.exp(n.y[0]) < ml_dtypes.finfo(n.y[0].dtype).tiny).any()


def _skips_the_transform(n):
    transform = n.get("post_transform")
    return transform in ("SOFTMAX", "SOFTMAX_ZERO", "LOGISTIC") and n.y[0].shape[-1] == 1


def _has_other_gates(n):
    usual = {"GRU": [b"Sigmoid", b"Tanh"], "LSTM": [b"Sigmoid", b"Tanh", b"Tanh"]}[n.operator]
    return n.get("activations", usual) not in (usual, usual * 2)


def _rounds_activations(n):
    """A float operand times dequantised weights, off by no more than 8 bits of it explain."""
    if n.made_by(0, "DequantizeLinear") or not n.made_by(1, "DequantizeLinear"):
        return False
    a, b, y, got = (np.asarray(x, float) for x in (*n.x[:2], n.y[0], n.alone.actual[0]))
    most = np.full(a.shape, np.abs(a).max(initial=0) / 127) @ np.abs(b)
    return got.shape == y.shape and (np.abs(got - y) <= most).all()


INTEGERS = "int32 uint32 int64 uint64"
RECURRENT = "RNN GRU LSTM"
REGRESSORS = "LinearRegressor SVMRegressor TreeEnsembleRegressor"
POOLS = "MaxPool AveragePool LpPool"
SUMS = "ReduceSum ReduceL1 ReduceMean ReduceSumSquare"
DEFECTS = {
    "onnxruntime": [
        Defect(
            "qlinearsoftmax-scale",
            "QuantizeLinear",
            lambda n: _quantizes(n, "Softmax") and 1 / n.x[1].item() % 1,
            "The fusion into QLinearSoftmax rounds 1 / y_scale down to a whole number.",
            is_fusion=True,
        ),
        Defect("gather-strings", "Gather", lambda n: n.type() == "object"),
        Defect(
            "batchnorm-overwrites-constant",
            "BatchNormalization",
            lambda n: n.get("training_mode") and not all(n.fed[3:5]),
        ),
        Defect("pool-same-dilated", POOLS, _same_and_dilated),
        Defect("pow-int64", "Pow", lambda n: n.exceeds(2**53)),
        Defect("reducesum-int64", SUMS, lambda n: n.exceeds(2**53)),
        Defect("col2im-3d", "Col2Im", lambda n: n.x[1].size >= 3 and any(n.get("pads", ()))),
        Defect(
            "attention-causal-one-query",
            "Attention",
            lambda n: n.get("is_causal") and n.x[4] is not None and n.x[0].shape[-2] == 1,
        ),
        Defect(
            "resize-negative-axis",
            "Resize",
            lambda n: min(n.get("axes", [0])) < 0 and _keeps_aspect(n),
        ),
        Defect(
            "resize-crop-ignored",
            "Resize",
            lambda n: (
                n.get("coordinate_transformation_mode") == "tf_crop_and_resize"
                and n.x[0].shape == n.y[0].shape
            ),
        ),
        Defect(
            "treeensemble-transform", "TreeEnsemble", lambda n: n.get("post_transform") in (1, 2)
        ),
        Defect(
            "tree-classifier-label",
            "TreeEnsembleClassifier",
            lambda n: len(labels := n.get("classlabels_int64s", ())) == 2 and labels != [0, 1],
        ),
        Defect(
            "splittosequence-keepdims",
            "SplitToSequence",
            lambda n: n.x[1] is not None and n.get("keepdims") == 0,
        ),
        Defect("nonzero-scalar", "NonZero", lambda n: not n.x[0].ndim),
        Defect("globalmaxpool-infinity", "GlobalMaxPool", lambda n: (n.y[0] == -np.inf).any()),
        Defect(
            "qgemm-bias-scale",
            "Gemm",
            _bias_has_its_own_scale,
            "The fusion into QGemm takes the bias's scale to be the product of the other two. "
            "With `optimization=basic`, and in PyTorch, the result is the oracle's.",
            is_fusion=True,
        ),
        Defect(
            "one-target-transform",
            REGRESSORS,
            _skips_the_transform,
            "With one target, a `post_transform` other than PROBIT is ignored.",
        ),
        Defect(
            "shrink-integers",
            "Shrink",
            lambda n: n.exceeds(2**24, INTEGERS),
            "Integers go through float32, and lose their low digits.",
        ),
        Defect(
            "shrink-float64",
            "Shrink",
            lambda n: n.type() == "float64" and n.passes(computes_in="float32"),
            "Float64 goes through float32.",
        ),
        Defect(
            "where-negative-zero",
            "Where",
            lambda n: "float" in n.type(1) and n.passes(atol=0),
            "A -0 that is selected becomes +0.",
        ),
        Defect(
            "convtranspose-same-short",
            "ConvTranspose",
            lambda n: (
                n.get("auto_pad", "").startswith("SAME")
                and np.size(n.alone.actual[0]) < n.y[0].size
            ),
            "With a stride above the kernel, SAME padding gives less than input times stride.",
        ),
        Defect(
            "matmulinteger-empty",
            "MatMulInteger",
            lambda n: not n.x[0].shape[-1],
            "A sum of no products is uninitialised memory.",
        ),
        Defect(
            "norm-fusion-keepdims",
            "ReduceMean",
            lambda n: n.get("keepdims") == 0 and n.made_by(0, "Pow"),
            "The fusions into a norm take `keepdims` to be 1.",
            is_fusion=True,
        ),
        Defect(
            "norm-fusion-exponent",
            "ReduceMean",
            lambda n: n.made_by(0, "Pow") and (n.makers[0].x[1] != 2).any(),
            "The fusions into a norm take any exponent to be 2.",
            is_fusion=True,
        ),
        Defect(
            "norm-fusion-quotient",
            "Div",
            lambda n: n.made_by(0, "Sqrt") and n.made_by(1, "Sub"),
            "The fusion into LayerNormalization overlooks that the operands of Div are swapped.",
            is_fusion=True,
        ),
        Defect(
            "matmulnbits-activations",
            "MatMul",
            _rounds_activations,
            "The fusion into MatMulNBits rounds the float operand to 8 bits.",
            is_fusion=True,
        ),
    ],
    "tvm": [
        Defect(
            "reducemax-empty",
            f"ReduceMax ReduceMin ReduceL2 ReduceLogSum ReduceLogSumExp {SUMS}",
            lambda n: not n.x[0].size,
        ),
        Defect("reduceprod-empty", "ReduceProd", lambda n: not n.x[0].size),
        Defect("reducesumsquare-noop", "ReduceSumSquare", _reduces_nothing),
        Defect("resize-linear-scale", "Resize", _inexact_scale),
        Defect("resize-leading-axes", "Resize", lambda n: n.x[0].shape[:2] != n.y[0].shape[:2]),
        Defect("clip-nan", "Clip", lambda n: (n.x[0] != n.x[0]).any()),
        Defect("scatterelements-smaller-indices", "ScatterElements", _indices_are_smaller),
        Defect("averagepool-same-dilated", POOLS, _same_and_dilated),
        Defect(
            "maxpool-same-lower",
            POOLS,
            lambda n: n.get("auto_pad") == "SAME_LOWER" and max(n.get("strides", [1])) > 1,
        ),
        Defect("convtranspose-output-shape", "ConvTranspose", lambda n: n.get("output_shape")),
        Defect(
            "nonmaxsuppression-default-threshold", "NonMaxSuppression", lambda n: n.x[3] is None
        ),
        Defect("layernormalization-mean", "LayerNormalization", lambda n: len(n.y) > 1),
        Defect(
            "castlike-fnuz-zero",
            "Cast CastLike",
            lambda n: "fnuz" in n.type() and (n.y[0] == 0).any(),
        ),
        Defect("dropout-mask-type", "Dropout", lambda n: len(n.y) > 1),
        Defect("onehot-type", "OneHot", lambda n: n.type(2) == "float32"),
        Defect("reducemean-int32-type", "ReduceMean", lambda n: n.type() == "int32"),
        Defect("splittosequence-one-piece", "SplitToSequence", lambda n: len(n.y[0]) == 1),
        Defect(
            "nonzero-scalar",
            "NonZero",
            lambda n: not n.x[0].ndim,
            "For a scalar the shape is [1, N], not [0, N].",
        ),
        Defect(
            "reduce-noop",
            "ReduceL1 ReduceL2 ReduceLogSum",
            lambda n: _reduces_nothing(n) and n.gives(n.x[0]),
            "With `noop_with_empty_axes`, the steps other than the sum are skipped too.",
        ),
    ],
    "openvino": [
        Defect(
            "clip-nan",
            "Clip",
            lambda n: np.isnan(n.x[0].astype(float)).any(),
            "NaN becomes a bound, against the convention of that name.",
        ),
        Defect(
            "requantization-dropped",
            "Add",
            lambda n: any(
                m and m.makers[0] and _quantizes(m.makers[0], "Conv") for m in n.makers[:2]
            ),
            "Between a Conv and a residual Add, QuantizeLinear and DequantizeLinear are left out.",
            is_fusion=True,
        ),
        Defect(
            "cumsum-bfloat16",
            "CumSum",
            lambda n: n.type() == "bfloat16" and max(n.x[0].shape) > 64,
            "The running sum is kept in bfloat16, and is 12% off over 256 terms.",
        ),
        Defect("int64-narrowed", "*", lambda n: n.exceeds(2**31 - 1)),
        Defect(
            "maxpool-extra-window",
            "MaxPool",
            lambda n: n.get("ceil_mode") and max(n.get("strides", [1])) > 1,
        ),
        Defect(
            "pad-fed-value", "Pad", lambda n: n.fed[2] and n.get("mode", "constant") == "constant"
        ),
        Defect("unique-unsorted", "Unique", lambda n: n.get("sorted") == 0),
        Defect("lstm-peepholes", "LSTM", lambda n: n.x[7] is not None),
        Defect(
            "dft-default-axis",
            "DFT",
            lambda n: n.x[2] is None and n.get("axis") is None and n.x[0].ndim > 3,
        ),
        Defect("lrn-even-size", "LRN", lambda n: n.get("size") % 2 == 0),
        Defect("reducel1-noop", "ReduceL1", _reduces_nothing),
        Defect(
            "lpnormalization-small",
            "LpNormalization",
            lambda n: (np.abs(n.x[0]).max(n.get("axis", -1), initial=0) < 0.1).any(),
        ),
        Defect("resize-aspect-ratio", "Resize", _keeps_aspect),
        Defect(
            "maxpool-storage-order", "MaxPool", lambda n: n.get("storage_order") and len(n.y) > 1
        ),
        Defect(
            "reversesequence-int32", "ReverseSequence", lambda n: n.exceeds(2**24, "int32 int64")
        ),
        Defect(
            "cast-infinity",
            "Cast CastLike",
            lambda n: n.y[0].dtype == float and np.isinf(n.y[0]).any(),
        ),
        Defect(
            "empty-initializer",
            "*",
            lambda n: (
                any(
                    getattr(x, "size", 1) == 0 and not fed
                    for x, fed in zip(n.x, n.fed, strict=True)
                )
                and not n.y[0].size
            ),
        ),
        Defect("selu-zero-gamma", "Selu", lambda n: n.get("gamma") == 0),
        Defect(
            "float64-narrowed",
            "*",
            lambda n: (
                any(getattr(x, "dtype", None) == "float64" for x in (*n.x, *n.y) if x is not None)
                and n.passes(computes_in="float32")
            ),
            "Float64 is held in float32, with no warning. The result is right for that type.",
        ),
        Defect(
            "infinity-clamped",
            "*",
            _stops_short_of_infinity,
            "An infinite result, as the maximum of nothing is, becomes the largest finite number.",
        ),
        Defect(
            "hardsigmoid-zero",
            "HardSigmoid",
            lambda n: 0 in (n.get("alpha"), n.get("beta")),
            "An `alpha` or a `beta` of 0 is replaced by the default.",
        ),
        Defect(
            "empty-constant",
            "Constant",
            lambda n: not n.y[0].size,
            "An empty constant becomes the scalar 0.",
        ),
        Defect(
            "mvn-epsilon",
            "MeanVarianceNormalization",
            lambda n: n.get("epsilon") is not None,
            "`epsilon` is ignored.",
        ),
        Defect(
            "nan-compares-true",
            "Greater GreaterOrEqual",
            lambda n: n.has_nan(),
            "NaN is greater than a number, against IEEE 754.",
        ),
        Defect(
            "nan-lost",
            "Exp LogSoftmax",
            lambda n: n.has_nan(),
            "Exp of NaN is infinity, and LogSoftmax has numbers in a row that holds NaN.",
        ),
        Defect(
            "reshape-empty",
            "Reshape",
            lambda n: not n.x[0].size and n.fed[1],
            "An empty tensor, reshaped by a graph input, has other lengths set to 0 too.",
        ),
        Defect(
            "lstm-input-forget",
            "LSTM",
            lambda n: n.get("input_forget"),
            "`input_forget` is ignored.",
        ),
        Defect(
            "bytes-saturate",
            "Add Sub Mul Neg Abs PRelu",
            lambda n: n.type() in ("int8", "uint8") and n.passes(waive="integer-wraps"),
            "8-bit arithmetic saturates, against the convention `integer-wraps`.",
        ),
        Defect(
            "norm-fusion-keepdims",
            "ReduceMean",
            lambda n: n.get("keepdims") == 0 and n.made_by(0, "Pow"),
            "The fusion into a norm takes `keepdims` to be 1.",
            is_fusion=True,
        ),
    ],
    "tract": [
        Defect(
            "selu-defaults",
            "Selu",
            lambda n: not {"alpha", "gamma"} <= n.attributes.keys(),
            "The defaults of alpha and gamma are cut to five digits.",
        ),
        Defect(
            "clip-nan",
            "Clip",
            lambda n: np.isnan(n.x[0].astype(float)).any(),
            "NaN becomes a bound, against the convention of that name.",
        ),
        Defect(
            "quantized-softmax",
            "QuantizeLinear",
            lambda n: _quantizes(n, "Softmax"),
            "Between DequantizeLinear and QuantizeLinear, a Softmax gives 255 everywhere.",
            is_fusion=True,
        ),
        Defect("softplus-overflow", "Softplus", lambda n: (np.exp(n.x[0]) == np.inf).any()),
        Defect("log-softmax-underflow", "LogSoftmax", _has_subnormal_odds),
        Defect("mod-broadcast", "Mod", lambda n: n.x[0].shape != n.y[0].shape),
        Defect(
            "cast-int64", "Cast CastLike", lambda n: "float" in n.type() and n.exceeds(2**31 - 1)
        ),
        Defect("celu-alpha", "Celu", lambda n: n.get("alpha", 1) != 1),
        Defect("global-lp-pool-mean", "GlobalLpPool", lambda n: n.x[0].size > n.y[0].size),
        Defect(
            "pad-edge-with-value", "Pad", lambda n: n.get("mode") == "edge" and n.x[2] is not None
        ),
        Defect("rnn-reverse", "RNN", lambda n: n.get("direction") == "reverse"),
        Defect("rnn-activations", "RNN", lambda n: set(n.get("activations", ())) - {b"Tanh"}),
        Defect(
            "dft-length",
            "DFT",
            lambda n: n.x[1] is not None and n.x[0].shape[:-1] != n.y[0].shape[:-1],
        ),
        Defect("constant-of-shape-type", "ConstantOfShape", lambda n: n.get("value") is None),
        Defect(
            "extreme-of-nothing",
            "ReduceMax ReduceMin",
            _stops_short_of_infinity,
            "An infinite extreme, as that of an empty set is, becomes the largest finite number.",
        ),
        Defect(
            "nan-lost",
            "Sigmoid Celu",
            lambda n: n.has_nan() and n.passes(waive="nan-propagates"),
            "NaN becomes a number, against the convention `nan-propagates`.",
        ),
        Defect(
            "recurrent-clip", RECURRENT, lambda n: n.get("clip") is not None, "`clip` is ignored."
        ),
        Defect("recurrent-activations", "GRU LSTM", _has_other_gates, "`activations` is ignored."),
        Defect(
            "lstm-input-forget",
            "LSTM",
            lambda n: n.get("input_forget"),
            "`input_forget` is ignored.",
        ),
        Defect(
            "mean-of-squares-float64",
            "ReduceMean",
            lambda n: (
                n.type() == "float64"
                and n.made_by(0, "Pow Mul")
                and n.passes(computes_in="float32")
            ),
            "The fused mean of squares works in float32, also on float64.",
            is_fusion=True,
        ),
        Defect(
            "slice-empty",
            "Slice",
            lambda n: not n.x[0].size,
            "Of an empty tensor, the other axes are not sliced.",
        ),
        Defect(
            "normalizer-max",
            "Normalizer",
            lambda n: n.get("norm", "MAX") == "MAX" and (n.x[0] < 0).any(),
            "MAX divides by the largest magnitude. The text says max(X).",
        ),
        Defect(
            "reduce-int64",
            SUMS,
            lambda n: n.exceeds(2**31 - 1),
            "A sum of int64 keeps only 32 bits.",
        ),
        Defect(
            "size-arithmetic",
            "Add Sub Mul Div",
            lambda n: (
                n.exceeds(2**31 - 1)
                and any(m and m.operator in ("Shape", "Size") for m in n.makers)
            ),
            "An int64 that meets the result of Shape keeps only 32 bits.",
            is_fusion=True,
        ),
        Defect(
            "resize-narrowed",
            "Resize",
            lambda n: (
                (n.type() == "float64" and n.passes(computes_in="float32"))
                or (n.exceeds(2**24, INTEGERS) and n.gives(n.y[0]))
            ),
            "Float64 and integers go through float32.",
        ),
        Defect(
            "resize-corners",
            "Resize",
            lambda n: (
                n.get("coordinate_transformation_mode") == "align_corners" and _inexact_scale(n)
            ),
            "The output length is a fraction, against the convention `resize-given-scale`.",
        ),
        Defect(
            "einsum-keeps-axes",
            "Einsum",
            lambda n: np.ndim(n.alone.actual[0]) > n.y[0].ndim,
            "Axes that are summed over stay in the result.",
        ),
        Defect(
            "quantize-output-dtype",
            "QuantizeLinear",
            lambda n: n.get("output_dtype") and n.alone.actual[0].dtype != n.y[0].dtype,
            "`output_dtype` is ignored.",
        ),
    ],
}
DEFECTS["sound"] = DEFECTS["onnxruntime"]


def known_defect(backend, report):
    """The defect that explains a mismatch, or None."""
    inside = evidence_of(report).inside
    if inside and (defect := known_defect(backend, refonnx.Report(**vars(inside)))):
        return defect
    names, makers = blamed(report), {}
    if not names and len(report.model.graph.node) <= 3:  # So small a graph is its own region.
        names = {node.output[0] for node in report.model.graph.node}
    for step in refonnx.Session(report.model).trace(report.feeds) if names else ():
        proto, operands = step.node, [*step.node.input, *[""] * 8]
        node = Node(
            [*step.inputs, *[None] * 8],
            [y for name, y in zip(proto.output, step.outputs, strict=False) if name],
            [name in report.feeds for name in operands],
            [makers.get(name) for name in operands],
            {a.name: helper.get_attribute_value(a) for a in proto.attribute},
            proto.op_type,
            evidence_of(report).alone or report,
        )
        makers |= dict.fromkeys(filter(None, proto.output), node)
        for defect in DEFECTS.get(backend, ()) if proto.output[0] in names else ():
            fits = {"*", proto.op_type} & set(defect.operators.split())
            with np.errstate(all="ignore"):
                if fits and defect.is_fusion == (len(names) > 1) and defect.meets(node):
                    return defect
    return None
