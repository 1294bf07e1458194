"""Which operator, kernels and signature the opset selects for a node."""

from dataclasses import replace
from functools import cache

from onnx import ModelProto, NodeProto

from refonnx.errors import RefOnnxError, UnsupportedError
from refonnx.graph.walk import callee, operator_of, through_functions
from refonnx.ops.core.context import tolerate
from refonnx.ops.core.registry import Kernel, Operator, canonical_domain, find, qualified_name
from refonnx.ops.core.schemas import signature_of
from refonnx.ops.core.signature import Formal, Signature
from refonnx.runtime import functions, validate, violations
from refonnx.runtime.scope import Compiler

_MACHINE_LAYOUTS = ("com.microsoft.nchwc", "com.ms.internal.nhwc")


def resolve(
    node: NodeProto, compiler: Compiler
) -> tuple[Operator | None, list[Kernel], Signature | None, int]:
    """Operator, kernels, signature and version. No operator: the schema's function defines it."""
    if node.domain in _MACHINE_LAYOUTS:
        raise _for_one_machine(operator_of(node))
    operator, kernels, signature, version = _lookup(node, compiler)
    if not _is_defined(operator, signature):
        shown = qualified_name(canonical_domain(node.domain), node.op_type)
        if signature is not None:
            raise UnsupportedError(f"version {version} of operator {shown} is not implemented")
        raise UnsupportedError(f"unknown operator {shown} in opset {version}")
    if operator is not None and "node_proto" in operator.parameters.supplied:
        signature = None  # It reads the node for itself.
    if signature is not None:
        validate.check_arity(node, signature)
        if compiler.lenient:
            signature = _with_later_types(signature)
    return operator, kernels if compiler.kernels else [], signature, version


def unknown_operators(model: ModelProto, compiler: Compiler) -> list[str]:
    """Those of the graph, of its subgraphs and of the functions that it calls."""
    unknown: dict[str, None] = {}
    for node, function in through_functions(model.graph.node, compiler.local_functions):
        if callee(node) in compiler.local_functions:
            continue
        if node.domain in _MACHINE_LAYOUTS:
            raise _for_one_machine(operator_of(node))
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
    opset = opset or opset_of(node, compiler)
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
        operator, kernels, signature, version = _lookup(node, compiler, first)
        if signature is not None and name == "LayerNormalization":
            signature = _with_mixed_types(signature)
    elif signature and name == "Constant" and violations.is_later_constant(node, signature):
        newest = validate.newest_opset(domain)
        if opset < newest:
            tolerate(f"Constant-{version} cannot hold this value; opset {newest} is used")
            return _lookup(node, compiler, newest)
    return operator, kernels, signature, version


def opset_of(node: NodeProto, compiler: Compiler) -> int:
    return validate.imported_opset(canonical_domain(node.domain), compiler.opsets)


def _for_one_machine(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"operator {name} has its data in the layout of one machine\n"
        "  onnxruntime wrote it at the optimisation level `all`: "
        "save the model at the level `extended` (ORT_ENABLE_EXTENDED)"
    )


@cache
def _with_mixed_types(signature: Signature) -> Signature:
    """onnxruntime's early LayerNormalization has the type of its scale, which need not be X's."""
    (x, *parameters), (y, *statistics) = signature.inputs, signature.outputs
    return replace(
        signature,
        inputs=(x, *(replace(formal, variable="V") for formal in parameters)),
        outputs=(replace(y, variable="V"), *(replace(f, types=y.types) for f in statistics)),
    )


@cache
def _with_later_types(signature: Signature) -> Signature:
    domain = signature.schema.domain
    newest = signature_of(domain, signature.schema.name, validate.newest_opset(domain)) or signature
    later = {formal.name: formal.types for formal in newest.inputs + newest.outputs}

    def widened(formals: tuple[Formal, ...]) -> tuple[Formal, ...]:
        # A formal of one type keeps it, since that is how a result's type is found.
        return tuple(
            replace(f, types=f.types | later.get(f.name, f.types)) if len(f.types) > 1 else f
            for f in formals
        )

    return replace(signature, inputs=widened(signature.inputs), outputs=widened(signature.outputs))


def _is_defined(operator: Operator | None, signature: Signature | None) -> bool:
    return operator is not None or bool(signature and functions.has_function_body(signature.schema))
