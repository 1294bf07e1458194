"""refonnx behind the interface of `onnxruntime.InferenceSession`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from onnx.shape_inference import InferenceError, infer_shapes

from refonnx.backends.supplied import adapter_feeds, supplied_initializers, unwrapped
from refonnx.compat.wrapping import SessionWithWeights
from refonnx.errors import ExecutionError
from refonnx.runtime.feeds import unknown_name
from refonnx.runtime.load import ModelSource, load_model
from refonnx.runtime.session import graph_of
from refonnx.values.dtypes import Value
from refonnx.values.types import ValueInfo, decode_value_info


@dataclass(frozen=True, slots=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True, slots=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def _node_arg(info: ValueInfo) -> NodeArg:
    held = info.declared.item if info.declared.kind == "optional" else info.declared
    shape = (held and held.shape) or ()
    return NodeArg(info.name, info.type, [None if dim == -1 else dim for dim in shape])


class InferenceSession:
    """Options that supply tensors are honoured. Providers and the rest cannot change the answer."""

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **kwargs: Any,
    ) -> None:
        self._model, external = load_model(path_or_bytes)
        replaced = supplied_initializers(self._model, sess_options)
        source = self._model if external is None else path_or_bytes
        self._session = SessionWithWeights(source, replaced)
        self._options = sess_options

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Value]:
        known = [info.name for info in self._session.outputs]
        for name in output_names or ():
            if name not in known:
                raise unknown_name("output", name, known)
        omitted = (info.name for info in self._session.inputs if info.declared.kind == "optional")
        given = {name: unwrapped(value) for name, value in input_feed.items()}
        if getattr(run_options, "terminate", False):
            raise ExecutionError("the run options ask for the run to be terminated")
        unfed = [info for info in graph_of(self._session).inputs if info.name not in given]
        feeds = dict.fromkeys(omitted) | adapter_feeds(unfed, run_options) | given
        return list(self._session.run(feeds, output_names or None))

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self._session.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self._inferred_outputs]

    @cached_property
    def _inferred_outputs(self) -> list[ValueInfo]:
        """onnxruntime fills in what shape inference knows, and leaves the rest None."""
        try:
            inferred = map(decode_value_info, infer_shapes(self._model).graph.output)
        except (InferenceError, ValueError):
            return self._session.outputs
        return [_without_invented_names(info) for info in inferred]

    def get_overridable_initializers(self) -> list[NodeArg]:
        graph = graph_of(self._session)
        overridable = [info for info in graph.inputs if info.name in graph.constants]
        return [_node_arg(info) for info in overridable if self._model.ir_version >= 4]

    def get_modelmeta(self) -> ModelMetadata:
        model = self._model
        return ModelMetadata(
            producer_name=model.producer_name,
            graph_name=model.graph.name,
            graph_description=model.graph.doc_string,
            domain=model.domain,
            description=model.doc_string,
            version=model.model_version if model.HasField("model_version") else 2**63 - 1,
            custom_metadata_map={entry.key: entry.value for entry in model.metadata_props},
        )

    def get_providers(self) -> list[str]:
        return ["CPUExecutionProvider"]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {provider: {} for provider in self.get_providers()}

    def get_session_options(self) -> Any:
        return self._options

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """Accepted and ignored."""

    def disable_fallback(self) -> None:
        """Accepted and ignored."""

    def enable_fallback(self) -> None:
        """Accepted and ignored."""


def _without_invented_names(info: ValueInfo) -> ValueInfo:
    if info.shape is None:
        return info
    shape = tuple(None if str(dim).startswith("unk__") else dim for dim in info.shape)
    return ValueInfo(info.name, replace(info.declared, shape=shape))
