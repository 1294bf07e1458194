"""Choices that Hypothesis makes, and so can replay and shrink.

They are drawn from its test data directly. With a strategy for each, cases took half as long
again, and a third of them were repeats: Hypothesis would mutate single choices, not whole nodes.
"""

from collections.abc import Callable
from typing import Any

from hypothesis.strategies import SearchStrategy

from refonnx.strategies.choices import Choices, T


class ChoiceStrategy(SearchStrategy[T]):
    """What `build` makes of Hypothesis's choices."""

    def __init__(self, build: Callable[[Choices], T], name: str) -> None:
        super().__init__()
        self._build, self._name = build, name

    def __repr__(self) -> str:
        return self._name

    def do_draw(self, data: Any) -> T:
        return self._build(_DrawnChoices(data))


class _Unit(SearchStrategy[T]):
    def __init__(self, build: Callable[[], T]) -> None:
        super().__init__()
        self._build = build

    def do_draw(self, data: Any) -> T:
        return self._build()


class _DrawnChoices(Choices):
    def __init__(self, data: Any) -> None:
        self._data = data

    def below(self, count: int) -> int:
        return self._data.draw_integer(0, count - 1)

    def chance(self, probability: float) -> bool:
        return self._data.draw_boolean(probability)

    def fraction(self, resolution: float) -> float:
        # Byte by byte, since Hypothesis leans to the small end of a wider range.
        if resolution >= 1 / 128:
            return self.below(256) / 256
        return (self.below(256) * 256 + self.below(256)) / 2**16

    def unit(self, build: Callable[[], T]) -> T:
        return self._data.draw(_Unit(build))
