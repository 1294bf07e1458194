"""Operators that order elements. NaN is the largest value, and the two zeros are equal."""

import numpy as np

from refonnx.ops.core.checks import normalize_axis, require, scalar
from refonnx.ops.core.context import reserve
from refonnx.ops.core.define import exact
from refonnx.ops.core.facts import COMPUTES
from refonnx.values.dtypes import INT64, Array
from refonnx.values.rounding import widen


@exact("TopK", COMPUTES(steers=(1,)), since=10)
def top_k(
    x: Array, k: Array, *, axis: int, largest: int = 1, sorted: int = 1
) -> tuple[Array, Array]:
    axis = normalize_axis(axis, x.ndim)
    count, length = int(scalar(k, "K")), x.shape[axis]
    require(0 <= count <= length, f"K is {count}, but axis {axis} has {length} elements")
    keys = widen(x).swapaxes(axis, -1)
    if largest:  # reversed twice, so that ties keep the lower index first
        order = length - 1 - np.argsort(keys[..., ::-1], kind="stable")[..., ::-1][..., :count]
    else:
        order = np.argsort(keys, kind="stable")[..., :count]
    indices = order.swapaxes(axis, -1)
    return np.take_along_axis(x, indices, axis) if x.size else indices.astype(x.dtype), indices


@exact("TopK", COMPUTES(steers=(1,)))
def top_k_1(x: Array, *, axis: int, k: int) -> tuple[Array, Array]:
    return top_k(x, np.array(k), axis=axis)


def _slice_ranks(x: Array, axis: int) -> Array:
    """An integer for each slice along `axis`, in the slices' lexicographic order."""
    if not x.size:
        reserve(x.shape[axis : axis + 1])
        return np.zeros(x.shape[axis], INT64)
    ranks = np.unique(widen(np.moveaxis(x, axis, 0)).ravel(), return_inverse=True)[1]
    if x.size == x.shape[axis]:
        return ranks
    # Big-endian bytes compare as the numbers do, so a whole slice can be one key.
    rows = ranks.astype(">u8").reshape(x.shape[axis], -1)
    return np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_inverse=True)[1]


@exact("Unique", COMPUTES(sized_by_data=True))
def unique(x: Array, *, sorted: int, axis: int | None = None) -> tuple[Array, ...]:
    require(sorted in (0, 1), f"sorted must be 0 or 1, but is {sorted}")
    x, axis = (x.reshape(-1), 0) if axis is None else (x, normalize_axis(axis, x.ndim))
    inverse = _slice_ranks(x, axis)
    _, first, counts = np.unique(inverse, return_index=True, return_counts=True)
    if not sorted:
        order = np.argsort(first)
        first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
    return x.take(first, axis), first, inverse, counts
