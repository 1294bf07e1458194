"""The Reduce family, ArgMax and ArgMin. Sums come back in float64, for the runtime to round."""

import math
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from refonnx.errors import ExecutionError
from refonnx.native.buffers import allocate
from refonnx.native.library import (
    FLOAT_TYPES,
    HALVES,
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
)
from refonnx.native.rows import log_sum_exp
from refonnx.ops.core.context import CURRENT_RUN
from refonnx.ops.core.registry import DeclinedError
from refonnx.ops.numerics.accumulate import Axes, squares_are_safe
from refonnx.ops.standard.reductions import LOG_NEAR_ZERO, reduction_axes
from refonnx.values.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array, DType, is_float

SUMMED_TYPES = (*FLOAT_TYPES, INT32, INT64)
ORDERED_TYPES = (*SUMMED_TYPES, np.dtype(np.int8), np.dtype(np.uint8))

# The folds that add or multiply, and the fold that joins the parts of each.
_JOINED_BY = {"sum": "sum", "sum_of_sizes": "sum", "sum_of_squares": "sum", "product": "product"}
_SHORT = 32  # A run of fewer elements is not worth a call of a loop.
_STRIP = 1024  # Results that one task works on side by side.
_ENOUGH_TASKS = 16
_LEAST_PART = 1 << 15
_reduction_axes = lru_cache(maxsize=256)(reduction_axes)


class _ReductionPlan(NamedTuple):
    reduction: Pointer
    parts: int
    shape: tuple[int, ...]  # with the reduced axes kept, after one for the parts if there are any
    dtype: DType
    size: int  # in bytes
    largest: int  # that size, or the positions' if there are any


def fold(name: str, x: Array, axes: Axes) -> Array:
    """`x` folded over `axes`, which are kept. The `arg_` folds give positions."""
    plan, current = _plan(name, (x.dtype, x.shape, x.strides), axes), CURRENT_RUN.get()
    if plan is None or plan.largest > current.memory:
        raise DeclinedError
    y, results = allocate(plan.shape, plan.dtype, plan.size)
    found, indices = y, ffi.NULL
    if name.startswith("arg_"):
        found, indices = allocate(plan.shape, INT64, 8 * y.size)
    threads = thread_count(x.size, current.threads)
    lib.run_reduction(plan.reduction, results, indices, address(x), threads)
    return found if plan.parts == 1 else fold(_JOINED_BY.get(name, name), y, (0,))[0]


