"""A small model as nodes and edges, for drawing."""

from dataclasses import dataclass

from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper

from refonnx.runtime.functions import all_nodes, operator_of

MOST_NODES = 12


@dataclass(frozen=True, slots=True)
class Vertex:
    role: str  # input, constant, operator, culprit or output
    label: str
    detail: str = ""  # a value's type, or a node's name


@dataclass(frozen=True, slots=True)
class Edge:
    source: int  # positions among the nodes; the source comes first
    target: int
    label: str = ""


@dataclass(frozen=True, slots=True)
class Diagram:
    nodes: tuple[Vertex, ...] = ()
    edges: tuple[Edge, ...] = ()
    omitted: int = 0  # operators


def diagram_of(model: ModelProto, culprit: NodeProto | None = None) -> Diagram:
    """Of a larger graph, only the nodes that lead up to the culprit, or to the end."""
    graph, everything = model.graph, list(model.graph.node)
    last = everything.index(culprit) if culprit in everything else len(everything) - 1
    shown = everything if len(everything) <= MOST_NODES else _leading_to(everything, last)
    nodes: list[Vertex] = []
    edges: list[Edge] = []
    made_by: dict[str, int] = {}
    sources = _sources(graph)

    def add(node: Vertex, reads: list[str]) -> None:
        for name in reads:
            if name not in made_by:
                made_by[name] = len(nodes)
                nodes.append(sources.get(name, Vertex("input", _text(name))))
        edges.extend(Edge(made_by[name], len(nodes), _text(name)) for name in reads)
        nodes.append(node)

    known = {*sources, *(name for node in everything for name in node.output)}
    for node in shown:
        role = "culprit" if node == culprit else "operator"
        add(
            Vertex(role, operator_of(node), _text(node.name)),
            [x for x in _reads(node) if x in known],
        )
        made_by |= dict.fromkeys(node.output, len(nodes) - 1)
    for output in graph.output:
        if output.name in made_by or shown is everything:
            add(Vertex("output", _text(output.name), _type(output)), [output.name])
    return Diagram(tuple(nodes), tuple(edges), len(everything) - len(shown))


def _reads(node: NodeProto) -> list[str]:
    """With what its subgraphs read."""
    return list(dict.fromkeys(name for inner in all_nodes([node]) for name in inner.input if name))


def _leading_to(nodes: list[NodeProto], last: int) -> list[NodeProto]:
    kept, wanted = [nodes[last]], set(_reads(nodes[last]))
    for node in reversed(nodes[:last]):
        if len(kept) < MOST_NODES and wanted.intersection(node.output):
            kept.append(node)
            wanted.update(_reads(node))
    return kept[::-1]


def _sources(graph: GraphProto) -> dict[str, Vertex]:
    sources = {x.name: Vertex("input", _text(x.name), _type(x)) for x in graph.input}
    for tensor in graph.initializer:
        info = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        sources[tensor.name] = Vertex("constant", _text(tensor.name), _type(info))
    return sources


def _type(info: ValueInfoProto) -> str:
    if not info.type.HasField("tensor_type"):
        return (info.type.WhichOneof("value") or "").removesuffix("_type")
    tensor = info.type.tensor_type
    if not tensor.elem_type:
        return ""
    dims = [
        str(dim.dim_value) if dim.HasField("dim_value") else _text(dim.dim_param) or "?"
        for dim in tensor.shape.dim
    ]
    name = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name.replace("object", "string")
    return f"{name}[{', '.join(dims)}]" if tensor.HasField("shape") else name


def _text(name: str | bytes) -> str:
    """Protobuf gives bytes for a name that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")
