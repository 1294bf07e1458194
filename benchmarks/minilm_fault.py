"""Whether a fusion fault in one layer of MiniLM is caught, and at the right region.

    python -m benchmarks.minilm_fault [--only LAYER] [--type float16] [--seed 0] [--tokens 32]

The fault is a wrong attention scale, which needs the whole pattern from one MatMul to the next. It
is sized to move the float32 output by 2%. The other types get the same wrong scale. A part that is
replayed keeps the fault only if it keeps the name of that layer's Div node or of its result.
"""

import argparse
import re

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

import refonnx
from benchmarks import planting
from benchmarks.bugs.kernels import gain
from benchmarks.bugs.rewrites import attention
from benchmarks.exports import TEXT
from benchmarks.locating import blamed, is_located
from benchmarks.precisions import static_int8
from benchmarks.thresholds import distance
from benchmarks.workloads import minilm

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TYPES = ("float32", "float16", "int8-dynamic", "int8")
MOVED = 0.02


def fault(layer, factor):
    def is_in_layer(site):
        names = site.faulty.name, site.faulty.output[0]
        return any(f"/layer.{layer}/" in name for name in names)

    return planting.Bug(attention(1), "", gain(factor), when=is_in_layer)


def backend(model, feeds, *, layer, factor):
    return planting.faulty(model, feeds, fault(layer, factor))


def feeds_for(tokens, seed):
    """A stretch of English, as far as the vocabulary has its words whole."""
    with open(hf_hub_download(REPOSITORY, "vocab.txt"), encoding="utf-8") as lines:
        vocabulary = {line.rstrip("\n"): index for index, line in enumerate(lines)}
    words = [vocabulary[word] for word in re.findall(r"\w+|\S", TEXT.lower()) if word in vocabulary]
    stretch = np.resize(np.roll(words, -17 * seed), tokens - 2)
    ids = np.int64([[vocabulary["[CLS]"], *stretch, vocabulary["[SEP]"]]])
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def model_in(dtype, tokens, seed):
    if dtype == "int8-dynamic":
        return onnx.load(hf_hub_download(REPOSITORY, "onnx/model_quantized.onnx"))
    model = minilm(half=dtype == "float16").model
    if dtype == "int8":  # A scale for each channel needs opset 13.
        for node in (node for node in model.graph.node if node.op_type == "Softmax"):
            node.attribute[0].i = -1  # The same axis, which the converter then leaves alone.
        model = onnx.version_converter.convert_version(model, 13)
        calibration = [feeds_for(tokens, seed + other) for other in (1, 2, 3)]
        # As is usual for BERT, whose outliers make a quantised product useless.
        return static_int8(model, calibration, OpTypesToExcludeOutputQuantization=["MatMul"])
    return model


def factor_for(layer, model, feeds, right):
    """The output moves almost in proportion to the scale's error, so a few corrections do."""
    error = 0.1
    for _ in range(3):
        error *= MOVED / distance(backend(model, feeds, layer=layer, factor=1 + error), right).rms
    return 1 + float(error)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", type=int, choices=range(6), help="one layer")
    parser.add_argument("--type", choices=TYPES)
    parser.add_argument("--seed", type=int, default=0, help="chooses the text")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--show", action="store_true", help="print every report")
    args = parser.parse_args()
    feeds, model = feeds_for(args.tokens, args.seed), minilm().model
    right = planting.sound(model, feeds)
    layers = range(6) if args.only is None else [args.only]
    factors = {layer: factor_for(layer, model, feeds, right) for layer in layers}
    print("| type | layer | scale | output moved | verdict | nodes blamed | located |")
    print("| --- | --: | --: | --: | --- | --: | --- |")
    for dtype in [args.type] if args.type else TYPES:
        model = model_in(dtype, args.tokens, args.seed)
        sound = refonnx.diff(model, feeds, "onnxruntime")
        print(f"| {dtype} | none | | | {sound.verdict} | | |", flush=True)
        for layer, factor in factors.items():
            options = {"layer": layer, "factor": factor}
            report = refonnx.diff(model, feeds, "benchmarks.minilm_fault:backend", options=options)
            located = is_located(report, planting.sites(model, fault(layer, factor)))
            print(
                f"| {dtype} | {layer} | {factor:.3f} "
                f"| {distance(report.actual, sound.actual).rms:.1%} | {report.verdict} "
                f"| {len(blamed(report))} | {'yes' if located else 'NO'} |",
                flush=True,
            )
            if args.show:
                print(report, "\n")


if __name__ == "__main__":
    main()
