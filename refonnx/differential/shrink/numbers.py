"""Moves that leave plainer values: zeros, ones, and numbers of few digits."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from refonnx.differential.shrink.nodes import runs_of
from refonnx.differential.shrink.search import Move, State
from refonnx.differential.shrink.shapes import data_leaves, operand_names
from refonnx.graph.editable import EditableModel
from refonnx.graph.walk import all_nodes
from refonnx.values.dtypes import FLOAT64, STRING, Array, is_float
from refonnx.values.rounding import round_to

MOST_RUNS = 14  # halves, quarters and eighths
READABLE = 256  # elements: nobody reads more, so their digits do not matter


def plainer_values(state: State) -> Iterator[Move]:
    draft = state.draft
    pads = {name: draft.leaves[name] for name, f in operand_names(draft).items() if f == "pads"}
    tensors = data_leaves(draft) | pads
    scales = set(_scales(draft))
    runs = [(name, slice(0, x.size)) for name, x in tensors.items()]
    runs += [(name, r) for name, x in tensors.items() for r in islice(runs_of(x.size), MOST_RUNS)]
    for name, run in runs:
        x = tensors[name]
        flat = x.ravel()
        for way, plain in enumerate(_plainer(flat[run])):
            if plain.tobytes() != flat[run].tobytes() and (name not in scales or plain.all()):
                changed = flat.copy()
                changed[run] = plain
                move = draft.with_leaves({name: changed.reshape(x.shape)})
                yield (name, run.start, run.stop, way), move


def _scales(draft: EditableModel) -> Iterator[str]:
    """No quantised model has a scale of 0, so it would make a reproducer look contrived."""
    for node in all_nodes(draft.nodes):
        yield from (name for name, formal in draft.operands(node) if formal.name.endswith("_scale"))


def _plainer(x: Array) -> Iterator[Array]:
    """The plainest first. None is less plain than `x`, so that shrinking ends."""
    if x.dtype == STRING:
        yield x if all(text == "a" for text in x) else np.full(x.shape, "a", STRING)
        return
    yield np.zeros(x.shape).astype(x.dtype)
    yield np.where(x.astype(bool), 1, 0).astype(x.dtype)
    if x.size > READABLE:
        return
    if is_float(x.dtype):
        wide = round_to(x, FLOAT64)
        yield round_to(np.round(wide), x.dtype)
        for digits in (1, 2, 3):
            yield round_to(np.array([float(f"{item:.{digits}g}") for item in wide]), x.dtype)
    elif x.dtype.kind in "iu":
        yield np.clip(x, -2 if x.dtype.kind == "i" else 0, 2)
