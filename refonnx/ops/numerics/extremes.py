"""The sign of a largest or smallest element that is zero, which numpy leaves to the CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np

from refonnx.values.dtypes import Array, is_float


def has_negative_zero(x: Array) -> bool:
    return is_float(x.dtype) and bool((np.signbit(x) & (x == 0)).any())


def with_ordered_zeros(
    y: Array, x: Array, any_of: Callable[[Array], Any], *, largest: bool
) -> Array:
    """The extremes `y` of `x`, with -0 below +0. `any_of` reduces a mask over the same elements."""
    if not is_float(y.dtype) or y.all() or not has_negative_zero(x):
        return y
    winner = y.dtype.type(0.0 if largest else -0.0)
    found = any_of((x == 0) & (np.signbit(x) != largest))
    return np.where(y == 0, np.where(found, winner, -winner), y)
