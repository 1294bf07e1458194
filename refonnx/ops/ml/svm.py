"""Support vector machines. The specification only names the attributes, which are libsvm's."""

from itertools import accumulate, combinations, pairwise
from typing import Literal, TypeAlias

import numpy as np

from refonnx.ops.core.checks import require
from refonnx.ops.core.context import check_deadline, reserve
from refonnx.ops.core.define import ML, accumulating
from refonnx.ops.core.facts import COMPUTES
from refonnx.ops.core.parts import part
from refonnx.ops.ml.linear import affine
from refonnx.ops.ml.operands import (
    Floats,
    Ints,
    Strings,
    as_rows,
    batches,
    matrix,
    one_of,
    require_length,
)
from refonnx.ops.ml.scores import Transform, transform, two_classes
from refonnx.values.dtypes import FLOAT64, Array

KernelType: TypeAlias = Literal["LINEAR", "POLY", "RBF", "SIGMOID"]

# libsvm's limits on pairwise probabilities, and on the iteration that couples them.
_LEAST_PROBABILITY = 1e-7
_TOLERANCE = 0.005
_ITERATIONS = 100


@accumulating("SVMRegressor", COMPUTES(fused=True), domain=ML)
def svm_regressor(
    x: Array,
    *,
    coefficients: Floats = (),
    support_vectors: Floats = (),
    rho: Floats = (),
    n_supports: int,
    kernel_type: KernelType,
    kernel_params: Floats = (),
    one_class: int,
    post_transform: Transform,
) -> Array:
    require(n_supports >= 0, f"n_supports cannot be negative, but is {n_supports}")
    require_length(1, rho=rho)
    x = as_rows(x)
    if n_supports:
        vectors = matrix(n_supports, x.shape[1], support_vectors=support_vectors)
        x = _kernel(x, vectors, kernel_type, kernel_params)
    scores = affine(x, 1, coefficients, rho)
    return transform(np.where(scores > 0, 1.0, -1.0) if one_class else scores, post_transform)


@accumulating("SVMClassifier", COMPUTES(fused=True), domain=ML)
def svm_classifier(
    x: Array,
    *,
    classlabels_ints: Ints = (),
    classlabels_strings: Strings = (),
    coefficients: Floats = (),
    support_vectors: Floats = (),
    vectors_per_class: Ints = (),
    rho: Floats = (),
    prob_a: Floats = (),
    prob_b: Floats = (),
    kernel_type: KernelType,
    kernel_params: Floats = (),
    post_transform: Transform,
) -> tuple[Array, Array]:
    labels = one_of(classlabels_ints=classlabels_ints, classlabels_strings=classlabels_strings)
    x, classes = as_rows(x), len(labels)
    require_length(len(prob_a), prob_b=prob_b)
    if not any(vectors_per_class):  # a linear model for each class, all with the first rho
        require(rho, "rho is empty")
        scores = part("Add", affine(x, classes, coefficients, ()), np.array(rho[0]))
        return labels[scores.argmax(axis=1)], transform(scores, post_transform)

    require(classes > 1, "support vectors need two classes or more")
    require(min(vectors_per_class) >= 0, "vectors_per_class cannot be negative")
    require_length(classes, vectors_per_class=vectors_per_class)
    offsets = matrix(1, classes * (classes - 1) // 2, rho=rho)
    vectors = matrix(sum(vectors_per_class), x.shape[1], support_vectors=support_vectors)
    weights = matrix(classes - 1, len(vectors), coefficients=coefficients)
    kernel = _kernel(x, vectors, kernel_type, kernel_params)
    scores = part("Add", _one_against_one(kernel, weights, vectors_per_class), offsets)

    votes = np.zeros((len(x), classes), np.intp)
    preferred = np.where(scores > 0, *np.triu_indices(classes, 1))
    np.add.at(votes, (np.arange(len(x))[:, None], preferred), 1)
    if prob_a:
        require_length(len(rho), prob_a=prob_a)
        scores = _couple(
            part("Sigmoid", -part("Add", scores * np.array(prob_a), np.array(prob_b))), classes
        )
    elif classes == 2:
        scores = two_classes(scores, post_transform, is_probability=False)
    return labels[votes.argmax(axis=1)], transform(scores, post_transform)


def _kernel(x: Array, vectors: Array, kind: KernelType, parameters: Floats) -> Array:
    """The kernel of each row with each support vector."""
    gamma, coef0, degree = matrix(1, 3, kernel_params=parameters or (0.0,) * 3)[0]
    x = x.astype(FLOAT64, copy=False)
    reserve((len(x), len(vectors)))
    if kind == "RBF":
        # From differences: expanding the square cancels when the data is far from the origin.
        distances = np.empty((len(x), len(vectors)))
        for rows in batches(len(x), vectors.size):
            distances[rows] = part("ReduceSumSquare", x[rows, None] - vectors, np.array([2]))[
                ..., 0
            ]
        return part("Exp", -gamma * distances)
    products = part("MatMul", x, vectors.T)
    if kind == "LINEAR":
        return products
    scaled = part("Add", gamma * products, np.asarray(coef0))
    return part("Pow", scaled, np.asarray(degree)) if kind == "POLY" else part("Tanh", scaled)


def _one_against_one(kernel: Array, weights: Array, vectors_per_class: Ints) -> Array:
    """A score for each pair of classes i < j. A vector has a weight against each other class."""
    reserve((len(kernel), len(vectors_per_class), len(weights)))
    spans = pairwise(accumulate(vectors_per_class, initial=0))
    sums = [part("MatMul", kernel[:, a:b], weights[:, a:b].T) for a, b in spans]
    pairs = combinations(range(len(sums)), 2)
    return np.stack([sums[i][:, j - 1] + sums[j][:, i] for i, j in pairs], axis=1)


def _couple(pairwise_probabilities: Array, classes: int) -> Array:
    """Class probabilities from pairwise ones: method 2 of Wu, Lin and Weng (2004).

    Coordinate descent on p'Qp with sum(p) = 1. It stops where libsvm does, which is short of the
    minimum, since those are the probabilities that the trained model gave.
    """
    count, diagonal = len(pairwise_probabilities), np.arange(classes)
    reserve((count, classes, classes))
    first, second = np.triu_indices(classes, 1)
    r = np.zeros((count, classes, classes))
    r[:, first, second] = pairwise_probabilities.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    r[:, second, first] = 1 - r[:, first, second]
    q = -r * r.transpose(0, 2, 1)
    q[:, diagonal, diagonal] = np.square(r).sum(axis=1)

    def gradient(p: Array) -> Array:
        qp = np.einsum("nij,nj->ni", q, p)
        return qp - (p * qp).sum(axis=1, keepdims=True)

    p = np.full((count, classes), 1 / classes)
    for _ in range(_ITERATIONS):
        check_deadline()
        settled = np.abs(gradient(p)).max(axis=1) < _TOLERANCE / classes
        if settled.all():
            break
        for t in range(classes):
            p[:, t] -= np.where(settled, 0, gradient(p)[:, t] / q[:, t, t])
            p /= p.sum(axis=1, keepdims=True)
    return p
