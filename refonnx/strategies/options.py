"""What may be generated: the caller's wishes, checked against the schemas."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from onnx import defs

from refonnx.ops.core.define import KNOWN_OPSETS, MICROSOFT
from refonnx.ops.core.facts import Facts
from refonnx.ops.core.registry import BUILT_IN, Operator, as_dtype, canonical_domain, facts_of, find
from refonnx.ops.core.schemas import signature_of
from refonnx.ops.core.signature import Formal, Signature
from refonnx.runtime.plugins import load_implementations
from refonnx.strategies.choices import Odds
from refonnx.strategies.rulebook import OUTPUT, Rule, rules
from refonnx.values.dtypes import DType, dtype_name, is_integer, is_numpy_type
from refonnx.values.text import suggestion

_TYPE_WEIGHTS = {"float32": 20, "int64": 8, "int32": 3, "float64": 3, "float16": 3, "bool": 2}
# Mostly those that today's runtimes load. The first is where cases shrink to.
_OPSET_WEIGHTS = {21: 16, 22: 22, 23: 12, 20: 8, 19: 8, 18: 8, 17: 5, 13: 3, 24: 3, 11: 1.5}


DEFAULT_NODES = 8  # beside those of patterns


@dataclass(frozen=True, slots=True)
class Region:
    """A piece of someone's model, as the text of a pattern."""

    text: str
    opset: int
    dtype: str  # for which `float` stands in it


class Combination(NamedTuple):
    """What a caller steers by. `dtype` is that of the node's data, named as numpy does."""

    operator: str  # with its domain, if that is not the default one
    version: int  # of the schema
    dtype: str


@dataclass(frozen=True, slots=True, eq=False)
class Schema:
    """One version of one operator, with all that it takes to generate it."""

    name: str  # qualified
    domain: str
    signature: Signature
    operator: Operator
    facts: Facts
    rule: Rule
    main: Formal  # whose element type counts as the node's
    dtypes: tuple[DType, ...]
    inferred: bool  # whether ONNX can tell its results' types

    def combination(self, dtype: DType) -> Combination:
        return Combination(self.name, self.signature.version, _name_of(dtype))


_name_of = cache(dtype_name)


@cache
def type_weight(dtype: DType) -> float:
    common = is_numpy_type(dtype) and dtype.kind != "c"
    return _TYPE_WEIGHTS.get(dtype.name, 0.7 if common else 0.25)


@cache
def element_types(formal: Formal) -> tuple[DType, ...]:
    """Of the tensors that a formal takes, alone or in a sequence: the most common first."""
    keys = {key[1] if isinstance(key, tuple) else key for key in formal.types}
    dtypes = (key for key in keys if isinstance(key, np.dtype))
    return tuple(sorted(dtypes, key=lambda dtype: (-type_weight(dtype), dtype.name)))


def _domain_of(name: str) -> str:
    return name.rpartition(".")[0]


@cache
def _newest(domain: str) -> int:
    installed = defs.C.schema_version_map().get(domain, (0, 0))[1]
    return KNOWN_OPSETS[domain] if domain == MICROSOFT else min(installed, KNOWN_OPSETS[domain])


@cache
def schema_at(name: str, opset: int) -> Schema | None:
    """None if the operator is absent from that opset of its domain, or deprecated."""
    domain, _, short = name.rpartition(".")
    signature = signature_of(domain, short, opset)
    if signature is None or signature.schema.deprecated:
        return None
    if signature.version != opset:
        return schema_at(name, signature.version)
    operator, entry = find([BUILT_IN], domain, short, opset, opset)[0], rules()[name]
    if operator is None:
        return None
    main = signature.output(0) if entry.typed_by == OUTPUT else signature.input(entry.typed_by)
    dtypes = tuple(t for t in element_types(main) if not entry.takes or entry.takes(t, opset))
    facts, inferred = facts_of(operator), signature.schema.has_type_and_shape_inference_function
    return Schema(name, domain, signature, operator, facts, entry, main, dtypes, inferred)


