"""Where the generator's decisions come from. The first alternative is always the simplest."""

import random
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Generic, TypeVar

T = TypeVar("T")


class Odds(Generic[T]):
    """Alternatives with weights. Those of weight 0 are left out."""

    def __init__(self, weights: Iterable[tuple[T, float]]) -> None:
        self.weights = {item: weight for item, weight in weights if weight > 0}
        self.items = list(self.weights)
        self.bounds = list(accumulate(self.weights.values()))
        self.least = min(self.weights.values()) / self.bounds[-1] if self.items else 1.0

    def __bool__(self) -> bool:
        return bool(self.items)

    def only(self, keep: Callable[[T], object]) -> "Odds[T]":
        return Odds(entry for entry in self.weights.items() if keep(entry[0]))


class Choices(ABC):
    @abstractmethod
    def below(self, count: int) -> int:
        """A number from 0 to `count - 1`."""

    @abstractmethod
    def chance(self, probability: float) -> bool:
        """True that often."""

    @abstractmethod
    def fraction(self, resolution: float) -> float:
        """A number in [0, 1), fine enough to fall in any interval of that length."""

    def unit(self, build: Callable[[], T]) -> T:
        """Mark the choices that `build` makes as one piece, which shrinking may drop whole."""
        return build()

    def integer(self, low: int, high: int) -> int:
        """Both ends are included."""
        return low if low == high else low + self.below(high - low + 1)

    def pick(self, items: Sequence[T]) -> T:
        return items[self.integer(0, len(items) - 1)]

    def weighted(self, odds: Odds[T]) -> T:
        if len(odds.items) == 1:
            return odds.items[0]
        return odds.items[bisect_right(odds.bounds, self.fraction(odds.least) * odds.bounds[-1])]

    def sample(self, items: Iterable[T], count: int) -> list[T]:
        """Distinct items, in any order."""
        left = list(items)
        return [left.pop(self.integer(0, len(left) - 1)) for _ in range(count)]

    def seed(self) -> int:
        """For bulk data, which would be too many choices one by one."""
        return self.below(2**16)


class SeededChoices(Choices):
    """The same choices for the same seed, in any process."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(str(seed)).random

    def below(self, count: int) -> int:
        return int(self._random() * count)

    def chance(self, probability: float) -> bool:
        return self._random() < probability

    def fraction(self, resolution: float) -> float:
        return self._random()
