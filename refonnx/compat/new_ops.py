"""The classes that `onnx.reference` takes as `new_ops`, as operators of one session."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TypeProto, helper

from refonnx.errors import ExecutionError, UnsupportedError
from refonnx.ops.core.registry import Registry, canonical_domain, op
from refonnx.ops.core.schemas import signature_of
from refonnx.ops.core.signature import type_key
from refonnx.runtime.execute import Body
from refonnx.runtime.functions import has_function_body, schema_function, type_proto
from refonnx.values.dtypes import Value, code_of


class OwnError(ExecutionError):
    """Its cause came from a caller's class, and is for the caller to see as it is."""


def _derives_from(kind: Any, base: str) -> bool:
    """By name, since refonnx does not import `onnx.reference`."""
    return any(each.__name__ == base for each in getattr(kind, "__mro__", ()))


def registry_of(
    classes: Sequence[Any], opsets: Mapping[str, int], evaluator: Callable[..., Any]
) -> Registry:
    """`evaluator` runs their subgraphs, and the functions that they are expanded to."""
    by_name: dict[tuple[str, str], Any] = {}
    for kind in classes:
        if not hasattr(kind, "op_domain"):
            raise AttributeError(f"{kind!r}, in new_ops, has no attribute 'op_domain'")
        if not _derives_from(kind, "OpRun"):
            raise TypeError(f"{kind!r}, in new_ops, is not derived from OpRun")
        by_name.setdefault((kind.op_domain, kind.__name__), kind)
    settings = {"opsets": opsets, "new_ops": by_name, "evaluator_cls": evaluator, "verbose": 0}
    registry = Registry()
    for (domain, name), kind in by_name.items():
        expands = _derives_from(kind, "OpRunExpand")
        others = [each for each in by_name.values() if each is not kind]
        function = _expanded(evaluator, others) if expands else _instantiated(kind, settings)
        op(name, domain=domain, registry=registry)(function)
    return registry


def _instantiated(kind: Any, settings: dict[str, Any]) -> Callable[..., Any]:
    made: dict[int, tuple[NodeProto, Any]] = {}  # Holding the node keeps its id its own.

    def run(*operands: Value, node_proto: NodeProto, **attributes: Any) -> tuple[Value, ...]:
        # The class gets arrays that it may write to, and None for each omitted input.
        given = [x.copy() if isinstance(x, np.ndarray) else x for x in operands]
        given += [None] * (len(node_proto.input) - len(given))
        bodies = [body for body in attributes.values() if isinstance(body, Body)]
        context = {name: x for body in bodies for name, x in body.outer_values.items()}
        try:
            if id(node_proto) not in made:
                made[id(node_proto)] = node_proto, kind(node_proto, settings | {"log": _silent})
            instance = made[id(node_proto)][1]
            return instance.run(*given, **{"context": context} if instance.need_context() else {})
        except Exception as error:
            raise OwnError(str(error)) from error

    return run


def _silent(*_: object) -> None:
    pass


def _type_of(value: Value) -> TypeProto:
    """Some bodies depend on the shapes of the operands."""
    if isinstance(value, np.ndarray):
        return helper.make_tensor_type_proto(code_of(value.dtype), value.shape)
    return type_proto(type_key(value))


def _expanded(evaluator: Callable[..., Any], others: Sequence[Any]) -> Callable[..., Any]:
    def run(*operands: Value, node_proto: NodeProto, version: int, **_: Any) -> tuple[Value, ...]:
        signature = signature_of(canonical_domain(node_proto.domain), node_proto.op_type, version)
        if signature is None or not has_function_body(signature.schema):
            raise UnsupportedError(f"{node_proto.op_type} has no function body to expand to")
        given = [*operands, *[None] * (len(node_proto.input) - len(operands))]
        function = schema_function(signature.schema, node_proto, version, [*map(_type_of, given)])
        feeds = dict.fromkeys(function.input) | dict(zip(function.input, given, strict=False))
        attributes = {attribute.name: attribute for attribute in node_proto.attribute}
        return tuple(evaluator(function, new_ops=others).run(None, feeds, attributes))

    return run
