"""Confirmed wrong results of OpenVINO."""

import numpy as np

from benchmarks.known_defects.node import (
    INTEGERS,
    SUMS,
    Defect,
    keeps_aspect,
    quantizes,
    reduces_nothing,
    stops_short_of_infinity,
)

DEFECTS = [
    Defect(
        "clip-nan",
        "Clip",
        lambda n: np.isnan(n.x[0].astype(float)).any(),
        "NaN becomes a bound, against the convention of that name.",
    ),
    Defect(
        "requantization-dropped",
        "Add",
        lambda n: any(m and m.makers[0] and quantizes(m.makers[0], "Conv") for m in n.makers[:2]),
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
    Defect("pad-fed-value", "Pad", lambda n: n.fed[2] and n.get("mode", "constant") == "constant"),
    Defect("unique-unsorted", "Unique", lambda n: n.get("sorted") == 0),
    Defect("lstm-peepholes", "LSTM", lambda n: n.x[7] is not None),
    Defect(
        "dft-default-axis",
        "DFT",
        lambda n: n.x[2] is None and n.get("axis") is None and n.x[0].ndim > 3,
    ),
    Defect("lrn-even-size", "LRN", lambda n: n.get("size") % 2 == 0),
    Defect("reducel1-noop", "ReduceL1", reduces_nothing),
    Defect(
        "lpnormalization-small",
        "LpNormalization",
        lambda n: (np.abs(n.x[0]).max(n.get("axis", -1), initial=0) < 0.1).any(),
    ),
    Defect("resize-aspect-ratio", "Resize", keeps_aspect),
    Defect("maxpool-storage-order", "MaxPool", lambda n: n.get("storage_order") and len(n.y) > 1),
    Defect("reversesequence-int32", "ReverseSequence", lambda n: n.exceeds(2**24, "int32 int64")),
    Defect(
        "cast-infinity",
        "Cast CastLike",
        lambda n: n.y[0].dtype == float and np.isinf(n.y[0]).any(),
    ),
    Defect(
        "empty-initializer",
        "*",
        lambda n: (
            any(getattr(x, "size", 1) == 0 and not fed for x, fed in zip(n.x, n.fed, strict=True))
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
        stops_short_of_infinity,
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
    Defect(
        "integers-in-float32",
        f"Resize {SUMS}",
        lambda n: n.exceeds(2**24, INTEGERS) and n.gives(n.y[0]),
        "Integers go through float32, and lose their low digits.",
    ),
]
