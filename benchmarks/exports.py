"""Published PyTorch models as ONNX files with their inputs, kept in a cache folder.

    python -m benchmarks.exports [--folder FOLDER] [--only TEXT]

Exporting needs torch and transformers. Reading what was exported does not.
"""

import argparse
import os
from pathlib import Path

import numpy as np

FOLDER = Path(os.environ.get("REFONNX_BENCHMARK_MODELS", Path.home() / ".cache/refonnx/models"))
TEXT = (
    "A compiler turns a trained network into a program for one machine. It joins neighbouring "
    "operations, changes the order of long sums, picks a layout for every tensor and reuses the "
    "memory of values that are no longer needed. Each of these steps is meant to leave the result "
    "as it was, apart from rounding. When the numbers on a phone differ from those on a server, "
    "somebody has to decide whether the difference is harmless or whether one of the steps is "
    "wrong. That is hard, because a deep network in half precision moves by several percent for "
    "innocent reasons, while a real fault may touch only one row of one matrix in one layer of "
    "twelve, and still change the answer that a customer sees on the next morning."
)


def _tokens(name):
    from transformers import AutoTokenizer

    encoded = AutoTokenizer.from_pretrained(name)(TEXT, truncation=True, max_length=128)
    return {key: np.int64([encoded[key]]) for key in ("input_ids", "attention_mask")}


def whisper_encoder():
    from transformers import WhisperFeatureExtractor, WhisperModel

    name, seconds = "openai/whisper-tiny", np.arange(30 * 16000) / 16000
    tone = np.sin(2 * np.pi * 220 * (seconds + np.sin(seconds))) * np.sin(3 * seconds) ** 2
    sound = 0.3 * tone + 0.02 * np.random.default_rng(0).standard_normal(len(seconds))
    features = WhisperFeatureExtractor.from_pretrained(name)(sound, sampling_rate=16000)
    encoder = WhisperModel.from_pretrained(name, attn_implementation="eager").encoder
    return encoder.float(), {"input_features": np.float32(features["input_features"])}, {}


def distilgpt2():
    from transformers import AutoModelForCausalLM

    name = "distilbert/distilgpt2"
    model = AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager")
    return model.float(), _tokens(name), {"use_cache": False}


def flan_t5_encoder():
    """In float16, its layer norms and feed-forward layers overflow."""
    from transformers import T5EncoderModel

    name = "google/flan-t5-small"
    model = T5EncoderModel.from_pretrained(name, attn_implementation="eager")
    return model.float(), _tokens(name), {}


MODELS = {
    "whisper-tiny-encoder": whisper_encoder,
    "distilgpt2": distilgpt2,
    "flan-t5-small-encoder": flan_t5_encoder,
    "flan-t5-small-encoder-float16": flan_t5_encoder,
}


def _export(name, path):
    import onnx
    import torch

    network, feeds, fixed = MODELS[name]()

    class FirstOutput(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, *values):
            return self.network(**dict(zip(feeds, values, strict=True)), **fixed)[0]

    values = tuple(map(torch.from_numpy, feeds.values()))
    names = {"input_names": list(feeds), "output_names": ["output"]}
    with torch.no_grad():
        torch.onnx.export(FirstOutput().eval(), values, path, **names, dynamo=False)
    if name.endswith("float16"):
        from benchmarks.precisions import in_float

        onnx.save(in_float(onnx.load(path), "float16"), path)
    np.savez(path.with_suffix(".inputs.npz"), **feeds)


def exported(name, folder=FOLDER):
    """The model's path and its feeds."""
    path = folder / f"{name}.onnx"
    if not path.with_suffix(".inputs.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        _export(name, path)
    return path, dict(np.load(path.with_suffix(".inputs.npz")))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, default=FOLDER)
    parser.add_argument("--only", default="", help="the models whose name holds this text")
    args = parser.parse_args()
    for name in (name for name in MODELS if args.only in name):
        print(exported(name, args.folder)[0], flush=True)


if __name__ == "__main__":
    main()
