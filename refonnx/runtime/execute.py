"""The run loop."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from onnx import NodeProto

from refonnx.errors import ExecutionError, LimitError, RefOnnxError
from refonnx.graph.walk import node_label
from refonnx.ops.core.context import CURRENT_RUN, Run, check_deadline
from refonnx.ops.core.registry import qualified_name
from refonnx.runtime.limits import MAX_NESTING, check_operands, check_results
from refonnx.runtime.ownership import sole_output
from refonnx.runtime.plan import Graph, Plan, Step, plan_for
from refonnx.values.dtypes import Value
from refonnx.values.types import ValueInfo, describe

_TOO_DEEP = f"the model is nested too deeply: the limit on nesting depth is {MAX_NESTING}"
# How numpy refuses a rank over 64, and sizes whose product overflows even though one is 0.
_BEYOND_NUMPY = ("array is too big", "maximum supported dim", "Maximum allowed", "iterator is too")


@dataclass(slots=True)
class Event:
    """A step that has just run."""

    step: Step
    inputs: list[Value]
    outputs: Sequence[Value]
    implementation: str
    seconds: float


# Sees each event at every depth, and may replace its outputs before later nodes read them.
Hook: TypeAlias = Callable[[Event], None]


class active:
    """Makes `run` the current one. Overflow and NaN are results here, so numpy stays quiet."""

    __slots__ = ("_quiet", "_run", "_token")

    def __init__(self, run: Run) -> None:
        self._run, self._quiet = run, np.errstate(all="ignore")

    def __enter__(self) -> None:
        self._token = CURRENT_RUN.set(self._run)
        self._quiet.__enter__()

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._quiet.__exit__(None, None, None)
        CURRENT_RUN.reset(self._token)
        if error is None:
            return
        if isinstance(error, MemoryError):
            raise LimitError(f"out of memory: {error}".removesuffix(": ")) from error
        if isinstance(error, RecursionError):
            raise LimitError(_TOO_DEEP) from None


def execute(plan: Plan, values: dict[str, Value]) -> list[Value]:
    """Run a plan on `values`, which it uses up."""
    if is_observed(CURRENT_RUN.get()):
        check_deadline()
        for step, dead in plan.steps:
            observe(step, dead, values)
        return [values[name] for name in plan.results]
    # Plain loops: on tiny tensors, comprehensions and `zip` would cost as much as the operator.
    for step, dead in plan.steps:
        operands = []
        for name in step.inputs:
            operands.append(values[name])
        try:
            results = step.call(operands)[0]
        except Exception as error:
            if step.fused:
                raise
            raise at_node(error, step.node, step.version, operands) from error
        if len(results) == 1:
            values[step.outputs[0]] = results[0]
        else:
            values.update(zip(step.outputs, results, strict=False))
        del results
        for name in dead:
            del values[name]
    return [values[name] for name in plan.results]


def is_observed(run: Run) -> bool:
    """Whether a hook or a limit has to see each node."""
    return run.hook is not None or run.seconds is not None or run.watch_memory


def observe(step: Step, dead: list[str], values: dict[str, Value]) -> Event:
    """Run one step under the limits and the hook."""
    operands = [values[name] for name in step.inputs]
    run, started = CURRENT_RUN.get(), time.perf_counter()
    try:
        check_deadline()
        if run.watch_memory:
            check_operands(step.operator, operands)
        results, implementation = step.call(operands)
        if run.watch_memory:
            check_results(results)
    except Exception as error:
        raise at_node(error, step.node, step.version, operands) from error
    if run.took_shortcut and implementation == "numpy":
        implementation = "C"
    run.took_shortcut = False
    event = Event(step, operands, results, implementation, time.perf_counter() - started)
    if hook := run.hook:
        hook(event)
    values.update(zip(step.outputs, event.outputs, strict=False))
    for name in dead:
        del values[name]
    return event


class Body:
    """A subgraph or a function, as a callable."""

    def __init__(self, graph: Graph, plan: Plan | None = None, outer: Sequence[Value] = ()) -> None:
        self.graph = graph
        self.inputs: Sequence[ValueInfo] = graph.inputs
        self.outputs: Sequence[ValueInfo] = graph.outputs
        self._plan = plan or plan_for(graph, [info.name for info in graph.outputs])
        self._start = graph.constants | dict(zip(graph.captures, outer, strict=False))

    def within(self, scope: dict[str, Value]) -> "Body":
        """This body, seeing the current values of its outer scopes."""
        return Body(self.graph, self._plan, [scope[name] for name in self.graph.captures])

    @property
    def outer_values(self) -> dict[str, Value]:
        return {name: self._start[name] for name in self.graph.captures}

    def __call__(self, *inputs: Value) -> list[Value]:
        return execute(self._plan, self._values(inputs))

    def carries_privately(self, index: int) -> bool:
        carried = 2 <= index < len(self.inputs)
        return carried and sole_output(self.graph, self.inputs[index].name) == index - 1

    def record(self, *inputs: Value) -> list[Event]:
        """Run, and keep every step's operands and results."""
        values = self._values(inputs)
        return [observe(step, dead, values) for step, dead in self._plan.steps]

    def _values(self, inputs: Sequence[Value]) -> dict[str, Value]:
        if len(inputs) != len(self.inputs):
            raise ExecutionError(f"the body takes {len(self.inputs)} inputs but gets {len(inputs)}")
        given = {info.name: value for info, value in zip(self.inputs, inputs, strict=True)}
        return self._start | given


def at_node(
    error: Exception, node: NodeProto, version: int | None, operands: Sequence[Value] | str = ""
) -> RefOnnxError:
    """`error` as one of ours, saying where it arose. `operands` may be described already."""
    kind: type[RefOnnxError] = ExecutionError
    cause = str(error) or type(error).__name__
    if isinstance(error, RefOnnxError):
        kind = type(error)
    elif isinstance(error, MemoryError):
        kind, cause = LimitError, f"out of memory: {cause}"
    elif isinstance(error, ValueError) and cause.startswith(_BEYOND_NUMPY):
        kind, cause = LimitError, f"a shape is past the limit of what numpy can hold: {cause}"
    elif isinstance(error, RecursionError):
        kind, cause = LimitError, _TOO_DEEP
    operator = qualified_name(node.domain, node.op_type) + (f"-{version}" if version else "")
    if not isinstance(operands, str):
        operands = ", ".join(map(describe, operands[: len(node.input)]))
    return kind(f"{cause}\n  at {node_label(node)}: {operator}({operands})")
