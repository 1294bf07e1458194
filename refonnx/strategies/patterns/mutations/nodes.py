"""Mutations of a pattern's nodes, and of how they are connected."""

from dataclasses import replace

import numpy as np

from refonnx.strategies.patterns.draft import Draft, steps_for
from refonnx.strategies.patterns.expand import call
from refonnx.strategies.patterns.library import siblings
from refonnx.strategies.patterns.mutations.edits import (
    add_copies,
    add_reading,
    any_of,
    like,
    put_before,
    rewire,
    source_of,
)
from refonnx.strategies.patterns.sizes import Misfit
from refonnx.values.dtypes import FLOAT16, FLOAT32, FLOAT64, INT32, INT64, DType, code_of, is_float
from refonnx.values.rounding import round_to

MOST_DOUBLED = 12  # nodes


def another_operator(draft: Draft) -> None:
    at = any_of(draft, [at for at, s in enumerate(draft.steps) if siblings(s.schema.name)])
    step = draft.steps[at]
    schema = draft.schema(any_of(draft, siblings(step.schema.name)))
    kinds, before = schema.signature.attribute_types, step.schema.signature.attribute_types
    attributes = {k: v for k, v in step.attributes.items() if kinds.get(k) == before[k]}
    draft.steps[at] = replace(step, schema=schema, attributes=attributes)


def swapped_operands(draft: Draft) -> None:
    at = any_of(draft, [at for at, s in enumerate(draft.steps) if len(set(s.inputs) - {""}) > 1])
    step = draft.steps[at]
    a, b = draft.graph.choices.sample(range(len(step.inputs)), 2)
    if step.schema.signature.input(a).variable != step.schema.signature.input(b).variable:
        raise Misfit
    draft.steps[at] = step.reading(a, step.inputs[b]).reading(b, step.inputs[a])


def another_operand(draft: Draft) -> None:
    """An earlier value of the same type and shape, or a new input."""
    at, slot, name = any_of(draft, list(draft.readers()))
    x, earlier = draft.values[name], (y for step in draft.steps[:at] for y in step.outputs)
    others = [y for y in (*draft.leaves, *earlier) if y != name]
    alike = [
        y for y in others if (draft.values[y].dtype, draft.values[y].shape) == (x.dtype, x.shape)
    ]
    if alike and not draft.graph.choices.chance(0.3):
        rewire(draft, at, slot, any_of(draft, alike))
    elif name in draft.roles:
        rewire(draft, at, slot, like(draft, name, x.shape))
    elif is_float(x.dtype) and name not in draft.leaves:
        rewire(draft, at, slot, draft.leaf(np.flip(x).copy(), "input"))
    else:
        raise Misfit


def operand_left_out(draft: Draft) -> None:
    optional = [
        r for r in draft.readers() if draft.steps[r[0]].schema.signature.input(r[1]).optional
    ]
    at, slot, _ = any_of(draft, optional)
    rewire(draft, at, slot, "", everywhere=draft.graph.choices.chance(0.5))


def node_dropped(draft: Draft) -> None:
    step = any_of(draft, [step for step in draft.steps if step.inputs])
    steps, draft.steps = draft.steps, []
    add_reading(draft, steps, step.outputs[0], step.inputs[0])


def node_doubled(draft: Draft) -> None:
    """One after the other, or side by side."""
    at = any_of(draft, [at for at, s in enumerate(draft.steps) if s.inputs and s.inputs[0]])
    step = draft.steps[at]
    twin = replace(step, outputs=tuple(draft.name() for _ in step.outputs))
    if draft.graph.choices.chance(0.35):
        draft.outputs.append(draft.append(twin)[0])
    else:
        put_before(draft, at, 0, lambda _: draft.append(twin)[0])


def node_between(draft: Draft) -> None:
    data = [r for r in draft.readers() if r[1] not in draft.steps[r[0]].schema.facts.steers]
    at, slot, _ = any_of(draft, [r for r in data if draft.leaves.get(r[2]) != "constant"])
    put_before(draft, at, slot, lambda name: call(draft, "between", name)[0])


