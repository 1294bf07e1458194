"""The oracle for ONNX: what a model should output."""

from refonnx.errors import (
    ExecutionError,
    FeedError,
    LimitError,
    ModelError,
    ModelWarning,
    RefOnnxError,
    UnsupportedError,
)
from refonnx.ops.registry import Registry, kernel, op
from refonnx.runtime.limits import Limits
from refonnx.runtime.outputs import Outputs
from refonnx.runtime.session import Session, run

__version__ = "0.1.0"

__all__ = [
    "ExecutionError",
    "FeedError",
    "LimitError",
    "Limits",
    "ModelError",
    "ModelWarning",
    "Outputs",
    "RefOnnxError",
    "Registry",
    "Session",
    "UnsupportedError",
    "kernel",
    "op",
    "run",
]
