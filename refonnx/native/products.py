"""The matrix product in C: of float32 and narrower in float64, and of bytes in int32.

Around BLAS, widening, gathering windows and rounding are passes through memory of their own, and
its idle threads spin on the cores that the other kernels need.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from refonnx.native.buffers import allocate
from refonnx.native.library import (
    HALVES,
    NARROW_TYPES,
    Layout,
    Pointer,
    Result,
    address,
    c_kernel,
    ffi,
    function,
    lib,
    permuted_view,
    planner,
    settings,
    thread_count,
    with_codes,
)
from refonnx.native.programs import broadcast_layout
from refonnx.native.thin import MOST_VECTORS, thin_product
from refonnx.ops.core.checks import require_broadcasts_to
from refonnx.ops.core.context import CURRENT_RUN, check_deadline
from refonnx.ops.core.define import MICROSOFT
from refonnx.ops.core.registry import DeclinedError
from refonnx.ops.standard.linalg import product_shape
from refonnx.values.dtypes import FLOAT32, FLOAT64, INT32, Array, DType
from refonnx.values.rounding import widen

_TERMS_PER_ADDITION = 4  # in the time that an elementwise kernel takes for one addition
_TERMS_PER_CALL = 1 << 30  # between two looks at the deadline, and at Ctrl-C
_MOST_ROWS = 528
_LEAST_SUMS = 16  # in one matrix; with fewer, nearly all of a tile is wasted
# Blocks are cut at multiples of these, which fill whole tiles on every CPU level.
_ROW_STEP, _COLUMN_STEP = 6, 16


class _ProductPlan(NamedTuple):
    product: Pointer
    dtype: DType
    blocks: int
    blocks_per_call: int
    scratch: int  # bytes for each thread


def multiply(
    shape: tuple[int, ...],
    a: Array,
    b: Array,
    bias: Array | None,
    rank: int,
    spatial: int = 0,
    codes: Pointer = None,
    alpha: float = 1.0,
) -> Array:
    """`alpha * a @ b + bias`. The first `rank` axes of each, which broadcast, count matrices.

    The last `spatial` axes of `b`, if there are any, are its columns. The axes before those, and
    the last ones of `a`, are then what is summed over.

    If `b` holds bytes, it is `a @ (b - bias)` in int32, and the other two are int16. With `codes`,
    `a` only stands for the shape of the weights, and starts where they do.
    """
    current, size = CURRENT_RUN.get(), math.prod(shape)
    terms = size * math.prod(a.shape[rank + 1 :])
    # Each matrix has a cost of its own, which many tiny ones do not repay.
    least = settings.least_cheap * max(math.prod(a.shape[:rank]), math.prod(b.shape[:rank]), 1)
    if terms < least or 8 * size > current.memory:
        raise DeclinedError
    threads = thread_count(terms // _TERMS_PER_ADDITION, current.threads)
    layouts = _layout(a), _layout(b), None if bias is None else _layout(bias)
    if (plan := _plan(rank, spatial or 1, threads, alpha, *layouts)) is None:
        raise DeclinedError
    operands = address(a), address(b), ffi.NULL if bias is None else address(bias)
    threads, product = min(threads, plan.blocks), with_codes(plan.product, codes)
    result, target = allocate(shape, plan.dtype, size * plan.dtype.itemsize)
    _held, scratch = allocate((threads * plan.scratch,), np.dtype(np.uint8), threads * plan.scratch)
    for first in range(0, plan.blocks, plan.blocks_per_call):
        check_deadline()
        end = min(first + plan.blocks_per_call, plan.blocks)
        lib.run_product(product, target, *operands, first, end, scratch, threads)
    return result


def _layout(x: Array) -> Layout:
    return x.dtype, x.shape, x.strides


@planner
def _plan(
    rank: int, spatial: int, threads: int, alpha: float, a: Layout, b: Layout, bias: Layout | None
) -> _ProductPlan | None:
    (_, a_shape, _), (dtype, b_shape, _) = a, b
    batch, split = np.broadcast_shapes(a_shape[:rank], b_shape[:rank]), len(b_shape) - spatial
    rows, depth, columns = a_shape[rank], math.prod(b_shape[rank:split]), math.prod(b_shape[split:])
    if rows * columns < _LEAST_SUMS:
        return None
    try:
        fields: dict[str, Any] = {
            "a": _matrices(a, (*batch, *a_shape[rank:]), rank, rank + 1),
            "b": _matrices(b, (*batch, *b_shape[rank:]), rank, split),
        }
        fields["multiply"] = function("block", "halves" if dtype in HALVES else dtype)
        if dtype.itemsize == 1:
            dtype = INT32
        elif dtype in HALVES:
            fields["widen_a"] = function("cast", dtype, FLOAT64)
            fields["widen_b"] = function("cast", dtype, FLOAT32)
            fields["narrow"] = function("cast", FLOAT64, dtype)
        if bias is not None:
            fields["bias"] = _matrices(bias, (*batch, rows, columns), rank, rank + 1)
    except DeclinedError:
        return None
    height, width = _block_shape(math.prod(batch), rows, columns, threads)
    fields |= {"itemsize": dtype.itemsize, "rows": rows, "depth": depth, "columns": columns}
    fields |= {"block_rows": height, "block_columns": width, "alpha": alpha}
    product = ffi.new("Product *", fields)
    blocks = math.prod(batch) * _pieces(rows, height) * _pieces(columns, width)
    per_call = threads * _pieces(_TERMS_PER_CALL, height * width * depth)
    return _ProductPlan(product, dtype, blocks, per_call, lib.product_scratch(product))


def _matrices(layout: Layout, shape: tuple[int, ...], rows: int, columns: int) -> list[Any]:
    """The fields of a C `Matrices`, whose rows and columns start at these axes of `shape`."""
    stretched = broadcast_layout(layout, shape)
    sides = range(rows), range(rows, columns), range(columns, len(shape))
    return [permuted_view(stretched, axes) for axes in sides]


def _pieces(size: int, piece: int) -> int:
    return -(-size // piece)


def _block_shape(matrices: int, rows: int, columns: int, threads: int) -> tuple[int, int]:
    """The cut that the threads finish soonest. No sum is split, so it changes no result."""

    def sizes(size: int, most: int, step: int) -> set[int]:
        fewest = _pieces(size, most)
        counts = range(fewest, fewest + min(threads, 16))
        return {step * _pieces(_pieces(size, count), step) for count in counts}

    def duration(block: tuple[int, int]) -> tuple[int, int]:
        height, width = block
        blocks = matrices * _pieces(rows, height) * _pieces(columns, width)
        # Gathering and widening an element takes as long as several terms.
        return _pieces(blocks, threads) * (height * width + 4 * height + 10 * width), blocks

    heights, widths = sizes(rows, _MOST_ROWS, _ROW_STEP), sizes(columns, lib.COLUMNS, _COLUMN_STEP)
    return min([(height, width) for height in heights for width in widths], key=duration)


def is_small(a: Array, b: Array) -> bool:
    return a.size + b.size < settings.least_cheap


def tiled_product(a: Array, b: Array, bias: Array | None, alpha: float = 1.0) -> Array:
    shape = product_shape(a, b)
    if b.ndim == 2 and a.flags.c_contiguous and a.size:  # One large product beats many small ones.
        return multiply(shape, a.reshape(-1, len(b)), b, bias, 0, alpha=alpha)
    a, b = (x[(None,) * (len(shape) - x.ndim)] for x in (a, b))
    return multiply(shape, a, b, bias, len(shape) - 2, alpha=alpha)


def matrix_product(a: Array, b: Array, bias: Array | None = None, alpha: float = 1.0) -> Array:
    """`alpha * a @ b + bias` of matrices, with a float64 bias. A thin one is left in float64."""
    if not 0 < abs(alpha) < math.inf:
        raise DeclinedError
    rows, columns = a.shape[-2] if b.ndim > 2 else math.prod(a.shape[:-1]), b.shape[-1]
    if columns <= MOST_VECTORS and columns < a.shape[-2]:  # Both ways want long rows of results.
        return matrix_product(
            b.mT, a.mT, None if bias is None else np.atleast_2d(bias).mT, alpha
        ).mT
    try:
        if rows > MOST_VECTORS and columns > MOST_VECTORS:
            raise DeclinedError
        y = thin_product(a, b) if rows <= columns else thin_product(b.mT, a.mT).mT
    except DeclinedError:
        return tiled_product(a, b, bias, alpha)
    if alpha != 1:
        y *= alpha
    return y if bias is None else np.add(y, bias, out=y)


@c_kernel("MatMul", NARROW_TYPES)
def mat_mul(a: Array, b: Array) -> Result:
    if is_small(a, b):
        return NotImplemented
    shape = product_shape(a, b)
    return matrix_product(a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]).reshape(
        shape
    )


@c_kernel("FusedMatMul", NARROW_TYPES, domain=MICROSOFT)
def fused_mat_mul(
    a: Array,
    b: Array,
    *,
    alpha: float,
    transA: int,
    transB: int,
    transBatchA: int,
    transBatchB: int,
) -> Result:
    if is_small(a, b) or min(a.ndim, b.ndim) < 2 or transBatchA or transBatchB:
        return NotImplemented
    a, b = a.mT if transA else a, b.mT if transB else b
    product_shape(a, b)
    return matrix_product(a, b, None, alpha)


@c_kernel("Gemm", NARROW_TYPES, since=7)
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Result:
    if is_small(a, b) or a.ndim != 2 or b.ndim != 2:
        return NotImplemented
    a, b = a.T if transA else a, b.T if transB else b
    shape = product_shape(a, b)
    if c is not None:
        require_broadcasts_to(c, shape, "C")
    bias = None if c is None or not beta else np.asarray(beta * widen(c))  # which is exact
    return matrix_product(a, b, bias, alpha)
