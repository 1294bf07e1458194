"""Choices that Hypothesis makes, and so can replay and shrink."""

from collections.abc import Callable
from functools import cache
from typing import Any

from hypothesis import strategies as st

from refonnx.strategies.choices import Choices, T

# Hypothesis draws bytes evenly, where it leans to the small end of a wide range of integers.
_TWO_BYTES = st.binary(min_size=2, max_size=2)


@cache
def _below(count: int) -> st.SearchStrategy[int]:
    return st.integers(0, count - 1)


@st.composite
def _unit(draw: st.DrawFn, build: Callable[[], Any]) -> Any:
    draw(st.none())  # The draws that matter are made by `build`.
    return build()


class DrawnChoices(Choices):
    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw
        self._pending: Callable[[], Any] = lambda: None
        self._unit = _unit(lambda: self._pending())

    def below(self, count: int) -> int:
        return self._draw(_below(count))

    def fraction(self) -> float:
        return int.from_bytes(self._draw(_TWO_BYTES)) / 2**16

    def unit(self, build: Callable[[], T]) -> T:
        self._pending = build
        return self._draw(self._unit)