class Options:
    """The arguments of `cases`. An impossible combination is a ValueError."""

    def __init__(
        self,
        ops: Iterable[str] | None = None,
        dtypes: Iterable[Any] | None = None,
        opset: int | Mapping[str, int] | None = None,
        min_nodes: int = 1,
        max_nodes: int | None = None,
        *,
        constant_shapes: bool = False,
        special_values: bool = True,
        undefined: bool = True,
        regions: Iterable[Region] = (),
    ) -> None:
        load_implementations()
        self.bounded = max_nodes is not None  # whether the nodes of patterns count too
        max_nodes = max(DEFAULT_NODES, min_nodes) if max_nodes is None else max_nodes
        if not 1 <= min_nodes <= max_nodes:
            raise ValueError(
                f"min_nodes must be from 1 to max_nodes, but they are {min_nodes} and {max_nodes}"
            )
        self.named = ops is not None
        if ops is None:  # Only a backend that is known to have onnxruntime's operators gets them.
            pinned = opset if isinstance(opset, Mapping) else ()
            ops = [d or "ai.onnx" for d in KNOWN_OPSETS if d != MICROSOFT or d in pinned]
        names = _operator_names(ops)
        self.ops = sorted(names, key=_simplest_first)
        self.dtypes = None if dtypes is None else _element_types(dtypes)
        self.opsets = _opset_ranges(opset)
        self.min_nodes, self.max_nodes = min_nodes, max_nodes
        self.constant_shapes = constant_shapes
        self.special_values = special_values
        self.undefined = undefined
        self.regions = tuple(regions)  # which take the place of most of the library's patterns
        self._steer({})
        for name in self.ops:
            if names[name] and not self.opsets_for(name):
                raise ValueError(self._why_not(name))
        if not self.leaders:
            raise ValueError("no operator has any of these types in this opset")

    def steered(self, weights: Mapping[Combination, float]) -> "Options":
        """These options, with the odds of some combinations multiplied. 0 rules one out.

        It takes a few milliseconds, so steer once in many cases.
        """
        options = copy.copy(self)
        options._steer(dict(weights))
        if not options.leaders:
            raise ValueError("the weights rule out every combination")
        return options

    def _steer(self, weights: dict[Combination, float]) -> None:
        self.pattern_odds: dict[str, float] = {}  # factors, by name
        self._weights = weights
        self._types: dict[Schema, Odds[DType]] = {}
        self._shares: dict[Schema, float] = {}
        self._opsets_for: dict[str, Odds[int]] = {}
        self._menus: dict[tuple[int, ...], Odds[Schema]] = {}
        # The odds of each operator as a graph's first, which then decides the opset.
        self.leaders = Odds((name, self._lead_weight(name)) for name in self.ops)
        # A model's own operators need no asking for.
        everything = self.regions and not self.named
        self.pattern_operators = frozenset(rules() if everything else self.leaders.items)

    def _lead_weight(self, name: str) -> float:
        opsets = self.opsets_for(name)
        if not opsets:
            return 0
        if not self.named:
            return rules()[name].weight * opsets.bounds[-1]
        return opsets.bounds[-1] / sum(
            self.opsets[_domain_of(name)].weights[v] for v in opsets.items
        )

    def combinations(self) -> Iterator[Combination]:
        """Every one that can be generated."""
        for name in self.ops:
            for schema in dict.fromkeys(schema_at(name, v) for v in self.opsets_for(name).items):
                assert schema is not None
                yield from map(schema.combination, self.types_for(schema).items)

    def weight_of(self, schema: Schema, dtype: DType) -> float:
        return self._weights.get(schema.combination(dtype), 1.0) if self._weights else 1.0

    def types_for(self, schema: Schema) -> Odds[DType]:
        if schema not in self._types:
            wanted = [t for t in schema.dtypes if self.dtypes is None or t in self.dtypes]
            if not self.undefined:
                random, integers = schema.facts.random, schema.rule.open_for_integers
                wanted = [t for t in wanted if not (random or (integers and is_integer(t)))]
            odds = Odds((t, type_weight(t) * self.weight_of(schema, t)) for t in wanted)
            self._types[schema] = odds
            self._shares[schema] = odds.bounds[-1] / sum(map(type_weight, wanted)) if odds else 0
        return self._types[schema]

    def _share(self, schema: Schema | None) -> float:
        """How steering changes the odds of a schema as a whole."""
        return self._shares[schema] if schema and self.types_for(schema) else 0

    def opsets_for(self, name: str) -> Odds[int]:
        """The opsets of its domain in which an operator can be generated."""
        if name not in self._opsets_for:
            weights = self.opsets[_domain_of(name)].weights
            self._opsets_for[name] = Odds(
                (opset, weight * self._share(schema_at(name, opset)))
                for opset, weight in weights.items()
            )
        return self._opsets_for[name]

    def menu(self, opsets: Mapping[str, int]) -> Odds[Schema]:
        """The operators for a model that imports `opsets`."""
        key = tuple(opsets.values())
        if key not in self._menus:
            found = (schema_at(name, opsets[_domain_of(name)]) for name in self.leaders.items)
            self._menus[key] = Odds(
                (schema, self._share(schema) * (1 if self.named else schema.rule.weight))
                for schema in found
                if schema
            )
        return self._menus[key]

    def _why_not(self, name: str) -> str:
        domain = _domain_of(name)
        asked = self.opsets[domain].items
        present = [schema for opset in asked if (schema := schema_at(name, opset))]
        if not present:
            known = [v for v in range(1, _newest(domain) + 1) if schema_at(name, v)]
            if not known:
                return f"{name} is newer than the installed onnx"
            return (
                f"{name} is absent from opset {asked[0]}, or deprecated there: "
                f"it is in opsets {known[0]} to {known[-1]}"
            )
        if not any(schema.dtypes for schema in present):
            return f"{name} needs a package that is not installed: google-re2, or pillow for images"
        if any(self.dtypes is None or t in self.dtypes for s in present for t in s.dtypes):
            return f"the results of {name} are left open, so it needs undefined=True"
        takes = ", ".join(sorted({dtype_name(t) for schema in present for t in schema.dtypes}))
        wanted = ", ".join(sorted(map(dtype_name, self.dtypes or ())))
        where = f" in opset {asked[0]}" if len(asked) == 1 else ""
        return f"{name} cannot be of type {wanted}{where}: it takes {takes}"


