"""The compiled module: its CPU levels, its functions by name, and arrays as it sees them."""

import importlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import count, takewhile
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from refonnx.ops.core.define import KNOWN_OPSETS
from refonnx.ops.core.registry import BUILT_IN, DeclinedError, Function, kernel
from refonnx.values.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, Array, DType

_module = importlib.import_module("refonnx.native._kernels")
ffi, lib = _module.ffi, _module.lib

Pointer: TypeAlias = Any  # cffi's data has no static type
Result: TypeAlias = Any  # of a kernel: its outputs, or NotImplemented
Layout: TypeAlias = tuple[DType, tuple[int, ...], tuple[int, ...]]  # type, shape and strides
Planner = TypeVar("Planner", bound=Callable[..., Any])

HALVES = (FLOAT16, BFLOAT16)
NARROW_TYPES: tuple[DType, ...] = (FLOAT32, *HALVES)
FLOAT_TYPES: tuple[DType, ...] = (*NARROW_TYPES, FLOAT64)
BYTE_TYPES: tuple[DType, ...] = (np.dtype(np.int8), np.dtype(np.uint8))
LEVELS: list[str] = [
    ffi.string(name).decode() for name in takewhile(bool, map(lib.level_name, count()))
]


@dataclass(slots=True)
class KernelSettings:
    level: int = len(LEVELS) - 1
    # numpy is quicker below these sizes: for what it does in one pass, and in several.
    least_cheap: int = 2048
    least_costly: int = 128
    # The elements, of the cheapest kind, that are worth waking another thread for.
    per_thread: int = 1 << 16


settings = KernelSettings()
_planners: list[Any] = []


def planner(function: Planner) -> Planner:
    """Cache a function of layouts, so that checks and geometry cost a repeated call nothing."""
    cached = lru_cache(maxsize=2048)(function)
    _planners.append(cached)
    return cast(Planner, cached)


def use_level(name: str) -> None:
    """Run the loops built for this level from now on, in every session."""
    if name not in LEVELS:
        raise ValueError(f"CPU level {name!r} is not one of this machine's: {', '.join(LEVELS)}")
    settings.level = LEVELS.index(name)
    for cached in _planners:
        cached.cache_clear()


def c_kernel(
    name: str, dtypes: Iterable[DType], since: int = 1, domain: str = ""
) -> Callable[[Function], Function]:
    versions: dict[str, Any] = {"domain": domain, "since": since, "until": KNOWN_OPSETS[domain]}
    return kernel(name, dtypes=dtypes, label="C", registry=BUILT_IN, **versions)


def function(*parts: str | DType) -> Pointer:
    """The C function whose name is made of these words and types."""
    found = _find(settings.level, parts)
    if not found:
        raise DeclinedError
    return found


@cache
def _find(level: int, parts: tuple[str | DType, ...]) -> Pointer:
    words = [part if isinstance(part, str) else _type_name(part) for part in parts]
    return lib.find_function(level, "_".join(words).encode())


def _type_name(dtype: DType) -> str:
    return "boolean" if dtype == BOOL else dtype.name if dtype.isnative else "swapped"


def permuted_view(layout: Layout, order: Sequence[int]) -> dict[str, Any]:
    """The fields of a C `View` with the axes in this order. Those that run on become one."""
    dtype, shape, strides = layout
    axes: list[tuple[int, int]] = []
    for size, stride in ((shape[axis], strides[axis]) for axis in order):
        if axes and axes[-1][1] == size * stride:
            axes[-1] = (axes[-1][0] * size, stride)
        elif size != 1:
            axes.append((size, stride))
    if len(axes) > lib.MAX_RANK or not 0 < math.prod(shape) < 2**56:
        raise DeclinedError
    if not dtype.isnative or dtype.hasobject or dtype.itemsize not in (1, 2, 4, 8):
        raise DeclinedError
    sizes, steps = zip(*axes or [(1, 0)], strict=True)
    return {"itemsize": dtype.itemsize, "rank": len(sizes), "shape": sizes, "strides": steps}


def address(x: Array) -> Pointer:
    """Where the first element is. The caller keeps `x` alive while C reads it."""
    flags = x.flags
    if not flags.aligned:
        raise DeclinedError
    if flags.c_contiguous:
        return ffi.from_buffer(x)
    return ffi.from_buffer(x.T) if flags.f_contiguous else ffi.cast("char *", x.ctypes.data)


def with_codes(plan: Pointer, codes: Pointer) -> Pointer:
    """A `Product` or a `Thin` with the fields of its `Codes` set. Plans are shared, so a copy."""
    if codes is not None:
        plan = ffi.new(ffi.typeof(plan), plan[0])
        plan.codes = codes
    return plan


def thread_count(work: int, allowed: int) -> int:
    return min(allowed, work // settings.per_thread, 256) or 1
