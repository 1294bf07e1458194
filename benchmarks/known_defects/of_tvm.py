"""Confirmed wrong results of TVM."""

import numpy as np

from benchmarks.known_defects.node import (
    POOLS,
    SUMS,
    Defect,
    inexact_scale,
    reduces_nothing,
    same_and_dilated,
)


def _indices_are_smaller(n):
    data, indices = (np.delete(x.shape, n.get("axis", 0)) for x in n.x[:2])
    return (indices < data).any()


DEFECTS = [
    Defect(
        "reducemax-empty",
        f"ReduceMax ReduceMin ReduceProd ReduceL2 ReduceLogSum ReduceLogSumExp {SUMS}",
        lambda n: not n.x[0].size,
    ),
    Defect("reducesumsquare-noop", "ReduceSumSquare", reduces_nothing),
    Defect("resize-linear-scale", "Resize", inexact_scale),
    Defect("resize-leading-axes", "Resize", lambda n: n.x[0].shape[:2] != n.y[0].shape[:2]),
    Defect("clip-nan", "Clip", lambda n: (n.x[0] != n.x[0]).any()),
    Defect("scatterelements-smaller-indices", "ScatterElements", _indices_are_smaller),
    Defect("averagepool-same-dilated", POOLS, same_and_dilated),
    Defect(
        "maxpool-same-lower",
        POOLS,
        lambda n: n.get("auto_pad") == "SAME_LOWER" and max(n.get("strides", [1])) > 1,
    ),
    Defect("convtranspose-output-shape", "ConvTranspose", lambda n: n.get("output_shape")),
    Defect("nonmaxsuppression-default-threshold", "NonMaxSuppression", lambda n: n.x[3] is None),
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
        lambda n: reduces_nothing(n) and n.gives(n.x[0]),
        "With `noop_with_empty_axes`, the steps other than the sum are skipped too.",
    ),
]
