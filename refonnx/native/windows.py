"""Windows that slide over the planes of one or two axes, each plane or group on its own."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from refonnx.native.buffers import allocate
from refonnx.native.library import Pointer, address, ffi, function, lib, planner, thread_count
from refonnx.ops.core.context import CURRENT_RUN, check_deadline
from refonnx.ops.core.registry import DeclinedError
from refonnx.ops.numerics.windows import Slide
from refonnx.values.dtypes import FLOAT32, FLOAT64, Array, DType

_FLAT = Slide(size=1, kernel=1, stride=1, dilation=1, before=0, after=0, steps=1)
# In elements of the copy that a tile reads: what stays in the first cache, and the most allowed.
_CACHED, _LARGEST = 3072, 1 << 18
_FEWEST_WINDOWS = 8  # in a plane; they are computed 64 at a time
_TERMS_PER_TASK, _TERMS_PER_CALL = 1 << 18, 1 << 30


class _WindowsPlan(NamedTuple):
    windows: Pointer
    tasks: int
    tasks_per_call: int
    terms: int
    taps: Pointer  # what `windows` points to


def slide_windows(
    name: str,
    x: Array,
    slides: Sequence[Slide],
    dtype: DType,
    *,
    fill: float,
    starts: Array,
    weights: Array | None = None,
    divisors: Array | None = None,
) -> Array:
    """The C function `window_<name>` on each window, as `dtype`.

    `weights` are float64 and laid out as Conv's are. `starts` has a float64 for each filter, and a
    pool has one filter for all channels. "sum" takes a float64 divisor for each window of a plane.
    """
    inputs, maps = (1, x.shape[1]) if weights is None else (weights.shape[1], len(weights))
    table = divisors if weights is None else weights
    shape, current = (len(x), maps, *[s.steps for s in slides]), CURRENT_RUN.get()
    groups, size = x.shape[1] // inputs, math.prod(shape) * dtype.itemsize
    counts = len(x) * groups, inputs, maps // groups, len(starts)
    plan = _plan(name, x.dtype, dtype, tuple(slides), *counts)
    if plan is None or max(size, x.nbytes) > current.memory:
        raise DeclinedError
    x, padding = np.ascontiguousarray(x), np.array(fill, x.dtype)
    y, target = allocate(shape, dtype, size)
    filters = ffi.NULL if table is None else address(table)
    operands = target, address(x), address(padding), filters, address(starts)
    threads = thread_count(plan.terms // 2, current.threads)
    for first in range(0, plan.tasks, plan.tasks_per_call):
        check_deadline()
        end = min(first + plan.tasks_per_call, plan.tasks)
        if not lib.run_windows(plan.windows, *operands, first, end, threads):
            raise DeclinedError
    return y


def _even_piece(size: int, most: int) -> int:
    return -(-size // -(-size // most))


@planner
def _plan(
    name: str,
    source: DType,
    dtype: DType,
    slides: tuple[Slide, ...],
    count: int,
    inputs: int,
    outputs: int,
    filters: int,
) -> _WindowsPlan | None:
    if len(slides) > 2 or math.prod(s.steps for s in slides) < _FEWEST_WINDOWS:
        return None
    down, across = (_FLAT, *slides)[-2:]
    below, beside = ((s.span - 1) // s.stride for s in (down, across))
    planes = down.stride * across.stride * inputs
    # Neighbouring tiles copy their overlap twice, so each is several times as large as that.
    wanted = max(_CACHED // (planes * (1 + below)), 4 * beside, 256)
    pitch = (columns := _even_piece(across.steps, wanted)) + beside
    rows = _even_piece(down.steps, max(_CACHED // (planes * pitch) - below, 4 * below, 1))
    height = rows + below
    if planes * height * pitch > _LARGEST or max(down.before, across.before) > _LARGEST:
        return None
    try:
        work = FLOAT32 if name == "largest" else FLOAT64
        casts = [
            ffi.NULL if a == b else function("cast", a, b)
            for a, b in ((source, work), (work, dtype))
        ]
        divide = function("divide", work) if name == "sum" else ffi.NULL
        loops = function("window", name, work), *casts, divide
    except DeclinedError:
        return None
    channel, i, j = np.indices((inputs, down.kernel, across.kernel)).reshape(3, -1)
    row, i = divmod(i * min(down.dilation, down.span), down.stride)
    column, j = divmod(j * min(across.dilation, across.span), across.stride)
    places = (((i * across.stride + j) * inputs + channel) * height + row) * pitch + column
    taps = ffi.new("int64_t[]", places.tolist())
    terms = rows * pitch * outputs * (len(taps) + 4)  # of a tile, with copying and rounding
    batch = -(-_TERMS_PER_TASK // terms)
    tiles = -(-down.steps // rows) * -(-across.steps // columns)
    axes = [(s.size, s.stride, s.before, s.steps, n) for s, n in ((down, rows), (across, columns))]
    sizes = source.itemsize, dtype.itemsize, count, inputs, outputs, filters, batch, height, pitch
    windows = ffi.new("Windows *", (*axes, *loops, *sizes, len(taps), taps))
    per_call = -(-_TERMS_PER_CALL // (terms * batch))
    return _WindowsPlan(windows, tiles * -(-count // batch), per_call, terms * tiles * count, taps)
