"""What onnxruntime's documents leave open. Each docstring says what refonnx returns."""

from typing import Any

import numpy as np

from refonnx.differential.executed import ExecutedNode
from refonnx.differential.open_points.probes import infinities, nans
from refonnx.differential.open_points.table import open_point


@open_point("past-the-sequence", "padding", "com.microsoft.GroupQueryAttention")
def _past_the_sequence(node: ExecutedNode) -> Any:
    """GroupQueryAttention's cache is zero past each sequence's length, and the padding of a first
    prompt attends to the keys before it."""
    lengths = node.inputs[5].reshape(-1, 1, 1) + 1
    return tuple(
        y is not None
        and np.arange(y.shape[-2])[:, None] >= (lengths if y.ndim == 3 else lengths[:, None])
        for y in node.outputs
    )


@open_point("hidden-score", "padding", "com.microsoft.MultiHeadAttention")
def _hidden_score(node: ExecutedNode) -> Any:
    """In MultiHeadAttention's `qk`, a key that comes after the query scores -inf."""
    if len(node.outputs) < 4 or node.outputs[3] is None or not node.attribute("unidirectional"):
        return False
    queries, keys = node.outputs[3].shape[2:]
    return False, False, False, ~np.tri(queries, keys, keys - queries, bool)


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
    if grouped and 3 in operands:  # A cache may hold anything past each sequence's length.
        past = node.inputs[5].reshape(-1, 1, 1, 1) + 1 - node.x.shape[1]
        used = np.arange(operands[3].shape[2])[:, None] < past
        operands |= {index: np.where(used, operands[index], 0.0) for index in (3, 4)}
    sizes = bias, *map(np.abs, operands.values())
    if not all(np.all(size < 2.0**60) for size in sizes):
        return True, False, False, True
    return np.isneginf(bias).any() and (node.y == 0, False, False, False)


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
