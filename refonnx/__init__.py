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
from refonnx.version import __version__ as __version__

if TYPE_CHECKING:
    from refonnx.differential.api import compare, diff, diff_models, precision
    from refonnx.differential.comparison import Verdict
    from refonnx.differential.report import Report
    from refonnx.ops.core.registry import Registry, kernel, op
    from refonnx.runtime.limits import Limits
    from refonnx.runtime.outputs import Outputs
    from refonnx.runtime.session import Session, run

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
    "diff_models",
    "kernel",
    "op",
    "precision",
    "run",
]

# Each module is loaded on first use, which keeps `import refonnx` quick.
_HOMES = {
    "differential.api": ("compare", "diff", "diff_models", "precision"),
    "differential.comparison": ("Verdict",),
    "differential.report": ("Report",),
    "ops.core.registry": ("Registry", "kernel", "op"),
    "runtime.limits": ("Limits",),
    "runtime.outputs": ("Outputs",),
    "runtime.session": ("Session", "run"),
}

if not TYPE_CHECKING:  # A type checker would take it to allow any name.

    def __getattr__(name: str) -> Any:
        if name in ("compat", "strategies", "testing"):
            return importlib.import_module(f"refonnx.{name}")
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"refonnx.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module 'refonnx' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__", "compat", "strategies", "testing"]
