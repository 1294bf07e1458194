import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import refonnx
from refonnx.backends import open_backend
from refonnx.campaigns.conformance import conformance, select
from refonnx.campaigns.expectation import missed
from refonnx.campaigns.suite import folder_cases, official_cases
from tests.campaigns import toy_backend
from tests.cli.conftest import command  # noqa: F401
from tests.official_exceptions import EXPECTED_FAILURES, RANDOM
from tests.support import parse

ROOT = Path(__file__).parents[2]
TOY = "tests.campaigns.toy_backend:run"
X = np.float32([1, 4])
HEAD = '<ir_version: 10, opset_import: ["": 18, "local": 1]> g (float[2] x) => (float[2] y)'
CASES = {
    "test_relu": ("{ y = Relu(x) }", [1, 4]),
    "test_relu_expanded_ver18": (
        "{ z = Constant<value = float {0}>() c = CastLike(z, x) y = Max(x, c) }",
        [1, 4],
    ),
    "test_neg": ("{ y = Neg(x) }", [-1, -4]),
    "test_sqrt": ("{ y = Sqrt(x) }", [1, 2]),
    "test_chain": ("{ t = Sqrt(x) y = Neg(t) }", [-1, -2]),
    "test_branch": (
        """{ c = Constant<value = bool {1}>()
             y = If(c) <then_branch = a () => (float[2] p) { p = Abs(x) },
                        else_branch = b () => (float[2] q) { q = Identity(x) }> }""",
        [1, 4],
    ),
    "test_call": (
        """{ y = local.F(x) }
        <domain: "local", opset_import: ["": 18]> F (a) => (b) { t = Floor(a) b = Neg(t) }""",
        [-1, -4],
    ),
}


def write_case(folder, body, y, x=X, data_set=0):
    data = folder / f"test_data_set_{data_set}"
    data.mkdir(parents=True)
    onnx.save(onnx.parser.parse_model(HEAD + body), folder / "model.onnx")
    for name, value in (("input", x), ("output", np.float32(y))):
        (data / f"{name}_0.pb").write_bytes(numpy_helper.from_array(value).SerializeToString())


@pytest.fixture
def score(command, tmp_path_factory, monkeypatch):  # noqa: F811
    # One path for every test, since a worker is reused only in the same working directory.
    folder = tmp_path_factory.getbasetemp() / "conformance"
    folder.mkdir(exist_ok=True)
    for path in folder.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    monkeypatch.chdir(folder)
    for name, case in CASES.items():
        write_case(folder / "cases" / name, *case)
    return lambda options, *flags: command(
        "conformance", "cases", "--backend", f"{TOY}[{options}]", *flags
    )


def only(by_backend):
    (value,) = by_backend.values()
    return value


def verdicts(document):
    return {trial["key"]: trial["verdict"] for trial in document["trials"]}


def test_cases_are_grouped_by_the_operators_at_any_depth(score):
    done = score("", "--json", "--jobs", 2)
    passed = {operator: only(row)["match"] for operator, row in done.json["counts"].items()}
    once = dict.fromkeys(["Relu", "If", "Abs", "Identity", "Constant", "Floor"], 1)
    assert (done.code, passed) == (0, {"Neg": 3, "Sqrt": 2, **once})
    assert only(done.json["totals"]) == {"match": 6}


def test_an_expanded_case_is_counted_apart_and_names_its_blocker(score):
    done = score("lacks=CastLike", "--json", "--ops", "Relu")
    assert (done.code, only(done.json["counts"]["Relu"])) == (0, {"match": 1})
    assert only(done.json["details"]["expanded"]) == {
        "Relu-18": {"counts": {"unsupported": 1}, "blocked_by": ["CastLike"]}
    }


def test_missing_operators_are_ranked_and_spoil_no_other(score):
    done = score("lacks=Neg+Floor+Abs", "--json", "--allowlist", "allow.json")
    ranking = only(done.json["details"]["missing"])
    rows = [(row["operator"], row["unlocks"], row["blocks"]) for row in ranking]
    assert rows == [("Neg", 2, 3), ("Abs", 1, 1), ("Floor", 0, 1)]
    written = json.loads(Path("allow.json").read_text())
    stored = json.loads((ROOT / "tests/reports/v1/allowlist.json").read_text())
    assert written | {"onnx": stored["onnx"]} == stored


