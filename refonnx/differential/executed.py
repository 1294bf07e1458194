"""A node that has just run, as budgets and open points see it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from refonnx.graph.walk import operator_of
from refonnx.ops.core.facts import Operands
from refonnx.ops.core.registry import facts_of
from refonnx.ops.core.schemas import signature_of
from refonnx.runtime.bind import Site, bind
from refonnx.runtime.execute import Event
from refonnx.values.dtypes import FLOAT64, Array, Value, is_float, is_integer
from refonnx.values.rounding import round_to


def is_float_tensor(value: Value) -> bool:
    return isinstance(value, np.ndarray) and is_float(value.dtype)


def is_integer_tensor(value: Value) -> bool:
    return isinstance(value, np.ndarray) and is_integer(value.dtype)


def as_float64(x: Array) -> Array:
    return round_to(x, FLOAT64)


def finite(x: Array) -> Array:
    """In float64, with 0 for what is not finite: a NaN in a result is no rounding error."""
    wide = as_float64(x)
    is_finite = np.isfinite(wide)
    return wide if is_finite.all() else np.where(is_finite, wide, 0.0)


def magnitude(x: Array) -> Array:
    return np.abs(finite(x))


def peak(x: Array | None) -> float:
    return 0.0 if x is None else float(magnitude(x).max(initial=0.0))


class ExecutedNode:
    __slots__ = ("facts", "inputs", "operator", "outputs", "step")

    def __init__(self, event: Event) -> None:
        self.step, self.inputs, self.outputs = event.step, event.inputs, event.outputs
        # A model's own function has no budget and no open points: the nodes of its body do.
        self.operator = operator_of(event.step.node) if event.step.operator else ""
        self.facts = facts_of(event.step.operator)

    @property
    def copied(self) -> Operands:
        """The operands whose elements the node only copies."""
        return self.facts.copied(self.step.attributes, self.inputs)

    @property
    def only_moves(self) -> bool:
        """Whether the node leaves every number as it is."""
        return self.facts.holds or bool(self.copied)

    @property
    def version(self) -> int:
        return self.step.version

    @property
    def x(self) -> Any:
        """The first operand."""
        return self.inputs[0]

    @property
    def y(self) -> Any:
        """The first output that the node asks for."""
        return next((value for value in self.outputs if value is not None), None)

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.step.attributes.get(name, default)

    def input(self, index: int) -> Any:
        """An operand, or None if it is omitted."""
        return self.inputs[index] if index < len(self.inputs) else None

    def wide(self, index: int, default: float = 0.0) -> Array:
        """An operand as float64."""
        operand = self.input(index)
        return np.asarray(default) if operand is None else as_float64(operand)

    def float_positions(self) -> list[int]:
        return [index for index, value in enumerate(self.inputs) if is_float_tensor(value)]

    def rerun(self, replaced: Mapping[int, Array]) -> Sequence[Value]:
        """The outputs for other values of some operands, which keep their types."""
        operands = list(self.inputs)
        for index, value in replaced.items():
            operands[index] = round_to(value, operands[index].dtype)
        return self.step.call(operands)[0]

    def rerun_with(self, attributes: Mapping[str, Any]) -> Sequence[Value]:
        """The outputs for other values of some attributes."""
        step = self.step
        assert step.operator is not None
        changed = {**step.attributes, **attributes}
        signature = signature_of(step.operator.domain, step.operator.name, step.version)
        is_wide = any(self.inputs[i].dtype == FLOAT64 for i in self.float_positions())
        site = Site(step.outputs, step.operator, (), signature, step.version, changed, (), is_wide)
        return bind(site, [None] * len(self.inputs))[0](self.inputs)[0]

    def evaluate(self, operands: Sequence[Value], **changed: Any) -> Any:
        """The operator's own function on any operands and attributes, with nothing rounded."""
        operator = self.step.operator
        assert operator is not None
        given = self.step.attributes | {"version": self.version} | changed
        taken = operator.parameters.attributes | operator.parameters.supplied
        return operator.function(*operands, **{name: given[name] for name in taken & given.keys()})
