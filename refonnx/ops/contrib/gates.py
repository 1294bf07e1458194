"""The gates, norms and mixtures of residual streams that language models fuse."""

import math
from typing import Literal

import numpy as np

from refonnx.ops.contrib.schemas import NARROW_REALS, contrib, refuse_inputs
from refonnx.ops.core.checks import require, require_shape, scalar
from refonnx.ops.core.define import accumulating, elementary
from refonnx.ops.core.facts import FUSED
from refonnx.ops.core.parts import part
from refonnx.values.dtypes import Array


def _rms_normalized(x: Array, scale: Array, epsilon: float) -> Array:
    return part("RMSNormalization", x, scale, epsilon=epsilon)


def _summed(x: Array, axis: int) -> Array:
    return part("ReduceSum", x, np.array([axis]), keepdims=0)


@contrib(
    elementary,
    "ScaledSiLU(X: T, scale?: M) -> Y: T",
    FUSED(elementwise=(0,)),
    T=NARROW_REALS,
    M=NARROW_REALS,
)
def scaled_silu(x: Array, scale: Array | None = None, *, alpha: float = 1.0) -> Array:
    factor = np.asarray(alpha) if scale is None else scalar(scale, "scale")
    return part("Swish", part("Mul", factor, x))


@contrib(
    elementary, "GatedAdd(X: T, Y: T, gate: T, gate_weight?: T) -> output: T", FUSED, T=NARROW_REALS
)
def gated_add(x: Array, y: Array, gate: Array, gate_weight: Array | None = None) -> Array:
    refuse_inputs(gate_weight=gate_weight)
    require_shape(y, x.shape, "Y")
    require_shape(gate, (*x.shape[:-1], 1), "gate")
    return part("Add", x, part("Mul", y, gate))


@contrib(accumulating, "GatedRMSNorm(X: T, scale: T, gate: T) -> Y: T", FUSED, T=NARROW_REALS)
def gated_rms_norm(
    x: Array,
    scale: Array,
    gate: Array,
    *,
    activation: Literal["silu", "swish", "sigmoid"] = "silu",
    epsilon: float = 1e-5,
) -> Array:
    require_shape(scale, (None,), "scale")
    require_shape(gate, x.shape, "gate")
    fits = x.ndim and scale.size and x.shape[-1] % scale.size == 0
    require(fits, f"the last dimension of X must be a multiple of the scale's {scale.size}")
    y = _rms_normalized(x.reshape(-1, scale.size), scale, epsilon).reshape(x.shape)
    return part("Mul", y, part("Sigmoid" if activation == "sigmoid" else "Swish", gate))


@contrib(
    elementary,
    "LinearAttentionGate(a: T, dt_bias: float, decay_scale: float, b?: T) -> decay: T, beta?: T",
    FUSED,
    T=NARROW_REALS,
)
def linear_attention_gate(
    a: Array, dt_bias: Array, decay_scale: Array, b: Array | None = None
) -> tuple[Array, Array | None]:
    require(a.ndim, "a needs an axis of heads")
    require_shape(dt_bias, a.shape[-1:], "dt_bias")
    require_shape(decay_scale, a.shape[-1:], "decay_scale")
    decay = part("Mul", decay_scale, part("Softplus", part("Add", a, dt_bias)))
    if b is None:
        return decay, None
    require_shape(b, a.shape, "b")
    return decay, part("Sigmoid", b)


def _by_branch(x: Array, branches: int) -> Array:
    """As (..., branches, width), which it is already if their number is not stated."""
    require(branches >= 0 and x.ndim > (not branches), "the streams have no axis of branches")
    if not branches:
        return x
    require(x.shape[-1] % branches == 0, f"a width of {x.shape[-1]} holds no {branches} branches")
    return x.reshape(*x.shape[:-1], branches, x.shape[-1] // branches)


def _gates(mix: Array, streams: Array, name: str) -> Array:
    """One for each branch or for each element, to broadcast against the streams."""
    *rows, branches, width = streams.shape
    if mix.shape == (*rows, branches):
        return mix[..., None]
    if mix.shape == (*rows, branches * width):
        return mix.reshape(streams.shape)
    require_shape(mix, (*rows, branches, 1 if mix.shape[-1:] == (1,) else width), name)
    return mix


@contrib(
    accumulating,
    "BranchwiseRMSNorm(X: T, scale?: M) -> Y: T",
    FUSED,
    T=NARROW_REALS,
    M=NARROW_REALS,
)
def branchwise_rms_norm(
    x: Array, scale: Array | None = None, *, epsilon: float = 1e-5, num_branches: int = 0
) -> Array:
    streams = _by_branch(x, num_branches)
    layout = streams.shape[-2:]
    if scale is None:
        scale = np.ones(())
    elif scale.shape != layout[1:]:
        require_shape(scale, layout if scale.ndim == 2 else (math.prod(layout),), "scale")
        scale = scale.reshape(layout)
    return _rms_normalized(streams, scale, epsilon).reshape(x.shape)


@contrib(
    accumulating,
    "HyperConnectionPreMix(streams: T, pre_mix: M) -> output: T",
    FUSED,
    T=NARROW_REALS,
    M=NARROW_REALS,
)
def hyper_connection_pre_mix(
    x: Array, pre_mix: Array, *, num_branches: int = 0, reduction_scale: float = 1.0
) -> Array:
    streams = _by_branch(x, num_branches)
    total = _summed(part("Mul", streams, _gates(pre_mix, streams, "pre_mix")), -2)
    return part("Mul", np.asarray(reduction_scale), total)


@contrib(
    accumulating,
    "HyperConnectionPostMix(streams: T, block_output: T, post_mix: M, stream_mix?: M) -> output: T",
    FUSED,
    T=NARROW_REALS,
    M=NARROW_REALS,
)
def hyper_connection_post_mix(
    x: Array,
    block_output: Array,
    post_mix: Array,
    stream_mix: Array | None = None,
    *,
    num_branches: int = 0,
) -> Array:
    streams = _by_branch(x, num_branches)
    *rows, branches, width = streams.shape
    require_shape(block_output, (*rows, width), "block_output")
    injected = part("Mul", _gates(post_mix, streams, "post_mix"), block_output[..., None, :])
    if stream_mix is not None:
        require_shape(stream_mix, (*rows, branches, branches), "stream_mix")
        streams = part("MatMul", stream_mix.mT, streams)
    return part("Add", streams, injected).reshape(x.shape)


@contrib(
    accumulating,
    """EngramGate(
        key: T, query: T, value: T, key_norm_scale: T, query_norm_scale: T, conv_norm_scale?: T
    ) -> output: T, gated_value_normed?: T""",
    FUSED,
    T=NARROW_REALS,
)
def engram_gate(
    key: Array, query: Array, value: Array, *scales: Array, epsilon: float = 1e-5
) -> tuple[Array, ...]:
    require_shape(key, (None,) * 4, "key")
    require_shape(query, key.shape, "query")
    require_shape(value, (*key.shape[:2], key.shape[3]), "value")
    for scale in scales:
        require_shape(scale, key.shape[2:], "a scale")
    k, q = (_rms_normalized(x, s, epsilon) for x, s in zip((key, query), scales, strict=False))
    dot = part("Div", _summed(part("Mul", k, q), -1), np.sqrt(np.asarray(key.shape[3] * 1.0)))
    root = np.sign(dot) * part("Sqrt", np.maximum(np.abs(dot), 1e-6))
    y = part("Mul", part("Sigmoid", root)[..., None], value[:, :, None])
    return y, *(_rms_normalized(y, scale, epsilon) for scale in scales[2:])
