"""`--pass`: a function from model to model, judged on the oracle."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import refonnx
from refonnx.backends import open_backend
from refonnx.backends.rewriters.loaded import load_pass
from refonnx.cli.main import main
from tests.support import parse

MODULE = "tests.backends.handmade_passes"
WITH_PASSES = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
X = np.array([0.1, -2.3, 7.7], np.float32)
FEEDS = {"x": X, "z": X[::-1] * np.float32(1.7)}
IN, OUT = "float[N] x, float[3] z", "float[3] y, float[M] w"
BODY = "y = Sub(x, z) w = Neg(x)"


def graph(inputs=IN, outputs=OUT, body=BODY, extra=""):
    return f"g ({inputs}) => ({outputs}) {extra and f'<{extra}>'} {{ {body} }}"


MODEL = parse(graph())


def through(function, model=MODEL, feeds=FEEDS, timeout=60, **options):
    backend = f"pass:{MODULE}:call[name={function}]"
    return refonnx.diff(model, feeds, backend, options=options, timeout=timeout)


def rewritten_to(text, model=MODEL, feeds=FEEDS):
    """The runner's own outcome: a fixed result is no pass for the parts that `diff` replays."""
    header = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1, "acme": 1]>'
    runner = open_backend(f"pass:{MODULE}:call[name=replace]", options={"text": header + text})
    return runner.run(model, feeds)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (graph(outputs="float[3] y"), "output 'w' is gone"),
        (graph(outputs=f"{OUT}, float[3] z"), "output 'z' is new"),
        (graph(outputs="float[M] w, float[3] y"), "outputs come in another order"),
        (graph(outputs="float[K] y, float[M] w"), "shape (float[3] became float[K])"),
        (graph(outputs="double[3] y, float[M] w"), "output 'y' has another type"),
        (graph("float[3] z, float[N] x"), "inputs come in another order"),
        (graph("float[3] x, float[3] z"), "input 'x' has another shape"),
        (graph("float[N] x, float[K] z"), "input 'z' has another shape"),
        (graph("float[N] x", body="y = Sub(x, x) w = Neg(x)"), "input 'z' is gone"),
        (graph(f"{IN}, float[1] more"), "input 'more' must now be fed"),
        (graph(body="w = Neg(t) y = Sub(x, z) t = Identity(x)"), "topologically sorted"),
        (graph(body="y = Subtract(x, z) w = Neg(x)"), "No Op registered for Subtract"),
        (graph(body=f"{BODY} dead = Not(x)"), "invalid"),
        (graph(body="y = Sub(x, z) w = Reshape(x, s)", extra="int64[1] s = {2}"), "Reshape"),
        (graph(outputs="float[3] y, float[2] w"), "stale output shape"),
    ],
)
def test_a_changed_interface_or_an_invalid_model_is_an_error(text, complaint):
    outcome = rewritten_to(text)
    assert outcome.status == "error" and complaint in outcome.message


@pytest.mark.parametrize(
    "text",
    [
        graph(outputs="float[3] y, float[N] w"),
        graph(outputs="float[3] y, float[3] w"),
        graph(extra="float[3] removed"),
        graph(f"{IN}, float[1] more", extra="float[1] more = {1}"),
        graph(body="n = Neg(z) y = Add(x, n) w = Neg(x)"),
    ],
)
def test_what_a_sound_pass_may_change(text):
    outcome = rewritten_to(text)
    assert refonnx.compare(MODEL, FEEDS, outcome.outputs).verdict == "match"


def test_an_input_with_a_default_may_go_only_if_it_is_unused():
    default, feeds = "float[3] k = {1, 2, 3}", FEEDS | {"k": X}
    unused = parse(graph(f"{IN}, float[3] k", extra=default))
    assert rewritten_to(graph(), unused, feeds).status == "ok"
    body = "y = Sub(x, z) w = Mul(x, k)"
    used = parse(graph(f"{IN}, float[3] k", body=body, extra=default))
    assert "'k' has a default" in rewritten_to(graph(body=body, extra=default), used).message


