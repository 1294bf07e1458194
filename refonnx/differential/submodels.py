"""Models made from other models: whole and self-contained, or one node on known values."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper
from onnx.shape_inference import InferenceError, infer_shapes

from refonnx.errors import LimitError
from refonnx.runtime.load import ModelSource, load_model
from refonnx.runtime.order import reads
from refonnx.values.dtypes import Value, code_of
from refonnx.values.tensors import decode_tensor

PROTOBUF_LIMIT = 2**31 - 1


def self_contained(source: ModelSource) -> ModelProto:
    """Our own copy of a model, with its external data inside, as a backend is given it."""
    loaded, external = load_model(source)
    model = ModelProto()
    model.CopyFrom(loaded)
    if external is None:
        return model
    stored = [*_tensors(model.graph), *(t for f in model.functions for t in _held_by(f.node))]
    size = 0
    for tensor in (tensor for tensor in stored if tensor.data_location == TensorProto.EXTERNAL):
        array = decode_tensor(tensor, external)
        if (size := size + array.nbytes) > PROTOBUF_LIMIT:
            raise LimitError("a backend is given one ModelProto, which cannot hold over 2 GB")
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    return model


def _tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _held_by(graph.node)


def _held_by(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        yield from (attribute.t, *attribute.tensors)
        if attribute.HasField("g"):
            yield from _tensors(attribute.g)


def type_of(value: Value, *, sizes: bool = True) -> TypeProto | None:
    """The type that a value shows, if it shows one. Without `sizes`, only a tensor's rank."""
    if isinstance(value, np.ndarray):
        shape = value.shape if sizes else [None] * value.ndim
        return helper.make_tensor_type_proto(code_of(value.dtype), shape)
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        item = helper.make_tensor_type_proto(code_of(value[0].dtype), None)
        return helper.make_sequence_type_proto(item)
    return None


class Cutter:
    """Cuts single nodes out of one model."""

    def __init__(self, model: ModelProto, fed: Iterable[str]) -> None:
        self._model, graph = model, model.graph
        self._inputs = {value.name: value.type for value in graph.input}
        self._initializers = {t.name: t for t in graph.initializer}
        for name in fed:
            self._initializers.pop(name, None)
        constants = (node for node in graph.node if node.op_type == "Constant")
        self._constants = {node.output[0]: node for node in constants}

    @cached_property
    def _inferred(self) -> dict[str, TypeProto]:
        try:
            graph = infer_shapes(self._model).graph
        except (InferenceError, ValueError):
            graph = self._model.graph
        values = (*graph.value_info, *graph.output)
        return {value.name: value.type for value in values if value.type.WhichOneof("value")}

    def _type(self, name: str, value: Value, node: NodeProto, *, sizes: bool) -> TypeProto | None:
        if name in self._inputs and self._inputs[name].WhichOneof("value"):
            return self._inputs[name]
        shown = type_of(value, sizes=sizes)
        # An optional looks like what it holds.
        if shown is None or node.op_type.startswith("Optional"):
            return self._inferred.get(name, shown)
        return shown

    def alone(
        self, node: NodeProto, values: Mapping[str, Value], *, fold_small: bool = False
    ) -> tuple[ModelProto, dict[str, Value]] | None:
        """`node` as a model of its own, with feeds, or None if a value's type is unknown.

        Constants stay constant, since importers treat them differently. With `fold_small`, so do
        the operands that may be shapes, axes or bounds, for backends that need them to be.
        """
        source = self._model
        model = ModelProto(
            ir_version=source.ir_version,
            opset_import=source.opset_import,
            functions=source.functions,
        )
        graph, feeds = model.graph, {}
        graph.name = source.graph.name or "node"
        for position, name in enumerate(dict.fromkeys(filter(None, reads(node)))):
            value = values[name]
            small = isinstance(value, np.ndarray) and value.ndim <= 1 and value.size <= 16
            if name in self._constants:
                graph.node.append(self._constants[name])
                continue
            if name in self._initializers:
                graph.initializer.append(self._initializers[name])
            elif fold_small and small and (position or value.dtype.kind == "i"):
                graph.initializer.append(numpy_helper.from_array(value, name))
            else:
                feeds[name] = value
            # Before IR version 4, an initializer is an input too.
            if name in feeds or source.ir_version < 4:
                if (declared := self._type(name, value, node, sizes=True)) is None:
                    return None
                graph.input.add(name=name, type=declared)
        graph.node.append(node)
        for name in filter(None, node.output):
            if (declared := self._type(name, values[name], node, sizes=False)) is None:
                return None
            graph.output.add(name=name, type=declared)
        return model, feeds
