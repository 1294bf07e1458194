"""refonnx behind the interface of `onnx.reference.ReferenceEvaluator`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    TypeProto,
    helper,
    numpy_helper,
)

from refonnx.compat.wrapping import PartSession, graph_around, model_around, newest_opsets
from refonnx.errors import FeedError, UnsupportedError
from refonnx.graph.edit import instantiate
from refonnx.runtime.load import ModelSource, load_model
from refonnx.runtime.session import Session, graph_of
from refonnx.runtime.validate import decode_opsets
from refonnx.values.dtypes import Value


class ReferenceEvaluator:
    """Runs a model, a graph, a function or one node.

    opsets: for a graph or a node; by default the newest.
    functions: that its nodes may call, as protos or as evaluators of them.
    """

    def __init__(
        self,
        proto: ModelSource | GraphProto | FunctionProto | NodeProto,
        opsets: Mapping[str, int] | None = None,
        functions: Sequence["FunctionProto | ReferenceEvaluator"] | None = None,
        verbose: int = 0,
        new_ops: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if new_ops:
            raise UnsupportedError("new_ops is not offered: register operators with @refonnx.op")
        self._functions = [f for given in functions or () for f in _function_protos(given)]
        self._function = proto if isinstance(proto, FunctionProto) else None
        self._session: Session | None = None
        self.input_types: list[TypeProto] | None = None
        self.output_types: list[TypeProto] | None = None
        if isinstance(proto, FunctionProto | NodeProto):
            self.input_names, self.output_names = list(proto.input), list(proto.output)
        if isinstance(proto, FunctionProto):
            # Its session waits for the first run, which brings the attributes.
            self.opsets = decode_opsets(proto.opset_import) | dict(opsets or {})
            return
        if isinstance(proto, NodeProto | GraphProto):
            graph = graph_around(proto) if isinstance(proto, NodeProto) else proto
            self.opsets = dict(opsets or newest_opsets(graph.node))
            self._session = PartSession(model_around(graph, self.opsets, self._functions))
        elif opsets is not None or functions is not None:
            raise ValueError("opsets and functions must be None for a model, which has its own")
        else:
            model, external = load_model(proto)
            graph, self.opsets = model.graph, decode_opsets(model.opset_import)
            self._session = Session(model if external is None else proto)
        if not isinstance(proto, NodeProto):
            self.input_names = [value.name for value in graph.input]
            self.output_names = [value.name for value in graph.output]
            self.input_types = [value.type for value in graph.input]
            self.output_types = [value.type for value in graph.output]

    def run(
        self,
        output_names: Sequence[str] | None,
        feed_inputs: Mapping[str, Any],
        attributes: Mapping[str, Any] | None = None,
        intermediate: bool = False,
        **kwargs: Any,
    ) -> list[Value] | dict[str, Value]:
        """The named values, or the outputs; with `intermediate`, a dict of every value."""
        session = self._session or self._function_session(attributes or {})
        graph = graph_of(session)
        inputs = {info.name for info in graph.inputs}
        # Constant folders pass all the values that they know, so spare ones are no error.
        for name in feed_inputs.keys() - inputs - {""}:
            if name in graph.constants:
                raise FeedError(f"{name!r} is an initializer and no input, so it takes no feed")
        feeds = {name: value for name, value in feed_inputs.items() if name in inputs}
        if intermediate:
            return {"": None, **dict(session.run(feeds, list(filter(None, graph.types))).items())}
        if output_names is None and "" not in self.output_names:
            return list(session.run(feeds))
        names = self.output_names if output_names is None else output_names
        values = dict(session.run(feeds, list(filter(None, names))).items())
        return [values.get(name) for name in names]

    def _function_session(self, attributes: Mapping[str, Any]) -> Session:
        assert self._function is not None
        given = [_attribute(name, value) for name, value in attributes.items()]
        graph = instantiate(self._function, given)
        return PartSession(model_around(graph, self.opsets, self._functions))


def _function_protos(given: FunctionProto | ReferenceEvaluator) -> list[FunctionProto]:
    if isinstance(given, FunctionProto):
        return [given]
    if not isinstance(given, ReferenceEvaluator) or given._function is None:
        raise TypeError("each of functions must be a FunctionProto, or an evaluator of one")
    return [given._function, *given._functions]


def _attribute(name: str, value: Any) -> AttributeProto:
    if isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    return helper.make_attribute(name, value.item() if isinstance(value, np.generic) else value)
