import json
from dataclasses import replace

import pytest

from refonnx import RefOnnxError
from refonnx.campaigns.baseline import Known, read_baseline, standing_of, updated, write_baseline
from refonnx.campaigns.results import Finding, Results
from tests.reports.sample import V1, read_results, sample

STORED = V1 / "baseline.json"


def keys(entries):
    return [entry.key for entry in entries]


def test_only_what_was_tried_again_is_fixed():
    standing = standing_of(sample(), read_baseline(STORED))
    assert (keys(standing.new), keys(standing.known)) == (["exp"], ["test_exp"])
    assert (keys(standing.fixed), keys(standing.untried)) == (["test_abs"], ["test_not_run"])


def test_an_inconclusive_trial_fixes_nothing():
    results = sample()
    results.trials[1] = replace(results.trials[1], verdict="inconclusive")
    assert not standing_of(results, read_baseline(STORED)).fixed


def test_an_update_keeps_notes_and_what_was_not_run():
    before = read_baseline(STORED)
    after = updated(before, sample())
    assert set(after) == {*before[1:], Known("conformance", "zeta", "exp", "crash")}


def test_failing_in_another_way_is_new_and_replaces_the_entry():
    before = [Known("conformance", "zeta", "exp", "error", "a note")]
    assert "exp" in keys(standing_of(sample(), before).new)
    assert updated(before, sample())[1:] == [replace(before[0], verdict="crash")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_version_1_reads_however_it_was_saved_and_is_written_the_same(tmp_path, encoding):
    path = tmp_path / "known.json"
    path.write_text(STORED.read_text("utf-8"), encoding, newline="\r\n")
    write_baseline(path, read_baseline(path))
    assert path.read_bytes() == STORED.read_bytes()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<<<<<<< HEAD", "not valid JSON"),
        ("[]", "not a refonnx-baseline"),
        ('{"format": "refonnx-baseline", "version": 2}', "version 2"),
        ('{"format": "refonnx-baseline", "version": 1, "failures": [{}]}', r"\[0\] lacks 'kind'"),
        ('{"format": "refonnx-baseline", "version": 1, "failures": [{"kind": 1}]}', "must be text"),
    ],
)
def test_a_bad_baseline(tmp_path, text, cause):
    (tmp_path / "known.json").write_text(text)
    with pytest.raises(RefOnnxError, match=cause):
        read_baseline(tmp_path / "known.json")


def test_results_read_back_whole(tmp_path):
    (tmp_path / "results.json").write_text(json.dumps(sample().to_dict(), allow_nan=False))
    assert read_results(tmp_path / "results.json") == sample()


def fuzzed(*keys):
    findings = [Finding(key, "b", "mismatch", "Softplus", "", short_key=key) for key in keys]
    return Results("fuzz", backends={"b": {}}, findings=findings)


PLAIN = "Softplus mismatch; value; needs large values"
NAMED = f"{PLAIN}; convention large-exponential"


@pytest.mark.parametrize(("listed", "other"), [(PLAIN, NAMED), (NAMED, PLAIN)])
def test_an_entry_matches_its_failure_whatever_conventions_a_release_names(listed, other):
    baseline = [Known("fuzz", "b", listed, "mismatch")]
    standing = standing_of(fuzzed(other), baseline)
    assert (keys(standing.known), standing.new, standing.untried) == ([other], (), ())
    assert keys(standing_of(fuzzed(listed, other), baseline).new) == [other]
    assert standing_of(fuzzed("Softplus mismatch; value"), baseline).new
