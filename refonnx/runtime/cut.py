"""The part of a graph that computes one of its values from others."""

from collections.abc import Sequence

from onnx import GraphProto

from refonnx.errors import ModelError, UnsupportedError
from refonnx.graph.walk import backward_slice, initializer_names, makers_of, reads
from refonnx.ops.core.define import TRAINING


def cut(graph: GraphProto, inputs: Sequence[str], output: str) -> GraphProto:
    """A subgraph from `inputs` to `output`. It reads initializers from `graph`, its outer scope."""
    makers, constants = makers_of(graph.node), initializer_names(graph)
    known = {*makers, *constants, *(value.name for value in graph.input)}
    known.update(name for node in graph.node for name in reads(node))
    for name in (*inputs, output):
        if not name or name not in known:
            raise ModelError(f"undefined name {name!r}, listed in xs, zs or y")
    makers = {name: index for name, index in makers.items() if name not in inputs}
    nodes, needed = backward_slice(graph.node[:], [output], makers)
    if free := needed.difference(makers, inputs, constants):
        raise ModelError(f"{output!r} depends on {min(free)!r}, which is in neither xs nor zs")
    part = GraphProto(name=output, node=nodes)
    for node in part.node:
        if (node.domain, node.op_type) == (TRAINING, "Gradient"):
            raise UnsupportedError("the gradient of a gradient is not implemented")
        node.output[:] = ["" if name in inputs else name for name in node.output]
    for name in inputs:
        part.input.add(name=name)
    part.output.add(name=output)
    return part
