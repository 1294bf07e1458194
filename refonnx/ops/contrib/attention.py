"""Attention with padding masks, with or without the projection of its input."""

from typing import Any, Literal

import numpy as np

from refonnx.ops.contrib.fused import with_bias
from refonnx.ops.contrib.quantized_products import mat_mul_integer_to_float
from refonnx.ops.contrib.schemas import BYTES, REALS, contrib, supported
from refonnx.ops.core.checks import require, require_broadcasts_to, require_shape, scalar
from refonnx.ops.core.context import reserve
from refonnx.ops.core.define import accumulating
from refonnx.ops.core.facts import FUSED
from refonnx.ops.core.parts import part
from refonnx.ops.standard.attention import (
    attend,
    extend_cache,
    merge_heads,
    split_heads,
    visible_keys,
)
from refonnx.values.dtypes import Array


def _unpadded(mask: Array, batch: int, queries: int, keys: int) -> Array:
    """Where a mask of any form keeps the keys, to broadcast against the scores."""
    supported(mask.ndim != 4, "a mask of rank 4")
    if mask.shape == (3 * batch + 2,):  # The running sums that follow the lengths add nothing.
        mask = mask[:batch]
    if mask.ndim == 1:  # each sequence's end, and then perhaps each one's start
        require(len(mask) in (batch, 2 * batch), f"a mask of {len(mask)} positions fits no batch")
        require(((mask >= 0) & (mask <= keys)).all(), f"a mask position is outside [0, {keys}]")
        key, bounds = np.arange(keys), mask.reshape(-1, 1, 1, 1)
        return (key < bounds[:batch]) & (key >= (bounds[batch:] if len(mask) > batch else 0))
    if mask.ndim == 2:
        require_broadcasts_to(mask, (batch, keys), "the mask")
        return mask[:, None, None] > 0
    require_shape(mask, (batch, queries, keys), "the mask")
    return mask[:, None] > 0


def _attend_padded(
    q: Array,
    k: Array,
    v: Array,
    past: int,
    mask: Array | None,
    bias: Array | None,
    *,
    scale: float,
    unidirectional: int,
    mask_filter_value: float,
    scored: bool = False,
) -> tuple[Array, ...]:
    """The output, and the scores if `scored`.

    Padding is not hidden, but has `mask_filter_value` added.
    """
    (batch, heads, queries, _), keys = q.shape, k.shape[2]
    reserve((batch, heads, queries, keys))
    if bias is not None:
        require_shape(bias, (None, None, queries, keys), "attention_bias")
        require_broadcasts_to(bias, (batch, heads, queries, keys), "attention_bias")
    if mask is not None:
        padding = np.where(_unpadded(mask, batch, queries, keys), 0.0, mask_filter_value)
        bias = padding if bias is None else part("Add", padding, bias)
    visible = None
    if unidirectional and queries > 1:
        visible = visible_keys(queries, keys, past, right=0)
        if visible is not None:  # As a lone query does, the last one sees every key.
            visible[..., -1, :] = True
    stage = 2 if scored else None
    y, *scores = attend(q, k, v, scale=scale or None, mask=bias, visible=visible, stage=stage)
    return merge_heads(y), *scores


