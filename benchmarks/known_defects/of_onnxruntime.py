"""Confirmed wrong results of onnxruntime."""

import numpy as np

from benchmarks.known_defects.node import (
    INTEGERS,
    POOLS,
    REGRESSORS,
    SUMS,
    Defect,
    keeps_aspect,
    quantizes,
    same_and_dilated,
)


def _bias_has_its_own_scale(n):
    if not all(maker and maker.x[1] is not None for maker in n.makers[:3]):
        return False
    a, b, bias = (maker.x[1] for maker in n.makers[:3])
    is_quantised = n.makers[2].type() == "int32" and b.size == bias.size
    return is_quantised and not np.allclose(a * b, bias, rtol=1e-3, atol=0)


def _skips_the_transform(n):
    transform = n.get("post_transform")
    return transform in ("SOFTMAX", "SOFTMAX_ZERO", "LOGISTIC") and n.y[0].shape[-1] == 1


def _rounds_activations(n):
    """A float operand times dequantised weights, off by no more than 8 bits of it explain."""
    if n.made_by(0, "DequantizeLinear") or not n.made_by(1, "DequantizeLinear"):
        return False
    a, b, y, got = (np.asarray(x, float) for x in (*n.x[:2], n.y[0], n.alone.actual[0]))
    most = np.full(a.shape, np.abs(a).max(initial=0) / 127) @ np.abs(b)
    return got.shape == y.shape and (np.abs(got - y) <= most).all()


DEFECTS = [
    Defect(
        "qlinearsoftmax-scale",
        "QuantizeLinear",
        lambda n: quantizes(n, "Softmax") and 1 / n.x[1].item() % 1,
        "The fusion into QLinearSoftmax rounds 1 / y_scale down to a whole number.",
        is_fusion=True,
    ),
    Defect("gather-strings", "Gather", lambda n: n.type() == "object"),
    Defect(
        "batchnorm-overwrites-constant",
        "BatchNormalization",
        lambda n: n.get("training_mode") and not all(n.fed[3:5]),
    ),
    Defect("pool-same-dilated", POOLS, same_and_dilated),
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
        lambda n: min(n.get("axes", [0])) < 0 and keeps_aspect(n),
    ),
    Defect(
        "resize-crop-ignored",
        "Resize",
        lambda n: (
            n.get("coordinate_transformation_mode") == "tf_crop_and_resize"
            and n.x[0].shape == n.y[0].shape
        ),
    ),
    Defect("treeensemble-transform", "TreeEnsemble", lambda n: n.get("post_transform") in (1, 2)),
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
            n.get("auto_pad", "").startswith("SAME") and np.size(n.alone.actual[0]) < n.y[0].size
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
]
