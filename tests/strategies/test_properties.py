"""The properties on a few hundred cases, and proof that they can fail."""

import random
from collections import Counter

import numpy as np
import pytest

import refonnx
from refonnx.ops.core import registry
from refonnx.strategies.grow import generate
from refonnx.strategies.options import Options
from tests.strategies.properties import check, profile


@pytest.mark.parametrize("count", [400, pytest.param(10_000, marks=pytest.mark.slow)])
def test_refonnx_keeps_its_properties(count):
    totals = Counter()
    for seed, options in profile(range(count)):
        try:
            totals += check(generate(options, seed), random.Random(seed))
        except Exception as error:
            error.add_note(f"python -m tests.strategies.properties --seed {seed} --count 1 --show")
            raise
    assert len(totals) == 8
    assert min(totals.values()) > count / 10


@pytest.mark.parametrize(
    ("register", "name", "wrong", "message"),
    [
        (refonnx.kernel, "Neg", lambda x: x, "Neg_0 by kernel"),
        (refonnx.op, "Abs", lambda x: np.abs(x)[None], "is not the inferred|stale output shape"),
        (refonnx.op, "Relu", lambda x: np.abs(x), "against its body"),
    ],
)
def test_a_planted_fault_is_caught(monkeypatch, register, name, wrong, message):
    monkeypatch.setattr(registry.GLOBAL, "_entries", {})
    register(name)(wrong)
    options = Options([name], ["float32"], opset=21, max_nodes=1)
    with pytest.raises((AssertionError, refonnx.ModelError), match=message):
        for seed in range(10):
            check(generate(options, seed), random.Random(seed))
