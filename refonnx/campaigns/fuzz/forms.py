"""Traits of how a pattern's nodes fit together, and how to take each away.

One pass can lack several checks, which then give the same symptom on the same operators.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from refonnx.graph.editable import EditableModel
from refonnx.graph.walk import makers_of, reads
from refonnx.runtime.session import Session
from refonnx.values.dtypes import Array, Value, bit_width, is_integer

_BROADCASTING = ("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "Where")
_QUANTIZING = ("QuantizeLinear", "DequantizeLinear")


def _hiding_inner_values(draft: EditableModel) -> EditableModel | None:
    read = {name for node in draft.nodes for name in reads(node)}
    outputs = tuple(name for name in draft.outputs if name not in read)
    return replace(draft, outputs=outputs) if outputs and outputs != draft.outputs else None


def _narrowing_operands(draft: EditableModel) -> EditableModel | None:
    """Each bias or scale is cut to the shape of the value that it is applied to."""
    readers = Counter(name for node in draft.nodes for name in reads(node))
    nodes = [node for node in draft.nodes if node.op_type in _BROADCASTING]
    computed = sorted({name for node in nodes for name in node.input} & {*makers_of(draft.nodes)})
    run = Session(draft.as_model()).run(draft.feeds, computed) if computed else ()
    values = dict(zip(computed, run, strict=True))
    changed = {}
    for node in nodes:
        shapes = [values[name].shape for name in node.input if name in computed]
        for name in (name for name in node.input if shapes and readers[name] == 1):
            x, shape = draft.leaves.get(name), np.broadcast_shapes(*shapes)
            if isinstance(x, np.ndarray) and x.size and _widens(x, shape):
                sizes = np.minimum(x.shape[::-1][: len(shape)], shape[::-1][: x.ndim])
                changed[name] = np.resize(x, np.maximum(sizes[::-1], 1).astype(int))
    return _with(draft, changed)


def _widens(x: Array, shape: tuple[int, ...]) -> bool:
    pairs = zip(x.shape[::-1], shape[::-1], strict=False)
    return x.ndim > len(shape) or any(ours > theirs == 1 for ours, theirs in pairs)


def _with_one_scale(draft: EditableModel) -> EditableModel | None:
    parameters = _quantized_operands(draft, slice(1, None)).items()
    return _with(draft, {name: x.ravel()[:1].reshape(()) for name, x in parameters if x.size > 1})


def _with_bytes_for(width: int) -> Callable[[EditableModel], EditableModel | None]:
    def with_bytes(draft: EditableModel) -> EditableModel | None:
        operands = _quantized_operands(draft, slice(None)).items()
        codes = {k: x for k, x in operands if is_integer(x.dtype) and bit_width(x.dtype) == width}
        kinds = {k: np.uint8 if x.dtype.name[0] == "u" else np.int8 for k, x in codes.items()}
        return _with(draft, {name: x.astype(kinds[name]) for name, x in codes.items()})

    return with_bytes


def _quantized_operands(draft: EditableModel, which: slice) -> dict[str, Array]:
    names = (x for node in draft.nodes if node.op_type in _QUANTIZING for x in node.input[which])
    return {name: x for name in names if isinstance(x := draft.leaves.get(name), np.ndarray)}


def _with(draft: EditableModel, changed: Mapping[str, Value]) -> EditableModel | None:
    return draft.with_leaves(changed) if changed else None


# Each gives the draft without that trait, or None if it does not have it.
FORMS: dict[str, Callable[[EditableModel], EditableModel | None]] = {
    "an inner value as an output": _hiding_inner_values,
    "an operand that widens the result": _narrowing_operands,
    "several scales": _with_one_scale,
    "4-bit codes": _with_bytes_for(4),
    "16-bit codes": _with_bytes_for(16),
}


def forms_of(draft: EditableModel) -> list[str]:
    return [name for name, without in FORMS.items() if len(draft.nodes) > 1 and without(draft)]
