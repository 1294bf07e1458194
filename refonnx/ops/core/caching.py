"""Work on a node's attributes that is worth doing once, and not on every run."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class _Identity:
    """Equal only to the same object, which it keeps alive so that its id is not reused."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.value is other.value


def per_node(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Remember recent results of a function of attributes. Callers must not change them.

    A node passes the very same objects on each run, so even huge lists cost nothing to look up.
    """
    call: Callable[..., Result] = function

    @lru_cache(maxsize=8)
    def cached(*values: _Identity, **named: _Identity) -> Result:
        return call(*(v.value for v in values), **{name: v.value for name, v in named.items()})

    @wraps(function)
    def remembering(*values: Arguments.args, **named: Arguments.kwargs) -> Result:
        return cached(*map(_Identity, values), **{name: _Identity(v) for name, v in named.items()})

    return remembering
