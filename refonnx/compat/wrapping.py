"""Models around the things that other interfaces run on their own: nodes, graphs, functions."""

from collections.abc import Iterable, Mapping, Sequence

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, defs, helper

from refonnx.graph.walk import all_nodes, free_names
from refonnx.ops.core.context import Run
from refonnx.ops.core.define import KNOWN_OPSETS
from refonnx.ops.core.registry import canonical_domain
from refonnx.runtime.execute import Hook
from refonnx.runtime.session import Session


class PartSession(Session):
    """For a model made around a node, a graph or a function, which need not declare shapes."""

    def _new_run(self, hook: Hook | None = None) -> Run:
        run = super()._new_run(hook)
        tolerate = run.tolerate
        run.tolerate = lambda x: None if x.endswith("declares no shape") else tolerate(x)
        return run


def graph_around(node: NodeProto) -> GraphProto:
    graph = GraphProto(name=node.name or node.op_type, node=[node])
    for name in filter(None, node.output):
        graph.output.add(name=name)
    return graph


def newest_opsets(nodes: Iterable[NodeProto]) -> dict[str, int]:
    """For the default domain and those that `nodes` use. Outside the standard, 1."""
    installed = defs.C.schema_version_map()
    domains = {"", *(canonical_domain(node.domain) for node in all_nodes(nodes))}
    return {
        domain: min(KNOWN_OPSETS.get(domain, 1), installed.get(domain, (1, 1))[1])
        for domain in sorted(domains)
    }


def model_around(
    graph: GraphProto, opsets: Mapping[str, int], functions: Sequence[FunctionProto] = ()
) -> ModelProto:
    """What the graph reads but does not define becomes an input of any type."""
    versions = newest_opsets(graph.node) | {canonical_domain(d): v for d, v in opsets.items()}
    imports = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    model = helper.make_model(graph, opset_imports=imports, functions=functions)
    for name in free_names(graph):
        model.graph.input.add(name=name)
    return model