def test_a_fusion_runs_if_the_oracle_knows_it():
    model = parse(graph(outputs="float[3] y", body="s = Add(x, z) y = Gelu(s)"))
    fused = rewritten_to(
        graph(outputs="float[3] y", body="y = com.microsoft.BiasGelu(x, z)"), model
    )
    assert refonnx.compare(model, FEEDS, fused.outputs).verdict == "match"
    assert fused.message == "the pass took out 1 Add, 1 Gelu; it put in 1 com.microsoft.BiasGelu"
    unknown = rewritten_to(graph(outputs="float[3] y", body="y = acme.Fused(x, z)"), model)
    assert unknown.status == "unsupported" and "acme" in unknown.message


def test_a_result_over_the_oracles_limits_is_no_fault():
    body = "y = Sub(x, z) big = Expand(x, s) e = Exp(big) w = ReduceMax<keepdims = 0>(e, a)"
    extra = "int64[2] s = {1000000000000, 1}, int64[1] a = {0}"
    assert rewritten_to(graph(body=body, extra=extra)).status == "unsupported"


@pytest.mark.filterwarnings("ignore::refonnx.ModelWarning")
def test_a_pass_is_not_blamed_for_what_it_was_given():
    unsorted = "w = Neg(t) y = Sub(x, z) t = Identity(x)"
    model = parse(graph(body=unsorted))
    assert through("keep", model).verdict == "match"
    assert through("check_first", model).verdict == "unsupported"
    worse = rewritten_to(graph(outputs="float[3] y, float[2] w", body=unsorted), model)
    assert worse.status == "error" and "stale output shape" in worse.message


