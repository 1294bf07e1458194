"""Which rule shapes the operands of which operator."""

import importlib
import importlib.util
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

from refonnx.values.dtypes import DType

Fill: TypeAlias = Callable[[Any], None]  # It takes a NodeBuilder, which is built on this module.

OUTPUT = -1


@dataclass(frozen=True, slots=True)
class Rule:
    """`fill` gives a draft operands and attributes that fit together."""

    fill: Fill
    # The input whose element type counts as the node's, or OUTPUT.
    typed_by: int = 0
    # Narrows those types, where the schema lists some that no valid node can have.
    takes: Callable[[DType, int], bool] | None = None
    weight: float = 1.0
    open_for_integers: bool = False  # whether the specification leaves integer results open
    needs_finite: bool = False  # whether it does so for operands with NaN or infinity
    nests: bool = False  # whether it builds a graph of its own


_RULES: dict[str, Rule] = {}


def rule(names: str, *, domain: str = "", **fields: Any) -> Callable[[Fill], Fill]:
    """Register a function, with other `fields` of a Rule, for every version of these operators."""

    def register(fill: Fill) -> Fill:
        entry = Rule(fill, **fields)
        _RULES.update((f"{domain}.{name}".lstrip("."), entry) for name in names.split())
        return fill

    return register


@cache
def rules() -> dict[str, Rule]:
    """By qualified operator name."""
    package = importlib.import_module("refonnx.strategies.rules")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    return _RULES


def if_installed(module: str) -> Callable[[DType, int], bool]:
    """For `takes`, where the oracle needs a package that an install may lack."""
    return lambda *_: bool(importlib.util.find_spec(module))
