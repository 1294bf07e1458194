"""General changes that turn any pattern into a near miss.

A rewrite goes wrong where its matcher accepts a graph that is almost its pattern. No mutation knows
which changes are valid: it makes one, and the oracle's run of the result decides.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from onnx import AttributeProto

from refonnx.strategies.attributes import free_attributes
from refonnx.strategies.choices import Odds, T
from refonnx.strategies.options import element_types
from refonnx.strategies.patterns.draft import Draft, Source, Step
from refonnx.strategies.patterns.expand import call
from refonnx.strategies.patterns.library import siblings
from refonnx.strategies.patterns.sizes import Misfit
from refonnx.strategies.shapes import Dims, narrowed, replaced
from refonnx.values.dtypes import FLOAT64, Array, is_float, is_integer
from refonnx.values.rounding import round_to

Mutation: TypeAlias = Callable[[Draft], None]

_SWITCHES = ("allowzero", "noop_with_empty_axes", "storage_order", "fmod")
_PER_AXIS = {"strides": 1, "dilations": 1, "kernel_shape": 1, "output_padding": 0, "pads": 0}


def _any(draft: Draft, items: Sequence[T]) -> T:
    if not items:
        raise Misfit
    return draft.graph.choices.pick(items)


def _leaf_operands(draft: Draft, *sources: str) -> list[tuple[int, int, str]]:
    return [read for read in draft.readers() if draft.leaves.get(read[2]) in sources]


def _inner_values(draft: Draft) -> list[str]:
    return [name for step in draft.steps for name in step.outputs if name not in draft.outputs]


def _rewire(draft: Draft, at: int, slot: int, name: str, *, everywhere: bool = False) -> None:
    old = draft.steps[at].inputs[slot]
    reads = [(a, s) for a, s, x in draft.readers() if x == old and a >= at] if everywhere else []
    for a, s in reads or [(at, slot)]:
        draft.steps[a] = draft.steps[a].reading(s, name)


def _put_before(draft: Draft, at: int, slot: int, make: Callable[[str], str]) -> None:
    """An operand goes through the steps that `make` adds."""
    later = draft.steps[at:]
    del draft.steps[at:]
    name = make(later[0].inputs[slot])
    draft.steps += [later[0].reading(slot, name), *later[1:]]


def _like(draft: Draft, name: str, shape: Dims) -> str:
    """A new leaf of another shape, drawn like the old one or filled with its elements."""
    x, source = draft.values[name], draft.leaves[name]
    if name in draft.roles:
        return draft.drawn(draft.roles[name], x.dtype, shape, source)
    if not x.size or np.prod(shape) > draft.most_elements:
        raise Misfit
    return draft.leaf(np.resize(x, shape), source)


# Nodes


def another_attribute(draft: Draft) -> None:
    """In one node, or in all of that operator, since a matcher may only check that they agree."""
    step = _any(draft, [s for s in draft.steps if _attributes_of(s)])
    name = _any(draft, _attributes_of(step))
    value = None if draft.graph.choices.chance(0.1) else _attribute_value(draft, step, name)
    if value == step.attributes.get(name) or (
        value is None and name in step.schema.signature.required
    ):
        raise Misfit
    together = draft.graph.choices.chance(0.5)
    for at, other in enumerate(draft.steps):
        if other is step or (together and other.schema is step.schema):
            attributes = {k: v for k, v in other.attributes.items() if k != name}
            if name == "auto_pad":
                attributes.pop("pads", None)
            changed = attributes if value is None else attributes | {name: value}
            draft.steps[at] = replace(other, attributes=changed)


def _attributes_of(step: Step) -> list[str]:
    kinds, free = step.schema.signature.attribute_types, free_attributes(step.schema)
    known = (*free, *_SWITCHES, *_PER_AXIS, "axis", "axes", "perm", "start", "end")
    numbers = (AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT)
    return [x for x in kinds if x in known or (x in step.attributes and kinds[x] in numbers)]


def _attribute_value(draft: Draft, step: Step, name: str) -> Any:
    choices, old = draft.graph.choices, step.attributes.get(name)
    rank = draft.values[step.inputs[0]].ndim if step.inputs else 0
    if values := free_attributes(step.schema).get(name, (0, 1) if name in _SWITCHES else ()):
        now = step.schema.signature.defaults.get(name) if old is None else old
        return _any(draft, [value for value in values if value != now])
    if name == "perm":
        return choices.sample(range(rank), rank)
    if name in ("axis", "start", "end"):
        return choices.integer(-rank, rank)
    if name == "to":
        return draft.graph.choices.pick((1, 10, 11, 6, 7, 9, 2, 3))
    if name in _PER_AXIS and rank > 2:
        sizes = list(old or [_PER_AXIS[name]] * (rank - 2) * (2 if name == "pads" else 1))
        for at in range(len(sizes)):
            sizes[at] = _PER_AXIS[name] + choices.below(3) if choices.chance(0.6) else sizes[at]
        return sizes
    if old is None:
        raise Misfit
    return _nudged(draft, np.array(old), rank).tolist()


def another_operator(draft: Draft) -> None:
    at = _any(draft, [at for at, s in enumerate(draft.steps) if siblings(s.schema.name)])
    step = draft.steps[at]
    schema = draft.schema(_any(draft, siblings(step.schema.name)))
    kinds, before = schema.signature.attribute_types, step.schema.signature.attribute_types
    attributes = {k: v for k, v in step.attributes.items() if kinds.get(k) == before[k]}
    draft.steps[at] = replace(step, schema=schema, attributes=attributes)


def swapped_operands(draft: Draft) -> None:
    at = _any(draft, [at for at, s in enumerate(draft.steps) if len(set(s.inputs) - {""}) > 1])
    step = draft.steps[at]
    a, b = draft.graph.choices.sample(range(len(step.inputs)), 2)
    if step.schema.signature.input(a).variable != step.schema.signature.input(b).variable:
        raise Misfit
    draft.steps[at] = step.reading(a, step.inputs[b]).reading(b, step.inputs[a])


def another_operand(draft: Draft) -> None:
    """An earlier value of the same type and shape, or a new input."""
    at, slot, name = _any(draft, list(draft.readers()))
    x, earlier = draft.values[name], (y for step in draft.steps[:at] for y in step.outputs)
    others = [y for y in (*draft.leaves, *earlier) if y != name]
    alike = [
        y for y in others if (draft.values[y].dtype, draft.values[y].shape) == (x.dtype, x.shape)
    ]
    if alike and not draft.graph.choices.chance(0.3):
        _rewire(draft, at, slot, _any(draft, alike))
    elif name in draft.roles:
        _rewire(draft, at, slot, _like(draft, name, x.shape))
    elif is_float(x.dtype) and name not in draft.leaves:
        _rewire(draft, at, slot, draft.leaf(np.flip(x).copy(), "input"))
    else:
        raise Misfit


def operand_left_out(draft: Draft) -> None:
    optional = [
        r for r in draft.readers() if draft.steps[r[0]].schema.signature.input(r[1]).optional
    ]
    at, slot, _ = _any(draft, optional)
    _rewire(draft, at, slot, "", everywhere=draft.graph.choices.chance(0.5))


def node_dropped(draft: Draft) -> None:
    step = _any(draft, [step for step in draft.steps if step.inputs])
    steps, draft.steps = draft.steps, []
    _add_reading(draft, steps, step.outputs[0], step.inputs[0])


def node_doubled(draft: Draft) -> None:
    """One after the other, or side by side."""
    at = _any(draft, [at for at, s in enumerate(draft.steps) if s.inputs and s.inputs[0]])
    step = draft.steps[at]
    twin = replace(step, outputs=tuple(draft.name() for _ in step.outputs))
    if draft.graph.choices.chance(0.35):
        draft.outputs.append(draft.append(twin)[0])
    else:
        _put_before(draft, at, 0, lambda _: draft.append(twin)[0])


def node_between(draft: Draft) -> None:
    data = [r for r in draft.readers() if r[1] not in draft.steps[r[0]].schema.facts.steers]
    at, slot, _ = _any(draft, [r for r in data if draft.leaves.get(r[2]) != "constant"])
    _put_before(draft, at, slot, lambda name: call(draft, "between", name)[0])


def node_before(draft: Draft) -> None:
    """All the readers of an input read a node's result instead."""
    name = _any(draft, [name for name, source in draft.leaves.items() if source == "input"][:1])
    later, draft.steps = draft.steps, []
    _add_reading(draft, later, name, call(draft, "neighbour", name)[0])


