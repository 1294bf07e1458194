"""What each node would lose in 16 bits, on the operands that it has in float32."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from refonnx.differential.executed import is_float_tensor, peak
from refonnx.differential.formats import format_of
from refonnx.differential.layers.distance import relative_error
from refonnx.differential.lowering.forms import form_of, has_work
from refonnx.differential.lowering.trials import Trials
from refonnx.errors import RefOnnxError
from refonnx.graph.walk import foldable
from refonnx.ops.core.registry import facts_of
from refonnx.runtime.execute import Event
from refonnx.runtime.plan import Step
from refonnx.values.dtypes import BFLOAT16, Array, Value, is_integer

LOSS = 4  # ULPs: a node that loses more has met something worse than rounding
BFLOAT16_OPSETS = 13, 14, 15, 16, 18, 22  # Each gave that type to more operators.
SMALL = 1 << 16  # elements. A larger constant is a weight, whose few tiny elements are harmless.


@dataclass(slots=True)
class NodeLoss:
    step: Step
    error: float = 0.0
    hazard: str = ""
    unfit: set[str] = field(default_factory=set)  # its values that are out of range


class Losses:
    """Fills in the trials' forms and expected outputs. A node that never runs is left alone."""

    def __init__(self, trials: Trials) -> None:
        self._trials, self._format = trials, format_of(trials.dtype)
        self.by_node: dict[str, NodeLoss] = {}  # by node name, in the order in which they ran
        self.fixed: dict[str, Step] = {}  # the nodes whose operators lack the type
        self._gained: Counter[int] = Counter()
        trials.expected = [trials.run(feeds, self._see) for feeds in trials.samples]

    @property
    def better_opset(self) -> int | None:
        """The oldest one in which the most nodes take the type, if the model's own is not that."""
        return max(sorted(self._gained), key=self._gained.__getitem__, default=None)

    def _see(self, event: Event) -> None:
        step, name, trials = event.step, event.step.node.name, self._trials
        if name in self.fixed or not has_work(event):
            return
        if name not in trials.forms:
            if (form := form_of(event, trials.dtype)) is None:
                self.fixed[name] = step
                later = (
                    x for x in BFLOAT16_OPSETS if trials.dtype == BFLOAT16 and x > step.version
                )
                self._gained.update(x for x in later if form_of(event, BFLOAT16, x))
                return
            trials.forms[name], self.by_node[name] = form, NodeLoss(step)
        self._measure(event, self.by_node[name])

    def _measure(self, event: Event, found: NodeLoss) -> None:
        step, form = event.step, self._trials.forms[event.step.node.name]
        try:
            narrow = self._trials.narrow_results(step, event.inputs)
            error = max(map(relative_error, event.outputs, narrow))
        except (RefOnnxError, ValueError, IndexError):
            error = math.inf
        found.error, hazards = max(found.error, error), []
        results = [(step.outputs[at], event.outputs[at], "") for at in form.results]
        operands = [(step.inputs[at], event.inputs[at], " of an operand") for at in form.operands]
        for name, x, whose in (*operands, *results):
            is_constant = name in self._trials.constants
            if (x.size <= SMALL or not is_constant) and (kind := self._out_of_range(x)):
                hazards.append(f"{kind}{whose}: it reaches {peak(x):.2g}")
                found.unfit.update(() if is_constant else [name])
        if not hazards and error > LOSS * self._format.eps and is_float_tensor(event.outputs[0]):
            hazards.append(self._cause(event, [x for _, x, _ in operands]))
        found.hazard = found.hazard or next(iter(hazards), "")

    def _out_of_range(self, x: Array) -> str:
        if (largest := peak(x)) > self._format.max:
            return "overflow"
        is_low = largest < 64 * self._format.tiny
        is_lost = is_low and relative_error(x, self._trials.through(x)) > LOSS * self._format.eps
        return "underflow" if is_lost else ""

    def _cause(self, event: Event, operands: list[Array]) -> str:
        """Of a loss although the values are in range as a whole."""
        operator = event.step.node.op_type
        if facts_of(event.step.operator).blends or operator in ("Add", "Sub", "Sum", "Mean"):
            return "cancellation"
        if any(np.any((x != 0) & (np.abs(x) < self._format.tiny / 16)) for x in operands):
            return "underflow in a part of an operand"
        return "it magnifies the rounding of an operand"

    def index_arithmetic(self) -> set[str]:
        """The nodes that work out integers from sizes and constants alone.

        Those often lie right at a step, so that another runtime's rounding or another size tips
        them, and converting them saves nothing.
        """
        graph = self._trials.graph
        known = foldable((x.node for x in graph.steps), self._trials.constants, {}, shapes=True)
        needed, found = set[str](), set[str]()
        for step in reversed(graph.steps):
            if not known.issuperset(step.outputs) or step.node.op_type in ("Shape", "Size"):
                continue
            result = graph.types.get(step.outputs[0])
            if step.node.op_type == "Cast" and isinstance(result, np.dtype) and is_integer(result):
                needed.update(step.inputs)
            elif step.node.name in self.by_node and not needed.isdisjoint(step.outputs):
                needed.update(step.inputs)
                found.add(step.node.name)
        return found

    def groups(self) -> list[list[str]]:
        """The nodes with a hazard. Those that share a value out of range must stay together."""
        touching: dict[str, list[str]] = defaultdict(list)
        for node, found in self.by_node.items():
            for name in found.unfit:
                touching[name].append(node)
        groups, seen = [], set()
        for first in (node for node, found in self.by_node.items() if found.hazard):
            group, pending = [], [first]
            while pending:
                if (node := pending.pop()) not in seen:
                    seen.add(node)
                    group.append(node)
                    pending += (
                        x for name in self.by_node[node].unfit for x in touching.pop(name, ())
                    )
            groups += [group] * bool(group)
        return groups


def errors_so_far(trials: Trials, *conversions: Collection[str]) -> list[dict[str, float]]:
    """For each conversion, the error of each node's first result. In a body, on the first trip."""
    found: list[dict[str, float]] = [{} for _ in conversions]

    def keep(right: dict[str, Value], event: Event) -> None:
        if event.step.node.name in trials.forms:
            right.setdefault(event.step.node.name, event.outputs[0])

    def measure(right: dict[str, Value], errors: dict[str, float], event: Event) -> None:
        if (node := event.step.node.name) in right:
            error = relative_error(right.pop(node), event.outputs[0])
            errors[node] = max(errors.get(node, 0.0), error)

    for feeds in trials.samples:
        values: dict[str, Value] = {}
        trials.run(feeds, partial(keep, values))
        for lowered, errors in zip(conversions, found, strict=True):
            trials.attempt(feeds, lowered, partial(measure, dict(values), errors))
    return found
