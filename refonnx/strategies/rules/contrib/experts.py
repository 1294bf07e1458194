"""Mixtures of experts, and their routers."""

import math

import numpy as np

from refonnx.strategies.arrays import MODERATE, UNIT, Values, draw_indices
from refonnx.strategies.node_builder import NodeBuilder
from refonnx.strategies.rules.contrib import contrib_rule, static_tensor
from refonnx.strategies.shapes import Dims, divisors, draw_shape, draw_size


def _scores(n: NodeBuilder, name: str, tokens: int, experts: int) -> None:
    """Unless results may be open, no two of a token's scores are near each other."""
    if n.open_point(0.3):
        n.tensor(name, (tokens, experts), MODERATE)
    else:
        ranks = [n.choices.sample(range(experts), experts) for _ in range(tokens)]
        n.exactly(name, np.array(ranks) * 0.75 - 1, shapes=False)


def _routed(n: NodeBuilder, hidden: int, inner: int) -> tuple[int, int, list[tuple[int, int]]]:
    """Return the numbers of tokens and experts, and the shape of each layer's weights."""
    rows, experts = draw_shape(n.choices, (1, 2), 1, 6), draw_size(n.choices, 1, 5)
    n.tensor("input", (*rows, hidden), Values(-2, 2))
    _scores(n, "router_probs", math.prod(rows), experts)
    n.attribute("k", range(1, experts + 1))
    n.attribute("normalize_routing_weights", (0, 1, 1))
    gated = n.attribute("activation_type") == "swiglu"
    # Only onnxruntime's GPU kernels take a third layer, or gates that are not interleaved.
    third = n.chance(0.05)
    fusion = n.attribute("swiglu_fusion", (1, 1, 1, 1, 2) if gated and not third else (0,))
    if gated:
        n.attribute("activation_alpha", (1.0, 1.702))
        n.attribute("activation_beta", (0.0, 1.0))
        n.set(swiglu_limit=n.choices.pick((None, 7.0, 0.5)))
    layers = [(inner * (2 if fusion else 1), hidden), (hidden, inner), (inner, hidden)][: 2 + third]
    for index, (outputs, _) in enumerate(layers, 1):
        n.maybe(f"fc{index}_experts_bias", (experts, outputs), UNIT)
    return math.prod(rows), experts, layers


@contrib_rule("MoE")
def moe(n: NodeBuilder) -> None:
    _, experts, layers = _routed(n, draw_size(n.choices, 1, 9), draw_size(n.choices, 1, 9))
    for index, shape in enumerate(layers, 1):
        n.tensor(f"fc{index}_experts_weights", (experts, *shape), UNIT)


def _bytes(n: NodeBuilder, name: str, shape: Dims) -> None:
    n.exactly(name, draw_indices(n.choices, shape, 0, 255), shapes=False)


@contrib_rule("QMoE")
def q_moe(n: NodeBuilder) -> None:
    choices, block = n.choices, n.choices.pick((0, 16, 32))
    n.type_of("fc1_scales", lambda dtype: dtype == n.dtype)
    bits = n.attribute("expert_weight_bits", (4, 8, 2))
    hidden, inner = ((block or 8) * choices.integer(1, 2) for _ in range(2))
    tokens, experts, layers = _routed(n, hidden, inner)
    if n.chance(0.1):
        n.set(**{f"fc{index}_expert_weight_bits": bits for index in (1, 2, 3)})
    n.attribute("accuracy_level", (0, 1, 4))
    n.attribute("weights_prepacked", (-1, 0))
    n.set(block_size=block or None)
    asymmetric = n.chance(0.4)
    for index, (outputs, inputs) in enumerate(layers, 1):
        table = (experts, outputs, inputs // block) if block else (experts, outputs)
        _bytes(n, f"fc{index}_experts_weights", (experts, outputs, inputs * bits // 8))
        static_tensor(n, f"fc{index}_scales", table, Values(2.0 ** -(bits + 2), 2.0**-bits))
        if asymmetric:
            _bytes(n, f"fc{index}_zero_points", (*table[:-1], -(-table[-1] * bits // 8)))
    n.maybe("router_weights", (tokens, experts), Values(0.125, 1))


@contrib_rule("MoEGroupRouter", weight=0.4)
def moe_group_router(n: NodeBuilder) -> None:
    choices, tokens = n.choices, draw_size(n.choices, 1, 4)
    experts, full = choices.pick((4, 2, 6, 8)), n.chance(0.3)
    if full and n.chance(0.3):
        n.tensor("logits", (tokens, 256), UNIT)
        n.tensor("projection_weight", (experts, 256), Values(-0.25, 0.25))
    else:
        _scores(n, "logits", tokens, experts)
    if n.undefined:
        n.tensor("expert_bias", (experts,), UNIT)
    else:
        n.exactly("expert_bias", np.arange(experts) / 64, shapes=False)
    groups = n.attribute("n_group", (1,) if full else divisors(experts))
    kept = n.attribute("topk_group", range(1, groups + 1))
    n.attribute("top_k", range(1, experts // groups * kept + 1))
    n.attribute("group_topk", (2, 1, 3))
    n.attribute("router_sentinel", (-10000.0, -30.0))
    n.outputs = [False, True, True] if full else [True]
