"""What an operator's or a kernel's function asks for, read from its Python signature."""

import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from typing import Any, Literal

# Keywords that the runtime supplies to a function that names them. They are not attributes.
#   version       the schema's `since_version`
#   output_count  how many outputs the node lists
#   output_names  their names, of which an omitted one's is empty
#   rng           a numpy Generator, seeded from the session and the node's `seed` attribute
#   input_types   the operands' types before they were widened
#   differentiated  the part of the enclosing graph that computes attribute `y` from `xs` and `zs`
#   node_proto    the node itself
SUPPLIED = frozenset(
    (
        "version",
        "output_count",
        "output_names",
        "rng",
        "input_types",
        "differentiated",
        "node_proto",
    )
)


@dataclass(frozen=True, slots=True)
class PassedTo:
    """`**rest: Annotated[Any, PassedTo(f)]` asks for the keywords of `f`, and for no others."""

    target: Callable[..., Any]


@dataclass(frozen=True, slots=True)
class Parameters:
    attributes: frozenset[str]
    required: frozenset[str]  # attributes without a default in Python
    choices: dict[str, tuple[Any, ...]]  # the values of attributes annotated with Literal
    supplied: frozenset[str]
    takes_any_attribute: bool


def parameters_of(function: Callable[..., Any]) -> Parameters:
    parameters = with_passed_on(function)
    keywords = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
    attributes = [p for p in keywords if p.name not in SUPPLIED]
    return Parameters(
        attributes=frozenset(p.name for p in attributes),
        required=frozenset(p.name for p in attributes if p.default is p.empty),
        choices={p.name: values for p in attributes if (values := _literals(p.annotation))},
        supplied=frozenset(p.name for p in keywords) & SUPPLIED,
        takes_any_attribute=any(p.kind is p.VAR_KEYWORD for p in parameters),
    )


def with_passed_on(function: Callable[..., Any]) -> list[inspect.Parameter]:
    own = inspect.signature(function).parameters
    if is_dataclass(function):  # Each of its fields is an attribute.
        return [p.replace(kind=p.KEYWORD_ONLY) for p in own.values()]
    match [mark for p in own.values() for mark in getattr(p.annotation, "__metadata__", ())]:
        case [PassedTo(target)]:
            named = [p for p in own.values() if p.kind is not p.VAR_KEYWORD]
            return named + [p for p in with_passed_on(target) if p.name not in own]
    return list(own.values())


def _literals(annotation: Any) -> tuple[Any, ...]:
    """The values in `Literal[...]`, also inside a union or a sequence."""
    if typing.get_origin(annotation) is Literal:
        return typing.get_args(annotation)
    return tuple(value for part in typing.get_args(annotation) for value in _literals(part))
