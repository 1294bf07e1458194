"""The smallest error that `compare` calls a mismatch, by operator, type and size, in Markdown.

    python -m benchmarks.smallest_error [--only TEXT] [--type float16] [--seed 0]

The exact result is multiplied by 1 + e (gain) or by 1 + e * N(0, 1) (noise), and rounded to its
type. The table gives the least e that is caught, to within 10%, beside onnxruntime's own relative
RMS error. Its bfloat16 is its float32 result, rounded. Integers are taken from their zero point.
The search runs from a thousandth of onnxruntime's error up to 1.
"""

import argparse
from functools import partial

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper

import refonnx
from benchmarks.architectures import conv
from benchmarks.layers import attention, layer_norm, matmul
from benchmarks.networks import build
from benchmarks.planting import sound
from benchmarks.precisions import CODES, FLOATS, retype

SIZES = (16, 128, 1024, 16384, 131072)
ZERO = np.uint8(128)


def lstm(g, width):
    weights = (g.normal(1, 4 * width, width, std=width**-0.5) for _ in "wr")
    return g.LSTM(g.image(16, 2, width), *weights, hidden_size=width)


def quantised_matmul(g, k):
    a = g.input("a", lambda rng: rng.integers(1, 256, (16, k), np.uint8))
    b = g.rng.integers(-63, 64, (k, 64), np.int8)
    # The results then have a standard deviation of 30 steps.
    return g.QLinearMatMul(a, 1.0, ZERO, b, 1.0, np.int8(0), 90 * k**0.5, ZERO)


# The size is the length of a sum, but for Exp, where it is the number of elements.
OPERATORS = {
    "Exp": (lambda g, k: g.Exp(g.image(k)), (16, 1024, 131072)),
    "MatMul": (matmul, SIZES),
    "Conv": (lambda g, k: conv(g, g.image(1, k // 9, 8, 8), k // 9, 16), (27, 576, 4608, 18432)),
    "ReduceSum": (lambda g, k: g.ReduceSum(g.image(16, k), [-1]), SIZES),
    "Softmax": (lambda g, k: g.Softmax(g.image(4, k)), SIZES),
    "LayerNormalization": (layer_norm, SIZES[:4]),
    "Attention": (attention, (16, 128, 1024, 4096)),
    "LSTM": (lstm, (16, 128, 512)),
    "QLinearMatMul": (quantised_matmul, SIZES),
}


def exact_result(model, feeds, dtype):
    """In float64, before any rounding."""
    if dtype == "int8":
        _, _, b, _, _, scale, _ = map(numpy_helper.to_array, model.graph.initializer)
        return (feeds["a"] - float(ZERO)) @ b / float(scale)
    wide = ModelProto()
    wide.CopyFrom(model)
    feeds = {name: x.astype(float) for name, x in feeds.items()}
    return refonnx.run(retype(wide, CODES[dtype], TensorProto.DOUBLE), feeds)[0]


def smallest(is_caught, low, high=1.0):
    while high / low > 1.1:
        middle = (low * high) ** 0.5
        low, high = (low, middle) if is_caught(middle) else (middle, high)
    return high if high < 1 or is_caught(1) else np.inf


def measure(operator, dtype, size, seed):
    """onnxruntime's error, and the least gain and noise that are caught."""
    architecture = OPERATORS[operator][0]
    is_integer = dtype == "int8"
    model, feeds = build(lambda g: architecture(g, size), "float32" if is_integer else dtype, seed)
    exact = exact_result(model, feeds, dtype)

    def is_caught(direction, error):
        y = exact * (1 + error * direction)
        y = (
            np.clip(y.round() + ZERO, 0, 255).astype(np.uint8)
            if is_integer
            else y.astype(FLOATS[dtype])
        )
        return refonnx.compare(model, feeds, [y]).verdict == "mismatch"

    theirs = sound(model, feeds)[0].astype(float) - ZERO * is_integer
    own = np.linalg.norm(theirs - exact) / np.linalg.norm(exact)
    noise = np.random.default_rng([seed, 1]).standard_normal(exact.shape)
    return own, *(smallest(partial(is_caught, each), own / 1000) for each in (1, noise))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="an operator, or text that their names hold")
    parser.add_argument("--type", choices=(*FLOATS, "int8"))
    parser.add_argument("--size", type=int, help="in place of the usual ones")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(
        "| operator | type | size | onnxruntime's error | gain | noise | larger / onnxruntime's |"
    )
    print("| --- | --- |" + " --: |" * 5)
    for name in [args.only] if args.only in OPERATORS else [n for n in OPERATORS if args.only in n]:
        for dtype in ["int8"] if name.startswith("Q") else FLOATS:
            for size in [args.size] if args.size else OPERATORS[name][1]:
                if args.type in (None, dtype):
                    own, gain, noise = measure(name, dtype, size, args.seed)
                    errors = " | ".join(f"{error:.1e}" for error in (own, gain, noise))
                    ratio = max(gain, noise) / own
                    print(f"| {name} | {dtype} | {size:,} | {errors} | {ratio:,.1f} |", flush=True)


if __name__ == "__main__":
    main()
