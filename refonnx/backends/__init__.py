"""Runtimes under test. Importing this package loads none of them."""

from refonnx.backends.catalog import backend_names
from refonnx.backends.outcome import AdapterError, Optimizing, Outcome, Runner
from refonnx.backends.runners import open_backend

__all__ = ["AdapterError", "Optimizing", "Outcome", "Runner", "backend_names", "open_backend"]
