"""Where schemas are looked up: in `onnx.defs`, and on built-in operators that have their own."""

from onnx import defs

from refonnx.ops import load_operators
from refonnx.ops.core.registry import BUILT_IN, Operator, entries, find
from refonnx.ops.core.signature import Signature, digest

# Absence is not remembered, because a schema can be added to `onnx.defs` at any time.
_found: dict[tuple[str, str, int], Signature] = {}


def signature_of(domain: str, name: str, opset: int) -> Signature | None:
    """The signature that `opset` selects. The default domain is ""."""
    key = domain, name, opset
    if key not in _found:
        load_operators()
        operator = find([BUILT_IN], domain, name, opset, opset)[0]
        own = operator and operator.schema
        try:
            schema = own or defs.get_schema(name, opset, domain)
        except (defs.SchemaError, TypeError):
            return None
        _found[key] = digest(schema, standard=not own)
    return _found[key]


def schema_versions() -> dict[tuple[str, str], set[int]]:
    """By domain and name, the opsets in which an operator got a new schema."""
    load_operators()
    own = (e.schema for e in entries(BUILT_IN) if isinstance(e, Operator) and e.schema)
    versions: dict[tuple[str, str], set[int]] = {}
    for schema in (*defs.get_all_schemas_with_history(), *own):
        versions.setdefault((schema.domain, schema.name), set()).add(schema.since_version)
    return versions
