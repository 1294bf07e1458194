"""The table that open points enter themselves in."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from refonnx.differential.executed import ExecutedNode
from refonnx.ops.core.facts import ALL

# What is open: a truth value or a mask for all of a node's outputs, or a tuple with one for each.
Test = Callable[[ExecutedNode], Any]
# "refusable" is undefined, and a backend may also answer with an error. "padding" is undefined,
# and holds no part of the result, so it does not count as unchecked.
Kind = Literal[
    "convention", "shape convention", "undefined", "undefined shape", "refusable", "padding"
]
ELEMENTWISE = "(elementwise)"  # stands for every operator with that fact


@dataclass(frozen=True, slots=True)
class OpenPoint:
    name: str
    kind: Kind
    rule: str  # what refonnx returns
    test: Test
    # For a convention, the most by which another choice could move an element, if that is known.
    reach: Callable[[ExecutedNode], float] | None = None

    @property
    def is_convention(self) -> bool:
        return self.kind.endswith("convention")

    @property
    def opens_shape(self) -> bool:
        return "shape" in self.kind

    @property
    def allows_refusal(self) -> bool:
        return self.kind == "refusable" or self.opens_shape


BY_NAME: dict[str, OpenPoint] = {}
BY_OPERATOR: dict[str, list[OpenPoint]] = defaultdict(list)


def points_at(node: ExecutedNode) -> list[OpenPoint]:
    shared = BY_OPERATOR[ELEMENTWISE] if node.facts.elementwise == ALL else []
    return [*BY_OPERATOR.get(node.operator, ()), *shared] if node.y is not None else []


def open_point(
    name: str, kind: Kind, operators: str, reach: Callable[[ExecutedNode], float] | None = None
) -> Callable[[Test], Test]:
    """Register a test. Its docstring is the rule, as reports and the manual show it."""

    def decorate(test: Test) -> Test:
        point = BY_NAME[name] = OpenPoint(
            name, kind, " ".join((test.__doc__ or "").split()), test, reach
        )
        for operator in operators.split():
            BY_OPERATOR[operator].append(point)
        return test

    return decorate
