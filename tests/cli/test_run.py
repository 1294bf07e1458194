import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.support import assert_same, parse

X, Y = np.float32([[1, 2]]), np.float32([10, 20])


def save(graph, **header):
    onnx.save(parse(graph, **header), "m.onnx")


def outputs(finished):
    assert finished.code == 0, finished.err
    return {output["name"]: output["data"] for output in finished.json["outputs"]}


@pytest.fixture
def add(command):
    save("g (float[batch, width] x, float[width] y) => (float[batch, width] z) { z = Add(x, y) }")
    np.save("x.npy", X)
    np.save("other.npy", Y)
    np.savez("both.npz", x=X, y=Y)
    Path("both.json").write_text(json.dumps({"x": [[1, 2]], "y": [10, 20.0]}))
    Path("case/test_data_set_0").mkdir(parents=True)
    onnx.save_tensor(numpy_helper.from_array(X), "case/test_data_set_0/input_0.pb")
    onnx.save_tensor(numpy_helper.from_array(Y, "y"), "case/test_data_set_0/input_1.pb")
    return lambda *arguments: command("run", "m.onnx", *arguments)


@pytest.mark.parametrize(
    "sources",
    [
        ["x.npy", "y=other.npy"],
        ["both.npz"],
        ["x=both.npz", "y=both.json"],
        ["both.json"],
        ["case/test_data_set_0"],
        ["case"],
        ["x=case/test_data_set_0/input_0.pb", "case/test_data_set_0/input_1.pb"],
    ],
)
def test_inputs_come_from_files(add, sources):
    arguments = [word for source in sources for word in ("-i", source)]
    assert outputs(add(*arguments, "--json")) == {"z": [[11, 22]]}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_json_as_windows_saves_it(add, encoding):
    text = '{\r\n"x": [[NaN, 1]],\r\n"y": [0, "-Infinity"]}\r\n'
    Path("w.JSON").write_bytes(text.encode(encoding))
    assert outputs(add("-i", "w.JSON", "--json")) == {"z": [["NaN", "-Infinity"]]}


def test_generated_inputs_follow_seed_dimensions_and_ranges(add):
    arguments = ["--dim", "batch=3", "--shape", "y=5", "--range", "x=-2:-1", "--json"]
    x, y = add(*arguments).json["inputs"]
    assert (x["shape"], y["shape"], x["generated"]) == ([3, 5], [5], True)
    assert -2 <= x["min"] < x["max"] <= -1
    assert outputs(add(*arguments)) == outputs(add(*arguments))
    assert outputs(add(*arguments)) != outputs(add(*arguments, "--seed", 1))


def test_the_rest_is_generated_only_on_request(add):
    assert "missing feed for input 'y'" in add("-i", "x.npy").err
    given, generated = add("-i", "x.npy", "--seed", 0, "--json").json["inputs"]
    assert (given["generated"], generated["generated"], generated["shape"]) == (False, True, [2])


def test_token_ids_and_masks_get_usable_defaults(command):
    save("""g (int64[B, 64] ids, int64[B, 64] attention_mask) => (int64[B, 64] y)
        <int64[3] table = {7, 8, 9}> { e = Gather(table, ids)  y = Mul(e, attention_mask) }""")
    assert set(outputs(command("run", "m.onnx", "--json"))["y"][0]) == {7, 8, 9}


def test_outputs_are_saved_in_each_format(add):
    for path in ("z.npz", "z.npy", "z.json", "set"):
        assert add("-i", "both.npz", "--save", path).code == 0
    assert_same(np.load("z.npz")["z"], X + Y)
    assert_same(np.load("z.npy"), X + Y)
    assert json.loads(Path("z.json").read_text()) == {"z": [[11, 22]]}
    assert_same(numpy_helper.to_array(onnx.load_tensor("set/output_0.pb")), X + Y)
    assert outputs(add("-i", "set", "--json")) == {"z": [[11, 22]]}


def test_containers_and_narrow_types_survive_a_saved_folder(command):
    save(
        """g (seq(bfloat16[2]) s, optional(string[1]) o, map(string, float) m)
            => (seq(bfloat16[2]) s, optional(string[1]) o, map(string, float) m) {}"""
    )
    feeds = {"s": [[1, 2], [3, "NaN"]], "o": None, "m": {"a": 0.5}}
    Path("f.json").write_text(json.dumps(feeds))
    assert outputs(command("run", "m.onnx", "-i", "f.json", "--save", "set", "--json")) == feeds
    assert outputs(command("run", "m.onnx", "-i", "set", "--json")) == feeds


def test_bfloat16_is_read_from_the_raw_bytes_that_numpy_saves(command):
    save("g (bfloat16[1] x) => (bfloat16[1] y) { y = Neg(x) }")
    np.save("a.npy", np.array([1.5], ml_dtypes.bfloat16))
    assert outputs(command("run", "m.onnx", "-i", "a.npy", "--json")) == {"y": [-1.5]}


def test_the_profile_says_what_ran(add):
    big = ["--dim", "batch=512", "--dim", "width=512", "--profile"]
    for flags, expected in (([], "C"), (["--no-kernels"], "numpy")):
        (row,) = add(*big, *flags, "--json").json["profile"]
        assert (row["operator"], row["implementation"], row["nodes"]) == ("Add", expected, 1)
    assert "ran on" in add(*big).out


def test_names_stay_text(command):
    model = parse("g (float x) => (float y) { y = Neg(x) }")
    model.graph.node[0].output[0] = model.graph.output[0].name = "[red]:smile:\x1b[2J"
    onnx.save(model, "m.onnx")
    assert r"[red]:smile:\x1b[2J" in command("run", "m.onnx").out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-i", "nowhere.npy"], "there is no such file"),
        (["-i", "other.npy"], "which input is in other.npy"),
        (["-i", "xx=x.npy"], "did you mean 'x'"),
        (["-i", "both.npz", "-i", "x.npy"], "'x' is given twice"),
        (["-i", "x=objects.npy"], "nothing is unpickled"),
        (["-i", "x=short.npy"], "not a whole numpy file"),
        (["-i", "broken.json"], "not valid JSON"),
        (["-i", "m.onnx"], "is not a .npy"),
        (["--dim", "bach=2"], "did you mean 'batch'"),
        (["--dim", "batch=-1"], "NAME=SIZE"),
        (["--dim", f"batch={10**15}"], "over the memory limit"),
        (["--range", "x=2:1"], "does not fit"),
        (["--threads", "0"], "must be positive"),
        (["--save", "case"], "nothing is overwritten"),
        (["-i", "both.npz", "--save", "both.npz"], "would overwrite"),
    ],
)
def test_bad_input_exits_2_with_its_cause(add, arguments, cause):
    np.save("objects.npy", np.array([{}]), allow_pickle=True)
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-3])
    Path("broken.json").write_text("{")
    finished = add(*arguments)
    assert finished.code == 2
    assert cause in finished.err


def test_an_error_is_json_too(command):
    finished = command("run", "nowhere.onnx", "--json")
    assert (finished.code, finished.json["error"]) == (2, "ModelError")


def test_version_says_that_the_kernels_loaded(command):
    assert "C kernels: " in command("--version").out


def test_ops_lists_the_registry(command):
    softmax, scaler = command("ops", "Softmax", "ai.onnx.ml.Scaler", "--json").json["operators"]
    assert (softmax["versions"], scaler["versions"]) == ([1, 11, 13], [1])
    assert "bfloat16" in softmax["types"]
    assert "float32" in softmax["kernels"]["C"]
    assert "Trilu" in command("ops").out
    assert "did you mean 'Relu'" in command("ops", "relu").err
