"""The registry, and the meaning of every operator in numpy: one module per family."""

import importlib
import pkgutil
from functools import cache


@cache
def load_operators() -> None:
    """Import every family, which registers its operators. The first session does this."""
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(module.name)
