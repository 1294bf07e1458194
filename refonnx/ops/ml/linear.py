"""Linear models."""

import numpy as np

from refonnx.ops.core.checks import require
from refonnx.ops.core.context import reserve, tolerate
from refonnx.ops.core.define import ML, accumulating
from refonnx.ops.core.facts import COMPUTES
from refonnx.ops.core.parts import part
from refonnx.ops.ml.operands import Floats, Ints, Strings, as_rows, matrix, one_of
from refonnx.ops.ml.scores import Transform, transform, two_classes
from refonnx.values.dtypes import FLOAT64, Array


def affine(x: Array, count: int, coefficients: Floats, intercepts: Floats) -> Array:
    """[N, count] scores for [N, C] rows. The coefficients of each score are contiguous."""
    if len(coefficients) > (needed := count * x.shape[1]) > 0:
        tolerate(f"there are {len(coefficients)} coefficients; only the first {needed} are read")
        coefficients = coefficients[:needed]
    weights = matrix(count, x.shape[1], coefficients=coefficients)
    reserve((len(x), count))
    offsets = [matrix(1, count, intercepts=intercepts)] if intercepts else []
    return part("Gemm", x.astype(FLOAT64, copy=False), weights, *offsets, transB=1)


@accumulating("LinearRegressor", COMPUTES(fused=True), domain=ML)
def linear_regressor(
    x: Array,
    *,
    coefficients: Floats = (),
    intercepts: Floats = (),
    targets: int,
    post_transform: Transform,
) -> Array:
    require(targets > 0, f"targets must be positive, but is {targets}")
    return transform(affine(as_rows(x), targets, coefficients, intercepts), post_transform)


@accumulating("LinearClassifier", COMPUTES(fused=True), domain=ML)
def linear_classifier(
    x: Array,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    classlabels_ints: Ints = (),
    classlabels_strings: Strings = (),
    multi_class: int,  # how the model was trained; `post_transform` alone shapes the scores
    post_transform: Transform,
) -> tuple[Array, Array]:
    labels = one_of(classlabels_ints=classlabels_ints, classlabels_strings=classlabels_strings)
    x = as_rows(x)
    if len(labels) == 2 and len(coefficients) == x.shape[1] and len(intercepts) < 2:
        margin = affine(x, 1, coefficients, intercepts)
        scores = two_classes(margin, post_transform, is_probability=True)
        winners = np.where(margin[:, 0] > 0, 1, 0)
    else:
        scores = affine(x, len(labels), coefficients, intercepts)
        winners = scores.argmax(axis=1)
    return labels[winners], transform(scores, post_transform)