def cast_between(draft: Draft) -> None:
    """All that goes into an operand has another type, and is cast at the last moment."""
    at, slot, name = any_of(draft, list(draft.readers()))
    x, choices = draft.values[name], draft.graph.choices
    others: list[DType] = [FLOAT16, FLOAT16, FLOAT32, FLOAT64]
    others = others if is_float(x.dtype) else [INT32, INT64]
    if is_float(x.dtype) and name in draft.leaves and (x == np.rint(x)).all():
        others += [INT64] * 3
    dtype = any_of(draft, [t for t in others if t != x.dtype])
    steps, needed = steps_for(draft.steps[:at], [name])
    leaves = [k for k in draft.leaves if k in needed and draft.values[k].dtype == x.dtype]
    if x.dtype.kind not in "fiu" or not leaves:
        raise Misfit
    is_fed = not steps and choices.chance(0.5)  # Or folding would leave nothing of it.
    is_cast = draft.steps[at].schema.name == "Cast"

    def recast(_: str) -> str:
        sources = {k: "input" if is_fed else source_of(draft, k) for k in leaves}
        new = {k: draft.leaf(round_to(draft.values[k], dtype), sources[k]) for k in leaves}
        made = add_copies(draft, steps, new)[name]
        return made if is_cast else draft.add("Cast", made, to=code_of(x.dtype))

    put_before(draft, at, slot, recast)


def pattern_doubled(draft: Draft) -> None:
    """A second one shares the constants, which a rewrite may change in place."""
    first = any_of(draft, [name for name, source in draft.leaves.items() if source == "input"][:1])
    if len(draft.steps) > MOST_DOUBLED:
        raise Misfit
    x, y = draft.values[first], draft.values[draft.outputs[0]]
    in_a_row = (x.dtype, x.shape) == (y.dtype, y.shape) and draft.graph.choices.chance(0.4)
    start = draft.outputs[0] if in_a_row else like(draft, first, x.shape)
    new = add_copies(draft, draft.steps[:], {first: start})
    draft.outputs = [*draft.outputs[in_a_row:], *map(new.__getitem__, draft.outputs)]


def nodes_before(draft: Draft) -> None:
    """All the readers of an input read a node's result instead: of the first, or of every one."""
    names = [name for name, source in draft.leaves.items() if source == "input"]
    any_of(draft, names)
    for name in names[: 4 if draft.graph.choices.chance(0.6) else 1]:
        later, draft.steps = draft.steps, []
        is_data = name in draft.roles and draft.roles[name].kind == "data"
        part = "neighbour" if is_data and draft.values[name].dtype.kind in "fi" else "idle"
        add_reading(draft, later, name, call(draft, part, name)[0])
        draft.settle()


def nodes_after(draft: Draft) -> None:
    parts = ("neighbour" if draft.values[x].dtype.kind in "fi" else "idle" for x in draft.outputs)
    draft.outputs = [call(draft, *pair)[0] for pair in zip(parts, draft.outputs, strict=True)]


def _inner_values(draft: Draft) -> list[str]:
    return [name for step in draft.steps for name in step.outputs if name not in draft.outputs]


def inner_value_as_output(draft: Draft) -> None:
    draft.outputs.append(any_of(draft, _inner_values(draft)))


def read_in_a_branch(draft: Draft) -> None:
    """A subgraph reads an inner value, which is then an operand of no node."""
    draft.schema("If")
    draft.outputs.append(name := any_of(draft, _inner_values(draft)))
    draft.captured |= {name}


def second_reader(draft: Draft) -> None:
    shared = [name for name, source in draft.leaves.items() if source == "constant"]
    name = any_of(draft, shared if draft.graph.choices.chance(0.25) else _inner_values(draft))
    draft.outputs += call(draft, "reader", name)


def another_result(draft: Draft) -> None:
    """An optional one, such as a pool's indices or a norm's mean."""
    steps = enumerate(draft.steps)
    at = any_of(draft, [at for at, s in steps if len(s.outputs) < len(s.schema.signature.outputs)])
    draft.outputs.append(draft.name())
    draft.steps[at] = replace(
        draft.steps[at], outputs=(*draft.steps[at].outputs, draft.outputs[-1])
    )
