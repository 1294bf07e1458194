"""Readers that leave, and names that a terminal or a file would obey or refuse."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import refonnx
from refonnx.cli import ops
from refonnx.ops.standard import linalg
from tests.support import parse

X = np.float32([1, -2, 3])


def wrong(model, feeds):
    return [y + np.float32(3) for y in refonnx.run(model, feeds)]


def save_named(output, fed="x"):
    x, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [3]) for n in (fed, output))
    graph = helper.make_graph([helper.make_node("Abs", [fed], [output])], "g", [x], [y])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), "m.onnx")


@pytest.mark.parametrize(("y", "flags", "code"), [(X, ["--json"], 1), (abs(X), [], 0)])
def test_a_closed_pipe_leaves_the_exit_code(tmp_path, monkeypatch, y, flags, code):
    monkeypatch.chdir(tmp_path)
    save_named("y" * 20_000)
    np.save("x.npy", X)
    np.save("y.npy", y)
    reader, writer = os.pipe()
    os.close(reader)
    words = [
        "-m",
        "refonnx",
        "diff",
        "m.onnx",
        "-i",
        "x.npy",
        "--outputs",
        "y.npy",
        "--html",
        "/dev/stdout",
    ]
    with os.fdopen(writer, "w") as pipe:
        done = subprocess.run([sys.executable, *words, *flags], stdout=pipe, stderr=pipe)
    assert done.returncode == code


def test_a_fault_of_our_own_does_not_blame_the_backend(command, monkeypatch):
    monkeypatch.setattr(ops, "catalog", None)
    done = command("ops")
    assert done.code == 2 and "Traceback" in done.err and "fault of refonnx itself" in done.err


def test_names_stay_on_their_line_and_hold_no_escape_code(command):
    save_named("y\nforged\x1b[2J", "x\nforged")
    shown = command("diff", "m.onnx", "--backend", f"{__name__}:wrong", "--save", "bug").out
    for text in (shown, command("run", "m.onnx").out, Path("bug/model.txt").read_text()):
        assert "nforged" in text and "\x1b" not in text
        assert not any(line.strip().startswith("forged") for line in text.splitlines())


def test_graph_node_and_dimension_names_need_not_be_utf8(command):
    model = parse("g (float[N] x) => (float[N] y) { t = Neg(x) y = Abs(t) }")
    model.graph.name = model.graph.node[0].name = model.graph.node[1].name = "caf@@"
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "dur@@e"
    Path("m.onnx").write_bytes(model.SerializeToString().replace(b"@@", b"\xe9\xe8"))
    assert command("run", "m.onnx", "--json", "--profile", "--dim", r"dur\xe9\xe8e=2").code == 0
    words = "--backend", f"{__name__}:wrong", "--save", "bug", "--html", "page", "--json"
    done = command("diff", "m.onnx", *words)
    assert (done.code, done.json["saved"], done.err) == (1, "bug", "")


@pytest.mark.parametrize("name", ["a\0b", "y" * 70_000], ids=["NUL", "long"])
def test_a_name_that_an_npz_cannot_hold_is_refused(command, name):
    save_named(name)
    done = command("run", "m.onnx", "--save", "y.npz")
    assert done.code == 2 and "cannot hold the name" in done.err
    assert os.listdir() == ["m.onnx"]


def test_an_unknown_file_ending_makes_no_folder(command):
    save_named("y")
    assert "cannot write a .csv file" in command("run", "m.onnx", "--save", "out.csv").err
    assert not Path("out.csv").exists()
    for folder in ("out.csv/", "run.v2", "run.1"):
        assert command("run", "m.onnx", "--save", folder).code == 0
        assert Path(folder, "output_0.pb").exists()


def test_ctrl_c_ends_an_integer_matmul(monkeypatch):
    """Python sees a signal between two calls of numpy, so no call may do much of the work."""
    model = parse("g (int64[N, N] x) => (int64[N, N] y) { y = MatMul(x, x) }")
    products, x = [], np.full((600, 600), 2**40 + 1)

    def multiply(a, b, real=linalg._multiply):
        products.append(a.size * b.shape[-1])
        return real(a, b)

    monkeypatch.setattr(linalg, "_multiply", multiply)
    (y,) = refonnx.run(model, {"x": x})
    assert (y == 600 * (2**41 + 1)).all()
    assert sum(products) == 600**3 and max(products) <= 2**24


def test_an_error_keeps_an_operators_or_a_dimensions_name_on_its_line(command):
    model = parse("g (float[N, N] x) => (float[N, N] y) { y = Neg(x) }")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n\nforged"
    np.save("x.npy", X)
    for operator in ("Neg", "Neg\nforged"):
        model.graph.node[0].op_type = operator
        onnx.save(model, "m.onnx")
        said = command("run", "m.onnx", "-i", "x.npy").err
        assert "\\nforged" in said and "\nforged" not in said


def test_an_integer_einsum_is_exact_in_pieces():
    model = parse("""g (int64[?, ?] a, int64[?, ?] b) => (int64[?, ?] y) {
        y = Einsum <equation = "ij,kj->ik"> (a, b) }""")
    a, b = np.random.default_rng(0).integers(-(2**62), 2**62, (2, 300, 301))
    assert np.array_equal(refonnx.run(model, {"a": a, "b": b})[0], a @ b.T)
    assert np.array_equal(refonnx.run(model, {"a": a[:, :1], "b": b})[0], a[:, :1] * b.sum(1))
