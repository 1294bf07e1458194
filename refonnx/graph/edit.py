"""Changes to nodes and graphs as protobuf."""

from collections.abc import Iterable, Mapping, Sequence

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from refonnx.graph.walk import all_nodes, backward_slice


def copy_of(node: NodeProto) -> NodeProto:
    copy = NodeProto()
    copy.CopyFrom(node)
    return copy


def renamed(nodes: Sequence[NodeProto], names: Mapping[str, str]) -> tuple[NodeProto, ...]:
    """Copies that read other names, in their subgraphs too."""
    copies = tuple(map(copy_of, nodes))
    for node in all_nodes(copies):
        node.input[:] = [names.get(name, name) for name in node.input]
    return copies


def prune(graph: GraphProto) -> None:
    """Remove what no output depends on."""
    nodes, needed = backward_slice([*map(copy_of, graph.node)], (x.name for x in graph.output))
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)
    for tensor in [tensor for tensor in graph.initializer if tensor.name not in needed]:
        graph.initializer.remove(tensor)


def instantiate(function: FunctionProto, attributes: Iterable[AttributeProto]) -> GraphProto:
    """The body for one call, with its attribute references resolved."""
    given = {attribute.name: attribute for attribute in (*function.attribute_proto, *attributes)}
    graph = GraphProto(name=function.name, node=function.node)
    for name in function.input:
        graph.input.add(name=name)
    for name in function.output:
        graph.output.add(name=name)
    for node in list(all_nodes(graph.node)):
        for attribute in [a for a in node.attribute if a.ref_attr_name]:
            name = attribute.name
            if attribute.ref_attr_name in given:
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            else:
                node.attribute.remove(attribute)  # The operator's own default then applies.
    return graph
