"""A model and its feeds in a form that is easy to edit, and the way back to a valid model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self, TypeAlias

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TypeProto, defs, helper, numpy_helper

from refonnx.errors import ModelError
from refonnx.graph.build import inferred_types, type_of
from refonnx.graph.frame import Frame
from refonnx.graph.order import in_order
from refonnx.graph.walk import backward_slice, initializer_names
from refonnx.ops.core.registry import canonical_domain
from refonnx.values.dtypes import Array, Value
from refonnx.values.tensors import decode_tensor

# How a value that no node computes gets into the model. Importers treat each differently.
# A "default" is an initializer that is also an input, and is not fed.
Role: TypeAlias = Literal["input", "initializer", "default", "constant"]


@dataclass(frozen=True, slots=True)
class EditableModel:
    frame: Frame
    nodes: tuple[NodeProto, ...]
    outputs: tuple[str, ...]
    leaves: Mapping[str, Value]
    roles: Mapping[str, Role]
    types: Mapping[str, TypeProto] = field(default_factory=dict)  # as declared or inferred
    symbolic: bool = False  # whether inputs keep their named dimensions
    sized: bool = False  # whether outputs declare their lengths
    stale: Mapping[str, Value] = field(default_factory=dict)  # initializers that a feed overrides

    @classmethod
    def of(cls, model: ModelProto, feeds: Mapping[str, Value], *, typed: bool = True) -> Self:
        """Without `typed` it is quicker to make, and only for reading its nodes and leaves."""
        graph, inputs = model.graph, {value.name for value in model.graph.input}
        nodes, leaves, roles = take_constants(graph)
        roles |= {name: "default" for name in leaves if name in inputs}
        stale = {name: leaves[name] for name in feeds if name in leaves}
        leaves |= feeds
        roles |= dict.fromkeys(feeds, "input")
        nodes = tuple(in_order(nodes, {"", *leaves, *initializer_names(graph)}))
        outputs = tuple(dict.fromkeys(value.name for value in graph.output))
        types = inferred_types(model) if typed else {}
        return cls(Frame.of(model), nodes, outputs, leaves, roles, types, stale=stale)

    def pruned(self) -> Self:
        """Without what no output depends on."""
        nodes, needed = backward_slice(self.nodes, self.outputs)
        leaves = {name: value for name, value in self.leaves.items() if name in needed}
        return replace(self, nodes=tuple(nodes), leaves=leaves)

    def with_leaves(self, changed: Mapping[str, Value], role: Role | None = None) -> Self:
        roles = {**self.roles, **dict.fromkeys(changed, role)} if role else self.roles
        return replace(self, leaves={**self.leaves, **changed}, roles=roles)

    def with_node(self, index: int, node: NodeProto) -> Self:
        return replace(self, nodes=(*self.nodes[:index], node, *self.nodes[index + 1 :]))

    @property
    def feeds(self) -> dict[str, Value]:
        return {name: x for name, x in self.leaves.items() if self.roles[name] == "input"}

    @property
    def empty_constants(self) -> dict[str, Array]:
        stored = {name: x for name, x in self.leaves.items() if self.roles[name] != "input"}
        return {name: x for name, x in stored.items() if isinstance(x, np.ndarray) and not x.size}

    def operands(self, node: NodeProto) -> Iterable[tuple[str, defs.OpSchema.FormalParameter]]:
        """Each input of a node beside its schema's parameter. A variadic one counts once."""
        return zip(node.input, getattr(self.frame.schema(node), "inputs", ()), strict=False)

    def as_model(self) -> ModelProto:
        """Its outputs have no types until `declare_outputs` gives them."""
        literals = [
            helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value))
            for name, value in self.leaves.items()
            if self.roles[name] == "constant"
        ]
        needed = backward_slice(self.nodes, self.outputs)[1]
        model = self.frame.model_of([*literals, *self.nodes], sorted(needed))
        for name, value in self.leaves.items():
            role = self.roles[name]
            if role in ("initializer", "default"):
                model.graph.initializer.append(numpy_helper.from_array(value, name))
            elif role == "input" and name in self.stale:
                default = _fitted(self.stale[name], value)
                model.graph.initializer.append(numpy_helper.from_array(default, name))
            if role in ("input", "default") or (role == "initializer" and model.ir_version < 4):
                model.graph.input.add(name=name, type=self._input_type(name, value))
        for name in self.outputs:
            model.graph.output.add(name=name)
        return model

    def declare_outputs(self, model: ModelProto, values: Iterable[Value]) -> ModelProto:
        """`values` are what the model gives, in order."""
        for output, value in zip(model.graph.output, values, strict=True):
            output.type.CopyFrom(self._type(output.name, value, self.sized))
        return model

    def _input_type(self, name: str, value: Value) -> TypeProto:
        declared = self._type(name, value, True)
        if self.symbolic and name in self.types:
            dims = (t.tensor_type.shape.dim for t in (declared, self.types[name]))
            for now, before in zip(*dims, strict=False):
                if not before.HasField("dim_value"):
                    now.CopyFrom(before)
        return declared

    def _type(self, name: str, value: Value, sizes: bool) -> TypeProto:
        known = self.types.get(name)
        # An optional looks like what it holds, and an empty sequence shows no type.
        if known is not None and not known.HasField("tensor_type"):
            return known
        if (shown := type_of(value, sizes=sizes)) is None:
            raise ModelError(f"the type of {name!r} is unknown")
        return shown


def _fitted(old: Value, new: Value) -> Array:
    """An input's default, of the shape and type that its feed has now."""
    assert isinstance(old, np.ndarray) and isinstance(new, np.ndarray)
    return np.resize(old, new.shape) if old.size and old.dtype == new.dtype else new


def take_constants(
    graph: GraphProto,
) -> tuple[tuple[NodeProto, ...], dict[str, Value], dict[str, Role]]:
    """The nodes that compute, and the values of initializers and tensor Constants."""
    leaves: dict[str, Value] = {t.name: decode_tensor(t, None) for t in graph.initializer}
    roles: dict[str, Role] = dict.fromkeys(leaves, "initializer")
    nodes = []
    for node in graph.node:
        if (value := _constant_value(node)) is None:
            nodes.append(node)
        else:
            leaves[node.output[0]], roles[node.output[0]] = value, "constant"
    return tuple(nodes), leaves, roles


def _constant_value(node: NodeProto) -> Value:
    if node.op_type != "Constant" or canonical_domain(node.domain) or len(node.attribute) != 1:
        return None
    (attribute,) = node.attribute
    if attribute.name == "value":
        return decode_tensor(attribute.t, None)
    for prefix, dtype in (("value_int", np.int64), ("value_float", np.float32)):
        if attribute.name.startswith(prefix):
            return np.array(helper.get_attribute_value(attribute), dtype)
    return None
