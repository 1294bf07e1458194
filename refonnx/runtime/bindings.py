"""What compiling a node gave, kept for the next node like it in any model.

A fuzzer loads thousands of models made of the same few operators and types.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from onnx import AttributeProto, NodeProto

from refonnx.graph.walk import callee
from refonnx.ops.core.registry import Kernel, Operator, candidates, is_built_in
from refonnx.ops.core.signature import TypeKey
from refonnx.runtime.bind import Site
from refonnx.runtime.declarations import Types
from refonnx.runtime.plan import Call, Step
from refonnx.runtime.scope import Compiler

_MOST_KEPT = 4096
_LONGEST_ATTRIBUTE = 256  # bytes
# Tensors and graphs are large, and may refer to a file or to an outer scope.
_PLAIN = frozenset(
    getattr(AttributeProto, kind + plural)
    for kind in ("INT", "FLOAT", "STRING")
    for plural in ("", "S")
)


class Binding(NamedTuple):
    """A step without its names. It holds no part of the model that it was made for."""

    version: int
    call: Call
    operator: Operator
    kernels: Sequence[Kernel]
    attributes: dict[str, Any]
    results: Sequence[TypeKey | None]


_kept: dict[Hashable, Binding] = {}


def keep(key: Hashable, binding: Binding) -> None:
    if len(_kept) >= _MOST_KEPT:
        _kept.clear()  # One atomic step, so threads need no lock.
    _kept[key] = binding


def _attributes_key(node: NodeProto) -> tuple[bytes, ...] | None:
    """None if an attribute is one that no other node is likely to have."""
    parts = []
    for attribute in node.attribute[:]:
        if attribute.type not in _PLAIN:
            return None
        parts.append(attribute.SerializeToString())
        if len(parts[-1]) > _LONGEST_ATTRIBUTE:
            return None
    return tuple(parts)


def key_of(
    node: NodeProto, inputs: Sequence[str], outputs: Sequence[str], compiler: Compiler, types: Types
) -> Hashable | None:
    """All that the node's binding depends on. None if that is not to be shared."""
    domain, name = node.domain, node.op_type
    attributes = _attributes_key(node) if node.attribute else ()
    if attributes is None or "" in outputs:
        return None
    if compiler.local_functions and callee(node) in compiler.local_functions:
        return None
    opset, choices = compiler.opsets.get(domain), candidates(compiler.registries, domain, name)
    options = compiler.kernels, compiler.unrounded, compiler.lenient
    key: list[Hashable] = [opset, choices, options, attributes, len(outputs)]
    for read in inputs:
        if read not in types:
            return None
        key.append(types[read])
    return tuple(key)


def is_shareable(site: Site) -> bool:
    """Not if the binding reads the node's names or its graph."""
    return (
        site.operator.needs_schema
        and all(map(is_built_in, site.kernels))
        and site.operator.parameters.supplied.isdisjoint(("rng", "differentiated"))
    )


def recalled_step(
    node: NodeProto, compiler: Compiler, types: dict[str, TypeKey | None]
) -> Step | None:
    """The step of a node like one seen before. Adds the types of its outputs to `types`."""
    inputs, outputs = node.input[:], tuple(node.output[:])
    binding = _kept.get(key_of(node, inputs, outputs, compiler, types))
    if binding is None or not types.keys().isdisjoint(outputs):
        return None
    version, call, operator, kernels, attributes, results = binding
    if len(outputs) == 1:
        types[outputs[0]] = results[0]
    elif len(set(outputs)) == len(outputs):
        types.update(zip(outputs, results, strict=True))
    else:
        return None
    while inputs and not inputs[-1]:
        inputs.pop()
    return Step(node, version, tuple(inputs), outputs, call, operator, attributes, kernels)
