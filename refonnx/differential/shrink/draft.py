"""A model and its feeds in a form that is easy to edit, and the way back to a valid model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TypeProto, defs, helper, numpy_helper
from onnx.shape_inference import InferenceError, infer_shapes

from refonnx.differential.submodels import type_of
from refonnx.errors import ModelError
from refonnx.ops.core.registry import canonical_domain
from refonnx.runtime.functions import all_nodes, callee, index_functions
from refonnx.runtime.order import in_order, reads, subgraphs
from refonnx.values.dtypes import Value
from refonnx.values.tensors import decode_tensor

# How a value that no node computes gets into the model. Importers treat each differently.
# A "default" is an initializer that is also an input, and is not fed.
Role: TypeAlias = Literal["input", "initializer", "default", "constant"]


@dataclass(frozen=True, slots=True)
class Draft:
    frame: ModelProto  # gives the versions, the functions and any sparse initializers
    nodes: tuple[NodeProto, ...]
    outputs: tuple[str, ...]
    leaves: Mapping[str, Value]
    roles: Mapping[str, Role]
    types: Mapping[str, TypeProto] = field(default_factory=dict)  # as declared or inferred
    symbolic: bool = False  # whether inputs keep their named dimensions
    sized: bool = False  # whether outputs declare their lengths

    @classmethod
    def of(cls, model: ModelProto, feeds: Mapping[str, Value]) -> Self:
        graph, inputs = model.graph, {value.name for value in model.graph.input}
        nodes, leaves, roles = take_constants(graph)
        roles |= {name: "default" for name in leaves if name in inputs}
        leaves |= feeds
        roles |= dict.fromkeys(feeds, "input")
        given = {"", *leaves, *(sparse.values.name for sparse in graph.sparse_initializer)}
        outputs = tuple(dict.fromkeys(value.name for value in graph.output))
        return cls(model, tuple(in_order(nodes, given)), outputs, leaves, roles, _types(model))

    def pruned(self) -> Self:
        """Without what no output depends on."""
        nodes, needed = live_nodes(self.nodes, self.outputs)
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

    def schema(self, node: NodeProto) -> Any:
        """The node's schema, if onnx has one."""
        domain = canonical_domain(node.domain)
        for opset in self.frame.opset_import:
            if canonical_domain(opset.domain) == domain:
                try:
                    return defs.get_schema(node.op_type, opset.version, domain)
                except defs.SchemaError:
                    break
        return None

    def as_model(self) -> ModelProto:
        """Its outputs have no types until `declare_outputs` gives them."""
        model = ModelProto(ir_version=self.frame.ir_version)
        graph = model.graph
        graph.name = self.frame.graph.name or "graph"
        for name, value in self.leaves.items():
            role = self.roles[name]
            if role == "constant":
                tensor = numpy_helper.from_array(value)
                graph.node.append(helper.make_node("Constant", [], [name], value=tensor))
                continue
            if role != "input":
                graph.initializer.append(numpy_helper.from_array(value, name))
            if role != "initializer" or model.ir_version < 4:
                graph.input.add(name=name, type=self._input_type(name, value))
        graph.node.extend(self.nodes)
        for name in self.outputs:
            graph.output.add(name=name)
        needed = live_nodes(self.nodes, self.outputs)[1]
        sparse = self.frame.graph.sparse_initializer
        graph.sparse_initializer.extend(t for t in sparse if t.values.name in needed)
        _import_what_is_used(model, self.frame)
        return model

    def declare_outputs(self, model: ModelProto, values: Mapping[str, Value]) -> None:
        for output in model.graph.output:
            output.type.CopyFrom(self._type(output.name, values[output.name], self.sized))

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


def take_constants(graph: GraphProto) -> tuple[list[NodeProto], dict[str, Value], dict[str, Role]]:
    """The nodes that compute, and the values of initializers and tensor Constants."""
    leaves: dict[str, Value] = {t.name: decode_tensor(t, None) for t in graph.initializer}
    roles: dict[str, Role] = dict.fromkeys(leaves, "initializer")
    nodes = []
    for node in graph.node:
        if (value := _constant_value(node)) is None:
            nodes.append(node)
        else:
            leaves[node.output[0]], roles[node.output[0]] = value, "constant"
    return nodes, leaves, roles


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


def live_nodes(
    nodes: Iterable[NodeProto], outputs: Iterable[str]
) -> tuple[list[NodeProto], set[str]]:
    """The nodes that the outputs depend on, and the names that are needed."""
    needed, live = set(outputs), []
    for node in reversed(list(nodes)):
        if needed.intersection(node.output):
            live.append(node)
            needed.update(filter(None, reads(node)))
    return live[::-1], needed


def copy_of(node: NodeProto) -> NodeProto:
    copy = NodeProto()
    copy.CopyFrom(node)
    return copy


def _types(model: ModelProto) -> dict[str, TypeProto]:
    try:
        main = infer_shapes(model).graph
    except (InferenceError, ValueError):
        main = model.graph
    graphs = [*(graph for node in all_nodes(main.node) for graph in subgraphs(node)), main]
    values = (value for g in graphs for value in (*g.value_info, *g.output, *g.input))
    return {value.name: value.type for value in values if value.type.WhichOneof("value")}


def _import_what_is_used(model: ModelProto, frame: ModelProto) -> None:
    functions, waiting, domains = index_functions(frame.functions), [model.graph.node], {""}
    unused = set(functions)
    while waiting:
        for node in all_nodes(waiting.pop()):
            domains.add(canonical_domain(node.domain))
            if (key := callee(node)) in unused:
                unused.remove(key)
                waiting.append(functions[key].node)
    model.functions.extend(function for key, function in functions.items() if key not in unused)
    # A function's body may use a domain that only the function imports.
    for opset in (*frame.opset_import, *(o for f in frame.functions for o in f.opset_import)):
        if (domain := canonical_domain(opset.domain)) in domains:
            domains.remove(domain)
            model.opset_import.append(opset)
