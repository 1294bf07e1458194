"""From protobuf to steps: attributes decoded, implementations chosen, known types checked."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from refonnx.errors import LimitError, ModelError, RefOnnxError, UnsupportedError
from refonnx.graph.edit import instantiate
from refonnx.graph.order import in_order
from refonnx.graph.walk import callee, free_names, index_functions
from refonnx.ops.core.context import CURRENT_RUN, tolerate
from refonnx.ops.core.registry import Operator, canonical_domain
from refonnx.ops.core.signature import NOTHING, Signature, TypeKey, type_key
from refonnx.runtime import bindings, functions, validate, violations
from refonnx.runtime.bind import Site, bind
from refonnx.runtime.cut import cut
from refonnx.runtime.declarations import Types, checked_output, input_type, unrounded_info
from refonnx.runtime.execute import Body, at_node
from refonnx.runtime.limits import MAX_PASSED_BYTES
from refonnx.runtime.load import require_text
from refonnx.runtime.plan import Call, Graph, Step
from refonnx.runtime.resolve import opset_of, resolve, unknown_operators
from refonnx.runtime.scope import Compiler
from refonnx.values.dtypes import Array, Value, dtype_name
from refonnx.values.external import MAPPED_FILES, ExternalData
from refonnx.values.rounding import unrounded
from refonnx.values.tensors import decode_sparse_tensor, decode_tensor, read_only
from refonnx.values.text import one_line
from refonnx.values.types import ValueInfo, ValueType, decode_value_info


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
        compiler.local_functions = index_functions(model.functions)
        functions.check_expansion(model.graph, compiler.local_functions)
    violations.check_imports(model, compiler.opsets.keys(), compiler.registries)
    try:
        graph = _compile_graph(model.graph, compiler)
    except UnsupportedError as error:
        if len(unknown := unknown_operators(model, compiler)) < 2:
            raise
        raise UnsupportedError(f"unknown operators {', '.join(unknown)}") from error
    violations.check_signal_ranks(graph.steps, graph.inputs)
    return graph


def _compile_graph(
    proto: GraphProto,
    compiler: Compiler,
    outer: Types | None = None,
    input_types: Sequence[TypeKey | None] = (),
) -> Graph:
    """`outer` is None for the main graph, whose inputs alone are held to their declared types."""
    inputs = tuple([decode_value_info(value, tolerate) for value in proto.input[:]])
    constants = _constants(proto, compiler.external, compiler.replaced if outer is None else {})
    if compiler.lenient and outer is None:  # Any initializer may be fed.
        names = dict.fromkeys([*(info.name for info in inputs), *filter(None, constants)])
        inputs = tuple(ValueInfo(name, ValueType()) for name in names)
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
    mapped: set[str] = set()  # too large to be widened all at once
    if compiler.unrounded:
        mapped.update(tensor.name for tensor in proto.initializer if MAPPED_FILES.holds(tensor))
        mapped.difference_update(value.name for value in proto.output)
        constants |= {k: _frozen(unrounded(x)) for k, x in constants.items() if k not in mapped}
    steps = _compile_nodes(proto, compiler, types)
    for step in (step for step in steps if not mapped.isdisjoint(step.inputs)) if mapped else ():
        step.call = _widening(step.call)
    outputs = [
        checked_output(decode_value_info(value, tolerate), types, outer is None, compiler.lenient)
        for value in proto.output[:]
    ]
    if proto.value_info and not compiler.lenient:
        violations.check_value_info(proto, steps, constants, types)
    if compiler.unrounded and outer is not None:
        outputs = [unrounded_info(info) for info in outputs]
    "".join(types)  # A name that is not UTF-8 is bytes, and fails here.
    return Graph(inputs, tuple(outputs), constants, captures, steps, types)


def _constants(
    proto: GraphProto, external: ExternalData | None, replaced: Mapping[str, Array]
) -> dict[str, Value]:
    constants: dict[str, Value] = {"": None}
    named = []
    for tensor in proto.initializer[:]:
        name = tensor.name
        value = read_only(replaced[name]) if name in replaced else decode_tensor(tensor, external)
        named.append((name, value))
    for sparse in proto.sparse_initializer[:]:
        named.append((sparse.values.name, decode_sparse_tensor(sparse, external)))
    for name, value in named:
        if name in constants:
            violations.check_repeated_initializer(name, constants[name], value)
        constants[name] = value
    return constants


def _widening(call: Call) -> Call:
    return lambda operands: call([unrounded(x) for x in operands])


def _frozen(value: Value) -> Value:
    return None if value is None else read_only(value)


def _compile_nodes(
    graph: GraphProto, compiler: Compiler, types: dict[str, TypeKey | None]
) -> list[Step]:
    """Nodes like ones seen before, in order and with new names, need no other check."""
    nodes = graph.node[:]
    steps: list[Step] = []
    for node in nodes:
        if (step := bindings.recalled_step(node, compiler, types)) is None:
            rest = in_order(nodes[len(steps) :], types)
            return steps + [compile_node(node, graph, compiler, types) for node in rest]
        steps.append(step)
    return steps


def compile_node(
    node: NodeProto, graph: GraphProto, compiler: Compiler, types: dict[str, TypeKey | None]
) -> Step:
    """The node's step. Adds the types of its outputs to `types`."""
    if step := bindings.recalled_step(node, compiler, types):
        return step
    inputs, outputs = node.input[:], tuple(node.output[:])
    key = bindings.key_of(node, inputs, outputs, compiler, types)
    while inputs and not inputs[-1]:
        inputs.pop()
    version, run = None, CURRENT_RUN.get()
    tolerated = run.tolerated
    try:
        if function := compiler.local_functions.get(callee(node)):
            step, results = _function_step(node, function, compiler, types)
        else:
            node = violations.with_proper_attribute(node)
            operator, kernels, signature, version = resolve(node, compiler)
            if operator is None:
                assert signature is not None
                operator = _defined_by_body(node, signature, compiler)
            attributes = validate.node_attributes(node, signature, compiler.external)
            if signature is not None:
                validate.respell(attributes, operator.parameters)
            validate.check_parameters(attributes, operator.parameters, signature)
            if "differentiated" in operator.parameters.supplied:
                independent = (*attributes["xs"], *attributes.get("zs", ()))
                attributes["differentiated"] = cut(graph, independent, attributes["y"])
            if "node_proto" in operator.parameters.supplied:
                attributes["node_proto"] = node
            captures = _compile_subgraphs(node, attributes, operator, compiler, types)
            site = Site(
                outputs,
                operator,
                kernels,
                signature,
                version,
                attributes,
                captures,
                compiler.unrounded,
                compiler.path,
            )
            call, results = bind(site, [types[name] for name in inputs])
            names = (*inputs, *captures)
            step = Step(node, version, names, outputs, call, operator, attributes, kernels)
            # After a violation, the next node like it must warn too.
            if key is not None and run.tolerated == tolerated and bindings.is_shareable(site):
                binding = bindings.Binding(version, call, operator, kernels, attributes, results)
                bindings.keep(key, binding)
    except RefOnnxError as error:
        known = [types[name] for name in node.input]
        listed = ", ".join(dtype_name(key) if isinstance(key, np.dtype) else "?" for key in known)
        raise at_node(error, node, version, listed) from error
    types.update((name, kind) for name, kind in zip(outputs, results, strict=False) if name)
    return step


