"""Classification losses."""

from typing import Literal

import numpy as np

from refonnx.ops.accumulate import scaled_total
from refonnx.ops.checks import require
from refonnx.ops.define import accumulating
from refonnx.ops.softmax import log_softmax
from refonnx.values.dtypes import INT64, Array

Reduction = Literal["none", "sum", "mean"]


@accumulating("NegativeLogLikelihoodLoss")
def negative_log_likelihood_loss(
    x: Array,
    target: Array,
    weight: Array | None = None,
    *,
    reduction: Reduction,
    ignore_index: int | None = None,
) -> Array:
    require(x.ndim >= 2, f"the input needs a batch and a class axis, but has rank {x.ndim}")
    classes, shape = x.shape[1], x.shape[:1] + x.shape[2:]
    require(
        target.shape == shape, f"labels must have shape {list(shape)}, not {list(target.shape)}"
    )
    require(weight is None or weight.shape == (classes,), f"weights must have shape [{classes}]")
    # Ignored samples are never read, so their infinities and NaNs cannot reach the result.
    counted = np.full(shape, True) if ignore_index is None else target.astype(INT64) != ignore_index
    labels, (batch, *position) = target[counted], np.nonzero(counted)
    require(((labels >= 0) & (labels < classes)).all(), f"a label is outside [0, {classes})")
    weights = np.ones(len(labels)) if weight is None else weight[labels]
    losses = -x[(batch, labels, *position)] * weights
    if reduction == "none":
        y = np.zeros(shape)
        y[counted] = losses
        return y
    loss, unit = scaled_total(losses, (0,))
    return np.reshape((loss if reduction == "sum" else loss / weights.sum()) * unit, ())


@accumulating("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy_loss(
    scores: Array,
    labels: Array,
    weights: Array | None = None,
    *,
    reduction: Reduction,
    ignore_index: int | None = None,
) -> tuple[Array, Array]:
    log_prob = log_softmax(scores, axis=1)
    loss = negative_log_likelihood_loss(
        log_prob, labels, weights, reduction=reduction, ignore_index=ignore_index
    )
    return loss, log_prob
