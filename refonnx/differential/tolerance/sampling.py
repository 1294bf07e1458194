"""A small part of a large node, on which its error can be worked out quickly."""

from collections.abc import Mapping

import numpy as np

from refonnx.differential.executed import ExecutedNode
from refonnx.ops.core.facts import ALL
from refonnx.runtime.execute import Event
from refonnx.values.dtypes import Array

SAMPLED = 1 << 14  # elements of the result
_PRODUCTS = ("MatMul", "Gemm")
_ROW_WISE = ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")


def sample_of(node: ExecutedNode) -> ExecutedNode:
    """The node on some of its independent rows, or the node itself if it has none."""
    y, free = node.y, _free_axes(node)
    if not free or len(node.outputs) > 1:
        return node
    picks, size = {}, y.size
    for axis in free:
        length = y.shape[axis]
        count = min(length, max(SAMPLED * length // size, 4))
        if node.operator in _PRODUCTS and axis >= -2:
            count = min(length, 32 if axis == -2 else 128)
        picks[axis] = np.linspace(0, length - 1, count).astype(np.intp)
        size = size // length * count
    operands = [_operand(node, index, picks) for index in range(len(node.inputs))]
    return ExecutedNode(Event(node.step, operands, [_taken(y, picks)], "", 0.0))


def _operand(node: ExecutedNode, index: int, picks: Mapping[int, Array]) -> Array | None:
    """A product's rows come from its first operand alone, and its columns from its second."""
    x = node.inputs[index]
    if node.operator not in _PRODUCTS or index > 1:
        return _taken(x, picks)
    if node.attribute(("transA", "transB")[index]):
        return np.asarray(_taken(x.mT, picks, -1 - index)).mT
    return _taken(x, picks, -1 - index)


def _free_axes(node: ExecutedNode) -> range:
    """Counted from the end, the axes of the result along which elements do not meet."""
    rank, elementwise = node.y.ndim, node.facts.elementwise
    if node.operator in _PRODUCTS:
        return range(-rank, 0 if min(x.ndim for x in node.inputs[:2]) > 1 else -rank)
    if node.facts.unread:  # That operand's shape is its own.
        return range(0)
    if elementwise == ALL or (elementwise and all(x.size == 1 for x in node.inputs[1:])):
        return range(-rank, -rank if node.attribute("broadcast") else 0)
    if node.operator in ("Softmax", "LogSoftmax", *_ROW_WISE):
        return range(-rank, node.attribute("axis") % rank - rank)
    return range(0)


def _taken(x: Array | None, picks: Mapping[int, Array], whole: int | None = None) -> Array | None:
    if x is None or not x.ndim:
        return x
    axes = zip(range(-x.ndim, 0), x.shape, strict=True)
    return x[
        np.ix_(*(picks[i] if i in picks and i != whole and n > 1 else range(n) for i, n in axes))
    ]
