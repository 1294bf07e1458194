"""The oracle for ONNX: what a model should output."""

import importlib
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from refonnx.differential.api import compare, diff
    from refonnx.differential.report import Report, Verdict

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
    "Report",
    "Session",
    "UnsupportedError",
    "Verdict",
    "compare",
    "diff",
    "kernel",
    "op",
    "run",
]

# Loaded on first use, which keeps `import refonnx` quick.
_LAZY = {
    "compare": "refonnx.differential.api",
    "diff": "refonnx.differential.api",
    "Report": "refonnx.differential.report",
    "Verdict": "refonnx.differential.report",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(importlib.import_module(_LAZY[name]), name)
    if name in ("compat", "strategies", "testing"):
        return importlib.import_module(f"refonnx.{name}")
    raise AttributeError(f"module 'refonnx' has no attribute {name!r}")
