"""What a run may cost."""

import os
import sys
from dataclasses import dataclass
from functools import cache

MAX_NESTING = 64  # subgraphs and function calls inside one another
MAX_EXPANDED_NODES = 1_000_000  # nodes in function bodies, counted once for each call


@dataclass(frozen=True, slots=True)
class Limits:
    """Bounds on one run. Passing one raises `LimitError`."""

    memory: int | None = None  # bytes in one tensor; by default, what the process can have
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, limit in (("memory", self.memory), ("seconds", self.seconds)):
            if limit is not None and not limit > 0:
                raise ValueError(f"the {name} limit must be positive, not {limit!r}")


@cache
def available_memory() -> int:
    if not hasattr(os, "sysconf"):
        return sys.maxsize
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
