"""Model files and external data, as people have them."""

import os
import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import refonnx
from refonnx import LimitError, ModelError
from tests.support import assert_same, parse

W = np.array([1, 2, 3], np.float32)
TEXT = "g (float[3] x) => (float[3] y) <float[3] w = {1, 2, 3}> { y = Add(x, w) }"
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12\n"
HTML = b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>"
FORMATS = {".onnxtxt": "onnxtxt", ".textproto": "textproto", ".json": "json"}


def assert_runs(path):
    assert_same(refonnx.run(path, {"x": W})[0], 2 * W)


def refusal(source, kind=ModelError):
    with pytest.raises(kind) as caught:
        refonnx.Session(source)
    return str(caught.value).splitlines()[0]


def save_external(path, location, **entries):
    model = parse(TEXT)
    (tensor,) = model.graph.initializer
    tensor.ClearField("float_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return write(path, model.SerializeToString())


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("name", ["m.ONNX", "mon modèle (1).Onnx", "model", "binary.json"])
def test_binary_files_under_any_name(tmp_path, name):
    assert_runs(str(write(tmp_path / name, parse(TEXT).SerializeToString())))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("suffix", FORMATS)
def test_text_formats_as_windows_saves_them(tmp_path, suffix, encoding):
    onnx.save(parse(TEXT), tmp_path / "m", format=FORMATS[suffix])
    text = (tmp_path / "m").read_text().replace("\n", "\r\n")
    assert_runs(write(tmp_path / f"é m{suffix.upper()}", text.encode(encoding)))


@pytest.mark.parametrize("suffix", [".onnx", *FORMATS])
@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "is empty"), (LFS, "Git LFS"), (HTML, "HTML"), (pickle.dumps({}), "pickle")],
    ids=["empty", "lfs", "html", "pickle"],
)
def test_what_is_not_a_model_is_named(tmp_path, suffix, data, cause):
    assert cause in refusal(write(tmp_path / f"m{suffix}", data)).replace(str(tmp_path), "")


def test_every_truncation_is_refused():
    data = parse(TEXT).SerializeToString()
    for length in range(1, len(data)):
        assert "truncated" in refusal(data[:length])


@pytest.mark.parametrize("suffix", FORMATS)
def test_truncated_text_is_refused(tmp_path, suffix):
    onnx.save(parse(TEXT), tmp_path / "m", format=FORMATS[suffix])
    data = (tmp_path / "m").read_bytes()
    assert "cannot be parsed" in refusal(write(tmp_path / f"m{suffix}", data[: len(data) // 2]))


def test_folders_pipes_and_missing_files(tmp_path):
    os.mkfifo(tmp_path / "a.onnx")
    (tmp_path / "b.onnx").symlink_to("nowhere")
    assert "is a folder" in refusal(tmp_path)
    assert "is a pipe" in refusal(tmp_path / "a.onnx")
    assert "broken link" in refusal(tmp_path / "b.onnx")
    assert "No such file" in refusal(tmp_path / "c.onnx")
    assert "not a model's text" in refusal(onnx.printer.to_text(parse(TEXT)))
    assert "null" in refusal("a\0b")


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".onnxtxt", "g (" + "seq(" * 200_000),
        (".onnxtxt", "g () => () {" + 'y = If <s = "}", a = g () => () { # }\n' * 50_000),
        (".textproto", "graph {" + "node { attribute { g {" * 50_000),
        (".json", '{"graph":' + '{"node": [{"attribute": [{"g":' * 50_000),
    ],
    ids=["types", "graphs", "textproto", "json"],
)
def test_deep_text_does_not_overflow_the_stack(tmp_path, suffix, text):
    assert "nested deeper" in refusal(write(tmp_path / f"m{suffix}", text.encode()), LimitError)


@pytest.mark.parametrize("location", ["w.bin", "sub/w é.bin", "sub\\w.bin", "./w.bin"])
@pytest.mark.parametrize("offset", [0, 3, 2**20 + 1])
def test_external_data_from_any_working_directory(tmp_path, monkeypatch, location, offset):
    write(tmp_path / "m" / location.replace("\\", "/"), bytes(offset) + W.tobytes() + b"more")
    save_external(tmp_path / "m/m.onnx", location, offset=offset, length=12)
    monkeypatch.chdir(tmp_path)
    session = refonnx.Session("m/m.onnx")
    monkeypatch.chdir("/")
    assert_same(session.run({"x": W})[0], 2 * W)


