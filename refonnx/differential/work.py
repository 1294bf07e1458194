"""What kind of work a run did, which decides how it is best judged."""

from dataclasses import dataclass, field

import numpy as np

from refonnx.differential.executed import ExecutedNode, is_float_tensor
from refonnx.differential.tolerance.probes import LONG
from refonnx.runtime.execute import Body, Event
from refonnx.runtime.plan import Step
from refonnx.values.dtypes import DType
from refonnx.values.rounding import ARITHMETIC_FLOATS, unrounded

WEIGHT_COST = 1 / 16  # of reading an element, against making one
PARTS = 8  # about how many a fused node has


@dataclass(slots=True)
class Work:
    elements: float = 0  # made or read, as a measure of what one more run costs
    largest: int = 0  # operand
    has_halves: bool = False  # whether some node computes in a 16-bit float,
    has_long_halves: bool = False  # and may add up many of them
    is_sized_by_data: bool = False
    has_empty: bool = False  # whether an operand or a result has no elements
    # The nodes whose results are not all finite, with their types, and whether one overflowed.
    unbounded: dict[Step, list[DType | None]] = field(default_factory=dict)
    has_overflow: bool = False

    def add(self, node: ExecutedNode) -> None:
        self.is_sized_by_data |= node.facts.sized_by_data
        self.has_empty = self.has_empty or any(
            getattr(x, "size", 1) == 0 for x in (*node.inputs, *node.outputs)
        )
        if node.only_moves:
            return
        for x in node.inputs:
            self.elements += WEIGHT_COST * (size := getattr(x, "size", 0))
            self.largest = max(self.largest, size)
        for y in node.outputs:
            self.elements += getattr(y, "size", 0) * (PARTS if node.facts.fused else 1)
            if getattr(y, "dtype", None) not in ARITHMETIC_FLOATS:
                continue
            if y.itemsize == 2:
                self.has_halves = True
                self.has_long_halves |= node.facts.blends and node.x.size >= LONG
            if not np.isfinite(y).all():
                self.unbounded[node.step] = [getattr(x, "dtype", None) for x in node.outputs]
                self.has_overflow = self.has_overflow or _overflows(node)


def _overflows(node: ExecutedNode) -> bool:
    """Whether a result is infinite that would be finite in float64."""
    infinite = [is_float_tensor(y) and np.isinf(y) for y in node.outputs]
    has_body = Body in map(type, node.step.attributes.values())
    reads_bits = node.step.operator is not None and node.step.operator.reads_bits
    if node.facts.random or has_body or reads_bits or not any(map(np.any, infinite)):
        return False
    event = Event(node.step, list(map(unrounded, node.inputs)), node.outputs, "", 0.0)
    pairs = zip(infinite, ExecutedNode(event).rerun_with({}), strict=False)
    return any(np.any(places) and np.isfinite(wide[places]).any() for places, wide in pairs)
