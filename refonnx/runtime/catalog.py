"""What the registries hold, operator by operator."""

from collections import defaultdict
from dataclasses import dataclass

from onnx import defs

from refonnx.ops.core.registry import BUILT_IN, GLOBAL, Operator, entries, find
from refonnx.ops.core.signature import Signature, digest
from refonnx.runtime.plugins import load_implementations
from refonnx.values.dtypes import dtype_name


@dataclass(frozen=True, slots=True)
class Listing:
    domain: str
    name: str
    versions: list[int]
    # The rest is of the newest version.
    numerics: str
    types: list[str]  # of its first input, or of its output if it has none
    kernels: dict[str, list[str]]  # the types that each label serves


def catalog() -> list[Listing]:
    load_implementations()
    registries = [GLOBAL, BUILT_IN]
    known: dict[tuple[str, str], dict[int, defs.OpSchema | None]] = defaultdict(dict)
    for schema in defs.get_all_schemas_with_history():
        known[schema.domain, schema.name][schema.since_version] = schema
    standard = set(known)
    for entry in (entry for registry in registries for entry in entries(registry)):
        key = entry.domain, entry.name
        if not isinstance(entry, Operator) or key in standard:
            continue
        if entry.schema or not entry.needs_schema:
            known[key][entry.since] = entry.schema
    listings = []
    for (domain, name), schemas in sorted(known.items()):
        found = {version: find(registries, domain, name, version, version) for version in schemas}
        if versions := sorted(version for version in found if found[version][0]):
            operator, kernels = found[versions[-1]]
            assert operator is not None
            newest = schemas[versions[-1]]
            types = _types(digest(newest)) if newest else []
            served: dict[str, set[str]] = defaultdict(set)
            for kernel in kernels:
                names = set(map(dtype_name, kernel.dtypes)) if kernel.dtypes else {"any"}
                served[kernel.label] |= names
            labels = {label: sorted(names) for label, names in served.items()}
            listings.append(Listing(domain, name, versions, operator.numerics, types, labels))
    return listings


def _types(signature: Signature) -> list[str]:
    first = (signature.inputs or signature.outputs)[0]
    containers = {"sequence" for key in first.types if isinstance(key, tuple)} | (
        {"map"} if "map" in first.types else set()
    )
    return [*map(dtype_name, first.dtypes), *sorted(containers)]
