"""What language models generate with: attention over a padded cache."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np

from refonnx.errors import ExecutionError
from refonnx.ops.contrib.caches import Cache, Quantization
from refonnx.ops.contrib.schemas import REALS, contrib, refuse_inputs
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
from refonnx.values.dtypes import INT64, Array, DType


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
    require(key.shape[1] in (0, query.shape[1]), "key must be empty, or as long as the query")
    named = (query, heads, "query"), (key, groups, "key"), (value, groups, "value")
    return [split_heads(*each) for each in named]


def _with_sinks(k: Array, v: Array, mask: Array, sinks: Array) -> tuple[Array, Array, Array]:
    """One more key for each head: its score is the sink, and its value is zero."""
    k, v = (np.pad(x, ((0, 0), (0, 0), (0, 1), (0, 0))) for x in (k, v))
    column = np.broadcast_to(sinks[:, None, None], (*mask.shape[:3], 1))
    return k, v, np.concatenate((mask, column), axis=3)


@contrib(
    accumulating,
    """GroupQueryAttention(
        query: T, key?: T, value?: T, past_key?: C, past_value?: C, seqlens_k: int32,
        total_sequence_length: int32, cos_cache?: T, sin_cache?: T, position_ids?: int64,
        attention_bias?: T, head_sink?: T, k_scale?: float, v_scale?: float,
        q_norm_weight?: T, k_norm_weight?: T, query_seqlens?: int32
    ) -> output: T, present_key?: C, present_value?: C, output_qk?: T""",
    FUSED(steers=(5, 6, 9, 16)),
    only={"qk_norm_epsilon": 1e-6},
    T=REALS,
    C=f"{REALS} int8 uint8",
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
    k_scale: Array | None = None,
    v_scale: Array | None = None,
    q_norm_weight: Array | None = None,
    k_norm_weight: Array | None = None,
    query_seqlens: Array | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: Literal[0, 1] = 1,
    do_rotary: Literal[0, 1] = 0,
    k_quant_type: Quantization = "NONE",
    v_quant_type: Quantization = "NONE",
    kv_cache_bit_width: Literal[0, 4, 8] = 0,
    local_window_size: int = -1,
    qk_output: Literal[0, 1, 2] = 0,
    rotary_interleaved: Literal[0, 1] = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    input_types: Sequence[DType],
) -> tuple[Array, ...]:
    refuse_inputs(q_norm_weight=q_norm_weight, k_norm_weight=k_norm_weight)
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
    counts = np.minimum(ends, queries)  # A first prompt may be padded on the right.
    if query_seqlens is not None:
        require_shape(query_seqlens, (batch,), "query_seqlens")
        inside = (query_seqlens >= 0) & (query_seqlens <= counts)
        require(inside.all(), "query_seqlens exceeds the queries or the sequence")
        counts = query_seqlens
    starts = ends - counts
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise ExecutionError("do_rotary needs cos_cache and sin_cache")
        require_shape(cos_cache, (None, None), "cos_cache")
        require(cos_cache.shape[1], "cos_cache is empty")
        if position_ids is None:
            position_ids = starts[:, None] + np.arange(queries)
            if query_seqlens is not None:  # Padding may lie past the end of the caches.
                position_ids = np.minimum(position_ids, ends[:, None] - 1)
        elif (
            total == queries and query_seqlens is None
        ):  # Of a first prompt's positions, only the first one counts.
            require(position_ids.size, "position_ids is empty")
            position_ids = position_ids.reshape(1, -1)[:, :1] + np.arange(queries)
        width = 2 * cos_cache.shape[1]
        turn = partial(rotary_embedding, interleaved=rotary_interleaved, rotary_embedding_dim=width)
        q, k = (turn(x, cos_cache, sin_cache, position_ids) if x.size else x for x in (q, k))
    require(not sliding_window_cache or local_window_size > 0, "a windowed cache needs a window")
    window = local_window_size if sliding_window_cache else 0
    # With no keys of its own, a layer attends to those that another has put in the cache.
    cache = Cache(starts if k.shape[2] else ends, ends, total, window, kv_cache_bit_width)
    k, present_key = cache.updated(past_key, k, k_quant_type, k_scale, input_types[0])
    v, present_value = cache.updated(past_value, v, v_quant_type, v_scale, input_types[0])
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
    softcap = max(softcap, 0.0)  # Its kernel caps nothing unless the cap is positive.
    stage = None if not qk_output else 2 if qk_output == 1 else 3
    y, *scores = attend(q, k, v, scale=scale or None, softcap=softcap, mask=mask, stage=stage)
    if not qk_output:
        return merge_heads(y), present_key, present_value
    shown = scores[0][..., :total]
    shown = shown if visible is None else np.where(visible, shown, 0.0)
    return merge_heads(y), present_key, present_value, shown
