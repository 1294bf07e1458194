"""What a run returns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from onnx import NodeProto

from refonnx.values.dtypes import Value


class Outputs(tuple[Value, ...]):
    """A tuple that also takes names: `(y,) = outputs`, `outputs["y"]`, `dict(outputs)`."""

    _names: tuple[str, ...]

    def __new__(cls, names: Sequence[str], values: Iterable[Value]) -> Self:
        outputs = tuple.__new__(cls, values)
        outputs._names = tuple(names)
        return outputs

    def __getitem__(self, key: Any) -> Value:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self._positions:
            raise KeyError(f"no output {key!r}: there are {list(self._names)}")
        return super().__getitem__(self._positions[key])

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: at for at, name in reversed(list(enumerate(self._names)))}

    def __contains__(self, key: object) -> bool:
        return key in self._positions if isinstance(key, str) else super().__contains__(key)

    def keys(self) -> tuple[str, ...]:
        return self._names

    def items(self) -> list[tuple[str, Value]]:
        return list(zip(self._names, self, strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._names, tuple(self))

    def __repr__(self) -> str:
        return f"Outputs({dict(self.items())!r})"


@dataclass(frozen=True, slots=True)
class TraceStep:
    """One node of the main graph, just run. Its values are read-only, in the node's order."""

    node: NodeProto
    inputs: Outputs
    outputs: Outputs
    implementation: str  # "numpy", "function", or a kernel's label: ours is "C"
    seconds: float
