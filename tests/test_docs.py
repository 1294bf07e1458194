"""The manual's examples run, its links lead somewhere, and its lists are complete."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import refonnx
from refonnx.cli.main import main
from refonnx.differential.open_points import BY_NAME
from tests.support import parse

ROOT = Path(__file__).parents[1]
FOLDERS = "docs", "defects", "benchmarks"
PAGES = [ROOT / "README.md", *sorted(p for name in FOLDERS for p in (ROOT / name).rglob("*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


def examples_in(page):
    return re.findall(r"^```python\n(.*?)^```", text_of(page), re.MULTILINE | re.DOTALL)


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", list(filter(examples_in, PAGES)), ids=name_of)
def test_examples_run(page, tmp_path, monkeypatch):
    """A page's examples share one scope, which has what the reader is assumed to have."""
    monkeypatch.chdir(tmp_path)
    model = parse("g (float[N] x) => (float[N] y) { hidden = Neg(x)  y = Relu(hidden) }")
    onnx.save(model, "model.onnx")
    x = np.float32([np.nan, -1])
    scope = {"refonnx": refonnx, "model": model, "x": x, "feeds": {"x": x}}
    for example in examples_in(page):
        exec(compile(example, str(page), "exec"), scope)


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_the_report_that_is_shown_is_the_one_that_is_printed(page, capsys):
    if pytest.importorskip("onnxruntime").__version__ != "1.32.0":
        pytest.skip("the report is of another version of onnxruntime")
    assert main(["diff", str(ROOT / "examples" / "block.onnxtxt")]) == 1
    # The last digits of the backend's numbers depend on the processor.
    printed, shown = (
        re.sub(r"\d+", "", x) for x in (capsys.readouterr().out, text_of(ROOT / page))
    )
    assert printed in shown


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", text_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text_of(page), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_every_public_name_is_listed():
    listed = text_of(ROOT / "docs" / "api.md")
    modules = refonnx, refonnx.compat, refonnx.strategies, refonnx.testing
    names = [name for module in modules for name in module.__all__]
    assert [name for name in names if not re.search(rf"`{name}\b", listed)] == []


def test_every_open_point_is_listed_with_its_rule():
    listed = text_of(ROOT / "docs" / "open-points.md")
    assert [p.name for p in BY_NAME.values() if f"| `{p.name}` | {p.rule} |" not in listed] == []


def test_importing_loads_no_backend_and_no_hypothesis():
    heavy = ["hypothesis", "onnxruntime", "tvm", "tract", "openvino", "onnx.reference", "jinja2"]
    program = f"from refonnx import *; import sys; print(sorted(sys.modules.keys() & {heavy}))"
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert printed.stdout == "[]\n", printed.stderr
