"""refonnx behind the interface of `onnx.backend`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto
from onnx.backend import base

from refonnx.compat.wrapping import PartSession, graph_around, model_around
from refonnx.errors import FeedError, RefOnnxError, UnsupportedError
from refonnx.runtime.outputs import Outputs
from refonnx.runtime.session import Session
from refonnx.values.dtypes import Value

_SESSION_OPTIONS = frozenset(Session.__init__.__kwdefaults__ or ())


def _by_name(inputs: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = [inputs] if isinstance(inputs, np.ndarray | np.generic) else list(inputs)
    if len(values) != len(names):
        raise FeedError(f"{len(values)} feeds were given for the inputs {list(names)}")
    return dict(zip(names, values, strict=True))


class NamedOutputs(Outputs):
    """As in the named tuple that other backends return, an output is an attribute too."""

    def __getattribute__(self, name: str) -> Any:
        if name in ("count", "index") and name in self._names:  # A field hides a tuple's method.
            return self[name]
        return super().__getattribute__(name)

    def __getattr__(self, name: str) -> Value:
        if name == "_names" or name not in self._names:
            raise AttributeError(f"there is no output or attribute {name!r}")
        return self[name]

    @property
    def _fields(self) -> tuple[str, ...]:
        return self._names

    def _asdict(self) -> dict[str, Value]:
        return dict(self.items())


class PreparedModel(base.BackendRep):
    def __init__(self, session: Session) -> None:
        self._session = session

    def run(self, inputs: Any, **kwargs: Any) -> Outputs:
        """`inputs` is a dict, a list in the model's order, or one array."""
        outputs = self._session.run(_by_name(inputs, [info.name for info in self._session.inputs]))
        return NamedOutputs(outputs.keys(), outputs)


class Backend(base.Backend):
    """Keyword arguments are the options of `refonnx.Session`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except RefOnnxError as error:
            # An invalid model is for `prepare` to refuse: a runner would skip it in silence.
            return not isinstance(error, UnsupportedError)
        return True

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        return cls._prepare(Session, model, device, kwargs)

    @classmethod
    def _prepare(
        cls, kind: type[Session], model: ModelProto, device: str, keywords: Mapping[str, Any]
    ) -> PreparedModel:
        if not cls.supports_device(device):
            raise UnsupportedError(f"refonnx runs on the CPU, not on {device!r}")
        # Test runners pass keywords of their own, such as tolerances, to every backend.
        options = {name: keywords[name] for name in _SESSION_OPTIONS & keywords.keys()}
        return PreparedModel(kind(model, **options))

    @classmethod
    def run_model(
        cls, model: ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> Outputs:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> Outputs:
        """Runs at the newest opset, or at `opset_version`."""
        opsets = {node.domain: kwargs["opset_version"]} if "opset_version" in kwargs else {}
        if not isinstance(inputs, Mapping | np.ndarray | np.generic):
            # A value for each listed input, or only for those that are not omitted.
            listed = (
                node.input if len(inputs) == len(node.input) else list(filter(None, node.input))
            )
            if len(inputs) == len(listed):
                inputs = {name: x for name, x in zip(listed, inputs, strict=True) if name}
        model = model_around(graph_around(node), opsets)
        return cls._prepare(PartSession, model, device, kwargs).run(inputs)
