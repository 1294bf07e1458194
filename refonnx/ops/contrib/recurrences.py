"""Sequence layers with a state of fixed size, over batches and over sequences laid end to end."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, TypeAlias

import numpy as np

from refonnx.ops.contrib.schemas import NARROW_REALS, contrib, refuse_inputs
from refonnx.ops.core.checks import integers, require, require_shape
from refonnx.ops.core.context import check_deadline, reserve
from refonnx.ops.core.define import accumulating
from refonnx.ops.core.facts import COMPUTES
from refonnx.ops.core.parts import part
from refonnx.ops.standard.attention import merge_heads, split_heads
from refonnx.ops.standard.linear_attention import causal_conv_with_state, linear_attention
from refonnx.values.dtypes import FLOAT64, Array

UpdateRule: TypeAlias = Literal["linear", "gated", "delta", "gated_delta"]
Activation: TypeAlias = Literal["none", "silu", "swish"]


def sequence_spans(offsets: Array, tokens: int) -> list[slice]:
    """Where each sequence lies, from the running sum of their lengths."""
    ends = integers(offsets, "the cumulative lengths")
    require(
        len(ends) > 1 and (ends[0], ends[-1]) == (0, tokens) and ends == sorted(ends),
        f"the cumulative lengths must rise from 0 to the {tokens} tokens",
    )
    return [slice(*span) for span in pairwise(ends)]


def _recurrence(
    q: Array, k: Array, v: Array, *operands: Array | None, update_rule: UpdateRule, scale: float
) -> tuple[Array, ...]:
    """LinearAttention by head. A query or a key that has fewer heads than V serves several."""
    heads = v.shape[1]
    q, k = (x if x.shape[1] >= heads else _for_each_head(x, heads) for x in (q, k))
    return linear_attention(
        *map(merge_heads, (q, k, v)),
        *operands,
        q_num_heads=q.shape[1],
        kv_num_heads=heads,
        update_rule=update_rule,
        scale=scale,
        chunk_size=1,
        output_count=2,
        input_types=[FLOAT64] * 4,
    )[:2]


def _for_each_head(x: Array, heads: int) -> Array:
    require(x.shape[1] and heads % x.shape[1] == 0, f"{x.shape[1]} heads cannot serve {heads}")
    reserve((len(x), heads, *x.shape[2:]))
    return x.repeat(heads // x.shape[1], axis=1)


@contrib(
    accumulating,
    """LinearAttention(query: T, key: T, value: T, past_state?: T, decay?: T, beta?: T)
        -> output: T, present_state: T""",
    COMPUTES,
    only={"state_window": 0},
    T=NARROW_REALS,
)
def contrib_linear_attention(
    query: Array,
    key: Array,
    value: Array,
    *operands: Array | None,
    q_num_heads: int,
    kv_num_heads: int,
    chunk_size: int = 64,  # a hint for speed
    scale: float = 0.0,
    update_rule: UpdateRule = "gated_delta",
) -> tuple[Array, ...]:
    for name, x in (("query", query), ("key", key), ("value", value)):
        require_shape(x, (None,) * 3, name)
    q, v = split_heads(query, q_num_heads, "query"), split_heads(value, kv_num_heads, "value")
    k = split_heads(key, key.shape[2] // max(q.shape[3], 1), "key")
    state, decay, beta = [*operands, None, None, None][:3]
    used = decay if "gated" in update_rule else None, beta if "delta" in update_rule else None
    return _recurrence(q, k, v, state, *used, update_rule=update_rule, scale=scale)


def _token_heads(query: Array, key: Any, value: Any, state: Array | None) -> list[Array]:
    """Q, K and V, each of shape (tokens, heads, size)."""
    require((key is None) == (value is None), "key and value go together")
    if key is not None:
        require(query.ndim in (3, 4), "query must have rank 3 or 4")
        require_shape(key, query.shape, "key")
        require_shape(value, (*query.shape[:-2], None, None), "value")
        return [x.reshape(math.prod(x.shape[:-2]), *x.shape[-2:]) for x in (query, key, value)]
    require(state is not None and query.ndim in (2, 3), "packed Q, K and V need an initial_state")
    assert state is not None
    _, heads, v_size, size = state.shape
    rows = query.reshape(math.prod(query.shape[:-1]), query.shape[-1])
    width = (rows.shape[1] - heads * v_size) // 2
    fits = (
        min(width, size) > 0 and width % size == 0 and 2 * width + heads * v_size == rows.shape[1]
    )
    require(fits, f"a width of {rows.shape[1]} does not split into the heads of initial_state")
    q, k, v = np.split(rows, [width, 2 * width], axis=1)
    shape = len(rows), width // size, size
    return [q.reshape(shape), k.reshape(shape), v.reshape(len(rows), heads, v_size)]


def _log_decay(decay: Array, a_log: Any, dt_bias: Any, kind: str, lower_bound: float) -> Array:
    """`decay` has shape (tokens, heads, 1 or the size of a key)."""
    if kind == "none":
        return decay
    heads = decay.shape[1]
    require(a_log is not None and dt_bias is not None, f"the gate {kind!r} needs a_log and dt_bias")
    require_shape(a_log, (heads,), "a_log")
    require(dt_bias.size in (heads, heads * decay.shape[2]), "dt_bias does not fit decay")
    rate, shifted = np.exp(a_log)[:, None], decay + dt_bias.reshape(heads, -1)
    if kind in ("softplus", "qwen"):
        return -rate * part("Softplus", shifted)
    return lower_bound * part("Sigmoid", rate * shifted)


@contrib(
    accumulating,
    """GatedDeltaNet(
        query: T, key?: T, value?: T, cu_seqlens?: int32, decay?: G, beta?: G,
        initial_state?: float, a_log?: float, dt_bias?: float, capture_count?: int32,
        state_update_active?: int32
    ) -> output: T, final_state?: float, state_update?: float""",
    COMPUTES(steers=(3, 9, 10)),
    only={"state_update_capacity": 0},
    T=NARROW_REALS,
    G=NARROW_REALS,
)
def gated_delta_net(
    query: Array,
    *operands: Any,
    beta_activation: Literal["none", "sigmoid"] = "none",
    chunk_size: int = 64,  # a hint for speed
    gate_activation: Literal["none", "softplus", "qwen", "sigmoid", "kda"] = "none",
    gate_lower_bound: float = -5.0,
    qk_l2_norm: int = 0,
    scale: float = 0.0,
    update_rule: UpdateRule = "gated_delta",
) -> tuple[Array, Array, Array]:
    key, value, offsets, decay, beta, state, a_log, dt_bias = [*operands, *[None] * 8][:8]
    if state is not None:
        require_shape(state, (None,) * 4, "initial_state")
    q, k, v = _token_heads(query, key, value, state)
    (tokens, heads, _), layout = v.shape, query.shape[: -1 if key is None else -2]
    require(heads >= q.shape[1] > 0, "value needs at least as many heads as query")
    if offsets is None:
        batch = layout[0] if len(layout) == 2 else 0 if state is None else len(state)
        require(batch and tokens % batch == 0, "without cu_seqlens, the batch must be known")
        offsets = np.arange(batch + 1) * (tokens // batch)
    spans = sequence_spans(offsets, tokens)
    reserve(shape := (len(spans), heads, v.shape[2], k.shape[2]))
    state = np.zeros(shape) if state is None else state
    require_shape(state, shape, "initial_state")
    if qk_l2_norm:  # Its schema names no epsilon. These are its kernel's.
        epsilon = 1e-6 if gate_activation in ("sigmoid", "kda") else 1e-12
        q, k = (x / np.sqrt(np.square(x).sum(axis=2, keepdims=True) + epsilon) for x in (q, k))
    gates: list[Array | None] = [None, None]
    if decay is not None and "gated" in update_rule:
        require_shape(
            decay, (*layout, heads, k.shape[2])[: max(decay.ndim, len(layout) + 1)], "decay"
        )
        decay = decay.reshape(tokens, heads, k.shape[2] if decay.ndim > len(layout) + 1 else 1)
        decay = _log_decay(decay, a_log, dt_bias, gate_activation, gate_lower_bound)
        gates[0] = decay.reshape(tokens, heads * decay.shape[2])
    if beta is not None and "delta" in update_rule:
        require_shape(beta, (*layout, heads), "beta")
        beta = beta.reshape(tokens, heads)
        gates[1] = part("Sigmoid", beta) if beta_activation == "sigmoid" else beta
    y, final = np.empty((tokens, heads * v.shape[2])), np.empty(shape)
    for item, span in enumerate(spans):
        check_deadline()
        own = [x[None, span].swapaxes(1, 2) for x in (q, k, v)] + [state[None, item].mT]
        own_gates = (None if gate is None else gate[None, span] for gate in gates)
        output, last = _recurrence(*own, *own_gates, update_rule=update_rule, scale=scale)
        y[span], final[item] = output[0], last[0].mT
    return y.reshape(*layout, *v.shape[1:]), final, np.empty((len(spans), 0))


@contrib(
    accumulating,
    """CausalConvWithState(input: T, weight: T, bias?: T, past_state?: T)
        -> output: T, present_state: T, state_update?: T""",
    COMPUTES,
    only={
        **dict.fromkeys(("input_channel_offset", "input_channels", "state_length"), 0),
        **dict.fromkeys(("state_update_capacity", "state_window"), 0),
        "ndim": 1,
        "state_channels_last": -1,
    },
    T=NARROW_REALS,
)
def contrib_causal_conv_with_state(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    past_state: Array | None = None,
    *,
    activation: Activation = "none",
    channels_last: Literal[0, 1] = 0,
    dilation: int = 1,
) -> tuple[Array, ...]:
    given: dict[str, Any] = {"activation": activation, "dilation": dilation}
    if not channels_last:
        return causal_conv_with_state(x, weight, bias, past_state, **given)
    require(x.ndim >= 3, "the input needs a batch axis, a sequence axis and a channel axis")
    channels = x.shape[2:]

    def channels_first(y: Array) -> Array:
        require_shape(y, (len(x), None, *channels), "past_state")
        return y.reshape(*y.shape[:2], math.prod(channels)).mT

    past_state = None if past_state is None else channels_first(past_state)
    results = causal_conv_with_state(channels_first(x), weight, bias, past_state, **given)
    return tuple(y.mT.reshape(len(x), y.shape[2], *channels) for y in results)


@contrib(
    accumulating,
    """VarlenCausalConvWithState(
        input: T, weight: T, cumulative_sequence_length: int32, bias?: T, initial_state: T,
        capture_count?: int32, kernel_delta?: T, previous_mask?: T
    ) -> output: T, final_state: T, state_update?: T""",
    COMPUTES(steers=(2, 5)),
    only={"delta_offset": 0, "group_size": 1},
    T=NARROW_REALS,
)
def varlen_causal_conv_with_state(
    x: Array,
    weight: Array,
    offsets: Array,
    bias: Array | None,
    state: Array,
    capture_count: Array | None = None,
    kernel_delta: Array | None = None,
    previous_mask: Array | None = None,
    *,
    activation: Activation = "none",
    dilation: int = 1,
    state_update_capacity: int = 0,
) -> tuple[Array, Array, Array]:
    refuse_inputs(kernel_delta=kernel_delta, previous_mask=previous_mask)
    require_shape(x, (None, None), "input")
    spans = sequence_spans(offsets, len(x))
    require_shape(state, (len(spans), None, None), "initial_state")
    counts = captured_counts(capture_count, state_update_capacity, spans)
    y, final = np.empty(x.shape), np.empty(state.shape)
    reserve(shape := (len(spans), state_update_capacity, x.shape[1]))
    captured = np.zeros(shape)
    for item, (span, count) in enumerate(zip(spans, counts, strict=True)):
        check_deadline()
        output, last = causal_conv_with_state(
            x[None, span].mT,
            weight,
            bias,
            state[None, item],
            activation=activation,
            dilation=dilation,
        )
        y[span], final[item], captured[item, :count] = output[0].T, last[0], x[span][:count]
    return y, final, captured


def captured_counts(asked: Array | None, capacity: int, spans: Sequence[slice]) -> list[int]:
    """How many of each sequence's first tokens are recorded, for a decoder that may go back."""
    require(0 <= capacity <= 8, f"state_update_capacity must be from 0 to 8, but is {capacity}")
    require((asked is None) == (not capacity), "capture_count goes with state_update_capacity")
    if asked is None:
        return [0] * len(spans)
    require_shape(asked, (len(spans),), "capture_count")
    return np.clip(asked, 0, [min(capacity, span.stop - span.start) for span in spans]).tolist()
