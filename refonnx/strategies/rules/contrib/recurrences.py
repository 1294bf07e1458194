"""Sequence layers with a state of fixed size, and the gates and norms around them."""

import math

import numpy as np

from refonnx.strategies.arrays import MODERATE, PROBABILITY, UNIT, Values, draw_indices
from refonnx.strategies.node_builder import NodeBuilder
from refonnx.strategies.rules.contrib import contrib_rule
from refonnx.strategies.rules.sequence_models import causal_conv, tame
from refonnx.strategies.shapes import Dims, divisors, draw_size

_KEYS, _DECAYS = Values(-0.5, 0.5), Values(-4, 0)


def packed_lengths(n: NodeBuilder, name: str, batch: int) -> int:
    """Lay sequences end to end, and return how many tokens they have in all."""
    ends = np.cumsum([0, *draw_indices(n.choices, (batch,), 1, 4)])
    n.exactly(name, ends, shapes=False)
    return int(ends[-1])


def capture(n: NodeBuilder, batch: int) -> bool:
    """Perhaps ask for the first tokens' states."""
    if capacity := n.attribute("state_update_capacity", (0, 0, 1, 3)):
        n.exactly("capture_count", draw_indices(n.choices, (batch,), -1, 4), shapes=False)
    return bool(capacity)


def _sizes(n: NodeBuilder, *most: int) -> list[int]:
    return [draw_size(n.choices, 1, each) for each in most]


@contrib_rule("LinearAttention", weight=0.6)
def linear_attention(n: NodeBuilder) -> None:
    batch, steps, size, v_size = _sizes(n, 2, 6, 5, 4)
    heads = n.attribute("kv_num_heads", (1, 2, 4))
    q_heads = n.attribute("q_num_heads", (heads, 2 * heads, *divisors(heads)))
    n.tensor("query", (batch, steps, q_heads * size), tame(n))
    n.tensor("key", (batch, steps, n.choices.pick(divisors(heads)[::-1]) * size), _KEYS)
    n.tensor("value", (batch, steps, heads * v_size), tame(n))
    n.maybe("past_state", (batch, heads, size, v_size), UNIT)
    if "gated" in n.attribute("update_rule"):
        n.tensor("decay", (batch, steps, heads * n.choices.pick((1, size))), _DECAYS)
    if "delta" in n.attribute("update_rule"):
        n.tensor("beta", (batch, steps, n.choices.pick((heads, 1))), PROBABILITY)


@contrib_rule("GatedDeltaNet", weight=0.6)
def gated_delta_net(n: NodeBuilder) -> None:
    choices = n.choices
    batch, steps, k_heads, size, v_size = _sizes(n, 3, 4, 2, 5, 4)
    heads, layout = k_heads * choices.pick((1, 2)), choices.pick(((batch * steps,), (batch, steps)))
    if ragged := n.chance(0.4):
        layout = (packed_lengths(n, "cu_seqlens", batch),)
    if joined := n.chance(0.25):
        n.tensor("query", (*layout, 2 * k_heads * size + heads * v_size), _KEYS)
    else:
        n.tensor("query", (*layout, k_heads, size), MODERATE)
        n.tensor("key", (*layout, k_heads, size), _KEYS)
        n.tensor("value", (*layout, heads, v_size), tame(n))
    if joined or not ragged or n.chance(0.5):
        n.tensor("initial_state", (batch, heads, v_size, size), UNIT)
    update = n.attribute("update_rule")
    n.type_of("decay", lambda dtype: dtype in (n.dtype, np.float32))
    if "gated" in update:
        each = (heads, size) if n.chance(0.3) else (heads,)
        n.tensor("decay", (*layout, *each), _DECAYS)
        if n.attribute("gate_activation") != "none":
            n.tensor("a_log", (heads,), UNIT)
            n.tensor("dt_bias", each, UNIT)
    else:
        n.set(gate_activation=None)
    if "delta" in update:
        n.tensor("beta", (*layout, heads), PROBABILITY)
    else:
        n.set(beta_activation=None)
    for name, values in (("gate_lower_bound", (-5.0, -1.0)), ("scale", (0.0, 1.0, 0.5))):
        n.attribute(name, values)
    n.attribute("qk_l2_norm", (0, 1))
    n.attribute("chunk_size", (64, 32))
    n.outputs = [True] * choices.integer(1, 2)


