"""Moves that leave smaller tensors.

Which axes must stay equal is not worked out for each operator. Likely groups are cut together,
and the oracle refuses the cuts that make no sense.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, islice
from typing import TypeAlias

import numpy as np
from onnx import AttributeProto

from refonnx.differential.comparison import evidence_of
from refonnx.differential.shrink.nodes import runs_of
from refonnx.differential.shrink.search import Move, State
from refonnx.graph.edit import copy_of
from refonnx.graph.editable import EditableModel
from refonnx.values.dtypes import Array

Axis: TypeAlias = tuple[str, int]  # a leaf, and an axis counted from the end
Windows: TypeAlias = Mapping[Axis, range]

# Operands and attributes, as the schemas name them, that hold lengths,
_LENGTHS = {"shape", "sizes", "split", "ends", "K", "k", "image_shape", "output_shape", "size"}
_LENGTHS |= {"kernel_shape", "hidden_size", "group", "num_groups", "sequence_lens", "dft_length"}
# and the operands that are otherwise a part of the operator more than data.
_STEERING = _LENGTHS | {"axes", "axis", "pads", "starts", "steps", "repeats", "scales", "roi"}
MOST_PAIRS = 28
SHORT = 16  # Up to this length, an axis is also trimmed by one.


def operand_names(draft: EditableModel) -> dict[str, str]:
    """What the schemas call each leaf, where that marks it as steering or as indices."""
    names = {}
    for node in draft.nodes:
        formals = [formal.name for formal in getattr(draft.frame.schema(node), "inputs", ())]
        formals = ["shape"] if node.op_type == "ConstantOfShape" else formals
        formals = [] if node.op_type.endswith("Attention") else formals  # Its K is the keys.
        for name, formal in zip(node.input, formals, strict=False):
            if name in draft.leaves and (formal in _STEERING or formal == "indices"):
                names[name] = formal
    return names


def data_leaves(draft: EditableModel) -> dict[str, Array]:
    names = operand_names(draft)
    tensors = {name: x for name, x in draft.leaves.items() if isinstance(x, np.ndarray)}
    return {name: x for name, x in tensors.items() if names.get(name) not in _STEERING}


def shorter_axes(state: State) -> Iterator[Move]:
    draft, data = state.draft, data_leaves(state.draft)
    by_length = defaultdict(list)
    for name, x in data.items():
        for axis in range(-x.ndim, 0):
            by_length[x.shape[axis]].append((name, axis))
    names, worst = operand_names(draft), _worst_place(state)
    for length in sorted((length for length in by_length if length > 1), reverse=True):
        for group in _groups(by_length[length], data):
            for way, windows in enumerate(_windows(group, length, worst)):
                for fix, shorter in enumerate(_cuts(draft, windows, length, names, by_length)):
                    yield (length, group, way, fix), shorter
    yield from _shorter_lengths(draft, names)


def _worst_place(state: State) -> dict[int, tuple[int, int]]:
    """For each axis of the wrong output, its length and where on it the worst element lies."""
    discrepancy = evidence_of(state.report).discrepancy
    if discrepancy is None or not discrepancy.worst or discrepancy.path:
        return {}
    shape, index = state.report.expected[discrepancy.output].shape, discrepancy.worst[0].index
    return {axis: (shape[axis], index[axis]) for axis in range(-len(shape), 0)}


def _groups(axes: Sequence[Axis], data: Mapping[str, Array]) -> list[tuple[Axis, ...]]:
    """Sets of equally long axes that may have to stay equal."""
    vectors = [axis for axis in axes if data[axis[0]].ndim == 1]
    groups = [tuple(axes)]
    groups += [tuple(other for other in axes if other[1] == axis) for _, axis in axes]  # broadcasts
    groups += [tuple(sorted({axis, *vectors})) for axis in axes]  # channels
    groups += [(axis,) for axis in axes]
    groups += islice(combinations(axes, 2), MOST_PAIRS)  # contractions
    groups += [tuple(other for other in axes if other != axis) for axis in axes]
    return list(dict.fromkeys(tuple(sorted(group)) for group in groups if group))


def _windows(
    group: Sequence[Axis], length: int, worst: Mapping[int, tuple[int, int]]
) -> Iterator[Windows]:
    """What to keep of each axis: first the surroundings of the worst element, then either end."""
    anywhere = next((at for size, at in worst.values() if size == length), 0)

    def around(axis: int, size: int) -> range:
        at = worst[axis][1] if worst.get(axis, (0, 0))[0] == length else anywhere
        start = min(max(at - size // 2, 0), length - size)
        return range(start, start + size)

    for size in (1, 2):
        if size < length:
            yield {axis: around(axis[1], size) for axis in group}
    trimmed = length - 1 if length <= SHORT else length * 3 // 4
    for size in dict.fromkeys([(length + 1) // 2, trimmed]):
        yield dict.fromkeys(group, range(size))
        yield dict.fromkeys(group, range(length - size, length))


def _cuts(
    draft: EditableModel,
    windows: Windows,
    length: int,
    names: Mapping[str, str],
    by_length: Mapping[int, Sequence[Axis]],
) -> Iterator[EditableModel]:
    """The cut by itself, then with what else may have to follow it."""
    window = next(iter(windows.values()))
    cut, size = _sliced(draft, windows), len(window)
    yield cut
    if (resized := _with_lengths(cut, names, length, size)) is not None:
        yield resized
    # The gates of a recurrent operator, and channels in groups, come in multiples of a length.
    multiples = {
        axis: range(other // length * size)
        for other, axes in by_length.items()
        if other > length and other % length == 0
        for axis in axes
    }
    if multiples and resized is not None:
        yield _sliced(resized, multiples)
    for name, formal in names.items():
        x = cut.leaves[name]
        if formal == "indices":
            shifted = np.where(x < 0, x + length, x) - window.start
            yield cut.with_leaves({name: np.asarray(np.clip(shifted, 0, size - 1), x.dtype)})
        elif formal in ("shape", "split") and x.ndim == 1:
            for at, entry in enumerate(x.tolist()):
                scaled = entry * size / length if formal == "shape" else entry - length + size
                if scaled >= 1 and scaled == int(scaled):
                    yield cut.with_leaves({name: _with_entry(x, at, int(scaled))})


def _sliced(draft: EditableModel, windows: Windows) -> EditableModel:
    leaves = dict(draft.leaves)
    for (name, axis), window in windows.items():
        kept = (..., slice(window.start, window.stop), *[slice(None)] * (-axis - 1))
        leaves[name] = leaves[name][kept]
    return replace(draft, leaves=leaves)


def _with_lengths(
    draft: EditableModel, names: Mapping[str, str], old: int, new: int
) -> EditableModel | None:
    """With one length changed wherever an operand or an attribute states it, if any does."""
    changed = draft
    for name, formal in names.items():
        if formal in _LENGTHS and ((x := draft.leaves[name]) == old).any():
            changed = changed.with_leaves({name: np.where(x == old, new, x).astype(x.dtype)})
    for index, node in enumerate(draft.nodes):
        for at, attribute in enumerate(node.attribute):
            if attribute.name in _LENGTHS and old in (attribute.i, *attribute.ints):
                copy = copy_of(changed.nodes[index])
                if attribute.type == AttributeProto.INT:
                    copy.attribute[at].i = new
                copy.attribute[at].ints[:] = [new if n == old else n for n in attribute.ints]
                changed = changed.with_node(index, copy)
    return None if changed is draft else changed


def _with_entry(x: Array, at: int, entry: int) -> Array:
    changed = x.copy()
    changed.flat[at] = entry
    return changed


def _shorter_lengths(draft: EditableModel, names: Mapping[str, str]) -> Iterator[Move]:
    """For results whose size an operand states, as those of Expand, Tile and TopK."""
    for name, formal in names.items():
        x = draft.leaves[name]
        for at, entry in enumerate(x.ravel().tolist() if formal in {*_LENGTHS, "repeats"} else ()):
            for smaller in (1, 2, int(entry) // 2):
                if 0 < smaller < entry < 2**31:
                    changed = _with_entry(x, at, smaller)
                    yield (name, at, entry, smaller), draft.with_leaves({name: changed})


def lower_ranks(state: State) -> Iterator[Move]:
    """Drop an axis of length 1, from every tensor that has it or from one."""
    data = {name: x for name, x in data_leaves(state.draft).items() if x.ndim > 1}
    for axis in range(-max((x.ndim for x in data.values()), default=0), 0):
        having = [name for name, x in data.items() if x.ndim >= -axis and x.shape[axis] == 1]
        for group in dict.fromkeys([tuple(having), *((name,) for name in having)]):
            if group:
                lower = {name: data[name].squeeze(axis) for name in group}
                yield (axis, group), state.draft.with_leaves(lower)


def shorter_sequences(state: State) -> Iterator[Move]:
    for name, value in state.draft.leaves.items():
        if isinstance(value, list | dict):
            items = list(value.items()) if isinstance(value, dict) else value
            for run in runs_of(len(items)):
                kept = type(value)([*items[: run.start], *items[run.stop :]])
                yield (name, len(items), run.start, run.stop), state.draft.with_leaves({name: kept})