def _self_attention(
    projected: Array,
    sizes: tuple[int, ...],
    mask: Array | None,
    past: Array | None,
    bias: Array | None,
    *,
    num_heads: int,
    output_count: int,
    **options: Any,
) -> tuple[Array, Array | None]:
    """From Q, K and V side by side, to the output and the keys and values so far."""
    width = projected.shape[2]
    sizes = sizes or (width // 3,) * 3
    require(
        len(sizes) == 3 and min(sizes) > 0 and sum(sizes) == width and sizes[0] == sizes[1],
        f"the weights' {width} columns do not split into Q, K and V of sizes {list(sizes)}",
    )
    parts = np.split(projected, [sizes[0], 2 * sizes[0]], axis=2)
    q, k, v = (split_heads(x, num_heads, name) for x, name in zip(parts, "QKV", strict=True))
    if past is not None:
        require_shape(past, (2, None, None, None, None), "past")
        k, v = extend_cache(past[0], k, "past"), extend_cache(past[1], v, "past")
    (y,) = _attend_padded(q, k, v, k.shape[2] - q.shape[2], mask, bias, **options)
    return y, np.stack((k, v)) if output_count > 1 and k.shape == v.shape else None


@contrib(
    accumulating,
    """Attention(
        input: T, weights: T, bias?: T, mask_index?: int32, past?: T, attention_bias?: T,
        past_sequence_length?: int32
    ) -> output: T, present?: T""",
    FUSED(steers=(3, 6)),
    only={"do_rotary": 0, "past_present_share_buffer": 0},
    T=REALS,
)
def attention(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    mask_index: Array | None = None,
    past: Array | None = None,
    attention_bias: Array | None = None,
    past_sequence_length: Array | None = None,  # It counts only with a shared buffer.
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: tuple[int, ...] = (),
    rotary_embedding_dim: int = 0,  # It counts only with do_rotary.
    scale: float = 0.0,
    unidirectional: Literal[0, 1] = 0,
    output_count: int,
) -> tuple[Array, Array | None]:
    require((x.ndim, weights.ndim) == (3, 2), "input and weights must have ranks 3 and 2")
    return _self_attention(
        with_bias(part("MatMul", x, weights), bias),
        qkv_hidden_sizes,
        mask_index,
        past,
        attention_bias,
        num_heads=num_heads,
        output_count=output_count,
        scale=scale,
        unidirectional=unidirectional,
        mask_filter_value=mask_filter_value,
    )


@contrib(
    accumulating,
    """QAttention(
        input: TA, weight: TB, bias: T, input_scale: T, weight_scale: T, mask_index?: int32,
        input_zero_point?: TA, weight_zero_point?: TB, past?: T
    ) -> output: T, present?: T""",
    FUSED(steers=(5,)),
    only={"do_rotary": 0, "past_present_share_buffer": 0},
    TA=BYTES,
    TB=BYTES,
    T="float16 float",
)
def q_attention(
    x: Array,
    weight: Array,
    bias: Array,
    x_scale: Array,
    weight_scale: Array,
    mask_index: Array | None = None,
    x_zero_point: Array | None = None,
    weight_zero_point: Array | None = None,
    past: Array | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: Literal[0, 1] = 0,
    output_count: int,
) -> tuple[Array, Array | None]:
    require((x.ndim, weight.ndim) == (3, 2), "input and weight must have ranks 3 and 2")
    scales = scalar(x_scale, "input_scale"), weight_scale
    return _self_attention(
        mat_mul_integer_to_float(x, weight, *scales, x_zero_point, weight_zero_point, bias),
        (),
        mask_index,
        past,
        None,
        num_heads=num_heads,
        output_count=output_count,
        scale=scale,
        unidirectional=unidirectional,
        mask_filter_value=mask_filter_value,
    )


def _unpacked(packed: Array, heads: int, count: int, name: str) -> list[Array]:
    require_shape(packed, (None, None, heads, count, None), name)
    return [merge_heads(each) for each in packed.transpose(3, 0, 2, 1, 4)]


def _biased_heads(operands: list[Array], bias: Array | None, heads: int) -> list[Array]:
    """Q, K and V by head. Keys and values that come by head have had their bias already."""
    split = [split_heads(x, heads, name) for x, name in zip(operands, "QKV", strict=True)]
    if bias is None:
        return split
    ends = np.cumsum([heads * x.shape[3] for x in split])
    require_shape(bias, (ends[-1],), "bias")
    return [
        x if given.ndim == 4 else part("Add", x, own.reshape(heads, 1, x.shape[3]))
        for x, given, own in zip(split, operands, np.split(bias, ends[:2]), strict=True)
    ]


def _written(buffer: Array, new: Array, start: int, name: str) -> Array:
    """A cache of fixed length, with new rows from `start` on."""
    require_shape(buffer, (*new.shape[:2], None, new.shape[3]), name)
    end = start + new.shape[2]
    require(start >= 0 and end <= buffer.shape[2], f"{name} has no rows {start} to {end}")
    return np.concatenate((buffer[:, :, :start], new, buffer[:, :, end:]), axis=2)


def _followed(past: Array, indirection: Array | None) -> Array:
    """Each beam's past, from the beams that its tokens came by."""
    if indirection is None:
        return past
    require_shape(indirection, (None,) * 3, "cache_indirection")
    (batch, beams, room), length = indirection.shape, past.shape[2]
    require(
        batch * beams == len(past) and room >= length, "cache_indirection does not fit the past"
    )
    sources = indirection[..., :length]
    require(((sources >= 0) & (sources < beams)).all(), f"a beam is outside [0, {beams})")
    items = sources + beams * np.arange(batch)[:, None, None]
    return np.take_along_axis(past, items.reshape(len(past), 1, length, 1), axis=0)


@contrib(
    accumulating,
    """MultiHeadAttention(
        query: T, key?: T, value?: T, bias?: T, key_padding_mask?: int32, attention_bias?: T,
        past_key?: T, past_value?: T, past_sequence_length?: int32, cache_indirection?: int32
    ) -> output: T, present_key?: T, present_value?: T, qk?: T""",
    FUSED(steers=(4, 8, 9)),
    T=REALS,
)
def multi_head_attention(
    query: Array,
    key: Array | None = None,
    value: Array | None = None,
    bias: Array | None = None,
    key_padding_mask: Array | None = None,
    attention_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    past_sequence_length: Array | None = None,
    cache_indirection: Array | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: Literal[0, 1] = 0,
    output_count: int = 4,
) -> tuple[Array, ...]:
    require(num_heads > 0, f"num_heads must be positive, but is {num_heads}")
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    if key is None:
        require(value is None, "value is given without key")
        operands = _unpacked(query, num_heads, 3, "query")
    else:
        require_shape(query, (None,) * 3, "query")
        operands = [
            query,
            *(_unpacked(key, num_heads, 2, "key") if value is None else (key, value)),
        ]
    q, k, v = _biased_heads(operands, bias, num_heads)
    require_shape(v, (*k.shape[:3], None), "V")
    present = None
    if past_sequence_length is not None and past_key is not None and past_value is not None:
        past = int(scalar(past_sequence_length, "past_sequence_length"))
        present = (
            _written(past_key, k, past, "past_key"),
            _written(past_value, v, past, "past_value"),
        )
        past_key, past_value = (_followed(x[:, :, :past], cache_indirection) for x in present)
    else:
        require(cache_indirection is None, "cache_indirection needs past_sequence_length")
    k, v = extend_cache(past_key, k, "past_key"), extend_cache(past_value, v, "past_value")
    y, *scores = _attend_padded(
        q,
        k,
        v,
        0 if past_key is None else past_key.shape[2],
        key_padding_mask,
        attention_bias,
        scale=scale,
        unidirectional=unidirectional,
        mask_filter_value=mask_filter_value,
        scored=output_count > 3,
    )
    return y, *(present or (k, v)), *scores
