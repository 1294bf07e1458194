"""Mutations that quantise a float pattern, as the tools for that would."""

import numpy as np

from refonnx.strategies.patterns.data import Role
from refonnx.strategies.patterns.draft import Draft, Step
from refonnx.strategies.patterns.expand import call
from refonnx.strategies.patterns.mutations.edits import (
    add_reading,
    any_of,
    leaf_operands,
    put_before,
    source_of,
)
from refonnx.values.dtypes import INT32, finite_range, is_float
from refonnx.values.rounding import round_to

_CODES = tuple(map(np.dtype, ("uint8", "int8", "uint8", "int8", "int8", "uint16", "int16")))
_WITH_BIAS = ("Conv", "ConvTranspose", "Gemm", "LayerNormalization", "InstanceNormalization")


def operand_quantised(draft: Draft) -> None:
    """A constant or an input is stored as codes."""
    reads = leaf_operands(draft, "constant", "input")
    at, slot, _ = any_of(draft, [r for r in reads if _takes_codes(draft, draft.steps[r[0]], r[1])])
    put_before(draft, at, slot, lambda name: _dequantised(draft, name))


def node_quantised(draft: Draft) -> None:
    """One node reads dequantised operands, and its result is quantised."""
    choices = draft.graph.choices
    step = any_of(draft, [s for s in draft.steps if "Linear" not in s.schema.name and s.inputs])
    at, result = draft.steps.index(step), step.outputs[0]
    later = draft.steps[at + 1 :]
    del draft.steps[at:]
    for slot, name in enumerate(step.inputs):
        if not _takes_codes(draft, step, slot):
            continue
        if slot == 2 and step.schema.name in _WITH_BIAS:
            new = _bias(draft, step) if choices.chance(0.75) else name
        elif draft.leaves.get(name) == "constant":
            new = _dequantised(draft, name)
        else:
            new = name if _dequantiser(draft, name) else call(draft, "qdq", name)[0]
        step = step.reading(slot, new)
    draft.append(step)
    first = _dequantiser(draft, step.inputs[0])
    # What moves or picks elements keeps its operand's scale, and then needs no float at all.
    keeps_scale = first and choices.chance(0.25 if step.schema.facts.blends else 0.5)
    if first and keeps_scale:
        codes = draft.add("QuantizeLinear", result, *first.inputs[1:], **first.attributes)
        new = draft.add("DequantizeLinear", codes, *first.inputs[1:], **first.attributes)
    else:
        new = call(draft, "qdq", result)[0]
    add_reading(draft, later, result, new)


def _takes_codes(draft: Draft, step: Step, slot: int) -> bool:
    name = step.inputs[slot]
    is_data = name and slot not in step.schema.facts.steers and "Linear" not in step.schema.name
    return bool(is_data) and is_float(draft.values[name].dtype)


def _dequantiser(draft: Draft, name: str) -> Step | None:
    makers = (step for step in draft.steps if name in step.outputs)
    return next((step for step in makers if step.schema.name == "DequantizeLinear"), None)


def _dequantised(draft: Draft, name: str) -> str:
    """A leaf as codes with one scale, or with one for each index of an axis."""
    x, choices = draft.values[name], draft.graph.choices
    dtype = choices.pick(_CODES)
    axis = choices.integer(-x.ndim, x.ndim - 1) if x.ndim and choices.chance(0.45) else None
    shape = () if axis is None else (x.shape[axis],)
    step = 2 / (finite_range(dtype)[1] + 1)
    scale = draft.drawn(Role("scale", step=step), x.dtype, shape)
    zero_point = [draft.drawn(Role("zero point"), dtype, shape)] if choices.chance(0.75) else []
    codes = draft.drawn(Role(), dtype, x.shape, source_of(draft, name))
    along = {} if axis is None else {"axis": axis}
    return draft.add("DequantizeLinear", codes, scale, *zero_point, **along)


def _bias(draft: Draft, step: Step) -> str:
    """In int32, with the product of the other operands' scales, so that it can join their sum."""
    bias, makers = draft.values[step.inputs[2]], [_dequantiser(draft, x) for x in step.inputs[:2]]
    scales = [draft.values[maker.inputs[1]] for maker in makers if maker]
    if len(scales) < 2 or scales[0].ndim or scales[1].shape not in ((), bias.shape):
        return step.inputs[2]
    scale = np.asarray(scales[0] * scales[1])
    codes = np.clip(np.nan_to_num(np.rint(bias / scale.astype(np.float64))), -(2**20), 2**20)
    operands = draft.leaf(round_to(np.asarray(codes), INT32)), draft.leaf(scale)
    return draft.add("DequantizeLinear", *operands, **({"axis": 0} if scale.ndim else {}))
