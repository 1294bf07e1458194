"""Tree ensembles: one forest, written in either encoding."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from refonnx.ops.core.define import ML
from refonnx.ops.ml.forest import MODE_CODES
from refonnx.strategies.node_builder import NodeBuilder
from refonnx.strategies.rulebook import rule
from refonnx.strategies.rules.ml import WEIGHT, labels, numbers, rows, transform

_SPLITS = (0.0, 1.0, 0.5, -1.0, 2.0)  # which the data often equals


@dataclass(slots=True)
class Branch:
    feature: int
    mode: str
    split: float
    missing_is_true: int
    children: list[int | None]  # if true, then if false: another branch of the tree, or a leaf


def _forest(n: NodeBuilder, modes: list[str]) -> list[list[Branch]]:
    choices, features = n.choices, rows(n)

    def tree() -> list[Branch]:
        branches: list[Branch] = []
        for index in range(choices.integer(1, 3)):
            if branches:  # The newest branch still has two leaves.
                branches[-1].children[choices.integer(0, 1)] = index
            feature, mode = choices.integer(0, features - 1), choices.pick(modes)
            missing = choices.integer(0, 1)
            branches.append(Branch(feature, mode, choices.pick(_SPLITS), missing, [None, None]))
        return branches

    return [tree() for _ in range(choices.integer(1, 3))]


def _columns(names: str, table: list[tuple[Any, ...]]) -> dict[str, Any]:
    return dict(zip(names.split(), zip(*table, strict=True), strict=True))


@rule("TreeEnsemble", domain=ML, weight=WEIGHT)
def tree_ensemble(n: NodeBuilder) -> None:
    targets, roots, leaves = n.choices.integer(1, 3), [], 0
    table: list[tuple[Any, ...]] = []
    members: list[float] = []
    for tree in _forest(n, list(MODE_CODES)):
        roots.append(len(table))
        for branch in tree:
            links: list[int] = []
            for child in branch.children:
                links += [leaves, 1] if child is None else [roots[-1] + child, 0]
                leaves += child is None
            if branch.mode == "BRANCH_MEMBER":
                members += [branch.split, 3, np.nan]
            mode = MODE_CODES[branch.mode]
            table.append((branch.feature, mode, branch.split, branch.missing_is_true, *links))
    columns = _columns(
        "nodes_featureids nodes_modes nodes_splits nodes_missing_value_tracks_true "
        "nodes_truenodeids nodes_trueleafs nodes_falsenodeids nodes_falseleafs",
        table,
    )
    columns["nodes_modes"] = np.array(columns["nodes_modes"], np.uint8)
    columns["nodes_splits"] = np.array(columns["nodes_splits"], n.dtype)
    n.set(
        **columns,
        tree_roots=roots,
        n_targets=targets,
        leaf_targetids=[n.choices.integer(0, targets - 1) for _ in range(leaves)],
        leaf_weights=numbers(n, leaves).astype(n.dtype),
        membership_values=np.array(members, n.dtype) if members else None,
    )
    transform(n)


@rule("TreeEnsembleClassifier TreeEnsembleRegressor", domain=ML, weight=WEIGHT)
def older_tree_ensemble(n: NodeBuilder) -> None:
    if n.name == "TreeEnsembleClassifier":
        prefix, targets = "class", n.choices.integer(2 if n.open_point(0.3) else 3, 4)
        labels(n, "classlabels_int64s", targets)
        n.settled = False  # Scores may tie.
    else:
        prefix, targets = "target", n.choices.integer(1, 3)
        n.set(n_targets=targets)
    table: list[tuple[Any, ...]] = []
    votes: list[tuple[Any, ...]] = []
    for number, tree in enumerate(_forest(n, [m for m in MODE_CODES if m != "BRANCH_MEMBER"])):
        leaves = list(range(len(tree), 2 * len(tree) + 1))
        unused = iter(leaves)
        for index, b in enumerate(tree):
            links = [next(unused) if child is None else child for child in b.children]
            table.append((number, index, b.feature, b.mode, b.split, b.missing_is_true, *links))
        table += [(number, leaf, 0, "LEAF", 0, 0, 0, 0) for leaf in leaves]
        votes += [(number, leaf, target) for leaf in leaves for target in range(targets)]
    n.set(
        **_columns(
            "nodes_treeids nodes_nodeids nodes_featureids nodes_modes nodes_values "
            "nodes_missing_value_tracks_true nodes_truenodeids nodes_falsenodeids",
            table,
        ),
        **_columns(f"{prefix}_treeids {prefix}_nodeids {prefix}_ids", votes),
        **{f"{prefix}_weights": numbers(n, len(votes))},
        base_values=numbers(n, targets) if n.chance(0.4) else None,
    )
    transform(n)
