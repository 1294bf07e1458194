"""What keeps a failing backend from harming the machine. Beyond Linux it is best effort."""

import contextlib
import ctypes
import os
import resource
import signal
import sys
from pathlib import Path

from refonnx.values.memory import available_memory

MEMORY_VARIABLE = "REFONNX_WORKER_MEMORY"  # bytes that a worker may allocate
_RECYCLE_GROWTH = 512 << 20
_PR_SET_PDEATHSIG = 1


def confine(supervisor: int) -> None:
    os.setpgid(0, 0)  # A group of its own, so that its subprocesses can be ended with it.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != supervisor:
            os._exit(1)
        # If several workers fill the machine together, the kernel picks them first.
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")


class Memory:
    """Caps what this process allocates from now on, and notices what it fails to give back."""

    def __init__(self) -> None:
        allowance = _allowance()
        self._statm: int | None = None
        with contextlib.suppress(OSError):
            self._statm = os.open("/proc/self/statm", os.O_RDONLY)
        resident, data = self._usage()
        self._recycle_above = resident + min(_RECYCLE_GROWTH, allowance // 2)
        # Not RLIMIT_AS: GPU drivers and allocators reserve address space that they never use.
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if self._statm is not None and not 0 <= soft <= data + allowance:
            resource.setrlimit(resource.RLIMIT_DATA, (data + allowance, hard))

    def has_grown(self) -> bool:
        return self._usage()[0] > self._recycle_above

    def _usage(self) -> tuple[int, int]:
        """Resident bytes, and bytes of data."""
        if self._statm is None:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            return peak * (1 if sys.platform == "darwin" else 1024), 0
        pages = os.pread(self._statm, 256, 0).split()
        return int(pages[1]) * resource.getpagesize(), int(pages[5]) * resource.getpagesize()


def _allowance() -> int:
    if chosen := os.environ.get(MEMORY_VARIABLE):
        if not chosen.isdecimal():
            raise ValueError(f"{MEMORY_VARIABLE} must be a number of bytes, not {chosen!r}")
        return int(chosen)
    return available_memory() // 2
