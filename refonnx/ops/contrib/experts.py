"""Mixtures of experts: a token passes through the few networks that its router scores highest."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from refonnx.ops.contrib.blocks import unpacked_codes
from refonnx.ops.contrib.fused import with_bias
from refonnx.ops.contrib.schemas import NARROW_REALS, contrib, supported
from refonnx.ops.core.checks import require, require_shape
from refonnx.ops.core.context import check_deadline, reserve
from refonnx.ops.core.define import accumulating
from refonnx.ops.core.facts import FUSED
from refonnx.ops.core.parameters import PassedTo
from refonnx.ops.core.parts import part
from refonnx.values.dtypes import Array

_ROUTED = FUSED(jumps=True)
_ONLY: dict[str, int | str] = {"use_sparse_mixer": 0, "swiglu_limit_after_activation": 0}


class Layer(NamedTuple):
    """One projection of every expert."""

    weights: Callable[[int], Array]  # an expert's, with a row for each output
    bias: Array | None

    def __call__(self, x: Array, expert: int) -> Array:
        y = part("MatMul", x, self.weights(expert).T)
        return with_bias(y, None if self.bias is None else self.bias[expert])


@dataclass(frozen=True, slots=True)
class Mixture:
    """The attributes of MoE, which QMoE has too."""

    k: int = 1
    normalize_routing_weights: Literal[0, 1] = 0
    activation_type: Literal["relu", "gelu", "silu", "swiglu", "identity"] = "relu"
    activation_alpha: float = 1.0
    activation_beta: float = 0.0
    swiglu_fusion: Literal[0, 1, 2] = 0
    swiglu_limit: float = math.inf

    def chosen(self, x: Array, scores: Array) -> Array:
        """Each token's experts. Of those with equal scores, the last comes first."""
        require(x.ndim in (2, 3), f"input must have rank 2 or 3, but has shape {list(x.shape)}")
        require_shape(scores, (math.prod(x.shape[:-1]), None), "router_probs")
        require(0 < self.k <= scores.shape[1], f"k is {self.k}, of {scores.shape[1]} experts")
        return np.argsort(scores, axis=1, kind="stable")[:, ::-1][:, : self.k]

    def activated(self, x: Array, other: Array | None) -> Array:
        """`other` is the projection by FC3."""
        if self.activation_type != "swiglu":
            if self.activation_type == "gelu":
                x = part("Gelu", x, approximate="tanh")
            elif self.activation_type != "identity":
                x = part("Relu" if self.activation_type == "relu" else "Swish", x)
            return x if other is None else part("Mul", x, other)
        if other is None:
            require(self.swiglu_fusion and x.shape[1] % 2 == 0, "SwiGLU needs FC3, or a fused FC1")
            x, other = (x[:, ::2], x[:, 1::2]) if self.swiglu_fusion == 1 else np.split(x, 2, 1)
        limit = self.swiglu_limit
        gate = part("Swish", np.minimum(x, limit), alpha=self.activation_alpha)
        linear = part("Add", np.clip(other, -limit, limit), np.asarray(self.activation_beta))
        return part("Mul", gate, linear)

    def mixed(self, x: Array, chosen: Array, shares: Array, layers: list[Layer]) -> Array:
        first, last, *third = layers
        rows = x.reshape(len(chosen), x.shape[-1])
        reserve((self.k, *rows.shape))
        outputs = np.empty((self.k, *rows.shape))
        for expert in np.unique(chosen):
            check_deadline()
            tokens, places = np.nonzero(chosen == expert)
            other = third[0](rows[tokens], expert) if third else None
            y = last(self.activated(first(rows[tokens], expert), other), expert)
            require_shape(y, (None, rows.shape[1]), "an expert's output")
            outputs[places, tokens] = y
        return part("Sum", *part("Mul", outputs, shares.T[..., None])).reshape(x.shape)


