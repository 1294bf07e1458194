"""The three tree operators."""

import numpy as np
import pytest
from onnx import numpy_helper

import refonnx
from tests.support import (
    assert_agrees_with_onnxruntime,
    assert_same,
    node_model,
    run_node,
    run_onnxruntime,
)

ML = {"domain": "ai.onnx.ml", "opset": 3}
MODES = [f"BRANCH_{mode}" for mode in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
X = np.random.default_rng(0).integers(-2, 3, (40, 3)).astype(np.float32)


def forest(prefix, targets, *, modes=MODES, lowest=-1.0, trees=4):
    """Random full trees of three branches and four leaves, with a vote for each target."""
    rng, count = np.random.default_rng(1), 7 * trees
    votes = [(t, n, c) for t in range(trees) for n in range(3, 7) for c in range(targets)]
    vote_trees, vote_nodes, vote_targets = zip(*votes, strict=True)
    return {
        "nodes_treeids": [t for t in range(trees) for _ in range(7)],
        "nodes_nodeids": list(range(7)) * trees,
        "nodes_featureids": rng.integers(0, 3, count).tolist(),
        "nodes_values": rng.integers(-1, 2, count).astype(float).tolist(),
        "nodes_modes": [str(rng.choice(modes)) if n % 7 < 3 else "LEAF" for n in range(count)],
        "nodes_truenodeids": [1, 3, 5, 0, 0, 0, 0] * trees,
        "nodes_falsenodeids": [2, 4, 6, 0, 0, 0, 0] * trees,
        "nodes_missing_value_tracks_true": rng.integers(0, 2, count).tolist(),
        f"{prefix}_treeids": vote_trees,
        f"{prefix}_nodeids": vote_nodes,
        f"{prefix}_ids": vote_targets,
        f"{prefix}_weights": (rng.uniform(lowest, 1, len(votes)) / trees).tolist(),
    }


def stump(mode="BRANCH_LEQ", split=0.0, **changes):
    """A regressor that gives 1 on the true branch and 2 on the false one."""
    return ML | {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_featureids": [0, 0, 0],
        "nodes_values": [split, 0.0, 0.0],
        "nodes_modes": [mode, "LEAF", "LEAF"],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "target_treeids": [0, 0],
        "target_nodeids": [1, 2],
        "target_ids": [0, 0],
        "target_weights": [1.0, 2.0],
        "n_targets": 1,
        **changes,
    }


def ensemble(dtype=np.float32, **changes):
    """Two trees in the newer encoding, with two sets."""
    attributes = {
        "tree_roots": [0, 2],
        "nodes_featureids": [0, 1, 2],
        "nodes_splits": np.array([0, 0, 0], dtype),
        "nodes_modes": np.uint8([6, 0, 6]),
        "membership_values": np.array([2, -1, np.nan, 0, 2, np.nan], dtype),
        "nodes_truenodeids": [0, 1, 3],
        "nodes_trueleafs": [1, 1, 1],
        "nodes_falsenodeids": [1, 2, 4],
        "nodes_falseleafs": [0, 1, 1],
        "leaf_targetids": [0, 1, 0, 0, 1],
        "leaf_weights": np.array([1, -2, 3, 0.5, -0.25], dtype),
        "n_targets": 2,
    }
    return (ML | {"opset": 5}) | {
        name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for name, value in (attributes | changes).items()
    }


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("post", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
@pytest.mark.parametrize("opset", [1, 3])
def test_regressor(aggregate, post, opset):
    model = forest("target", 2) | ML | {"opset": opset, "n_targets": 2, "base_values": [1.0, -1.0]}
    assert_agrees_with_onnxruntime(
        "TreeEnsembleRegressor", X, aggregate_function=aggregate, post_transform=post, **model
    )


def test_missing_values():
    x, model = np.where(X == 2, np.nan, X), forest("target", 1, modes=MODES[:5])
    assert_agrees_with_onnxruntime("TreeEnsembleRegressor", x, n_targets=1, **model, **ML)
    y = run_node("TreeEnsembleRegressor", np.float32([[np.nan]]), **stump("BRANCH_NEQ"))
    assert_same(y, np.float32([[2]]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize(
    ("classes", "scores", "lowest", "post"),
    [(3, 3, -1, "SOFTMAX"), (3, 3, 0, "NONE"), (2, 1, 0, "NONE"), (2, 1, -1, "NONE"),
     (2, 1, -1, "LOGISTIC")],
)  # fmt: skip
def test_classifier(dtype, classes, scores, lowest, post):
    model = forest("class", scores, lowest=lowest) | ML | {"outputs": 2, "post_transform": post}
    model |= {"classlabels_strings": ["c", "a", "b"][:classes], "base_values": [0.01] * scores}
    assert_agrees_with_onnxruntime("TreeEnsembleClassifier", X.astype(dtype), **model)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("aggregate", range(4))
@pytest.mark.parametrize("post", range(4))
def test_tree_ensemble(dtype, aggregate, post):
    x, model = X.astype(dtype), ensemble(dtype, aggregate_function=aggregate)
    swapped = {1: 2, 2: 1}.get(post, post)  # onnxruntime mixes up SOFTMAX and LOGISTIC
    (expected,) = run_onnxruntime(*node_model("TreeEnsemble", x, post_transform=swapped, **model))
    assert_same(run_node("TreeEnsemble", x, post_transform=post, **model), expected, atol=1e-6)


def test_float16_empty_batches_and_large_ones():
    x, y = np.float16([[2, 0, 1], [0, 1, 0]]), np.float16([[1, -0.25], [3.5, 0]])
    for copies in (0, 1, 40_000):
        result = run_node("TreeEnsemble", np.tile(x, (copies, 1)), **ensemble(np.float16))
        assert_same(result, np.tile(y, (copies, 1)))


def test_splits_are_compared_exactly():
    x = np.int64([[2**60], [2**60 + 1]])
    assert_same(
        run_node("TreeEnsembleRegressor", x, **stump(split=2.0**60)), np.float32([[1], [2]])
    )
    x = np.float64([[1], [1 + 2**-40]])
    assert_same(run_node("TreeEnsembleRegressor", x, **stump(split=1.0)), np.float32([[1], [2]]))


def test_nodes_in_any_order_and_a_tree_that_is_a_leaf():
    x = np.float32([[0], [1]])
    model = stump(nodes_nodeids=[2, 1, 9], nodes_modes=["LEAF", "LEAF", "BRANCH_LEQ"], opset=5)
    model |= {"nodes_truenodeids": [0, 0, 1], "nodes_falsenodeids": [0, 0, 2]}
    assert_same(run_node("TreeEnsembleRegressor", x, **model), np.float32([[1], [2]]))
    model = stump("LEAF", nodes_treeids=[0, 1, 2], target_treeids=[1, 2])
    assert_same(run_node("TreeEnsembleRegressor", x, **model), np.float32([[3], [3]]))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (stump(nodes_truenodeids=[0, 0, 0]), "cycle"),
        (stump(nodes_truenodeids=[5, 0, 0]), "no such node"),
        (stump(target_treeids=[0, 1]), "no such node"),
        (stump(nodes_nodeids=[0, 1, 1]), "appears twice"),
        (stump(nodes_values=[0.0]), "nodes_values has length 1"),
        (stump(target_ids=[0]), "target_ids has length 1"),
        (stump(target_ids=[0, 1]), "out of range"),
        (stump(nodes_featureids=[3, 0, 0]), "feature id 3"),
        (stump(nodes_featureids=[-1, 0, 0]), "negative"),
        (stump(n_targets=2**60), "memory limit"),
        (stump("BRANCH_MEMBER"), "unknown mode"),
        (ensemble(nodes_trueleafs=[0, 1, 1]), "cycle"),
        (ensemble(nodes_truenodeids=[0, 1, 5]), "nodes_truenodeids holds"),
        (ensemble(tree_roots=[-1]), "tree_roots holds"),
        (ensemble(nodes_modes=np.uint8([6, 7, 6])), "nodes_modes holds"),
        (ensemble(membership_values=np.float32([1, np.nan])), "1 sets"),
    ],
)
def test_malformed_trees(model, cause):
    op = "TreeEnsemble" if "tree_roots" in model else "TreeEnsembleRegressor"
    with pytest.raises(refonnx.RefOnnxError, match=cause):
        run_node(op, X, **model)
