"""What `precision` keeps and how long it takes; and what `diff_models` costs.

    python -m benchmarks.conversions [precision] [cost] [growth] [--seed 0] [--tokens 32]

flan-t5-small's encoder comes from `python -m benchmarks.exports flan-t5-small-encoder`.
"""

import argparse
import time

import numpy as np
import onnx
import onnx.parser

import refonnx
from benchmarks import planting
from benchmarks.exports import FOLDER
from benchmarks.minilm_fault import feeds_for, model_in
from benchmarks.precisions import in_float
from benchmarks.thresholds import distance


def timed(act, *arguments, repeats=1):
    """The result, and the least CPU time."""
    times = []
    for _ in range(repeats):
        started = time.process_time()
        result = act(*arguments)
        times.append(time.process_time() - started)
    return result, min(times)


def precision(args):
    t5 = FOLDER / "flan-t5-small-encoder"
    minilm = model_in("float32", args.tokens, args.seed), feeds_for(args.tokens, args.seed)
    cases = [
        (
            "flan-t5-small encoder",
            "float16",
            onnx.load(f"{t5}.onnx"),
            dict(np.load(f"{t5}.inputs.npz")),
        ),
        ("MiniLM", "float16", *minilm),
        ("MiniLM", "bfloat16", *minilm),
    ]
    print("| model | to | nothing kept | kept | oracle | onnxruntime | CPU s |")
    print("| --- | --- | --: | --: | --: | --: | --: |")
    for name, to, model, feeds in cases:
        found, seconds = timed(refonnx.precision, model, feeds, to)
        peer = "no kernels"
        if to == "float16":
            peer = f"{distance(*(planting.sound(x, feeds) for x in (found.model, model))).rms:.2%}"
        errors = f"{found.outputs[0].plain:.2%} | {len(found.keep)} | {found.error:.2%} | {peer}"
        print(f"| {name} | {to} | {errors} | {seconds:.0f} |", flush=True)


def cost(args):
    """One run of the two is `refonnx.run` on each, or a run of two sessions that are warm."""
    model, feeds = model_in("float32", args.tokens, args.seed), feeds_for(args.tokens, args.seed)
    print("| MiniLM against | verdict | CPU s | runs of the two | warm runs |")
    print("| --- | --- | --: | --: | --: |")
    for dtype in ("int8-dynamic", "int8", "float16"):
        pair = model, model_in(dtype, args.tokens, args.seed)
        cold = sum(timed(refonnx.run, x, feeds, repeats=3)[1] for x in pair)
        warm = sum(timed(refonnx.Session(x).run, feeds, repeats=5)[1] for x in pair)
        report, seconds = timed(refonnx.diff_models, *pair, feeds, repeats=2)
        ratios = f"{seconds / cold:.0f} | {seconds / warm:.0f}"
        print(f"| {dtype} | {report.verdict} | {seconds:.1f} | {ratios} |", flush=True)


def chain(count, odd="Tanh"):
    steps = [f"t{k + 1} = {('Add(t%d, x)', 'Tanh(t%d)')[k % 2] % k}" for k in range(count - 2)]
    text = f"t0 = Neg(x) {' '.join(steps)} y = {odd}(t{count - 2})"
    header = '<ir_version: 10, opset_import: ["": 21]>'
    return onnx.parser.parse_model(f"{header} g (float[64] x) => (float[64] y) {{ {text} }}")


def growth(args):
    feeds = {"x": np.random.default_rng(args.seed).standard_normal(64, np.float32)}
    others = {
        "a wrong last node": lambda count: chain(count, "Sin"),
        "in float16": lambda count: in_float(chain(count), "float16"),
    }
    print("| the second model has | verdict | 500 nodes | 5,000 | ratio |")
    print("| --- | --- | --: | --: | --: |")
    for name, other in others.items():
        refonnx.diff_models(chain(10), other(10), feeds)  # Imports are no part of it.
        (_, small), (report, large) = (
            timed(refonnx.diff_models, chain(count), other(count), feeds) for count in (500, 5000)
        )
        print(f"| {name} | {report.verdict} | {small:.2f} | {large:.1f} | {large / small:.1f} |")


def main():
    jobs = {job.__name__: job for job in (precision, cost, growth)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(jobs))
    parser.add_argument("--seed", type=int, default=0, help="chooses the text")
    parser.add_argument("--tokens", type=int, default=32)
    args = parser.parse_args()
    for name in args.jobs or jobs:
        jobs[name](args)


if __name__ == "__main__":
    main()