def _layer(weights: Array, bias: Array | None, scores: Array, real: Callable[..., Array]) -> Layer:
    require_shape(weights, (scores.shape[1], None, None), "the experts' weights")
    if bias is not None:
        require_shape(bias, (len(weights), None), "the experts' bias")
    return Layer(real, bias)


@contrib(
    accumulating,
    """MoE(
        input: T, router_probs: T, fc1_experts_weights: T, fc1_experts_bias?: T,
        fc2_experts_weights: T, fc2_experts_bias?: T, fc3_experts_weights?: T, fc3_experts_bias?: T
    ) -> output: T""",
    _ROUTED,
    only=_ONLY,
    T=NARROW_REALS,
)
def moe(
    x: Array, scores: Array, *operands: Any, **attributes: Annotated[Any, PassedTo(Mixture)]
) -> Array:
    mixture = Mixture(**attributes)
    chosen, pairs = (
        mixture.chosen(x, scores),
        zip(operands[::2], (*operands, None)[1::2], strict=False),
    )
    layers = [_layer(w, bias, scores, w.__getitem__) for w, bias in pairs if w is not None]
    if mixture.normalize_routing_weights:
        shares = part("Softmax", np.take_along_axis(scores, chosen, 1))
    else:
        shares = np.take_along_axis(part("Softmax", scores), chosen, 1)
    return mixture.mixed(x, chosen, shares, layers)


