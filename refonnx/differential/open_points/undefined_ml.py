"""Results of ai.onnx.ml for which any answer is legal. Each docstring is our choice."""

from typing import Any

import numpy as np

from refonnx.differential.executed import ExecutedNode, as_float64, is_integer_tensor
from refonnx.differential.open_points.table import open_point
from refonnx.values.dtypes import finite_range

_CLASSIFIERS = (
    "ai.onnx.ml.LinearClassifier ai.onnx.ml.SVMClassifier ai.onnx.ml.TreeEnsembleClassifier"
)
_REGRESSORS = """ai.onnx.ml.LinearRegressor ai.onnx.ml.SVMRegressor ai.onnx.ml.TreeEnsemble
    ai.onnx.ml.TreeEnsembleRegressor"""
_TRANSFORM_CODES = {3: "SOFTMAX_ZERO", 4: "PROBIT"}  # TreeEnsemble numbers them


def _in_scores(node: ExecutedNode, opened: Any) -> Any:
    """A classifier's scores come after its labels."""
    return (False, opened) if node.operator.endswith("Classifier") else opened


def _has_one_score(node: ExecutedNode) -> bool:
    """Whether a classifier of two classes computes one score, and derives the other from it."""
    labels = (f"classlabels_{kind}" for kind in ("ints", "int64s", "strings"))
    if max(len(node.attribute(name, ())) for name in labels) != 2:
        return False
    if node.operator.endswith("LinearClassifier"):
        return len(node.attribute("coefficients")) == node.x.shape[-1]
    if node.operator.endswith("SVMClassifier"):
        return any(node.attribute("vectors_per_class", ())) and not node.attribute("prob_a")
    return not any(node.attribute("class_ids", ()))


@open_point("one-score-transform", "undefined", _CLASSIFIERS)
def _one_score_transform(node: ExecutedNode) -> Any:
    """Of a binary classifier's one score s, SOFTMAX and SOFTMAX_ZERO transform [-s, s], and PROBIT
    [1 - s, s]."""
    settled = node.attribute("post_transform") in ("NONE", "LOGISTIC")
    return _in_scores(node, not settled and _has_one_score(node))


@open_point("transform-domain", "undefined", f"{_CLASSIFIERS} {_REGRESSORS}")
def _transform_domain(node: ExecutedNode) -> Any:
    """PROBIT is infinite at 0 and 1, and NaN beyond. SOFTMAX_ZERO keeps a row of zeros."""
    kind, scores = node.attribute("post_transform"), node.outputs[-1]
    kind = _TRANSFORM_CODES.get(kind, kind)
    if kind not in ("PROBIT", "SOFTMAX_ZERO") or not isinstance(scores, np.ndarray):
        return False
    wide = as_float64(scores)
    return _in_scores(
        node, ~np.isfinite(wide) if kind == "PROBIT" else ~wide.any(-1, keepdims=True)
    )


@open_point("normalizer-overflow", "undefined", "ai.onnx.ml.Normalizer")
def _normalizer_overflow(node: ExecutedNode) -> Any:
    """A row of integers is divided by its true norm, although the inner sum does not fit."""
    power = {"L1": 1, "L2": 2}.get(node.attribute("norm"))
    if power is None or not is_integer_tensor(node.x):
        return False
    total = (np.abs(node.wide(0)) ** power).sum(-1, keepdims=True)
    return total > finite_range(node.x.dtype)[1]
