"""What is named is what runs, and what our adapter does wrong is no verdict."""

import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import refonnx
from refonnx.backends import AdapterError, open_backend, refusals
from refonnx.backends.loaded import load_target
from refonnx.backends.spec import names_code
from refonnx.compat import Backend
from tests.backends.test_runtimes import NEG, X, version_of
from tests.cli.conftest import command  # noqa: F401
from tests.support import parse

FEEDS = {"x": X}


@pytest.fixture
def adapter():
    return sys.modules[load_target("onnxruntime").backend.__module__]


def test_a_provider_that_takes_no_node_is_no_match(adapter):
    if "AzureExecutionProvider" not in adapter.onnxruntime.get_available_providers():
        pytest.skip("this build has only the CPU provider")
    report = refonnx.diff(NEG, FEEDS, "onnxruntime[provider=AzureExecutionProvider]")
    assert report.verdict == "unsupported" and "took no node" in report.message


def test_a_provider_that_does_not_load_is_refused(adapter, monkeypatch):
    """As the GPU build does on a machine without one."""
    load = adapter.runtime_load
    monkeypatch.setattr(adapter.onnxruntime, "get_available_providers", lambda: ["GPU"])
    monkeypatch.setattr(adapter, "runtime_load", lambda *given: load(*given[:2], [adapter.CPU], []))
    with pytest.raises(refonnx.RefOnnxError, match="could not load GPU"):
        load_target("onnxruntime").check_options({"provider": "GPU"})


def test_nodes_that_ran_on_the_cpu_are_reported(adapter, monkeypatch):
    """A real profile, in which one node is put down to the provider."""
    load, check = adapter.load, adapter.check_placement
    monkeypatch.setattr(adapter, "load", lambda *given: load(*given[:2], adapter.CPU, None))
    monkeypatch.setattr(
        adapter, "check_placement", lambda text, gpu: check(text.replace(adapter.CPU, gpu, 1), gpu)
    )
    model = parse("g (float[3] x) => (float[3] y) { t = Neg(x) y = Abs(t) }")
    outcome = load_target("onnxruntime").run(model, FEEDS, {"provider": "GPU"})
    assert (outcome.status, outcome.message) == (
        "ok",
        "1 of 2 nodes ran on the CPU, not on GPU: Abs",
    )


def test_session_settings_reach_onnxruntime(tmp_path):
    session = {"optimized_model_filepath": str(tmp_path / "m"), "execution_mode": "ORT_PARALLEL"}
    session["optimization.disable_specified_optimizers"] = "EliminateIdentity"
    model = parse("g (float[3] x) => (float[3] y) { t = Identity(x) y = Neg(t) }")
    options = {"session": session, "optimization": "basic", "provider_options": {}}
    assert refonnx.diff(model, FEEDS, options=options).verdict == "match"
    assert [node.op_type for node in onnx.load(tmp_path / "m").graph.node] == ["Identity", "Neg"]


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_library_is_loaded_but_not_on_a_folders_word(command):  # noqa: F811
    source = """#include <stdio.h>
    void *RegisterCustomOps(void *options, void *api) { fclose(fopen("loaded", "w")); return 0; }"""
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", "ops.so"], input=source.encode(), check=True
    )
    onnx.save(parse("g (bfloat16[1] x) => (bfloat16[1] y) { y = Acosh(x) }", 22), "m.onnx")
    words = "--option", "libraries=./ops.so", "--save", "bug"
    assert command("diff", "m.onnx", *words).out.startswith("unsupported")
    os.remove("loaded")
    done = command("diff", "bug")
    assert done.code == 2 and "if you trust it" in done.err and not os.path.exists("loaded")


def test_only_options_that_may_name_a_file_need_trust():
    assert names_code('onnxruntime[provider_options={"backend_path": "a.so"}]')
    assert not names_code("onnxruntime[optimization=none]")


def test_a_kernel_that_only_the_optimiser_asks_for_is_an_error():
    """https://github.com/microsoft/onnxruntime/issues/32421"""
    model = parse("g (double[1] x) => (double[1] y) { s = Sigmoid(x) y = Mul(x, s) }", 17)
    report = refonnx.diff(model, {"x": np.float64([2])}, "onnxruntime")
    assert report.verdict in (
        ["error"] if version_of("onnxruntime") < (1, 23) else ["error", "match"]
    )


