"""What a run may cost."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from refonnx.ops.core.context import CURRENT_RUN, reserve
from refonnx.ops.core.registry import Operator, facts_of
from refonnx.values.dtypes import FLOAT64, FLOATS, Value

MAX_NESTING = 64  # subgraphs and function calls inside one another
MAX_EXPANDED_NODES = 1_000_000  # nodes in function bodies, counted once for each call
MAX_PASSED_BYTES = 4_000_000  # in the bodies of the calls that take a graph as an attribute


@dataclass(frozen=True, slots=True)
class Limits:
    """Bounds on one run. Passing one raises `LimitError`."""

    memory: int | None = None  # bytes in one tensor; by default, what the process can have
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, limit in (("memory", self.memory), ("seconds", self.seconds)):
            if limit is not None and not limit > 0:
                raise ValueError(f"the {name} limit must be positive, not {limit!r}")


def check_operands(operator: Operator | None, operands: Sequence[Value]) -> None:
    """Refuse to compute on a tensor over the limit, as a mapped file or a broadcast view can be."""
    touches = facts_of(operator).touches
    if operator is None or touches == "none":
        return
    limit = CURRENT_RUN.get().memory
    for x in operands:
        if isinstance(x, np.ndarray) and x.size * 16 > limit:
            widened = operator.numerics != "exact" and x.dtype in FLOATS
            if not (touches == "selected" and x.flags.c_contiguous):
                reserve(x.shape, FLOAT64 if widened else x.dtype)


def check_results(results: Sequence[Value]) -> None:
    """For results a few times their operands. Operators `reserve` those that can be far larger."""
    limit = CURRENT_RUN.get().memory
    for y in results:
        # What is read-only is a view of a feed or of the model.
        if isinstance(y, np.ndarray) and y.nbytes > limit and y.flags.writeable:
            reserve(y.shape, y.dtype)


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
