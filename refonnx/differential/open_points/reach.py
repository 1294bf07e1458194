"""The furthest that a NaN or an infinity can spread: no algorithm mixes independent samples."""

from typing import Any

import numpy as np

from refonnx.differential.executed import ExecutedNode
from refonnx.differential.open_points.probes import has_non_finite

# The operands whose first axis, like that of every output, counts the samples.
_BATCHED = {
    "Attention": (0, 1, 2, 4, 5),
    "CausalConvWithState": (0, 3),
    "DeformConv": (0, 2, 4),
    "GridSample": (0, 1),
    "LinearAttention": (0, 1, 2, 3, 4, 5),
    **dict.fromkeys(("AffineGrid", "ConvTranspose", "STFT"), (0,)),
    **dict.fromkeys(("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), (0,)),
}


def spoilt_samples(node: ExecutedNode) -> Any:
    """The samples that hold a value that is not finite, or all if they share it."""
    layout = node.attribute("layout", 0)
    if node.operator in ("RNN", "GRU", "LSTM"):
        return _along(node, (0, 5, 6), 1 - layout, (0, 0, 0) if layout else (2, 1, 1))
    if node.operator == "RoiAlign":
        return _along(node, (0,), 1, (1,))
    if node.operator in ("Det", "DFT", "LRN"):
        return _unmixed(node)
    is_table = node.operator.startswith("ai.onnx.ml.") and node.x.ndim == 2
    found = _along(node, (0,) if is_table else _BATCHED.get(node.operator, ()), 0, (0, 0, 0, 0))
    # The caches are only copies.
    return (found[0], False, False, found[3]) if node.operator == "Attention" else found


def _along(
    node: ExecutedNode, positions: tuple[int, ...], axis: int, output_axes: tuple[int, ...]
) -> tuple[Any, ...]:
    spoilt: Any = np.False_
    for position in (at for at, x in enumerate(node.inputs) if has_non_finite(x)):
        if position not in positions:
            return (True,) * len(output_axes)
        x = np.moveaxis(node.wide(position), axis, 0)
        spoilt = spoilt | ~np.isfinite(x).reshape(len(x), -1).all(1)

    def mask(y: Any, at: int) -> Any:
        return spoilt.reshape(-1, *[1] * (y.ndim - at - 1)) if np.ndim(y) > at else True

    return tuple(map(mask, (*node.outputs, *[None] * 3), output_axes))


def _unmixed(node: ExecutedNode) -> Any:
    """For an operator that mixes some axes of one operand, and keeps the others apart."""
    spoilt = ~np.isfinite(node.wide(0))
    if node.operator == "Det":
        return spoilt.any((-2, -1))
    if node.operator == "LRN":  # A running sum carries it through all channels.
        return spoilt.any(1, keepdims=True)
    axis = int(node.attribute("axis", node.wide(2, default=-2).item()))
    return spoilt.any((axis, -1), keepdims=True)
