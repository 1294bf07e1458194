"""From protobuf to steps: attributes decoded, implementations chosen, known types checked."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from refonnx.errors import LimitError, ModelError, RefOnnxError, UnsupportedError
from refonnx.ops.context import tolerate
from refonnx.ops.registry import (
    Kernel,
    Operator,
    Registry,
    candidates,
    canonical_domain,
    find,
    is_built_in,
    qualified_name,
)
from refonnx.ops.signature import (
    NOTHING,
    Signature,
    TypeKey,
    digest,
    standard_signature,
    type_key,
)
from refonnx.runtime import bindings, functions, validate, violations
from refonnx.runtime.bind import Site, bind
from refonnx.runtime.cut import cut
from refonnx.runtime.declarations import Types, checked_output, input_type, unrounded_info
from refonnx.runtime.execute import Body, at_node
from refonnx.runtime.limits import MAX_NESTING, MAX_PASSED_BYTES
from refonnx.runtime.load import require_text
from refonnx.runtime.order import free_names, in_order
from refonnx.runtime.plan import Graph, Step
from refonnx.values.dtypes import Value, dtype_name
from refonnx.values.external import ExternalData
from refonnx.values.rounding import unrounded
from refonnx.values.tensors import decode_sparse_tensor, decode_tensor, read_only
from refonnx.values.types import decode_value_info


@dataclass(slots=True)
class Compiler:
    """What stays the same throughout a graph or a function body."""

    registries: Sequence[Registry]
    kernels: bool
    unrounded: bool
    external: ExternalData | None
    opsets: dict[str, int] = field(default_factory=dict)
    local_functions: dict[functions.FunctionKey, FunctionProto] = field(default_factory=dict)
    depth: int = 0
    passed_bytes: list[int] = field(default_factory=lambda: [0])  # shared with nested ones

    def nested(self, **changes: Any) -> "Compiler":
        if self.depth >= MAX_NESTING:
            raise LimitError(f"graphs are nested deeper than the limit of {MAX_NESTING}")
        return replace(self, depth=self.depth + 1, **changes)


def compile_model(model: ModelProto, compiler: Compiler) -> Graph:
    try:
        return _compile_model(model, compiler)
    except (TypeError, ValueError):
        require_text(model)  # Too slow for every load, and this is how such a model fails.
        raise


def _compile_model(model: ModelProto, compiler: Compiler) -> Graph:
    compiler.opsets = validate.decode_opsets(model.opset_import[:])
    if not compiler.opsets and model.ir_version in (1, 2):  # from before there were imports
        compiler.opsets = {"": 1}
    if model.functions:
        compiler.local_functions = functions.index_functions(model.functions)
        functions.check_expansion(model.graph, compiler.local_functions)
    violations.check_imports(model, compiler.opsets.keys(), compiler.registries)
    try:
        graph = compile_graph(model.graph, compiler)
    except UnsupportedError as error:
        if len(unknown := _unknown_operators(model, compiler)) < 2:
            raise
        raise UnsupportedError(f"unknown operators {', '.join(unknown)}") from error
    violations.check_signal_ranks(graph.steps, graph.inputs)
    return graph


def _unknown_operators(model: ModelProto, compiler: Compiler) -> list[str]:
    """Those of the graph, of its subgraphs and of the functions that it calls."""
    unknown: dict[str, None] = {}
    uncalled = dict(compiler.local_functions)
    pending = [(model.graph.node, compiler)]
    while pending:
        nodes, scope = pending.pop()
        for node in functions.all_nodes(nodes):
            key = functions.callee(node)
            if function := uncalled.pop(key, None):
                opsets = compiler.opsets | validate.decode_opsets(function.opset_import)
                pending.append((function.node, replace(compiler, opsets=opsets)))
            elif key not in compiler.local_functions:
                try:
                    known = _lookup(node, scope)[0] is not None
                except RefOnnxError:
                    continue  # The fault is not the operator's.
                if not known:
                    unknown[qualified_name(*key[:2])] = None
    return list(unknown)


def compile_graph(
    proto: GraphProto,
    compiler: Compiler,
    outer: Types | None = None,
    input_types: Sequence[TypeKey | None] = (),
) -> Graph:
    """`outer` is None for the main graph, whose inputs alone are held to their declared types."""
    inputs = tuple([decode_value_info(value, tolerate) for value in proto.input[:]])
    constants = _constants(proto, compiler.external)
    captures = tuple(name for name in free_names(proto) if name in outer) if outer else ()
    types: dict[str, TypeKey | None] = {}
    for name, value in constants.items():
        types[name] = type_key(value)
    if outer:
        types |= {name: outer[name] for name in captures}
    if len(inputs) > 1 and len({info.name for info in inputs}) < len(inputs):
        raise ModelError(f"duplicate name among the inputs of graph {proto.name!r}")
    if outer is None:
        for info in inputs:
            types[info.name] = input_type(info, constants)
    else:
        inputs = tuple(info for info in inputs if info.name not in constants)
        types |= dict.fromkeys(info.name for info in inputs)
        types |= dict(zip((info.name for info in inputs), input_types, strict=False))
    if compiler.unrounded:
        constants = {name: _frozen(unrounded(value)) for name, value in constants.items()}
    steps = _compile_nodes(proto, compiler, types)
    outputs = [
        checked_output(decode_value_info(value, tolerate), types, outer is None)
        for value in proto.output[:]
    ]
    if proto.value_info:
        violations.check_value_info(proto, steps, constants, types)
    if compiler.unrounded and outer is not None:
        outputs = [unrounded_info(info) for info in outputs]
    "".join(types)  # A name that is not UTF-8 is bytes, and fails here.
    return Graph(inputs, tuple(outputs), constants, captures, steps, types)


def _constants(proto: GraphProto, external: ExternalData | None) -> dict[str, Value]:
    constants: dict[str, Value] = {"": None}
    named = []
    for tensor in proto.initializer[:]:
        named.append((tensor.name, decode_tensor(tensor, external)))
    for sparse in proto.sparse_initializer[:]:
        named.append((sparse.values.name, decode_sparse_tensor(sparse, external)))
    for name, value in named:
        if name in constants:
            raise ModelError(f"duplicate name: initializer {name!r} is defined more than once")
        constants[name] = value
    return constants


def _frozen(value: Value) -> Value:
    return None if value is None else read_only(value)


def _compile_nodes(
    graph: GraphProto, compiler: Compiler, types: dict[str, TypeKey | None]
) -> list[Step]:
    """Nodes like ones seen before, in order and with new names, need no other check."""
    nodes = graph.node[:]
    steps: list[Step] = []
    for node in nodes:
        if (step := _recalled_step(node, compiler, types)) is None:
            rest = in_order(nodes[len(steps) :], types)
            return steps + [compile_node(node, graph, compiler, types) for node in rest]
        steps.append(step)
    return steps


def _binding_key(
    node: NodeProto, inputs: Sequence[str], outputs: Sequence[str], compiler: Compiler, types: Types
) -> Hashable | None:
    """All that the node's binding depends on. None if that is not to be shared."""
    domain, name = node.domain, node.op_type
    attributes = bindings.attributes_key(node) if node.attribute else ()
    if attributes is None or "" in outputs:
        return None
    if compiler.local_functions and functions.callee(node) in compiler.local_functions:
        return None
    opset, choices = compiler.opsets.get(domain), candidates(compiler.registries, domain, name)
    options = compiler.kernels, compiler.unrounded
    key: list[Hashable] = [opset, choices, options, attributes, len(outputs)]
    for read in inputs:
        if read not in types:
            return None
        key.append(types[read])
    return tuple(key)


