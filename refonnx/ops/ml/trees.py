"""The tree operators: two encodings of one forest."""

from typing import Any, Literal, get_args

import numpy as np

from refonnx.ops.core.caching import per_node
from refonnx.ops.core.checks import require
from refonnx.ops.core.define import ML, accumulating
from refonnx.ops.core.facts import COMPUTES
from refonnx.ops.ml.forest import MODE_CODES, Aggregate, Branches, Forest, Votes
from refonnx.ops.ml.operands import Floats, Ints, Strings, as_rows, one_of, require_length
from refonnx.ops.ml.scores import Transform, transform, two_classes
from refonnx.ops.numerics.lookup import positions
from refonnx.values.dtypes import BOOL, FLOAT32, FLOAT64, INT64, Array, is_float, is_integer

_LEAF = -1
_NAMED_MODES = {mode: code for mode, code in MODE_CODES.items() if mode != "BRANCH_MEMBER"}
_NAMED_MODES["LEAF"] = _LEAF


@accumulating("TreeEnsemble", COMPUTES(jumps=True), domain=ML, since=5)
def tree_ensemble(
    x: Array,
    *,
    n_targets: int | None = None,
    aggregate_function: Literal[0, 1, 2, 3],
    post_transform: Literal[0, 1, 2, 3, 4],
    **tables: Any,
) -> Array:
    require(x.ndim == 2, f"the input must have rank 2, but has shape {list(x.shape)}")
    forest = _forest_by_position(**tables)
    if n_targets is None:
        n_targets = int(forest.targets.max(initial=0)) + 1
    scores = forest.scores(x, n_targets, get_args(Aggregate)[aggregate_function])
    return transform(scores, get_args(Transform)[post_transform])


@accumulating("TreeEnsembleRegressor", COMPUTES(jumps=True), domain=ML)
def tree_ensemble_regressor(
    x: Array,
    *,
    n_targets: int | None = None,
    base_values: Floats = (),
    base_values_as_tensor: Array | None = None,
    aggregate_function: Aggregate,
    post_transform: Transform,
    **tables: Any,
) -> Array:
    forest = _forest_by_id("target", **tables)
    if n_targets is None:
        n_targets = int(forest.targets.max(initial=0)) + 1
    scores = forest.scores(as_rows(x), n_targets, aggregate_function)
    base = _numbers("base_values", base_values, base_values_as_tensor)
    return transform(_add_base(scores, base), post_transform)


@accumulating("TreeEnsembleClassifier", COMPUTES(jumps=True), domain=ML)
def tree_ensemble_classifier(
    x: Array,
    *,
    classlabels_int64s: Ints = (),
    classlabels_strings: Strings = (),
    base_values: Floats = (),
    base_values_as_tensor: Array | None = None,
    post_transform: Transform,
    **tables: Any,
) -> tuple[Array, Array]:
    labels = one_of(classlabels_int64s=classlabels_int64s, classlabels_strings=classlabels_strings)
    forest = _forest_by_id("class", **tables)
    base = _numbers("base_values", base_values, base_values_as_tensor)
    # Exporters give a binary model one score: that of the second class, under class id 0.
    one_score = len(labels) == 2 and len(base) < 2 and not forest.targets.any()
    scores = _add_base(forest.scores(as_rows(x), 1 if one_score else len(labels), "SUM"), base)
    if one_score:
        scores = two_classes(scores, post_transform, is_probability=not (forest.weights < 0).any())
    # Ranked at the precision of the weights, so that five votes of 0.1 in ten are a tie.
    ranked = scores if "class_weights_as_tensor" in tables else scores.astype(FLOAT32)
    return labels[ranked.argmax(axis=1)], transform(scores, post_transform)


def _add_base(scores: Array, base: Array) -> Array:
    if not base.size:
        return scores
    require_length(scores.shape[1], base_values=base)
    return scores + base


def _numbers(name: str, floats: Floats, tensor: Array | None) -> Array:
    """A list given as floats or as a tensor, in float64."""
    if tensor is None:
        return np.array(floats, FLOAT64)
    require(not floats, f"only one of {name} and {name}_as_tensor may be set")
    require(is_float(tensor.dtype), f"the tensor for {name} must hold floats")
    return tensor.astype(FLOAT64).reshape(-1)


def _require_within(count: int, **indices: Array) -> None:
    for name, values in indices.items():
        outside = values[(values < 0) | (values >= count)][:1]
        require(not outside.size, f"{name} holds {outside}, which is not from 0 to {count - 1}")


