"""A sample of the mutation fuzzer, and proof that it would notice a fault."""

import os
from collections import Counter

import pytest

from tests.inputs import fuzz

pytestmark = pytest.mark.filterwarnings("ignore")


def test_mutated_models_end_in_a_result_or_one_of_our_errors():
    endings = fuzz.campaign(fuzz.corpus(official=False), 1, range(3000))
    assert [ending for ending in endings if ending[1] in fuzz.FAULTS] == []
    counts = Counter(kind for _, kind, _ in endings)
    assert (
        min(counts[kind] for kind in ("result", "ModelError", "FeedError", "ExecutionError")) > 20
    )


def test_judging_them_ends_in_a_verdict_or_one_of_our_errors():
    endings = fuzz.campaign(fuzz.corpus(official=False), 0, range(300), judge=True)
    assert [ending for ending in endings if ending[1] in fuzz.FAULTS] == []
    counts = Counter(kind for _, kind, _ in endings)
    assert min(counts[kind] for kind in ("match", "mismatch", "error", "ModelError")) > 10


def test_the_fuzzer_notices_a_report_that_fails(monkeypatch):
    monkeypatch.setattr(fuzz.judging, "as_text", lambda results: "\x1b")
    endings = fuzz.campaign(fuzz.corpus(official=False), 0, range(10), judge=True)
    assert "exception" in [kind for _, kind, _ in endings]


def spin(*_, **__):
    while True:
        pass


@pytest.mark.parametrize(
    ("fault", "run"),
    [
        ("exception", lambda *_, **__: {}[0]),
        ("crash", lambda *_, **__: os._exit(9)),
        ("hang", spin),
    ],
)
def test_the_fuzzer_notices(fault, run, monkeypatch):
    monkeypatch.setattr(fuzz.refonnx, "run", run)
    monkeypatch.setattr(fuzz, "CPU_SECONDS", 0.2)
    endings = fuzz.campaign(fuzz.corpus(official=False), 0, range(2))
    assert [ending[:2] for ending in endings] == [[0, fault], [1, fault]]
