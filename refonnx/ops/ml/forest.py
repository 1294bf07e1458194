"""A checked forest of decision trees, and the walk through it that every tree operator uses."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from refonnx.ops.core.checks import require
from refonnx.ops.core.context import check_deadline, reserve
from refonnx.ops.ml.operands import batches, split_exactly
from refonnx.ops.numerics.lookup import positions
from refonnx.values.dtypes import INT64, Array

# In the order of TreeEnsemble's codes.
Aggregate: TypeAlias = Literal["AVERAGE", "SUM", "MIN", "MAX"]

# How a feature can stand to a node's split, and for each mode which of those take the true branch.
_UNORDERED, _BELOW, _EQUAL, _ABOVE, _MISSING = range(5)
_TRUE_WHEN = {
    "BRANCH_LEQ": (_BELOW, _EQUAL),
    "BRANCH_LT": (_BELOW,),
    "BRANCH_GTE": (_ABOVE, _EQUAL),
    "BRANCH_GT": (_ABOVE,),
    "BRANCH_EQ": (_EQUAL,),
    "BRANCH_NEQ": (_BELOW, _ABOVE, _UNORDERED),
    "BRANCH_MEMBER": (_EQUAL,),
}
MODE_CODES = {mode: code for code, mode in enumerate(_TRUE_WHEN)}
_TRUTH = np.array([[case in cases for case in range(5)] for cases in _TRUE_WHEN.values()])


@dataclass(frozen=True, kw_only=True)
class Branches:
    """The interior nodes. A link of n >= 0 leads to branch n, and one of ~n to leaf n."""

    features: Array
    splits: Array
    modes: Array
    if_true: Array
    if_false: Array
    missing_is_true: Array
    # The sets that BRANCH_MEMBER tests: each value, and the branch that it belongs to.
    members: Array
    member_branches: Array


@dataclass(frozen=True, kw_only=True)
class Votes:
    """What the leaves add to the targets. A leaf may have any number of votes."""

    leaves: Array
    targets: Array
    weights: Array


class Forest:
    def __init__(self, roots: Array, branches: Branches, leaf_count: int, votes: Votes) -> None:
        require((branches.features >= 0).all(), "a feature id is negative")
        require((votes.targets >= 0).all(), "a target or class id is negative")
        _require_no_cycle(np.stack([branches.if_true, branches.if_false], axis=1))
        self._roots, self._features, self._splits = roots, branches.features, branches.splits
        self._feature_count = int(branches.features.max(initial=-1)) + 1
        truth = _TRUTH[branches.modes]
        truth[:, _MISSING] = branches.missing_is_true
        self._links = np.where(truth, branches.if_true[:, None], branches.if_false[:, None])

        self._tests_set = branches.modes == MODE_CODES["BRANCH_MEMBER"]
        self._members = np.unique(branches.members)
        self._memberships = np.sort(self._pair(branches.member_branches, branches.members))

        order = np.argsort(votes.leaves, kind="stable")
        self.targets, self.weights = votes.targets[order], votes.weights[order]
        self._target_count = int(votes.targets.max(initial=-1)) + 1
        self._vote_counts = np.bincount(votes.leaves, minlength=leaf_count)
        self._first_votes = np.cumsum(self._vote_counts) - self._vote_counts
        self._most_votes = int(self._vote_counts.max(initial=1))

    def scores(self, x: Array, count: int, aggregate: Aggregate) -> Array:
        """[N, count] scores for [N, F] rows. A target that gets no vote scores 0."""
        require(
            self._feature_count <= x.shape[1],
            f"feature id {self._feature_count - 1} is out of range for {x.shape[1]} features",
        )
        require(count > 0, f"n_targets must be positive, but is {count}")
        require(
            self._target_count <= count,
            f"target or class id {self._target_count - 1} is out of range for {count} scores",
        )
        reserve((len(x), count))
        scores, trees = np.zeros((len(x), count)), len(self._roots)
        for rows in batches(len(x), trees * self._most_votes):
            leaves = self._walk(x[rows])
            counts = self._vote_counts[leaves]
            walks = np.repeat(np.arange(leaves.size), counts)
            shifts = self._first_votes[leaves] - (np.cumsum(counts) - counts)
            votes = shifts[walks] + np.arange(walks.size)
            cells, weights = walks // trees * count + self.targets[votes], self.weights[votes]
            totals = scores[rows].reshape(-1)
            if aggregate in ("MIN", "MAX"):
                totals[cells] = weights
                (np.minimum if aggregate == "MIN" else np.maximum).at(totals, cells, weights)
            else:
                np.add.at(totals, cells, weights)
        return scores / trees if aggregate == "AVERAGE" else scores

    def _walk(self, x: Array) -> Array:
        """The leaf that each row reaches in each tree, flat. All walks go down a level together."""
        nearest, rest = split_exactly(x.reshape(-1))
        has_missing, has_sets = np.isnan(nearest).any(), self._tests_set.any()
        reached = np.tile(self._roots, len(x))
        walks = np.flatnonzero(reached >= 0)
        nodes, starts = reached[walks], walks // len(self._roots) * x.shape[1]
        while walks.size:
            check_deadline()
            cells = starts + self._features[nodes]
            values, splits = nearest[cells], self._splits[nodes]
            if rest is not None:
                values, splits = (values - splits) + rest[cells], np.zeros(())
            cases = (values < splits) * _BELOW + (values == splits) * _EQUAL
            cases += (values > splits) * _ABOVE
            if has_sets:
                tested = np.flatnonzero(self._tests_set[nodes])
                pairs = self._pair(nodes[tested], values[tested])
                cases[tested] = (positions(pairs, self._memberships) >= 0) * _EQUAL
            if has_missing:
                cases[np.isnan(nearest[cells])] = _MISSING
            reached[walks] = nodes = self._links.take(nodes * 5 + cases)
            going = np.flatnonzero(nodes >= 0)
            if going.size < nodes.size:
                walks, nodes, starts = walks[going], nodes[going], starts[going]
        return ~reached

    def _pair(self, branches: Array, values: Array) -> Array:
        """One number for a branch and a value, shared by the values that are in no set."""
        return branches * (len(self._members) + 1) + positions(values, self._members)


def _require_no_cycle(children: Array) -> None:
    """Peel off the branches that have no parent left. Those on a cycle are never peeled."""
    parents = np.bincount(children[children >= 0], minlength=len(children)).astype(INT64)
    free = np.flatnonzero(parents == 0)
    while free.size:
        check_deadline()
        below = children[free].reshape(-1)
        below, counts = np.unique(below[below >= 0], return_counts=True)
        parents[below] -= counts
        free = below[parents[below] == 0]
    require(not parents.any(), "the nodes of a tree form a cycle")
