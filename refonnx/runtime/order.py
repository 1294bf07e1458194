"""Which names a node reads, and an order of nodes in which each is made before it is read."""

from collections.abc import Container, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from onnx import AttributeProto, GraphProto, NodeProto

from refonnx.errors import ModelError
from refonnx.ops.core.context import tolerate
from refonnx.runtime.execute import node_label


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    return (a.g for a in node.attribute if a.type == AttributeProto.GRAPH)


def reads(node: NodeProto) -> list[str]:
    """The node's inputs, and what its subgraphs take from outside."""
    names = list(node.input)
    for graph in subgraphs(node):
        names += free_names(graph)
    return names


def free_names(graph: GraphProto) -> list[str]:
    """The names that a graph reads but does not define."""
    local = {"", *(value.name for value in graph.input), *(t.name for t in graph.initializer)}
    local.update(tensor.values.name for tensor in graph.sparse_initializer)
    local.update(name for node in graph.node for name in node.output)
    read = [name for node in graph.node for name in reads(node)]
    read += [value.name for value in graph.output]
    return [name for name in dict.fromkeys(read) if name not in local]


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
