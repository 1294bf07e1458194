"""Classification losses."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np

from refonnx.ops.core.checks import require
from refonnx.ops.core.define import accumulating
from refonnx.ops.core.facts import COMPUTES
from refonnx.ops.core.parameters import PassedTo
from refonnx.ops.numerics.accumulate import total, unit_scale, without_overflow
from refonnx.ops.standard.softmax import log_softmax
from refonnx.values.dtypes import INT64, Array, DType

Reduction = Literal["none", "sum", "mean"]


@accumulating("NegativeLogLikelihoodLoss", COMPUTES(steers=(1,)))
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
    losses = -x[(batch, labels, *position)]
    if reduction == "none":
        y = np.zeros(shape)
        y[counted] = losses * weights
        return y
    divisor = 1.0
    if reduction == "mean":  # which does not depend on the scale of the weights
        weights = weights / unit_scale(weights, (0,))
        divisor = weights.sum()
    return without_overflow(lambda x: total(x * weights, (0,)) / divisor, losses).reshape(())


@accumulating("SoftmaxCrossEntropyLoss", COMPUTES(steers=(1,)))
def softmax_cross_entropy_loss(
    scores: Array,
    *labelled: Array,
    input_types: Sequence[DType],
    **rest: Annotated[Any, PassedTo(negative_log_likelihood_loss)],
) -> tuple[Array, Array]:
    log_prob = log_softmax(scores, axis=1, input_types=input_types[:1])
    return negative_log_likelihood_loss(log_prob, *labelled, **rest), log_prob
