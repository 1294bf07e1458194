"""The sizes of a float type's rounding errors."""

import sys
from dataclasses import dataclass, replace
from functools import cache

import ml_dtypes
import numpy as np

from refonnx.values.dtypes import FLOAT32, Array, DType

MASK = -1e9  # From here down, a number is there to hide a score from a Softmax.


@dataclass(frozen=True, slots=True)
class FloatFormat:
    dtype: DType
    eps: float  # one ULP at 1
    tiny: float  # the smallest normal
    max: float

    @property
    def unit(self) -> float:
        """The largest relative error of one rounding."""
        return self.eps / 2

    @property
    def underflow(self) -> float:
        """What one operation can lose at the bottom of the range. float32 hardware may flush."""
        return max(self.tiny * self.eps, min(self.tiny, format_of(FLOAT32).tiny))

    @property
    def is_bounded(self) -> bool:
        return self == format_of(self.dtype)

    def unbounded(self) -> "FloatFormat":
        """The same digits, for a backend that does not overflow."""
        return replace(self, max=sys.float_info.max)

    def ulp(self, x: Array) -> Array:
        binade = np.frexp(np.minimum(np.maximum(np.abs(x), self.tiny), self.max))[1]
        return np.ldexp(self.eps, binade - 1)


@cache
def format_of(dtype: DType) -> FloatFormat:
    info = ml_dtypes.finfo(dtype)
    return FloatFormat(dtype, float(info.eps), float(info.smallest_normal), float(info.max))


def coarser(f: FloatFormat, other: FloatFormat | None) -> FloatFormat:
    """The format with the larger rounding errors."""
    return f if other is None or other.eps <= f.eps else other


EVERY_OPERATOR = frozenset({"*"})


@dataclass(frozen=True, slots=True)
class Arithmetic:
    """What is known of how a backend computes."""

    narrow: FloatFormat | None = None  # It may use this, where the model declares a wider type.
    widened: frozenset[str] = frozenset()  # These operators take 16-bit floats through float32.

    def widens(self, operator: str) -> bool:
        return operator in self.widened or self.widened >= EVERY_OPERATOR

    def inside(self, operator: str) -> "Arithmetic":
        """For the parts of a fused operator."""
        return Arithmetic(self.narrow, EVERY_OPERATOR if self.widens(operator) else frozenset())
