"""The examples work as they are. The plug-in has its test in runtime/test_plugins.py."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import refonnx
from tests.support import parse

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_suite_for_a_compiler_passes_and_is_short(tmp_path):
    suite = Path(shutil.copy(EXAMPLES / "test_my_compiler.py", tmp_path))
    assert len(suite.read_text().splitlines()) < 30
    command = [sys.executable, "-m", "pytest", "-q", "--hypothesis-seed=0", suite.name]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_command_line_adapter(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    model = parse("g (float[2] x) => (float[2] y) { y = Tanh(x) }")
    report = refonnx.diff(model, {"x": np.float32([1, 2])}, "command_line_adapter:run")
    assert report.verdict == "match", report