def node_after(draft: Draft) -> None:
    draft.outputs = [call(draft, "neighbour", name)[0] for name in draft.outputs]


def _add_reading(draft: Draft, steps: Sequence[Step], old: str, new: str) -> None:
    for step in steps:
        inputs = tuple(new if name == old else name for name in step.inputs)
        draft.steps.append(step if inputs == step.inputs else replace(step, inputs=inputs))
    draft.outputs = [new if name == old else name for name in draft.outputs]


def quantised(draft: Draft) -> None:
    """One node's operands and its result are quantised and dequantised."""
    step = _any(draft, [s for s in draft.steps if "Linear" not in s.schema.name])
    at, result = draft.steps.index(step), step.outputs[0]
    later, steers = draft.steps[at + 1 :], step.schema.facts.steers
    del draft.steps[at:]
    for slot, name in enumerate(step.inputs[:2]):
        if name and slot not in steers and is_float(draft.values[name].dtype):
            step = step.reading(slot, call(draft, "qdq", name)[0])
    draft.append(step)
    _add_reading(draft, later, result, call(draft, "qdq", result)[0])


# Values


def inner_value_as_output(draft: Draft) -> None:
    draft.outputs.append(_any(draft, _inner_values(draft)))


def second_reader(draft: Draft) -> None:
    shared = [name for name, source in draft.leaves.items() if source == "constant"]
    name = _any(draft, shared if draft.graph.choices.chance(0.25) else _inner_values(draft))
    draft.outputs += call(draft, "reader", name)


