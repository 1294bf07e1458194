"""An order of nodes in which each value is made before it is read."""

from collections.abc import Container, Sequence
from graphlib import CycleError, TopologicalSorter

from onnx import NodeProto

from refonnx.errors import ModelError
from refonnx.graph.walk import node_label, reads
from refonnx.ops.core.context import tolerate


def in_order(nodes: Sequence[NodeProto], given: Container[str]) -> Sequence[NodeProto]:
    """The nodes, sorted if they were not. `given` holds the names that exist before them."""
    makers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in makers or name in given:
                raise ModelError(f"duplicate name: {name!r} is defined more than once")
            makers[name] = index
    waits_for: dict[int, list[int]] = {}
    for index, node in enumerate(nodes):
        waits_for[index] = []
        for name in reads(node):
            if name in makers:
                waits_for[index].append(makers[name])
            elif name not in given:
                raise ModelError(f"undefined name {name!r}, read by {node_label(node)}")
    if all(maker < index for index, earlier in waits_for.items() for maker in earlier):
        return nodes
    try:
        order = list(TopologicalSorter(waits_for).static_order())
    except CycleError as error:
        first = nodes[error.args[1][0]]
        raise ModelError(f"the graph has a cycle through {node_label(first)}") from None
    tolerate("the nodes are not in topological order")
    return [nodes[index] for index in order]
