"""Sequence layers that hand a fixed-size state from one call to the next."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from refonnx.ops.core.checks import require, require_shape
from refonnx.ops.core.context import check_deadline, reserve
from refonnx.ops.core.define import accumulating
from refonnx.ops.core.facts import COMPUTES
from refonnx.ops.standard.activations import swish
from refonnx.ops.standard.attention import merge_heads, split_heads
from refonnx.values.dtypes import Array, DType
from refonnx.values.rounding import round_to


@accumulating("LinearAttention", COMPUTES, since=27)
def linear_attention(
    query: Array,
    key: Array,
    value: Array,
    past_state: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: Literal["linear", "gated", "delta", "gated_delta"],
    scale: float,
    chunk_size: int,
    v_num_heads: int = 0,
    output_count: int,
    input_types: Sequence[DType],
) -> tuple[Array, ...]:
    for name, operand, word in (("decay", decay, "gated"), ("beta", beta, "delta")):
        verb = "needs" if word in update_rule else "takes no"
        require((operand is not None) == (word in update_rule), f"{update_rule!r} {verb} {name}")
    q, k, v = _heads(query, key, value, q_num_heads, kv_num_heads, v_num_heads)
    (batch, heads, steps, d_k), d_v = k.shape, v.shape[3]
    shape = (batch, heads, d_k, d_v)
    reserve(shape)
    state = np.zeros(shape) if past_state is None else past_state
    require_shape(state, shape, "past_state")
    if decay is not None:
        decay = np.exp(split_heads(_per_token(decay, k, (heads, heads * d_k), "decay"), heads, ""))
    if beta is not None:
        beta = _per_token(beta, k, (heads, 1), "beta")
    trajectory = (batch, steps if output_count > 2 else 0, *shape[1:])
    outputs = (batch, q.shape[1], steps, d_v)
    reserve(trajectory)
    reserve(outputs)
    states, y = np.empty(trajectory), np.empty(outputs)
    for t in range(steps if batch else 0):
        check_deadline()
        if decay is not None:
            state = decay[:, :, t, :, None] * state
        update = v[:, :, t, None]
        if beta is not None:
            update = beta[:, t, :, None, None] * (update - k[:, :, t, None] @ state)
        state = state + k[:, :, t, :, None] * update
        y[:, :, t] = (q[:, :, t].reshape(batch, heads, -1, d_k) @ state).reshape(batch, -1, d_v)
        if output_count > 2:
            states[:, t] = state
    # Without past_state, no operand binds the type of the states.
    dtype = input_types[0 if past_state is None else 3]
    y *= scale or 1 / math.sqrt(d_k)
    return merge_heads(y), round_to(state, dtype), round_to(states, dtype)


def _heads(
    query: Array, key: Array, value: Array, q_heads: int, kv_heads: int, v_heads: int
) -> tuple[Array, Array, Array]:
    """The operands by head: K and V with one for each state, Q with one for each output."""
    require_shape(query, (None, None, None), "query")
    require_shape(key, (*query.shape[:2], None), "key")
    require_shape(value, (*query.shape[:2], None), "value")
    q, k = split_heads(query, q_heads, "query"), split_heads(key, kv_heads, "key")
    v = split_heads(value, v_heads or kv_heads, "value")
    require(q.shape[3] == k.shape[3], f"head sizes differ: query {q.shape[3]}, key {k.shape[3]}")
    require(k.shape[3] and v.shape[3], "head sizes must be positive")
    if not v_heads:
        require(q_heads % kv_heads == 0, "q_num_heads must be a multiple of kv_num_heads")
        return q, k, v
    require(q_heads == kv_heads, "with v_num_heads, q_num_heads must equal kv_num_heads")
    require(v_heads % kv_heads == 0, "v_num_heads must be a multiple of kv_num_heads")
    reserve((*v.shape[:3], k.shape[3]))
    if not q.size:  # numpy would step through a batch of empty sequences, however long
        empty = np.empty((*v.shape[:3], k.shape[3]))
        return empty, empty, v
    return q.repeat(v_heads // kv_heads, axis=1), k.repeat(v_heads // kv_heads, axis=1), v


def _per_token(x: Array, k: Array, widths: tuple[int, int], name: str) -> Array:
    require_shape(x, (k.shape[0], k.shape[2], None), name)
    require(x.shape[2] in widths, f"the last dimension of {name} must be one of {list(widths)}")
    return x


@accumulating("CausalConvWithState", COMPUTES, since=27)
def causal_conv_with_state(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    past_state: Array | None = None,
    *,
    activation: Literal["none", "silu", "swish"],
    dilation: int = 1,
) -> tuple[Array, Array]:
    require_shape(x, (None, None, None), "input")
    batch, channels, length = x.shape
    require_shape(weight, (channels, 1, None), "weight")
    taps = weight.shape[2]
    require(taps >= 1 and dilation >= 1, "the kernel size and the dilation must be at least 1")
    history = (batch, channels, (taps - 1) * dilation)
    require(history[2] < 2**63 - 1, "the dilated kernel size must fit in int64")
    reserve((batch, channels, history[2] + length))
    past_state = np.zeros(history) if past_state is None else past_state
    require_shape(past_state, history, "past_state")
    padded = np.concatenate((past_state, x), axis=2)
    y = weight[:, :, 0] * padded[..., :length]
    for tap in range(1, taps if y.size else 0):
        check_deadline()
        y += weight[:, :, tap] * padded[..., tap * dilation : tap * dilation + length]
    if bias is not None:
        require_shape(bias, (channels,), "bias")
        y += bias[:, None]
    return y if activation == "none" else swish(y, alpha=1.0), padded[..., length:]
