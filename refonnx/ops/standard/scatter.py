"""Operators that write updates into a copy of a tensor."""

import math
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from refonnx.errors import ExecutionError
from refonnx.ops.core.checks import normalize_axis, require
from refonnx.ops.core.context import tolerate
from refonnx.ops.core.define import exact
from refonnx.ops.core.facts import MOVES
from refonnx.ops.core.shortcuts import replaceable
from refonnx.ops.numerics.accumulate import balanced_factors, without_overflow
from refonnx.ops.numerics.extremes import with_ordered_zeros
from refonnx.ops.standard.indexing import element_coordinates, flat_positions, tuple_coordinates
from refonnx.values.dtypes import (
    BOOL,
    INT64,
    STRING,
    UINT64,
    Array,
    dtype_name,
    is_float,
    is_integer,
)
from refonnx.values.rounding import round_to, widen

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min", "mean"]

_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}
_SCATTERS = MOVES(
    copies=(0, 2), computes_if=lambda attributes, _: attributes.get("reduction", "none") != "none"
)


@exact("Scatter", MOVES(copies=(0, 2)))
@exact("ScatterElements", _SCATTERS)
def scatter_elements(
    data: Array,
    indices: Array,
    updates: Array,
    *,
    axis: int,
    reduction: Reduction = "none",
    version: int,
) -> Array:
    coordinates = element_coordinates(data, indices, axis)
    return _scatter(data, coordinates, indices.shape, updates, reduction, version)


@exact("ScatterND", _SCATTERS)
def scatter_nd(
    data: Array, indices: Array, updates: Array, *, reduction: Reduction = "none", version: int
) -> Array:
    coordinates = tuple_coordinates(data, indices)
    return _scatter(data, coordinates, indices.shape[:-1], updates, reduction, version)


def _scatter(
    data: Array,
    coordinates: tuple[Array, ...],
    layout: tuple[int, ...],
    updates: Array,
    reduction: Reduction,
    version: int,
) -> Array:
    """`coordinates` broadcast to `layout`, and address slices by the leading axes of `data`."""
    leading, trailing = data.shape[: len(coordinates)], data.shape[len(coordinates) :]
    require(
        updates.shape == layout + trailing,
        f"updates must have shape {list(layout + trailing)}, not {list(updates.shape)}",
    )
    _require_defined(reduction, data, version)
    if not updates.size:
        return data
    # As a matrix with a row for each slice.
    result = data.copy().reshape(math.prod(leading), -1)
    rows = np.broadcast_to(flat_positions(coordinates, leading), layout).reshape(-1)
    updates = updates.reshape(len(rows), -1)
    if reduction == "none":
        result[rows] = updates
    else:
        result = reduce_into(result, rows, updates, reduction)
    return result.reshape(data.shape)


@replaceable
def reduce_into(result: Array, rows: Array, updates: Array, reduction: Reduction) -> Array:
    """Sort the terms into one run for each row: its old value, then its updates in order."""
    touched, counts = np.unique(rows, return_counts=True)
    order = np.concatenate([touched, rows]).argsort(kind="stable")
    terms = np.concatenate([result[touched], updates])[order]
    result[touched] = _reduce_runs(terms, counts + 1, reduction)
    return result


def _require_defined(reduction: Reduction, data: Array, version: int) -> None:
    require(reduction != "mean" or version >= 29, "reduction 'mean' needs opset 29")
    if reduction in ("max", "min") and version < 18:
        tolerate(f"reduction {reduction!r} needs opset 18")
    if data.dtype == STRING:
        defined = reduction in ("none", "add")
    elif data.dtype.kind == "c":
        defined = reduction in ("none", "add", "mul")
    else:
        defined = data.dtype != BOOL or reduction != "mean"
    if not defined:
        raise ExecutionError(f"reduction {reduction!r} is not defined for {dtype_name(data.dtype)}")


def _reduce_runs(terms: Array, counts: Array, reduction: Reduction) -> Array:
    """Reduce consecutive runs of rows, of lengths `counts`, rounding once."""
    dtype, starts = terms.dtype, np.cumsum(counts) - counts
    if reduction == "mean" and is_integer(dtype):
        return _floor_means(terms, starts, counts).astype(dtype)
    terms = terms.astype(np.complex128) if dtype.kind == "c" else widen(terms)
    if is_float(dtype) and reduction == "mul":
        return round_to(_products(terms, starts), dtype)
    if is_float(dtype) and reduction in ("add", "mean"):
        divisors = counts[:, None] if reduction == "mean" else 1
        sums = without_overflow(lambda x: np.add.reduceat(x, starts) / divisors, terms)
        return round_to(sums, dtype)
    reduced = _UFUNCS[reduction].reduceat(terms, starts, dtype=terms.dtype)
    if reduction in ("max", "min"):
        any_of = partial(np.logical_or.reduceat, indices=starts)
        reduced = with_ordered_zeros(reduced, terms, any_of, largest=reduction == "max")
    return reduced if dtype == STRING else round_to(reduced, dtype)


def _floor_means(terms: Array, starts: Array, counts: Array) -> Array:
    """Quotients and remainders are summed apart, since the sum itself may not fit."""
    carrier = UINT64 if terms.dtype == UINT64 else INT64
    divisors = counts.astype(carrier)[:, None]
    quotients, remainders = np.divmod(terms.astype(carrier), divisors.repeat(counts, axis=0))
    means: Array = np.add.reduceat(remainders, starts) // divisors
    means += np.add.reduceat(quotients, starts)
    return means


def _products(terms: Array, starts: Array) -> Array:
    """Powers of two are taken out of the factors, so that every partial product stays near 1."""
    factors, exponents = balanced_factors(terms, 0)
    shifts = np.add.reduceat(np.diff(exponents, axis=0, prepend=0), starts)
    products: Array = np.ldexp(np.multiply.reduceat(factors, starts), shifts)
    return products


@exact("TensorScatter", MOVES(copies=(0, 1)))
def tensor_scatter(
    cache: Array,
    update: Array,
    write_indices: Array | None = None,
    *,
    axis: int,
    mode: Literal["linear", "circular"],
) -> Array:
    axis = normalize_axis(axis, cache.ndim)
    require(axis, "axis cannot be 0, the batch axis")
    batch, capacity = cache.shape[0], cache.shape[axis]
    length = update.shape[axis] if update.ndim == cache.ndim else 0
    require(
        update.shape == (*cache.shape[:axis], length, *cache.shape[axis + 1 :]),
        f"the shapes of the cache and the update may differ only on axis {axis}",
    )
    require(length <= capacity, f"an update of length {length} is too long for {capacity} places")
    if write_indices is not None:
        require(write_indices.shape == (batch,), f"write_indices must have shape [{batch}]")
        require(
            mode == "circular"
            or ((write_indices >= 0) & (write_indices <= capacity - length)).all(),
            f"write_indices must lie in [0, {capacity - length}] in linear mode",
        )
    if not update.size:
        return cache
    first = 0 if write_indices is None else write_indices[:, None] % capacity
    result = cache.copy()
    places = np.arange(batch)[:, None], (first + np.arange(length)) % capacity
    result.swapaxes(1, axis)[places] = update.swapaxes(1, axis)
    return result
