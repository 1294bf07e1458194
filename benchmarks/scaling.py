"""Whether cost is linear: the time at 50,000 nodes or trips, over the time at 5,000.

python benchmarks/scaling.py
"""

import time
import warnings
from collections.abc import Callable

import onnx.parser
from onnx import ModelProto

import refonnx

SIZES = (5_000, 50_000)
HEADER = '<ir_version: 10, opset_import: ["" : 21, "f" : 1]>'
NEGATE = '<domain: "f", opset_import: ["" : 21]> Negate (x) => (y) { y = Neg(x) }'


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


def cpu_seconds(model: ModelProto) -> tuple[float, float]:
    started = time.process_time()
    session = refonnx.Session(model, threads=1)
    loaded = time.process_time()
    session.run({"v0": [1.0]})
    return loaded - started, time.process_time() - loaded


def main() -> None:
    warnings.simplefilter("ignore", refonnx.ModelWarning)
    print(f"{'CPU seconds':22}{'load 5k':>10}{'50k':>8}{'run 5k':>10}{'50k':>8}{'ratio':>8}")
    for name, build in MODELS.items():
        cpu_seconds(build(1))
        small, large = (cpu_seconds(build(size)) for size in SIZES)
        times = f"{small[0]:10.3f}{large[0]:8.3f}{small[1]:10.3f}{large[1]:8.3f}"
        print(f"{name:22}{times}{sum(large) / sum(small):8.1f}")


if __name__ == "__main__":
    main()
