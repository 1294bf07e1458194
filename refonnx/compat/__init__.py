"""Stand-ins for other runtimes' interfaces."""

from refonnx.compat.backend import Backend

__all__ = ["Backend"]
