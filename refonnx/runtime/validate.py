"""Whether a node's arity and attributes fit its schema and the function that implements it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto, OperatorSetIdProto, defs

from refonnx.errors import ModelError, UnsupportedError
from refonnx.ops.core.context import tolerate
from refonnx.ops.core.define import KNOWN_OPSETS, MICROSOFT
from refonnx.ops.core.parameters import Parameters
from refonnx.ops.core.registry import canonical_domain
from refonnx.ops.core.signature import Signature
from refonnx.values.attributes import decode_attribute
from refonnx.values.external import ExternalData

# An in-place hint in the first opset. It never changed a result.
IGNORED_ATTRIBUTES = frozenset({"consumed_inputs"})

# Their schemas let a node have any other attribute, which then means nothing.
_UNCHECKED = frozenset({"LayerNormalization", "SimplifiedLayerNormalization"})
# Values that mean the same before the opset that introduced them, by operator and attribute.
_LATER_VALUES = {("Pad", "mode", "wrap"): 19}

NEWEST_OPSETS = {domain: newest for domain, (_, newest) in defs.C.schema_version_map().items()}


def domain_of(proto: NodeProto | OperatorSetIdProto) -> str:
    domain = proto.domain
    if domain and not canonical_domain(domain):
        tolerate(f"the default domain is spelled {domain!r}, and not as the empty string")
        return ""
    return domain


def decode_opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    opsets: dict[str, int] = {}
    for entry in imports:
        domain = domain_of(entry)
        # Of several imports of one domain, the specification binds nodes to the highest.
        opsets[domain] = max(entry.version, opsets.get(domain, entry.version))
    return opsets


def newest_opset(domain: str) -> int:
    """That both refonnx and the installed onnx know. Outside the standard, 1."""
    return min(KNOWN_OPSETS.get(domain, 1), NEWEST_OPSETS.get(domain, 1))


def imported_opset(domain: str, opsets: dict[str, int]) -> int:
    shown = domain or "ai.onnx"
    if domain not in opsets:
        missing = f"the model imports no opset for domain {shown!r}"
        if not opsets:
            raise ModelError(f"{missing}, nor for any other: is the file truncated?")
        if domain not in KNOWN_OPSETS:
            raise ModelError(missing)
        tolerate(f"{missing}; opset {newest_opset(domain)} is used")
        return newest_opset(domain)
    opset = opsets[domain]
    if opset < 1:
        raise ModelError(f"opset {opset} of {shown} does not exist")
    if opset > NEWEST_OPSETS.get(domain, opset):
        raise UnsupportedError(
            f"opset {opset} of {shown} is newer than the installed onnx, "
            f"which ends at opset {NEWEST_OPSETS[domain]}"
        )
    return opset


def check_arity(node: NodeProto, signature: Signature) -> None:
    for what, names, counts in (
        ("inputs", node.input, signature.input_counts),
        ("outputs", node.output, signature.output_counts),
    ):
        if len(names) not in counts:
            bound = f"least {counts.start}" if len(names) < counts.start else f"most {counts[-1]}"
            raise ModelError(f"{node.op_type} has {len(names)} {what}, but takes at {bound}")
    for index, name in enumerate(node.input):
        if not name and not signature.input(index).optional:
            raise ModelError(f"required input {signature.input(index).name!r} is missing")


def node_attributes(
    node: NodeProto, signature: Signature | None, external: ExternalData | None
) -> dict[str, Any]:
    """The attributes that the node sets, over the schema's defaults."""
    given: dict[str, Any] = {}
    for attribute in node.attribute:
        name = attribute.name
        if name in given:
            raise ModelError(f"attribute {name!r} is given twice")
        if attribute.ref_attr_name:
            raise ModelError(f"attribute {name!r} is a reference, but is not inside a function")
        if name.startswith("__"):  # The specification leaves these names to tools.
            continue
        if signature is not None:
            if node.op_type in _UNCHECKED and name not in signature.attribute_types:
                tolerate(f"{node.op_type} has no attribute {name!r}; it is ignored")
                continue
            _check_attribute_type(attribute, node.op_type, signature)
        if name not in IGNORED_ATTRIBUTES:
            given[name] = decode_attribute(attribute, external)
    if signature is None:
        return given
    _require_all(signature.required - IGNORED_ATTRIBUTES, given)
    return signature.defaults | given


def _check_attribute_type(attribute: AttributeProto, operator: str, signature: Signature) -> None:
    expected = signature.attribute_types.get(attribute.name)
    if expected is None:
        if signature.schema.domain == MICROSOFT:  # Its schemas grow without a new version.
            raise UnsupportedError(f"attribute {attribute.name!r} is not implemented")
        raise ModelError(f"{operator}-{signature.version} has no attribute {attribute.name!r}")
    if attribute.type != expected:
        wanted, got = map(AttributeProto.AttributeType.Name, (expected, attribute.type))
        raise ModelError(f"attribute {attribute.name!r} must be of type {wanted}, not {got}")


def _require_all(required: frozenset[str], attributes: dict[str, Any]) -> None:
    if missing := required.difference(attributes):
        raise ModelError(f"required attribute {min(missing)!r} is missing")


def respell(attributes: dict[str, Any], parameters: Parameters) -> None:
    """Mend the misspellings that exporters have shipped."""
    mended: dict[str, Any] = {}
    if "auto_pad" in parameters.choices and attributes.get("auto_pad") == "":
        mended["auto_pad"] = "NOTSET"
    if attributes.get("stash_type") == 0:
        mended["stash_type"] = 1
    if "activations" in parameters.choices and (given := attributes.get("activations")):
        proper = {name.lower(): name for name in parameters.choices["activations"]}
        if (names := tuple(proper.get(name.lower(), name) for name in given)) != given:
            mended["activations"] = names
    for name, value in mended.items():
        tolerate(f"attribute {name!r} is {attributes[name]!r}; it is read as {value!r}")
    attributes.update(mended)


def check_parameters(
    attributes: dict[str, Any], parameters: Parameters, signature: Signature | None
) -> None:
    """Refuse attributes that the operator's function would not understand."""
    _require_all(parameters.required, attributes)
    if unheard := unheard_attributes(attributes, parameters, signature):
        raise UnsupportedError(f"attribute {unheard[0]!r} is not implemented")
    for name, choices in parameters.choices.items():
        value = attributes.get(name, ())
        for item in value if isinstance(value, tuple) else (value,):
            if item in choices:
                continue
            operator = signature.schema.name if signature else ""
            if not (first := _LATER_VALUES.get((operator, name, item))):
                listed = ", ".join(map(repr, choices))
                raise ModelError(f"attribute {name!r} cannot be {item!r}: it takes {listed}")
            tolerate(f"{operator}'s {name} {item!r} needs opset {first}")


def unheard_attributes(
    attributes: dict[str, Any], parameters: Parameters, signature: Signature | None
) -> list[str]:
    """The attributes that are off their defaults, and that a function does not take."""
    if parameters.takes_any_attribute:
        return []
    defaults = signature.defaults if signature else {}
    # The seed reaches a random operator inside its generator.
    heard = (
        parameters.attributes | {"seed"} if "rng" in parameters.supplied else parameters.attributes
    )
    return [
        name
        for name, value in attributes.items()
        if name not in heard and (isinstance(value, np.ndarray) or value != defaults.get(name))
    ]
