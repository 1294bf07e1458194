"""Errors that no single element shows: spread out, or in one row, channel or tile."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from refonnx.values.dtypes import Array

CLIP = 3  # One element counts as at most this many times its limit, so that it decides nothing.
TILE = 8
PART_MARGIN = 1.5  # An output has many rows, and their elements often share one error.


class Group(NamedTuple):
    label: str
    members: Array  # a mask
    rms: float  # of their errors, each over its limit
    most: float


def most_rms(count: Array | float) -> Array:
    """What the RMS of so many errors over their limits stays below."""
    return 1 + 4 / np.sqrt(np.maximum(count, 1))


def worst_group(ratios: Array, counted: Array, expected: Array) -> Group | None:
    """The first group of elements whose errors are too large together, if any."""
    if not ratios.size or not ratios.max() > 1:
        return None
    squares = np.minimum(ratios, CLIP, dtype=np.float32) ** 2
    for label, members, margin in _suspects(squares, counted):
        members = members & counted
        # Equal results come from equal operands, and then share one error.
        most = margin * float(most_rms(len(np.unique(expected[members][:4096]))))
        if (rms := math.sqrt(squares[members].mean())) > most:
            return Group(label, members, rms, most)
    return None


def _suspects(squares: Array, counted: Array) -> Iterator[tuple[str, Array, float]]:
    """For each way to group the elements, the worst group, if it is past its limit."""
    shape, rank = squares.shape, squares.ndim
    everything = frozenset(range(rank))
    # The axes that are summed: all, all but one, a row's, and an image's.
    ways = [everything, *(everything - {axis} for axis in everything)]
    ways += [frozenset(range(rank - last, rank)) for last in (1, 2) if last < rank]
    for axes in dict.fromkeys(way for way in ways if way):
        margin = 1.0 if axes == everything else PART_MARGIN
        totals, counts = (x.sum(tuple(axes), np.float64, keepdims=True) for x in (squares, counted))
        if (at := _worst(totals, counts, margin)) is not None:
            index = tuple(slice(None) if axis in axes else at[axis] for axis in range(rank))
            members = np.zeros(shape, bool)
            members[index] = True
            place = ", ".join(":" if axis in axes else str(at[axis]) for axis in range(rank))
            yield ("all" if axes == everything else f"[{place}]"), members, margin
    width = shape[-1] if shape else 1
    totals, counts = (_tile_sums(x.reshape(-1, width)) for x in (squares, counted))
    if (at := _worst(totals, counts, PART_MARGIN)) is not None:
        members = np.zeros(shape, bool)
        height, span = _tile_of(squares.size // width)
        members.reshape(-1, width)[at[0] * height :, at[1] * span :][:height, :span] = True
        corner = np.unravel_index(at[0] * height * width + at[1] * span, shape)
        yield f"the tile at {list(map(int, corner))}", members, PART_MARGIN


def _worst(totals: Array, counts: Array, margin: float) -> tuple[int, ...] | None:
    excess = np.sqrt(totals / np.maximum(counts, 1)) / (margin * most_rms(counts))
    at = np.unravel_index(excess.argmax(), excess.shape)
    return tuple(map(int, at)) if excess[at] > 1 else None


def _tile_of(rows: int) -> tuple[int, int]:
    """A matrix of few rows gets wider tiles."""
    height = min(rows, TILE)
    return height, TILE * max(TILE // (2 * height), 1)


def _tile_sums(matrix: Array) -> Array:
    height, span = _tile_of(len(matrix))
    bands = np.add.reduceat(matrix, range(0, len(matrix), height), 0, np.float32)
    return np.add.reduceat(bands, range(0, matrix.shape[1], span), 1)
