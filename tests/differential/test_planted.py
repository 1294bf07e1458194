"""A sample of the benchmark of planted bugs."""

import pytest

from benchmarks.planted_bugs import trial


@pytest.mark.parametrize(
    "bug",
    [
        "Clip loses NaN",
        "Trilu's k is off by one",
        "CastLike gives the wrong type",
        "Mean over the wrong count",
        "tanh for exact Gelu",
        "MatMul in float16",
        "Exp is off by 1e-4",
        "fused Conv and Relu lose the bias",
        "Tile raises",
    ],
)
def test_a_planted_bug_is_caught_named_and_shrunk(bug):
    counts = trial(bug, seed=0)
    assert [counts[key] for key in ("runs", "caught", "named", "shrunk", "alarms")] == [
        1,
        1,
        1,
        1,
        0,
    ]
    assert counts["elements"] <= 8
