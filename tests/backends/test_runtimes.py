"""The real runtimes, through their adapters."""

import os
import pickle
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import refonnx
from refonnx import RefOnnxError
from refonnx.backends import open_backend
from tests.support import assert_same, parse

RUNTIMES = ["onnxruntime", "tvm", "tract", "openvino"]
NAMES = [*RUNTIMES, "onnx.reference", "refonnx"]
X = np.float32([1, -2, 3])
NEG = parse("g (float[3] x) => (float[3] y) { y = Neg(x) }")
DIV = parse("g (int32[1] x, int32[1] z) => (int32[1] y) { y = Div(x, z) }")

CARRIED_FROM = {
    "onnxruntime": dict.fromkeys(["bfloat16", "float8e4m3fn", "int4"], (1, 20)),
    "openvino": {"float8e4m3fn": (2025,)},
    "tract": {"rank 0": (0, 23, 8)},
}

# The graph, its feeds and its outputs.
AWKWARD = {
    "rank 0": ("(float x) => (float y) { y = Neg(x) }", {"x": X[0, ...]}, [np.array(-X[0])]),
    "empty": ("(float[0] x) => (float[0] y) { y = Neg(x) }", {"x": X[:0]}, [X[:0]]),
    "strided": ("(float[2] x) => (float[2] y) { y = Neg(x) }", {"x": X[::2]}, [-X[::2]]),
    "unused input": (
        "(float[3] u, float[3] x, float[3] w) => (float[3] y, float[3] z)"
        "{ y = Neg(x) z = Identity(w) }",
        {"w": 2 * X, "x": X, "u": 3 * X},
        [-X, 2 * X],
    ),
    "repeated outputs": (
        "(float[3] x) => (float[3] y, float[3] x, float[3] y) { y = Neg(x) }",
        {"x": X},
        [-X, X, -X],
    ),
    "overridden default": (
        "(float[3] k = {9, 9, 9}, float[3] x) => (float[3] y) { y = Sub(x, k) }",
        {"x": X, "k": 3 * X},
        [-2 * X],
    ),
    "symbolic shape": (
        "(float[N, ?] x) => (float[M, K] y, int64[2] s, int64 n) <int64 i = {1}>"
        "{ y = Neg(x) s = Shape(x) n = Gather(s, i) }",
        {"x": X[None]},
        [-X[None], np.int64([1, 3]), np.array(3)],
    ),
}


def version_of(name):
    version = next(iter(open_backend(name).versions().values()))
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def is_too_old(name, what):
    return version_of(name) < CARRIED_FROM.get(name, {}).get(what, ())


def assert_outputs(outcome, expected):
    assert outcome.status == "ok", outcome.message
    for actual, wanted in zip(outcome.outputs, expected, strict=True):
        assert isinstance(actual, np.ndarray)
        assert_same(actual, wanted)


@pytest.mark.parametrize("case", AWKWARD)
@pytest.mark.parametrize("name", NAMES)
def test_awkward_signatures_are_carried(name, case):
    graph, feeds, expected = AWKWARD[case]
    outcome = open_backend(name).run(parse(f"g {graph}"), feeds)
    if is_too_old(name, case):
        assert outcome.status == "unsupported"
    else:
        assert_outputs(outcome, expected)


@pytest.mark.parametrize(
    "element, dtype, carriers",
    [
        ("bfloat16", ml_dtypes.bfloat16, ["onnxruntime", "tvm", "openvino"]),
        ("float8e4m3fn", ml_dtypes.float8_e4m3fn, ["onnxruntime", "tvm", "openvino"]),
        ("int4", ml_dtypes.int4, ["onnxruntime", "openvino"]),
    ],
)
@pytest.mark.parametrize("name", RUNTIMES)
def test_narrow_types_are_carried_or_unsupported(name, element, dtype, carriers):
    model = parse(
        f"g ({element}[3] x, float[3] z) => (float[3] a, {element}[3] b)"
        "{ a = Cast <to = 1> (x) b = CastLike(z, x) }"
    )
    outcome = open_backend(name).run(model, {"x": X.astype(dtype), "z": -X})
    if name in carriers and not is_too_old(name, element):
        assert_outputs(outcome, [X, (-X).astype(dtype)])
    else:
        assert outcome.status == "unsupported"


@pytest.mark.parametrize("name", RUNTIMES)
def test_sequences_are_carried_or_unsupported(name):
    model = parse("g (float[3] x) => (seq(float[3]) y) { y = SequenceConstruct(x, x) }")
    outcome = open_backend(name).run(model, {"x": X})
    if name in ("onnxruntime", "tvm"):
        assert [item.tolist() for item in outcome.outputs[0]] == [X.tolist()] * 2
    else:
        assert outcome.status == "unsupported"


def test_onnxruntime_takes_maps():
    model = parse(
        "g (map(int64, float) x) => (float[1, 2] y)"
        "{ y = ai.onnx.ml.DictVectorizer <int64_vocabulary = [1, 2]> (x) }",
        imports='"ai.onnx.ml": 3',
    )
    runner = open_backend("onnxruntime")
    assert_outputs(runner.run(model, {"x": {2: X[2, ...]}}), [np.float32([[0, 3]])])
    assert runner.run(model, {"x": {}}).status == "unsupported"


