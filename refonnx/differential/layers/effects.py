"""What the outputs of a model lose when some of its layers make another model's errors."""

import heapq
from collections.abc import Mapping, Sequence

import numpy as np

from refonnx.differential.examiner import Subject
from refonnx.differential.executed import is_float_tensor
from refonnx.differential.layers.distance import worst_error
from refonnx.errors import ExecutionError
from refonnx.runtime.execute import observe
from refonnx.runtime.plan import plan_steps
from refonnx.runtime.session import graph_of, session_scope
from refonnx.values.dtypes import Value

RUNS = 24  # of the whole model, for ranking however many layers there are
FIRST_GROUPS = 8
FEW = 16  # suspects, which can all be tried


class Effects:
    """`values` are all of the model's own. `changes` holds what a layer gave, and should have."""

    def __init__(
        self,
        subject: Subject,
        values: Mapping[str, Value],
        changes: Mapping[str, tuple[Value, Value]],
    ) -> None:
        graph = graph_of(subject.session)
        self._subject, self._values, self._changes = subject, values, changes
        self._outputs = [info.name for info in graph.outputs]
        self._steps = [step for step, _ in plan_steps(graph.steps, self._outputs).steps]
        self._places = {name: at for at, step in enumerate(self._steps) for name in step.outputs}
        self._known: dict[tuple[str, ...], float] = {(): 0.0}

    def of(self, names: Sequence[str]) -> float:
        """The error of the worst output, if only these layers err. They are in graph order."""
        if (key := tuple(names)) not in self._known:
            self._subject.examiner.progress("measuring effects", len(self._known), None)
            ours = [self._values[name] for name in self._outputs]
            self._known[key] = worst_error(ours, self._run(names))
        return self._known[key]

    def _run(self, names: Sequence[str]) -> list[Value] | None:
        """Only what the errors reach is computed again."""
        changed = set(names)
        plan = plan_steps(self._steps[self._places[names[0]] :], self._outputs)
        values, reached = {name: self._values[name] for name in (*plan.needs, "")}, set[str]()
        try:
            with session_scope(self._subject.session):
                for step, dead in plan.steps:
                    if reached.isdisjoint(step.inputs):
                        values |= {name: self._values[name] for name in step.outputs if name}
                    else:
                        observe(step, [], values)
                        reached.update(filter(None, step.outputs))
                    for name in changed.intersection(step.outputs):
                        values[name] = _with_error(values[name], *self._changes[name])
                        reached.add(name)
                    for name in dead:
                        del values[name]
        except ExecutionError:
            return None
        return [values[name] for name in self._outputs]

    def ranked(self, names: Sequence[str]) -> dict[str, float]:
        """The effects of single layers. Of too many, the groups that matter most are split."""
        budget = RUNS * len(self._steps)
        if sum(self._cost([name]) for name in names) <= budget:
            return {name: self.of([name]) for name in names}
        size, found = -(-len(names) // FIRST_GROUPS), {}
        groups = [names[start : start + size] for start in range(0, len(names), size)]
        heap: list[tuple[float, Sequence[str]]] = []
        while groups and budget > 0:
            for group in groups:
                budget -= self._cost(group)
                if len(group) == 1:
                    found[group[0]] = self.of(group)
                else:
                    heapq.heappush(heap, (-self.of(group), group))
            worst = heapq.heappop(heap)[1] if heap else ()
            groups = [worst[: len(worst) // 2], worst[len(worst) // 2 :]] if worst else []
        return found

    def _cost(self, names: Sequence[str]) -> int:
        return len(self._steps) - self._places[names[0]]

    def first_lasting(self, names: Sequence[str], least: float) -> int:
        """Where the errors begin that together move an output by over `least`.

        Earlier ones are harmless, as a clipped mask is, or undo each other, as those of a scale
        that was moved to the next layer do.
        """
        if len(names) <= FEW:
            return next(k for k in reversed(range(len(names))) if self.of(names[:k]) <= least)
        low, high = 0, len(names)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.of(names[:middle]) <= least else (low, middle)
        return low


def _with_error(value: Value, given: Value, right: Value) -> Value:
    if not isinstance(value, np.ndarray) or not value.shape == np.shape(given) == np.shape(right):
        return given
    if not is_float_tensor(value):
        return np.where(given == right, value, given)
    drift = value - right  # first, so that a huge mask cancels exactly
    moved = np.where(np.isfinite(drift), given + drift, np.where(given == right, value, given))
    return moved.astype(value.dtype, copy=False)
