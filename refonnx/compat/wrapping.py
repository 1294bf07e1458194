"""Sessions for the stand-ins, and models around the nodes, graphs and functions that they run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, helper

from refonnx.graph.walk import all_nodes, free_names
from refonnx.ops.core.context import Run
from refonnx.ops.core.registry import canonical_domain
from refonnx.runtime.execute import Hook
from refonnx.runtime.load import ModelSource
from refonnx.runtime.plan import Graph
from refonnx.runtime.scope import Compiler
from refonnx.runtime.session import Session
from refonnx.runtime.validate import newest_opset
from refonnx.values.dtypes import Array


class PartSession(Session):
    """For a model made around a node, a graph or a function, which need not declare shapes."""

    def _new_run(self, hook: Hook | None = None) -> Run:
        run = super()._new_run(hook)
        tolerate = run.tolerate
        run.tolerate = lambda x: None if x.endswith("declares no shape") else tolerate(x)
        return run


class SessionWithWeights(Session):
    """`replaced` holds arrays that take the place of the initializers of those names."""

    def __init__(self, model: ModelSource, replaced: Mapping[str, Array], **options: Any) -> None:
        self._replaced = replaced
        super().__init__(model, **options)

    def _compile(self, model: ModelProto, compiler: Compiler) -> Graph:
        return super()._compile(model, replace(compiler, replaced=self._replaced))


class LenientSession(SessionWithWeights):
    """It holds nothing to the types and shapes that the model declares."""

    def _compile(self, model: ModelProto, compiler: Compiler) -> Graph:
        return super()._compile(model, replace(compiler, lenient=True))


def graph_around(node: NodeProto) -> GraphProto:
    graph = GraphProto(name=node.name or node.op_type, node=[node])
    for name in filter(None, node.output):
        graph.output.add(name=name)
    return graph


def newest_opsets(nodes: Iterable[NodeProto]) -> dict[str, int]:
    """For the default domain and those that `nodes` use. Outside the standard, 1."""
    domains = {"", *(canonical_domain(node.domain) for node in all_nodes(nodes))}
    return {domain: newest_opset(domain) for domain in sorted(domains)}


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
