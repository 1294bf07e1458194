"""Inverses, and the distances between rows."""

from typing import Literal

import numpy as np

from refonnx.errors import ExecutionError
from refonnx.ops.contrib.schemas import contrib
from refonnx.ops.core.checks import require, require_shape
from refonnx.ops.core.context import reserve
from refonnx.ops.core.define import accumulating
from refonnx.ops.core.facts import BLENDS, COMPUTES
from refonnx.ops.ml.operands import batches
from refonnx.values.dtypes import Array


@contrib(accumulating, "Inverse(X: T) -> Y: T", COMPUTES, T="float16 float double")
def inverse(x: Array) -> Array:
    require(
        x.ndim >= 2 and x.shape[-1] == x.shape[-2],
        f"the input must hold square matrices, but has shape {list(x.shape)}",
    )
    finite = np.isfinite(x).all((-2, -1), keepdims=True)
    try:
        y = np.linalg.inv(np.where(finite, x, np.eye(x.shape[-1]))) if x.size else x
    except np.linalg.LinAlgError:
        raise ExecutionError("a matrix has no inverse") from None
    return np.where(finite, y, np.nan)


@contrib(accumulating, "CDist(A: T, B: T) -> C: T", BLENDS, T="float double")
def c_dist(
    a: Array, b: Array, *, metric: Literal["sqeuclidean", "euclidean"] = "sqeuclidean"
) -> Array:
    require_shape(a, (None, None), "A")
    require_shape(b, (None, a.shape[1]), "B")
    reserve((len(a), len(b)))
    y = np.empty((len(a), len(b)))
    # From differences: expanding the square cancels for points that are close together.
    for rows in batches(len(a) if y.size else 0, b.size):
        y[rows] = np.square(a[rows, None] - b).sum(axis=2)
    return np.sqrt(y) if metric == "euclidean" else y
