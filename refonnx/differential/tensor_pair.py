"""One tensor of one output beside the backend's, and what the two say of each other."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from refonnx.differential import elements
from refonnx.differential.comparison import Discrepancy, Element
from refonnx.differential.executed import as_float64, finite, is_float_tensor, magnitude
from refonnx.differential.formats import FloatFormat, coarser, format_of
from refonnx.differential.origins import Origin, Ties
from refonnx.differential.tolerance.leeway import Leeway, Witness
from refonnx.differential.tolerance.patterns import worst_group
from refonnx.values.dtypes import FLOAT16, STRING, Array
from refonnx.values.plain import to_plain

SAMPLES = 8  # wrong elements in a report
# However wide the tolerance, a result is not called right if it is further off than this,
MOST_ERROR = 0.04  # in relative RMS,
MOST_CASCADE_ERROR = 0.25  # or than this where ties cascade;
PART_ERROR = 0.06  # nor if a row, channel or tile is off by well over this share of its scale,
FAR = 0.25  # or one element by this.
INTEGER_DIGITS = 1e-5  # of a large integer, which float32 arithmetic may lose


@dataclass(eq=False)
class TensorPair:
    position: int
    path: str  # inside a sequence or a map
    expected: Array
    actual: Array
    origin: Origin
    narrow: FloatFormat | None

    def __post_init__(self) -> None:
        mask, f, ours, theirs = self.origin.mask, None, self.expected, self.actual
        self.counted = (
            np.ones(ours.shape, bool) if mask is None else ~np.broadcast_to(mask, ours.shape)
        )
        if is_float_tensor(ours):
            f = coarser(format_of(ours.dtype), self.narrow)
        self.leeway = Leeway(ours, self.counted, f, self.origin.ties == Ties.CASCADE)
        self.is_same = (
            ours.dtype != STRING and ours.size < 1 << 16 and ours.tobytes() == theirs.tobytes()
        )
        self.distance = np.zeros(ours.shape) if self.is_same else self.distance_to(ours)
        self._fault: tuple[int, Array | Witness | None] = -1, None
        # The same, or to a result with nothing rounded between nodes if that is nearer.
        self.nearest = self.distance
        self.negligible = 0.0  # A result below this is near zero at its own scale.
        self.may_vanish = False  # whether it is so, and may be all zeros
        self.is_measured = True  # whether `leeway` has grown enough to say what is allowed
        self.is_excused = False  # whether a fault of the type, and not of the backend, explains it

    def distance_to(self, reference: Array) -> Array:
        return np.where(self.counted, elements.distances(reference, self.actual), 0.0)

    @property
    def key(self) -> str:
        return f"output_{self.position}{self.path}"

    def fault(self) -> Array | Witness | None:
        """The wrong elements, or else a test that the elements fail together."""
        if self.is_same or self.is_excused:
            return None
        if self._fault[0] != self.leeway.admitted:
            wrong = self.distance > self.leeway.allowed
            found = wrong if wrong.any() else self.leeway.witness(self.actual, self.distance)
            self._fault = self.leeway.admitted, found
        return self._fault[1]

    def agrees_where_open(self) -> bool:
        """Our own result is a legal one too, so one that is as good as equal to it is right."""
        if self.is_same:
            return True
        distance, f = elements.distances(self.expected, self.actual), self.leeway.format
        if f is None:
            return not distance[~self.counted].any()
        size = magnitude(self.expected)
        close = min(128 * f.eps, 4 * format_of(FLOAT16).eps) * np.maximum(size, np.median(size))
        return bool((self.counted | (distance <= close)).all())

    def far_elements(self, scale: float) -> int:
        """How many elements are too far off to be called right, whatever the tolerance.

        All are, if one is: only where ties cascade can a sound backend stray far in a few.
        """
        leeway, distance = self.leeway, self.nearest
        if self.is_same or not distance.any():
            return 0
        if self.is_excused or (self._is_blank() and not self.may_vanish):
            return leeway.count
        if leeway.format is None or self.expected.itemsize == 1:
            # One step is as near as whole numbers get.
            step = 1.0 if leeway.format is None else leeway.format.ulp(leeway.values)
            if leeway.cascades:
                return int(
                    np.count_nonzero(distance > np.maximum(step, np.std(leeway.values)) * scale)
                )
            if self.origin.ties and self.origin.maker is None and self.expected.itemsize == 8:
                step = 0.0  # It may be an index, whose neighbour is no nearer than any other.
            near = np.maximum(step, INTEGER_DIGITS * np.abs(leeway.values))
            return leeway.count * bool((distance > near * scale).any())
        size = max(leeway.scale, self.negligible / MOST_ERROR * (leeway.scale <= self.negligible))
        if distance.max() <= MOST_ERROR * size:
            return 0
        error = ratio(leeway.rms(distance), size) / scale
        shares = (
            np.where(distance > 0, distance / np.maximum(np.abs(leeway.values), size), 0.0) / scale
        )
        if leeway.cascades:
            return leeway.count if error > MOST_CASCADE_ERROR else int(np.count_nonzero(shares > 1))
        is_far = error > MOST_ERROR or shares.max() > FAR
        return leeway.count * bool(
            is_far or worst_group(shares / PART_ERROR, self.counted, leeway.values)
        )

    def note_echo(self, twin: Array | None) -> None:
        """An element that jumped at a near-tie is right if a twin jumped to the same place."""
        if twin is not None and twin.shape == self.expected.shape:
            apart, f = (
                self.distance_to(elements.as_declared(twin, self.expected)),
                self.leeway.format,
            )
            has_jumped = self.distance > (
                0 if f is None else 8 * f.eps * np.abs(self.leeway.values)
            )
            near = 0 if f is None else finite(self.distance) / 8
            self.nearest = np.where(has_jumped & (apart <= near), 0.0, self.nearest)

    def _is_blank(self) -> bool:
        """Whether the backend gave only zeros, and is more than a whole number's one step off."""
        if self.actual.dtype == STRING or self.actual[self.counted].any():
            return False
        return self.leeway.format is not None or self.distance.size > 2 or self.distance.max() > 1

    @cached_property
    def products(self) -> tuple[float, float, float] | None:
        """Of the two tensors with each other and with themselves, where both are finite."""
        if self.expected.dtype == STRING or self.expected.dtype.kind == "c":
            return None
        unit = self.leeway.scale or 1.0
        ours, theirs = self.leeway.values / unit, finite(self.actual) * self.counted / unit
        pairs = (ours, theirs), (ours, ours), (theirs, theirs)
        both, first, second = (float(np.vdot(a, b)) for a, b in pairs)
        return both, first, second

    def discrepancy(self, name: str, fault: Array | Witness) -> Discrepancy:
        allowed: Any = self.leeway.allowed
        wrong, pattern, excess = fault, "", None
        if isinstance(fault, Witness):
            wrong, pattern = (fault.weights != 0) & (self.distance > 0), fault.label
            allowed = self.leeway.limits() if fault.limits is None else fault.limits
            excess = ratio(fault.found, fault.most)
        at = np.flatnonzero(np.asarray(wrong))
        distance, allowed = (
            self.distance.flat[at],
            np.broadcast_to(allowed, self.distance.shape).flat[at],
        )
        worst = []
        for which in np.lexsort((-distance, -(distance / allowed)))[:SAMPLES]:
            index = tuple(map(int, np.unravel_index(at[which], self.expected.shape)))
            values = to_plain(self.expected[index]), to_plain(self.actual[index])
            worst.append(Element(index, *values, float(distance[which]), float(allowed[which])))
        counts = at.size, self.expected.size
        return Discrepancy(name, self.path, "value", "", "", *counts, tuple(worst), pattern, excess)

    def signs_of_zeros_count(self) -> None:
        """For floats that were only moved."""
        ours, theirs = as_float64(self.expected), as_float64(self.actual)
        flipped = (ours == 0) & (np.signbit(ours) != np.signbit(theirs)) & self.counted
        self.distance = np.where(flipped & (self.distance == 0), math.ulp(0.0), self.distance)


def ratio(a: float, b: float) -> float:
    return a / b if b else math.inf if a else 0.0