def another_result(draft: Draft) -> None:
    """An optional one, such as a pool's indices or a norm's mean."""
    steps = enumerate(draft.steps)
    at = _any(draft, [at for at, s in steps if len(s.outputs) < len(s.schema.signature.outputs)])
    draft.outputs.append(draft.name())
    draft.steps[at] = replace(
        draft.steps[at], outputs=(*draft.steps[at].outputs, draft.outputs[-1])
    )


# Leaves


def another_constant(draft: Draft) -> None:
    reads = _leaf_operands(draft, "constant")
    literals = [read for read in reads if read[2] not in draft.roles]
    at, slot, name = _any(draft, reads if draft.graph.choices.chance(0.3) else literals or reads)
    first = draft.values.get(draft.steps[at].inputs[0])
    x = _nudged(draft, draft.values[name], 0 if first is None else first.ndim)
    _rewire(draft, at, slot, draft.leaf(x), everywhere=draft.graph.choices.chance(0.5))


def _nudged(draft: Draft, x: Array, rank: int) -> Array:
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


def another_broadcast(draft: Draft) -> None:
    """A leaf gets a shape that still broadcasts with the result of its node, and may widen it."""
    choices, reads = draft.graph.choices, _leaf_operands(draft, "constant", "input")
    steps = draft.steps
    at, slot, name = _any(draft, [r for r in reads if _may_broadcast(steps[r[0]], r[1])])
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
    _rewire(draft, at, slot, _like(draft, name, shape))


def _may_broadcast(step: Step, slot: int) -> bool:
    """Of other operators, the later operands do: a bias, a scale, a mask."""
    facts = step.schema.facts
    if facts.elementwise:
        return len(step.inputs) > 1
    return slot > 1 and slot not in facts.steers


def another_shape(draft: Draft) -> None:
    """A leaf gains or loses an axis, or one of its sizes changes."""
    choices = draft.graph.choices
    at, slot, name = _any(draft, [r for r in draft.readers() if r[2] in draft.roles])
    old = draft.values[name].shape
    shapes = [(1, *old), (2, *old), (*old, 1), old[1:], old[:-1], old[::-1]]
    if old:
        axis = choices.below(len(old))
        shapes += [replaced(old, axis, size) for size in (1, 1, 1, old[axis] + 1)]
    new = _like(draft, name, _any(draft, [shape for shape in shapes if shape != old]))
    _rewire(draft, at, slot, new, everywhere=True)


def another_type(draft: Draft) -> None:
    """Of a leaf whose type is its own: an index, an exponent, a zero point."""

    def is_free(at: int, slot: int, _: str) -> bool:
        schema = draft.steps[at].schema
        formal = schema.signature.input(slot)
        return len(formal.types) > 1 and formal.variable != schema.main.variable

    reads = _leaf_operands(draft, "constant", "input")
    at, slot, name = _any(draft, [read for read in reads if is_free(*read)])
    x, types = draft.values[name], element_types(draft.steps[at].schema.signature.input(slot))
    dtype = _any(draft, [t for t in types if t != x.dtype and (is_float(t) or is_integer(t))][:5])
    if not (is_float(x.dtype) or is_integer(x.dtype)):
        raise Misfit
    with np.errstate(all="ignore"):
        new = draft.leaf(round_to(x, dtype), draft.leaves[name])
    _rewire(draft, at, slot, new, everywhere=True)


def constant_as_input(draft: Draft) -> None:
    source: Source = "overridden" if draft.graph.choices.chance(0.3) else "input"
    draft.leaves[_any(draft, _leaf_operands(draft, "constant"))[2]] = source


def input_as_constant(draft: Draft) -> None:
    draft.leaves[_any(draft, _leaf_operands(draft, "input"))[2]] = "constant"


def constant_computed(draft: Draft) -> None:
    at, slot, _ = _any(draft, _leaf_operands(draft, "constant"))
    _put_before(draft, at, slot, lambda name: call(draft, "unchanged", name)[0])


MUTATIONS: Odds[Mutation] = Odds({
    inner_value_as_output: 6,
    second_reader: 6,
    another_attribute: 20,
    another_constant: 12,
    another_broadcast: 16,
    another_shape: 7,
    another_type: 3,
    another_operator: 4,
    another_operand: 6,
    another_result: 1,
    swapped_operands: 8,
    operand_left_out: 4,
    constant_as_input: 6,
    input_as_constant: 3,
    constant_computed: 2,
    node_dropped: 3,
    node_doubled: 3,
    node_between: 6,
    quantised: 2,
}.items())  # fmt: skip
