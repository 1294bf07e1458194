"""The sizes of a float type's rounding errors."""

from dataclasses import dataclass
from functools import cache

import ml_dtypes
import numpy as np

from refonnx.values.dtypes import FLOAT32, Array, DType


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

    def ulp(self, x: Array) -> Array:
        binade = np.frexp(np.clip(np.abs(x), self.tiny, self.max))[1]
        return np.ldexp(self.eps, binade - 1)


@cache
def format_of(dtype: DType) -> FloatFormat:
    info = ml_dtypes.finfo(dtype)
    return FloatFormat(dtype, float(info.eps), float(info.smallest_normal), float(info.max))


def coarser(dtype: DType, other: DType | None) -> FloatFormat:
    """The format with the larger rounding errors."""
    formats = [format_of(candidate) for candidate in (dtype, other) if candidate is not None]
    return max(formats, key=lambda candidate: candidate.eps)
