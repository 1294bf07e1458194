"""A model, compiled once and run many times."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from numbers import Integral
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from onnx import ModelProto

from refonnx.ops.core.context import Run
from refonnx.ops.core.registry import BUILT_IN, GLOBAL, Registry
from refonnx.ops.core.signature import type_key
from refonnx.runtime.compile import compile_model
from refonnx.runtime.declarations import check_output_type
from refonnx.runtime.execute import Hook, active, execute, is_observed, observe
from refonnx.runtime.feeds import accept_feeds, lend, release, unknown_name
from refonnx.runtime.limits import Limits, available_cores
from refonnx.runtime.load import ModelSource, load_model
from refonnx.runtime.outputs import Outputs, TraceStep
from refonnx.runtime.plan import Graph, Plan, plan_for
from refonnx.runtime.plugins import load_implementations
from refonnx.runtime.prepare import Preparer
from refonnx.runtime.scope import Compiler
from refonnx.runtime.violations import Violations, check_output_shape
from refonnx.values.dtypes import Value
from refonnx.values.memory import available_memory
from refonnx.values.rounding import unrounded
from refonnx.values.types import ValueInfo

Precision: TypeAlias = Literal["declared", "float64"]
Feeds: TypeAlias = Mapping[str, Any]

_PRECISIONS = get_args(Precision)
_MOST_PARTIAL_PLANS = 64


class Session:
    """A model, ready to run. One session serves several threads at once.

    precision: "float64" rounds nothing between nodes, and returns float64.
    kernels: False runs numpy alone.
    threads: how many the kernels may use; by default, all that the process may. BLAS has its own.
    seed: for random operators without a seed of their own.
    strict: refuse the harmless violations that are otherwise a `ModelWarning`.
    registry: operators and kernels for this session alone.
    """

    def __init__(
        self,
        model: ModelSource,
        *,
        precision: Precision = "declared",
        kernels: bool = True,
        threads: int | None = None,
        seed: int = 0,
        strict: bool = False,
        limits: Limits | None = None,
        registry: Registry | None = None,
    ) -> None:
        if precision not in _PRECISIONS:
            raise ValueError(f"precision must be 'declared' or 'float64', not {precision!r}")
        if threads is not None and (threads := _integer("threads", threads)) < 1:
            raise ValueError(f"threads must be at least 1, not {threads!r}")
        if limits is not None and not isinstance(limits, Limits):
            raise ValueError(f"limits must be a refonnx.Limits, not {limits!r}")
        load_implementations()
        self._unrounded = precision == "float64"
        self._kernels = kernels
        self._threads = threads or available_cores()
        self._seed = _integer("seed", seed)
        self._limits = limits
        self._seconds = limits.seconds if limits else None
        self._memory = available_memory()
        self._watch_memory = False
        if limits and limits.memory:
            self._memory, self._watch_memory = limits.memory, True
        self._violations = Violations(strict=strict)
        registries = [GLOBAL, BUILT_IN] if registry is None else [registry, GLOBAL, BUILT_IN]
        with active(self._new_run()):
            proto, external = load_model(model)
            compiler = Compiler(registries, kernels, self._unrounded, external)
            self._graph = graph = self._compile(proto, compiler)
        if external and external.largest > self._memory:
            self._watch_memory = True
        self._feedable = {info.name: info for info in graph.inputs}
        self._required = [name for name in self._feedable if name not in graph.constants]
        self._plan = plan_for(graph, [info.name for info in graph.outputs])
        self._partial_plans: dict[tuple[str, ...], Plan] = {}
        self._preparer = Preparer(graph, self._memory, fusing=kernels and not self._unrounded)
        self._violations.loaded()

    def _compile(self, model: ModelProto, compiler: Compiler) -> Graph:
        return compile_model(model, compiler)

    @property
    def inputs(self) -> list[ValueInfo]:
        """The inputs that need a feed. One that has an initializer takes a feed too."""
        return [self._feedable[name] for name in self._required]

    @property
    def outputs(self) -> list[ValueInfo]:
        return list(self._graph.outputs)

    def run(self, feeds: Feeds | None = None, outputs: Sequence[str] | None = None) -> Outputs:
        """The graph's outputs, or any values of the main graph that `outputs` names."""
        return self._run(feeds, outputs)

    def trace(self, feeds: Feeds | None = None) -> Iterator[TraceStep]:
        """Run the main graph's nodes one at a time, as the iterator is advanced."""
        run = self._new_run()
        with active(run):
            values = self._graph.constants | self._accept(feeds, self._required)
        return self._trace(run, values)

    def _trace(self, run: Run, values: dict[str, Value]) -> Iterator[TraceStep]:
        for step, dead in plan_for(self._graph, (), every_step=True).steps:
            with active(run):
                event = observe(step, dead, values)
            self._violations.report()
            node = step.node
            inputs = [*event.inputs[: len(node.input)], *[None] * len(node.input)]
            paused = time.monotonic()
            yield TraceStep(
                node,
                Outputs(node.input, map(lend, inputs[: len(node.input)])),
                Outputs(node.output[: len(event.outputs)], map(lend, event.outputs)),
                event.implementation,
                event.seconds,
            )
            run.started += time.monotonic() - paused  # The caller's time is not the run's.

    def _run(
        self, feeds: Feeds | None, outputs: Sequence[str] | None = None, hook: Hook | None = None
    ) -> Outputs:
        plan, required = self._plan, self._required
        if outputs is not None:
            plan = self._plan_for((outputs,) if isinstance(outputs, str) else tuple(outputs))
            required = [name for name in required if name in plan.needs]
        run, constants = self._new_run(hook), self._graph.constants
        with active(run):
            values = self._accept(feeds, required)
            if not is_observed(run):
                plan, constants = self._preparer.start(plan, values)
            values = constants | values
            results = execute(plan, values)
            if outputs is None:
                self._check_outputs(results)
            results = release(results)
        if self._violations.pending:
            self._violations.report()
        return Outputs(plan.results, results)

    def _check_outputs(self, results: Sequence[Value]) -> None:
        for index, info in enumerate(self._graph.outputs):
            value = results[index]
            if isinstance(value, np.ndarray):
                if value.dtype is not info.declared.dtype and not self._unrounded:
                    check_output_type(info, value.dtype)
                if value.shape != info.declared.shape:
                    check_output_shape(info, value)
            elif not self._unrounded:
                check_output_type(info, type_key(value))

    def _plan_for(self, names: tuple[str, ...]) -> Plan:
        if (plan := self._partial_plans.get(names)) is None:
            for name in names:
                if not name or name not in self._graph.types:
                    raise unknown_name("output", name, self._graph.types)
            plan = plan_for(self._graph, names)
            if len(self._partial_plans) < _MOST_PARTIAL_PLANS:
                self._partial_plans[names] = plan
        return plan

    def _accept(self, feeds: Feeds | None, required: Sequence[str]) -> dict[str, Value]:
        values = accept_feeds({} if feeds is None else feeds, self._feedable, required)
        if self._unrounded:
            values = {name: unrounded(value) for name, value in values.items()}
        return values

    def _new_run(self, hook: Hook | None = None) -> Run:
        tolerate, watch = self._violations.tolerate, self._watch_memory
        limits = self._memory, self._seconds
        return Run(self._threads, self._seed, *limits, tolerate, hook, None, watch, self._kernels)


def _integer(option: str, value: object) -> int:
    if type(value) is int:
        return value
    if not isinstance(value, Integral):
        raise ValueError(f"{option} must be an integer, not {value!r}")
    return int(value)


# For the layers above, which need more of a session than its users do.


def graph_of(session: Session) -> Graph:
    return session._graph


def run_with_hook(
    session: Session, feeds: Feeds, outputs: Sequence[str] | None, hook: Hook | None
) -> Outputs:
    return session._run(feeds, outputs, hook)


def accepted_feeds(session: Session, feeds: Feeds) -> dict[str, Value]:
    return accept_feeds(feeds, session._feedable, session._required)


def session_scope(session: Session) -> AbstractContextManager[None]:
    """The session's limits and settings, for work outside a run."""
    return active(session._new_run())


def run(
    model: ModelSource,
    feeds: Feeds | None = None,
    outputs: Sequence[str] | None = None,
    **options: Any,
) -> Outputs:
    """What `model` should output for `feeds`. Takes the options of `Session`."""
    return Session(model, **options).run(feeds, outputs)