@pytest.mark.parametrize("name", NAMES)
def test_unsupported_is_told_from_error(name):
    unknown = parse("g (float[3] x) => (float[3] y) { y = acme.Foo(x) }", imports='"acme": 1')
    assert open_backend(name).run(unknown, {"x": X}).status == "unsupported"
    clash = parse("g (float[3] x, float[2] z) => (float[3] y) { y = Add(x, z) }")
    assert open_backend(name).run(clash, {"x": X, "z": X[:2]}).status == "error"


@pytest.mark.parametrize("name", ["onnxruntime", "refonnx"])
def test_too_new_an_opset_is_unsupported(name):
    model = parse("g (float[3] x) => (float[3] y) { y = Neg(x) }", opset=99)
    assert open_backend(name).run(model, {"x": X}).status == "unsupported"


@pytest.mark.parametrize(
    "name, model, feeds, cause, log",
    [
        ("onnxruntime", DIV, {"x": np.int32([-(2**31)]), "z": np.int32([-1])}, "SIGFPE", ""),
        ("tvm", DIV, {"x": np.int32([1]), "z": np.int32([0])}, "SIGFPE", ""),
        (
            "tract",
            parse("g (float[3] x) => (float[2] y) <int64[2] p = {-1, 0}> { y = Pad(x, p) }"),
            {"x": X},
            "SIGABRT",
            "could not broadcast",
        ),
    ],
    ids=RUNTIMES[:3],
)
def test_real_crashes(name, model, feeds, cause, log):
    if cause == "SIGFPE" and os.uname().machine != "x86_64":
        pytest.skip("integer division traps only on x86")
    outcome = open_backend(name).run(model, feeds)
    assert outcome.status == "crash" and cause in outcome.message and log in outcome.log
    assert_outputs(open_backend(name).run(NEG, {"x": X}), [-X])


def test_a_real_timeout():
    endless = parse(
        """g (float[3] x) => (float[3] y) <int64 n = {9000000000000}, bool go = {1}> {
            y = Loop <body = b (int64 i, bool c, float[3] v) => (bool d, float[3] w) {
                d = Identity(c) w = Neg(v) }> (n, go, x) }"""
    )
    assert open_backend("onnxruntime", timeout=0.2).run(endless, {"x": X}).status == "timeout"
    assert_outputs(open_backend("onnxruntime").run(NEG, {"x": X}), [-X])


def test_the_optimisation_level_takes_effect():
    if version_of("onnxruntime") < (1, 23):
        pytest.skip("it cannot cast int4 yet")
    # Only the optimiser removes the Identity, for which there is no int4 kernel.
    model = parse("g (int4[3] x) => (float[3] y) { t = Identity(x) y = Cast <to = 1> (t) }")
    feeds = {"x": X.astype(ml_dtypes.int4)}
    assert open_backend("onnxruntime[optimization=none]").run(model, feeds).status == "unsupported"
    assert_outputs(open_backend("onnxruntime[optimization=basic]").run(model, feeds), [X])


@pytest.mark.parametrize(
    "spec, cause",
    [
        ("onnxruntime[optimisation=none]", "did you mean 'optimization'"),
        ("onnxruntime[optimization=basc]", "did you mean 'basic'"),
        ("onnxruntime[provider=Abacus]", "no provider 'Abacus', only .*CPUExecutionProvider"),
        ("onnxruntime[threads=many]", "takes int"),
        ("openvino[device=Abacus]", "no device 'Abacus'"),
        ("tvm[target=abacus]", "abacus"),
        ('tvm[target={"kind": "llvm", "mcpu": "abacus"}]', "abacus"),
        ("onnxruntime[session=1]", "takes dict"),
        ('onnxruntime[session={"enable_mem_patern": false}]', "no session setting"),
        ("onnxruntime[libraries=absent.so]", "absent.so"),
    ],
)
def test_bad_options_raise(spec, cause):
    with pytest.raises(RefOnnxError, match=cause):
        open_backend(spec)


@pytest.mark.parametrize(
    "others",
    [["tract", "openvino"], pytest.param(["tvm", "onnx.reference"], marks=pytest.mark.slow)],
)
def test_standalone_sources_run_without_refonnx_or_telemetry(others, tmp_path):
    specs = ["onnxruntime[optimization=none]", *others]
    sources = [open_backend(spec).standalone_source() for spec in specs]
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('telemetry was loaded')")
    script = """
import pickle, sys
sys.modules["refonnx"] = None
sources, model, x = pickle.load(sys.stdin.buffer)
for source in sources:
    exec(source, names := {})
    assert [y.tolist() for y in names["run"](model, {"x": x})] == [(-x).tolist()]
"""
    done = subprocess.run(
        [sys.executable, "-c", script],
        input=pickle.dumps((sources, NEG, X)),
        cwd=tmp_path,
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr.decode()
    assert sources[0].index("ORT_DISABLE_TELEMETRY") < sources[0].index("import onnxruntime")


def test_versions_name_the_package_to_install():
    assert list(open_backend("tvm").versions()) == ["apache-tvm", "onnx", "numpy"]


def test_the_reference_is_given_a_map_of_plain_strings():
    model = parse(
        "g (map(int64, string) x) => (string[1, 2] y)"
        "{ y = ai.onnx.ml.DictVectorizer <int64_vocabulary = [1, 2]> (x) }",
        imports='"ai.onnx.ml" : 1',
    )
    assert refonnx.diff(model, {"x": {1: "a", 2: "b"}}, "onnx.reference").actual[0].size == 2
