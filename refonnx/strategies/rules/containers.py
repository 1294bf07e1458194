"""Sequences and optionals."""

from collections.abc import Callable

from refonnx.strategies.graph_builder import Operand, sequence_type
from refonnx.strategies.node_builder import NodeBuilder
from refonnx.strategies.rulebook import OUTPUT, rule
from refonnx.strategies.shapes import draw_shape, draw_size, partition, replaced
from refonnx.values.dtypes import FLOAT32, Array
from refonnx.values.types import ValueType


def sequence(
    n: NodeBuilder, least: int = 0, keep: Callable[[list[Array]], object] = lambda items: True
) -> list[Array]:
    """Give the first input a sequence. A new one's items share a shape if `keep` needs that."""
    declared = sequence_type(n.dtype)
    operand = n.old(lambda x: x.type == declared and len(x.value) >= least and keep(x.value))
    if operand is None:
        shape = draw_shape(n.choices, (1, 3), 0, 64)
        lengths = [draw_size(n.choices, 0, 4) for _ in range(draw_size(n.choices, least, 4))]
        items = [n.array(n.dtype, replaced(shape, 0, length)) for length in lengths]
        if not keep(items):
            items = [n.array(n.dtype, shape) for _ in items]
        operand = n.graph.offer(n.graph.feed(items, declared, static=False))
    n.inputs[0] = operand
    return operand.value


def _position(n: NodeBuilder, slot: int, length: int, last: int) -> None:
    position = n.choices.integer(0, last)
    n.exactly(slot, position - length if position < length and n.chance(0.4) else position)


@rule("SequenceEmpty", typed_by=OUTPUT, weight=0.2)
def sequence_empty(n: NodeBuilder) -> None:
    if n.dtype != FLOAT32 or n.chance(0.5):
        n.set(dtype=n.dtype)


@rule("SequenceConstruct", weight=0.6)
def sequence_construct(n: NodeBuilder) -> None:
    shape = n.tensor(0)
    for index in range(1, n.choices.pick((2, 1, 3))):
        n.tensor(index, None if n.chance(0.3) else shape)


@rule("SequenceLength", weight=0.3)
def sequence_length(n: NodeBuilder) -> None:
    sequence(n)


@rule("SequenceAt SequenceErase", weight=0.4)
def sequence_item(n: NodeBuilder) -> None:
    length = len(sequence(n, 1))
    if n.name == "SequenceAt" or n.chance(0.7):
        _position(n, 1, length, length - 1)


@rule("SequenceInsert", weight=0.4)
def sequence_insert(n: NodeBuilder) -> None:
    items = sequence(n)
    n.tensor(1, items[0].shape if items and not n.chance(0.3) else None, dtype=n.dtype)
    if n.chance(0.6):
        _position(n, 2, len(items), len(items))


@rule("SplitToSequence", weight=0.6)
def split_to_sequence(n: NodeBuilder) -> None:
    shape = n.tensor(0, ranks=(1, 4), least=1)
    size = shape[n.axis(len(shape))]
    if size > 6 or n.chance(0.6):
        chunk = n.choices.integer(-(-size // 6), size)
        n.exactly(
            1, partition(n.choices, size, n.choices.integer(1, 3)) if n.chance(0.5) else chunk
        )


@rule("ConcatFromSequence", weight=0.5)
def concat_from_sequence(n: NodeBuilder) -> None:
    stacks = n.attribute("new_axis")
    start = 0 if stacks or n.chance(0.5) else 1  # the first axis on which the items agree

    def joinable(items: list[Array]) -> bool:
        return len({(x.ndim, x.shape[start:]) for x in items}) == 1 and items[0].ndim > 0

    n.axis(sequence(n, 1, joinable)[0].ndim + stacks, among=[0] if start else None)


def _content(n: NodeBuilder) -> Operand:
    """Give the first input a tensor or a sequence."""
    if ("seq", n.dtype) in n.signature.input(0).types and n.chance(0.3):
        sequence(n)
    else:
        n.tensor(0, dtype=n.dtype)
    return n.inputs[0]


@rule("Optional", weight=0.3)
def optional(n: NodeBuilder) -> None:
    if n.chance(0.3):
        listed = ("seq", n.dtype) in n.signature.input(0).types and n.chance(0.3)
        item = sequence_type(n.dtype) if listed else ValueType("tensor", n.dtype, (2,))
        n.set(type=item)
    else:
        item = _content(n).type
    n.declared = [ValueType("optional", item=item)]


@rule("OptionalGetElement OptionalHasElement", weight=0.25)
def optional_element(n: NodeBuilder) -> None:
    needs_value = n.name == "OptionalGetElement"
    if n.version >= 18 and n.chance(0.25):
        _content(n)
        return

    def usable(x: Operand) -> bool:
        item = x.type.item if x.type.kind == "optional" else None
        typed = item is not None and (item.item or item).dtype == n.dtype
        return typed and (x.value is not None or not needs_value)

    operand = n.old(usable)
    if operand is None:
        x = n.array(n.dtype, draw_shape(n.choices, (0, 3)))
        declared = ValueType("optional", item=ValueType("tensor", n.dtype, x.shape))
        operand = n.graph.feed(None if not needs_value and n.chance(0.4) else x, declared)
    n.inputs[0] = operand