def _dequantized(
    packed: Array, scales: Array, zero_points: Array | None, bits: int, block: int, expert: int
) -> Array:
    """One expert's weights. Each row falls into as many blocks as it has scales."""
    supported(bits in (2, 4, 8), f"a width of {bits} bits")
    codes, own = unpacked_codes(packed[expert], bits), scales[expert]
    middle = np.full(own.shape, 2.0 ** (bits - 1))
    if zero_points is not None:
        wanted = (*scales.shape[:-1], -(-scales.shape[-1] * bits // 8))
        require_shape(zero_points, wanted, "the zero points")
        middle[:] = unpacked_codes(zero_points[expert], bits)[..., : own.shape[-1]]
    rows, blocks = (*own.shape, 1)[:2]
    require(
        len(codes) == rows and blocks and codes.shape[1] % blocks == 0,
        f"scales of shape {list(own.shape)} do not fit an expert of shape {list(codes.shape)}",
    )
    require(
        block <= 0 or blocks == 1 or blocks * block == codes.shape[1],
        f"rows of {codes.shape[1]} weights are not {blocks} whole blocks of {block}",
    )
    steps = codes.reshape(rows, blocks, codes.shape[1] // blocks) - middle.reshape(rows, blocks, 1)
    return (steps * own.reshape(rows, blocks, 1)).reshape(codes.shape)


@contrib(
    accumulating,
    """QMoE(
        input: T, router_probs: T,
        fc1_experts_weights: uint8, fc1_scales: S, fc1_experts_bias?: T,
        fc2_experts_weights: uint8, fc2_scales: S, fc2_experts_bias?: T,
        fc3_experts_weights?: uint8, fc3_scales?: S, fc3_experts_bias?: T,
        fc1_zero_points?: uint8, fc2_zero_points?: uint8, fc3_zero_points?: uint8,
        router_weights?: T, fc1_global_scale?: float, fc2_global_scale?: float,
        fc1_act_scale?: float, fc2_act_scale?: float,
        fc1_act_block_scale?: S, fc2_act_block_scale?: S
    ) -> output: T""",
    _ROUTED,
    only=_ONLY | {"quant_type": "int"},
    T=NARROW_REALS,
    S=f"{NARROW_REALS} float8e8m0 float8e4m3fn",
)
def q_moe(
    x: Array,
    scores: Array,
    *given: Any,
    accuracy_level: int = 0,  # the least precision allowed, so not ours
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int | None = None,
    fc2_expert_weight_bits: int | None = None,
    fc3_expert_weight_bits: int | None = None,
    weights_prepacked: int = -1,
    **attributes: Annotated[Any, PassedTo(Mixture)],
) -> Array:
    supported(weights_prepacked != 1, "weights_prepacked")
    supported(
        all(each is None for each in given[13:]), "a global scale, or a scale for the activations,"
    )
    mixture = Mixture(**attributes)
    operands: list[Any] = [*given, *[None] * 13]
    chosen, layers = mixture.chosen(x, scores), []
    widths = fc1_expert_weight_bits, fc2_expert_weight_bits, fc3_expert_weight_bits
    for index, bits in enumerate(widths):
        packed, scales, bias = operands[3 * index : 3 * index + 3]
        if packed is None:
            continue
        is_table = scales is not None and scales.ndim in (2, 3) and len(scales) == scores.shape[1]
        require(is_table, "the scales must hold a row or a matrix for each expert")
        real = partial(
            _dequantized,
            packed,
            scales,
            operands[9 + index],
            bits or expert_weight_bits,
            block_size,
        )
        layers.append(_layer(packed, bias, scores, real))
    if (router_weights := operands[12]) is None:
        shares = part("Softmax", np.take_along_axis(scores, chosen, 1))
    else:
        require_shape(router_weights, scores.shape, "router_weights")
        shares = np.take_along_axis(router_weights, chosen, 1)
        if mixture.normalize_routing_weights:
            shares = part("Div", shares, part("ReduceSum", shares, np.array([1])))
    return mixture.mixed(x, chosen, shares, layers)


def group_scores(selection: Array, groups: int, summed: int) -> Array:
    """For each token and group of experts, the sum of the best few."""
    grouped = selection.reshape(len(selection), groups, selection.shape[1] // groups)
    return np.sort(grouped, axis=2)[..., ::-1][..., :summed].sum(axis=2)


def _best(scores: Array, count: int) -> Array:
    """Where each row has one of its highest scores. Of equal ones, the first count."""
    return np.argsort(np.argsort(-scores, axis=1, kind="stable"), axis=1) < count


def eligible_scores(selection: Array, groups: int, kept: int, summed: int) -> Array:
    """The scores of the experts in the best groups, and -inf for the others."""
    best = _best(group_scores(selection, groups, summed), kept)
    return np.where(best.repeat(selection.shape[1] // groups, axis=1), selection, -np.inf)


@contrib(
    accumulating,
    """MoEGroupRouter(logits: T, expert_bias: float, projection_weight?: T)
        -> router_probs?: T, selection_scores?: float, router_weights?: float""",
    _ROUTED,
    T=NARROW_REALS,
)
def moe_group_router(
    logits: Array,
    expert_bias: Array,
    projection_weight: Array | None = None,
    *,
    top_k: int,
    group_topk: int = 2,
    n_group: int = 1,
    router_sentinel: float = -10000.0,
    topk_group: int = 1,
) -> tuple[Array, Array, Array]:
    if projection_weight is not None:
        require_shape(projection_weight, (None, None), "projection_weight")
        logits = part("MatMul", logits, projection_weight.T)
    require(logits.ndim and logits.shape[-1], "logits needs an axis of experts")
    experts = logits.shape[-1]
    require_shape(expert_bias, (experts,), "expert_bias")
    require(
        0 < topk_group <= n_group and experts % n_group == 0 and group_topk > 0,
        f"{experts} experts do not fall into {n_group} groups, of which {topk_group} are kept",
    )
    require(0 < top_k <= experts // n_group * topk_group, f"the groups hold no {top_k} experts")
    weights = part("Sigmoid", logits.reshape(-1, experts))
    selection = part("Add", weights, expert_bias)
    chosen = _best(eligible_scores(selection, n_group, topk_group, group_topk), top_k)
    logarithms = part("Log", np.maximum(weights, 1e-20))
    return np.where(chosen, logarithms, router_sentinel), selection, weights