def _compile_subgraphs(
    node: NodeProto,
    attributes: dict[str, Any],
    operator: Operator,
    compiler: Compiler,
    types: Types,
) -> tuple[str, ...]:
    """Turn graph attributes into bodies, and return the outer names that they read."""
    captures: dict[str, None] = {}
    for name, value in attributes.items():
        if isinstance(value, GraphProto):
            # An operator that works in float64 hands float64 to its subgraphs.
            wide = compiler.unrounded or operator.numerics != "exact"
            graph = _compile_graph(value, compiler.nested(node, unrounded=wide), types)
            if name not in operator.parameters.supplied:  # Those are cut from the outer graph.
                _require_new_names(graph, types)
            attributes[name] = Body(graph)
            captures |= dict.fromkeys(graph.captures)
    return tuple(captures)


def _require_new_names(subgraph: Graph, outer: Types) -> None:
    for name in (name for step in subgraph.steps for name in step.outputs):
        if name and name in outer:
            raise ModelError(f"duplicate name: {name!r} is defined in a subgraph and outside it")


def _compile_function(
    function: FunctionProto,
    node: NodeProto,
    compiler: Compiler,
    input_types: Sequence[TypeKey | None] = (),
) -> Body:
    """The function's body, for the call that `node` makes."""
    opsets = compiler.opsets | validate.decode_opsets(function.opset_import)
    proto = instantiate(function, node.attribute)
    if any(attribute.HasField("g") for attribute in node.attribute):
        # A graph that calls pass on as an attribute can double at each, unseen by the first count.
        compiler.passed_bytes[0] += proto.ByteSize()
        if compiler.passed_bytes[0] > MAX_PASSED_BYTES:
            raise LimitError(f"functions expand past the limit of {MAX_PASSED_BYTES:,} bytes")
    return Body(_compile_graph(proto, compiler.nested(node, opsets=opsets), {}, input_types))


def _function_step(
    node: NodeProto, function: FunctionProto, compiler: Compiler, types: Types
) -> tuple[Step, Sequence[TypeKey | None]]:
    if len(node.input) > len(function.input) or len(node.output) > len(function.output):
        raise ModelError(
            f"function {one_line(function.name)} takes {len(function.input)} inputs "
            f"and gives {len(function.output)} outputs, fewer than its call lists"
        )
    inputs = (*node.input, *[""] * (len(function.input) - len(node.input)))
    body = _compile_function(function, node, compiler, [types[name] for name in inputs])
    outputs = tuple(node.output)

    def call(operands: Sequence[Value]) -> tuple[Sequence[Value], str]:
        results = zip(outputs, body(*operands), strict=False)
        return [value if name else None for name, value in results], "function"

    version = compiler.opsets.get(canonical_domain(node.domain), 1)
    step = Step(node, version, inputs, outputs, call, None, {})
    return step, [body.graph.types[info.name] for info in body.outputs]


def _defined_by_body(node: NodeProto, signature: Signature, compiler: Compiler) -> Operator:
    """An operator that only its schema's function defines.

    The body runs unrounded and its results are rounded once, as a written operator's are.
    """
    inner = compiler.nested(node, unrounded=True)
    opset = opset_of(node, compiler)

    @cache
    def body_for(types: tuple[TypeKey, ...]) -> Body:
        protos = list(map(functions.type_proto, types))
        function = functions.schema_function(signature.schema, node, opset, protos)
        padding = [NOTHING] * (len(function.input) - len(types))
        return _compile_function(function, node, inner, [*types, *padding])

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
