"""Which elements of a node's results are open, for the open elements of its operands."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from refonnx.differential.executed import ExecutedNode, is_float_tensor, is_integer_tensor
from refonnx.errors import RefOnnxError
from refonnx.ops.core.facts import ALL
from refonnx.values.dtypes import STRING, Array, Value, finite_range
from refonnx.values.rounding import round_to

# Open elements: none, all of a value of any kind, or some of a tensor's.
Mask: TypeAlias = Array | Literal[True] | None
Marker: TypeAlias = Callable[[Value, Mask], Value]


def fitted(opened: Any, value: Value) -> Mask:
    """A truth value or an array of them, as a mask for `value`."""
    if opened is None or not np.any(opened):
        return None
    if np.ndim(opened) == 0 or not isinstance(value, np.ndarray):
        return True
    try:
        return np.broadcast_to(opened, value.shape)
    except ValueError:  # It was worked out for another of the node's outputs.
        return True


def union(a: Mask, b: Mask) -> Mask:
    if a is None or b is None:
        return b if a is None else a
    return True if a is True or b is True else a | b


def carried(node: ExecutedNode, masks: Sequence[Mask]) -> tuple[list[Mask], bool]:
    """The outputs' masks for those of the operands, and whether the outputs' shapes are open."""
    count, facts = len(node.outputs), node.facts
    masked = [position for position, mask in enumerate(masks) if mask is not None]
    if not masked:
        return [None] * count, False
    if all(position in node.copied for position in masked):
        return _moved(node, masks, node.copied), False
    pointwise = facts.elementwise == ALL or (facts.elementwise and masked == [0])
    if pointwise and not node.attribute("broadcast"):
        joined: Mask = None
        for position in masked:
            joined = union(joined, fitted(masks[position], node.y))
        return [joined], False
    if node.copied or facts.sized_by_data or any(position in facts.steers for position in masked):
        return [True] * count, True
    if not facts.blends:
        return [True] * count, False
    return reached(node, lambda mark: node.step.call(list(map(mark, node.inputs, masks)))[0]), False


def reached(node: ExecutedNode, run: Callable[[Marker], Sequence[Value]]) -> list[Mask]:
    """The elements that open ones reach: they differ between runs that mark those in other ways."""

    def marker(way: int) -> Marker:
        def mark(x: Value, mask: Mask) -> Value:
            if mask is None:
                return x
            if not (is_float_tensor(x) or is_integer_tensor(x)):
                raise RefOnnxError("only numbers can be marked")
            extremes = np.array(finite_range(x.dtype), x.dtype if x.dtype.kind in "iu" else None)
            ends = round_to(extremes, x.dtype)
            if way < 2:
                return np.where(mask, ends[way], x)
            if way > 2:  # Equal marks tie, so these differ, in one order and then in the other.
                share = np.abs(way - 3 - np.random.default_rng(0).random(x.shape))
                low, high = map(float, extremes)
                return np.where(
                    mask, round_to(np.asarray(low * (1 - share) + high * share), x.dtype), x
                )
            if is_float_tensor(x):
                return np.where(mask, round_to(np.array(np.nan), x.dtype), x)
            # Equal marks could cancel in a sum.
            return np.where(mask, np.random.default_rng(0).choice(ends, x.shape), x)

        return mark

    may_rank = node.facts.jumps or node.facts.holds or any(map(is_integer_tensor, node.outputs))
    try:
        runs = [run(marker(way)) for way in range(5 if may_rank else 3)]
    except RefOnnxError:
        return [True] * len(node.outputs)
    return [_differing(y, others) for y, *others in zip(node.outputs, *runs, strict=False)]


def _differing(y: Value, others: Sequence[Value]) -> Mask:
    if y is None:
        return None
    if not isinstance(y, np.ndarray) or any(np.shape(other) != y.shape for other in others):
        return True
    return fitted(np.any([others[0] != other for other in others[1:]], axis=0), y)


def _moved(node: ExecutedNode, masks: Sequence[Mask], data: Collection[int]) -> list[Mask]:
    """Move the masks as the node moves its data: see which elements follow a change to them."""
    positions = [i for i, x in enumerate(node.inputs) if i in data and x is not None]
    if not all(isinstance(node.inputs[position], np.ndarray) for position in positions):
        return [True] * len(node.outputs)

    def run(marked: bool) -> Any:
        operands = list(node.inputs)
        for position in positions:
            x, mask = operands[position], masks[position]
            flags = np.broadcast_to(marked and mask is not None and mask, x.shape)
            text = x.dtype == STRING
            operands[position] = (
                flags.astype(str).astype(STRING) if text else round_to(flags, x.dtype)
            )
        return node.step.call(operands)[0]

    try:
        pairs = zip(run(False), run(True), node.outputs, strict=True)
    except RefOnnxError:
        return [True] * len(node.outputs)
    return [None if y is None else fitted(plain != marked, y) for plain, marked, y in pairs]
