"""Whether cost is linear: the CPU time at ten times the size, over the time at the size.

python -m benchmarks.scaling [--only TEXT] [--scale X]

It exits with 1 if some ratio is over 15.
"""

import argparse
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx.parser
from onnx import ModelProto

import refonnx

MOST_RATIO = 15
RUN_SIZE = 5_000
HEADER = '<ir_version: 10, opset_import: ["" : 21, "f" : 1]>'
JUDGED_HEADER = '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]>'
NEGATE = '<domain: "f", opset_import: ["" : 21]> Negate (x) => (y) { y = Neg(x) }'

Case = tuple[ModelProto, dict[str, Any]]


def parse(nodes: str, size: int, output: str = "float[1]") -> ModelProto:
    constants = f"<int64 n = {{{size}}}, bool c = {{1}}>"
    graph = f"g (float[1] v0) => ({output} v{size}) {constants} {{ {nodes} }}"
    return onnx.parser.parse_model(f"{HEADER} {graph} {NEGATE}")


def chain(node: str, size: int, order: int = 1) -> ModelProto:
    nodes = [f"v{k + 1} = {node.replace('$', f'v{k}')}" for k in range(size)]
    return parse("\n".join(nodes[::order]), size)


def branches(size: int) -> ModelProto:
    branch = "b () => (float[1] t) { t = Neg($) }"
    return chain(f"If(c) <then_branch = {branch}, else_branch = {branch}>", size)


def scan_output(size: int) -> ModelProto:
    body = "b (int64 i, bool d) => (bool d, float[1] t) { t = Neg(v0) }"
    return parse(f"v{size} = Loop(n, c) <body = {body}>", size, "float[?, 1]")


def sequence(size: int) -> ModelProto:
    signature = "(int64 i, bool d, seq(float[1]) s) => (bool d, seq(float[1]) t)"
    loop = f"Loop(n, c, e) <body = b {signature} {{ t = SequenceInsert(s, v0) }}>"
    return parse(f"e = SequenceEmpty() v{size} = {loop}", size, "seq(float[1])")


MODELS: dict[str, Callable[[int], ModelProto]] = {
    "chain of nodes": lambda size: chain("Neg($)", size),
    "unsorted nodes": lambda size: chain("Neg($)", size, order=-1),
    "function calls": lambda size: chain("f.Negate($)", size),
    "sibling subgraphs": branches,
    "Loop, scan output": scan_output,
    "Loop, SequenceInsert": sequence,
}


def case(outputs: str, nodes: str, *shape: int) -> Case:
    """Each has an Erf, which the wrong backend gets wrong."""
    graph = f"g (float{list(shape)} x) => ({outputs}) {{ {nodes} }}"
    x = np.random.default_rng(0).uniform(0.5, 1, shape).astype(np.float32)
    return onnx.parser.parse_model(f"{JUDGED_HEADER} {graph}"), {"x": x}


def many_nodes(size: int) -> Case:
    nodes = " ".join(f"v{k + 1} = Tanh(v{k})" for k in range(size))
    return case("float[4] y", f"v0 = Exp(x) {nodes} y = Erf(v{size})", 4)


def fused_nodes(size: int) -> Case:
    """Its Erf is right alone, so the failure has to be searched for."""
    model, feeds = many_nodes(size)
    model.graph.node[-1].name = "fused"
    return model, feeds


def many_outputs(size: int) -> Case:
    outputs = ", ".join(f"float[4] y{k}" for k in range(size))
    nodes = " ".join(f"y{k} = Tanh(t)" for k in range(size))
    return case(f"{outputs}, float[4] y", f"t = Exp(x) {nodes} y = Erf(t)", 4)


def many_elements(size: int) -> Case:
    return case("float[?] y", "t = Exp(x) u = Tanh(t) y = Erf(u)", size)


def many_trips(size: int) -> Case:
    signature = "(int64 i, bool c, float[4] v) => (bool d, float[4] w, float[4] s)"
    body = f"b {signature} {{ d = Identity(c) w = Cos(v) s = Erf(w) }}"
    nodes = f'n = Constant <value_int = {size}> () z, y = Loop(n, "", x) <body = {body}>'
    return case("float[4] z, float[?, 4] y", nodes, 4)


