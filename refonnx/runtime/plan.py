"""A compiled graph, and the order in which its values are made and freed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from onnx import NodeProto

from refonnx.ops.registry import Operator
from refonnx.ops.signature import TypeKey
from refonnx.values.dtypes import Value
from refonnx.values.types import ValueInfo

# Operands to results, and the label of the implementation that gave them.
Call: TypeAlias = Callable[[Sequence[Value]], tuple[Sequence[Value], str]]


@dataclass(slots=True, eq=False)
class Step:
    """One node, ready to run."""

    node: NodeProto
    version: int  # of the operator's schema; without one, of the opset
    inputs: tuple[str, ...]  # the node's, then what its subgraphs read from outside
    outputs: tuple[str, ...]
    call: Call
    operator: Operator | None  # None for the call of a function
    attributes: dict[str, Any]  # decoded, defaults included


@dataclass(slots=True, eq=False)
class Graph:
    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    constants: dict[str, Value]  # the initializers, and None under the empty name
    captures: tuple[str, ...]  # the names that it reads from outer scopes
    steps: list[Step]
    types: dict[str, TypeKey | None]  # of every name; None if only a run can tell


@dataclass(slots=True, eq=False)
class Plan:
    steps: list[tuple[Step, list[str]]]  # each with the names that are dead after it
    needs: set[str]  # what must be there before the first step
    results: tuple[str, ...]


def plan_for(graph: Graph, results: Sequence[str], *, every_step: bool = False) -> Plan:
    """The steps that `results` depend on, each value freed after its last use."""
    live = {"", *results}
    steps = []
    for step in reversed(graph.steps):
        made = [name for name in step.outputs if name]
        if every_step or not live.isdisjoint(made):
            dead = list({name for name in (*step.inputs, *made) if name not in live})
            live.update(step.inputs)
            live.difference_update(made)
            steps.append((step, dead))
    steps.reverse()
    return Plan(steps, live, tuple(results))