def _recalled_step(
    node: NodeProto, compiler: Compiler, types: dict[str, TypeKey | None]
) -> Step | None:
    inputs, outputs = node.input[:], tuple(node.output[:])
    binding = bindings.recall(_binding_key(node, inputs, outputs, compiler, types))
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


def compile_node(
    node: NodeProto, graph: GraphProto, compiler: Compiler, types: dict[str, TypeKey | None]
) -> Step:
    """The node's step. Adds the types of its outputs to `types`."""
    if step := _recalled_step(node, compiler, types):
        return step
    inputs, outputs = node.input[:], tuple(node.output[:])
    key = _binding_key(node, inputs, outputs, compiler, types)
    while inputs and not inputs[-1]:
        inputs.pop()
    version = None
    try:
        if function := compiler.local_functions.get(functions.callee(node)):
            step, results = _function_step(node, function, compiler, types)
        else:
            operator, kernels, signature, version = _resolve(node, compiler)
            attributes = validate.node_attributes(node, signature, compiler.external)
            validate.check_parameters(attributes, operator.parameters, signature)
            if "differentiated" in operator.parameters.supplied:
                independent = (*attributes["xs"], *attributes.get("zs", ()))
                attributes["differentiated"] = cut(graph, independent, attributes["y"])
            captures = _compile_subgraphs(attributes, operator, compiler, types)
            wide = compiler.unrounded
            site = Site(outputs, operator, kernels, signature, version, attributes, captures, wide)
            call, results = bind(site, [types[name] for name in inputs])
            names = (*inputs, *captures)
            step = Step(node, version, names, outputs, call, operator, attributes, kernels)
            if key is not None and _is_shareable(node, site, compiler):
                binding = bindings.Binding(version, call, operator, kernels, attributes, results)
                bindings.keep(key, binding)
    except RefOnnxError as error:
        known = [types[name] for name in node.input]
        listed = ", ".join(dtype_name(key) if isinstance(key, np.dtype) else "?" for key in known)
        raise at_node(error, node, version, listed) from error
    types.update((name, kind) for name, kind in zip(outputs, results, strict=False) if name)
    return step