def test_external_data_in_attributes_and_subgraphs(tmp_path):
    model = parse("""g (bool c) => (float[3] y) { y = If(c) <
        then_branch = a () => (float[3] r) { k = Constant<value = float {0}>() r = Add(k, w) },
        else_branch = b () => (float[3] s) { s = Constant<value = float[3] {0, 0, 0}>() } > }""")
    branch = model.graph.node[0].attribute[0].g
    branch.initializer.append(numpy_helper.from_array(W, "w"))
    branch.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(W, "k"))
    options = {"all_tensors_to_one_file": False, "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, **options)
    assert {"w", "k"} < set(os.listdir(tmp_path))
    assert_same(refonnx.run(tmp_path / "m.onnx", {"c": True})[0], 2 * W)


def test_the_hugging_face_cache(tmp_path):
    save_external(tmp_path / "blobs/aa", "model.onnx_data")
    write(tmp_path / "blobs/bb", W.tobytes())
    folder = tmp_path / "snapshots/x/onnx"
    folder.mkdir(parents=True)
    (folder / "model.onnx").symlink_to("../../../blobs/aa")
    (folder / "model.onnx_data").symlink_to("../../../blobs/bb")
    assert_runs(folder / "model.onnx")


def test_data_beside_the_file_that_the_model_links_to(tmp_path):
    write(tmp_path / "real/w.bin", W.tobytes())
    (tmp_path / "link.onnx").symlink_to(save_external(tmp_path / "real/m.onnx", "w.bin"))
    assert_runs(tmp_path / "link.onnx")


@pytest.mark.parametrize(
    ("location", "entries", "cause"),
    [
        ("../w.bin", {}, "outside the model's folder"),
        ("sub/../../w.bin", {}, "outside the model's folder"),
        ("..\\w.bin", {}, "outside the model's folder"),
        ("{}/w.bin", {}, "outside the model's folder"),
        ("link", {}, "outside the model's folder"),
        ("up/w.bin", {}, "outside the model's folder"),
        ("gone", {}, "is missing"),
        ("", {}, "no location"),
        ("pipe", {}, "not a file"),
        (".", {}, "not a file"),
        ("lfs", {}, "Git LFS"),
        ("short", {}, "too short"),
        ("w.bin", {"offset": 4}, "too short"),
        ("w.bin", {"offset": -4}, "negative"),
        ("w.bin", {"offset": "x"}, "not a number"),
        ("w.bin", {"length": 8}, "does not fit"),
    ],
)
def test_bad_external_data(tmp_path, location, entries, cause):
    path = save_external(tmp_path / "m/m.onnx", location.format(tmp_path), **entries)
    for name, data in {"../w.bin": W.tobytes(), "w.bin": W.tobytes(), "lfs": LFS}.items():
        write(path.parent / name, data)
    write(path.parent / "short", b"")
    (path.parent / "link").symlink_to("../w.bin")
    (path.parent / "up").symlink_to("..")
    os.mkfifo(path.parent / "pipe")
    assert cause in refusal(path)


def test_external_data_needs_the_path(tmp_path):
    assert "by its path" in refusal(save_external(tmp_path / "m.onnx", "w.bin").read_bytes())


def test_an_ir_3_initializer_is_a_default_that_a_feed_overrides():
    model = parse(TEXT.replace("float[3] x", "float[3] x, float[?] w"), 8)
    model.ir_version = 3
    session = refonnx.Session(model, strict=True)
    assert [info.name for info in session.inputs] == ["x"]
    assert_same(session.run({"x": W, "w": [10]})[0], W + 10)
    assert_same(session.run({"x": W})[0], 2 * W)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(indices):
    model = parse("g () => (float[2, 3] w) {}")
    values, where = numpy_helper.from_array(W[:2], "w"), numpy_helper.from_array(np.array(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, where, [2, 3]))
    assert_same(refonnx.run(model)[0], np.float32([[0, 1, 0], [0, 0, 2]]))


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("x.npy", b"", "is empty"),
        ("x.npy", LFS, "Git LFS"),
        ("x.npy", pickle.dumps(W), "nothing is unpickled"),
        ("x.npy", b"\x93NUMPY\x01\x00\x03\x00{(\n", "not a whole numpy file"),
        ("x.npz", b"PK\x03\x04", "not a whole numpy file"),
        ("x.pb", b"", "is empty"),
        ("x.pb", HTML, "HTML"),
        ("x.json", b"\xef\xbb\xbf\r\n", "is empty"),
        ("x.json", HTML, "HTML"),
        ("x.json", b"[1, 2, 1e999]", "too large"),
        ("x.json", b'["\xe9"]', "not UTF-8"),
        ("x.json", b"[" * 600 + b"]" * 600, "nested"),
        ("x.json", None, "pipe"),
        ("x.npy", None, "pipe"),
        ("x.pb", None, "pipe"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_command_names_what_is_wrong_with_an_input_file(command, tmp_path, name, data, cause):
    onnx.save(parse(TEXT), "m.onnx")
    if data is None:
        os.mkfifo(name)
    else:
        write(tmp_path / name, data)
    finished = command("run", "m.onnx", "-i", name)
    assert finished.code == 2
    assert cause in finished.err.splitlines()[0]


def test_the_command_refuses_to_generate_an_impossible_shape(command):
    onnx.save(parse(TEXT), "m.onnx")
    finished = command("run", "m.onnx", "--shape", f"x=0,{10**30}")
    assert (finished.code, "cannot have shape" in finished.err) == (2, True)
