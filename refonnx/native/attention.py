"""Attention a block of scores at a time, and rotary embeddings in one pass."""

import math
from typing import Annotated, Any

import numpy as np

from refonnx.native.library import NARROW_TYPES, Result, c_kernel, ffi, settings
from refonnx.native.rows import doubles, map_rows
from refonnx.native.thin import thin_product
from refonnx.ops.contrib.decoding import group_query_attention
from refonnx.ops.contrib.rotary import contrib_rotary_embedding
from refonnx.ops.core.context import check_deadline, reserve
from refonnx.ops.core.define import MICROSOFT
from refonnx.ops.core.parameters import PassedTo
from refonnx.ops.core.registry import DeclinedError
from refonnx.ops.core.shortcuts import shortcut
from refonnx.ops.numerics.windows import blocks
from refonnx.ops.standard import attention
from refonnx.values.dtypes import BOOL, FLOAT64, Array
from refonnx.values.rounding import widen

_SCORES_AT_ONCE = 1 << 15  # They stay in the second cache.
_FEWEST_QUERIES = 96  # in a block, since BLAS repacks the keys and values for each
_MOST_VECTORS = 8  # for which it is quicker not to widen the keys and values


def _product(a: Array, b: Array) -> Array:
    if a.shape[-2] <= _MOST_VECTORS:
        try:
            return thin_product(a, b)
        except DeclinedError:
            pass
    return a @ widen(b)


def _addend(mask: Array | None, visible: Array | None, keys: int) -> Array | None:
    """What is added to the scores, at rank 4: -inf hides a key."""
    if mask is not None and mask.dtype == BOOL:
        mask, visible = None, mask if visible is None else visible & mask
    if visible is not None:
        reserve(np.broadcast_shapes(visible.shape, np.shape(mask)))  # type: ignore[arg-type]
        mask = np.where(visible, 0.0 if mask is None else widen(mask), -np.inf)
    if mask is None:
        return None
    mask = widen(mask)[(None,) * (4 - mask.ndim)]
    return np.broadcast_to(mask, (*mask.shape[:3], keys))


@shortcut(attention.attention_output)
def attention_output(
    q: Array,
    k: Array,
    v: Array,
    scale: float,
    softcap: float,
    mask: Array | None,
    visible: Array | None,
) -> Result:
    """Whatever is not finite ends in the result, and is then left to numpy."""
    (batch, heads, queries, size), (_, groups, keys, width) = q.shape, v.shape
    if batch * heads * queries * keys < settings.least_costly or not (size and width):
        return NotImplemented
    share, addend = heads // groups, _addend(mask, visible, keys)
    q = np.multiply(q, scale, dtype=FLOAT64).reshape(batch, groups, share, queries, size)
    if share * queries > _MOST_VECTORS:
        k, v = widen(k), widen(v)
    reserve(shape := (batch, groups, share, queries, width))
    y = np.empty(shape)
    if addend is not None:
        # How many keys each query reads: those past its last visible one are skipped.
        seen = addend != -np.inf
        ends = np.where(seen.any(3), keys - seen[..., ::-1].argmax(3), 0)
        ends = np.broadcast_to(ends, (batch, heads, queries)).reshape(shape[:4])
        addend = np.broadcast_to(addend, (batch, heads, queries, keys)).reshape(*shape[:4], keys)
    most = max(_SCORES_AT_ONCE // keys, _FEWEST_QUERIES) // share
    for items, group, rows in blocks((batch, groups, queries), most):
        check_deadline()
        here: Any = items, group, slice(None), rows
        end = keys if addend is None else max(int(ends[here].max()), 1)
        block, read = q[here], (items, group, slice(end))
        scores = _product(block.reshape(*block.shape[:2], -1, size), k[read].mT)
        if not math.isfinite(scores.max() if softcap else 0) or not scores.min() > -np.inf:
            return NotImplemented
        if softcap:
            scores = softcap * np.tanh(scores / softcap)
        if addend is not None:
            scores.reshape(*block.shape[:4], end)[...] += addend[here][..., :end]
        weights = map_rows("attention_weights", scores, (3,))
        y[here] = _product(weights, v[read]).reshape(*block.shape[:4], width)
    if addend is not None and not ends.all():
        y[ends == 0] = 0
    return y.reshape(batch, heads, queries, width) if np.isfinite(y).all() else NotImplemented


@shortcut(attention.rotate)
def rotate(x: Array, cos: Array, sin: Array, *, interleaved: int) -> Result:
    if x.size < settings.least_costly or not cos.size:
        return NotImplemented
    cos, sin = (table.astype(FLOAT64, order="C") for table in (cos, sin))
    places = np.arange(0, cos.size, cos.shape[2]).reshape(len(cos), 1, -1)
    order = (0, 2, 1, 3) if x.strides[1] < x.strides[2] else (0, 1, 2, 3)  # as they lie
    places = np.broadcast_to(places, x.shape[:3]).transpose(order[:3]).copy()
    tables = {"scale": doubles(cos), "bias": doubles(sin), "span": cos.shape[2]}
    norm = ffi.new("Norm *", tables | {"places": ffi.from_buffer("int64_t[]", places)})
    name = "rotate_neighbours" if interleaved else "rotate_halves"
    return map_rows(name, x.transpose(order), (3,), norm).transpose(order)


def _without_widening(name: str, operator: Any, domain: str = "") -> None:
    """These operators only move their operands until a function with a shortcut takes them."""

    @c_kernel(name, NARROW_TYPES, domain=domain)
    def kernel(*operands: Array, **attributes: Annotated[Any, PassedTo(operator)]) -> Result:
        if max(x.size for x in operands if x is not None) < settings.least_cheap:
            return NotImplemented
        return operator(*operands, **attributes)


_without_widening("Attention", attention.attention)
_without_widening("RotaryEmbedding", attention.rotary_embedding)
_without_widening("RotaryEmbedding", contrib_rotary_embedding, MICROSOFT)


@c_kernel("GroupQueryAttention", NARROW_TYPES, domain=MICROSOFT)
def grouped_attention(
    *operands: Array, **attributes: Annotated[Any, PassedTo(group_query_attention)]
) -> Result:
    """The cache is not widened as a whole, and not at all if the new rows are only copied."""
    query, key, value, *past = operands[:5]
    if any(x is None or x.dtype != query.dtype or x.size < settings.least_cheap for x in past):
        return NotImplemented
    new = [widen(x) if attributes["do_rotary"] else x for x in (query, key, value)]
    if attributes["k_quant_type"] != "NONE" or attributes["v_quant_type"] != "NONE":
        return NotImplemented
    return group_query_attention(
        *new, *past, *operands[5:9], *map(widen, operands[9:]), **attributes
    )