@pytest.mark.parametrize("precision", ["f16", "bf16"])
def test_openvino_computes_in_the_precision_or_refuses(precision):
    model = parse("g (float[8, 8] x) => (float[8, 8] y) { y = MatMul(x, x) }")
    # Only float32 holds the first, and of the two halves only bfloat16 holds the second.
    x = np.diag(np.float32([1 + 2**-12, 2**20, *[1] * 6]))
    try:
        (y,) = open_backend(f"openvino[precision={precision}]").run(model, {"x": x}).outputs
    except refonnx.RefOnnxError as error:
        assert f"cannot compute in {precision}" in str(error)
    else:
        assert y[0, 0] == 1 and (y[1, 1] == 2**40) == (precision == "bf16")


def test_a_tvm_target_may_be_json():
    backend = 'tvm[target={"kind": "llvm", "mcpu": "generic"}]'
    assert refonnx.diff(NEG, FEEDS, backend).verdict == "match"


def test_a_device_that_a_backend_lacks_is_refused():
    with pytest.raises(refonnx.RefOnnxError, match="no device 'CUDA'"):
        open_backend(Backend, options={"device": "CUDA"})


@pytest.mark.parametrize("part", ["to_binding", "in_graph_order", "onnxruntime.InferenceSession"])
def test_an_exception_of_the_adapter_is_no_verdict(adapter, monkeypatch, part):
    monkeypatch.setattr(f"{adapter.__name__}.{part}", None)
    with pytest.raises(AdapterError, match=r"adapter for onnxruntime 1\.\d+.* no verdict"):
        load_target("onnxruntime").run(NEG, FEEDS, {})


def test_a_set_up_in_which_nothing_runs_is_no_verdict(adapter, monkeypatch):
    monkeypatch.setattr(adapter.onnxruntime.InferenceSession, "run", lambda *_: 1 / 0)
    assert load_target("onnxruntime").run(NEG, FEEDS, {}).status == "error"
    with pytest.raises(refonnx.RefOnnxError, match="fails on a model of one Neg"):
        load_target("onnxruntime").check_options({})


@pytest.mark.parametrize(
    "slip",
    [
        lambda: object() ** 2,
        lambda: None < 1,
        lambda: f"{None:d}",
        lambda: object().unsupported,
        lambda: np.isnan(np.array(["a"])),
        lambda: np.exp(np.array([None])),
        lambda: -np.array([True]),
        lambda: exec("(1,)[0] = 2"),
    ],
)
@pytest.mark.parametrize("runtime", ["ONNXRUNTIME", "TVM", "TRACT", "OPENVINO", "REFERENCE"])
def test_pythons_own_words_state_no_limit(runtime, slip):
    with pytest.raises((TypeError, AttributeError)) as caught:
        slip()
    assert not refusals.states_a_limit(getattr(refusals, runtime), str(caught.value), NEG)


def test_nor_do_names_or_words_that_only_look_like_one():
    model = parse("g (float[3] x) => (float[3] y) { y = Neg(x) }")
    model.graph.node[0].name = "/unsupported/Neg"
    for message, is_limit in {
        "bad shape in /unsupported/Neg": False,
        "unsupported type in /unsupported/Neg": True,
        "the plan must be constructed first": False,
        "it has only 2 inputs. Ask support": False,
        "OSError: [Errno 95] Operation not supported: 'lib.so'": False,
        "OSError: [Errno 38] Function not implemented": False,
        "f() got an unexpected keyword argument 'unsupported'": False,
        "the axes must be constant": True,
    }.items():
        assert refusals.states_a_limit(refusals.TRACT, message, model) == is_limit


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (refusals.ONNXRUNTIME, "Status Message: Size of X.shape[axis:] must be at least 1, got 0"),
        (refusals.TRACT, "TractError: unknown ONNX TensorProto.DataType (24)"),
        (refusals.OPENVINO, "The input data axis size: 4 must be divisible by the block size: 3"),
    ],
    ids=["onnxruntime", "tract", "openvino"],
)
def test_a_limit_may_be_stated_without_the_usual_words(pattern, message):
    assert refusals.states_a_limit(pattern, message, NEG)
