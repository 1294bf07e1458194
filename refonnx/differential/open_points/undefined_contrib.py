"""What onnxruntime's documents leave open. Each docstring says what refonnx returns."""

from typing import Any

import numpy as np

from refonnx.differential.executed import ExecutedNode, as_float64
from refonnx.differential.open_points.probes import has_non_finite, infinities, nans
from refonnx.differential.open_points.table import open_point
from refonnx.ops.contrib.caches import resident_rows
from refonnx.ops.contrib.experts import eligible_scores, group_scores
from refonnx.ops.contrib.tokens import cheapest_path
from refonnx.values.dtypes import Array, finite_range


@open_point("past-the-sequence", "padding", "com.microsoft.GroupQueryAttention")
def _past_the_sequence(node: ExecutedNode) -> Any:
    """GroupQueryAttention's cache is zero past each sequence's length, and the padding of a first
    prompt attends to the keys before it."""
    lengths = rows = node.inputs[5].reshape(-1, 1, 1, 1) + 1
    queries = lengths if node.input(16) is None else node.inputs[16].reshape(lengths.shape)
    if node.attribute("sliding_window_cache"):
        rows = resident_rows(lengths, node.inputs[3].shape[2], node.attribute("local_window_size"))
    return tuple(
        y is not None and np.arange(y.shape[-2])[:, None] >= count
        for y, count in zip(node.outputs, (queries[:, 0], rows, rows, queries), strict=False)
    )


@open_point(
    "hidden-score", "padding", "com.microsoft.GroupQueryAttention com.microsoft.MultiHeadAttention"
)
def _hidden_score(node: ExecutedNode) -> Any:
    """A key that the query cannot see scores -inf in MultiHeadAttention's `qk`, and 0 in
    GroupQueryAttention's `output_qk`."""
    if len(node.outputs) < 4 or (scores := node.outputs[3]) is None:
        return False
    if node.operator.endswith("GroupQueryAttention"):
        return False, False, False, node.attribute("qk_output") == 1 and scores == 0
    return False, False, False, node.attribute("unidirectional") and infinities(scores)


@open_point("causal-cross-attention", "convention", "com.microsoft.MultiHeadAttention")
def _causal_cross_attention(node: ExecutedNode) -> Any:
    """Where unidirectional attention has more or fewer new keys than queries, the first query
    stands at the first new key, and the last query sees every key."""
    if not node.attribute("unidirectional") or (key := node.input(1)) is None:
        return False
    return node.x.shape[1] not in (1, key.shape[2 if key.ndim == 4 else 1])


@open_point(
    "wide-rotary-cache", "undefined", "com.microsoft.MRotaryEmbedding com.microsoft.RotaryEmbedding"
)
def _wide_rotary_cache(node: ExecutedNode) -> Any:
    """Of a cache with more columns than there are pairs to turn, the first ones are used."""
    return 0 < node.attribute("rotary_embedding_dim") < 2 * node.inputs[2].shape[1]


@open_point(
    "extreme-score",
    "undefined",
    "com.microsoft.Attention com.microsoft.GroupQueryAttention com.microsoft.MultiHeadAttention",
)
def _extreme_score(node: ExecutedNode) -> Any:
    """Q and K are scaled before their product can overflow, and a key that comes after the query is
    hidden whatever it, its value and its bias hold. A query that sees no key gives zeros."""
    grouped = node.operator.endswith("GroupQueryAttention")
    operands = {index: node.wide(index) for index in node.float_positions()}
    bias = operands.pop(10 if grouped else 5, 0.0)  # The lowest float in it just hides a key.
    if grouped and 3 in operands and not node.attribute("sliding_window_cache"):
        # A cache may hold anything past each sequence's length.
        new = node.wide(16, default=(node.x if node.input(1) is None else node.inputs[1]).shape[1])
        past = (node.inputs[5].reshape(-1) + 1 - new).reshape(-1, 1, 1, 1)
        used = np.arange(operands[3].shape[2])[:, None] < past
        operands |= {index: np.where(used, operands[index], 0.0) for index in (3, 4)}
    sizes = bias, *map(np.abs, operands.values())
    if not all(np.all(size < 2.0**60) for size in sizes):
        return True, False, False, True
    return np.isneginf(bias).any() and (node.y == 0, False, False, False)


@open_point(
    "only-padding",
    "undefined",
    "com.microsoft.Attention com.microsoft.MultiHeadAttention com.microsoft.QAttention",
)
def _only_padding(node: ExecutedNode) -> Any:
    """A query that sees only padded keys still tells their scores apart, also if
    `mask_filter_value` is beyond the range of the type."""
    if node.attribute("mask_filter_value") >= finite_range(node.y.dtype)[0]:
        return False
    hidden = node.rerun_with({"mask_filter_value": -np.inf})[0]  # Such a query then gives zeros.
    return (hidden == 0) & (node.y != 0), False, False, False


