"""Gradient, by reverse-mode differentiation of a recorded float64 run."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from refonnx.errors import UnsupportedError
from refonnx.ops.core.checks import require
from refonnx.ops.core.context import check_deadline
from refonnx.ops.core.define import TRAINING, accumulating
from refonnx.ops.core.facts import COMPUTES
from refonnx.ops.core.registry import canonical_domain, qualified_name
from refonnx.ops.training.derivatives import RULES, Record, rule_for
from refonnx.values.dtypes import Array, DType, Value, is_float
from refonnx.values.rounding import round_to


class Recordable(Protocol):
    def record(self, *inputs: Value) -> Sequence[Record]: ...


@accumulating("Gradient", COMPUTES, domain=TRAINING)
def gradient(
    *values: Array,
    xs: tuple[str, ...],
    y: str,
    zs: tuple[str, ...] = (),
    differentiated: Recordable,
    input_types: Sequence[DType],
    output_count: int,
) -> tuple[Array, ...]:
    """The derivatives of the sum of y's elements, through the operators in `RULES`."""
    names = (*xs, *zs)
    require(len(values) == len(names), f"xs and zs name {len(names)} inputs, not {len(values)}")
    require(output_count <= len(xs), f"there are more outputs than the {len(xs)} names in xs")
    require(all(value is not None for value in values), "no input may be omitted")
    tensors = dict(zip(names, values, strict=True))
    for name in xs:
        require(is_float(tensors[name].dtype), f"{name!r} is in xs, so it must be of a float type")
    records, varying = differentiated.record(*values), set(xs)
    for record in records:
        if not varying.isdisjoint(record.step.inputs):
            made = dict(zip(record.step.outputs, record.outputs, strict=False))
            varying.update(name for name, value in made.items() if name and _can_vary(value))
            tensors |= made
    slopes = {}
    if y in varying:
        require(isinstance(tensors[y], np.ndarray), f"{y!r} must be a tensor")
        slopes[y] = np.ones(tensors[y].shape)
    for record in reversed(records):
        _pull_back(record, slopes, varying)
    totals = [slopes.get(name, np.zeros(tensors[name].shape)) for name in xs]
    return tuple(map(round_to, totals, input_types))


def _can_vary(value: Value) -> bool:
    """Integers and booleans are piecewise constant, so no slope passes through them."""
    return not isinstance(value, np.ndarray) or is_float(value.dtype) or value.dtype.kind in "cO"


def _pull_back(record: Record, slopes: dict[str, Array], varying: set[str]) -> None:
    """Add to the slopes of a node's inputs what they owe to those of its outputs."""
    step = record.step
    for position, output in enumerate(step.outputs):
        if output not in slopes:
            continue
        name = qualified_name(canonical_domain(step.node.domain), step.node.op_type)
        rule = rule_for(name, record) if step.operator else None
        # Before opset 7, `axis` lined operands up in a way that the rules do not know.
        if rule is None or (step.attributes.get("broadcast") and "axis" in step.attributes):
            raise UnsupportedError(
                f"Gradient cannot differentiate {name}-{step.version}\n"
                f"  it knows the operators that only move data, and {', '.join(sorted(RULES))}"
            )
        for index, operand in enumerate(step.inputs):
            if operand in varying:
                check_deadline()
                slope = rule(record, slopes[output], index, position)
                slopes[operand] = slopes[operand] + slope if operand in slopes else slope
