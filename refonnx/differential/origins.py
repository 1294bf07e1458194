"""What is known of how a value came about, and the record of that for the values of a run."""

import weakref
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from refonnx.differential.executed import ExecutedNode
from refonnx.differential.masks import Mask
from refonnx.values.dtypes import Value


class Ties(IntEnum):
    """How far a near-tie that falls the other way can reach."""

    NONE = 0
    LOCAL = 1  # It moves some elements by a whole step, as in a quantiser or a Floor.
    SPREAD = 2  # Those were then mixed with others.
    CASCADE = 3  # That tipped more ties, and so nobody can say which elements differ.


@dataclass(slots=True)
class Origin:
    mask: Mask = None
    open_shape: bool = False
    is_padding: bool = False  # whether the masked elements hold no part of the result
    # How many nodes that touch floats, and do not just move them, lie on the longest path to it.
    depth: int = 0
    # The node and output that made it, if that was the only such node.
    maker: tuple[ExecutedNode, int] | None = None
    ties: Ties = Ties.NONE
    is_rounded: bool = False  # whether its own node may be a ULP off in each element
    is_inexact: bool = False  # whether it or any node before it may be off at all


CLEAN = Origin()


def merged(origins: Iterable[Origin]) -> Origin:
    """What holds for a value that all of these went into."""
    result = Origin()
    for origin in (origin for origin in origins if origin is not CLEAN):
        result.mask = result.mask or (None if origin.mask is None else True)
        result.open_shape |= origin.open_shape
        result.is_inexact |= origin.is_inexact
        result.depth, result.ties = max(result.depth, origin.depth), max(result.ties, origin.ties)
    return result


class Origins:
    """By the identity of each value, since bodies and functions know values by other names."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[object, Origin]] = {}
        # Only arrays can be held weakly. A Loop may still read what its last trip made.
        self._recent: dict[Hashable, deque[int]] = defaultdict(deque)

    def of(self, value: Value) -> Origin | None:
        entry = self._known.get(id(value))
        return entry and entry[1]

    def record(self, value: Value, origin: Origin, maker: Hashable) -> None:
        key, known = id(value), self._known
        if isinstance(value, np.ndarray):
            known[key] = weakref.ref(value, lambda _: known.pop(key, None)), origin
        elif value is not None:
            if key not in known:
                self._recent[maker].append(key)
            known[key] = value, origin
            if len(self._recent[maker]) > 2:
                del known[self._recent[maker].popleft()]

    def clear(self) -> None:
        self._known.clear()
