"""Mutations of a node's attributes."""

from dataclasses import replace
from typing import Any

import numpy as np
from onnx import AttributeProto

from refonnx.strategies.attributes import free_attributes
from refonnx.strategies.patterns.draft import Draft, Step
from refonnx.strategies.patterns.mutations.edits import any_of, nudged
from refonnx.strategies.patterns.sizes import Misfit
from refonnx.values.dtypes import code_of

_SWITCHES = ("allowzero", "noop_with_empty_axes", "storage_order", "fmod")
_FOR_FLOAT8 = ("saturate", "round_mode")  # which no pattern has
_PER_AXIS = {"strides": 1, "dilations": 1, "kernel_shape": 1, "output_padding": 0, "pads": 0}


def another_attribute(draft: Draft) -> None:
    """In one node, or in all of that operator, since a matcher may only check that they agree."""
    # Each operator's attribute is as likely as another, however many nodes there are of it.
    pairs = dict.fromkeys((s.schema, name) for s in draft.steps for name in _attributes_of(s))
    schema, name = any_of(draft, list(pairs))
    step = any_of(draft, [s for s in draft.steps if s.schema is schema])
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
    known = (*free, *_SWITCHES, *_PER_AXIS, "axis", "axes", "perm", "start", "end", "output_dtype")
    numbers = (AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT)
    found = (x for x in kinds if x in known or (x in step.attributes and kinds[x] in numbers))
    return [x for x in found if x not in _FOR_FLOAT8]


def _attribute_value(draft: Draft, step: Step, name: str) -> Any:
    choices, old = draft.graph.choices, step.attributes.get(name)
    rank = draft.values[step.inputs[0]].ndim if step.inputs else 0
    if values := free_attributes(step.schema).get(name, (0, 1) if name in _SWITCHES else ()):
        now = step.schema.signature.defaults.get(name) if old is None else old
        return any_of(draft, [value for value in values if value != now])
    if name == "output_dtype":
        return code_of(draft.values[step.outputs[0]].dtype)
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
    return nudged(draft, np.array(old), rank).tolist()


def attributes_respelt(draft: Draft) -> None:
    """To the same effect: defaults are written out, and axes counted from the other end."""
    step = any_of(
        draft, [s for s in draft.steps if s.schema.signature.attribute_types and s.inputs]
    )
    rank, signature = draft.values[step.inputs[0]].ndim, step.schema.signature
    plain = (k for k in _attributes_of(step) if signature.defaults.get(k) is not None)
    attributes = {name: signature.defaults[name] for name in plain} | step.attributes
    for name in {"axis", "axes"} & attributes.keys() if draft.graph.choices.chance(0.6) else ():
        axes = np.array(attributes[name])
        attributes[name] = np.where(axes < 0, axes + rank, axes - rank).tolist()
    if attributes == step.attributes:
        raise Misfit
    draft.steps[draft.steps.index(step)] = replace(step, attributes=attributes)