def _is_shareable(node: NodeProto, site: Site, compiler: Compiler) -> bool:
    """Not if the binding reads the node's names or its graph, or came with a warning."""
    return (
        site.operator.needs_schema
        and all(map(is_built_in, site.kernels))
        and site.operator.parameters.supplied.isdisjoint(("rng", "differentiated"))
        and site.version <= compiler.opsets.get(node.domain, 0)
    )


def _resolve(
    node: NodeProto, compiler: Compiler
) -> tuple[Operator, list[Kernel], Signature | None, int]:
    """The operator that the model's opset selects, its kernels, its signature and its version."""
    operator, kernels, signature, version = _lookup(node, compiler)
    if operator is None:
        shown = qualified_name(canonical_domain(node.domain), node.op_type)
        if signature is not None:
            raise UnsupportedError(f"version {version} of operator {shown} is not implemented")
        raise UnsupportedError(f"unknown operator {shown} in opset {version}")
    if signature is not None:
        validate.check_arity(node, signature)
    return operator, kernels if compiler.kernels else [], signature, version


def _lookup(
    node: NodeProto, compiler: Compiler, opset: int | None = None
) -> tuple[Operator | None, list[Kernel], Signature | None, int]:
    domain, name = validate.domain_of(node), node.op_type
    opset = opset or validate.opset_of(domain, compiler.opsets)
    signature = standard_signature(domain, name, opset)
    version = signature.version if signature else opset
    operator, kernels = find(compiler.registries, domain, name, opset, version)
    if operator is not None and operator.schema is not None:
        signature = _own_signature(operator)
    elif operator is not None and signature is None and operator.needs_schema:
        operator = None  # The opset is from before the operator existed.
    elif operator is None and signature and functions.has_function_body(signature.schema):
        operator = _defined_by_body(node, signature, opset, compiler)
    if operator is None and opset < (first := violations.EARLY_OPERATORS.get((domain, name), 0)):
        tolerate(f"{name} is used in opset {opset}, but exists only from opset {first}")
        return _lookup(node, compiler, first)
    return operator, kernels, signature, version


