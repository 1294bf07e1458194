"""Memory for results. Page faults on a fresh large tensor cost as much as filling it, so the
memory of one that nothing refers to any more is kept for the next."""

import numpy as np

from refonnx.native.library import Pointer, ffi
from refonnx.values.dtypes import Array, DType

SMALLEST = 1 << 17  # bytes; malloc recycles smaller blocks by itself
MOST_BYTES = 1 << 27
MOST_BUFFERS = 16
_CACHE_LINE = 64

# Oldest first, with sizes. Any thread, or the garbage collector, may hand a buffer back at any
# moment, so there is no lock: each step is one atomic operation on the dict.
_idle: dict["_Buffer", int] = {}

# numpy's own temporaries gain from a free list too. glibc keeps freed memory for reuse only up to
# the size of the largest block that it has seen freed, at most 32 MiB. This one is never touched.
np.empty(31 << 20, np.uint8)


class _Buffer:
    def __init__(self, size: int) -> None:
        self.size = size
        self._memory = np.empty(size + _CACHE_LINE, np.uint8)
        self.start = ffi.from_buffer(self._memory) + -self._memory.ctypes.data % _CACHE_LINE

    def hand_back(self, _: Pointer) -> None:
        if self.size > MOST_BYTES:
            return
        _idle[self] = self.size
        while len(_idle) > MOST_BUFFERS or sum(_idle.copy().values()) > MOST_BYTES:
            for oldest in list(_idle.copy())[:1]:
                _idle.pop(oldest, None)


def _take(size: int) -> _Buffer:
    largest = size + size // 4
    for buffer, held in reversed(_idle.copy().items()):
        if size <= held <= largest and _idle.pop(buffer, 0):
            return buffer
    return _Buffer(size)


def allocate(shape: tuple[int, ...], dtype: DType, size: int) -> tuple[Array, Pointer]:
    """An uninitialised tensor of `size` bytes, and its address."""
    if size < SMALLEST:
        result = np.empty(shape, dtype)
        return result, ffi.from_buffer(result)
    buffer = _take(size)
    # The result and every view of it have `lease` as their base, as if it owned the memory.
    # The buffer goes back when the last of them is gone.
    lease = np.frombuffer(ffi.buffer(ffi.gc(buffer.start, buffer.hand_back), size), dtype)
    return lease.reshape(shape), buffer.start
