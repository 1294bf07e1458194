"""The reproducers in defects/ stay true: to the oracle, and to the backends that they blame."""

import importlib.util
import json
import re

import onnx
import pytest

import refonnx
from benchmarks.defects import DEFECTS, FOLDERS, KINDS, SEVERAL, counts, row_of
from refonnx.backends.spec import PASS
from refonnx.cli.main import main
from refonnx.differential.comparison import FAULTS
from refonnx.differential.output import reproducer
from refonnx.graph.walk import stored_nodes
from refonnx.values.datasets import read_data_set
from tests.support import assert_same

DATA_SET = "test_data_set_0"
# Their errors are over 1%, so a report cannot tell them from a wrong formula.
GROSSLY_INACCURATE = (
    "dequantize-matmul-8-bit",
    "qdq-quantizes-float-weights",
    "log-softmax-underflow",
)

each_defect = pytest.mark.parametrize(
    "folder", FOLDERS, ids=lambda folder: f"{folder.parent.name}/{folder.name}"
)


def stored_report(folder):
    return json.loads((folder / "report.json").read_text(encoding="utf-8"))


def linked_from(readme):
    links = re.findall(r"\]\(([^)#:]+)\)", readme.read_text(encoding="utf-8"))
    return [readme.parent / link for link in links]


def blamed_package(spec):
    is_pass = spec.startswith(PASS)
    return re.split(r"[.:]", spec.removeprefix(PASS))[0] if is_pass else spec.partition("[")[0]


def open_case(folder):
    imports = onnx.load(folder / "model.onnx").opset_import
    if any(not x.domain and x.version > onnx.defs.onnx_opset_version() for x in imports):
        pytest.skip("its opset is newer than the installed onnx")
    return reproducer.load(folder)


def test_there_are_defects_to_check():
    assert FOLDERS


@each_defect
def test_a_defect_is_listed_under_the_backend_that_it_blames(folder):
    assert blamed_package(open_case(folder).backend) == folder.parent.name
    assert stored_report(folder)["verdict"] in FAULTS
    assert folder in linked_from(folder.parent / "README.md")


@each_defect
def test_a_row_agrees_with_its_reproducer(folder):
    (heading, (kind, _, rule, *named)), report = row_of(folder), stored_report(folder)
    assert kind in KINDS
    if kind == "convention":
        assert any(f"`{name}`" in rule for name in report["conventions"])
    if kind == "breach":  # The text does ask for saturation, although it can be waived.
        assert set(report["conventions"]) <= {"quantize-saturates"}
    else:
        assert report["verdict"] == "mismatch"
    if heading == SEVERAL:
        assert len(list(stored_nodes(onnx.load(folder / "model.onnx")))) > 1
    assert "".join(named).strip("`") == (report.get("optimizer") or "")


def test_the_counts_are_those_of_the_folders():
    text = (DEFECTS / "README.md").read_text(encoding="utf-8")
    lines = re.findall(r"^\| (?:\[.*\]\()?([\w.]+)\S* \|([ \d|]+)\|$", text, re.MULTILINE)
    assert {name: list(map(int, cells.split("|"))) for name, cells in lines} == counts()


@each_defect
def test_a_report_names_no_folder_of_the_machine_that_made_it(folder):
    for name in ("report.json", "report.txt"):
        text = (folder / name).read_text(encoding="utf-8")
        assert not re.search(r"site-packages|(?<![\w.])/(tmp|home|root|work)/", text)


@pytest.mark.parametrize("readme", sorted(DEFECTS.glob("*/README.md")), ids=lambda p: p.parent.name)
def test_a_list_links_only_to_what_exists(readme):
    assert [link for link in linked_from(readme) if not link.exists()] == []


@each_defect
def test_the_stored_outputs_are_the_oracles(folder):
    case = open_case(folder)
    session = refonnx.Session(case.model)
    stored = read_data_set(folder / DATA_SET, "output", session.outputs)
    assert_same(session.run(case.data_sets[DATA_SET]), list(stored.values()))


@pytest.mark.slow
@each_defect
def test_a_defect_replays_with_its_stored_verdict_and_its_listed_kind(folder, capsys):
    spec, stored = open_case(folder).backend, stored_report(folder)
    if importlib.util.find_spec(folder.parent.name) is None:
        pytest.skip(f"{folder.parent.name} is not installed")
    trust = ["--pass", spec.removeprefix(PASS)] if spec.startswith(PASS) else []
    status = main(["diff", str(folder), "--json", *trust])
    report = json.loads(capsys.readouterr().out)
    assert (status, report["verdict"]) == (1, stored["verdict"])
    _, (kind, *_) = row_of(folder)
    assert report["kind"] == ("breach" if folder.name in GROSSLY_INACCURATE else kind)
    if stored.get("optimizer"):
        assert report["optimizer"] == stored["optimizer"]
