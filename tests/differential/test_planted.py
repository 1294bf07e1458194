"""A sample of the benchmarks of planted bugs and false alarms."""

import copy

import numpy as np
import pytest

from benchmarks import planting
from benchmarks.bugs import BUGS, REWRITE_BUGS
from benchmarks.networks import network
from benchmarks.planted_bugs import Case, judge, score, without_bug
from benchmarks.thresholds import best_allclose, best_cosine, distance


@pytest.mark.parametrize(
    ("bug", "name", "dtype"),
    [
        ("Clip loses NaN", "clip-nan", "float32"),
        ("ArgMax gives int32", "argmax", "float32"),
        ("Mean takes the wrong count", "mean", "bfloat16"),
        ("Exp is off by 1e-4", "exp", "float32"),
        ("MatMul drops its last term", "matmul-300", "float32"),
        ("QuantizeLinear floors", "matmul-300", "int8"),
        ("Tile raises", "tile", "float32"),
    ],
)
def test_a_planted_bug_is_caught_and_located(bug, name, dtype):
    case = Case(name, dtype, seed=0)
    assert score(bug, case, judge(bug, case)).located
    assert without_bug(case)[0] == "match"


@pytest.mark.parametrize(
    ("bug", "name", "left"),
    [
        ("CumSum ignores exclusive", "cumsum", ["CumSum"]),
        ("two Transposes always cancel", "transposes", ["Transpose", "Transpose"]),
    ],
)
def test_a_planted_bug_shrinks_to_its_pattern(bug, name, left):
    small = judge(bug, Case(name, "float32", seed=0)).shrink()
    assert [node.op_type for node in small.model.graph.node] == left
    assert sum(value.size for value in small.feeds.values()) <= 8


def test_a_fusion_does_not_fire_if_an_inner_value_is_an_output():
    bug = BUGS["fused MatMul and Add lose the bias"]
    model = copy.deepcopy(network("mlp-768", "float32", 0)[0])
    assert len(planting.sites(model, bug)) == 2
    model.graph.output.add(name=model.graph.node[0].output[0])
    assert len(planting.sites(model, bug)) == 1


def test_the_bugs_of_an_optimiser_need_more_than_an_operator():
    assert all(
        " " in bug.pattern or bug.when is not planting.always for bug in REWRITE_BUGS.values()
    )


def test_the_best_thresholds_raise_no_more_alarms_than_allowed():
    def off_by(*errors):
        return [distance([np.float64([1, error])], [np.float64([1, 0])]) for error in errors]

    sound, faulty = off_by(0.001, 0.1), off_by(0.0005, 0.01, 0.2)
    for best in best_allclose, best_cosine:
        assert [best(faulty, sound, alarms)[0] for alarms in (0, 1, 2)] == [1, 2, 3]
