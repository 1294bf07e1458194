"""Sizes for the letters in a pattern's text: small ones, or those of real models."""

import math
import re
from collections.abc import Sequence

from refonnx.strategies.choices import Choices, Odds
from refonnx.strategies.shapes import Dims

RUN = "..."  # any number of axes
_TERMS = r"(?<![\w.])(?:[A-Z]|\d+)(?:[*+](?:[A-Z]|\d+))*(?![\w.])"
_EXPRESSION = re.compile(rf'"[^"]*"|{_TERMS}')
_SHAPE = re.compile(r"\w\[([^\]]*)\]")

_SMALL = Odds({1: 14, 2: 22, 3: 22, 4: 16, 5: 8, 6: 3, 7: 2, 8: 6, 9: 1, 16: 3, 17: 1}.items())
_COMMON_SIZES = Odds({0: 9, 2: 1, 3: 1, 4: 1}.items())  # 0 for none
_EMPTY_LETTERS = Odds({0: 76, 1: 1, 2: 1, 3: 1, 4: 1}.items())  # likewise
_RUNS = Odds({1: 8, 0: 3, 2: 6, 3: 2}.items())
_POWERS = {16: 3, 32: 4, 64: 4, 128: 4, 256: 4, 512: 3, 1024: 3, 2048: 2, 4096: 1}
_TILES = Odds((_POWERS | dict.fromkeys((48, 96, 384, 768, 3072), 1)).items())
_TAILS = (0, 0, 0, 1, -1, 3, -5, 7)
# The most for the product of all letters, which is about the work, and for one declared tensor.
_SMALL_LIMITS, _LARGE_LIMITS = (2**13, 2**11), (2**22, 2**18)


class Misfit(Exception):
    """A pattern, or a change to one, does not give a valid graph."""


class Sizes:
    """One instance's way of drawing sizes, which the patterns that it calls share."""

    def __init__(self, choices: Choices, *, large: bool) -> None:
        # The same number of choices is made either way, so that shrinking can undo each.
        self._choices, self._large = choices, large
        self._empty = 0 if large else choices.weighted(_EMPTY_LETTERS)
        self._work, self._elements = _LARGE_LIMITS if large else _SMALL_LIMITS
        # Where all sizes are equal, a graph stays valid with one axis taken for another.
        self._common = 0 if large else choices.weighted(_COMMON_SIZES)

    def filled(self, text: str, given: Sequence[tuple[str, Dims]]) -> str:
        """`text` in numbers. `given` has declared axes, each with the shape that they must have."""
        known: dict[str, int] = {}
        run = None
        for declared, shape in given:
            run = _bind(declared, shape, known, run)
        if RUN in text:
            letters = "XYZ"[: self._choices.weighted(_RUNS)] if run is None else map(str, run)
            axes = ",".join(letters)
            text = text.replace(RUN, axes) if axes else re.sub(r"\.\.\.,|,?\.\.\.", "", text)
        found = (x for term in _EXPRESSION.findall(text) if term[0] != '"' for x in term)
        free = [x for x in dict.fromkeys(found) if x.isupper() and x not in known]
        sizes = known | self._draw(free)
        for declared in _SHAPE.findall(text):
            own = [x for x in free if x in declared]
            while own and math.prod(_value(x, sizes) for x in declared.split(",")) > self._elements:
                if sizes[largest := max(own, key=sizes.__getitem__)] <= 1:
                    break
                sizes[largest] = (sizes[largest] + 1) // 2
        return _EXPRESSION.sub(lambda x: x[0] if x[0][0] == '"' else str(_value(x[0], sizes)), text)

    def _draw(self, letters: list[str]) -> dict[str, int]:
        choices, sizes = self._choices, dict[str, int]()
        for letter in choices.sample(letters, len(letters)) if self._large else letters:
            if self._large and self._work >= 16 and not (sizes and choices.chance(0.2)):
                size = choices.weighted(_TILES.only(self._work.__ge__)) + choices.pick(_TAILS)
            else:
                size = min(choices.weighted(_SMALL), max(self._work, 3))
                size = self._common or size
            sizes[letter], self._work = size, self._work // size
        if self._empty and letters:
            sizes[letters[self._empty % len(letters)]] = self._empty = 0
        return sizes


def _value(expression: str, sizes: dict[str, int]) -> int:
    terms = (term.split("*") for term in expression.split("+"))
    return sum(math.prod(sizes[x] if x.isupper() else int(x) for x in term) for term in terms)


def _bind(declared: str, shape: Dims, known: dict[str, int], run: Dims | None) -> Dims | None:
    """Note the letters' sizes in `known`, and return those of the run of axes."""
    axes = declared.split(",") if declared else []
    if RUN in axes and len(shape) >= len(axes) - 1:
        start = axes.index(RUN)
        end = len(shape) - (len(axes) - 1 - start)
        run, shape = shape[start:end], shape[:start] + shape[end:]
        axes.remove(RUN)
    if len(axes) != len(shape):
        raise Misfit
    for axis, size in zip(axes, shape, strict=True):
        free = [x for x in axis if x.isupper() and x not in known]
        known |= dict.fromkeys(free, 1)
        if free:  # A size is linear in each of its letters.
            base = _value(axis, known | {free[0]: 0})
            known[free[0]] = max(size - base, 0) // max(_value(axis, known) - base, 1)
        if _value(axis, known) != size:
            raise Misfit
    return run
