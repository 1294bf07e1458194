"""Products of a matrix and a few vectors, whose time is that of reading the matrix."""

import math
from typing import NamedTuple

import numpy as np

from refonnx.native.buffers import allocate
from refonnx.native.library import (
    Layout,
    Pointer,
    address,
    ffi,
    function,
    lib,
    permuted_view,
    planner,
    thread_count,
    with_codes,
)
from refonnx.native.programs import broadcast_layout
from refonnx.ops.core.context import CURRENT_RUN
from refonnx.ops.core.registry import DeclinedError
from refonnx.values.dtypes import FLOAT64, INT32, Array, DType

MOST_VECTORS = 8  # With more, tiles are quicker.
_SHORTEST_LINE = 16
_MOST_SUMS = 3072  # in one task, so that they stay in the first cache
_MOST_TERMS = 1 << 31  # Nothing looks at the deadline during one call.


class _ThinPlan(NamedTuple):
    thin: Pointer
    vectors: tuple[int, ...]
    shape: tuple[int, ...]
    dtype: DType
    size: int  # in bytes


def thin_product(a: Array, b: Array, codes: Pointer = None) -> Array:
    """`a @ b` where `a` has few rows: in float64, or in int32 if `b` holds bytes.

    With `codes`, `b` only stands for the shape of the weights, and starts where they do.
    """
    current = CURRENT_RUN.get()
    threads = thread_count(b.size * a.shape[-2] // 2, current.threads)
    plan = _plan(a.shape, (b.dtype, b.shape, b.strides), threads, codes is not None)
    if plan is None or max(plan.size, 8 * math.prod(plan.vectors)) > current.memory:
        raise DeclinedError
    vectors = np.empty(plan.vectors, plan.dtype)
    vectors[...] = a
    y, target = allocate(plan.shape, plan.dtype, plan.size)
    thin = with_codes(plan.thin, codes)
    lib.run_thin(thin, target, ffi.from_buffer(vectors), address(b), threads)
    return y


@planner
def _plan(a_shape: tuple[int, ...], b: Layout, threads: int, coded: bool) -> _ThinPlan | None:
    dtype, b_shape, (*_, down, across) = b
    batch, rows = np.broadcast_shapes(a_shape[:-2], b_shape[:-2]), a_shape[-2]
    count, (depth, width) = math.prod(batch), b_shape[-2:]
    if not 0 < count * rows * depth * width <= _MOST_TERMS:
        return None
    name: tuple[str, str | DType]
    if coded:
        name, pitch = ("along", "codes"), 0
    elif across == dtype.itemsize and width >= _SHORTEST_LINE:
        name, pitch = ("across", dtype), down
    elif down == dtype.itemsize and depth >= _SHORTEST_LINE:
        name, pitch = ("along", dtype), across
    else:
        return None
    try:
        loop = function(*name)
        matrices = permuted_view(broadcast_layout(b, batch + b_shape[-2:]), range(len(batch)))
    except DeclinedError:
        return None
    wide = INT32 if dtype.itemsize == 1 and not coded else FLOAT64
    tasks = max(-(-width * rows // _MOST_SUMS), -(-threads // count))
    span = 16 * -(-width // (16 * tasks))
    thin = ffi.new(
        "Thin *", (matrices, loop, wide.itemsize, count, rows, depth, width, pitch, span)
    )
    size = count * rows * width * wide.itemsize
    return _ThinPlan(thin, (*batch, rows, depth), (*batch, rows, width), wide, size)
