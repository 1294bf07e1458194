"""Steps that several operators share, and for which `native/` may have a quicker way.

A kernel stands in for a whole operator. A shortcut stands in for one function inside, so the
checks before it are written once, and every operator that calls the function gains.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from refonnx.ops.core.context import CURRENT_RUN
from refonnx.ops.core.registry import DeclinedError, Function

_shortcuts: dict[Callable[..., Any], Callable[..., Any]] = {}


def replaceable(plain: Function) -> Function:
    @wraps(plain)
    def call(*operands: Any, **options: Any) -> Any:
        run = CURRENT_RUN.get()
        # Whoever watches the parts of a fused operator must see them all.
        if run.kernels and run.part_hook is None and call in _shortcuts:
            try:
                result = _shortcuts[call](*operands, **options)
            except DeclinedError:
                result = NotImplemented
            if result is not NotImplemented:
                run.took_shortcut = True
                return result
        return plain(*operands, **options)

    return cast(Function, call)


def shortcut(replaced: Callable[..., Any]) -> Callable[[Function], Function]:
    """It is called as the function is, and declines as a kernel does."""

    def register(function: Function) -> Function:
        _shortcuts[replaced] = function
        return function

    return register