def test_folding_rounds_differently_and_is_a_match():
    body = "c = Conv(x, k) y = BatchNormalization(c, scale, bias, mean, variance)"
    model, random = (
        parse(graph("float[1,8,6,6] x", "float[1,4,4,4] y", body)),
        np.random.default_rng(0),
    )
    shapes = {"k": (4, 8, 3, 3), "scale": 4, "bias": 4, "mean": 4, "variance": 4}
    for name, shape in shapes.items():
        values = random.uniform(0.1, 2, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    model.graph.initializer[0].name = model.graph.node[0].input[1] = "w"
    feeds = {"x": random.normal(size=(1, 8, 6, 6)).astype(np.float32)}
    report = through("fold_batch_norm", model, feeds)
    assert report.verdict == "match" and not np.array_equal(report.actual[0], report.expected[0])


@pytest.mark.parametrize("function", ["swap_in_place", "swap_with_flag"])
def test_a_wrong_rewrite_is_located(function):
    report = through(function)
    assert (report.verdict, report.culprit.op_type) == ("mismatch", "Sub")
    assert report.model == MODEL


def test_a_result_that_is_no_model_is_an_error():
    assert "returned str instead of a model" in through("give", value="model.onnx").message


@pytest.mark.parametrize(
    ("how", "verdict"),
    [
        ("raise", "error"),
        ("refuse", "unsupported"),
        ("wrap", "unsupported"),
        ("abort", "crash"),
        ("hang", "timeout"),
    ],
)
def test_a_pass_that_gives_no_result(how, verdict):
    runner = open_backend(
        f"pass:{MODULE}:call[name=misbehave,how={how}]", timeout=0.5 if how == "hang" else 60
    )
    assert pickle.loads(pickle.dumps(runner)).run(MODEL, FEEDS).status == verdict


@pytest.mark.parametrize(
    ("words", "verdict"),
    [
        ("Sparse tensors not supported.", "unsupported"),
        ("no supported data type: 22", "unsupported"),
        ("Assertion `false` failed: required undefined attribute 'perm'", "error"),
        ("[ShapeInferenceError] input typestr: T, has unsupported type: tensor(int64)", "error"),
    ],
)
def test_a_limit_in_plain_words_is_a_refusal(words, verdict):
    assert through("complain", words=words).verdict == verdict


def test_the_log_of_an_error_has_only_the_passs_calls():
    log = open_backend(f"pass:{MODULE}:call[name=complain,words=no]").run(MODEL, FEEDS).log
    assert "backends/handmade_passes.py, line" in log and "in complain" in log
    assert "rewriters" not in log and str(Path(__file__).parent) not in log


def test_an_operator_that_the_target_opset_lacks_is_refused():
    model = parse("g (float[3] x) => (float[3] y) { y = Mish(x) }")
    converter = "pass:onnx.version_converter:convert_version[target_version=17]"
    assert refonnx.diff(model, {"x": X}, converter).verdict == "unsupported"


def test_a_new_time_limit_reaches_the_pass():
    runner = open_backend(f"pass:{MODULE}:call[name=misbehave,how=hang]", timeout=30)
    runner.timeout = 0.2
    assert runner.run(MODEL, FEEDS).message == "no result after 0.2 s"


@pytest.fixture
def path(tmp_path):
    onnx.save(parse(graph("float[3] x, float[3] z")), tmp_path / "model.onnx")
    return str(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("function", "options", "complaint"),
    [
        ("no_such_module:run", {}, "cannot load the pass"),
        ("onnx", {}, "MODULE:FUNCTION"),
        (f"{MODULE}:NOT_A_FUNCTION", {}, "cannot be called"),
        (f"{MODULE}:give", {}, "missing a required argument"),
        (f"{MODULE}:give", {"valeu": 1}, "did you mean 'value'"),
    ],
)
def test_a_pass_that_cannot_be_used_is_no_finding(function, options, complaint):
    with pytest.raises(refonnx.RefOnnxError, match=complaint):
        load_pass(f"pass:{function}").check_options(options)


def test_bad_usage_exits_2(path, capsys):
    assert main(["diff", path, "--pass", f"{MODULE}:call"]) == 2
    assert "--option KEY=VALUE" in capsys.readouterr().err


def test_a_folder_may_not_choose_the_pass(tmp_path, capsys):
    through("swap_in_place").save(tmp_path / "bug")
    assert main(["diff", str(tmp_path / "bug")]) == 2
    assert "name it with --pass" in capsys.readouterr().err


def test_onnxs_version_converter(path, capsys):
    converter = "onnx.version_converter:convert_version"
    assert main(["diff", path, "--pass", converter, "--option", "target_version=22"]) == 0
    assert capsys.readouterr().out.startswith("match")


@pytest.mark.slow
def test_a_reproducer_replays_and_tests_itself(path, tmp_path):
    folder, function = tmp_path / "bug", f"{MODULE}:swap_in_place"
    assert main(["diff", path, "--pass", function, "--save", str(folder)]) == 1
    assert main(["diff", str(folder), "--pass", function]) == 1
    (test,) = folder.glob("test_*.py")
    failed = subprocess.run([sys.executable, test], capture_output=True, text=True, env=WITH_PASSES)
    assert failed.returncode and "elements of output_0 are wrong" in failed.stderr
    # Mended, and where refonnx is not installed.
    mended = test.read_text().replace("swap_in_place", "keep")
    test.write_text(f"import sys; sys.modules['refonnx'] = None\n{mended}")
    assert subprocess.run([sys.executable, test], env=WITH_PASSES).returncode == 0


@pytest.mark.slow
def test_a_campaign_finds_the_wrong_rewrite(tmp_path, capsys):
    function = f"{MODULE}:swap_in_place"
    scope = ["--ops", "Add,Sub", "--dtypes", "float32", "--max-nodes", "2", "--count", "12"]
    assert main(["fuzz", "--pass", function, *scope, "--out", str(tmp_path / "out"), "--json"]) == 1
    findings = json.loads(capsys.readouterr().out)["findings"]
    assert {finding["operator"] for finding in findings} == {"Sub"}
    assert f"--pass {function}" in " ".join(findings[0]["command"])
