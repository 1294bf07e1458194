"""A graph under construction. Every node is run as it is added, so every value is known."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, OperatorSetIdProto, numpy_helper

from refonnx.graph.build import attribute_proto, lowest_ir_version, value_info
from refonnx.ops.core.define import MICROSOFT
from refonnx.ops.core.registry import BUILT_IN
from refonnx.ops.core.signature import NOTHING, TypeKey
from refonnx.runtime.compile import compile_node
from refonnx.runtime.execute import at_node
from refonnx.runtime.plan import Step
from refonnx.runtime.scope import Compiler
from refonnx.strategies.choices import Choices, Odds
from refonnx.strategies.options import Combination, Options, Schema, schema_at
from refonnx.strategies.shapes import MOST_ELEMENTS
from refonnx.values.dtypes import Array, DType, Value
from refonnx.values.types import Shape, ValueType

Form: TypeAlias = Literal["input", "initializer", "Constant"]


@dataclass(slots=True, eq=False)
class Operand:
    name: str
    value: Value
    type: ValueType  # as it is declared
    # Whether its shape is the same whatever the feeds.
    static: bool = True
    # Whether its elements are these in every runtime and on every trip of a loop.
    settled: bool = True
    # Whether later nodes may read it.
    reusable: bool = True

    @property
    def is_tensor(self) -> bool:
        return self.type.kind == "tensor"


def tensor_type(x: Array, static: bool = True) -> ValueType:
    return ValueType("tensor", x.dtype, x.shape if static else (None,) * x.ndim)


def sequence_type(dtype: DType) -> ValueType:
    return ValueType("seq", item=ValueType("tensor", dtype))


@dataclass(slots=True)
class AddedNode:
    proto: NodeProto
    reads: Sequence[str]  # also from inside its subgraphs
    results: list[Operand]
    combination: Combination
    inferred: bool  # whether ONNX can tell its results' types


@dataclass(slots=True)
class Model:
    """What the main graph and its subgraphs share. Names are unique across them."""

    choices: Choices
    options: Options
    opsets: dict[str, int]
    symbolic: frozenset[int]  # the sizes that inputs declare by name
    inputs: list[Operand] = field(default_factory=list)
    initializers: list[Operand] = field(default_factory=list)
    nested: list[AddedNode] = field(default_factory=list)  # the nodes of subgraphs
    values: dict[str, Value] = field(default_factory=lambda: {"": None})
    types: dict[str, TypeKey | None] = field(default_factory=lambda: {"": NOTHING})
    counts: dict[str, int] = field(default_factory=dict)
    patterns: list[str] = field(default_factory=list)  # the names of those that it was built from

    def name(self, stem: str) -> str:
        count = self.counts[stem] = self.counts.get(stem, -1) + 1
        return f"{stem}{count}"

    def define(self, operand: Operand) -> Operand:
        self.values[operand.name] = operand.value
        self.types[operand.name] = operand.type.dtype if operand.is_tensor else None
        return operand


class GraphBuilder:
    def __init__(self, model: Model, parent: "GraphBuilder | None" = None) -> None:
        self.model, self.parent = model, parent
        self.choices, self.options = model.choices, model.options
        self.depth: int = parent.depth + 1 if parent else 0
        self.nodes: list[AddedNode] = []
        self.parameters: list[Operand] = []
        self.pool: list[Operand] = list(parent.pool) if parent else []  # what nodes may read
        self.promised = 0  # nodes still to come, for which Constant and glue must leave room
        self.allowance = 0  # nodes of patterns, which only a limit that the caller gave counts
        self.exposed: list[Operand] = []  # outputs that nodes read as well
        self.special = self.options.special_values
        self._compiler = Compiler([BUILT_IN], False, False, None, model.opsets)

    @property
    def menu(self) -> Odds[Schema]:
        return self.options.menu(self.model.opsets)

    @property
    def room(self) -> int:
        """How many nodes may be added beyond those promised."""
        most = 6 if self.parent else self.options.max_nodes + self.allowance
        return most - len(self.nodes) - self.promised

    def nested(self) -> "GraphBuilder":
        """A subgraph, which can read what this graph has so far."""
        body = GraphBuilder(self.model, self)
        body.special = self.special
        return body

    def schema(self, name: str) -> Schema:
        schema = schema_at(name, self.model.opsets[name.rpartition(".")[0]])
        assert schema is not None
        return schema

    def has(self, name: str, dtype: DType) -> bool:
        """Whether the opset has this operator for this type, and steering allows it."""
        schema = schema_at(name, self.model.opsets[""])
        return bool(schema and dtype in schema.dtypes and self.options.weight_of(schema, dtype))

    def wants(self, name: str, dtype: DType) -> bool:
        """Whether it is also among the operators that were asked for."""
        return name in self.options.leaders.weights and self.has(name, dtype)

    def candidates(self, keep: Callable[[Operand], object]) -> list[Operand]:
        """What a node could read, the newest first."""
        return [operand for operand in reversed(self.pool) if keep(operand)]

    def offer(self, operand: Operand) -> Operand:
        """Let later nodes read a value, unless graphs would then grow without bound."""
        x = operand.value
        large = operand.is_tensor and (x.ndim > 5 or _extent(x) > 2 * MOST_ELEMENTS)
        if operand.reusable and not large:
            self.pool.append(operand)
        return operand

    def feed(self, value: Value, declared: ValueType, *, static: bool = True) -> Operand:
        """A new input of the model."""
        operand = Operand(self.model.name("x"), value, declared, static)
        self.model.inputs.append(operand)
        return self.model.define(operand)

    def source(self, x: Array, form: Form, *, symbolic: bool = False) -> Operand:
        """A new tensor. Where there is no room or no type for a Constant, it is an initializer."""
        if form == "input":
            named = self.model.symbolic if symbolic else frozenset()
            shape: Shape = tuple(f"n{size}" if size in named else size for size in x.shape)
            return self.feed(x, ValueType("tensor", x.dtype, shape), static=shape == x.shape)
        if form == "Constant" and self.room > 0 and self.has("Constant", x.dtype):
            return self.add(self.schema("Constant"), x.dtype, [], {"value": x})[0]
        operand = Operand(self.model.name("c"), x, tensor_type(x))
        self.model.initializers.append(operand)
        return self.model.define(operand)

    def parameter(self, value: Value, declared: ValueType, *, static: bool = True) -> Operand:
        """An input of this subgraph, with a value that it could have."""
        operand = Operand(self.model.name("p"), value, declared, static, settled=False)
        self.parameters.append(operand)
        return self.model.define(operand)

    def add(
        self,
        schema: Schema,
        dtype: DType,
        inputs: Sequence[Operand | None],
        attributes: dict[str, Any],
        outputs: Sequence[bool] = (True,),
        *,
        static: bool = True,
        settled: bool = True,
        declared: Sequence[ValueType | None] = (),
    ) -> list[Operand]:
        """Add a node and run it. `declared` gives the types that its results do not show."""
        model = self.model
        reads = [operand.name if operand else "" for operand in inputs]
        makes = [model.name("v") if wanted else "" for wanted in outputs]
        proto = node_proto(schema, reads, makes, attributes)
        proto.name = model.name(f"{schema.operator.name}_")
        around = _NO_GRAPH
        if "differentiated" in schema.operator.parameters.supplied:
            sources = [value_info(x.name, x.type) for x in model.inputs]
            around = GraphProto(node=[node.proto for node in self.nodes], input=sources)
        step = compile_node(proto, around, self._compiler, model.types)
        values = _results_of(step, [model.values[name] for name in step.inputs])
        static = static and all(operand.static for operand in inputs if operand)
        settled = settled and all(operand.settled for operand in inputs if operand)
        results = []
        for index, (name, value) in enumerate(zip(step.outputs, values, strict=False)):
            if name:
                kind = declared[index] if index < len(declared) else None
                if kind is None:
                    is_list = isinstance(value, list)
                    kind = sequence_type(dtype) if is_list else tensor_type(value, static)
                results.append(model.define(Operand(name, value, kind, static, settled)))
        self.nodes.append(
            AddedNode(proto, step.inputs, results, schema.combination(dtype), schema.inferred)
        )
        return results

    def try_out(self, proto: NodeProto, operands: Sequence[Array | None]) -> Sequence[Value]:
        """What a node that is not of this graph would give, in its opsets."""
        named = zip(proto.input, operands, strict=True)
        types: dict[str, TypeKey | None] = {k: NOTHING if x is None else x.dtype for k, x in named}
        step = compile_node(proto, _NO_GRAPH, self._compiler, {"": NOTHING} | types)
        return _results_of(step, [*operands, *[None] * (len(step.inputs) - len(operands))])

    def unread(self) -> list[Operand]:
        read = {name for node in self.nodes for name in node.reads}
        return [result for result in self.results() if result.name not in read]

    def results(self) -> Iterator[Operand]:
        return (result for node in self.nodes for result in node.results)

    def uninferred(self, outputs: Sequence[Operand]) -> list[Operand]:
        """The inner values whose types must be declared for the graph to pass the checker."""
        silent = (node for node in self.nodes if not node.inferred)
        return [result for node in silent for result in node.results if result not in outputs]

    def as_body(self, outputs: Sequence[Operand], *, shapes: bool = True) -> GraphProto:
        """This subgraph, finished."""
        self.model.nested += self.nodes
        for operand in (*self.parameters, *self.results()):
            del self.model.types[operand.name]

        def info(operand: Operand) -> Any:
            declared = operand.type if shapes else replace(operand.type, shape=None)
            return value_info(operand.name, declared)

        return GraphProto(
            name=self.model.name("body"),
            node=[node.proto for node in self.nodes],
            input=map(info, self.parameters),
            output=map(info, outputs),
            value_info=map(info, self.uninferred(outputs)),
        )

    def as_model(self, outputs: Sequence[Operand]) -> ModelProto:
        """This main graph, as it stands."""
        model = self.model
        domains = {"", *(node.proto.domain for node in (*self.nodes, *model.nested))}
        opsets = {domain: version for domain, version in model.opsets.items() if domain in domains}
        return ModelProto(
            # onnxruntime's operators take 4-bit integers in any opset.
            ir_version=max(lowest_ir_version(opsets), 10 if MICROSOFT in opsets else 0),
            opset_import=[OperatorSetIdProto(domain=d, version=v) for d, v in opsets.items()],
            graph=GraphProto(
                name="case",
                node=[node.proto for node in self.nodes],
                input=[value_info(x.name, x.type) for x in model.inputs],
                output=[value_info(x.name, x.type) for x in outputs],
                value_info=[value_info(x.name, x.type) for x in self.uninferred(outputs)],
                initializer=[numpy_helper.from_array(x.value, x.name) for x in model.initializers],
            ),
        )

    def checkpoint(self) -> Callable[[], None]:
        """A function that takes back all that is added from now on."""
        model = self.model
        lists: list[list[Any]] = [self.nodes, self.pool, model.inputs, model.initializers]
        lengths = [(items, len(items)) for items in (*lists, model.nested, self.exposed)]
        counts, types, promised = dict(model.counts), dict(model.types), self.promised
        allowance = self.allowance

        def undo() -> None:
            for items, length in lengths:
                del items[length:]
            model.counts, model.types, self.promised = dict(counts), dict(types), promised
            self.allowance = allowance

        return undo


_NO_GRAPH = GraphProto()


def node_proto(
    schema: Schema, inputs: Sequence[str], outputs: Sequence[str], attributes: Mapping[str, Any]
) -> NodeProto:
    kinds = schema.signature.attribute_types
    proto = NodeProto(op_type=schema.operator.name, input=inputs, output=outputs)
    proto.attribute.extend(attribute_proto(k, v, kinds[k]) for k, v in attributes.items())
    if schema.domain:
        proto.domain = schema.domain
    return proto


def _results_of(step: Step, operands: list[Value]) -> Sequence[Value]:
    try:
        return step.call(operands)[0]
    except Exception as error:
        raise at_node(error, step.node, step.version, operands) from error


def _extent(x: Array) -> int:
    """The size, were the empty axes of length 1: a reduction can make them so."""
    return x.size or int(np.prod([size or 1 for size in x.shape]))
