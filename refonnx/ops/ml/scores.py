"""From raw scores to a model's output: `post_transform`."""

from statistics import NormalDist
from typing import Literal, TypeAlias

import numpy as np

from refonnx.ops.standard.activations import sigmoid
from refonnx.ops.standard.softmax import softmax
from refonnx.values.dtypes import FLOAT64, Array

# In the order of TreeEnsemble's codes.
Transform: TypeAlias = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]


def transform(scores: Array, kind: Transform) -> Array:
    """Each row of [N, E] scores, transformed."""
    match kind:
        case "SOFTMAX":
            return softmax(scores)
        case "SOFTMAX_ZERO":  # zeros take no part, and stay zero
            return np.where(scores == 0, 0.0, softmax(np.where(scores == 0, -np.inf, scores)))
        case "LOGISTIC":
            return sigmoid(scores)
        case "PROBIT":
            return _probit(scores)
    return scores


def two_classes(score: Array, kind: Transform, *, is_probability: bool) -> Array:
    """Raw scores for both classes, from the [N, 1] score of the second.

    The first gets the complement of a probability, or the negative of a margin. A transform
    says which of the two it takes; `is_probability` decides when there is none.
    """
    complement = is_probability if kind == "NONE" else kind == "PROBIT"
    return np.hstack([1 - score if complement else -score, score])


def _probit(p: Array) -> Array:
    result = np.select([p == 0, p == 1], [-np.inf, np.inf], np.nan)
    inside = (p > 0) & (p < 1)
    result[inside] = np.fromiter(map(NormalDist().inv_cdf, p[inside].tolist()), FLOAT64)
    return result
