"""refonnx behind the interface of `onnx.reference.ReferenceEvaluator`."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TypeProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)
from onnx.model_container import ModelContainer

from refonnx.compat import watching
from refonnx.compat.new_ops import OwnError, registry_of
from refonnx.compat.wrapping import LenientSession, graph_around, model_around, newest_opsets
from refonnx.errors import LimitError, ModelError, RefOnnxError, UnsupportedError
from refonnx.graph.edit import instantiate
from refonnx.runtime.execute import Event
from refonnx.runtime.load import ModelSource, load_model
from refonnx.runtime.session import Session, graph_of, run_with_hook
from refonnx.runtime.validate import decode_opsets
from refonnx.values.convert import to_tensor
from refonnx.values.dtypes import STRING, Array, Value
from refonnx.values.types import ValueType, decode_type

_MODELS = ModelProto, ModelContainer, bytes, bytearray, memoryview, str, os.PathLike


class ReferenceEvaluator:
    """Runs a model, a graph, a function or one node, whatever types and shapes they declare.

    opsets: for a graph or a node; by default the newest.
    functions: that its nodes may call, as protos or as evaluators of them.
    verbose: from 2 it prints each node, from 3 each value's range, and from 4 its first elements.
    new_ops: classes derived from `OpRun`, each of which implements the operator of its name.
    check_shape_annotations: hold the main graph's values to their declarations after all.
    """

    has_linked_attribute = False  # `OpRun` asks this of a subgraph. Ours come resolved.

    def __init__(
        self,
        proto: ModelSource | ModelContainer | GraphProto | FunctionProto | NodeProto,
        opsets: Mapping[str, int] | None = None,
        functions: Sequence["FunctionProto | ReferenceEvaluator"] | None = None,
        verbose: int = 0,
        new_ops: Sequence[Any] | None = None,
        check_shape_annotations: bool = False,
        **kwargs: Any,
    ) -> None:
        self.verbose, self._checks = verbose, check_shape_annotations
        self._new_ops = list(new_ops or ())
        self._functions = [f for given in functions or () for f in _function_protos(given)]
        self._function = proto if isinstance(proto, FunctionProto) else None
        self._session: Session | None = None
        self._declared: list[ValueInfoProto] = []
        self.input_types: list[TypeProto] | None = None
        self.output_types: list[TypeProto] | None = None
        if isinstance(proto, FunctionProto | NodeProto):
            self.input_names, self.output_names = list(proto.input), list(proto.output)
        if isinstance(proto, FunctionProto):
            # Its session waits for the first run, which brings the attributes.
            self.opsets = decode_opsets(proto.opset_import) | dict(opsets or {})
            self._declared = list(proto.value_info)
            return
        weights: dict[str, Array] = {}
        if isinstance(proto, NodeProto | GraphProto):
            graph = graph_around(proto) if isinstance(proto, NodeProto) else proto
            self.opsets = dict(opsets or newest_opsets(graph.node))
            source: ModelSource = model_around(graph, self.opsets, self._functions)
        elif not isinstance(proto, _MODELS):
            raise TypeError(f"a {type(proto).__name__} cannot be evaluated")
        elif opsets is not None or functions is not None:
            raise ValueError("opsets and functions must be None for a model, which has its own")
        else:
            if isinstance(proto, ModelContainer):
                weights, proto = _contained(proto), proto.model_proto
            model, external = load_model(proto)
            graph, self.opsets = model.graph, decode_opsets(model.opset_import)
            source = model if external is None else proto
        self._session = self._load(source, weights)
        if not isinstance(proto, NodeProto):
            self._declared = [*graph.input, *graph.value_info, *graph.output]
            self.input_names = [value.name for value in graph.input]
            self.output_names = [value.name for value in graph.output]
            self.input_types = [value.type for value in graph.input]
            self.output_types = [value.type for value in graph.output]

    def __str__(self) -> str:
        inputs, outputs = ", ".join(self.input_names), ", ".join(self.output_names)
        return f"{type(self).__name__}({inputs}) -> {outputs}"

    def _load(self, source: ModelSource, weights: Mapping[str, Array]) -> Session:
        registry = registry_of(self._new_ops, self.opsets, ReferenceEvaluator)
        with _familiar_errors():
            return LenientSession(source, weights, registry=registry)

    def run(
        self,
        output_names: Sequence[str] | None,
        feed_inputs: Mapping[str, Any],
        attributes: Mapping[str, Any] | None = None,
        intermediate: bool = False,
        check_shape_annotations: bool | None = None,
        **kwargs: Any,
    ) -> list[Value] | dict[str, Value]:
        """The named values, or the outputs; with `intermediate`, a dict of every value."""
        session = self._session or self._function_session(attributes or {})
        graph = graph_of(session)
        checks = self._checks if check_shape_annotations is None else check_shape_annotations
        names = self.output_names if output_names is None else output_names
        wanted = list(
            filter(None, graph.types if intermediate or checks or self.verbose else names)
        )
        # Constant folders pass all the values that they know, so spare ones are no error.
        inputs, hook = {info.name for info in graph.inputs}, None
        with _familiar_errors():
            feeds = {key: self._typed(key, x) for key, x in feed_inputs.items() if key in inputs}
            if checks:
                watching.check_declarations(self._declared, graph.constants | feeds)
            if self.verbose > 1:
                for mark, given in (("C", graph.constants), ("I", feeds)):
                    for name in filter(None, given):
                        watching.print_value(mark, name, given[name], self.verbose)
                hook = partial(self._print, {id(step) for step in graph.steps})
            try:
                values = dict(run_with_hook(session, feeds, wanted, hook).items())
            except ModelError:  # An operator may refuse a type that is only the feed's.
                declared = {key: self._as_declared(key, x) for key, x in feeds.items()}
                if all(declared[key] is x for key, x in feeds.items()):
                    raise
                values = dict(run_with_hook(session, declared, wanted, hook).items())
            if checks:
                watching.check_declarations(self._declared, values)
        return {"": None, **values} if intermediate else [values.get(name) for name in names]

    def _typed(self, name: str, feed: Any) -> Any:
        """An array has a type of its own. Python's values take the declared one."""
        if isinstance(feed, np.ndarray | np.generic | None):
            return feed
        declared = self._input_type(name)
        is_sequence = isinstance(feed, list) and feed and isinstance(feed[0], np.ndarray)
        if declared.kind != "tensor" or is_sequence or isinstance(feed, Mapping):
            return feed
        return to_tensor(feed, declared.dtype, f"feed {name!r}")

    def _as_declared(self, name: str, feed: Any) -> Any:
        """The feed in its declared type, if that changes no number."""
        dtype = self._input_type(name).dtype
        is_numbers = isinstance(feed, np.ndarray) and feed.dtype.kind in "iuf"
        if not is_numbers or dtype is None or dtype in (feed.dtype, STRING):
            return feed
        with np.errstate(all="ignore"):
            converted = feed.astype(dtype)
            return converted if np.array_equal(converted.astype(feed.dtype), feed) else feed

    def _input_type(self, name: str) -> ValueType:
        types = dict(zip(self.input_names, self.input_types or (), strict=False))
        return decode_type(types.get(name, TypeProto()))

    def _print(self, main_steps: set[int], event: Event) -> None:
        if id(event.step) in main_steps:
            watching.print_node(event.step.node, self.verbose)
            for name, value in zip(event.step.outputs, event.outputs, strict=False):
                if name:
                    watching.print_value("", name, value, self.verbose)

    def _function_session(self, attributes: Mapping[str, Any]) -> Session:
        assert self._function is not None
        given = [_attribute(name, value) for name, value in attributes.items()]
        graph = instantiate(self._function, given)
        return self._load(model_around(graph, self.opsets, self._functions), {})


