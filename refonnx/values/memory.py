"""How much memory the process can have, and the refusal of a tensor that would not fit."""

import math
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from refonnx.errors import LimitError
from refonnx.values.dtypes import DType, dtype_name

if sys.platform != "win32":
    import resource

# Any process has room for this many elements, so fewer are not worth the check.
FEW_ELEMENTS = 1 << 20


def available_memory() -> int:
    """The least of the machine's memory, the control group's limit and the process's own."""
    if sys.platform == "win32":
        return sys.maxsize  # Windows does not overcommit, so the allocation itself is refused.
    least = _machine_memory()
    for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        if 0 < (limit := resource.getrlimit(kind)[0]) < least:
            least = limit
    return least


@cache
def _machine_memory() -> int:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *cgroup_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])


def cgroup_limits(membership: Path, root: Path) -> list[int]:
    """The memory limits of a process's control groups and of their ancestors, v1 or v2."""
    try:
        lines = os.fsdecode(membership.read_bytes()).splitlines()
    except OSError:
        return []
    limits = []
    for line in lines:
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers and "memory" not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # No such file, or "max".
                limits.append(int((root / controllers / folder / name).read_text()))
    return limits


def require_room(shape: Iterable[int], dtype: DType, limit: int | None = None) -> None:
    """Refuse a tensor of more than `limit` bytes, by default of more than the process can have."""
    dims = [int(size) for size in shape]
    size, limit = math.prod(dims) * dtype.itemsize, limit or available_memory()
    if size > limit:
        raise too_large(f"a {dtype_name(dtype)} tensor of shape {dims}", size, limit)


def too_large(what: str, size: int, limit: int) -> LimitError:
    return LimitError(f"{what} needs {size:,} bytes, over the memory limit of {limit:,}")
