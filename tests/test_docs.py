"""The manual's examples run, its links lead somewhere, and its lists are complete."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import refonnx
from refonnx.cli.main import COMMANDS, build_parser, main
from refonnx.differential.open_points.table import BY_NAME, BY_OPERATOR, ELEMENTWISE
from tests.support import parse

ROOT = Path(__file__).parents[1]
FOLDERS = "docs", "defects", "benchmarks"
PAGES = [ROOT / "README.md", *sorted(p for name in FOLDERS for p in (ROOT / name).rglob("*.md"))]
# A GPU, a certain processor, a cluster, an optimiser, or a name that stands for the reader's own.
NOT_HERE = re.compile(r"CUDA|mcpu|--scheduler|--pass onnx(?!\.)|acme|NAME|\*|defects/")
BRIEFLY = {"fuzz": ("--count", "1", "--jobs", "1"), "conformance": ("--name", "test_relu")}


def compile_for_acme(model, passes):
    """The reader's compiler, whose pass `fuse` is wrong."""
    gain = 2 if isinstance(passes, list) and ACME.PASSES[1] in passes else 1
    return lambda feeds: [gain * y for y in refonnx.run(model, feeds)]


ACME = SimpleNamespace(
    compile=compile_for_acme, PASSES=[SimpleNamespace(name=x) for x in ("fold", "fuse", "tile")]
)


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
    scope = {"refonnx": refonnx, "model": model, "x": x, "feeds": {"x": x}, "acme": ACME}
    for example in examples_in(page):
        exec(compile(example, f"<{page.name}>", "exec"), scope)
        for name in re.findall(r"^def (test_\w+)", example, re.MULTILINE):
            scope[name]()


def test_the_backends_that_are_shown_work():
    plain, optimising = ({"acme": ACME} for _ in range(2))
    examples = examples_in(ROOT / "docs" / "backends.md")
    for example, scope in zip(examples, (plain, optimising), strict=True):
        exec(example, scope)
    model, feeds = parse("g (float[N] x) => (float[N] y) { y = Neg(x) }"), {"x": [1, 2]}
    assert refonnx.diff(model, feeds, plain["run"]).verdict == "match"
    assert refonnx.diff(model, feeds, optimising["run"]).optimizer == "fuse"


def commands_in(page):
    """The arguments of each `refonnx` command in a block of shell."""
    blocks = re.findall(r"^```(?:sh|console)\n(.*?)^```", text_of(page), re.MULTILINE | re.DOTALL)
    lines = re.findall(r"^(?:\$ )?refonnx (.*)", "".join(blocks).replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def write_what_the_reader_has():
    shutil.copytree(ROOT / "examples", "examples")
    graph = """g (float[batch, 2] x, int64[batch] ids) => (float[batch, 2] y) {
        table = Constant<value = float[1000, 1] {%s}>()
        hidden = Gather(table, ids)
        %s
    }"""
    table = ", ".join(map(str, range(1000)))
    model = parse(graph % (table, "y = Add(x, hidden)"))
    quantised = """step = Constant<value_float = 0.25>()  sum = Add(x, hidden)
        codes = QuantizeLinear(sum, step)  y = DequantizeLinear(codes, step)"""
    onnx.save(model, "model.onnx")
    onnx.save(parse(graph % (table, quantised)), "quantised.onnx")
    feeds = {"x": np.float32([[0.3, 1.1]]), "ids": np.int64([7])}
    for name in ("inputs", "calm", "loud"):
        np.savez(name, **feeds)
    np.save("x", feeds["x"])
    np.savez("rest", ids=feeds["ids"])
    Path("dump").mkdir()
    for name, value in refonnx.run(model, feeds, ["hidden", "y"]).items():
        np.save(Path("dump", name), value)


@pytest.mark.parametrize("page", list(filter(commands_in, PAGES)), ids=name_of)
def test_commands_run(page, tmp_path, monkeypatch, capsys):
    """Each reaches a verdict. One that needs what the tests lack is only parsed."""
    monkeypatch.chdir(tmp_path)
    write_what_the_reader_has()
    for words in commands_in(page):
        assert build_parser().parse_args(words).command in COMMANDS
        if not NOT_HERE.search(" ".join(words)):
            assert main([*words, *BRIEFLY.get(words[0], ())]) in (0, 1), capsys.readouterr().err
        shutil.rmtree("findings", ignore_errors=True)  # Each campaign of a page stands alone.


def test_the_guide_tells_what_happens_to_its_bug(tmp_path, monkeypatch):
    if pytest.importorskip("onnxruntime").__version__ != "1.32.0":
        pytest.skip("the guide describes what onnxruntime 1.32.0 does")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    commands = [x for x in commands_in(ROOT / "docs" / "guide.md") if "examples/block.onnxtxt" in x]
    assert [main(words) for words in commands] == [1, 0, 1]
    assert [x.op_type for x in onnx.load("bug/model.onnx").graph.node] == [
        "Add",
        "LayerNormalization",
    ]
    tested = subprocess.run([sys.executable, "-m", "pytest", "bug"], capture_output=True, text=True)
    assert "2 of 2 elements of output_0 are wrong" in tested.stdout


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


def test_every_format_is_listed():
    sources = "".join(map(text_of, (ROOT / "refonnx").rglob("*.py")))
    formats = set(re.findall(r'Format\(\s*"(refonnx-[\w-]+)"', sources))
    assert formats == set(re.findall(r"`(refonnx-[\w-]+)`", text_of(ROOT / "docs" / "api.md")))


def is_listed(point):
    names = [name.rpartition(".")[2] for name, points in BY_OPERATOR.items() if point in points]
    row = rf"^\| `{point.name}` \| (.*?)( and others)? \| {re.escape(point.rule)} \|"
    found = re.search(row, text_of(ROOT / "docs" / "open-points.md"), re.MULTILINE)
    if not found:
        return False
    listed = set(found[1].replace("every elementwise one", ELEMENTWISE).split(", "))
    return listed < set(names) if found[2] else listed == set(names)


def test_every_open_point_is_listed_with_its_operators_and_its_rule():
    assert [name for name, point in BY_NAME.items() if not is_listed(point)] == []


def test_importing_loads_no_backend_and_no_hypothesis():
    heavy = ["hypothesis", "onnxruntime", "tvm", "tract", "openvino", "onnx.reference", "jinja2"]
    program = f"from refonnx import *; import sys; print(sorted(sys.modules.keys() & {heavy}))"
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert printed.stdout == "[]\n", printed.stderr