def _simplest_first(name: str) -> tuple[bool, bool, str]:
    return name != "Identity", name not in ("Abs", "Add", "Neg", "Relu"), name


def _operator_names(ops: Iterable[str]) -> dict[str, bool]:
    """Each with whether it is named itself, and not just by its domain."""
    names: dict[str, bool] = {}
    for given in map(str, [ops] if isinstance(ops, str) else ops):
        if given and (domain := canonical_domain(given)) in KNOWN_OPSETS:
            # What onnxruntime adds to the default domain must be named itself.
            whole = (x for x in rules() if _domain_of(x) == domain and (domain or defs.has(x)))
            names = dict.fromkeys(whole, False) | names
            continue
        domain, _, short = given.rpartition(".")
        name = f"{canonical_domain(domain)}.{short}".lstrip(".")
        if name not in rules():
            near = suggestion(short, rules(), lambda known: known.rpartition(".")[2])
            near = near or suggestion(given, KNOWN_OPSETS)
            raise ValueError(f"{given!r} is not an operator or a domain that refonnx has{near}")
        names[name] = True
    if not names:
        raise ValueError("ops is empty: pass None for every operator")
    return names


def _element_types(dtypes: Iterable[Any]) -> frozenset[DType]:
    alone = isinstance(dtypes, str | type | np.dtype)
    try:
        if result := frozenset(map(as_dtype, [dtypes] if alone else dtypes)):
            return result
    except TypeError as error:
        raise ValueError(str(error)) from None
    raise ValueError("dtypes is empty: pass None for every type")


def _opset_ranges(opset: int | Mapping[str, int] | None) -> dict[str, Odds[int]]:
    given = {} if opset is None else opset if isinstance(opset, Mapping) else {"": opset}
    ranges = {}
    for domain in KNOWN_OPSETS:
        versions = range(_newest(domain), 0, -1)
        weights = {} if domain else {v: w for v, w in _OPSET_WEIGHTS.items() if v in versions}
        for version in versions:
            weights.setdefault(
                version, 100 / len(versions) if domain else 0.8 if version >= 7 else 0.2
            )
        ranges[domain] = Odds(weights.items())
    for written, version in given.items():
        domain = canonical_domain(written)
        if domain not in ranges:
            raise ValueError(f"{written!r} is not a domain that refonnx has")
        if version not in ranges[domain].items:
            raise ValueError(
                f"opset {version!r} of {domain or 'ai.onnx'} is not from 1 to {_newest(domain)}"
            )
        ranges[domain] = Odds([(int(version), 100)])
    return ranges
