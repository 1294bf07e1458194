"""TopK and NonMaxSuppression, which choose a few of many."""

import numpy as np

from refonnx.native import recipes
from refonnx.native.elementwise import NUMBER_TYPES
from refonnx.native.library import HALVES, Result, c_kernel, ffi, function, lib, settings
from refonnx.native.programs import Term, run
from refonnx.ops.core.context import check_deadline
from refonnx.ops.core.shortcuts import shortcut
from refonnx.ops.standard import regions
from refonnx.values.dtypes import FLOAT32, INT64, Array, is_float

_PAIRS_PER_CALL = 1 << 26  # of boxes, between two looks at the deadline


def _rank(x: Term) -> Term:
    if not is_float(x.dtype):
        return recipes.cast(x, INT64)
    x = recipes.cast(x, FLOAT32) if x.dtype in HALVES else x
    return Term(INT64, function("rank", x.dtype), (x,))


@c_kernel("TopK", NUMBER_TYPES, since=10)
def top_k(x: Array, k: Array, *, axis: int, largest: int = 1, sorted: int = 1) -> Result:
    if x.size < settings.least_costly or k.size != 1 or not -x.ndim <= axis < x.ndim:
        return NotImplemented
    rows, count, length = x.swapaxes(axis, -1), k.item(), x.shape[axis]
    keys = rows if x.dtype == INT64 else run(_rank, rows)
    if keys is NotImplemented or not 0 < count <= length:
        return NotImplemented
    keys = np.ascontiguousarray(keys if largest else ~keys)
    positions = np.empty((*rows.shape[:-1], count), INT64)
    pointers = (ffi.from_buffer("int64_t[]", array) for array in (positions, keys))
    lib.select_largest(*pointers, x.size // length, length, count)
    indices = positions.swapaxes(axis, -1)
    return np.take_along_axis(x, indices, axis), indices


@shortcut(regions.suppress)
def suppress(corners: Array, scores: Array, most: float, overlap: float) -> Result:
    ranked = np.argsort(-scores)  # Much quicker than a stable sort, and the same without ties.
    if not (np.diff(scores[ranked]) < 0).all():
        ranked = np.argsort(-scores, kind="stable")
    count, boxes = 0, np.ascontiguousarray(corners.take(ranked, 1).T)
    if most <= 0 or not np.isfinite(boxes).all():
        return NotImplemented
    kept = np.empty(min(int(most), len(boxes)), INT64)
    places, pointer = ffi.from_buffer("int64_t[]", kept), ffi.from_buffer("double[]", boxes)
    step = _PAIRS_PER_CALL // max(len(kept), 1) + 1
    for first in range(0, len(boxes), step):
        check_deadline()
        end = min(first + step, len(boxes))
        count = lib.suppress_boxes(places, count, len(kept), pointer, first, end, overlap)
    return ranked[kept[:count]]
