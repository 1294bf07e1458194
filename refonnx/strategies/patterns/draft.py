"""One instance of a pattern, with all its values, in a form that is cheap to change and rerun."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from refonnx.errors import RefOnnxError
from refonnx.ops.core.legal import keeps_to_text
from refonnx.strategies.graph_builder import GraphBuilder, Operand, node_proto
from refonnx.strategies.options import Schema, schema_at
from refonnx.strategies.patterns.data import Role, draw_data
from refonnx.strategies.patterns.defined import is_surely_defined
from refonnx.strategies.patterns.library import Stock
from refonnx.strategies.patterns.sizes import Misfit, Sizes
from refonnx.strategies.shapes import Dims
from refonnx.values.dtypes import INT32, INT64, Array, DType

# "overridden" is an initializer that is also an input, and is fed something else.
Source: TypeAlias = Literal["input", "constant", "overridden"] | Operand

MOST_RANK = 6
_AUXILIARY = (INT64, INT32, np.dtype(np.uint8))  # shapes, indices and codes


@dataclass(frozen=True, slots=True, eq=False)
class Step:
    schema: Schema
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]

    def reading(self, position: int, name: str) -> "Step":
        inputs = [*self.inputs, *[""] * (position + 1 - len(self.inputs))]
        inputs[position] = name
        while inputs and not inputs[-1]:
            inputs.pop()
        return replace(self, inputs=tuple(inputs))


def steps_for(steps: Sequence[Step], names: Sequence[str]) -> tuple[list[Step], set[str]]:
    """The steps that go into these values, and those names with all that the steps read."""
    needed, found = set(names), []
    for step in reversed(steps):
        if not needed.isdisjoint(step.outputs):
            needed.update(step.inputs)
            found.append(step)
    return found[::-1], needed


@dataclass(slots=True)
class Draft:
    graph: GraphBuilder  # that it is meant for
    dtype: DType
    stock: Stock
    sizes: Sizes
    operators: frozenset[str]  # that it may hold
    most_elements: int
    edges: bool  # whether its inputs hold edge values
    steps: list[Step] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    captured: frozenset[str] = frozenset()  # outputs that leave through the branches of an If
    values: dict[str, Array] = field(default_factory=dict)
    leaves: dict[str, Source] = field(default_factory=dict)  # the values that no step makes
    roles: dict[str, Role] = field(default_factory=dict)  # of the leaves that were drawn
    _operands: dict[Step, list[Array | None]] = field(default_factory=dict)  # at its last run
    _names: int = 0

    def copy(self) -> "Draft":
        other = copy.copy(self)
        for name in ("steps", "outputs", "values", "leaves", "roles", "_operands"):
            setattr(other, name, getattr(self, name).copy())
        return other

    def name(self) -> str:
        self._names += 1
        return f"t{self._names}"

    def schema(self, operator: str) -> Schema:
        opset = self.graph.model.opsets[operator.rpartition(".")[0]]
        if operator not in self.operators or not (schema := schema_at(operator, opset)):
            raise Misfit
        return schema

    def leaf(self, x: Array, source: Source = "constant") -> str:
        if x.size > self.most_elements:
            raise Misfit
        name = self.name()
        self.values[name], self.leaves[name] = x, source
        return name

    def drawn(self, role: Role, dtype: DType, shape: Dims, source: Source = "constant") -> str:
        graph, edges = self.graph, self.edges and source == "input"
        if np.prod(shape) > self.most_elements:
            raise Misfit
        x = draw_data(graph.choices, role, dtype, shape, edges=edges, special=graph.special)
        self.roles[name := self.leaf(x, source)] = role
        return name

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.append(Step(self.schema(operator), inputs, (self.name(),), attributes))[0]

    def append(self, step: Step) -> tuple[str, ...]:
        self._run(step)
        self.steps.append(step)
        return step.outputs

    def readers(self) -> Iterator[tuple[int, int, str]]:
        """Each operand, as the position of its step, its position there, and its name."""
        for at, step in enumerate(self.steps):
            yield from ((at, slot, name) for slot, name in enumerate(step.inputs) if name)

    def settle(self) -> None:
        """Drop what no output needs, and rerun what a change has reached."""
        self.steps, needed = steps_for(self.steps, self.outputs)
        self.leaves = {name: source for name, source in self.leaves.items() if name in needed}
        self.outputs = [name for name in dict.fromkeys(self.outputs) if name not in self.leaves]
        if not self.outputs:
            raise Misfit
        for step in self.steps:
            before, now = self._operands.get(step), map(self.values.get, step.inputs)
            if before is None or any(a is not b for a, b in zip(before, now, strict=True)):
                self._run(step)

    def dtype_of(self, step: Step) -> DType:
        """The type that counts as the node's."""
        formals = step.schema.signature.inputs
        typed = (
            step.inputs[formals.index(step.schema.main) :] if step.schema.main in formals else ()
        )
        return self.values[typed[0] if typed and typed[0] else step.outputs[0]].dtype

    def _run(self, step: Step) -> None:
        options = self.graph.options
        operands = [self.values.get(name) for name in step.inputs]
        if not keeps_to_text(step.schema.signature, step.attributes, operands):
            raise Misfit
        proto = node_proto(step.schema, step.inputs, step.outputs, step.attributes)
        try:
            results = self.graph.try_out(proto, operands)[: len(step.outputs)]
        except RefOnnxError as error:
            raise Misfit(error) from None
        if len(results) < len(step.outputs) or not all(map(self._is_modest, results)):
            raise Misfit
        self.values.update(zip(step.outputs, results, strict=True))
        self._operands[step] = operands
        dtype = self.dtype_of(step)
        if dtype not in step.schema.dtypes or not options.weight_of(step.schema, dtype):
            raise Misfit
        if options.dtypes and dtype not in options.dtypes and dtype not in _AUXILIARY:
            raise Misfit
        if not (options.undefined or self._is_defined(step, operands, results)):
            raise Misfit

    def _is_modest(self, y: object) -> bool:
        return isinstance(y, np.ndarray) and y.size <= self.most_elements and y.ndim <= MOST_RANK

    def _is_defined(
        self, step: Step, operands: Sequence[Array | None], results: Sequence[Array]
    ) -> bool:
        attributes = step.schema.signature.defaults | step.attributes
        return is_surely_defined(step.schema, attributes, operands, results)
