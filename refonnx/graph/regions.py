"""A part of a model as a model of its own, with known values at its edges."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
from onnx import ModelProto, NodeProto, TypeProto, numpy_helper

from refonnx.graph.build import inferred_types, tensor_info, type_of
from refonnx.graph.frame import Frame
from refonnx.graph.walk import backward_slice, foldable, makers_of, reads, stored_nodes
from refonnx.values.dtypes import Value


class Extractor:
    """Cuts regions out of one model. It indexes the model once, and copies only what is cut."""

    def __init__(self, model: ModelProto, fed_names: Iterable[str]) -> None:
        self._model, self._frame, graph, fed = model, Frame.of(model), model.graph, set(fed_names)
        self._nodes = nodes = graph.node[:]
        self._inputs = {x.name: x.type for x in graph.input if x.type.WhichOneof("value")}
        self._declared = {x.name: x for x in (*graph.value_info, *graph.output)}
        self._initializers = {t.name: t for t in graph.initializer if t.name not in fed}
        self._stored = self._initializers.keys() | (self._frame.sparse.keys() - fed)
        self._readers = Counter(name for node in nodes for name in reads(node))
        self._readers.update(output.name for output in graph.output)
        makers = {name: at for name, at in makers_of(nodes).items() if name not in fed}
        constant = foldable(nodes, self._stored, self._frame.functions, shapes=False)
        self._computed = {name: at for name, at in makers.items() if name in constant}
        self._literal = {name: at for name, at in makers.items() if nodes[at].op_type == "Constant"}
        self._of_shapes = foldable(nodes, self._stored, self._frame.functions, shapes=True) - fed

    def region(
        self,
        nodes: Sequence[NodeProto],
        values: Mapping[str, Value],
        *,
        outputs: Iterable[str] | None = None,
        fold_small: bool = False,
        fold: Container[str] = (),
    ) -> tuple[ModelProto, dict[str, Value]] | None:
        """`nodes` as a model with feeds, or None if the type of a value at its edge is unknown.

        By default a value that is read only inside is no output, so that fusions still fire.
        Constants stay constant, since importers treat them differently. Several nodes also bring
        those that compute their constants, and get what follows from shapes as initializers. One
        node brings only Constant nodes, so that nothing else can be to blame.

        The tensors in `fold` become initializers. With `fold_small`, so do the operands that may
        be shapes, axes or bounds, for backends that need them to be constant.
        """
        several, made = len(nodes) > 1, makers_of(nodes)
        read = Counter(name for node in nodes for name in reads(node) if name)
        if outputs is None:
            outputs = [name for name in made if not 0 < read[name] == self._readers[name]]
        edge = [name for name in read if name not in made]
        constants = self._computed if several else self._literal
        brought, needed = backward_slice(self._nodes, edge, constants)
        early = makers_of(brought)
        given = [name for name in dict.fromkeys([*edge, *sorted(needed)]) if name not in early]
        model = self._frame.model_of(
            [*brought, *(node for node in nodes if early.keys().isdisjoint(node.output))],
            filter(self._stored.__contains__, given),
        )
        graph, feeds = model.graph, {}
        data = {next(filter(None, node.input), "") for node in nodes}
        for name in given:
            if name in self._initializers:
                graph.initializer.append(self._initializers[name])
            elif name not in self._stored:
                x = values[name]
                if (declared := self._type(name, x, sizes=True)) is None:
                    return None
                known = name in fold or (several and name in self._of_shapes)
                steers = fold_small and _may_steer(x, is_first=name in data)
                if declared.HasField("tensor_type") and (known or steers):
                    graph.initializer.append(numpy_helper.from_array(x, name))
                else:
                    graph.input.add(name=name, type=declared)
                    feeds[name] = x
        outputs = dict.fromkeys(outputs)
        for name in outputs:
            if (declared := self._type(name, values[name], sizes=False)) is None:
                return None
            graph.output.add(name=name, type=declared)
        if model.ir_version < 4:  # An initializer was an input too.
            graph.input.extend(map(tensor_info, graph.initializer))
        # ONNX cannot infer every type, so what the model says of hidden values still counts.
        hidden = (name for name in early | made if several and name not in outputs)
        graph.value_info.extend(self._declared[name] for name in hidden if name in self._declared)
        return model, feeds

    def _type(self, name: str, value: Value, *, sizes: bool) -> TypeProto | None:
        if name in self._inputs:
            return self._inputs[name]
        shown = type_of(value, sizes=sizes)
        # An optional looks like what it holds, and an empty sequence shows no type.
        if shown is None or self._has_optionals:
            known = self._inferred.get(name)
            if shown is None or (known is not None and known.HasField("optional_type")):
                return known
        return shown

    @cached_property
    def _has_optionals(self) -> bool:
        declared = any(x.HasField("optional_type") for x in self._inputs.values())
        return declared or any(node.op_type == "Optional" for node in stored_nodes(self._model))

    @cached_property
    def _inferred(self) -> dict[str, TypeProto]:
        return inferred_types(self._model)


def _may_steer(x: Value, *, is_first: bool) -> bool:
    small = isinstance(x, np.ndarray) and x.ndim <= 1 and x.size <= 16
    return small and (not is_first or x.dtype.kind == "i")
