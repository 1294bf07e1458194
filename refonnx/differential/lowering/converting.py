"""Writing the mixed model. A value is cast only where a node of the other type reads it."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from refonnx.differential.lowering.forms import ANY_OPERAND, Form, narrowed_constant
from refonnx.differential.lowering.preparing import Names, is_control_flow, value_names
from refonnx.graph.edit import copy_of
from refonnx.graph.order import in_order
from refonnx.graph.walk import (
    all_nodes,
    free_names,
    initializer_names,
    operator_of,
    reads,
    subgraphs,
)
from refonnx.values.attributes import decode_attribute
from refonnx.values.dtypes import FLOAT32, Array, DType, code_of
from refonnx.values.tensors import decode_tensor


def converted_model(model: ModelProto, forms: Mapping[str, Form], dtype: DType) -> ModelProto:
    """The nodes in `forms` compute in `dtype`. Each graph's inputs and outputs keep their types."""
    mixed = ModelProto()
    mixed.CopyFrom(model)
    names = Names([*value_names(model.graph), *(x.name for x in all_nodes(model.graph.node))])
    _Scope(mixed.graph, forms, dtype, names).convert()
    return mixed


class _Scope:
    """One graph, converted in place."""

    def __init__(
        self,
        graph: GraphProto,
        forms: Mapping[str, Form],
        dtype: DType,
        names: Names,
        outer: Self | None = None,
    ) -> None:
        self._graph, self._forms, self._dtype, self._names = graph, forms, dtype, names
        self._outer, self._nodes = outer, list[NodeProto]()
        inputs = {info.name for info in graph.input}
        self._own = inputs | initializer_names(graph) | {x for n in graph.node for x in n.output}
        self._outputs = {info.name for info in graph.output}
        self._constants: dict[str, TensorProto | NodeProto] = {
            **{tensor.name: tensor for tensor in graph.initializer if tensor.name not in inputs},
            **{node.output[0]: node for node in graph.node if operator_of(node) == "Constant"},
        }
        self._narrow: dict[str, str] = {}  # by the name that a value has in the first model
        self._wide: dict[str, str | None] = {}  # of those made narrow; None until one is needed

    def convert(self) -> None:
        graph = self._graph
        made = {name for node in graph.node for name in node.output}
        known = {"", *(self._own - made), *free_names(graph)}
        for node in in_order([*map(copy_of, graph.node)], known):
            self._add(node)
        for info in graph.output:  # A body may hand back a value from outside.
            info.name = self._as_wide(info.name)
        read = {name for node in self._nodes for name in reads(node)} | self._outputs
        unread = {x for x in self._constants if x in self._narrow and x not in read}
        del graph.node[:]
        graph.node.extend(node for node in self._nodes if unread.isdisjoint(node.output))
        for field in (graph.initializer, graph.value_info):
            for at in reversed(range(len(field))):
                if field[at].name in unread:
                    del field[at]
        for info in graph.value_info:
            if self._narrow.get(info.name) == info.name:
                info.type.tensor_type.elem_type = code_of(self._dtype)

    def _add(self, node: NodeProto) -> None:
        form = self._forms.get(node.name, Form((), ()))
        for body in subgraphs(node):
            forms = self._forms if is_control_flow(node) else {}
            type(self)(body, forms, self._dtype, self._names, self).convert()
        if operator_of(node) not in ANY_OPERAND:
            node.input[:] = [
                self._as_narrow(name) if at in form.operands else self._as_wide(name)
                for at, name in enumerate(node.input)
            ]
        if form.results and not form.operands:
            self._retype(node)
        self._nodes.append(node)
        for at in form.results:
            if (name := node.output[at]) in self._outputs:
                node.output[at] = self._narrow[name] = self._new_name(name, self._dtype)
                self._cast(node.output[at], name, FLOAT32)
            else:
                self._narrow[name], self._wide[name] = name, None

    def _retype(self, node: NodeProto) -> None:
        if node.op_type == "Cast":
            next(x for x in node.attribute if x.name == "to").i = code_of(self._dtype)
            return
        fill = decode_attribute(node.attribute[0]) if node.attribute else np.zeros(1, FLOAT32)
        del node.attribute[:]
        tensor = numpy_helper.from_array(narrowed_constant(fill, self._dtype))
        node.attribute.append(helper.make_attribute("value", tensor))

    def _as_narrow(self, name: str) -> str:
        if self._outer and name not in self._own:
            return self._outer._as_narrow(name)
        if name not in self._narrow:
            self._narrow[name] = new = self._new_name(name, self._dtype)
            if name in self._constants:
                value = narrowed_constant(_value_of(self._constants[name]), self._dtype)
                self._graph.initializer.append(numpy_helper.from_array(value, new))
            else:
                self._cast(name, new, self._dtype)
        return self._narrow[name]

    def _as_wide(self, name: str) -> str:
        if self._outer and name not in self._own:
            return self._outer._as_wide(name)
        if (wide := self._wide.get(name, name)) is None:
            self._cast(name, wide := self._new_name(name, FLOAT32), FLOAT32)
            self._wide[name] = wide
        return wide

    def _new_name(self, name: str, dtype: DType) -> str:
        return self._names.like(f"{name}_{dtype.name}")

    def _cast(self, source: str, target: str, dtype: DType) -> None:
        name = self._names.like(f"{target}_Cast")
        self._nodes.append(helper.make_node("Cast", [source], [target], name, to=code_of(dtype)))


def _value_of(constant: TensorProto | NodeProto) -> Array:
    if isinstance(constant, TensorProto):
        return decode_tensor(constant)
    value: Array | float | Sequence[float] = decode_attribute(constant.attribute[0])
    return np.asarray(value, FLOAT32)
