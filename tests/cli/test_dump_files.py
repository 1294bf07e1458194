"""Dumps as other tools save them. `saved/` was written by Polygraphy 0.53 and safetensors 0.8."""

import json
from pathlib import Path
from urllib.parse import quote

import numpy as np
import onnx
import pytest

from tests.support import parse

SAVED = Path(__file__).with_name("saved")
X = np.float32([[0.5, -1, 2], [0.25, 1.5, -3]])
VALUES = {"/block/Exp:0": np.exp(X), "/block/Neg:0": -np.exp(X), "y": np.tanh(-np.exp(X))}
SPELLINGS = {
    "underscores": lambda name: name.replace("/", "_").replace(":", "_"),
    "stripped": lambda name: name.strip("/").replace("/", "-").replace(":", "."),
    "folders": lambda name: name.strip("/").replace(":", "_"),
    "quoted": lambda name: quote(name, safe=""),
}


@pytest.fixture
def diff(command):
    nodes = '"/block/Exp:0" = Exp(x) "/block/Neg:0" = Neg("/block/Exp:0") y = Tanh("/block/Neg:0")'
    onnx.save(parse(f"g (float[N,3] x) => (float[N,3] y) {{ {nodes} }}"), "m.onnx")
    X.tofile("x.raw")
    return lambda *arguments: command("diff", "m.onnx", *arguments)


def write_folder(values, spelling="underscores", suffix=".bin"):
    for name, x in values.items():
        path = Path("dump", SPELLINGS[spelling](name) + suffix)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, x) if suffix == ".npy" else x.tofile(path)


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("suffix", [".npy", ".raw"])
def test_a_folder_of_files_named_after_the_values(diff, spelling, suffix):
    write_folder(VALUES | {"/block/Neg:0": np.exp(X)}, spelling, suffix)
    Path("dump/.DS_Store").write_bytes(b"\0")
    done = diff("-i", "x.raw", "--outputs", "dump", "--json")
    assert (done.code, done.json["first_wrong"]) == (1, "/block/Neg:0")
    assert [row["name"] for row in done.json["layers"]] == list(VALUES)


def test_a_dump_may_hold_the_inputs(diff):
    np.savez("all.npz", x=X, **VALUES)
    assert diff("--outputs", "all.npz").out.startswith("match")
    assert diff("-i", "all.npz", "--outputs", "all.npz").out.startswith("match")


def test_polygraphys_files(diff):
    files = "-i", SAVED / "polygraphy_inputs.json", "--outputs", SAVED / "polygraphy_outputs.json"
    found = diff(*files, "--json").json
    assert (found["verdict"], len(found["layers"])) == ("match", 3)


def test_safetensors_in_bfloat16(diff):
    done = diff("--outputs", SAVED / "bfloat16.safetensors", "--computes-in", "bfloat16")
    assert done.out.startswith("match"), done


def test_raw_halves(diff):
    write_folder({name: x.astype(np.float16) for name, x in VALUES.items()})
    refused = diff("-i", "x.raw", "--outputs", "dump")
    assert (refused.code, "12 bytes" in refused.err, "float16" in refused.err) == (2, True, True)
    done = diff("-i", "x.raw", "--outputs", "dump", "--computes-in", "float16")
    assert done.out.startswith("match")


def test_a_name_that_fits_nothing(diff):
    write_folder({"/block/Exq:0": X})
    done = diff("-i", "x.raw", "--outputs", "dump")
    assert (done.code, "did you mean '/block/Exp:0'" in done.err) == (2, True)


@pytest.mark.parametrize("name", ["bfloat16.safetensors", "polygraphy_outputs.json"])
def test_a_file_that_was_cut_short(diff, name):
    Path(name).write_bytes((SAVED / name).read_bytes()[:-9])
    done = diff("-i", "x.raw", "--outputs", name)
    assert (done.code, name in done.err, "Traceback" in done.err) == (2, True, False)


def test_the_time_limit_ends_the_whole_command(diff):
    done = diff("--against", "m.onnx", "--max-seconds", "1e-9")
    assert (done.code, "time limit" in done.err) == (2, True)


def test_the_page_marks_the_first_wrong_layer(diff):
    np.savez("all.npz", x=X, **VALUES | {"/block/Neg:0": np.full_like(X, np.nan)})
    assert diff("--outputs", "all.npz", "--html", "page.html").code == 1
    page = Path("page.html").read_text()
    assert ("first wrong layer: /block/Neg:0" in page, page.count("<circle")) == (True, 4)


@pytest.mark.parametrize("name", ["y", "y.dat", "_block_Neg_0.txt"])
def test_a_value_in_a_file_of_an_unknown_kind_is_not_passed_over(diff, name):
    write_folder({"/block/Exp:0": np.exp(X)})
    X.tofile(Path("dump", name))
    done = diff("-i", "x.raw", "--outputs", "dump")
    assert (done.code, f"{name} is named after" in done.err) == (2, True)


def test_a_folder_may_mix_kinds_of_files_and_hold_notes(diff):
    write_folder({"/block/Exp:0": np.exp(X)})
    onnx.save_tensor(onnx.numpy_helper.from_array(VALUES["y"]), "dump/output_0.pb")
    Path("dump/rest.json").write_text(json.dumps({"/block/Neg:0": np.exp(X).tolist()}))
    Path("dump/device.json").write_text('{"clock": 800}')
    Path("dump/y.png").write_bytes(b"")
    found = diff("-i", "x.raw", "--outputs", "dump", "--json").json
    assert (found["first_wrong"], found["not_recorded"]) == ("/block/Neg:0", [])


def test_inner_values_as_json(diff):
    Path("dump.json").write_text(json.dumps({name: x.tolist() for name, x in VALUES.items()}))
    assert diff("-i", "x.raw", "--outputs", "dump.json").out.startswith("match")


@pytest.mark.parametrize("names", [["x", "y"], ["x", *VALUES], ["y"]])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_device_saves_all_that_it_has_in_its_own_type(diff, names, dtype):
    np.savez("all.npz", **{name: (VALUES | {"x": X})[name].astype(dtype) for name in names})
    files = "--outputs", "all.npz", *["-i", "x.raw"] * ("x" not in names)
    assert diff(*files, "--computes-in", dtype).out.startswith("match")
    assert diff(*files).code != 0
