"""Whatever goes wrong around a campaign, a failure is not lost and nothing passes by accident."""

import builtins
import errno
import io
import itertools
import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest

from refonnx.backends import AdapterError
from refonnx.backends.runners import WorkerRunner
from refonnx.campaigns.fuzz import campaign, tasks
from refonnx.cli.main import main
from tests.campaigns.test_fuzz import BACKEND, VERSION_1
from tests.support import parse

CHANGES = ("mkdir", "rename", "replace", "unlink", "rmdir")


def fuzz(out, bugs, ops, *more, count=1):
    words = ["fuzz", "--backend", f"{BACKEND}[bugs={bugs}]", "--ops", ops, "--dtypes", "float32"]
    words += ["--opset", 21, "--max-nodes", 1, "--count", count, "--out", out, *more]
    return main(list(map(str, words)))


class Killed(BaseException):
    pass


@contextmanager
def failing_write(number, error, *, lasting):
    """Yields the changes to the disk that were tried. A file is made before its write fails."""
    tried = []

    def attempt(what):
        tried.append(what)
        if len(tried) - 1 == number or (lasting and len(tried) > number):
            raise error

    def opening(file, mode="r", *rest, real=io.open, **options):
        if set(mode) & set("wax") and file != os.devnull:
            if len(tried) == number:
                real(file, mode, *rest, **options).close()
            attempt(file)
        return real(file, mode, *rest, **options)

    def changing(real):
        return lambda path, *rest, **options: attempt(path) or real(path, *rest, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(io, "open", opening)
        patch.setattr(builtins, "open", opening)
        for name in CHANGES:
            patch.setattr(os, name, changing(getattr(os, name)))
        yield tried


FULL = OSError(errno.ENOSPC, "No space left on device")
WAYS = {"once": (FULL, False), "for good": (FULL, True), "by a kill": (Killed(), True)}


@pytest.mark.parametrize(
    "way", ["once", *(pytest.param(way, marks=pytest.mark.slow) for way in list(WAYS)[1:])]
)
def test_each_write_of_a_campaign_fails_in_turn(tmp_path, monkeypatch, way):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    error, lasting = WAYS[way]
    for number in itertools.count():
        out = tmp_path / str(number)
        with failing_write(number, error, lasting=lasting) as tried:
            try:
                code = fuzz(out, "raises", "Ceil", "--junit", tmp_path / "junit.xml")
            except Killed:
                code = 1
        assert code in (1, 2), tried[number]
        if len(tried) <= number:
            break
        assert fuzz(out, "raises", "Ceil") == 1, tried[number]
        left = [path.name for path in out.glob("*/*")]
        assert len(left) == 1 and "unshrunk" not in left[0], tried[number]
    assert number > 100


@pytest.mark.parametrize("way", ["once", "for good"])
def test_each_write_of_a_reproducer_fails_in_turn(tmp_path, capsys, way):
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    np.save(x := str(tmp_path / "x.npy"), np.float32([1, 2]))
    for number in itertools.count():
        bug = tmp_path / str(number)
        words = ["diff", str(tmp_path / "m.onnx"), "-i", x, "--outputs", x, "--save", str(bug)]
        with failing_write(number, FULL, lasting=WAYS[way][1]) as tried:
            assert main(words) == 1
        assert capsys.readouterr().out.startswith("mismatch")
        if not bug.exists():
            assert main(words) == 1
        assert main(["diff", str(bug)]) == 1
        if len(tried) <= number:
            break
    assert number > 12


def test_outputs_that_onnx_cannot_store_are_a_finding(tmp_path, capsys):
    assert fuzz(tmp_path, "raw", "Abs", "--json") == 1
    found = json.loads(capsys.readouterr().out)
    assert [x["key"] for x in found["findings"]] == ["Abs mismatch; type"]
    assert not found["details"]["own_faults"]


@pytest.mark.parametrize("part", ["packed", "traits_in", "diagnose", "finding_from", "shrunk"])
def test_a_fault_of_ours_after_the_verdict_does_not_lose_it(tmp_path, monkeypatch, capsys, part):
    monkeypatch.setattr(tasks, part, None)
    assert fuzz(tmp_path, "raises", "Ceil") == 1
    assert "Faults of refonnx itself" in capsys.readouterr().out
    monkeypatch.undo()
    assert fuzz(tmp_path, "raises", "Ceil") == 1
    assert [path.parent.name for path in tmp_path.glob("*/*")] == ["findings"]


def test_a_failure_that_awaits_diagnosis_counts(tmp_path, monkeypatch):
    known = "--baseline", tmp_path / "known.json"
    assert fuzz(tmp_path / "a", "raises", "Ceil", *known, "--update-baseline") == 0
    before = known[1].read_text()
    monkeypatch.setattr(campaign._Campaign, "_diagnose_later", lambda *_: None)
    assert fuzz(tmp_path / "b", "raises", "Ceil") == 1
    assert fuzz(tmp_path / "b", "raises", "Ceil", *known) == 0
    assert fuzz(tmp_path / "c", "raw", "Abs", *known) == 1
    fuzz(tmp_path / "c", "raw", "Abs", *known, "--update-baseline")
    assert known[1].read_text() == before


@pytest.fixture
def found(tmp_path):
    """Runs a campaign that has one mismatch, of Neg."""

    def run(*more, count=1):
        return fuzz(tmp_path / "out", f"neg,control={tmp_path}", "Neg", *more, count=count)

    assert run("--baseline", tmp_path / "known.json", "--update-baseline", count=6) == 0
    assert len(list(tmp_path.glob("out/findings/*"))) == 1
    return run


def test_a_known_mismatch_that_now_errors_is_new(tmp_path, found, monkeypatch, capsys):
    (tmp_path / "raises").touch()
    monkeypatch.setattr(campaign._Campaign, "_begin_round", lambda *_: False)
    assert found("--baseline", tmp_path / "known.json") == 1
    assert "1 new failure, 0 known, 0 fixed" in capsys.readouterr().out


def test_a_recheck_outlasts_a_run_that_is_cut_short(tmp_path, found, monkeypatch):
    (tmp_path / "fixed").touch()
    monkeypatch.setattr(WorkerRunner, "versions", lambda self: {"acme": "2"})
    with monkeypatch.context() as patch:
        patch.setattr(campaign._Campaign, "run", lambda *_: None)
        assert found() == 1
    assert json.loads((tmp_path / "out/state.json").read_text())["versions"] == {"acme": "2"}
    assert found() == 0


def test_a_reproducer_without_its_record_is_judged_anew(tmp_path, found):
    (record,) = tmp_path.glob("out/findings/*/finding.json")
    record.write_text("{")
    assert found() == 2
    record.unlink()
    record.with_name("notes.txt").write_text("mine")
    assert found() == 1
    assert record.exists()
    assert [path.read_text() for path in tmp_path.glob("out/damaged/*/notes.txt")] == ["mine"]


def places_in(document, path=()):
    items = dict(enumerate(document[:1])) if isinstance(document, list) else document
    for key, item in items.items() if isinstance(items, dict) else ():
        yield (*path, key)
        yield from places_in(item, (*path, key))


@pytest.mark.parametrize("name", ["campaign.json", "state.json", "findings/*/finding.json"])
@pytest.mark.parametrize("step", [7, pytest.param(1, marks=pytest.mark.slow)])
def test_a_mistyped_field_gives_no_traceback(tmp_path, capsys, name, step):
    (source,) = VERSION_1.glob(name)
    odd = ["x", -1, None, [], {}, [None], 10**400]
    places = list(places_in(json.loads(source.read_text())))
    trials = [(place, value) for i, place in enumerate(places) for value in odd[i % step :: step]]
    faults = []
    for number, (place, value) in enumerate(trials):
        out = shutil.copytree(VERSION_1, tmp_path / str(number))
        document = part = json.loads(source.read_text())
        for key in place[:-1]:
            part = part[key]
        part[place[-1]] = value
        (out / source.relative_to(VERSION_1)).write_text(json.dumps(document))
        reports = [f"--{kind}={out / kind}" for kind in ("html", "junit", "markdown")]
        code = fuzz(out, "neg", "Neg,Relu", "--max-nodes", 3, *reports)
        if "Traceback" in (said := capsys.readouterr().err) or code not in (1, 2):
            faults.append((place, str(value)[:9], code, said[-300:]))
    assert faults == []


def test_a_campaign_that_judged_nothing_is_no_pass(tmp_path, capsys):
    assert fuzz(tmp_path / "a", "refuses", "Floor", "--junit", tmp_path / "junit.xml") == 2
    assert "not a pass: nothing was judged" in capsys.readouterr().out
    assert 'errors="1"' in (tmp_path / "junit.xml").read_text()
    assert fuzz(tmp_path / "b", "none", "Floor") == 0
    assert fuzz(tmp_path / "b", "none", "Floor", "--seconds", 1e-6) == 2


def test_seconds_covers_the_import(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("sleepy.py").write_text("import time; time.sleep(600)")
    assert main(["fuzz", "--backend", "sleepy:run", "--ops", "Abs", "--seconds", "0.5"]) == 2
    assert "while the backend was starting" in capsys.readouterr().err


def test_a_fault_of_an_adapter_is_no_verdict_and_no_pass(tmp_path, monkeypatch, capsys):
    def run(self, model, feeds, real=WorkerRunner.run):
        if model.graph.node[0].op_type == "Abs":
            raise AdapterError("our mistake")
        return real(self, model, feeds)

    monkeypatch.setattr(WorkerRunner, "run", run)
    assert fuzz(tmp_path, "none", "Abs") == 2
    words = ["conformance", "--backend", BACKEND, "--name", "test_abs"]
    assert main(words) == 2
    capsys.readouterr()
    assert main([*words, "--name", "test_neg", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["totals"][BACKEND] == {"match": 1, "unjudged": 1}


def test_a_known_finding_that_was_not_run_again_is_no_pass(tmp_path, found, monkeypatch, capsys):
    known = "--baseline", tmp_path / "known.json"
    with monkeypatch.context() as patch:
        patch.setattr(tasks.Recheck, "run", None)
        assert found(*known) == 2
    assert "yet to be run again" in capsys.readouterr().err
    assert found(*known) == 0


def test_fail_on_covers_a_stored_finding_that_is_now_refused(tmp_path, found, monkeypatch):
    (tmp_path / "refuses").touch()
    monkeypatch.setattr(campaign._Campaign, "_begin_round", lambda *_: False)
    assert found("--baseline", tmp_path / "known.json") == 0
    assert found("--baseline", tmp_path / "known.json", "--fail-on", "unsupported") == 1


def test_an_older_folder_of_refusals_is_no_pass(tmp_path):
    assert fuzz(tmp_path, "refuses", "Floor") == 2
    state = json.loads((tmp_path / "state.json").read_text())
    del state["judged"]
    (tmp_path / "state.json").write_text(json.dumps(state))
    assert fuzz(tmp_path, "refuses", "Floor") == 2


def test_a_failure_that_was_not_confirmed_is_no_pass_by_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "diagnose", lambda *_: None)
    assert fuzz(tmp_path, "raises", "Ceil") == 2
