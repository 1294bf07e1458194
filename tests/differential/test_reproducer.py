"""Saved folders: their layout, their test, and opening them again."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import refonnx
from refonnx.differential.output import reproducer
from tests.differential.faulty import cosine
from tests.support import assert_same, node_model, parse, run_onnxruntime

ROOT = Path(__file__).parents[2]
VERSION_1 = Path(__file__).with_name("reproducer_v1")
MODEL = parse("g (float[40] x) => (float[40] y) { a = Exp(x) b = Sin(a) y = Tanh(b) }")
FEEDS = {"x": np.linspace(-2, 3, 40, dtype=np.float32)}


def run_pytest(*folders, **environment):
    environment |= {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", *folders]
    options = {"env": os.environ | environment, "cwd": folders[0].parent, "timeout": 200}
    return subprocess.run(command, capture_output=True, text=True, **options).stdout


def check(folder, run=None):
    """The saved test's comparison, in this process."""
    (path,) = folder.glob("test_*.py")
    test = runpy.run_path(str(path))
    test["check_folder"](folder, run or test["run"], test["MESSAGES"], 600)


def test_the_layout_is_the_official_one(tmp_path):
    report = refonnx.diff(MODEL, FEEDS, "onnxruntime", options={"optimization": "none"}, scale=0)
    folder = report.save(tmp_path / "new" / "case")
    assert onnx.load(folder / "model.onnx") == MODEL
    assert (
        onnx.parser.parse_model((folder / "model.txt").read_text()).graph.node[1].op_type == "Sin"
    )
    for name, value in (("input_0", FEEDS["x"]), ("output_0", refonnx.run(MODEL, FEEDS)[0])):
        tensor = onnx.load_tensor(folder / "test_data_set_0" / f"{name}.pb")
        assert_same(numpy_helper.to_array(tensor), value)
    assert "onnxruntime" in json.loads((folder / "report.json").read_text())["versions"]
    assert "refonnx" not in next(folder.glob("test_*.py")).read_text()
    loaded = reproducer.load(folder)
    assert (loaded.backend, loaded.settings.scale) == ("onnxruntime[optimization=none]", 0)


def test_the_saved_test_fails_until_the_backend_is_fixed(tmp_path):
    folder = refonnx.diff(MODEL, FEEDS, cosine).save(tmp_path / "case")
    with pytest.raises(AssertionError, match="elements of output_0 are wrong"):
        check(folder)
    assert "1 passed" in run_pytest(folder, FIXED="1")
    # A second sound backend rounds differently, and passes too.
    assert not np.array_equal(run_onnxruntime(MODEL, FEEDS), refonnx.run(MODEL, FEEDS))
    check(folder, run_onnxruntime)


def test_a_crash_or_a_hang_fails_the_test_and_spares_pytest(tmp_path):
    model, feeds = node_model("Sin", np.float32([1]))
    folders = [
        refonnx.diff(model, feeds, f"tests.differential.faulty:{name}", timeout=timeout).save(
            tmp_path / name
        )
        for name, timeout in (("aborts", 60), ("hangs", 0.2))
    ]
    output = run_pytest(*folders)
    assert all(text in output for text in ("2 failed", "signal 6", "Timeout"))


def test_open_elements_are_not_checked(tmp_path):
    model, feeds = node_model("Cast", np.float32([np.nan, 2]), to=onnx.TensorProto.INT32)
    folder = refonnx.compare(model, feeds, np.int32([7, 3])).save(tmp_path / "case")
    check(folder, lambda *_: [np.int32([-9, 2])])
    with pytest.raises(AssertionError, match=r"At \[1\]: expected 2, actual 3"):
        check(folder)


@pytest.mark.parametrize(
    ("declared", "value", "wrong"),
    [
        ("float[1]", np.float32([-0.0]), np.float32([0])),
        ("float[1]", np.float32([np.nan]), np.float32([1])),
        ("float[1]", np.float32([1]), np.float64([1])),
        ("int64", np.array(2**62), np.array(2**62 + 1)),
        ("bool[1]", np.array([True]), np.array([False])),
        ("complex64[1]", np.complex64([1j]), np.complex64([2j])),
        ("bfloat16[1]", np.ones(1, ml_dtypes.bfloat16), np.zeros(1, ml_dtypes.bfloat16)),
        ("int4[1]", np.ones(1, ml_dtypes.int4), np.zeros(1, ml_dtypes.int4)),
        ("string[1]", np.array(["é"], object), np.array(["e"])),
        ("seq(float[N])", [np.float32([1]), np.float32([])], [np.float32([1])]),
        ("optional(float[1])", None, np.float32([1])),
        ("optional(float[1])", np.float32([1]), None),
        ("map(int64, float)", {1: np.float32(2)}, {1: np.float32(3)}),
    ],
)
def test_every_kind_of_value(tmp_path, declared, value, wrong):
    model = parse(f"g ({declared} x) => ({declared} x) {{}}")
    folder = refonnx.compare(model, {"x": value}, [wrong]).save(tmp_path / "case")
    with pytest.raises(AssertionError):
        check(folder)
    check(folder, lambda model, feeds: [feeds["x"]])
    loaded = reproducer.load(folder)
    feeds = loaded.data_sets["test_data_set_0"]
    assert refonnx.compare(loaded.model, feeds, loaded.recorded).verdict == "mismatch"
    assert refonnx.compare(loaded.model, feeds, [value]).verdict == "match"


def test_names_never_reach_the_code(tmp_path):
    name = '../"""\nraise SystemExit #'
    model = parse("g (float[1] x) => (float[1] y) { y = Sin(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[0].name = name
    folder = refonnx.diff(model, {name: np.float32([1])}, cosine).save(tmp_path / "case")
    assert "SystemExit" not in next(folder.glob("test_*.py")).read_text()
    check(folder, run_onnxruntime)


def test_saving_is_atomic_and_overwrites_nothing(tmp_path, monkeypatch):
    report = refonnx.diff(MODEL, FEEDS, cosine)
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(FileExistsError):
        report.save(tmp_path)
    monkeypatch.setattr(reproducer, "model_text", lambda model: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        report.save(tmp_path / "case")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_version_1_opens_and_a_newer_one_is_refused(tmp_path):
    loaded = reproducer.load(VERSION_1)
    assert (loaded.backend, loaded.settings.scale, loaded.timeout) == (
        "onnxruntime[optimization=none]",
        2,
        30,
    )
    assert refonnx.run(loaded.model, loaded.data_sets["test_data_set_0"])[0].shape == (1, 1, 2, 2)
    path = shutil.copytree(VERSION_1, tmp_path / "case") / "report.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2}))
    with pytest.raises(refonnx.RefOnnxError, match=r"format version 2.*upgrade"):
        reproducer.load(path.parent)
