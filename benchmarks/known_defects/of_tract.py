"""Confirmed wrong results of tract."""

import ml_dtypes
import numpy as np

from benchmarks.known_defects.node import (
    INTEGERS,
    RECURRENT,
    SUMS,
    Defect,
    inexact_scale,
    quantizes,
    stops_short_of_infinity,
)


def _has_subnormal_odds(n):
    return (np.exp(n.y[0]) < ml_dtypes.finfo(n.y[0].dtype).tiny).any()


def _has_other_gates(n):
    usual = {"GRU": [b"Sigmoid", b"Tanh"], "LSTM": [b"Sigmoid", b"Tanh", b"Tanh"]}[n.operator]
    return n.get("activations", usual) not in (usual, usual * 2)


DEFECTS = [
    Defect(
        "clip-nan",
        "Clip",
        lambda n: np.isnan(n.x[0].astype(float)).any(),
        "NaN becomes a bound, against the convention of that name.",
    ),
    Defect(
        "qdq-softmax",
        "QuantizeLinear",
        lambda n: quantizes(n, "Softmax"),
        "Between DequantizeLinear and QuantizeLinear, a Softmax gives 255 everywhere.",
        is_fusion=True,
    ),
    Defect(
        "large-exponential",
        "Softplus",
        lambda n: (np.exp(n.x[0]) == np.inf).any(),
        "A large x gives infinity, against the convention of that name.",
    ),
    Defect("log-softmax-underflow", "LogSoftmax", _has_subnormal_odds),
    Defect("mod-broadcast", "Mod", lambda n: n.x[0].shape != n.y[0].shape),
    Defect("cast-int64", "Cast CastLike", lambda n: "float" in n.type() and n.exceeds(2**31 - 1)),
    Defect("celu-alpha", "Celu", lambda n: n.get("alpha", 1) != 1),
    Defect("global-lp-pool-mean", "GlobalLpPool", lambda n: n.x[0].size > n.y[0].size),
    Defect("pad-edge-with-value", "Pad", lambda n: n.get("mode") == "edge" and n.x[2] is not None),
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
        stops_short_of_infinity,
        "An infinite extreme, as that of an empty set is, becomes the largest finite number.",
    ),
    Defect(
        "nan-lost",
        "Sigmoid Celu",
        lambda n: n.has_nan() and n.passes(waive="nan-propagates"),
        "NaN becomes a number, against the convention `nan-propagates`.",
    ),
    Defect("recurrent-clip", RECURRENT, lambda n: n.get("clip") is not None, "`clip` is ignored."),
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
            n.type() == "float64" and n.made_by(0, "Pow Mul") and n.passes(computes_in="float32")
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
            n.exceeds(2**31 - 1) and any(m and m.operator in ("Shape", "Size") for m in n.makers)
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
        lambda n: n.get("coordinate_transformation_mode") == "align_corners" and inexact_scale(n),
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
]
