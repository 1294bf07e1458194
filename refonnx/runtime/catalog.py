"""What the registries hold, operator by operator."""

from collections import defaultdict
from dataclasses import dataclass

from refonnx.ops.core.registry import BUILT_IN, GLOBAL, Operator, entries, find
from refonnx.ops.core.schemas import schema_versions, signature_of
from refonnx.ops.core.signature import Signature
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
    known = schema_versions()
    with_schema = set(known)
    for entry in entries(GLOBAL):
        if isinstance(entry, Operator) and (entry.domain, entry.name) not in with_schema:
            known.setdefault((entry.domain, entry.name), set()).add(entry.since)
    listings = []
    for (domain, name), since in sorted(known.items()):
        found = {version: find(registries, domain, name, version, version) for version in since}
        if versions := sorted(version for version in found if found[version][0]):
            operator, kernels = found[versions[-1]]
            assert operator is not None
            newest = signature_of(domain, name, versions[-1])
            types = _types(newest) if newest else []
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
