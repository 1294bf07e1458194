"""How far a model's own functions expand, and the functions in operator schemas."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import FunctionProto, GraphProto, NodeProto, TypeProto, helper

from refonnx.errors import LimitError, ModelError, UnsupportedError
from refonnx.graph.walk import FunctionKey, all_nodes, callee
from refonnx.ops.core.registry import qualified_name
from refonnx.ops.core.signature import TypeKey
from refonnx.runtime.limits import MAX_EXPANDED_NODES, MAX_NESTING
from refonnx.values.dtypes import code_of

OpSchema: TypeAlias = Any  # onnx's stubs leave out the accessors of function bodies.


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


def has_function_body(schema: OpSchema) -> bool:
    return bool(schema.all_function_opset_versions)


def schema_function(
    schema: OpSchema, node: NodeProto, opset: int, types: Sequence[TypeProto]
) -> FunctionProto:
    """The function that defines `node`, its attribute defaults included."""
    usable = [version for version in schema.all_function_opset_versions if version <= opset]
    version = max(usable, default=min(schema.all_function_opset_versions))
    if version in schema.function_opset_versions:
        body = schema.get_function_with_opset_version(version)
    else:
        body = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), [t.SerializeToString() for t in types]
        )
    function = FunctionProto.FromString(body)
    if not function.output:
        raise UnsupportedError(f"the schema of {schema.name} gives no function body for this node")
    for name, attribute in schema.attributes.items():
        if attribute.default_value.type:
            function.attribute_proto.append(attribute.default_value)
            function.attribute_proto[-1].name = name
    return function


def type_proto(key: TypeKey) -> TypeProto:
    if isinstance(key, np.dtype):
        return helper.make_tensor_type_proto(code_of(key), None)
    if isinstance(key, tuple):
        return helper.make_sequence_type_proto(type_proto(key[1]))
    return TypeProto()
