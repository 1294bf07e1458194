"""A small model as nodes and edges, for drawing."""

from dataclasses import dataclass

from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper

from refonnx.graph.build import tensor_info
from refonnx.graph.walk import backward_slice, makers_of, operator_of, reads
from refonnx.values.text import as_str

MOST_NODES = 12
MOST_EDGES = 24  # into one node, and out of the graph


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

    def __post_init__(self) -> None:
        if not all(0 <= edge.source < edge.target < len(self.nodes) for edge in self.edges):
            raise ValueError("has an edge that does not lead from one of its nodes to a later one")


def diagram_of(model: ModelProto, culprit: NodeProto | None = None) -> Diagram:
    """Of a larger graph, only the nodes that lead up to the culprit, or to the end."""
    graph, everything = model.graph, list(model.graph.node)
    last = everything.index(culprit) if culprit in everything else len(everything) - 1
    shown = everything
    if len(everything) > MOST_NODES:
        before = backward_slice(everything[:last], reads(everything[last]))[0]
        shown = [*before, everything[last]][-MOST_NODES:]
    nodes: list[Vertex] = []
    edges: list[Edge] = []
    made_by: dict[str, int] = {}
    sources = _sources(graph)

    def add(vertex: Vertex, read: list[str]) -> None:
        for name in read:
            if name not in made_by:
                made_by[name] = len(nodes)
                nodes.append(sources.get(name, Vertex("input", as_str(name))))
        edges.extend(Edge(made_by[name], len(nodes), as_str(name)) for name in read)
        nodes.append(vertex)

    known = {*sources, *makers_of(everything)}
    for node in shown:
        role = "culprit" if node == culprit else "operator"
        read = [name for name in dict.fromkeys(reads(node)) if name in known][:MOST_EDGES]
        add(Vertex(role, operator_of(node), as_str(node.name)), read)
        made_by |= dict.fromkeys(node.output, len(nodes) - 1)
    for output in [x for x in graph.output if x.name in made_by or shown is everything][
        :MOST_EDGES
    ]:
        add(Vertex("output", as_str(output.name), _type(output)), [output.name])
    return Diagram(tuple(nodes), tuple(edges), len(everything) - len(shown))


def _sources(graph: GraphProto) -> dict[str, Vertex]:
    sources = {x.name: Vertex("input", as_str(x.name), _type(x)) for x in graph.input}
    for tensor in graph.initializer:
        sources[tensor.name] = Vertex("constant", as_str(tensor.name), _type(tensor_info(tensor)))
    return sources


def _type(info: ValueInfoProto) -> str:
    if not info.type.HasField("tensor_type"):
        return (info.type.WhichOneof("value") or "").removesuffix("_type")
    tensor = info.type.tensor_type
    if not tensor.elem_type:
        return ""
    dims = [
        str(dim.dim_value) if dim.HasField("dim_value") else as_str(dim.dim_param) or "?"
        for dim in tensor.shape.dim
    ]
    name = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name.replace("object", "string")
    return f"{name}[{', '.join(dims)}]" if tensor.HasField("shape") else name