@contextmanager
def _familiar_errors() -> Iterator[None]:
    """Our errors, as instances too of the classes that the original raises."""
    try:
        yield
    except OwnError as error:
        cause: BaseException = error
        while isinstance(cause, OwnError) and cause.__cause__:
            cause = cause.__cause__
        raise cause from cause.__cause__
    except RefOnnxError as error:
        if isinstance(error, LimitError | RuntimeError):
            raise
        # A caller who catches the original's class for this has loaded its module.
        checker = sys.modules.get("onnx.reference.shape_annotation_checker")
        bases: tuple[type, ...] = (RuntimeError, TypeError, ValueError)  # Its operators differ.
        if isinstance(error, UnsupportedError):
            bases = (NotImplementedError,)
        elif checker and isinstance(error, watching.DeclarationError):
            bases = (checker.ShapeAnnotationError,)
        kind: Any = type(error)
        raise _derived(kind, bases)(*error.args) from error.__cause__


@cache
def _derived(kind: type[RefOnnxError], bases: tuple[type, ...]) -> type[RefOnnxError]:
    members = {"__module__": kind.__module__, "__reduce__": lambda self: (kind, self.args)}
    return type(kind.__name__, (kind, *bases), members)


def _contained(container: ModelContainer) -> dict[str, Array]:
    """The initializers that it keeps beside its model."""
    return {
        tensor.name: container[entry.value]
        for tensor in container.model_proto.graph.initializer
        for entry in tensor.external_data
        if entry.key == "location" and container.is_in_memory_external_initializer(entry.value)
    }


def _function_protos(given: FunctionProto | ReferenceEvaluator) -> list[FunctionProto]:
    if isinstance(given, FunctionProto):
        return [given]
    if not isinstance(given, ReferenceEvaluator) or given._function is None:
        raise TypeError("each of functions must be a FunctionProto, or an evaluator of one")
    return [given._function, *given._functions]


def _attribute(name: str, value: Any) -> AttributeProto:
    if isinstance(value, AttributeProto):
        return value
    if isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    return helper.make_attribute(name, value.item() if isinstance(value, np.generic) else value)