@open_point(
    "mask-with-gaps",
    "undefined",
    "com.microsoft.EmbedLayerNormalization com.microsoft.QEmbedLayerNormalization",
)
def _mask_with_gaps(node: ExecutedNode) -> Any:
    """A mask index is the position of the first 0, also where the number of words differs."""
    mask = node.input(7)
    if mask is None or len(node.outputs) < 2 or node.outputs[1] is None:
        return False
    return False, node.outputs[1] != np.count_nonzero(mask, axis=1), False


@open_point("range-of-padding", "undefined", "com.microsoft.DynamicQuantizeLSTM")
def _range_of_padding(node: ExecutedNode) -> Any:
    """DynamicQuantizeLSTM takes its ranges from all of X and from every state of a step, also from
    those past a sequence's length."""
    return bool((node.wide(4, default=len(node.x)) < len(node.x)).any())


@open_point("state-overflow", "undefined", "com.microsoft.DynamicQuantizeLSTM")
def _state_overflow(node: ExecutedNode) -> Any:
    """With no `clip`, a gate of DynamicQuantizeLSTM may be infinite, and not just the largest
    float."""
    return tuple(y is not None and ~np.isfinite(y) for y in node.outputs)


@open_point("non-finite-block", "undefined", "com.microsoft.MatMulNBits")
def _non_finite_block(node: ExecutedNode) -> Any:
    """MatMulNBits never quantises A, so NaN, infinity and overflow follow IEEE 754 at accuracy
    level 4 too."""
    return node.attribute("accuracy_level") == 4 and nans(node.y) | infinities(node.y)


@open_point(
    "non-finite-operand",
    "undefined",
    """com.microsoft.CausalConvWithState com.microsoft.CDist com.microsoft.GatedDeltaNet
    com.microsoft.Inverse com.microsoft.LinearAttention com.microsoft.MoE com.microsoft.QMoE
    com.microsoft.MoEGroupRouter com.microsoft.VarlenCausalConvWithState""",
)
def _non_finite_operand(node: ExecutedNode) -> Any:
    """In onnxruntime's recurrences, distances and mixtures of experts, NaN and infinity spread as
    the formula has it. A matrix that holds one has an inverse of NaN."""
    if not has_non_finite(*node.inputs):
        return False
    is_local = node.operator.endswith(("CDist", "ConvWithState"))
    return tuple(nans(y) | infinities(y) for y in node.outputs) if is_local else True


def _ties_at(scores: Array, count: int) -> Array:
    """For each row, whether float32 may fail to tell the last of the best from the next."""
    if count >= scores.shape[1]:
        return np.zeros((len(scores), 1), bool)
    ranked = -np.sort(-scores, axis=1)
    return (ranked[:, count - 1] - ranked[:, count] < 2.0**-20)[:, None]


@open_point(
    "expert-tie", "undefined", "com.microsoft.MoE com.microsoft.MoEGroupRouter com.microsoft.QMoE"
)
def _expert_tie(node: ExecutedNode) -> Any:
    """Of experts whose scores tie, MoE and QMoE take the last, and MoEGroupRouter the first."""
    if not node.operator.endswith("Router"):
        return _ties_at(node.wide(1), node.attribute("k")).reshape(*node.x.shape[:-1], 1)
    selection = node.evaluate([x if x is None else as_float64(x) for x in node.inputs])[1]
    groups, kept, summed = map(node.attribute, ("n_group", "topk_group", "group_topk"))
    ties = _ties_at(eligible_scores(selection, groups, kept, summed), node.attribute("top_k"))
    return ties | _ties_at(group_scores(selection, groups, summed), kept), False, False


@open_point("expert-shares", "convention", "com.microsoft.QMoE")
def _expert_shares(node: ExecutedNode) -> Any:
    """Without `router_weights`, the shares of QMoE's chosen experts add up to 1, whatever
    `normalize_routing_weights` is."""
    is_partial = node.attribute("k") < node.inputs[1].shape[1] and node.input(14) is None
    return is_partial and not node.attribute("normalize_routing_weights")


@open_point("path-tie", "undefined shape", "com.microsoft.DynamicTimeWarping")
def _path_tie(node: ExecutedNode) -> Any:
    """Of ways to a point that cost the same, DynamicTimeWarping takes the one along the row, and
    next the one down the column."""
    costs = node.wide(0).reshape(node.x.shape[-2:])
    if has_non_finite(costs):
        return True
    path, margin = cheapest_path(costs)
    return bool(margin <= 2.0**-21 * sum(abs(costs[point]) for point in path))
