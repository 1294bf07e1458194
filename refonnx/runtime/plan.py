"""A compiled graph, and the order in which its values are made and freed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from onnx import NodeProto

from refonnx.ops.core.registry import Kernel, Operator, is_built_in
from refonnx.ops.core.signature import TypeKey
from refonnx.values.dtypes import Value
from refonnx.values.types import Shape, ValueInfo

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
    attributes: dict[str, Any]  # decoded, defaults included; steps share it, so never change it
    kernels: Sequence[Kernel] = ()  # those that `call` may try
    shape: Shape | None = None  # of its first output, if `call` checks it against `value_info`
    fused: bool = False  # It stands for several nodes, and its errors already say which failed.


def is_ours(step: Step) -> bool:
    """Whether no plug-in has a part in the step."""
    return step.operator is not None and all(map(is_built_in, (step.operator, *step.kernels)))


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
    return plan_steps(graph.steps, results, every_step=every_step)


def plan_steps(steps: Sequence[Step], results: Sequence[str], *, every_step: bool = False) -> Plan:
    """The steps that `results` depend on, each value freed after its last use."""
    live, planned = set(results), []
    for step in reversed(steps):
        if not every_step and live.isdisjoint(step.outputs):
            continue
        dead = []
        for name in step.outputs:
            if name in live:
                live.remove(name)
            elif name:
                dead.append(name)
        for name in step.inputs:
            if name not in live and name:
                live.add(name)
                dead.append(name)
        planned.append((step, dead))
    planned.reverse()
    return Plan(planned, live, tuple(results))
