"""The part of a graph that computes one of its values from others."""

from collections.abc import Sequence

from onnx import GraphProto

from refonnx.errors import ModelError, UnsupportedError
from refonnx.ops.core.define import TRAINING
from refonnx.runtime.order import reads


def cut(graph: GraphProto, inputs: Sequence[str], output: str) -> GraphProto:
    """A subgraph from `inputs` to `output`. It reads initializers from `graph`, its outer scope."""
    makers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    constants = {t.name for t in graph.initializer}
    constants.update(t.values.name for t in graph.sparse_initializer)
    known = {*makers, *constants, *(value.name for value in graph.input)}
    known.update(name for node in graph.node for name in reads(node))
    for name in (*inputs, output):
        if not name or name not in known:
            raise ModelError(f"undefined name {name!r}, listed in xs, zs or y")
    needed: set[int] = set()
    seen, pending = {"", *inputs, *constants}, [output]
    while pending:
        if (name := pending.pop()) in seen:
            continue
        if name not in makers:
            raise ModelError(f"{output!r} depends on {name!r}, which is in neither xs nor zs")
        seen.add(name)
        needed.add(makers[name])
        pending += reads(graph.node[makers[name]])
    part = GraphProto(name=output, node=[graph.node[index] for index in sorted(needed)])
    for node in part.node:
        if (node.domain, node.op_type) == (TRAINING, "Gradient"):
            raise UnsupportedError("the gradient of a gradient is not implemented")
        node.output[:] = ["" if name in inputs else name for name in node.output]
    for name in inputs:
        part.input.add(name=name)
    part.output.add(name=output)
    return part
