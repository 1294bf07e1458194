"""The reproducers in defects/ stay true: to the oracle, and to the backends that they blame."""

import importlib.util
import json
import re
from pathlib import Path

import onnx
import pytest

import refonnx
from refonnx.cli.main import main
from refonnx.differential.comparison import FAULTS
from refonnx.differential.output import reproducer
from refonnx.values.datasets import read_data_set
from tests.support import assert_same

DEFECTS = Path(__file__).parents[1] / "defects"
FOLDERS = sorted(path for path in DEFECTS.glob("*/*") if path.is_dir())
DATA_SET = "test_data_set_0"

each_defect = pytest.mark.parametrize(
    "folder", FOLDERS, ids=lambda folder: f"{folder.parent.name}/{folder.name}"
)


def stored_report(folder):
    return json.loads((folder / "report.json").read_text(encoding="utf-8"))


def linked_from(readme):
    links = re.findall(r"\]\(([^)#:]+)\)", readme.read_text(encoding="utf-8"))
    return [readme.parent / link for link in links]


def open_case(folder):
    imports = onnx.load(folder / "model.onnx").opset_import
    if any(not x.domain and x.version > onnx.defs.onnx_opset_version() for x in imports):
        pytest.skip("its opset is newer than the installed onnx")
    return reproducer.load(folder)


def test_there_are_defects_to_check():
    assert FOLDERS


@each_defect
def test_a_defect_is_listed_under_the_backend_that_it_blames(folder):
    assert open_case(folder).trusted_backend().partition("[")[0] == folder.parent.name
    assert stored_report(folder)["verdict"] in FAULTS
    assert folder in linked_from(folder.parent / "README.md")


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
def test_a_defect_replays_with_its_stored_verdict(folder, capsys):
    open_case(folder)
    if importlib.util.find_spec(folder.parent.name) is None:
        pytest.skip(f"{folder.parent.name} is not installed")
    status = main(["diff", str(folder), "--json"])
    assert json.loads(capsys.readouterr().out)["verdict"] == stored_report(folder)["verdict"]
    assert status == 1
