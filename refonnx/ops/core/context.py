"""What operators and kernels may ask of the run that they are part of."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from refonnx.errors import LimitError
from refonnx.values.dtypes import FLOAT64, DType, Value
from refonnx.values.memory import available_memory, require_room
from refonnx.values.types import ValueInfo


class Subgraph(Protocol):
    """A graph attribute, ready to run. It already sees the values of its outer scopes."""

    @property
    def inputs(self) -> Sequence[ValueInfo]: ...

    @property
    def outputs(self) -> Sequence[ValueInfo]: ...

    def __call__(self, *inputs: Value) -> list[Value]: ...

    def carries_privately(self, index: int) -> bool:
        """Whether, as a Loop's body, it keeps no older state of the sequence in input `index`."""


@dataclass(slots=True)
class Run:
    """The state of one run, or of one load."""

    threads: int = 1
    seed: int = 0
    memory: int = sys.maxsize  # bytes in one tensor
    seconds: float | None = None
    tolerate: Callable[[str], None] = lambda violation: None
    # Called after each node, at any depth: see `refonnx.runtime.execute.Hook`.
    hook: Callable[[Any], None] | None = None
    # Runs each part of a fused operator, if set: see `refonnx.ops.core.parts`.
    part_hook: Callable[[Any, Sequence[Value]], Any] | None = None
    # Whether to hold every operand and result to `memory`, and not only what operators reserve.
    watch_memory: bool = False
    kernels: bool = False  # Whether shortcuts may be taken: see `refonnx.ops.core.shortcuts`.
    took_shortcut: bool = False
    tolerated: int = 0  # how many violations it has met
    allowance: Iterator[int] | None = None  # Each `check_deadline` takes one.
    started: float = field(default_factory=time.monotonic)
    generators: dict[object, "np.random.Generator"] = field(default_factory=dict)


CURRENT_RUN: ContextVar[Run] = ContextVar("run", default=Run())  # noqa: B039


def reserve(shape: Iterable[int], dtype: DType = FLOAT64) -> None:
    """Call before making a tensor that can be far larger than the operands."""
    require_room(shape, dtype, CURRENT_RUN.get().memory)


def growth_limit() -> int:
    """The bytes in a value that grows trip by trip: it needs room for a copy of itself too."""
    return min(CURRENT_RUN.get().memory, available_memory() // 3)


def check_deadline() -> None:
    """Call in a Python loop whose length the operands' sizes do not bound."""
    run = CURRENT_RUN.get()
    if run.seconds is not None and time.monotonic() - run.started > run.seconds:
        raise LimitError(f"the run passed its time limit of {run.seconds:g} seconds")
    if run.allowance is not None and next(run.allowance, None) is None:
        raise LimitError("the run takes more steps than it was allowed")


def tolerate(violation: str) -> None:
    """Accept a common, harmless violation: a warning, or an error under `strict=True`."""
    run = CURRENT_RUN.get()
    run.tolerated += 1
    run.tolerate(violation)
