"""Moving a node's results as a sound backend's errors might."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from refonnx.differential.executed import (
    ExecutedNode,
    as_float64,
    is_float_tensor,
    is_integer_tensor,
    magnitude,
)
from refonnx.differential.formats import Arithmetic, coarser, format_of
from refonnx.differential.tolerance.budgets import stray
from refonnx.differential.tolerance.sampling import sample_of
from refonnx.values.dtypes import FLOAT32, FLOAT64, Array, Value, finite_range
from refonnx.values.rounding import round_to

LARGE = 1 << 13  # elements, from which a node's error is fitted on a sample
FEW_VISITS = 3  # of one node, from which on that pays for a smaller one too
TYPICAL_SHARE = 1 / 5  # of a budget, at random
SHARED_SHARE = 1 / 7  # of a budget, in one direction, as the error of an approximation is
LEAST_ULPS = 0.47  # Much less would be rounded away again.
MEASURED_ULPS = 0.41  # the same for a backend that was seen to round once for each node
EXTREME_SCATTER = 6
_BLOCK = 1 << 15


class _Fit(NamedTuple):
    """An amplitude of `relative` times an element, and `level` times its row's and column's."""

    relative: float
    level: float
    shared: float  # the share of the amplitude that lies in one direction
    top: float  # The sample says nothing of larger elements, so they move no further.


@dataclass(slots=True)
class Noise:
    """One run's errors. Two with the same seed and opposite signs are mirror images."""

    rng: np.random.Generator
    sign: int
    extreme: bool  # Each element moves by its whole budget, and not by a typical part of it.
    biased: bool  # All move the same way.
    scale: float
    arithmetic: Arithmetic
    # Fitted amplitudes, which runs share. With None, every element gets its own.
    fits: dict[Any, _Fit] | None = None
    visits: Counter[Any] = field(default_factory=Counter)

    def moved(self, node: ExecutedNode, index: int) -> Value:
        y = node.outputs[index]
        if is_integer_tensor(y):
            return self._stepped(y, stray(node, index, self.arithmetic))
        if not is_float_tensor(y):
            return y
        place = node.step.node.op_type, node.step.outputs, index, y.shape, self.extreme
        self.visits[place] += 1
        sizes = (x.size for x in (y, *node.inputs) if isinstance(x, np.ndarray))
        is_dear = max(sizes) >= LARGE or (self.visits[place] > FEW_VISITS and y.size >= 64)
        if self.fits is None or not is_dear or not y.ndim or not y.size:
            return self._by_element(node, index)
        # A loop's state grows from zero, so it is fitted anew whenever the trips have doubled.
        key = place, self.visits[place].bit_length()
        if key not in self.fits:
            self.fits[key] = self._fit(sample_of(node), index)
        return self._by_fit(y, self.fits[key])

    def _field(self, shape: tuple[int, ...]) -> Array:
        """Random signs, with sizes so close to 1 that a few runs show the spread of many."""
        table, size = _table(self.extreme), math.prod(shape)
        if size < _BLOCK:  # The same draw, in a third of the time.
            start = int(self.rng.integers(len(table) - _BLOCK))
            return table[start : start + size].reshape(shape)
        starts = self.rng.integers(len(table) - _BLOCK, size=1 + size // _BLOCK)
        pieces = [table[start : start + _BLOCK] for start in starts]
        joined = pieces[0] if size == _BLOCK else np.concatenate(pieces)
        return joined[:size].reshape(shape)

    def _direction(self) -> tuple[int, bool]:
        """Which way a node's shared error goes, and whether as a gain or as a bias."""
        choice = 0 if self.biased else int(self.rng.integers(4))
        return self.sign * (1 - 2 * (choice & 1)), choice > 1

    def _amplitudes(self, node: ExecutedNode, index: int) -> tuple[Any, Any] | None:
        """Of each element's own error, and of the error that the elements share."""
        if (error := stray(node, index, self.arithmetic)) is None:
            return None
        bound, scatter, y = error.bound, error.scatter, node.outputs[index]
        if self.biased:
            return self.scale * EXTREME_SCATTER * scatter, self.scale * bound
        if self.extreme:
            return self.scale * (bound + EXTREME_SCATTER * scatter), 0.0
        bound = np.where(np.isinf(bound), 0.0, bound)  # To overflow on the way is not typical.
        ulp = coarser(format_of(y.dtype), self.arithmetic.narrow).ulp(magnitude(y))
        least, shared = LEAST_ULPS * ulp, SHARED_SHARE * bound
        if self.arithmetic.widened and y.itemsize == 2:  # One rounding has no direction.
            least, shared = MEASURED_ULPS * ulp, SHARED_SHARE * np.maximum(bound - 2 * ulp, 0.0)
        own = np.maximum(TYPICAL_SHARE * bound, np.minimum(least, bound))
        own = np.hypot(own, scatter) if np.any(scatter) else own
        return self.scale * own, self.scale * shared

    def _by_element(self, node: ExecutedNode, index: int) -> Array:
        y = node.outputs[index]
        own, shared = self._amplitudes(node, index) or (0.0, 0.0)
        wide, (direction, is_gain) = as_float64(y), self._direction()
        signs = self.sign * self._field(y.shape)
        step = own * signs + shared * (direction * np.sign(wide) if is_gain else direction)
        if not self.extreme:
            return round_to(np.where(np.isfinite(step) & (step != 0), wide + step, wide), y.dtype)
        # The sign of a computed zero is open too, and a later division shows it.
        zero = 0.0 * (direction if self.biased else signs)
        moved = np.where((wide == 0) & (step == 0), zero, wide + step)
        return round_to(np.where(np.isinf(step), step if self.biased else np.nan, moved), y.dtype)

    def _stepped(self, y: Array, error: Any) -> Array:
        if error is None or not np.any(error.bound):
            return y
        signs = self.sign * (1 if self.biased else np.sign(self._field(y.shape)))
        step = signs * np.nan_to_num(error.bound * self.scale)
        moved = np.clip(as_float64(y) + step, *finite_range(y.dtype))
        return np.where(step == 0, y, round_to(moved, y.dtype))

    def _fit(self, sample: ExecutedNode, index: int) -> _Fit:
        if (amplitudes := self._amplitudes(sample, index)) is None:
            return _Fit(0.0, 0.0, 0.0, 0.0)
        size = magnitude(sample.outputs[index])
        own, shared = (np.broadcast_to(x, size.shape) for x in amplitudes)
        amplitude, level = own + shared, _level(size.reshape(-1, size.shape[-1]))
        usable = np.flatnonzero((size > 0) & np.isfinite(amplitude))
        usable = usable[:: 1 + len(usable) // 4096]
        own, amplitude, size, level = (x.flat[usable] for x in (own, amplitude, size, level))
        if not amplitude.any():
            return _Fit(0.0, 0.0, 0.0, 0.0)
        # The largest elements show the relative part, and the usual ones the rest.
        largest = np.argsort(size)[-1 - len(size) // 100 :]
        relative = float(np.median(amplitude[largest] / size[largest]))
        rest = np.maximum(amplitude - relative * size, 0.0)
        factor = min(float(np.median(rest / level)), float(rest.sum() / level.sum()))
        return _Fit(relative, factor, 1 - float(own.sum() / amplitude.sum()), 2 * float(size.max()))

    def _by_fit(self, y: Array, fit: _Fit) -> Array:
        if not (fit.relative or fit.level):
            return y
        work = FLOAT64 if y.dtype == FLOAT64 else FLOAT32
        rows, result = y.reshape(-1, y.shape[-1]), np.empty(y.shape, y.dtype)
        direction, is_gain = self._direction()
        own, shared = self.sign * (1 - fit.shared), direction * fit.shared
        height, out = max(_BLOCK // rows.shape[1], 1), result.reshape(rows.shape)
        for start in range(0, len(rows), height):
            block: Any = rows[start : start + height].astype(work, copy=False)
            step = np.fmin(np.abs(block), min(fit.top, float(np.finfo(work).max)))
            level = _level(step, fit.level) if fit.level > fit.relative / 16 else 0.0
            step *= fit.relative
            step += level
            common = shared * np.sign(block) if is_gain else shared
            step *= own * self._field(block.shape) + common
            step += block
            out[start : start + height] = step
        return result


def _level(sizes: Array, factor: float = 1.0) -> Array:
    """The size of each element of a matrix, as far as its row and its column tell."""
    rows = (sizes / sizes.shape[1]).sum(1, keepdims=True)
    if len(sizes) < 8 or not 0 < (mean := rows.mean()) < np.inf:
        return np.broadcast_to(rows * factor, sizes.shape)
    return rows * (sizes.mean(0) * (factor / mean))


@cache
def _table(extreme: bool) -> Array:
    rng = np.random.default_rng(0)
    signs = rng.integers(0, 2, 4 * _BLOCK) * 2 - 1
    return (signs if extreme else signs * rng.uniform(0.6, 1.35, len(signs))).astype(FLOAT32)
