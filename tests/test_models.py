"""Published models, against onnxruntime."""

import json

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import refonnx
from refonnx.cli.main import main
from tests.support import assert_same, run_onnxruntime

pytestmark = pytest.mark.models

MINILM = "Xenova/all-MiniLM-L6-v2"


def tokens(length=24):
    ids = np.random.default_rng(0).integers(1000, 20000, (2, length))
    mask = (np.arange(length) < [[length], [length // 2]]).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def assert_close(actual, expected, share):
    """Within `share` of the largest output."""
    assert_same(actual, expected, atol=share * np.abs(expected).max())


@pytest.mark.parametrize("kernels", [True, False])
def test_minilm(kernels):
    path = hf_hub_download(MINILM, "onnx/model.onnx")
    (actual,) = refonnx.run(path, tokens(), kernels=kernels)
    assert_close(actual, run_onnxruntime(path, tokens())[0], 1e-5)


def test_quantized_minilm():
    path = hf_hub_download(MINILM, "onnx/model_quantized.onnx")
    (actual,) = refonnx.run(path, tokens(8))
    assert_close(actual, run_onnxruntime(path, tokens(8))[0], 1e-5)


def test_minilm_from_the_command(tmp_path, capsys):
    path, saved = hf_hub_download(MINILM, "onnx/model.onnx"), tmp_path / "out.npy"
    np.savez(tmp_path / "in.npz", **tokens(128))
    arguments = ["-i", str(tmp_path / "in.npz"), "--save", str(saved), "--profile", "--json"]
    assert main(["run", path, *arguments]) == 0
    profile = json.loads(capsys.readouterr().out)["profile"]
    in_c = {row["operator"] for row in profile if row["implementation"] == "C"}
    assert {"Add", "Erf", "Softmax", "ReduceMean"} <= in_c
    assert_close(np.load(saved), run_onnxruntime(path, tokens(128))[0], 1e-5)
    assert main(["run", path]) == 0


def test_piper_voice():
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    path = hf_hub_download("rhasspy/piper-voices", voice)
    phonemes = np.int64([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]])
    no_noise = np.float32([0, 1, 0])
    feeds = {"input": phonemes, "input_lengths": np.int64([15]), "scales": no_noise}
    assert_close(refonnx.run(path, feeds)[0], run_onnxruntime(path, feeds)[0], 1e-4)
