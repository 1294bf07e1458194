"""One node in the making: what a rule works with."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from refonnx.ops.core.signature import Formal
from refonnx.strategies.arrays import ANY, FINITE, Values, draw_array
from refonnx.strategies.attributes import free_attributes
from refonnx.strategies.choices import Odds
from refonnx.strategies.graph_builder import Form, GraphBuilder, Operand
from refonnx.strategies.options import Schema, element_types, type_weight
from refonnx.strategies.shapes import (
    MOST_ELEMENTS,
    Dims,
    Ranks,
    broadcasts_to,
    draw_shape,
    narrowed,
)
from refonnx.values.dtypes import INT32, INT64, STRING, Array, DType, is_float
from refonnx.values.rounding import round_to
from refonnx.values.types import ValueType

Slot: TypeAlias = int | str  # an input, by position or by its name in the schema
Limits: TypeAlias = Values | Callable[[int], Values]  # which may depend on the operand's size

_FIRST_FORMS: Odds[Form] = Odds([("input", 16), ("initializer", 2), ("Constant", 2)])
_LATER_FORMS: Odds[Form] = Odds([("input", 9), ("initializer", 8), ("Constant", 3)])
_SHAPE_FORMS: Odds[Form] = Odds([("initializer", 11), ("Constant", 4), ("input", 5)])
_CONSTANT_FORMS = _SHAPE_FORMS.only(lambda form: form != "input")


@cache
def _type_odds(dtypes: tuple[DType, ...], wanted: frozenset[DType] | None) -> Odds[DType]:
    """Operands such as indices keep their own types if none of those was asked for."""
    usable = [dtype for dtype in dtypes if wanted and dtype in wanted] or dtypes
    return Odds((dtype, type_weight(dtype)) for dtype in usable)


class NodeBuilder:
    def __init__(self, graph: GraphBuilder, schema: Schema, dtype: DType) -> None:
        self.graph, self.schema, self.dtype = graph, schema, dtype
        self.choices, self.signature = graph.choices, schema.signature
        self.name = schema.operator.name
        # onnxruntime's operators, all of version 1, treat axes and operands as opset 13 does.
        self.version = self.signature.version if self.signature.standard else 13
        self.undefined = graph.options.undefined  # whether results may be left open
        self.inputs: dict[int, Operand] = {}
        self.attributes: dict[str, Any] = {}  # None for one that is left out
        self.outputs: list[bool] | None = None  # which to list; by default, drawn
        self.declared: list[ValueType | None] = []
        self.static = not schema.facts.sized_by_data
        self.settled = not schema.facts.random
        self.reusable = True
        self._bound = {schema.main.variable or schema.main.name: dtype}

    # Types

    def _position(self, slot: Slot) -> int:
        if isinstance(slot, int):
            return slot
        return next(i for i, formal in enumerate(self.signature.inputs) if formal.name == slot)

    def takes(self, name: str) -> bool:
        """Whether this version has an attribute or an input of that name."""
        return name in (*self.signature.attribute_types, *(x.name for x in self.signature.inputs))

    def type_of(self, slot: Slot, keep: Callable[[DType], object] | None = None) -> DType:
        """An input's element type, which is drawn when it is first asked for."""
        return self._bind(self.signature.input(self._position(slot)), keep)

    def result_type(self, keep: Callable[[DType], object] | None = None, index: int = 0) -> DType:
        return self._bind(self.signature.output(index), keep)

    def _bind(self, formal: Formal, keep: Callable[[DType], object] | None) -> DType:
        key = formal.variable or formal.name
        if key not in self._bound:
            self._bound[key] = self.draw_type(filter(keep or (lambda _: 1), element_types(formal)))
        return self._bound[key]

    def draw_type(self, dtypes: Iterable[DType], *, alike: float = 0.6) -> DType:
        """`alike` is the chance of taking the node's own type, if that is among them."""
        odds = _type_odds(tuple(dtypes), self.graph.options.dtypes)
        if len(odds.items) > 1 and self.dtype in odds.weights and not self.chance(1 - alike):
            return self.dtype
        return self.choices.weighted(odds)

    # Choices

    def chance(self, probability: float) -> bool:
        return self.choices.chance(probability)

    def open_point(self, probability: float) -> bool:
        """Whether to go where the specification leaves the result open."""
        return self.undefined and self.chance(probability)

    def usually(self, values: Values) -> Values:
        """For where the results are finite. Outside it they are still defined."""
        return ANY if self.graph.special and self.chance(0.15) else values

    def defined(self, values: Limits) -> Limits:
        """For where the results are defined."""
        return ANY if self.undefined else values

    def signed(self, axis: int, rank: int, since: int = 11) -> int:
        """An axis, perhaps counted from the end if this version allows that."""
        return axis - rank if self.version >= since and self.chance(0.4) else axis

    def axis(self, rank: int, since: int = 11, among: Sequence[int] | None = None) -> int:
        """Draw the attribute `axis`, and return it counted from the front."""
        axis = self.choices.pick(range(rank) if among is None else among)
        if self.signature.defaults.get("axis") in (axis, axis - rank) and not self.chance(0.5):
            return axis
        self.set(axis=self.signed(axis, rank, since))
        return axis

    def array(self, dtype: DType, shape: Dims, values: Values = ANY) -> Array:
        return draw_array(self.choices, dtype, shape, values, special=self.graph.special)

    # Attributes

    def set(self, **attributes: Any) -> None:
        """Set those that this version has. None leaves one out."""
        known = self.signature.attribute_types
        self.attributes.update(item for item in attributes.items() if item[0] in known)

    def attribute(self, name: str, among: Sequence[Any] | None = None, absent: Any = 0) -> Any:
        """Draw an attribute or leave it at its default, and return the value in effect."""
        if name not in self.signature.attribute_types:
            return absent
        default = self.signature.defaults.get(name, absent)
        if name not in self.attributes:
            needed = name in self.signature.required or (
                among is not None and name in self.signature.defaults and default not in among
            )
            values = free_attributes(self.schema)[name] if among is None else among
            self.attributes[name] = (
                self.choices.pick(values) if needed or self.chance(0.7) else None
            )
        return default if self.attributes[name] is None else self.attributes[name]

    # Operands

    def tensor(
        self,
        slot: Slot,
        shape: Dims | Callable[[], Dims] | None = None,
        values: Limits = ANY,
        *,
        ranks: Ranks = (0, 5),
        least: int = 0,
        elements: int = 2 * MOST_ELEMENTS,
        fits: Callable[[Dims], object] | None = None,
        dtype: DType | None = None,
    ) -> Dims:
        """Give an input data, old or new, and return its shape.

        That is `shape`, or else any within `ranks` with no size below `least`. With `fits`, `shape`
        is for new data alone, and old data has any shape that fits.
        """
        index = self._position(slot)
        if index in self.inputs:
            return self.inputs[index].value.shape
        dtype = self.type_of(index) if dtype is None else dtype
        if values is ANY and self.schema.rule.needs_finite and is_float(dtype):
            values = self.defined(FINITE)
        exacting = values is not ANY or self.schema.facts.sized_by_data

        def usable(operand: Operand) -> object:
            x = operand.value
            if not operand.is_tensor or x.dtype != dtype or (exacting and not operand.settled):
                return False
            if fits or shape is not None:
                shaped = fits(x.shape) if fits else x.shape == shape
            else:
                shaped = ranks[0] <= x.ndim <= ranks[1] and min(x.shape, default=least) >= least
            return (
                shaped and (shape or x.size <= elements) and _for_size(values, x.size).holds_for(x)
            )

        if not (operand := self.old(usable)):
            dims = shape() if callable(shape) else shape
            dims = (
                draw_shape(self.choices, ranks, least, min(elements, MOST_ELEMENTS))
                if dims is None
                else dims
            )
            x = self.array(dtype, dims, _for_size(values, math.prod(dims)))
            form = self.choices.weighted(_LATER_FORMS if self.inputs else _FIRST_FORMS)
            operand = self.graph.offer(self.graph.source(x, form, symbolic=True))
        self.inputs[index] = operand
        return operand.value.shape

    def old(self, usable: Callable[[Operand], object]) -> Operand | None:
        """Perhaps a value that the graph already has. A node's first operand nearly always is."""
        if self.chance(0.4) if self.inputs else not self.chance(0.06):
            found = self.graph.candidates(usable)
            if found and not self.chance(0.4):
                return found[0] if found[0] not in self.inputs.values() else found[-1]
            return self.choices.pick(found) if found else None
        return None

    def broadcast(self, slot: Slot, target: Dims, values: Limits = ANY) -> Dims:
        """Give an input data that broadcasts to `target`."""
        return self.tensor(
            slot,
            lambda: narrowed(self.choices, target),
            values,
            fits=lambda shape: broadcasts_to(shape, target),
        )

    def maybe(self, slot: Slot, shape: Dims, values: Limits = ANY) -> bool:
        """Give an optional input data, or leave it out."""
        if given := self.chance(0.5):
            self.tensor(slot, shape, values)
        return given

    def exactly(self, slot: Slot, data: Any, *, shapes: bool = True) -> None:
        """Give an input these very elements. `shapes` marks it as a shape, an axis or a count."""
        index = self._position(slot)
        dtype, graph = self.type_of(index), self.graph
        x = np.array(data, STRING) if dtype == STRING else round_to(np.array(data), dtype)
        fixed = shapes and graph.options.constant_shapes
        form = self.choices.weighted(_CONSTANT_FORMS if fixed else _SHAPE_FORMS)
        if not fixed and graph.room > 0 and self.chance(0.1):
            operand = _computed(graph, x, "input" if form == "input" else "initializer")
        else:
            operand = graph.source(x, form)
        self.static &= not (shapes and form == "input")
        self.inputs[index] = operand

    def put(self, name: str, data: Any) -> None:
        """Set what some versions take as an attribute, and others as an input."""
        if name in self.signature.attribute_types:
            self.attributes[name] = data
        else:
            self.exactly(name, data)

    def finish(self) -> list[Operand]:
        """Draw the attributes that the rule left alone, and add the node to the graph."""
        for name in free_attributes(self.schema):
            self.attribute(name)
        counts = self.signature.output_counts
        if self.outputs is None:
            self.outputs = [True] * self.choices.integer(max(counts[0], 1), counts[-1])
        count = max(max(self.inputs, default=-1) + 1, self.signature.input_counts[0])
        results = self.graph.add(
            self.schema,
            self.dtype,
            [self.inputs.get(index) for index in range(count)],
            {name: value for name, value in self.attributes.items() if value is not None},
            self.outputs,
            static=self.static,
            settled=self.settled,
            declared=self.declared,
        )
        for result in results:
            result.reusable = self.reusable
            self.graph.offer(result)
        return results

    def open_shape(self) -> None:
        """Runtimes, or ONNX's own inference, may give the results other shapes than ours."""
        self.static = self.reusable = False


