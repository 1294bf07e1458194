"""How far one tensor may be off: for each element, for many together, and as a gain or a bias."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from refonnx.differential import elements
from refonnx.differential.executed import as_float64, finite, is_float_tensor
from refonnx.differential.formats import FloatFormat
from refonnx.differential.tolerance.patterns import CLIP, most_rms, worst_group
from refonnx.differential.tolerance.sums import Error
from refonnx.differential.tolerance.twins import Kind
from refonnx.values.dtypes import STRING, Array

# An element may be off by this multiple of what it moved in a twin.
ELEMENT_MARGIN = {"typical": 8, "extreme": 4, "biased": 4, "legal": 4}
RMS_MARGIN = 3.5  # The same for many elements together, over the typical twins.
MEASURED_MARGIN = 2.5  # The same where replays have shown how the backend rounds.
CASCADE_MARGIN = 2  # The same where ties cascade: a sound backend then strays as far as a twin.
DRIFT_MARGIN = {"typical": 4, "extreme": 1, "biased": 1, "legal": 1.5}  # for a gain or a bias
JUMP = 32  # An element that an extreme twin moves so many times as far as typical ones has jumped.
SIGNIFICANT = 6  # standard errors
POOLED = 16  # elements in a row or a column, from which they tell of one another


class Witness(NamedTuple):
    """A test that a tensor fails although each element passes. A reproducer stores it.

    With `limits`, the mean of min(|error| / limits, CLIP)² over the `weights` that are set is at
    most `most`². Without, the sum of error times `weights` is at most `most` in size.
    """

    label: str
    weights: Array
    limits: Array | None
    found: float
    most: float


def rms(x: Array) -> float:
    if x.dtype == np.float64 and 2.0**-800 < (squares := float(np.vdot(x, x))) < math.inf:
        return math.sqrt(squares / x.size)
    largest = float(np.abs(x).max(initial=0.0))
    if not 0 < largest < math.inf:
        return math.inf if math.isnan(largest) else largest
    scaled = x.ravel() / largest
    return largest * math.sqrt(scaled @ scaled / x.size)


class Leeway:
    """It only grows, as budgets and twins are admitted."""

    def __init__(
        self, expected: Array, counted: Array, f: FloatFormat | None, cascades: bool
    ) -> None:
        self.expected, self.counted, self.format, self.cascades = expected, counted, f, cascades
        self.allowed: Any = np.zeros(expected.shape)  # for each element on its own
        self.typical_twins = self.admitted = 0
        self._margin = CASCADE_MARGIN if cascades else RMS_MARGIN
        self._least = 0.0 if f is None else 2 * f.eps  # Nobody is held to a smaller relative error.
        self._usual: Any = 0.0  # for the RMS of many, apart from what typical twins show
        self._typical: Any = 0.0  # the root of the sum of each element's squared moves
        self._extreme: Any = 0.0
        self._drift = np.zeros(2)  # the gain and the bias, as sums against `_weights`
        self._largest_move = self._largest_rms = 0.0

    @cached_property
    def values(self) -> Array:
        """In float64, with 0 for what is open or is no finite number."""
        if self.expected.dtype == STRING or self.expected.dtype.kind == "c":
            return np.asarray(self.counted, np.float64)
        return finite(self.expected) * self.counted

    @cached_property
    def scale(self) -> float:
        return self.rms(self.values)

    def rms(self, x: Array) -> float:
        """Over the elements that count, of what is 0 in the others."""
        return rms(x) * math.sqrt(x.size / max(self.count, 1))

    @cached_property
    def count(self) -> int:
        return int(np.count_nonzero(self.counted))

    def admit(self, tolerance: Any) -> None:
        """Let every element be off by so much, and all in one direction."""
        self.admit_error(Error(tolerance))

    def tighten(self) -> None:
        """For a backend whose roundings replays have measured, so that twins model it closely."""
        self._margin, self._least = min(self._margin, MEASURED_MARGIN), self._least / 2

    def allow(self, tolerance: Array) -> None:
        """Let each element be off by at least so much."""
        self.admitted += 1
        self.allowed = np.maximum(self.allowed, tolerance)

    def admit_error(self, error: Error) -> None:
        self.admitted += 1
        self.allowed = self.allowed + error.most
        self._usual = self._usual + error.usual
        bound = finite(np.asarray(error.bound)) * self.counted
        self._drift += np.vdot(bound, np.abs(self.values)) / (self.scale or 1), bound.sum()

    def admit_twin(self, kind: Kind, twin: Array | None) -> None:
        self.admitted += 1
        if twin is None or twin.shape != self.expected.shape:
            self.allowed = self._usual = np.full(self.expected.shape, np.inf)
            return
        twin = elements.as_declared(twin, self.expected)
        move = np.where(self.counted, elements.distances(self.expected, twin), 0.0)
        is_discrete = self.cascades or not is_float_tensor(twin)
        self.allowed = np.maximum(self.allowed, (2 if is_discrete else ELEMENT_MARGIN[kind]) * move)
        self._drift = np.maximum(
            self._drift, DRIFT_MARGIN[kind] * np.abs(self._drifts(self._errors(twin)))
        )
        if kind == "typical":
            if twin.itemsize < 8:  # No square leaves the range, and hypot is ten times slower.
                self._typical = np.sqrt(np.square(self._typical) + np.square(move))
            else:
                self._typical = np.hypot(self._typical, move)
            self.typical_twins += 1
        elif kind == "extreme":
            self._extreme = np.maximum(self._extreme, move)
        elif kind == "legal":
            self._usual = np.maximum(self._usual, 1.5 * move)
        if self.cascades and kind != "biased":
            # Which tie falls, and so where its cascade runs, differs from one backend to the next.
            self._largest_move = max(self._largest_move, float(finite(move).max(initial=0.0)))
            self._largest_rms = max(self._largest_rms, self.rms(finite(move)))
            self.allowed = np.maximum(self.allowed, 2 * self._largest_move)
        elif kind == "typical" and not is_discrete:
            self.allowed = np.maximum(self.allowed, RMS_MARGIN * _pooled(move))

    def limits(self) -> Array:
        """What the RMS error of many elements like each one stays below."""
        typical = self._typical / math.sqrt(max(self.typical_twins, 1))
        limit = np.maximum(self._usual, self._margin * typical)
        limit = np.maximum(limit, np.where(self._extreme > JUMP * typical, self._extreme, 0.0))
        if self.cascades:
            limit = np.maximum(limit, self._largest_move / 3)
        else:
            limit = np.maximum(limit, self._least * np.maximum(np.abs(self.values), self.scale))
        return np.minimum(limit, self.allowed)

    def allowed_rms(self) -> float:
        """The RMS of an error, spread over all elements, from which on it would be seen."""
        factor = float(most_rms(self.count))
        widest = (
            self.allowed if factor >= CLIP else np.minimum(self.allowed, factor * self.limits())
        )
        found = self.rms(np.where(self.counted, widest, 0.0))
        return min(found, self._cascade_rms()) if self.cascades else found

    def _cascade_rms(self) -> float:
        return CASCADE_MARGIN * 0.75 * float(most_rms(self.count)) * self._largest_rms

    def _errors(self, other: Array) -> Array:
        if other.dtype == STRING or other.dtype.kind == "c":
            return np.zeros(other.shape)
        return finite(as_float64(other) - as_float64(self.expected)) * self.counted

    def _drifts(self, error: Array) -> Array:
        """The error as a gain and as a bias."""
        drifts = np.array([np.vdot(error, self.values / (self.scale or 1)), error.sum()])
        return drifts if np.isfinite(drifts).all() else np.nan_to_num(drifts)

    def _standard_errors(self, error: Array, drifts: Array) -> Array:
        gain, bias = drifts / max(self.count, 1)
        unit = self.values / (self.scale or 1)
        rests = (error - gain * unit) * unit, (error - bias) * self.counted
        return np.array(list(map(rms, rests))) * math.sqrt(error.size)

    def witness(self, actual: Array, distance: Array) -> Witness | None:
        """For a tensor whose elements are each within their tolerance."""
        if most_rms(self.count) >= CLIP or actual.dtype == STRING or actual.dtype.kind == "c":
            return None
        if self.format and distance.max() <= self._least * self.scale and not self.cascades:
            return None
        limits = self.limits()
        ratios = np.where(distance > 0, np.nan_to_num(distance / limits, nan=0.0), 0.0)
        if group := worst_group(ratios, self.counted, self.values):
            return Witness(group.label, group.members, limits, group.rms, group.most)
        if self.cascades and (found := self.rms(finite(distance))) > self._cascade_rms() > 0:
            even = np.full(distance.shape, max(self._cascade_rms(), finite(distance).max() / CLIP))
            return Witness(
                "all", self.counted, even, found / even.flat[0], self._cascade_rms() / even.flat[0]
            )
        return self._drift_witness(actual, np.isfinite(limits))

    def _drift_witness(self, actual: Array, bounded: Array) -> Witness | None:
        if not bounded.all():
            actual = np.where(bounded, actual, self.expected)
        error = self._errors(actual)
        drifts = self._drifts(error)
        rounding = self._least * self.scale * self.count if self.format else 0.0
        room = np.maximum(self._drift, rounding)
        if not (np.abs(drifts) > room).any():
            return None
        spread = self._standard_errors(error, drifts)
        if not (np.abs(drifts) > room + SIGNIFICANT * spread).any():
            return None
        sample = self.values[self.counted][:4096]
        if self.format is not None and not self.cascades:  # Equal results share one error.
            spread = spread * math.sqrt(len(sample) / len(np.unique(sample)))
        most, used = (
            room + SIGNIFICANT * spread,
            self.counted & bounded & np.isfinite(as_float64(self.expected)),
        )
        weights = {"a gain": self.values / (self.scale or 1) * used, "a bias": used * 1.0}
        for (label, weight), found, limit in zip(
            weights.items(), np.abs(drifts), most, strict=True
        ):
            if found > limit:
                return Witness(label, weight, None, float(found), float(limit))
        return None


def _pooled(move: Array) -> Any:
    """A low estimate of each element's typical move, from those of its row and of its column."""
    if move.size < POOLED**2:
        return 0.0
    roots = np.sqrt(finite(move)).reshape(-1, move.shape[-1])
    # The mean of the roots is little moved by a few large elements.
    means = [roots.mean(axis, keepdims=True) for axis in (0, 1) if roots.shape[axis] >= POOLED]
    pooled = np.minimum(means[0], means[-1]) ** 2
    return np.broadcast_to(pooled, roots.shape).reshape(move.shape)
