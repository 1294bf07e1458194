"""When a session does work ahead of its runs, and what it keeps of that.

A prepared plan gives the same bits as the plain one, and the same errors.
"""

import threading
from typing import TypeAlias

import numpy as np

from refonnx.native import cpu_level
from refonnx.runtime.folding import SpareMemory, fold, widen_weights
from refonnx.runtime.plan import Graph, Plan, plan_steps
from refonnx.values.dtypes import Value

MOST_BYTES = 1 << 30  # of folded constants and widened weights, in one session
_SHARE_OF_MEMORY = 8
_MOST_PLANS = 16
_LARGE_FEED = 1 << 20  # bytes; one node on these takes longer than preparing it does

_Start: TypeAlias = tuple[Plan, dict[str, Value]]  # a plan, and its constants


class Preparer:
    """Prepares a plan on its second run, so a small model that runs once pays nothing."""

    def __init__(self, graph: Graph, memory: int, *, fusing: bool) -> None:
        self._graph, self._memory, self._fusing = graph, memory, fusing
        self._spare: SpareMemory | None = None
        self._lock = threading.Lock()
        # By plain plan and overridden initializers. None for one that has run once.
        self._starts: dict[tuple[Plan, tuple[str, ...]], _Start | None] = {}

    def start(self, plan: Plan, feeds: dict[str, Value]) -> _Start:
        constants = self._graph.constants
        overridden: tuple[str, ...] = ()
        if not constants.keys().isdisjoint(feeds):
            overridden = tuple(sorted(constants.keys() & feeds))
        key = plan, overridden
        if prepared := self._starts.get(key):
            return prepared
        if key not in self._starts:
            if len(self._starts) >= _MOST_PLANS:
                return plan, constants
            self._starts.setdefault(key)
            if not _holds_large_tensor(feeds):
                return plan, constants
        if self._lock.acquire(blocking=False):  # Other threads run the plain plan meanwhile.
            try:
                self._starts[key] = self._starts[key] or self._prepare(plan, overridden)
            finally:
                self._lock.release()
        return self._starts[key] or (plan, constants)

    def _prepare(self, plan: Plan, overridden: tuple[str, ...]) -> _Start:
        graph = self._graph
        spare = self._spare = self._spare or SpareMemory(_spare_bytes(self._memory))
        constants = {name: x for name, x in graph.constants.items() if name not in overridden}
        steps = widen_weights(fold(plan, constants, spare), constants, graph.types, spare)
        plan = plan_steps(steps, plan.results)
        if self._fusing and cpu_level():
            from refonnx.runtime.fusion import fuse  # It needs the compiled kernels.

            plan = fuse(plan, constants, graph.types)
        return plan, constants


def _spare_bytes(memory: int) -> int:
    return min(MOST_BYTES, memory // _SHARE_OF_MEMORY)


def _holds_large_tensor(feeds: dict[str, Value]) -> bool:
    for value in feeds.values():
        if isinstance(value, np.ndarray) and value.nbytes >= _LARGE_FEED:
            return True
    return False
