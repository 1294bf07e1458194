"""What language models generate with: rotary positions, and attention over a padded cache."""

from functools import partial
from typing import Literal

import numpy as np

from refonnx.errors import ExecutionError
from refonnx.ops.contrib.schemas import REALS, contrib, refuse_inputs, supported
from refonnx.ops.core.checks import require, require_broadcasts_to, require_shape, scalar
from refonnx.ops.core.context import reserve
from refonnx.ops.core.define import accumulating
from refonnx.ops.core.facts import FUSED
from refonnx.ops.standard.attention import (
    attend,
    merge_heads,
    rotary_embedding,
    split_heads,
    visible_keys,
)
from refonnx.values.dtypes import INT64, Array


@contrib(
    accumulating,
    "RotaryEmbedding(input: T, position_ids: int64, cos_cache: T, sin_cache: T) -> output: T",
    FUSED(steers=(1,)),
    only={"is_packed_batching": 0, "scale": 1.0},
    T=REALS,
)
def contrib_rotary_embedding(
    x: Array,
    position_ids: Array,
    cos_cache: Array,
    sin_cache: Array,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Array:
    require(x.ndim in (3, 4), f"input must have rank 3 or 4, but has shape {list(x.shape)}")
    require_shape(cos_cache, (None, None), "cos_cache")
    if x.ndim == 3 and not num_heads:
        require(not rotary_embedding_dim, "rotary_embedding_dim needs num_heads")
        num_heads = x.shape[2] // max(2 * cos_cache.shape[1], 1)
    if position_ids.ndim < 2:  # the position of the first token
        reserve(x.shape[-2:-1])
        position_ids = scalar(position_ids, "position_ids") + np.arange(x.shape[-2])[None]
    return rotary_embedding(
        x,
        cos_cache,
        sin_cache,
        position_ids,
        interleaved=interleaved,
        rotary_embedding_dim=rotary_embedding_dim,
        num_heads=num_heads,
    )


def _grouped_heads(
    query: Array, key: Array | None, value: Array | None, heads: int, groups: int
) -> list[Array]:
    require(min(heads, groups) > 0, "num_heads and kv_num_heads must be positive")
    require((key is None) == (value is None), "key and value go together")
    require_shape(query, (None,) * 3, "query")
    if key is None or value is None:
        packed = split_heads(query, heads + 2 * groups, "query")
        return np.split(packed, [heads, heads + groups], axis=1)
    require_shape(key, (len(query), None, None), "key")
    require_shape(value, key.shape, "value")
    supported(key.shape[1] == query.shape[1], "a key of another length than the query")
    named = (query, heads, "query"), (key, groups, "key"), (value, groups, "value")
    return [split_heads(*each) for each in named]


def _updated_cache(
    past: Array | None, new: Array, starts: Array, ends: Array, total: int, name: str
) -> Array:
    """Each sequence's past up to its start, its new rows up to its end, and then zeros."""
    batch, groups, _, size = new.shape
    past = new[:, :, :0] if past is None else past
    require_shape(past, (batch, groups, None, size), name)
    require((starts <= past.shape[2]).all(), f"{name} is shorter than seqlens_k implies")
    shape = (batch, groups, max(total, past.shape[2]), size)
    reserve(shape)
    present = np.zeros(shape)
    for item, (start, end) in enumerate(zip(starts, ends, strict=True)):
        present[item, :, :start] = past[item, :, :start]
        present[item, :, start:end] = new[item, :, : end - start]
    return present


def _with_sinks(k: Array, v: Array, mask: Array, sinks: Array) -> tuple[Array, Array, Array]:
    """One more key for each head: its score is the sink, and its value is zero."""
    k, v = (np.pad(x, ((0, 0), (0, 0), (0, 1), (0, 0))) for x in (k, v))
    column = np.broadcast_to(sinks[:, None, None], (*mask.shape[:3], 1))
    return k, v, np.concatenate((mask, column), axis=3)


@contrib(
    accumulating,
    """GroupQueryAttention(
        query: T, key?: T, value?: T, past_key?: T, past_value?: T, seqlens_k: int32,
        total_sequence_length: int32, cos_cache?: T, sin_cache?: T, position_ids?: int64,
        attention_bias?: T, head_sink?: T, k_scale?: float, v_scale?: float,
        q_norm_weight?: T, k_norm_weight?: T, query_seqlens?: int32
    ) -> output: T, present_key?: T, present_value?: T, output_qk?: T""",
    FUSED(steers=(5, 6, 9, 16)),
    only={
        "k_quant_type": "NONE",
        "v_quant_type": "NONE",
        "kv_cache_bit_width": 0,
        "qk_norm_epsilon": 1e-6,
        "qk_output": 0,
        "sliding_window_cache": 0,
    },
    T=REALS,
)
def group_query_attention(
    query: Array,
    key: Array | None,
    value: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    seqlens_k: Array,
    total_sequence_length: Array,
    cos_cache: Array | None = None,
    sin_cache: Array | None = None,
    position_ids: Array | None = None,
    attention_bias: Array | None = None,
    head_sink: Array | None = None,
    *others: Array | None,
    num_heads: int,
    kv_num_heads: int,
    causal: Literal[0, 1] = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
) -> tuple[Array, Array, Array]:
    names = "k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"
    refuse_inputs(**dict(zip(names, others, strict=False)))
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    require(
        local_window_size == -1 or (causal and local_window_size > 0),
        "local_window_size must be -1, or positive in causal attention",
    )
    q, k, v = _grouped_heads(query, key, value, num_heads, kv_num_heads)
    batch, _, queries, _ = q.shape
    total = int(scalar(total_sequence_length, "total_sequence_length"))
    require(total >= queries, f"total_sequence_length is {total}, less than the {queries} queries")
    require(seqlens_k.size == batch, f"seqlens_k must hold {batch} lengths, not {seqlens_k.size}")
    ends = seqlens_k.reshape(batch).astype(INT64) + 1
    require(((ends > 0) & (ends <= total)).all(), f"seqlens_k is outside [0, {total})")
    starts = np.maximum(ends - queries, 0)  # A first prompt may be padded on the right.
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise ExecutionError("do_rotary needs cos_cache and sin_cache")
        require_shape(cos_cache, (None, None), "cos_cache")
        require(cos_cache.shape[1], "cos_cache is empty")
        if position_ids is None:
            position_ids = starts[:, None] + np.arange(queries)
        elif total == queries:  # Of a first prompt's positions, only the first one counts.
            require(position_ids.size, "position_ids is empty")
            position_ids = position_ids.reshape(1, -1)[:, :1] + np.arange(queries)
        width = 2 * cos_cache.shape[1]
        turn = partial(rotary_embedding, interleaved=rotary_interleaved, rotary_embedding_dim=width)
        q, k = (turn(x, cos_cache, sin_cache, position_ids) for x in (q, k))
    present_key = _updated_cache(past_key, k, starts, ends, total, "past_key")
    present_value = _updated_cache(past_value, v, starts, ends, total, "past_value")
    k, v = present_key[:, :, :total], present_value[:, :, :total]
    shape = (batch, num_heads, queries, total)
    reserve(shape)
    mask = np.zeros(())
    if attention_bias is not None:
        require_shape(attention_bias, (None, None, queries, None), "attention_bias")
        mask = attention_bias[..., :total]
        require_broadcasts_to(mask, shape, "attention_bias")
    left = local_window_size - 1 if local_window_size > 0 else -1  # The window holds the query.
    visible = visible_keys(
        queries, total, starts, left=left, right=0 if causal else -1, lengths=ends
    )
    mask = mask if visible is None else np.where(visible, mask, -np.inf)
    if head_sink is not None or smooth_softmax == 1:
        sinks = np.zeros(num_heads) if head_sink is None else head_sink
        require_shape(sinks, (num_heads,), "head_sink")
        k, v, mask = _with_sinks(k, v, np.broadcast_to(mask, shape), sinks)
    y, _ = attend(q, k, v, scale=scale or None, softcap=softcap, mask=mask)
    return merge_heads(y), present_key, present_value
