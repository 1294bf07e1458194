"""What Loop and Scan collect from their trips, and what that looks like after no trip at all."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from refonnx.errors import ExecutionError, RefOnnxError
from refonnx.ops.core.context import CURRENT_RUN, Subgraph, growth_limit
from refonnx.values.dtypes import Array, Value
from refonnx.values.memory import require_room
from refonnx.values.types import ValueInfo, describe

# A body that the model never runs may be one that never ends.
_REHEARSAL_STEPS = 10_000


class ScanOutput:
    """One tensor per trip, in a buffer that doubles, so that the cost is linear in the trips."""

    def __init__(self, name: str, trips: int = 1) -> None:
        """`trips` is how many are certain to come."""
        self.name = name
        self._trips = trips
        self._buffer: Array = np.empty(0)
        self._length = 0

    def append(self, value: Value) -> None:
        if not isinstance(value, np.ndarray):
            raise ExecutionError(f"scan output {self.name!r} is {describe(value)}, not a tensor")
        buffer, length = self._buffer, self._length
        if length and (value.shape != buffer.shape[1:] or value.dtype != buffer.dtype):
            raise ExecutionError(
                f"scan output {self.name!r} changes from {describe(buffer[0, ...])} "
                f"to {describe(value)} between iterations"
            )
        if length == len(buffer):
            least = max(length + 1, self._trips)
            limit = growth_limit() if length else CURRENT_RUN.get().memory
            require_room((least, *value.shape), value.dtype, limit)
            room = max(min(2 * length, limit // max(value.nbytes, 1)), least)
            self._buffer = np.empty((room, *value.shape), value.dtype)
            if length:
                self._buffer[:length] = buffer
        self._buffer[length, ...] = value
        self._length += 1

    def stacked(self) -> Array:
        return self._buffer[: self._length]


def without_trips(body: Subgraph, first: int, inputs: Sequence[Value]) -> list[Array]:
    """Empty scan outputs for the body's outputs from `first` on.

    What the declarations leave open is learnt from a rehearsal on `inputs`. If that fails, an
    unknown size is 0, and an unknown shape is a scalar's.
    """
    declared = body.outputs[first:]
    if not all(map(_is_complete, declared)) and (values := _rehearse(body, inputs)):
        return [_empty(*pair) for pair in zip(declared, values[first:], strict=True)]
    return [_empty(info, None) for info in declared]


def _is_complete(info: ValueInfo) -> bool:
    if info.dtype is None or info.shape is None:
        return False
    return all(isinstance(size, int) and size >= 0 for size in info.shape)


def _empty(info: ValueInfo, seen: Value) -> Array:
    if isinstance(seen, np.ndarray) and not _is_complete(info):
        return np.empty((0, *seen.shape), seen.dtype)
    if info.dtype is None:
        raise ExecutionError(f"scan output {info.name!r} has no iterations and no declared type")
    sizes = [max(size, 0) if isinstance(size, int) else 0 for size in info.shape or ()]
    return np.empty((0, *sizes), info.dtype)


def _rehearse(body: Subgraph, inputs: Sequence[Value]) -> list[Value] | None:
    """Run the body unobserved: no hook sees it, no random stream moves, and no error counts."""
    outer = CURRENT_RUN.get()
    run = replace(
        outer,
        hook=None,
        generators={},
        tolerate=lambda violation: None,
        allowance=outer.allowance or iter(range(_REHEARSAL_STEPS)),
    )
    token = CURRENT_RUN.set(run)
    try:
        return body(*inputs)
    except RefOnnxError:
        return None
    finally:
        CURRENT_RUN.reset(token)