@per_node
def _forest_by_position(
    *,
    tree_roots: Ints,
    nodes_featureids: Ints,
    nodes_splits: Array,
    nodes_modes: Array,
    nodes_truenodeids: Ints,
    nodes_trueleafs: Ints,
    nodes_falsenodeids: Ints,
    nodes_falseleafs: Ints,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_hitrates: Array | None = None,  # a hint for speed
    membership_values: Array | None = None,
    leaf_targetids: Ints,
    leaf_weights: Array,
) -> Forest:
    """TreeEnsemble's encoding: a table of branches and a table of leaves, linked by position."""
    count, leaf_count = len(nodes_featureids), len(leaf_targetids)
    splits, modes = _numbers("nodes_splits", (), nodes_splits), nodes_modes.reshape(-1)
    weights = _numbers("leaf_weights", (), leaf_weights)
    missing = nodes_missing_value_tracks_true or (0,) * count
    require_length(leaf_count, leaf_weights=weights)
    require_length(
        count,
        nodes_splits=splits,
        nodes_modes=modes,
        nodes_truenodeids=nodes_truenodeids,
        nodes_trueleafs=nodes_trueleafs,
        nodes_falsenodeids=nodes_falsenodeids,
        nodes_falseleafs=nodes_falseleafs,
        nodes_missing_value_tracks_true=missing,
    )
    require(is_integer(modes.dtype), "nodes_modes must hold integers")
    roots, modes = np.array(tree_roots, INT64), modes.astype(INT64)
    _require_within(len(MODE_CODES), nodes_modes=modes)
    _require_within(count, tree_roots=roots)

    def links(name: str, children: Ints, leafs: Ints) -> Array:
        ids, is_leaf = np.array(children, INT64), np.array(leafs, BOOL)
        _require_within(leaf_count, **{name: ids[is_leaf]})
        _require_within(count, **{name: ids[~is_leaf]})
        return np.where(is_leaf, ~ids, ids)

    listed = _numbers("membership_values", (), membership_values)
    ends, testers = np.isnan(listed), np.flatnonzero(modes == MODE_CODES["BRANCH_MEMBER"])
    sets = ends[:-1].sum() + (listed.size > 0)  # the last needs no NaN after it
    require(
        sets == len(testers),
        f"membership_values holds {sets} sets, but {len(testers)} nodes test membership",
    )
    branches = Branches(
        features=np.array(nodes_featureids, INT64),
        splits=splits,
        modes=modes,
        if_true=links("nodes_truenodeids", nodes_truenodeids, nodes_trueleafs),
        if_false=links("nodes_falsenodeids", nodes_falsenodeids, nodes_falseleafs),
        missing_is_true=np.array(missing, BOOL),
        members=listed[~ends],
        member_branches=testers[np.cumsum(ends)[~ends]],
    )
    targets = np.array(leaf_targetids, INT64)
    votes = Votes(leaves=np.arange(leaf_count), targets=targets, weights=weights)
    return Forest(roots, branches, leaf_count, votes)


@per_node
def _forest_by_id(
    prefix: str,
    *,
    nodes_treeids: Ints = (),
    nodes_nodeids: Ints = (),
    nodes_featureids: Ints = (),
    nodes_values: Floats = (),
    nodes_values_as_tensor: Array | None = None,
    nodes_modes: Strings = (),
    nodes_truenodeids: Ints = (),
    nodes_falsenodeids: Ints = (),
    nodes_missing_value_tracks_true: Ints = (),
    nodes_hitrates: Floats = (),  # hints for speed
    nodes_hitrates_as_tensor: Array | None = None,
    **vote_tables: Any,
) -> Forest:
    """The older encoding: one table of nodes, named by tree id and node id, and one of votes."""
    count = len(nodes_treeids)
    require(count, "nodes_treeids is empty: there is no tree")
    splits = _numbers("nodes_values", nodes_values, nodes_values_as_tensor)
    missing = nodes_missing_value_tracks_true or (0,) * count
    require_length(
        count,
        nodes_nodeids=nodes_nodeids,
        nodes_featureids=nodes_featureids,
        nodes_values=splits,
        nodes_modes=nodes_modes,
        nodes_truenodeids=nodes_truenodeids,
        nodes_falsenodeids=nodes_falsenodeids,
        nodes_missing_value_tracks_true=missing,
    )
    unknown = sorted(set(nodes_modes) - set(_NAMED_MODES))
    require(not unknown, f"nodes_modes holds the unknown mode {unknown[:1]}")
    modes = np.array([_NAMED_MODES[mode] for mode in nodes_modes])
    is_branch = modes != _LEAF

    trees, ids = np.array(nodes_treeids, INT64), np.array(nodes_nodeids, INT64)
    tree_ids, node_ids = np.unique(trees), np.unique(ids)

    def key(tree: Array, node: Array) -> Array:
        return positions(tree, tree_ids) * (len(node_ids) + 1) + positions(node, node_ids)

    keys = key(trees, ids)
    require(len(np.unique(keys)) == count, "a node id appears twice in one tree")

    def find(name: str, tree: Array, node: Array) -> Array:
        found = positions(key(tree, node), keys)
        tree, node = tree[found < 0][:1], node[found < 0][:1]
        require(not node.size, f"{name} holds {node}, but tree {tree} has no such node")
        return found

    if_true, if_false = (
        find(f"nodes_{side}nodeids", trees[is_branch], np.array(children, INT64)[is_branch])
        for side, children in (("true", nodes_truenodeids), ("false", nodes_falsenodeids))
    )
    # A tree's root is the first of its nodes that is no node's child.
    orphans = np.setdiff1d(np.arange(count), np.concatenate([if_true, if_false]))
    roots = orphans[np.unique(trees[orphans], return_index=True)[1]]
    # Every node counts as a leaf, so votes on a branch have a place, though no walk ends there.
    links = np.where(is_branch, np.cumsum(is_branch) - 1, ~np.arange(count))
    branches = Branches(
        features=np.array(nodes_featureids, INT64)[is_branch],
        splits=splits[is_branch],
        modes=modes[is_branch],
        if_true=links[if_true],
        if_false=links[if_false],
        missing_is_true=np.array(missing, BOOL)[is_branch],
        members=np.empty(0),
        member_branches=np.empty(0, INT64),
    )

    name = f"{prefix}_weights"
    weights = _numbers(name, vote_tables.get(name, ()), vote_tables.get(f"{name}_as_tensor"))
    names = (f"{prefix}_treeids", f"{prefix}_nodeids", f"{prefix}_ids")
    columns = {name: np.array(vote_tables.get(name, ()), INT64) for name in names}
    require_length(len(weights), **columns)
    vote_trees, vote_nodes, targets = columns.values()
    votes = Votes(leaves=find(names[1], vote_trees, vote_nodes), targets=targets, weights=weights)
    return Forest(links[roots], branches, count, votes)