def _for_size(values: Limits, size: int) -> Values:
    return values if isinstance(values, Values) else values(max(size, 1))


def _computed(graph: GraphBuilder, x: Array, form: Form) -> Operand:
    """`x` as the result of a node, which an importer has to fold or to run."""
    small = x.dtype in (INT32, INT64) and bool(((x > -(2**30)) & (x < 2**30)).all())
    ways = ["Identity"] if graph.has("Identity", x.dtype) else []
    ways += [way for way in ("Neg", "Add") if small and graph.wants(way, x.dtype)]
    if not ways:
        return graph.source(x, form)
    way = graph.choices.pick(ways)
    parts = [x] if way == "Identity" else [-x] if way == "Neg" else [x - 1, np.ones_like(x)]
    inputs = [graph.source(np.asarray(part), form) for part in parts]
    return graph.add(graph.schema(way), x.dtype, inputs, {})[0]


def add_node(
    graph: GraphBuilder, schema: Schema, dtype: DType, *inputs: Operand, **attributes: Any
) -> list[Operand]:
    """Add a node by its rule. What is given here must be something that the rule could draw."""
    draft = NodeBuilder(graph, schema, dtype)
    draft.inputs.update(enumerate(inputs))
    draft.set(**attributes)
    schema.rule.fill(draft)
    return draft.finish()


def draw_operator(graph: GraphBuilder, menu: Odds[Schema]) -> tuple[Schema, DType]:
    """An operator and a type, mostly such that it can read what the graph has made."""
    choices, options = graph.choices, graph.options
    present = {_element_type(operand.type) for operand in graph.pool}
    for _ in range(3):
        schema = choices.weighted(menu)
        types = options.types_for(schema)
        if not present or choices.chance(0.08):
            break
        if shared := types.only(present.__contains__):
            return schema, choices.weighted(shared)
    return schema, choices.weighted(types)


def _element_type(declared: ValueType) -> DType | None:
    return declared.dtype if declared.item is None else _element_type(declared.item)
