"""The kernels that map whole rows: Softmax, LogSoftmax and the normalisations."""

import math
from typing import Any, NamedTuple

import numpy as np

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
from refonnx.ops.core.context import CURRENT_RUN
from refonnx.ops.core.registry import DeclinedError
from refonnx.ops.numerics.accumulate import Axes, reduced_shape
from refonnx.values.dtypes import FLOAT64, Array, DType, is_float

_COST = 4  # of an element, in additions
_NOTHING = ffi.new("Norm *")


class _RowsPlan(NamedTuple):
    rows: Pointer
    shape: tuple[int, ...]  # with the axes of a row moved to the end
    back: tuple[int, ...]  # the permutation that undoes that
    largest: int  # the bytes of the result, or of a row in float64


def map_rows(name: str, x: Array, axes: Axes, norm: Pointer = _NOTHING) -> Array:
    plan, current = _plan(name, (x.dtype, x.shape, x.strides), axes), CURRENT_RUN.get()
    if plan is None or plan.largest > current.memory:
        raise DeclinedError
    y, target = allocate(plan.shape, x.dtype, x.nbytes)
    threads = thread_count(x.size * _COST, current.threads)
    if not lib.run_rows(plan.rows, target, address(x), norm, threads):
        raise DeclinedError
    return y.transpose(plan.back)


@planner
def _plan(name: str, layout: Layout, axes: Axes) -> _RowsPlan | None:
    dtype, shape, _ = layout
    order = [axis for axis in range(len(shape)) if axis not in axes] + list(axes)
    try:
        view = permuted_view(layout, order)
        if dtype in HALVES:
            casts = function("cast", dtype, FLOAT64), function("cast", FLOAT64, dtype)
            loops = function(name, FLOAT64), *casts
        else:
            loops = function(name, dtype), ffi.NULL, ffi.NULL
    except DeclinedError:
        return None
    length = math.prod(shape[axis] for axis in axes)
    rows = ffi.new("Rows *", (view, *loops, math.prod(shape) // length, length))
    back = tuple(map(order.index, range(len(shape))))
    largest = max(math.prod(shape) * dtype.itemsize, 8 * length)
    return _RowsPlan(rows, tuple(shape[axis] for axis in order), back, largest)


def _statistic(x: Array, axes: Axes) -> Array:
    """Room for one number for each row."""
    shape = reduced_shape(x, axes)
    if 8 * math.prod(shape) > CURRENT_RUN.get().memory:
        raise DeclinedError
    return np.empty(shape, FLOAT64)


def doubles(x: Array | None) -> Pointer:
    return ffi.NULL if x is None else ffi.from_buffer("double[]", x)


def _softmax(name: str, function_name: str) -> None:
    @c_kernel(name, FLOAT_TYPES)
    def kernel(x: Array, *, axis: int, version: int) -> Result:
        if x.size < settings.least_costly or not -x.ndim <= axis < x.ndim:
            return NotImplemented
        axis %= x.ndim
        # Before version 13, all the axes from `axis` on make one row.
        axes = (axis,) if version >= 13 else tuple(range(axis, x.ndim))
        return map_rows(function_name, x, axes)


_softmax("Softmax", "softmax")
_softmax("LogSoftmax", "log_softmax")


def log_sum_exp(x: Array, axes: Axes) -> Array:
    """It is what LogSoftmax subtracts. That is NaN for a row with no finite peak."""
    y = _statistic(x, axes)
    map_rows("log_softmax", x, axes, ffi.new("Norm *", {"centres": doubles(y)}))
    if y.size == x.size or np.isnan(y).any():
        raise DeclinedError
    return y


def _as_row(parameter: Array, x: Array, axis: int) -> Array:
    """A scale or a bias that is the same for every row, as one row of float64."""
    shape = x.shape[axis:]
    if 8 * math.prod(shape) > CURRENT_RUN.get().memory:
        raise DeclinedError
    if parameter.shape != shape:
        if parameter.ndim > x.ndim:
            raise DeclinedError
        try:
            parameter = np.broadcast_to(parameter, (1,) * (x.ndim - len(shape)) + shape)
        except ValueError:
            raise DeclinedError from None
    return parameter.astype(FLOAT64, order="C")


def _normalize(
    name: str, x: Array, scale: Array, bias: Array | None, axis: int, epsilon: float, outputs: int
) -> Result:
    if x.size < settings.least_costly or not -x.ndim <= axis < x.ndim:
        return NotImplemented
    axes = tuple(range(axis % x.ndim, x.ndim))
    scale, bias = _as_row(scale, x, axis), None if bias is None else _as_row(bias, x, axis)
    statistics = [_statistic(x, axes) for _ in range(outputs - 1)]
    fields: list[Any] = [doubles(scale), doubles(bias), epsilon, *map(doubles, statistics)]
    y = map_rows(name, x, axes, ffi.new("Norm *", fields))
    return (y, *statistics) if statistics else y


@c_kernel("LayerNormalization", FLOAT_TYPES)
def layer_normalization(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: DType | None,
    output_count: int,
) -> Result:
    if stash_type is None or not is_float(stash_type):
        return NotImplemented
    return _normalize("layer_norm", x, scale, bias, axis, epsilon, min(output_count, 3))


@c_kernel("RMSNormalization", FLOAT_TYPES)
def rms_normalization(
    x: Array, scale: Array, *, axis: int, epsilon: float, stash_type: int
) -> Result:
    if scale.dtype != x.dtype:  # The result has the type of the scale.
        return NotImplemented
    return _normalize("rms_norm", x, scale, None, axis, epsilon, 1)


@c_kernel("SimplifiedLayerNormalization", FLOAT_TYPES)
def simplified_layer_normalization(
    x: Array, scale: Array, *, axis: int, epsilon: float, output_count: int
) -> Result:
    if output_count > 1:
        return NotImplemented
    return rms_normalization(x, scale, axis=axis, epsilon=epsilon, stash_type=1)
