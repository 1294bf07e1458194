"""`refonnx diff`."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import refonnx
from refonnx.differential.output.standalone import check_in_a_child
from tests.support import parse

COSINE = "tests.differential.faulty:cosine"
WAVE = "g (float[N] x) => (float[N] y) { a = Neg(x) b = Sin(a) y = Tanh(b) }"


def write(name, text=WAVE):
    onnx.save(parse(text), name)
    return name


def test_a_match_saves_nothing(command):
    done = command("diff", write("m.onnx"), "--option", "optimization=none", "--save", "out")
    assert (done.code, done.out.splitlines()[0]) == (0, "match: onnxruntime[optimization=none]")
    assert not Path("out").exists()


def test_a_failure_is_shrunk_saved_and_replayed(command):
    found = command("diff", write("m.onnx"), "--dim", "N=5", "--backend", COSINE, "--save", "out")
    assert (found.code, "shrunk from 3 to 1 nodes" in found.out) == (1, True)
    refused = command("diff", "out")
    assert (refused.code, "name it with --backend" in refused.err) == (2, True)
    replayed = command("diff", "out", "--backend", COSINE, "--json")
    assert (replayed.code, replayed.json["nodes"], replayed.json["culprit"]["operator"]) == (
        1,
        1,
        "Sin",
    )
    assert command("diff", "out", "--backend", "onnxruntime").code == 0
    whole = command("diff", "m.onnx", "--backend", COSINE, "--save", "all", "--no-shrink", "--json")
    assert (whole.json["saved"], len(onnx.load("all/model.onnx").graph.node)) == ("all", 3)


def test_stored_settings_hold_unless_a_flag_overrides_them(command):
    shutil.copytree(Path(__file__).parents[1] / "differential" / "reproducer_v1", "case")
    stored = command("diff", "case", "--json").json
    assert (stored["backend"], stored["settings"]) == (
        "onnxruntime[optimization=none]",
        {"scale": 2},
    )
    changed = command("diff", "case", "--scale", 3, "--option", "threads=2", "--json").json
    assert changed["backend"] == "onnxruntime[optimization=none,threads=2]"
    assert changed["settings"] == {"scale": 3}


def test_every_data_set_of_an_official_folder_is_run(command):
    Path("case").mkdir()
    write("case/model.onnx", "g (float[1] x) => (float[1] y) { y = Sin(x) }")
    for index, x in enumerate([np.pi / 4, 2]):  # Sin and Cos agree on the first.
        np.save("x.npy", np.float32([x]))
        command("run", "case/model.onnx", "-i", "x.npy", "--save", f"case/test_data_set_{index}")
    assert command("diff", "case").code == 0
    done = command("diff", "case", "--backend", COSINE, "--json")
    assert (done.code, done.json["data_set"]) == (1, "test_data_set_1")


def test_recorded_outputs(command):
    x = np.float32([1, 2])
    np.save("x.npy", x)
    np.save("y.npy", refonnx.run(write("m.onnx"), {"x": x})[0] * np.float32(1.001))
    judge = ("diff", "m.onnx", "-i", "x.npy", "--outputs", "y.npy")
    assert command(*judge, "--rtol", 0.01).code == 0
    assert command(*judge, "--save", "out").code == 1
    assert command("diff", "out").out.startswith("mismatch: recorded outputs")


def test_two_models(command):
    write(
        "a.onnx", "g (float[9] x) => (float[9] y, float[9] z) { s = Sin(x) y = Neg(s) z = Abs(x) }"
    )
    same = "g (float[9] x) => (float[9] z, float[9] y) { n = Neg(x) y = Sin(n) z = Abs(n) }"
    assert command("diff", "a.onnx", "--against", write("b.onnx", same)).out.startswith("match")
    other = "g (float[9] x) => (float[9] y, float[9] z) { s = Cos(x) y = Neg(s) z = Abs(x) }"
    done = command("diff", "a.onnx", "--against", write("c.onnx", other))
    assert (done.code, "starts at    's'" in done.out) == (1, True)


def test_the_rounding_of_both_models_is_allowed_for(command):
    write("a.onnx", "g (float[50] x) => (float[50] y) { y = Identity(x) }")
    write("b.onnx", "g (float[50] x) => (float[50] y) { e = Exp(x) y = Log(e) }")
    assert command("diff", "a.onnx", "--against", "b.onnx").out.startswith("match")
    assert command("diff", "b.onnx", "--against", "a.onnx").out.startswith("match")
    assert command("diff", "a.onnx", "--against", "b.onnx", "--ulps", 0).code == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("m.onnx --backend onnxrunime", "onnxrunime"),
        ("m.onnx --option fast", "KEY=VALUE"),
        ("m.onnx --waive all", "no convention 'all'"),
        ("m.onnx --rtol -1", "rtol must be"),
        ("m.onnx --save .", "nothing is overwritten"),
        ("m.onnx --outputs y.npy --shrink", "--shrink needs a backend"),
        ("m.onnx --outputs y.npy", "give --input"),
        ("m.onnx --against renamed.onnx", "only the first has 'y'; only renamed.onnx has 'w'"),
        (
            "m.onnx --against double.onnx",
            "'x' is tensor(float)[N] in the first, and tensor(double)[N]",
        ),
        (".", "holds no model.onnx"),
        ("case", "bad settings"),
    ],
)
def test_bad_usage(command, arguments, cause):
    write("m.onnx")
    write("renamed.onnx", WAVE.replace(" y", " w"))
    write("double.onnx", WAVE.replace("float", "double"))
    np.save("y.npy", np.float32([1]))
    Path("case").mkdir()
    write("case/model.onnx")
    report = {"format": "refonnx-report", "version": 1, "settings": {"scale": "big"}}
    Path("case/report.json").write_text(json.dumps(report))
    done = command("diff", *arguments.split())
    assert (done.code, cause in done.err) == (2, True), done.err


def test_a_command_line_that_does_not_parse_names_its_cause_first_and_in_json(command):
    done = command("diff", "m.onnx", "--rtol", "x", "--json")
    assert (done.code, done.json["format"]) == (2, "refonnx-error")
    assert "--rtol: invalid float" in done.err.splitlines()[0]


def test_a_backend_in_the_working_directory_is_found(command, monkeypatch):
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    Path("nearby.py").write_text("def run(model, feeds):\n    return feeds['x'] * 0 + 9\n")
    assert command("diff", write("m.onnx"), "--backend", "nearby:run", "--save", "bug").code == 1
    (saved,) = Path("bug").resolve().glob("test_*.py")
    with pytest.raises(AssertionError, match="are wrong"):
        check_in_a_child(str(saved), 60)
    assert "not a file" in command("diff", "m.onnx", "--backend", "nearby.py:run").err


def test_a_reproducer_replays_values_of_kinds_that_the_model_does_not_declare(command):
    model = parse("g (seq(float[1]) s) => (int64 y) { y = SequenceLength(s) }")
    model.graph.input[0].ClearField("type")
    refonnx.compare(model, {"s": [np.float32([1])]}, [[np.int64([1]), None]]).save("bug")
    assert command("diff", "bug").out.startswith("mismatch")