def test_the_allowlist_holds_no_operator_that_was_run_in_part(score):
    done = score("", "--json", "--name", "test_ne?", "--name", "test_relu")
    assert only(done.json["details"]["allowlist"])["operators"] == ["Relu"]


def test_each_fault_is_told_apart_and_replays(score, command):  # noqa: F811
    done = score("wrong=Sqrt,raises=Floor,aborts=Abs", "--json")
    found = {x["key"]: (x["verdict"], x["operator"]) for x in done.json["findings"]}
    assert done.code == 1
    assert found == {
        "test_sqrt": ("mismatch", "Sqrt"),
        "test_chain": ("mismatch", "Sqrt"),
        "test_call": ("error", "Floor"),
        "test_branch": ("crash", "Abs"),
    }
    again = command(*done.json["findings"][-1]["command"][1:], "--json")
    assert verdicts(again.json) == {"test_sqrt": "mismatch"}


def test_a_hang_is_a_timeout(score):
    done = score("hangs=Relu", "--json", "--timeout", 0.2, "--name", "test_relu")
    assert (done.code, verdicts(done.json)) == (1, {"test_relu": "timeout"})


def test_backends_side_by_side(score):
    done = score("lacks=Neg,by=2", "--backend", f"{TOY}[wrong=Neg,by=3],{TOY}", "--ops", "Neg")
    row = next(line for line in done.out.splitlines() if line.startswith("  Neg"))
    assert row.split()[1:] == ["0/3", "3u", "0/3", "3w", "3/3"]


def test_a_case_has_its_own_tolerance_and_every_data_set_counts(score):
    Path("cases/test_sqrt/data.json").write_text('{"atol": 0.6}', encoding="utf-16")
    flags = "wrong=Sqrt,by=0.5", "--json", "--name", "test_sqrt"
    assert verdicts(score(*flags).json) == {"test_sqrt": "match"}
    write_case(Path("cases/test_sqrt"), "{ y = Sqrt(x) }", [0, 0], data_set=1)
    assert verdicts(score(*flags).json) == {"test_sqrt": "mismatch"}


def test_a_false_expectation_or_a_random_one_is_not_the_backends_fault(score):
    write_case(Path("cases/false"), "{ y = Neg(x) }", [1, 4])
    write_case(Path("cases/drawn"), "{ y = RandomUniformLike(x) }", [2, 2])
    done = score("", "--json", "--name", "false", "--name", "drawn")
    assert (done.code, verdicts(done.json)) == (0, {"false": "disputed", "drawn": "random"})
    assert only(done.json["details"]["allowlist"])["tests"] == []


def test_a_custom_operator_is_judged_without_the_oracle(tmp_path):
    write_case(tmp_path / "same", "{ y = local.Twice(x) }", [2, 8])
    write_case(tmp_path / "other", "{ y = local.Twice(x) }", [2, 9])
    runner = open_backend(lambda model, feeds: [feeds["x"] * 2])
    results = conformance([runner], folder_cases([tmp_path]))
    assert verdicts(results.to_dict()) == {"same": "match", "other": "mismatch"}


def test_a_reproducer_is_held_to_its_derived_tolerance(score):
    model = parse("g (float[2] x) => (float[2] y) { y = Exp(x) }")
    report = refonnx.diff(model, {"x": X}, lambda *case: toy_backend.run(*case, wrong="Exp"))
    report.save("cases/saved")
    flags = "--json", "--name", "saved"
    assert verdicts(score("wrong=Exp,by=0.0005", *flags).json) == {"saved": "mismatch"}
    assert verdicts(score("", *flags).json) == {"saved": "match"}


