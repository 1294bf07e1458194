"""What operators and kernels may ask of the run that they are part of."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from refonnx.errors import LimitError
from refonnx.values.dtypes import FLOAT64, DType, Value
from refonnx.values.types import ValueInfo


class Subgraph(Protocol):
    """A graph attribute, ready to run. It already sees the values of its outer scopes."""

    @property
    def inputs(self) -> Sequence[ValueInfo]: ...

    @property
    def outputs(self) -> Sequence[ValueInfo]: ...

    def __call__(self, *inputs: Value) -> list[Value]: ...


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
    started: float = field(default_factory=time.monotonic)
    generators: dict[object, "np.random.Generator"] = field(default_factory=dict)


CURRENT_RUN: ContextVar[Run] = ContextVar("run", default=Run())  # noqa: B039


def reserve(shape: Iterable[int], dtype: DType = FLOAT64) -> None:
    """Call before making a tensor that can be far larger than the operands."""
    dims = [int(size) for size in shape]
    size, limit = math.prod(dims) * dtype.itemsize, CURRENT_RUN.get().memory
    if size > limit:
        raise LimitError(
            f"a {dtype.name} tensor of shape {dims} needs {size:,} bytes, "
            f"over the memory limit of {limit:,}"
        )


def check_deadline() -> None:
    """Call in a Python loop whose length the operands' sizes do not bound."""
    run = CURRENT_RUN.get()
    if run.seconds is not None and time.monotonic() - run.started > run.seconds:
        raise LimitError(f"the run passed its time limit of {run.seconds:g} seconds")


def tolerate(violation: str) -> None:
    """Accept a common, harmless violation: a warning, or an error under `strict=True`."""
    CURRENT_RUN.get().tolerate(violation)
