"""How often a sound backend is called wrong: refonnx's verdict beside allclose, on onnxruntime.

python benchmarks/false_alarms.py [--graphs 2000] [--seed 0]
"""

import argparse
from collections import Counter
from itertools import count

import numpy as np

import refonnx
from refonnx.strategies.grow import generate
from refonnx.strategies.options import Options

# Operators in which the campaigns have found no wrong value from onnxruntime's float kernels.
OPERATORS = """Abs Acos Add ArgMax ArgMin Asin Atan Cast Ceil Clip Concat Conv Cos Cosh CumSum Div
Elu Erf Exp Flatten Floor Gather Gelu Gemm GlobalAveragePool Greater HardSigmoid HardSwish
InstanceNormalization LayerNormalization LeakyRelu Less Log LogSoftmax MatMul Max Mean Min Mul Neg
Pow PRelu Reciprocal ReduceL1 ReduceL2 ReduceMean ReduceSum Relu Reshape Round Selu Sigmoid Sin Sinh
Slice Softmax Softplus Split Sqrt Sub Sum Tanh Transpose Trilu Where""".split()  # noqa: SIM905


def allclose_objects(report: refonnx.Report) -> bool:
    with np.errstate(all="ignore"):
        return not all(
            np.shape(ours) == np.shape(theirs)
            and np.allclose(theirs, ours, rtol=1e-3, atol=1e-7, equal_nan=True)
            for ours, theirs in zip(report.expected, report.actual or (), strict=True)
            if ours.dtype.kind in "fiub"
        )


def measure(dtype: str, graphs: int, first_seed: int) -> Counter[str]:
    """Verdicts on the first `graphs` models that onnxruntime runs; it refuses the others."""
    options = Options(OPERATORS, [dtype], opset=21, min_nodes=2)
    tally: Counter[str] = Counter()
    seeds = count(first_seed)
    while tally["ran"] < graphs:
        seed = next(seeds)
        report = refonnx.diff(*generate(options, seed), backend="onnxruntime")
        if report.actual is None:
            tally["refused"] += 1
            continue
        tally.update(["ran", report.verdict, *["allclose"] * allclose_objects(report)])
        if report.verdict == "mismatch":
            print(f"{dtype}, seed {seed}: {report.shrink()}\n")
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    tallies = {dtype: measure(dtype, args.graphs, args.seed) for dtype in ("float32", "float16")}
    columns = ("ran", "match", "inconclusive", "mismatch", "allclose", "refused")
    print(f"{'':8}" + "".join(f"{column:>14}" for column in columns))
    for dtype, tally in tallies.items():
        print(f"{dtype:8}" + "".join(f"{tally[column]:14}" for column in columns))


if __name__ == "__main__":
    main()
