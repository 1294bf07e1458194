"""What a campaign finds, and how it merges and reports it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import onnx
import pytest

import refonnx
from refonnx.campaigns.fuzz import next_case
from refonnx.campaigns.fuzz.campaign import Effort, fuzz
from refonnx.campaigns.fuzz.causes import Cause
from refonnx.campaigns.fuzz.folder import open_folder
from refonnx.campaigns.fuzz.knowledge import Knowledge
from refonnx.campaigns.fuzz.settings import CampaignSettings, Scope
from refonnx.cli.main import main
from refonnx.differential.comparison import Verdict
from refonnx.errors import RefOnnxError
from refonnx.strategies.options import Combination

BACKEND = "tests.campaigns.fuzz_backend:run"
VERSION_1 = Path(__file__).with_name("fuzz_folder_v1")


def settings_for(bugs, ops, dtypes=("float32",), max_nodes=3, seed=0):
    return CampaignSettings(f"{BACKEND}[bugs={bugs}]", Scope(ops, dtypes, 21, max_nodes), seed)


def keys(results):
    return [finding.key for finding in results.findings]


def contents(folder):
    return {x.relative_to(folder): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


@pytest.mark.parametrize("seed", [0, 1])
def test_each_bug_is_one_finding_whatever_the_seed(tmp_path, seed):
    settings = settings_for("upper+nan+raises", ("Ceil", "Relu", "Trilu"), max_nodes=1, seed=seed)
    results = fuzz(settings, Effort(count=120), tmp_path)
    assert keys(results) == [
        "Ceil error; RuntimeError: cannot lower # after # passes",
        "Trilu mismatch; value; needs NaN",
        "Trilu mismatch; value; needs upper",
    ]
    totals = results.totals[settings.backend]
    assert sum(x.seen for x in results.findings) == totals["mismatch"] + totals["error"]
    assert len(list(tmp_path.rglob("model.onnx"))) == 3


def test_a_fault_of_every_operator_is_one_finding(tmp_path):
    settings = settings_for("narrow", ("Abs", "Identity", "Neg", "Transpose"), ("int64",))
    found = keys(fuzz(settings, Effort(count=40), tmp_path))
    assert found == ["Identity mismatch; value; needs large values, type integer"]


def test_a_fusion_is_shrunk_to_its_pattern(tmp_path):
    settings = settings_for("fusion", ("Abs", "Neg"), max_nodes=6)
    (finding,) = fuzz(settings, Effort(count=60), tmp_path).findings
    model = onnx.load(Path(finding.reproducer, "model.onnx"))
    assert [node.op_type for node in model.graph.node] == ["Neg", "Abs"]
    assert finding.key == "Abs+Neg mismatch; value"


def test_the_same_seed_gives_the_same_campaign(tmp_path):
    settings = settings_for("neg", ("Add", "Neg"), ("float32", "int32"))
    first, second = (fuzz(settings, Effort(count=40), tmp_path / name) for name in "ab")
    assert keys(first) == ["Neg mismatch; value"]
    assert first.counts == second.counts
    assert [x.model_text for x in first.findings] == [x.model_text for x in second.findings]


def test_it_stops_drawing_what_is_refused(tmp_path):
    settings = settings_for("refuses", ("Floor", "Relu"))
    results = fuzz(settings, Effort(count=150), tmp_path)
    assert results.totals[settings.backend]["unsupported"] < 20
    assert results.details["unsupported"] == ["Floor"]
    assert not results.findings


def test_what_is_learnt_stays_with_its_type_version_or_operand():
    knowledge, pad = Knowledge(), Combination("Pad", 21, "float32")
    narrow, old = pad._replace(dtype="int16"), pad._replace(version=2)
    knowledge.learn(Verdict.MATCH, "", 21, [pad], [])
    for _ in range(6):
        knowledge.learn(Verdict.UNSUPPORTED, "no kernel", 21, [narrow], [])
        knowledge.learn(Verdict.UNSUPPORTED, "no kernel", 2, [old], [])
        knowledge.learn(Verdict.UNSUPPORTED, "pads must be constant", 21, [pad], ["operand 1 fed"])
    assert knowledge.odds_alone(pad) >= 1
    assert max(knowledge.odds_alone(narrow), knowledge.odds_alone(old)) < 0.01
    assert knowledge.wants_constants
    assert knowledge.refuses_opset(2) and not knowledge.refuses_opset(21)
    promises = [knowledge.promise("Pad", x) for x in (["operand 1 fed"], [], ["mode=wrap"])]
    assert promises == sorted(set(promises))


def test_a_flaky_failure_is_marked(tmp_path):
    settings = settings_for("flaky", ("Neg",), max_nodes=1)
    results = fuzz(settings, Effort(count=12), tmp_path)
    assert "Neg mismatch; value" in results.details["flaky"]


def test_a_fault_of_our_own_is_reported_apart(tmp_path, monkeypatch):
    draw = next_case.CaseSource.draw
    monkeypatch.setattr(
        next_case.CaseSource,
        "draw",
        lambda self, seed, known: draw(self, seed, known) if seed % 5 else {}[0],
    )
    results = fuzz(settings_for("none", ("Relu",)), Effort(count=10), tmp_path)
    (fault,) = results.details["own_faults"]
    assert (fault["seed"], fault["seen"], results.details["cases"]) == (0, 2, 10)
    assert "KeyError" in fault["traceback"]
    assert not results.findings


def test_a_baseline_calls_fixed_only_what_was_run_again(tmp_path, capsys):
    baseline = tmp_path / "baseline.json"

    def command(out, *more):
        words = ["fuzz", "--backend", BACKEND, "--option", "bugs=neg", "--ops", "Neg", "--json"]
        words += ["--option", f"control={tmp_path}", "--count", "6", "--baseline", str(baseline)]
        return main([*words, "--dtypes", "float32", "--out", str(tmp_path / out), *more])

    baseline.write_text('{"format": "refonnx-baseline", "version": 1, "failures": []}')
    assert command("a") == 1
    (finding,) = json.loads(capsys.readouterr().out)["findings"]
    assert main(finding["command"][1:]) == 1
    assert command("a", "--update-baseline") == 0
    assert command("b", "--seed", "1") == 0
    (tmp_path / "fixed").touch()
    command("c", "--update-baseline")
    assert len(json.loads(baseline.read_text())["failures"]) == 1
    command("a", "--update-baseline")
    assert json.loads(baseline.read_text())["failures"] == []


def test_a_version_1_folder_resumes_somewhere_else(tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "moved")
    (place,) = folder.glob("findings/*")
    (place / "notes.txt").write_text("mine")
    results = fuzz(settings_for("neg", ("Neg", "Relu")), Effort(count=5), folder)
    assert keys(results) == ["Neg mismatch; value"]
    assert results.findings[0].reproducer == str(place)
    assert results.details["cases"] == 15
    assert (place / "notes.txt").read_text() == "mine"


def test_folders_that_cannot_be_used_are_left_alone(tmp_path):
    settings, once = settings_for("neg", ("Neg", "Relu")), Effort(count=1)
    folder = shutil.copytree(VERSION_1, tmp_path / "campaign")
    with open_folder(folder, settings):
        before = contents(folder)
        with pytest.raises(RefOnnxError, match="in use by a campaign that is still running"):
            fuzz(settings, once, folder)
    with pytest.raises(RefOnnxError, match="other settings: --seed was 0, not 3"):
        fuzz(replace(settings, seed=3), once, folder)
    with pytest.raises(RefOnnxError, match="neither a campaign's folder nor empty"):
        fuzz(settings, once, folder / "findings")
    assert contents(folder) == before
    (folder / "state.json").write_text('{"format": "refonnx-fuzz-state", "version": 2}')
    with pytest.raises(RefOnnxError, match="has format version 2"):
        fuzz(settings, once, folder)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--ops", "Clpi"], "did you mean 'Clip'"),
        (["--dtypes", "flaot32"], "did you mean 'float32'"),
        (["--ops", "Exp", "--dtypes", "int32"], "Exp cannot be of type int32"),
        (["--ops", "Exp", "--backend", "nonesuch"], "nonesuch"),
        (["--ops", "Exp", "--waive", "nonesuch"], "no convention"),
    ],
)
def test_bad_usage_makes_no_folder(tmp_path, capsys, flags, message):
    assert main(["fuzz", "--out", str(tmp_path / "out"), *flags]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_no_text_of_a_cause_reaches_a_file_name():
    name = Cause("error", ("a/../<b>",), "../../x\n").file_name
    assert name.replace("-", "").isalnum()


@pytest.mark.parametrize("seed", range(8))
def test_the_first_case_would_show_a_plain_error(seed):
    settings = settings_for("none", ("Abs",), max_nodes=1, seed=seed)
    case = next_case.CaseSource(settings.scope, Knowledge(), 0).opening(settings.case_seed(0)).case
    (y,) = refonnx.run(*case)
    assert refonnx.compare(*case, [y + y.dtype.type(1)]).verdict == "mismatch"