def test_a_baseline_from_start_to_fix(score):
    flags = "wrong=Sqrt", "--baseline", "known.json"
    assert score(*flags).code == 2
    assert score(*flags, "--update-baseline", "--name", "test_sqrt").code == 0
    assert score(*flags, "--name", "test_sqrt").code == 0
    assert score(*flags).code == 1
    assert score(*flags, "--update-baseline", "--name", "test_chain").code == 0
    assert "0 fixed, 2 not tried again" in score(*flags, "--ops", "Relu").out
    shutil.rmtree("cases/test_sqrt")
    write_case(Path("cases/test_sqrt"), *CASES["test_neg"])
    done = score(*flags, "--name", "test_sqrt")
    assert done.code == 0
    assert "no new failures, 0 known, 1 fixed, 1 not tried again" in done.out


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--ops", "Rleu"], "did you mean 'Relu'"),
        (["--name", "test_rleu"], "did you mean 'test_relu'"),
        (["--ops", "Neg", "--name", "test_relu"], "no case has both"),
        (["--update-baseline"], "needs --baseline"),
        (["--html", "cases"], "it is a folder"),
        (["--html", "a", "--junit", "./a"], "named by two flags"),
        (["--jobs", "0"], "must be positive"),
    ],
)
def test_bad_usage(score, flags, cause):
    done = score("", *flags)
    assert (done.code, cause in done.err) == (2, True), done.err


@pytest.mark.parametrize("path", ["model.onnx", "test_data_set_0/output_0.pb", "data.json"])
def test_a_broken_case_is_named(score, path):
    Path("cases/test_neg", path).write_text("<html>")
    done = score("")
    assert (done.code, "test_neg" in done.err.splitlines()[0]) == (2, True)


def test_ctrl_c_keeps_what_is_done(score, tmp_path):
    mark = tmp_path / "hanging"
    backend = f"{TOY}[hangs=Relu,mark={json.dumps(str(mark))}]"
    words = [
        "-m",
        "refonnx",
        "conformance",
        Path("cases").resolve(),
        "--backend",
        backend,
        "--json",
    ]
    with subprocess.Popen(
        [sys.executable, *words],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        while not mark.exists() and child.poll() is None:
            time.sleep(0.05)
        time.sleep(0.2)
        child.send_signal(signal.SIGINT)
        document = json.loads(child.communicate(timeout=60)[0])
    assert (child.returncode, document["interrupted"]) == (130, True)
    assert list(verdicts(document)) == ["test_branch", "test_call", "test_chain", "test_neg"]


@pytest.mark.parametrize(
    ("expected", "actual", "kind"),
    [
        (np.float32([1000, np.nan, np.inf]), np.float32([1000.9, np.nan, np.inf]), None),
        (np.float32([1000]), np.float32([1001.1]), "value"),
        (np.float32([np.inf]), np.float32([1]), "value"),
        (np.float16([65504]), np.float16([np.inf]), "value"),
        (np.float32(1), np.float32(np.nan), "value"),
        (np.int64([100000]), np.int64([100001]), "value"),
        (np.array([1], ml_dtypes.bfloat16), np.array([1 + 2**-7], ml_dtypes.bfloat16), None),
        (np.float32([1]), np.float64([1]), "type"),
        (np.float32([1]), np.float32(1), "shape"),
        ([X, X], [X], "shape"),
        (None, X, "structure"),
    ],
)
def test_the_official_rule(expected, actual, kind):
    found = missed(["y"], [expected], [actual], 1e-3, 1e-7)
    assert (found and found.kind) == kind


def test_the_official_suite_by_operator_and_not_by_name():
    names = {case.name for case in select(official_cases(), ["Log"])}
    assert "test_log" in names
    assert not any("softmax" in name for name in names)


def test_no_case_that_a_right_backend_misses_is_called_wrong():
    cases = [case for case in official_cases() if case.name in EXPECTED_FAILURES]
    results = conformance([open_backend(refonnx.run)], cases)
    assert verdicts(results.to_dict()) == {
        name: "random" if why == RANDOM else "disputed" for name, why in EXPECTED_FAILURES.items()
    }


@pytest.mark.slow
def test_the_oracle_passes_the_rest_with_the_networks():
    results = conformance([open_backend(refonnx.run)], official_cases())
    assert {x.key for x in results.trials if x.verdict != "match"} == EXPECTED_FAILURES.keys()
