"""Softmax attention and rotary embeddings.

The pieces work on tensors of shape (batch, heads, sequence, head size).
"""

import math
from typing import Any, Literal, TypeAlias

import numpy as np

from refonnx.ops.core.checks import require, require_broadcasts_to, require_shape
from refonnx.ops.core.context import Subgraph, reserve
from refonnx.ops.core.define import PREVIEW, accumulating
from refonnx.ops.core.facts import COMPUTES, FUSED
from refonnx.ops.core.parts import part
from refonnx.ops.core.shortcuts import replaceable
from refonnx.values.dtypes import BOOL, FLOAT64, Array
from refonnx.values.rounding import widen

# float, float16, double, bfloat16. Each is only the least precision allowed, so none changes ours.
SoftmaxPrecision: TypeAlias = Literal[1, 10, 11, 16]


def split_heads(x: Array, heads: int | None, name: str) -> Array:
    """(batch, sequence, heads * size) as (batch, heads, sequence, size); rank 4 stays as it is."""
    require(x.ndim in (3, 4), f"{name} must have rank 3 or 4, but has shape {list(x.shape)}")
    if x.ndim == 4:
        require(not heads or heads == x.shape[1], f"{name} has {x.shape[1]} heads, not {heads}")
        return x
    count, (batch, length, hidden) = heads or 0, x.shape
    require(count > 0, f"{name} has rank 3, so it needs a positive number of heads")
    require(hidden % count == 0, f"{name}'s hidden size {hidden} does not split into {count} heads")
    return x.reshape(batch, length, count, hidden // count).swapaxes(1, 2)


def merge_heads(x: Array) -> Array:
    batch, heads, length, size = x.shape
    return x.swapaxes(1, 2).reshape(batch, length, heads * size)


def extend_cache(past: Array | None, new: Array, name: str) -> Array:
    if past is None:
        return new
    require_shape(past, (*new.shape[:2], None, new.shape[3]), name)
    return np.concatenate((past, new), axis=2)


def _grouped_product(a: Array, b: Array) -> Array:
    """a @ b, where each head of `b` serves a run of adjacent heads of `a`."""
    (batch, heads, rows, inner), groups = a.shape, b.shape[1]
    reserve((batch, heads, rows, b.shape[3]))
    stacked = a.reshape(batch, groups, heads // max(groups, 1) * rows, inner)
    return part("MatMul", stacked, b).reshape(batch, heads, rows, b.shape[3])


def _checked_scale(q: Array, k: Array, scale: float | None) -> float:
    """By default one over the root of the head size, once Q and K are known to agree."""
    require_shape(k, (q.shape[0], None, None, q.shape[3]), "K")
    heads, groups = q.shape[1], k.shape[1]
    require(
        heads % groups == 0 if groups else heads == 0,
        f"the {heads} query heads are not a multiple of the {groups} key and value heads",
    )
    return 1 / math.sqrt(max(q.shape[3], 1)) if scale is None else scale


def _scaled_scores(q: Array, k: Array, scale: float) -> Array:
    keys = k.swapaxes(2, 3)
    scores = part("Mul", _grouped_product(q, keys), np.asarray(scale))
    if not (finite := np.isfinite(scores)).all():
        # Scaling first adds roundings, but saves a product that only overflows unscaled.
        root = math.sqrt(abs(scale))
        rescaled = _grouped_product(q * math.copysign(root, scale), keys * root)
        return np.where(finite, scores, rescaled)
    return scores


def visible_keys(
    queries: int,
    keys: int,
    offset: Array | int = 0,
    *,
    left: int = -1,
    right: int = -1,
    lengths: Array | None = None,
) -> Array | None:
    """Which keys each query may see, or None for all. Causal masking is `right=0`.

    Query i stands at key position i + offset and sees `left` keys before it and `right` after it
    (-1: all), among the first `lengths`. `offset` and `lengths` may differ by batch item.
    """
    if left < 0 and right < 0 and lengths is None:
        return None
    if not queries or not keys:
        return None
    key = np.arange(keys)
    visible = np.True_ if lengths is None else key < lengths.reshape(-1, 1, 1, 1)
    if left >= 0 or right >= 0:
        position = np.arange(queries)[:, None] + np.reshape(offset, (-1, 1, 1, 1))
        reserve((len(position), queries, keys))
        ahead = key - position
        visible = visible & (left < 0 or ahead >= -left) & (right < 0 or ahead <= right)
    return np.asarray(visible)


def _capped(scores: Array, cap: Array) -> Array:
    return part("Mul", cap, part("Tanh", part("Div", scores, cap)))


def attend(
    q: Array,
    k: Array,
    v: Array,
    *,
    scale: float | None = None,
    softcap: float = 0.0,
    mask: Array | None = None,
    visible: Array | None = None,
    stage: int | None = None,
) -> tuple[Array, ...]:
    """Y, and if asked the scores at one stage: scaled, capped, masked, or as probabilities.

    `mask` is boolean or is added to the scores. A hidden key takes no part, whatever it and its
    value hold, and a query that sees no key gives zeros.
    """
    scale = _checked_scale(q, k, scale)
    require_shape(v, (*k.shape[:3], None), "V")
    if mask is not None:
        require_broadcasts_to(mask, (*q.shape[:3], k.shape[2]), "the attention mask")
    if stage is None:
        return (attention_output(q, k, v, scale, softcap, mask, visible),)
    y, stages = _with_stages(q, k, v, scale, softcap, mask, visible)
    return y, stages[stage]


@replaceable
def attention_output(*operands: Any) -> Array:
    return _with_stages(*operands)[0]


def _with_stages(
    q: Array,
    k: Array,
    v: Array,
    scale: float,
    softcap: float,
    mask: Array | None,
    visible: Array | None,
) -> tuple[Array, tuple[Array, ...]]:
    q, k, v, mask = map(widen, (q, k, v, mask))  # A kernel leaves them narrow, for its shortcut.
    scaled = _scaled_scores(q, k, scale)
    masked = capped = _capped(scaled, np.asarray(softcap)) if softcap else scaled
    if mask is not None:
        if mask.dtype != BOOL:
            masked, mask = part("Add", capped, mask), np.asarray(mask != -np.inf)
        visible = mask if visible is None else visible & mask
    if visible is None or visible.all():
        weights = part("Softmax", masked)
        return _grouped_product(weights, v), (scaled, capped, masked, weights)
    masked = np.where(visible, masked, -np.inf)
    weights = np.where(visible, part("Softmax", masked), 0.0)
    return _mix_visible(weights, v, visible), (scaled, capped, masked, weights)


def _mix_visible(weights: Array, v: Array, visible: Array) -> Array:
    """weights @ v, without the 0 · NaN and 0 · infinity of hidden values."""
    finite = np.isfinite(v)
    if finite.all():
        return _grouped_product(weights, v)
    y = _grouped_product(weights, np.where(finite, v, 0.0))
    seen = np.broadcast_to(visible, weights.shape).astype(FLOAT64)
    for special, places in ((np.inf, v == np.inf), (-np.inf, v == -np.inf), (np.nan, np.isnan(v))):
        y = np.where(_grouped_product(seen, places.astype(FLOAT64)) > 0, y + special, y)
    return y


def _padded_mask(mask: Array, keys: int) -> Array:
    """A short mask hides the keys past its end."""
    if mask.ndim == 0 or mask.shape[-1] >= keys:
        return mask
    shape = (*mask.shape[:-1], keys)
    reserve(shape)
    padded = np.full(shape, False if mask.dtype == BOOL else -np.inf)
    padded[..., : mask.shape[-1]] = mask
    return padded


@accumulating("Attention", FUSED(steers=(6,)), since=23)
def attention(
    q: Array,
    k: Array,
    v: Array,
    attn_mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    nonpad_kv_seqlen: Array | None = None,
    *,
    is_causal: int,
    softcap: float,
    qk_matmul_output_mode: Literal[0, 1, 2, 3],
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    softmax_precision: SoftmaxPrecision | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
    version: int,
    output_count: int = 4,
) -> tuple[Array, ...]:
    require(q.ndim == k.ndim == v.ndim, "Q, K and V must have the same rank")
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    require(min(left_window_size, right_window_size) >= -1, "a window size must be at least -1")
    packed, q = q.ndim == 3, split_heads(q, q_num_heads, "Q")
    k, v = split_heads(k, kv_num_heads, "K"), split_heads(v, kv_num_heads, "V")
    require_shape(v, (*k.shape[:3], None), "V")
    k, v = extend_cache(past_key, k, "past_key"), extend_cache(past_value, v, "past_value")
    queries, keys, lengths = q.shape[2], k.shape[2], nonpad_kv_seqlen
    offset: Array | int = 0 if past_key is None else past_key.shape[2]
    if lengths is not None:
        require(past_key is None, "nonpad_kv_seqlen cannot be used with past_key and past_value")
        require_shape(lengths, q.shape[:1], "nonpad_kv_seqlen")
        inside = (lengths >= 0) & (lengths <= keys)
        require(inside.all(), f"nonpad_kv_seqlen must lie between 0 and the {keys} keys")
        offset = lengths - queries
    if attn_mask is not None and version >= 24:
        attn_mask = _padded_mask(attn_mask, keys)
    right = 0 if is_causal else right_window_size
    visible = visible_keys(
        queries, keys, offset, left=left_window_size, right=right, lengths=lengths
    )
    stage = qk_matmul_output_mode if output_count > 3 else None
    y, *scores = attend(
        q, k, v, scale=scale, softcap=softcap, mask=attn_mask, visible=visible, stage=stage
    )
    return merge_heads(y) if packed else y, k, v, *scores


@accumulating("FlexAttention", COMPUTES, domain=PREVIEW)
def flex_attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    scale: float | None = None,
    score_mod: Subgraph | None = None,
    prob_mod: Subgraph | None = None,
    softmax_precision: SoftmaxPrecision | None = None,
) -> Array:
    """The modifiers are part of the node, so they too run in float64."""
    require_shape(q, (None,) * 4, "Q")
    scores = _modified(_scaled_scores(q, k, _checked_scale(q, k, scale)), score_mod, "score_mod")
    require_shape(v, (*k.shape[:3], None), "V")
    return _grouped_product(_modified(part("Softmax", scores), prob_mod, "prob_mod"), v)


def _modified(x: Array, modifier: Subgraph | None, name: str) -> Array:
    if modifier is None:
        return x
    counts = len(modifier.inputs), len(modifier.outputs)
    require(counts == (1, 1), f"{name} must have one input and one output")
    (result,) = modifier(x)
    require(getattr(result, "dtype", "none") == x.dtype, f"{name} must keep its input's type")
    require_shape(result, x.shape, f"the output of {name}")
    return np.asarray(result)


@replaceable
def rotate(x: Array, cos: Array, sin: Array, *, interleaved: int) -> Array:
    """Turn the leading pairs of each head by angles of shape (batch, sequence, pairs)."""
    x, cos, sin = map(widen, (x, cos, sin))  # A kernel leaves them narrow, for its shortcut.
    pairs, cos, sin = cos.shape[2], cos[:, None], sin[:, None]
    first = np.s_[..., 0 : 2 * pairs : 2] if interleaved else np.s_[..., :pairs]
    second = np.s_[..., 1 : 2 * pairs : 2] if interleaved else np.s_[..., pairs : 2 * pairs]
    y = x.copy(order="K")
    y[first] = part("Sub", part("Mul", cos, x[first]), part("Mul", sin, x[second]))
    y[second] = part("Add", part("Mul", sin, x[first]), part("Mul", cos, x[second]))
    return y


@accumulating("RotaryEmbedding", FUSED(steers=(3,)), since=23)
def rotary_embedding(
    x: Array,
    cos_cache: Array,
    sin_cache: Array,
    position_ids: Array | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int | None = None,
) -> Array:
    heads = split_heads(x, num_heads if x.ndim == 3 else None, "X")
    batch, _, length, size = heads.shape
    width = rotary_embedding_dim or size
    require(
        0 <= width <= size and width % 2 == 0,
        f"the rotated width {width} must be even and at most the head size, {size}",
    )
    require_shape(sin_cache, cos_cache.shape, "sin_cache")
    if position_ids is None:
        require_shape(cos_cache, (None, None, width // 2), "cos_cache")
        require_broadcasts_to(cos_cache, (batch, length, width // 2), "cos_cache")
    else:
        require_shape(cos_cache, (None, width // 2), "cos_cache")
        require_shape(position_ids, (None, None), "position_ids")
        require_broadcasts_to(position_ids, (batch, length), "position_ids")
        inside = (position_ids >= 0) & (position_ids < len(cos_cache))
        require(inside.all(), f"position_ids are out of range for {len(cos_cache)} positions")
        cos_cache, sin_cache = cos_cache[position_ids], sin_cache[position_ids]
    y = rotate(heads, cos_cache, sin_cache, interleaved=interleaved)
    return merge_heads(y) if x.ndim == 3 else y
