"""Everything that registers operators and kernels: ours, then installed plug-ins."""

import threading
import warnings

from refonnx.native import load_kernels
from refonnx.ops import load_operators

ENTRY_POINT_GROUP = "refonnx.plugins"

_lock = threading.RLock()  # Re-entrant, since a plug-in may open a session as it is imported.
_loaded: set[str] = set()


def load_implementations() -> None:
    """Run by the first session, which keeps `import refonnx` quick."""
    with _lock:
        if not _loaded:
            load_operators()
            load_kernels()
            _loaded.add("built-in")
            _load_plugins()


def _load_plugins() -> None:
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry.load()
        except Exception as error:  # One broken plug-in must not stop models that do not use it.
            warnings.warn(f"plug-in {entry.name!r} failed to load: {error!r}", stacklevel=1)
