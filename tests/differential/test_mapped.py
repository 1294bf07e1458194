"""Models too large for one message. The limit is lowered, so that a small one stands for them."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import refonnx
from refonnx.backends.mapped import handed_over
from refonnx.runtime import load
from tests.support import parse, run_onnxruntime

RNG = np.random.default_rng(3)
FEEDS = {"x": RNG.standard_normal((2, 128), np.float32)}
WEIGHTS = {name: RNG.standard_normal((128, 128), np.float32) / 11 for name in ("v", "w")}


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(load, "LARGEST_FILLED", 100_000)
    model = parse("""g (float[2,128] x) => (float[2,128] y) {
        a = MatMul(x, v)  b = Tanh(a)  y = MatMul(b, w) }""")
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in WEIGHTS.items())
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize("backend", ["onnxruntime", "onnx.reference"])
def test_named_backends_get_a_verdict(path, backend):
    report = refonnx.diff(path, FEEDS, backend)
    assert report.verdict == "match", report
    assert report.model.ByteSize() < 1000
    assert sorted(x.name for x in path.parent.iterdir()) == ["m.data", "m.onnx"]


def test_a_runtime_that_needs_the_data_beside_the_model_gets_a_copy(path):
    model = load.self_contained(path)
    with handed_over(model, ["scratch_folder"]) as places:
        onnx.save(model, copy := f"{places['scratch_folder']}/model.onnx")
        assert model.ByteSize() < 1000
        np.testing.assert_array_equal(run_onnxruntime(copy, FEEDS), run_onnxruntime(path, FEEDS))


def test_a_function_gets_the_weights_and_a_part_only_its_own(path, tmp_path):
    given = []

    def backend(model, feeds):
        weights = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
        given.append(weights)
        return [y * np.float32(1.1 if "w" in weights else 1) for y in run_onnxruntime(model, feeds)]

    report = refonnx.diff(path, FEEDS, backend)
    assert list(report.culprit.output) == ["y"]
    assert [list(weights) for weights in given] == [["v", "w"], ["v"], [], ["w"]]
    np.testing.assert_array_equal(given[-1]["w"], WEIGHTS["w"])
    saved = onnx.load(report.save(tmp_path / "bug") / "model.onnx")
    np.testing.assert_array_equal(numpy_helper.to_array(*saved.graph.initializer), WEIGHTS["w"])
    assert len(report.shrink().model.graph.node) == 1


def test_dumps_and_second_models(path):
    a = FEEDS["x"] @ WEIGHTS["v"]
    assert refonnx.compare(path, FEEDS, {"a": a, "b": np.sin(a)}).culprit.op_type == "Tanh"
    assert refonnx.diff_models(path, onnx.load(path), FEEDS).verdict == "match"


def test_weights_are_widened_as_they_are_read(path):
    (y,) = refonnx.run(load.self_contained(path), FEEDS, precision="float64")
    v, w = map(np.float64, WEIGHTS.values())
    np.testing.assert_allclose(y, np.tanh(FEEDS["x"] @ v) @ w, rtol=0, atol=1e-13)


def test_a_model_cannot_name_a_file_by_its_full_path(path):
    (other := path.with_name("other.data")).write_bytes(path.with_name("m.data").read_bytes())
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = str(other)
    with pytest.raises(refonnx.ModelError, match="load the model by its path"):
        refonnx.diff(model, FEEDS, run_onnxruntime)
