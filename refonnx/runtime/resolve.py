"""Which operator, kernels and signature the opset selects for a node."""

from dataclasses import replace

from onnx import ModelProto, NodeProto

from refonnx.errors import RefOnnxError, UnsupportedError
from refonnx.graph.walk import callee, operator_of, through_functions
from refonnx.ops.core.context import tolerate
from refonnx.ops.core.registry import Kernel, Operator, canonical_domain, find, qualified_name
from refonnx.ops.core.schemas import signature_of
from refonnx.ops.core.signature import Signature
from refonnx.runtime import functions, validate, violations
from refonnx.runtime.scope import Compiler


def resolve(
    node: NodeProto, compiler: Compiler
) -> tuple[Operator | None, list[Kernel], Signature | None, int]:
    """Operator, kernels, signature and version. No operator: the schema's function defines it."""
    operator, kernels, signature, version = _lookup(node, compiler)
    if not _is_defined(operator, signature):
        shown = qualified_name(canonical_domain(node.domain), node.op_type)
        if signature is not None:
            raise UnsupportedError(f"version {version} of operator {shown} is not implemented")
        raise UnsupportedError(f"unknown operator {shown} in opset {version}")
    if signature is not None:
        validate.check_arity(node, signature)
    return operator, kernels if compiler.kernels else [], signature, version


def unknown_operators(model: ModelProto, compiler: Compiler) -> list[str]:
    """Those of the graph, of its subgraphs and of the functions that it calls."""
    unknown: dict[str, None] = {}
    for node, function in through_functions(model.graph.node, compiler.local_functions):
        if callee(node) in compiler.local_functions:
            continue
        own = validate.decode_opsets(function.opset_import if function else ())
        try:
            operator, _, signature, _ = _lookup(
                node, replace(compiler, opsets=compiler.opsets | own)
            )
        except RefOnnxError:
            continue  # The fault is not the operator's.
        if not _is_defined(operator, signature):
            unknown[operator_of(node)] = None
    return list(unknown)


def _lookup(
    node: NodeProto, compiler: Compiler, opset: int | None = None
) -> tuple[Operator | None, list[Kernel], Signature | None, int]:
    domain, name = validate.domain_of(node), node.op_type
    opset = opset or validate.opset_of(domain, compiler.opsets)
    signature = signature_of(domain, name, opset)
    version = signature.version if signature and signature.standard else opset
    operator, kernels = find(compiler.registries, domain, name, opset, version)
    if signature and not signature.standard and not (operator and operator.schema):
        signature = None  # It says what we implement, and does not bind a user's replacement.
    elif operator is not None and signature is None and operator.needs_schema:
        operator = None  # The opset is from before the operator existed.
    first = violations.EARLY_OPERATORS.get((domain, name), 0)
    if opset < first and not _is_defined(operator, signature):
        tolerate(f"{name} is used in opset {opset}, but exists only from opset {first}")
        return _lookup(node, compiler, first)
    return operator, kernels, signature, version


def _is_defined(operator: Operator | None, signature: Signature | None) -> bool:
    return operator is not None or bool(signature and functions.has_function_body(signature.schema))
