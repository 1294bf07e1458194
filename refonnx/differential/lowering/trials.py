"""Runs of a float32 model in which chosen nodes round as they would in 16 bits."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

from refonnx.differential.examiner import Progress
from refonnx.differential.layers.distance import worst_error
from refonnx.differential.lowering.forms import Form, narrowed_constant
from refonnx.differential.lowering.preparing import is_control_flow
from refonnx.errors import ExecutionError
from refonnx.ops.core.registry import facts_of
from refonnx.runtime.execute import Body, Event
from refonnx.runtime.outputs import Outputs
from refonnx.runtime.plan import Call, Graph, Step
from refonnx.runtime.session import Session, graph_of, run_with_hook
from refonnx.values.dtypes import FLOAT32, Array, DType, Value
from refonnx.values.rounding import round_to

KEPT_BYTES = 1 << 29  # of rounded weights. Any others are rounded anew in each run.


def graphs_in(graph: Graph) -> Iterator[Graph]:
    yield graph
    for step in (step for step in graph.steps if is_control_flow(step.node)):
        for body in (x for x in step.attributes.values() if isinstance(x, Body)):
            yield from graphs_in(body.graph)


class Trials:
    """Nothing is converted, so a trial costs one run. It takes the session for its own."""

    def __init__(
        self, session: Session, samples: Sequence[Mapping[str, Value]], dtype: DType, bar: Progress
    ) -> None:
        self.samples, self.dtype, self._session, self._progress = samples, dtype, session, bar
        self.forms: dict[str, Form] = {}  # by node name; `Losses` fills it in
        self.expected: list[Outputs] = []  # for each sample; the same
        self._lowered: Collection[str] = ()
        self._errors: dict[frozenset[str], float] = {frozenset(): 0.0}
        self._rounded: dict[tuple[Step, int], Array] = {}
        self._room = KEPT_BYTES
        self._calls: dict[Step, Call] = {}
        self.constants: set[str] = set()
        self.graph = graph_of(session)
        for graph in graphs_in(self.graph):
            self.constants |= graph.constants.keys() - {info.name for info in graph.inputs}
            for step in graph.steps:
                self._calls[step], step.call = step.call, partial(self._call, step)
                self.constants.update(step.outputs if step.node.op_type == "Constant" else ())

    @property
    def count(self) -> int:
        return len(self._errors)

    def error(self, lowered: Collection[str]) -> float:
        """That of the worst output for the worst sample, if these nodes are converted."""
        if (key := frozenset(lowered)) not in self._errors:
            self._progress("trying conversions", self.count, None)
            runs = (self.attempt(feeds, key) for feeds in self.samples)
            self._errors[key] = max(map(worst_error, self.expected, runs))
        return self._errors[key]

    def attempt(
        self,
        feeds: Mapping[str, Value],
        lowered: Collection[str],
        see: Callable[[Event], None] | None = None,
    ) -> Outputs | None:
        """None if it fails, as it does where a rounded number was a size or an index."""
        self._lowered = lowered
        try:
            return self.run(feeds, see)
        except ExecutionError:
            return None
        finally:
            self._lowered = ()

    def run(self, feeds: Mapping[str, Value], see: Callable[[Event], None] | None) -> Outputs:
        def hook(event: Event) -> None:  # With a hook, no nodes are folded or fused.
            if see and event.step in self._calls:
                see(event)

        return run_with_hook(self._session, feeds, None, hook)

    def _call(self, step: Step, operands: Sequence[Value]) -> tuple[Sequence[Value], str]:
        if step.node.name in self._lowered:
            return self.narrow_results(step, operands), "rounded"
        return self._calls[step](operands)

    def narrow_results(self, step: Step, operands: Sequence[Value]) -> list[Value]:
        form, operands = self.forms[step.node.name], list(operands)
        copied = facts_of(step.operator).copied(step.attributes, operands)
        clips = step.node.op_type == "ConstantOfShape"
        for at in form.operands:
            is_constant = step.inputs[at] in self.constants
            if is_constant and at in copied and step.node.op_type == "Gather":
                clips = True  # A large table need not be rounded whole.
            elif is_constant:
                operands[at] = self._constant(step, at, operands[at])
            elif at not in copied:
                operands[at] = self.through(operands[at])
        results = list(self._calls[step](operands)[0])
        for at in form.results:
            results[at] = self.through(results[at], is_constant=clips)
        return results

    def through(self, x: Array, *, is_constant: bool = False) -> Array:
        return round_to((narrowed_constant if is_constant else round_to)(x, self.dtype), FLOAT32)

    def _constant(self, step: Step, at: int, x: Array) -> Array:
        if (rounded := self._rounded.get((step, at))) is None:
            rounded = self.through(x, is_constant=True)
            if x.nbytes <= self._room:
                self._rounded[step, at], self._room = rounded, self._room - x.nbytes
        return rounded
