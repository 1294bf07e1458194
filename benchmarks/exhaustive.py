"""Check each unary float32 kernel on all 2^32 inputs, and print its worst error.

    python -m benchmarks.exhaustive [--step N] [Exp Gelu ...]

The truth is float64, from the C library by way of exhaustive.c, since numpy takes hours. On a
sample and at the worst input it must agree with the float64 path. REFONNX_CPU_LEVEL picks a level.
"""

import argparse
import ctypes
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx.parser

import refonnx
from refonnx.native import cpu_level

PLAIN = "Exp Log Tanh Sigmoid Erf Gelu Softplus Sqrt Sin Cos Asin Acos Atan Mish Swish Elu Selu"
NODES = {name: f"{name} (x)" for name in PLAIN.split()} | {
    "GeluTanh": 'Gelu <approximate = "tanh"> (x)',
    "Celu": "Celu <alpha = 0.75> (x)",
    "QuickGelu": "com.microsoft.QuickGelu (x)",
    "BiasGelu": "com.microsoft.BiasGelu (x, bias)",
    "FastGelu": "com.microsoft.FastGelu (x, bias)",
}
NAMES = list(NODES)
BIAS = np.float32(1 / 3)  # as in exhaustive.c
PROMISE = 0.501  # ULP
AGREEMENT = 1e-5  # ULP, between the C library and the float64 path
BATCH = 1 << 16
SPECIAL = np.array([0, -0.0, 1, -1, np.inf, -np.inf, np.nan], np.float32)


def build_checker(folder):
    source, target = Path(__file__).with_suffix(".c"), Path(folder, "checker.so")
    flags = ["-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fPIC"]
    flags += ["-mavx2"] * (cpu_level() != "baseline")
    compiler = os.environ.get("CC", "cc").split()
    subprocess.run([*compiler, *flags, "-shared", source, "-o", target, "-lm"], check=True)
    return ctypes.CDLL(str(target))


def call(function, *arrays):
    result = np.empty(arrays[0].size)
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (result, *arrays)]
    function(*pointers, ctypes.c_int64(result.size))
    return result


def batches(step):
    """Every `step`th bit pattern. The last batch wraps round, so all have one size."""
    offsets = np.arange(BATCH, dtype=np.uint32) * np.uint32(step)
    yield np.resize(SPECIAL, BATCH)
    for start in range(0, 1 << 32, BATCH * step):
        yield (offsets + np.uint32(start)).view(np.float32)


def worst_error(checker, name, step):
    """The largest error in ULPs, and an input that has it."""
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 24, "com.microsoft" : 1]>'
        f"g (float[n] x, float[n] bias) => (float[n] y) {{ y = {NODES[name]} }}"
    )
    session, meaning = refonnx.Session(model, threads=1), checker[name]
    worst, where, bias = -1.0, SPECIAL[0], np.full(BATCH, BIAS)
    for x in batches(step):
        (traced,) = session.trace({"x": x, "bias": bias})
        if traced.implementation != "C":
            sys.exit(f"{name} did not run in C")
        errors = call(checker.distances, traced.outputs[0].astype(np.float64), call(meaning, x))
        if errors[index := errors.argmax()] > worst:
            worst, where = errors[index], x[index]

    moderate = np.linspace(-110, 110, 20001, dtype=np.float32)
    x = np.concatenate([[where], SPECIAL, moderate, list(batches(65537))[1]])
    (wide,) = refonnx.run(
        model, {"x": x, "bias": np.full_like(x, BIAS)}, kernels=False, precision="float64"
    )
    if (gaps := call(checker.distances, call(meaning, x), wide)).max() > AGREEMENT:
        sys.exit(f"{name}: the C library and the float64 path differ at {x[gaps.argmax()]!r}")
    return worst, where


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}")
    parser.add_argument("--step", type=int, default=1, help="take every STEPth bit pattern")
    arguments = parser.parse_args()
    if not 0 < arguments.step < 1 << 32 or not set(arguments.names) <= set(NAMES):
        parser.error("the step must be from 1 to 2^32 - 1, and each name one of those in --help")
    print(f"CPU level {cpu_level()}, step {arguments.step}")
    kept = True
    with tempfile.TemporaryDirectory() as folder, np.errstate(all="ignore"):
        checker = build_checker(folder)
        for name in arguments.names or NAMES:
            worst, where = worst_error(checker, name, arguments.step)
            print(f"{name:9} {worst:.6f} ULP at {where!s}", flush=True)
            kept &= worst <= (0.5 if name == "Sqrt" else PROMISE)
    return 0 if kept else 1


if __name__ == "__main__":
    sys.exit(main())