@contrib_rule("CausalConvWithState", weight=0.4, needs_finite=True)
def causal_conv_with_state(n: NodeBuilder) -> None:
    n.outputs = [True, True]
    if not n.attribute("channels_last"):
        causal_conv(n)
        return
    batch, _, *channels = n.tensor(0, ranks=(3, 4), least=1)
    taps, dilation = draw_size(n.choices, 1, 4), n.attribute("dilation", (1, 2, 3))
    n.tensor("weight", (math.prod(channels), 1, taps), tame(n))
    n.maybe("bias", (math.prod(channels),))
    n.maybe("past_state", (batch, (taps - 1) * dilation, *channels))


@contrib_rule("VarlenCausalConvWithState", weight=0.4, needs_finite=True)
def varlen_causal_conv_with_state(n: NodeBuilder) -> None:
    batch, channels, taps = _sizes(n, 3, 9, 4)
    n.tensor("input", (packed_lengths(n, "cumulative_sequence_length", batch), channels))
    n.tensor("weight", (channels, 1, taps), tame(n))
    n.maybe("bias", (channels,))
    n.tensor("initial_state", (batch, channels, (taps - 1) * n.attribute("dilation", (1, 2))))
    n.outputs = [True] * (2 + capture(n, batch))


@contrib_rule("ScaledSiLU", weight=0.3, needs_finite=True)
def scaled_silu(n: NodeBuilder) -> None:
    n.tensor(0)
    n.maybe("scale", (), MODERATE)


@contrib_rule("GatedAdd", weight=0.3)
def gated_add(n: NodeBuilder) -> None:
    shape = n.tensor("X", ranks=(1, 4), least=1)
    n.tensor("Y", shape)
    n.tensor("gate", (*shape[:-1], 1))


@contrib_rule("GatedRMSNorm", weight=0.4, needs_finite=True)
def gated_rms_norm(n: NodeBuilder) -> None:
    shape = n.tensor("X", ranks=(1, 4), least=1)
    n.tensor("scale", (shape[-1] // n.choices.pick(divisors(shape[-1])),))
    n.tensor("gate", shape)


@contrib_rule("LinearAttentionGate", weight=0.3, needs_finite=True)
def linear_attention_gate(n: NodeBuilder) -> None:
    shape = n.tensor("a", ranks=(3, 3), least=1)
    n.tensor("dt_bias", shape[-1:], MODERATE)
    n.tensor("decay_scale", shape[-1:], _DECAYS)
    n.outputs = [True] * (1 + n.maybe("b", shape))


def _streams(n: NodeBuilder) -> tuple[Dims, int, int]:
    """Give the first input streams, flat or not. Return their rows, branches and width."""
    shape = n.tensor(0, ranks=(2, 4), least=1)
    if not n.chance(0.4):
        return shape[:-2], shape[-2], shape[-1]
    n.set(num_branches=(branches := n.choices.pick(divisors(shape[-1]))))
    return shape[:-1], branches, shape[-1] // branches


@contrib_rule("BranchwiseRMSNorm", weight=0.3, needs_finite=True)
def branchwise_rms_norm(n: NodeBuilder) -> None:
    _, branches, width = _streams(n)
    n.maybe("scale", n.choices.pick(((width,), (branches, width), (branches * width,))))


@contrib_rule("HyperConnectionPreMix HyperConnectionPostMix", weight=0.3, needs_finite=True)
def hyper_connection(n: NodeBuilder) -> None:
    rows, branches, width = _streams(n)
    gates = (*rows, branches, *n.choices.pick(((), (1,), (width,))))
    if n.takes("pre_mix"):
        n.tensor("pre_mix", gates, MODERATE)
        n.attribute("reduction_scale", (1.0, 0.25))
    else:
        n.tensor("block_output", (*rows, width))
        n.tensor("post_mix", gates, MODERATE)
        n.maybe("stream_mix", (*rows, branches, branches), UNIT)


@contrib_rule("EngramGate", weight=0.3)
def engram_gate(n: NodeBuilder) -> None:
    shape = n.tensor("key", values=MODERATE, ranks=(4, 4), least=1)
    n.tensor("query", shape, MODERATE)
    n.tensor("value", (*shape[:2], shape[3]), tame(n))
    n.tensor("key_norm_scale", shape[2:], MODERATE)
    n.tensor("query_norm_scale", shape[2:], MODERATE)
    n.outputs = [True] * (1 + n.maybe("conv_norm_scale", shape[2:], MODERATE))