def long_sequence(size: int) -> Case:
    return case("seq(float[1]) y", "t = Exp(x) u = Erf(t) y = SplitToSequence(u)", size)


def many_maps(size: int) -> Case:
    nodes = "t = Exp(x) u = Erf(t) y = ai.onnx.ml.ZipMap <classlabels_int64s = [0, 1, 2]> (u)"
    return case("seq(map(int64, float)) y", nodes, size, 3)


JUDGED: dict[str, tuple[Callable[[int], Case], int]] = {
    "nodes": (many_nodes, 200),
    "nodes, with a fusion": (fused_nodes, 200),
    "outputs": (many_outputs, 100),
    "elements": (many_elements, 200_000),
    "trips": (many_trips, 200),
    "sequence length": (long_sequence, 200),
    "rows of a ZipMap": (many_maps, 200),
}


def sound(model: ModelProto, feeds: dict[str, Any]) -> list[Any]:
    """One unit in the last place off, since an equal result needs no tolerance."""

    def nudged(value: Any) -> Any:
        if isinstance(value, list):
            return [nudged(item) for item in value]
        if isinstance(value, dict):
            return {key: float(nudged(np.float32(item))) for key, item in value.items()}
        return np.nextafter(value, np.float32(9))

    return nudged(list(refonnx.run(model, feeds, threads=1)))


def wrong(model: ModelProto, feeds: dict[str, Any]) -> list[Any]:
    graphs = [model.graph, *(a.g for node in model.graph.node for a in node.attribute)]
    for node in (node for graph in graphs for node in graph.node if node.op_type == "Erf"):
        if node.name != "fused" or any(x.op_type == "Tanh" for x in model.graph.node):
            node.op_type = "Sigmoid"
    return list(refonnx.run(model, feeds, threads=1))


def timed(act: Callable[[], Any]) -> tuple[float, Any]:
    started = time.process_time()
    result = act()
    return time.process_time() - started, result


def running(build: Callable[[int], ModelProto], size: int) -> dict[str, float]:
    model = build(size)
    return {"load and run": timed(lambda: refonnx.run(model, {"v0": [1.0]}, threads=1))[0]}


def judging(build: Callable[[int], Case], size: int) -> dict[str, float]:
    """A report's text is part of its cost, since some figures are measured only for that."""
    model, feeds = build(size)
    outputs, seconds = sound(model, feeds), {}
    seconds["diff, match"], passed = timed(lambda: str(refonnx.diff(model, feeds, sound)))
    seconds["compare"], compared = timed(lambda: str(refonnx.compare(model, feeds, outputs)))
    seconds["diff, mismatch"], report = timed(lambda: refonnx.diff(model, feeds, wrong))
    with tempfile.TemporaryDirectory() as folder:
        seconds["save"], _ = timed(lambda: report.save(folder))
    seconds["shrink"], small = timed(report.shrink)
    assert passed.startswith("match") and compared.startswith("match")
    assert small.verdict == "mismatch" and len(small.model.graph.node) <= 2
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", default="", help="the models whose name holds this")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    args = parser.parse_args()
    warnings.simplefilter("ignore", refonnx.ModelWarning)
    jobs: list[Any] = [(name, running, build, RUN_SIZE) for name, build in MODELS.items()]
    jobs += [(name, judging, *rest) for name, rest in JUDGED.items()]
    print(f"{'CPU seconds':38}{'size':>8}{'at it':>9}{'at 10 x':>9}{'ratio':>7}")
    worst = 0.0
    for name, measure, build, size in (job for job in jobs if args.only in job[0]):
        measure(build, 2)
        size = max(2, round(size * args.scale))
        small, large = measure(build, size), measure(build, 10 * size)
        for what in small:
            worst = max(worst, ratio := large[what] / small[what])
            figures = f"{size:8}{small[what]:9.3f}{large[what]:9.3f}{ratio:7.1f}"
            print(f"{name:22}{what:16}{figures}", flush=True)
    return int(worst > MOST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
