"""Which function implements which operator, and which kernels may stand in for it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias, TypeVar, get_args

import numpy as np
from onnx.defs import OpSchema

from refonnx.ops.core.facts import COMPUTES, HOLDS, Facts
from refonnx.ops.core.parameters import Parameters, parameters_of
from refonnx.values.dtypes import DTYPES_BY_NAME, STRING, DType
from refonnx.values.text import as_str, one_line, suggestion

Numerics: TypeAlias = Literal["exact", "elementary", "accumulating"]
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False, kw_only=True)
class Implementation:
    """A function that serves the versions `since` to `until` of one operator."""

    name: str
    domain: str
    since: int
    until: int | None
    function: Callable[..., Any]

    @cached_property
    def parameters(self) -> Parameters:
        return parameters_of(self.function)


@dataclass(frozen=True, eq=False, kw_only=True)
class Operator(Implementation):
    """The meaning of an operator, in numpy."""

    # "exact" gets operands as they are; the others get floats as float64.
    numerics: Numerics
    facts: Facts | None = None  # None for a plug-in's: see `facts_of`
    # The attribute that names the type of those outputs that no input's type decides.
    typed_by: str | None = None
    # Whether the result depends on the operands' bits, so that they can never be left unrounded.
    reads_bits: bool = False
    # For an operator that `onnx.defs` does not hold.
    schema: OpSchema | None = None
    # Built-in operators leave defaults and type checks to a schema, so never run without one.
    needs_schema: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Kernel(Implementation):
    """A faster way to an operator's result."""

    dtypes: frozenset[DType] | None  # of the first operand
    label: str


class DeclinedError(Exception):
    """From deep inside a kernel: there is no loop for these types, or no view of this layout."""


class Registry:
    """Operators and kernels for the sessions that are given it, ahead of the global ones."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], tuple[Implementation, ...]] = {}

    def _add(self, entry: Implementation) -> None:
        key = entry.domain, entry.name
        self._entries[key] = (entry, *self._entries.get(key, ()))


BUILT_IN = Registry()
GLOBAL = Registry()


def registering(
    kind: type[Implementation], registry: Registry, **fields: Any
) -> Callable[[Function], Function]:
    """A decorator that makes a function an operator or a kernel with these fields."""

    def decorate(function: Function) -> Function:
        registry._add(kind(function=function, **fields))
        return function

    return decorate


def entries(registry: Registry) -> Iterator[Implementation]:
    for group in registry._entries.values():
        yield from group


def candidates(registries: Iterable[Registry], domain: str, name: str) -> tuple[object, ...]:
    """All that `find` chooses from. While this stays equal, so does its choice."""
    key = domain, name
    groups: tuple[object, ...] = ()
    for registry in registries:
        groups += (registry._entries.get(key),)
    return groups


def is_built_in(entry: Implementation) -> bool:
    return entry in BUILT_IN._entries.get((entry.domain, entry.name), ())


def facts_of(operator: Operator | None) -> Facts:
    """A plug-in takes those of the operator that it replaces. None stands for a function."""
    if operator is None:
        return HOLDS(touches="none")
    if operator.facts is not None:
        return operator.facts
    replaced = BUILT_IN._entries.get((operator.domain, operator.name), ())
    known = (entry.facts for entry in replaced if isinstance(entry, Operator) and entry.facts)
    return next(known, COMPUTES)(fused=False)


def find(
    registries: Iterable[Registry], domain: str, name: str, opset: int, version: int
) -> tuple[Operator | None, list[Kernel]]:
    """The operator and its kernels, best first, for a schema `version` that `opset` selects.

    The search stops at the first registry with an operator: kernels further down were written
    for a meaning that it has replaced.
    """
    kernels: list[Kernel] = []
    for registry in registries:
        serving = [
            entry
            for entry in registry._entries.get((domain, name), ())
            if entry.since <= opset and (entry.until is None or version <= entry.until)
        ]
        kernels += [entry for entry in serving if isinstance(entry, Kernel)]
        if operators := [entry for entry in serving if isinstance(entry, Operator)]:
            return max(operators, key=lambda operator: operator.since), kernels
    return None, kernels


def canonical_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def qualified_name(domain: str, name: str) -> str:
    return one_line(f"{domain}.{name}" if domain else as_str(name))


def op(
    name: str,
    *,
    domain: str = "",
    since: int = 1,
    until: int | None = None,
    numerics: Numerics = "exact",
    registry: Registry | None = None,
) -> Callable[[Function], Function]:
    """Register a function of arrays, with keyword-only attributes, as an operator.

    It returns one value, or a tuple for several outputs. Unless `numerics` is "exact", its float
    operands arrive as float64 and its results are rounded once to their declared type.
    """
    if numerics not in get_args(Numerics):
        raise ValueError(f"numerics must be one of {get_args(Numerics)}, not {numerics!r}")
    serves = {"name": name, "domain": canonical_domain(domain), "since": since, "until": until}
    return registering(Operator, registry or GLOBAL, numerics=numerics, **serves)


def kernel(
    name: str,
    *,
    domain: str = "",
    since: int = 1,
    until: int | None = None,
    dtypes: Iterable[Any] | None = None,
    label: str = "kernel",
    registry: Registry | None = None,
) -> Callable[[Function], Function]:
    """Register a faster path for an operator, tried when the first operand is of `dtypes`.

    It is called as the operator is, but with operands in their declared types, and declines a
    call by returning `NotImplemented`. It is not tried on a node that gives an attribute that it
    does not take a value other than the default. Traces and profiles show `label`.
    """
    served = None if dtypes is None else frozenset(map(as_dtype, dtypes))
    serves = {"name": name, "domain": canonical_domain(domain), "since": since, "until": until}
    return registering(Kernel, registry or GLOBAL, dtypes=served, label=label, **serves)


def as_dtype(dtype: Any) -> DType:
    """The element type that ONNX's name, or anything that numpy takes for a type, stands for."""
    with suppress(TypeError):
        found = np.dtype(DTYPES_BY_NAME.get(dtype, dtype))
        if found.kind == "U" or found in DTYPES_BY_NAME.values():
            return STRING if found.kind == "U" else found
    near = suggestion(dtype, [*DTYPES_BY_NAME, *map(str, DTYPES_BY_NAME.values())])
    raise TypeError(f"{dtype!r} is not an element type of ONNX{near}")