@planner
def _plan(name: str, layout: Layout, axes: Axes) -> _ReductionPlan | None:
    dtype, shape, _ = layout
    read = FLOAT32 if dtype in HALVES else INT32 if dtype.itemsize == 1 else dtype
    result = read if name not in _JOINED_BY else FLOAT64 if is_float(dtype) else INT64
    outer_axes, inner_axes = _split_kept_axes(layout, axes)
    order = outer_axes, axes, inner_axes
    outer, length, inner = (math.prod(shape[axis] for axis in group) for group in order)
    try:
        view = permuted_view(layout, [axis for group in order for axis in group])
        widen = ffi.NULL if read == dtype else function("cast", dtype, read)
        loop = function(name, read, "along" if inner == 1 else "across")
    except DeclinedError:
        return None
    span = length if name.startswith("arg_") else _span(outer, length, inner)
    parts = -(-length // span)
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    fields = view, widen, loop, result.itemsize, outer, length, inner, parts, span
    size = parts * outer * inner * result.itemsize
    kept = kept if parts == 1 else (parts, *kept)
    largest = 8 * outer * inner if name.startswith("arg_") else size
    return _ReductionPlan(ffi.new("Reduction *", fields), parts, kept, result, size, largest)


def _split_kept_axes(layout: Layout, axes: Axes) -> tuple[list[int], list[int]]:
    """Those to step through, and those whose results are worked on side by side."""
    _, shape, strides = layout
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    if math.prod(shape[axis] for axis in axes) < _SHORT:
        return [], kept
    # Side by side go the last axes, if their elements lie closer than those that are folded.
    pitch = min(abs(strides[axis]) for axis in axes if shape[axis] > 1)
    inner: list[int] = []
    for axis in reversed(kept):
        if shape[axis] > 1 and abs(strides[axis]) >= pitch:
            break
        inner.insert(0, axis)
    if math.prod(shape[axis] for axis in inner) < _SHORT:
        return kept, []
    return kept[: -len(inner)], inner


def _span(outer: int, length: int, inner: int) -> int:
    """How much of the length one task folds. With few results, threads need it cut into parts."""
    wanted = _ENOUGH_TASKS // (outer * -(-inner // _STRIP))
    parts = min(wanted, length * min(inner, _STRIP) // _LEAST_PART, length // _SHORT)
    return -(-length // max(parts, 1))


Reducer = Callable[[Array, Axes], Array]


def _reduction(name: str, dtypes: Iterable[DType]) -> Callable[[Reducer], Reducer]:
    def decorate(reducer: Reducer) -> Reducer:
        @c_kernel(name, dtypes)
        def kernel(
            x: Array,
            axes_input: Array | None = None,
            *,
            keepdims: int,
            axes: Axes | None = None,
            noop_with_empty_axes: int = 0,
        ) -> Result:
            if x.size < settings.least_cheap:
                return NotImplemented
            try:
                if axes_input is not None:
                    if axes_input.ndim != 1 or axes_input.size > x.ndim:
                        return NotImplemented
                    axes = tuple(axes_input.tolist())
                if not (over := _reduction_axes(x.ndim, axes, noop_with_empty_axes)):
                    return NotImplemented
                y = reducer(x, over)
            except ExecutionError:
                return NotImplemented
            return y if keepdims else y.squeeze(over)

        return reducer

    return decorate


@_reduction("ReduceSum", SUMMED_TYPES)
def reduce_sum(x: Array, axes: Axes) -> Array:
    y = fold("sum", x, axes)
    if x.dtype == FLOAT64 and not np.isfinite(y).all():  # A partial sum may have overflowed.
        raise DeclinedError
    return y


@_reduction("ReduceMean", FLOAT_TYPES)
def reduce_mean(x: Array, axes: Axes) -> Array:
    y = reduce_sum(x, axes)
    y /= x.size // y.size
    return y


@_reduction("ReduceLogSum", FLOAT_TYPES)
def reduce_log_sum(x: Array, axes: Axes) -> Array:
    y: Array = np.log(reduce_sum(x, axes))
    if (np.abs(y) < LOG_NEAR_ZERO).any():
        raise DeclinedError
    return y


@_reduction("ReduceL1", SUMMED_TYPES)
def reduce_l1(x: Array, axes: Axes) -> Array:
    return fold("sum_of_sizes", x, axes)


@_reduction("ReduceSumSquare", SUMMED_TYPES)
def reduce_sum_square(x: Array, axes: Axes) -> Array:
    return fold("sum_of_squares", x, axes)


@_reduction("ReduceL2", FLOAT_TYPES)
def reduce_l2(x: Array, axes: Axes) -> Array:
    squares = fold("sum_of_squares", x, axes)
    if x.dtype == FLOAT64 and not squares_are_safe(squares):
        raise DeclinedError
    return np.sqrt(squares)


@_reduction("ReduceProd", SUMMED_TYPES)
def reduce_prod(x: Array, axes: Axes) -> Array:
    y = fold("product", x, axes)
    if is_float(x.dtype) and not (y.all() and np.isfinite(y).all()):  # It may have left the range.
        raise DeclinedError
    return y


@_reduction("ReduceMax", ORDERED_TYPES)
def reduce_max(x: Array, axes: Axes) -> Array:
    return fold("largest", x, axes)


@_reduction("ReduceMin", ORDERED_TYPES)
def reduce_min(x: Array, axes: Axes) -> Array:
    return fold("smallest", x, axes)


_reduction("ReduceLogSumExp", FLOAT_TYPES)(log_sum_exp)


def _position(name: str, fold_name: str) -> None:
    @c_kernel(name, ORDERED_TYPES)
    def kernel(x: Array, *, axis: int, keepdims: int, select_last_index: int = 0) -> Result:
        if x.size < settings.least_cheap or not -x.ndim <= axis < x.ndim:
            return NotImplemented
        y = fold(fold_name, np.flip(x, axis) if select_last_index else x, (axis % x.ndim,))
        if select_last_index:
            y = x.shape[axis] - 1 - y
        return y if keepdims else y.squeeze(axis)


_position("ArgMax", "arg_max")
_position("ArgMin", "arg_min")
