"""Neighbouring elementwise nodes as one step, whose values between nodes stay in the cache.

The graph says which nodes may go together. The shapes of a run say which of those do.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from refonnx.errors import ExecutionError
from refonnx.native import chains
from refonnx.ops.core.signature import TypeKey
from refonnx.runtime.execute import execute
from refonnx.runtime.plan import Call, Plan, Step, is_ours, plan_steps
from refonnx.values.dtypes import Value
from refonnx.values.types import fits

_Shape: TypeAlias = tuple[int, ...]
_Links: TypeAlias = Mapping[Step, chains.Link]

_MOST_SHAPES = 64  # that one group keeps a plan for


def fuse(plan: Plan, constants: Mapping[str, Value], types: Mapping[str, TypeKey | None]) -> Plan:
    links = {step: link for step, _ in plan.steps if (link := _link(step, constants, types))}
    groups = _groups(plan, lambda step: step in links or None)
    steps = [_as_one(group, _Group.of(group, links)) if group[1:] else group[0] for group in groups]
    return plan_steps(steps, plan.results)


def _link(
    step: Step, constants: Mapping[str, Value], types: Mapping[str, TypeKey | None]
) -> chains.Link | None:
    if step.operator is None or len(step.outputs) != 1 or not is_ours(step):
        return None
    (output,) = step.outputs
    dtypes = [key for name in (*step.inputs, output) if isinstance(key := types[name], np.dtype)]
    if len(dtypes) <= len(step.inputs):  # An input is omitted, or only a run can tell its type.
        return None
    served = any(dtypes[0] in (kernel.dtypes or ()) for kernel in step.kernels)
    if not served and step.operator.name != "Transpose":
        return None
    known = [constants.get(name) for name in step.inputs]
    return chains.link(step.operator, step.attributes, step.inputs, output, known, dtypes[-1])


def _groups(plan: Plan, kind: Callable[[Step], Hashable | None]) -> list[list[Step]]:
    """The steps, cut into runs of one kind of which only the last result is read elsewhere.

    Only neighbours join, so no value is kept alive much longer than it was.
    """
    groups: list[list[Step]] = []
    dying: set[str] = set()
    operands: set[str] = set()
    for step, dead in reversed(plan.steps):
        operands = operands.difference(step.outputs).union(step.inputs)
        if not (
            groups
            and kind(step) is not None
            and kind(step) == kind(groups[-1][0])
            and dying.issuperset(step.outputs)
            and len(operands) <= chains.MOST_OPERANDS
            and len(groups[-1]) < chains.MOST_LINKS
        ):
            groups.append([])
            dying, operands = set(), set(step.inputs)
        groups[-1].append(step)
        dying.update(dead)
    return [group[::-1] for group in reversed(groups)]


def _operands(group: Sequence[Step]) -> tuple[str, ...]:
    made = {step.outputs[0] for step in group}
    return tuple({name: None for step in group for name in step.inputs if name not in made})


def _as_one(group: Sequence[Step], call: Call) -> Step:
    last = group[-1]
    return Step(last.node, last.version, _operands(group), last.outputs, call, None, {}, fused=True)


@dataclass(slots=True)
class _Group:
    """Nodes that may go together, and how they run on each set of shapes seen so far."""

    apart: Plan
    operands: tuple[str, ...]
    links: _Links
    plans: dict[tuple[_Shape, ...], Plan]

    @staticmethod
    def of(group: Sequence[Step], links: _Links) -> "_Group":
        return _Group(plan_steps(group, group[-1].outputs), _operands(group), links, {})

    def __call__(self, operands: Sequence[Value]) -> tuple[Sequence[Value], str]:
        shapes = tuple([x.shape for x in operands])
        if (plan := self.plans.get(shapes)) is None:
            if len(self.plans) >= _MOST_SHAPES:
                self.plans.clear()
            plan = self.plans[shapes] = self._plan_for(shapes)
        if len(plan.steps) == 1:
            return plan.steps[0][0].call(operands)
        return execute(plan, dict(zip(self.operands, operands, strict=True))), "fused"

    def _plan_for(self, given: Sequence[_Shape]) -> Plan:
        """Nodes of one shape make a program. A smaller one would be computed many times over."""
        shapes, kinds = dict(zip(self.operands, given, strict=True)), dict[Step, _Shape]()
        for step, _ in self.apart.steps:
            link = self.links[step]
            try:
                shape = shapes[link.output] = link.shape([shapes[name] for name in step.inputs])
            except ExecutionError:
                return self.apart
            if link.serves(math.prod(shape)) and (step.shape is None or fits(shape, step.shape)):
                kinds[step] = tuple(sorted(shape))  # which a Transpose keeps
        steps = []
        for group in _groups(self.apart, kinds.get):
            shape = shapes[group[-1].outputs[0]]
            pays = chains.pays(len(group), math.prod(shape))
            steps += [self._program(group, len(shape))] if pays else group
        return plan_steps(steps, self.apart.results)

    def _program(self, group: Sequence[Step], rank: int) -> Step:
        names, plan = _operands(group), plan_steps(group, group[-1].outputs)

        def apart(operands: Sequence[Value]) -> Value:
            return execute(plan, dict(zip(names, operands, strict=True)))[0]

        chain = chains.compose(names, [self.links[step] for step in group], rank, apart)
        return _as_one(group, lambda operands: ((chain(operands),), "fused"))
