"""Feeds for a user's own model."""

import numpy as np
import pytest
from hypothesis import find, given

import refonnx
from refonnx import strategies
from tests.support import parse

EMBEDDING = parse("""
    embed (int64[batch, length] ids, float[batch, length, 2] x, float[2] bias) => (float[?, ?, 2] y)
    <float[3, 2] table = {1, 2, 3, 4, 5, 6}, float[2] bias = {0, 1}>
    { rows = Gather(table, ids)  y = Sum(rows, x, bias) }
""")


@given(strategies.feeds(EMBEDDING))
def test_symbolic_dimensions_agree_and_indices_fit_their_table(feeds):
    assert list(feeds) == ["ids", "x"]
    assert refonnx.run(EMBEDDING, feeds)["y"].shape == feeds["x"].shape == (*feeds["ids"].shape, 2)


def test_feeds_meet_edges_and_shrink():
    feeds = find(strategies.feeds(EMBEDDING), lambda feeds: np.isnan(feeds["x"]).any())
    assert feeds["x"].shape == (1, 1, 2)


@given(
    strategies.feeds(
        EMBEDDING.SerializeToString(), dims={"batch": 2, "length": (0, 3)}, ranges={"x": (10, 20)}
    )
)
def test_sizes_and_values_can_be_bounded(feeds):
    x = feeds["x"]
    assert x.shape[0] == 2 and x.shape[1] <= 3
    assert ((x >= 10) & (x <= 20)).all()


CONTAINERS = parse("""
    g (seq(float[n]) s, optional(int8[n]) o, map(string, double) m, string[?] t) => (int64 y)
    { y = SequenceLength(s) }
""")


@given(strategies.feeds(CONTAINERS, special_values=False))
def test_sequences_optionals_maps_and_strings(feeds):
    assert refonnx.run(CONTAINERS, feeds)["y"] == len(feeds["s"])
    assert all(np.isfinite(x).all() for x in feeds["s"])
    assert len({x.shape for x in (*feeds["s"], feeds["o"]) if x is not None}) == 1


def test_a_model_with_an_unknown_operator_still_gets_feeds():
    model = parse("g (float[3] x) => (float[3] y) { y = acme.Magic(x) }", imports='"acme" : 1')
    assert find(strategies.feeds(model), lambda feeds: True)["x"].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dims": {"bach": 1}}, "no input has a dimension named 'bach'"),
        ({"dims": {"batch": (3, 1)}}, "cannot be from 3 to 1"),
        ({"ranges": {"z": (0, 1)}}, "unknown input 'z'"),
        ({"ranges": {"ids": (0.2, 0.8)}}, "no value of input 'ids'"),
    ],
)
def test_wishes_that_cannot_be_met_are_refused_at_once(arguments, message):
    with pytest.raises(refonnx.FeedError, match=message):
        strategies.feeds(EMBEDDING, **arguments)
