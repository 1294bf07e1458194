"""The backends that have a name."""

from dataclasses import dataclass
from importlib.metadata import entry_points

from refonnx.backends import refusals

ENTRY_POINT_GROUP = "refonnx.backends"


@dataclass(frozen=True)
class BuiltIn:
    adapter: str  # a module of `refonnx.backends.adapters`
    module: str  # what the adapter imports
    package: str  # what pip calls it
    refusal: str | None = None  # a pattern for the messages that mean "unsupported"
    forks_when_warm: bool = False  # whether a first run leaves no thread behind


BUILT_IN = {
    "onnxruntime": BuiltIn("onnxruntime", "onnxruntime", "onnxruntime", refusals.ONNXRUNTIME),
    "tvm": BuiltIn("tvm", "tvm", "apache-tvm", refusals.TVM, forks_when_warm=True),
    "tract": BuiltIn("tract", "tract", "tract", refusals.TRACT),
    "openvino": BuiltIn("openvino", "openvino", "openvino", refusals.OPENVINO),
    "onnx.reference": BuiltIn("reference", "onnx", "onnx", refusals.REFERENCE),
    "refonnx": BuiltIn("oracle", "refonnx", "refonnx"),
}


def backend_names() -> list[str]:
    """The built-in names, installed or not, then those that other packages add."""
    return [*BUILT_IN, *sorted(entry_points(group=ENTRY_POINT_GROUP).names - BUILT_IN.keys())]