@cache
def _own_signature(operator: Operator) -> Signature:
    assert operator.schema is not None
    return digest(operator.schema)


def _compile_subgraphs(
    attributes: dict[str, Any], operator: Operator, compiler: Compiler, types: Types
) -> tuple[str, ...]:
    """Turn graph attributes into bodies, and return the outer names that they read."""
    captures: dict[str, None] = {}
    for name, value in attributes.items():
        if isinstance(value, GraphProto):
            # An operator that works in float64 hands float64 to its subgraphs.
            wide = compiler.unrounded or operator.numerics != "exact"
            graph = compile_graph(value, compiler.nested(unrounded=wide), types)
            if name not in operator.parameters.supplied:  # Those are cut from the outer graph.
                _require_new_names(graph, types)
            attributes[name] = Body(graph)
            captures |= dict.fromkeys(graph.captures)
    return tuple(captures)


def _require_new_names(subgraph: Graph, outer: Types) -> None:
    for name in (name for step in subgraph.steps for name in step.outputs):
        if name and name in outer:
            raise ModelError(f"duplicate name: {name!r} is defined in a subgraph and outside it")


def compile_function(
    function: FunctionProto,
    node: NodeProto,
    compiler: Compiler,
    input_types: Sequence[TypeKey | None] = (),
) -> Body:
    """The function's body, for the call that `node` makes."""
    opsets = compiler.opsets | validate.decode_opsets(function.opset_import)
    proto = functions.instantiate(function, node.attribute)
    if any(attribute.HasField("g") for attribute in node.attribute):
        # A graph that calls pass on as an attribute can double at each, unseen by the first count.
        compiler.passed_bytes[0] += proto.ByteSize()
        if compiler.passed_bytes[0] > MAX_PASSED_BYTES:
            raise LimitError(f"functions expand past the limit of {MAX_PASSED_BYTES:,} bytes")
    return Body(compile_graph(proto, compiler.nested(opsets=opsets), {}, input_types))


def _function_step(
    node: NodeProto, function: FunctionProto, compiler: Compiler, types: Types
) -> tuple[Step, Sequence[TypeKey | None]]:
    if len(node.input) > len(function.input) or len(node.output) > len(function.output):
        raise ModelError(
            f"function {function.name} takes {len(function.input)} inputs "
            f"and gives {len(function.output)} outputs, fewer than its call lists"
        )
    inputs = (*node.input, *[""] * (len(function.input) - len(node.input)))
    body = compile_function(function, node, compiler, [types[name] for name in inputs])
    outputs = tuple(node.output)

    def call(operands: Sequence[Value]) -> tuple[Sequence[Value], str]:
        results = zip(outputs, body(*operands), strict=False)
        return [value if name else None for name, value in results], "function"

    version = compiler.opsets.get(canonical_domain(node.domain), 1)
    step = Step(node, version, inputs, outputs, call, None, {})
    return step, [body.graph.types[info.name] for info in body.outputs]


def _defined_by_body(
    node: NodeProto, signature: Signature, opset: int, compiler: Compiler
) -> Operator:
    """An operator that only its schema's function defines.

    The body runs unrounded and its results are rounded once, as a written operator's are.
    """
    inner = compiler.nested(unrounded=True)

    @cache
    def body_for(types: tuple[TypeKey, ...]) -> Body:
        function = functions.schema_function(signature.schema, node, opset, types)
        padding = [NOTHING] * (len(function.input) - len(types))
        return compile_function(function, node, inner, [*types, *padding])

    def run_body(*operands: Value, **_attributes: Any) -> tuple[Value, ...]:
        body = body_for(tuple(map(type_key, operands)))
        padding = [None] * (len(body.inputs) - len(operands))
        return tuple(body(*map(unrounded, operands), *padding))

    return Operator(
        name=node.op_type,
        domain=node.domain,
        since=signature.version,
        until=signature.version,
        function=run_body,
        numerics="exact",
    )
