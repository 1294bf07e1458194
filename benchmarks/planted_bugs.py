"""How many planted bugs are caught, named and shrunk, beside `allclose(1e-3, 1e-7)`.

    python -m benchmarks.planted_bugs [--seeds 5] [--only TEXT]

Each bug sits between random layers, on normally distributed inputs. A run counts only if the bug
changed the backend's result. The same graph without the bug shows the false alarms.
"""

import argparse
import time
from collections import Counter

import numpy as np
import onnx.parser
from onnx import numpy_helper

import refonnx
from benchmarks.bugs import BUGS
from refonnx.differential.comparison import FAULTS

SHAPE = (4, 6, 8)
WEIGHTS = {"w": (8, 8), "gain": (8,), "bias": (8,), "filters": (6, 6, 3), "channel": (6,)}
ANY_SHAPE = ["Tanh({})", "Sigmoid({})", "Relu({})", "Neg({})", "Softsign({})", "Softmax({})"]
ANY_SHAPE += ["Mul({}, factor)", "Add({}, factor)", "Elu({})"]
SAME_SHAPE = [
    *ANY_SHAPE,
    "MatMul({}, w)",
    "MatMul({}, w)",
    "Add({}, z)",
    "Mul({}, z)",
    "Add({}, bias)",
]
COLUMNS = ("runs", "caught", "named", "shrunk", "allclose")


def graph_around(bug, seed):
    """The bug's site, after three random layers and before three more."""
    rng = np.random.default_rng([seed, *bug.encode()])

    def layers(choices, names):
        steps = zip(rng.choice(choices, len(names) - 1), names, names[1:], strict=False)
        return " ".join(f"{made} = {layer.format(read)}" for layer, read, made in steps)

    before, after = (
        layers(SAME_SHAPE, ["x", "x1", "x2", "a"]),
        layers(ANY_SHAPE, ["s", "s1", "s2", "y"]),
    )
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 21]>
        planted (float{list(SHAPE)} x, float{list(SHAPE)} z) => (float[] y)
        {{ {before} b = Mul(z, gain) {BUGS[bug].site} {after} }}"""
    )
    read = {name for node in model.graph.node for name in node.input}
    for name, shape in (WEIGHTS | {"factor": ()}).items():
        weight = np.asarray(rng.standard_normal(shape), np.float32)
        model.graph.initializer.extend([numpy_helper.from_array(weight, name)] * (name in read))
    model.graph.output[0].CopyFrom(onnx.shape_inference.infer_shapes(model).graph.output[0])
    return model, {name: rng.standard_normal(SHAPE, np.float32) for name in ("x", "z")}


def allclose_objects(report):
    if report.actual is None:
        return True
    (actual,), (expected,) = report.actual, report.expected
    same_kind = (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    return not (same_kind and np.allclose(actual, expected, 1e-3, 1e-7, equal_nan=True))


def trial(bug, seed):
    """What happened on one graph, as counts."""
    model, feeds = graph_around(bug, seed)
    sound = refonnx.diff(model, feeds, "onnxruntime")
    report = refonnx.diff(model, feeds, "benchmarks.bugs:backend", options={"bug": bug})
    counts = Counter(
        graphs=1, alarms=sound.verdict in FAULTS, allclose_alarms=allclose_objects(sound)
    )
    if report.actual is not None and report.actual[0].tobytes() == sound.actual[0].tobytes():
        return counts
    counts.update(runs=1, caught=report.verdict in FAULTS, allclose=allclose_objects(report))
    if counts["caught"]:
        operators, small = BUGS[bug].operators.split(), report.shrink()
        # No node is to blame for a fusion.
        culprit = report.culprit and report.culprit.op_type
        named = culprit == (operators[0] if len(operators) == 1 else None)
        left = [node.op_type for node in small.model.graph.node]
        counts.update(named=named, shrunk=named and left == operators)
        counts.update(elements=sum(value.size for value in small.feeds.values()))
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", default="", help="the bugs whose name holds this text")
    args = parser.parse_args()
    started, total = time.perf_counter(), Counter()
    print(f"{'bug':40}" + "".join(f"{column:>9}" for column in COLUMNS))
    for bug in (bug for bug in BUGS if args.only in bug):
        trials = [trial(bug, seed) for seed in range(args.seeds)]
        counts = sum(trials, Counter())
        missed = [seed for seed, each in enumerate(trials) if each["runs"] > each["shrunk"]]
        row = "".join(f"{counts[column]:9}" for column in COLUMNS)
        print(f"{bug:40}{row}" + (f"  missed with seeds {missed}" if missed else ""), flush=True)
        total += counts
    runs = total["runs"] or 1
    print(f"{'all':40}{total['runs']:9}" + "".join(f"{total[c] / runs:9.1%}" for c in COLUMNS[1:]))
    print(f"\nThe bug changed nothing on {total['graphs'] - total['runs']} more graphs.")
    print(
        f"Shrunk feeds hold {total['elements'] / (total['caught'] or 1):.1f} elements on average."
    )
    print(
        f"False alarms on the {total['graphs']} graphs without their bug: "
        f"refonnx {total['alarms']}, allclose {total['allclose_alarms']}."
    )
    print(f"{time.perf_counter() - started:.0f} s")


if __name__ == "__main__":
    main()
