"""Mutations of a pattern's constants and inputs."""

import numpy as np

from refonnx.strategies.options import element_types
from refonnx.strategies.patterns.data import draw_data
from refonnx.strategies.patterns.draft import Draft, Source, Step
from refonnx.strategies.patterns.expand import call
from refonnx.strategies.patterns.mutations.edits import (
    any_of,
    leaf_operands,
    like,
    nudged,
    put_before,
    rewire,
    source_of,
)
from refonnx.strategies.patterns.sizes import Misfit
from refonnx.strategies.shapes import narrowed, replaced
from refonnx.values.dtypes import INT64, is_float, is_integer
from refonnx.values.rounding import round_to


def another_constant(draft: Draft) -> None:
    reads = leaf_operands(draft, "constant")
    literals = [read for read in reads if read[2] not in draft.roles]
    at, slot, name = any_of(draft, reads if draft.graph.choices.chance(0.3) else literals or reads)
    first = draft.values.get(draft.steps[at].inputs[0])
    x = nudged(draft, draft.values[name], 0 if first is None else first.ndim)
    rewire(draft, at, slot, draft.leaf(x), everywhere=draft.graph.choices.chance(0.5))


def edge_values(draft: Draft) -> None:
    """An operand gets ties, zeros and extremes."""
    graph, plain = draft.graph, [r for r in draft.readers() if r[2] in draft.roles]
    at, slot, name = any_of(draft, [r for r in plain if draft.roles[r[2]].kind == "data"])
    x, role = draft.values[name], draft.roles[name]
    y = draw_data(graph.choices, role, x.dtype, x.shape, edges=True, special=graph.special)
    draft.roles[new := draft.leaf(y, source_of(draft, name))] = role
    rewire(draft, at, slot, new, everywhere=True)


def another_broadcast(draft: Draft) -> None:
    """A leaf gets a shape that still broadcasts with the result of its node, and may widen it."""
    choices, reads = draft.graph.choices, leaf_operands(draft, "constant", "input")
    steps = draft.steps
    at, slot, name = any_of(draft, [r for r in reads if _may_broadcast(steps[r[0]], r[1])])
    old, full = draft.values[name].shape, draft.values[steps[at].outputs[0]].shape
    axis = choices.below(len(full)) if full else 0
    widened = tuple(choices.pick((2, 3)) if size == 1 else size for size in full)
    shape = choices.pick((
        (1,) * choices.integer(0, len(full) + 2),
        (1,) * choices.integer(1, 2) + (1,) * (len(full) - len(old)) + old,
        (1,) * (len(full) - len(old)) + old,
        full[axis : axis + 1] + (1,) * (len(full) - axis - 1),
        narrowed(choices, full),
        full,
        widened[len(full) - max(len(old), 1) :] if full else (2,),
        widened[axis:],
        (2, *narrowed(choices, full)) if choices.chance(0.5) else (2, *(1,) * len(full)),
    ))  # fmt: skip
    if shape == old:
        raise Misfit
    rewire(draft, at, slot, like(draft, name, shape))


def _may_broadcast(step: Step, slot: int) -> bool:
    """Of other operators, the later operands do: a bias, a scale, a mask."""
    facts = step.schema.facts
    if facts.elementwise:
        return len(step.inputs) > 1
    return slot > 1 and slot not in facts.steers


def another_shape(draft: Draft) -> None:
    """A leaf gains or loses an axis, or one of its sizes changes."""
    choices = draft.graph.choices
    at, slot, name = any_of(draft, [r for r in draft.readers() if r[2] in draft.roles])
    old = draft.values[name].shape
    shapes = [(1, *old), (2, *old), (*old, 1), old[1:], old[:-1], old[::-1]]
    if old:
        axis = choices.below(len(old))
        shapes += [replaced(old, axis, size) for size in (1, 1, 1, old[axis] + 1)]
    new = like(draft, name, any_of(draft, [shape for shape in shapes if shape != old]))
    rewire(draft, at, slot, new, everywhere=True)


def another_size(draft: Draft) -> None:
    """One size changes wherever it stands: in the operands' shapes, and in lists of sizes."""
    drawn = [name for name in draft.leaves if name in draft.roles]
    old = any_of(draft, sorted({size for name in drawn for size in draft.values[name].shape} - {1}))
    new = draft.graph.choices.pick((1, 1, 0, old + 1, 2 * old))
    changed = {}
    for name in list(draft.leaves):
        x = draft.values[name]
        if name in drawn and old in x.shape:
            changed[name] = like(draft, name, tuple(new if n == old else n for n in x.shape))
        elif name not in drawn and x.dtype == INT64 and x.ndim == 1 and old in x:
            changed[name] = draft.leaf(np.where(x == old, new, x), source_of(draft, name))
    for at, slot, name in list(draft.readers()):
        rewire(draft, at, slot, changed.get(name, name))


def another_type(draft: Draft) -> None:
    """Of a leaf whose type is its own: an index, an exponent, a zero point."""

    def is_free(at: int, slot: int, _: str) -> bool:
        schema = draft.steps[at].schema
        formal = schema.signature.input(slot)
        return len(formal.types) > 1 and formal.variable != schema.main.variable

    reads = leaf_operands(draft, "constant", "input")
    at, slot, name = any_of(draft, [read for read in reads if is_free(*read)])
    x, types = draft.values[name], element_types(draft.steps[at].schema.signature.input(slot))
    dtype = any_of(draft, [t for t in types if t != x.dtype and (is_float(t) or is_integer(t))][:5])
    if not (is_float(x.dtype) or is_integer(x.dtype)):
        raise Misfit
    with np.errstate(all="ignore"):
        new = draft.leaf(round_to(x, dtype), draft.leaves[name])
    rewire(draft, at, slot, new, everywhere=True)


def constant_as_input(draft: Draft) -> None:
    source: Source = "overridden" if draft.graph.choices.chance(0.3) else "input"
    draft.leaves[any_of(draft, leaf_operands(draft, "constant"))[2]] = source


def input_as_constant(draft: Draft) -> None:
    draft.leaves[any_of(draft, leaf_operands(draft, "input"))[2]] = "constant"


def operand_computed(draft: Draft) -> None:
    """It goes through nodes that change nothing, often of its reader's own operator.

    If their own constants become inputs, an optimiser no longer knows the operand's shape.
    """
    choices, before = draft.graph.choices, set(draft.leaves)
    at, slot, name = any_of(draft, leaf_operands(draft, "constant", "input"))
    like_reader = draft.steps[at].schema.name if choices.chance(0.5) else None
    if choices.chance(0.4):
        draft.leaves[name] = "input"
    put_before(draft, at, slot, lambda x: call(draft, "unchanged", x, holding=like_reader)[0])
    if choices.chance(0.2):
        draft.leaves.update((x, "input") for x in draft.leaves.keys() - before)
