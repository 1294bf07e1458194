"""Shapes and axes, leaning to the edges: rank 0, sizes 0 and 1, and sizes around vector widths."""

import math
from collections.abc import Sequence
from functools import cache
from typing import TypeAlias

from refonnx.strategies.choices import Choices, Odds

Dims: TypeAlias = tuple[int, ...]
Ranks: TypeAlias = tuple[int, int]  # the lowest and the highest

MOST_ELEMENTS = 512  # in a tensor whose shape is drawn freely

_VECTOR_WIDTHS = (7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65)
_SIZES = {1: 17, 2: 24, 3: 22, 4: 13, 5: 7, 6: 4, 0: 2, 10: 1} | dict.fromkeys(_VECTOR_WIDTHS, 1)
_RANKS = {0: 1.5, 1: 4, 2: 6, 3: 5, 4: 5, 5: 1}


@cache
def _sizes(least: int, most: int) -> Odds[int]:
    return Odds(entry for entry in _SIZES.items() if least <= entry[0] <= max(most, least))


@cache
def _ranks(lowest: int, highest: int) -> Odds[int]:
    return Odds((rank, _RANKS[rank]) for rank in range(lowest, highest + 1))


def draw_size(choices: Choices, least: int = 0, most: int = 65) -> int:
    return choices.weighted(_sizes(least, min(most, 65)))


def draw_shape(
    choices: Choices, ranks: Ranks = (0, 5), least: int = 0, elements: int = MOST_ELEMENTS
) -> Dims:
    sizes = []
    for _ in range(choices.weighted(_ranks(*ranks))):
        sizes.append(draw_size(choices, least, elements))
        elements //= max(sizes[-1], 1)
    return tuple(reversed(sizes))  # Vector code runs along the last axis, so it had first pick.


def narrowed(choices: Choices, shape: Dims) -> Dims:
    """A shape that broadcasts to `shape`."""
    if not shape or not choices.chance(0.6):
        return shape
    kept = shape[len(shape) - choices.integer(0, len(shape)) :]
    return tuple(1 if choices.chance(0.3) else size for size in kept)


def partner(choices: Choices, shape: Dims) -> Dims:
    """A shape that broadcasts with `shape`, and may stretch it."""
    other = narrowed(choices, shape)
    if math.prod(shape) > MOST_ELEMENTS // 2 or not choices.chance(0.25):
        return other
    facing = shape[len(shape) - len(other) :]
    sizes = [draw_size(choices, 0, 4) if a == 1 else b for a, b in zip(facing, other, strict=True)]
    if len(other) == len(shape) < 5 and choices.chance(0.5):
        sizes.insert(0, draw_size(choices, 0, 3))
    return tuple(sizes)


def broadcasts_to(shape: Dims, target: Dims) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(a in (1, b) for a, b in pairs)


def replaced(shape: Sequence[int], axis: int, size: int) -> Dims:
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


def divisors(number: int) -> list[int]:
    """Up to 8. Every one divides 0."""
    return [divisor for divisor in range(1, 9) if number % divisor == 0]


def partition(choices: Choices, total: int, parts: int) -> list[int]:
    """Lengths that add up to `total`. Some may be 0."""
    cuts = sorted(choices.integer(0, total) for _ in range(parts - 1))
    return [end - start for start, end in zip([0, *cuts], [*cuts, total], strict=True)]
