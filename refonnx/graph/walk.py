"""What a graph holds and what its nodes read, through subgraphs and functions."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto

from refonnx.errors import ModelError
from refonnx.ops import load_operators
from refonnx.ops.core.registry import BUILT_IN, canonical_domain, find, qualified_name

FunctionKey: TypeAlias = tuple[str, str, str]  # domain, name, overload
Functions: TypeAlias = Mapping[FunctionKey, FunctionProto]


def operator_of(node: NodeProto) -> str:
    return qualified_name(canonical_domain(node.domain), node.op_type)


def node_label(node: NodeProto) -> str:
    """How to find a node: by its name, or failing that by what it makes."""
    if node.name:
        return f"node {node.name!r}"
    return f"the node that makes {next(filter(None, node.output), '')!r}"


def module_of(node: NodeProto) -> str:
    """The PyTorch module that a node came from, if its exporter says so."""
    for entry in node.metadata_props:
        # Such as ": Net/layers.0: torch.nn.Linear/linear: aten.linear.default".
        if entry.key == "namespace" and (modules := str(entry.value).split("/")[:-1]):
            path, _, kind = modules[-1].partition(": ")
            return f"{path} ({kind.rpartition('.')[2]})".strip() if kind else path
    return ""


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    return (a.g for a in node.attribute if a.type == AttributeProto.GRAPH)


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and those of their subgraphs at any depth."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def all_subgraphs(nodes: Iterable[NodeProto]) -> list[GraphProto]:
    return [graph for node in all_nodes(nodes) for graph in subgraphs(node)]


def stored_nodes(model: ModelProto) -> Iterator[NodeProto]:
    """Every node in the file, those of functions that nothing calls included."""
    return all_nodes([*model.graph.node, *(node for f in model.functions for node in f.node)])


def stored_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every tensor in the file: initializers and attributes at any depth, sparse ones in parts."""
    attributes = [attribute for node in stored_nodes(model) for attribute in node.attribute]
    attributes += [default for function in model.functions for default in function.attribute_proto]
    sparse = [a.sparse_tensor for a in attributes if a.HasField("sparse_tensor")]
    for graph in (model.graph, *(a.g for a in attributes if a.HasField("g"))):
        yield from graph.initializer
        sparse += graph.sparse_initializer
    for attribute in attributes:
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
    yield from (part for tensor in sparse for part in (tensor.values, tensor.indices))


def external_tensors(model: ModelProto) -> list[TensorProto]:
    return [t for t in stored_tensors(model) if t.data_location == TensorProto.EXTERNAL]


def callee(node: NodeProto) -> FunctionKey:
    return canonical_domain(node.domain), node.op_type, node.overload


def index_functions(functions: Iterable[FunctionProto]) -> dict[FunctionKey, FunctionProto]:
    index: dict[FunctionKey, FunctionProto] = {}
    for function in functions:
        key = canonical_domain(function.domain), function.name, function.overload
        if index.setdefault(key, function) != function:
            raise ModelError(f"duplicate function: {qualified_name(*key[:2])} is defined twice")
    return index


def through_functions(
    nodes: Iterable[NodeProto], functions: Functions
) -> Iterator[tuple[NodeProto, FunctionProto | None]]:
    """The nodes at any depth and those of what they call, once, each with its function."""
    pending: list[FunctionProto | None] = [None]
    seen = set()
    while pending:
        holder = pending.pop()
        for node in all_nodes(nodes if holder is None else holder.node):
            yield node, holder
            if (key := callee(node)) in functions and key not in seen:
                seen.add(key)
                pending.append(functions[key])


def nodes_of(model: ModelProto) -> Iterator[NodeProto]:
    """At any depth, with the body of a model's own function in place of the calls to it."""
    functions = index_functions(model.functions)
    reached = through_functions(model.graph.node, functions)
    return (node for node, _ in reached if callee(node) not in functions)


def initializer_names(graph: GraphProto) -> set[str]:
    return {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}


def reads(node: NodeProto) -> list[str]:
    """The node's inputs, and what its subgraphs take from outside."""
    names = list(node.input)
    for graph in subgraphs(node):
        names += free_names(graph)
    return names


def free_names(graph: GraphProto) -> list[str]:
    """The names that a graph reads but does not define."""
    local = {"", *(value.name for value in graph.input), *initializer_names(graph)}
    local.update(name for node in graph.node for name in node.output)
    read = [name for node in graph.node for name in reads(node)]
    read += [value.name for value in graph.output]
    return [name for name in dict.fromkeys(read) if name not in local]


def makers_of(nodes: Iterable[NodeProto]) -> dict[str, int]:
    """Each name that the nodes make, in order, with the position of its node."""
    return {name: index for index, node in enumerate(nodes) for name in node.output if name}


def backward_slice(
    nodes: Sequence[NodeProto], wanted: Iterable[str], makers: Mapping[str, int] | None = None
) -> tuple[list[NodeProto], set[str]]:
    """The nodes that `wanted` depend on, in their order, and all the names that are needed.

    Given `makers`, it stops at any other name, and takes time in proportion to what it finds.
    """
    makers = makers_of(nodes) if makers is None else makers
    found, needed, pending = set(), set(), list(wanted)
    while pending:
        needed.add(name := pending.pop())
        if name in makers and makers[name] not in found:
            found.add(makers[name])
            pending += filter(None, reads(nodes[makers[name]]))
    return [nodes[index] for index in sorted(found)], needed


def _is_settled(domain: str, name: str) -> bool:
    """By its operands: the operator draws no random numbers, and reads no graph around it."""
    load_operators()
    operator = find([BUILT_IN], domain, name, sys.maxsize, 1)[0]
    return not operator or operator.parameters.supplied.isdisjoint(("rng", "differentiated"))


def foldable(
    nodes: Iterable[NodeProto], constants: Iterable[str], functions: Functions, *, shapes: bool
) -> set[str]:
    """The values that a compiler knows before the model runs. With `shapes` it knows all sizes."""
    known = {"", *constants}
    for node in nodes:
        inside = (_is_settled(*callee(x)[:2]) for x, _ in through_functions([node], functions))
        measures = shapes and operator_of(node) in ("Shape", "Size")
        if measures or (known.issuperset(reads(node)) and all(inside)):
            known.update(node.output)
    return known
