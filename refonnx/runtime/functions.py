"""Function bodies, as graphs: a model's own, and those in operator schemas."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TypeProto, helper

from refonnx.errors import LimitError, ModelError, UnsupportedError
from refonnx.ops.core.registry import canonical_domain, qualified_name
from refonnx.ops.core.signature import TypeKey
from refonnx.runtime.limits import MAX_EXPANDED_NODES, MAX_NESTING
from refonnx.runtime.order import subgraphs
from refonnx.values.dtypes import code_of

FunctionKey: TypeAlias = tuple[str, str, str]  # domain, name, overload
OpSchema: TypeAlias = Any  # onnx's stubs leave out the accessors of function bodies.


def callee(node: NodeProto) -> FunctionKey:
    return canonical_domain(node.domain), node.op_type, node.overload


def operator_of(node: NodeProto) -> str:
    return qualified_name(canonical_domain(node.domain), node.op_type)


def nodes_of(model: ModelProto) -> Iterator[NodeProto]:
    """At any depth, with the body of a model's own function in place of the calls to it."""
    functions, pending = index_functions(model.functions), [model.graph.node]
    seen = set()
    while pending:
        for node in all_nodes(pending.pop()):
            if (key := callee(node)) not in functions:
                yield node
            elif key not in seen:
                seen.add(key)
                pending.append(functions[key].node)


def index_functions(functions: Iterable[FunctionProto]) -> dict[FunctionKey, FunctionProto]:
    index: dict[FunctionKey, FunctionProto] = {}
    for function in functions:
        key = canonical_domain(function.domain), function.name, function.overload
        if index.setdefault(key, function) != function:
            raise ModelError(f"duplicate function: {qualified_name(*key[:2])} is defined twice")
    return index


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and those of their subgraphs at any depth."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def check_expansion(graph: GraphProto, functions: dict[FunctionKey, FunctionProto]) -> None:
    """Refuse recursion and exponential growth by counting, before anything is expanded."""
    sizes: dict[FunctionKey, int] = {}

    def called_by(nodes: Iterable[NodeProto], stack: tuple[FunctionKey, ...]) -> int:
        return sum(size(key, stack) for key in map(callee, all_nodes(nodes)) if key in functions)

    def size(key: FunctionKey, stack: tuple[FunctionKey, ...]) -> int:
        if key in stack:
            raise ModelError(f"function {qualified_name(*key[:2])} is recursive")
        if len(stack) >= MAX_NESTING:
            raise LimitError(f"function calls are nested deeper than the limit of {MAX_NESTING}")
        if key not in sizes:
            nodes = functions[key].node
            sizes[key] = sum(1 for _ in all_nodes(nodes)) + called_by(nodes, (*stack, key))
        return sizes[key]

    if (total := called_by(graph.node, ())) > MAX_EXPANDED_NODES:
        raise LimitError(
            f"functions expand to {total:,} nodes, over the limit of {MAX_EXPANDED_NODES:,}"
        )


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


def has_function_body(schema: OpSchema) -> bool:
    return bool(schema.all_function_opset_versions)


def schema_function(
    schema: OpSchema, node: NodeProto, opset: int, types: Sequence[TypeKey]
) -> FunctionProto:
    """The function that defines `node`, its attribute defaults included."""
    usable = [version for version in schema.all_function_opset_versions if version <= opset]
    version = max(usable, default=min(schema.all_function_opset_versions))
    if version in schema.function_opset_versions:
        body = schema.get_function_with_opset_version(version)
    else:
        body = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), [_type_proto(t).SerializeToString() for t in types]
        )
    function = FunctionProto.FromString(body)
    if not function.output:
        raise UnsupportedError(f"the schema of {schema.name} gives no function body for this node")
    for name, attribute in schema.attributes.items():
        if attribute.default_value.type:
            function.attribute_proto.append(attribute.default_value)
            function.attribute_proto[-1].name = name
    return function


def _type_proto(key: TypeKey) -> TypeProto:
    if isinstance(key, np.dtype):
        return helper.make_tensor_type_proto(code_of(key), None)
    if isinstance(key, tuple):
        return helper.make_sequence_type_proto(_type_proto(key[1]))
    return TypeProto()
