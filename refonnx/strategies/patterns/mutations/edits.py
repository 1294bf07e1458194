"""What the mutations are made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from refonnx.strategies.choices import T
from refonnx.strategies.patterns.draft import Draft, Source, Step
from refonnx.strategies.patterns.sizes import Misfit
from refonnx.strategies.shapes import Dims
from refonnx.values.dtypes import FLOAT64, Array, is_float, is_integer
from refonnx.values.rounding import round_to


def any_of(draft: Draft, items: Sequence[T]) -> T:
    if not items:
        raise Misfit
    return draft.graph.choices.pick(items)


def leaf_operands(draft: Draft, *sources: str) -> list[tuple[int, int, str]]:
    return [read for read in draft.readers() if draft.leaves.get(read[2]) in sources]


def rewire(draft: Draft, at: int, slot: int, name: str, *, everywhere: bool = False) -> None:
    old = draft.steps[at].inputs[slot]
    reads = [(a, s) for a, s, x in draft.readers() if x == old and a >= at] if everywhere else []
    for a, s in reads or [(at, slot)]:
        draft.steps[a] = draft.steps[a].reading(s, name)


def put_before(draft: Draft, at: int, slot: int, make: Callable[[str], str]) -> None:
    """An operand goes through the steps that `make` adds."""
    later = draft.steps[at:]
    del draft.steps[at:]
    name = make(later[0].inputs[slot])
    draft.steps += [later[0].reading(slot, name), *later[1:]]


def like(draft: Draft, name: str, shape: Dims) -> str:
    """A new leaf of another shape, drawn like the old one or filled with its elements."""
    x, source = draft.values[name], source_of(draft, name)
    if name in draft.roles:
        return draft.drawn(draft.roles[name], x.dtype, shape, source)
    if not x.size or np.prod(shape) > draft.most_elements:
        raise Misfit
    return draft.leaf(np.resize(x, shape), source)


def source_of(draft: Draft, name: str) -> Source:
    """For a new leaf in this one's place, which cannot be the graph's own value."""
    source = draft.leaves[name]
    return source if isinstance(source, str) else "input"


def add_reading(draft: Draft, steps: Sequence[Step], old: str, new: str) -> None:
    for step in steps:
        inputs = tuple(new if name == old else name for name in step.inputs)
        draft.steps.append(step if inputs == step.inputs else replace(step, inputs=inputs))
    draft.outputs = [new if name == old else name for name in draft.outputs]


def add_copies(draft: Draft, steps: Sequence[Step], names: Mapping[str, str]) -> dict[str, str]:
    """The steps once more, reading other values for those named. Gives all the new names."""
    new = dict(names)
    for step in steps:
        new |= {name: draft.name() for name in step.outputs}
        inputs, outputs = ([new.get(x, x) for x in side] for side in (step.inputs, step.outputs))
        draft.append(replace(step, inputs=tuple(inputs), outputs=tuple(outputs)))
    return new


def nudged(draft: Draft, x: Array, rank: int) -> Array:
    """With one element changed, or all. Integers may be axes of a tensor of that rank."""
    choices = draft.graph.choices
    if not x.size or not (is_float(x.dtype) or is_integer(x.dtype)):
        raise Misfit
    y = round_to(x, FLOAT64).flatten() if is_float(x.dtype) else x.astype(np.int64).flatten()
    at = slice(None) if choices.chance(0.3) else choices.below(y.size)
    v = y[at]
    if is_float(x.dtype):
        extremes = (np.inf, -np.inf, 1e4, 1e-9) if draft.graph.special and x.size == 1 else ()
        y[at] = choices.pick((0, 1, -v, 2 * v, v / 2, v + 1, v - 1, v * 1.02, -1, 3, *extremes))
    else:
        v = np.clip(v, -(2**62), 2**62)
        y[at] = choices.pick((0, 1, -1, v + 1, v - 1, v + 1, 2 * v, -v, v - rank, v + rank))
    with np.errstate(all="ignore"):
        return round_to(y.reshape(x.shape), x.dtype)
