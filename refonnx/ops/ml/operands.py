"""The forms that attributes and inputs take throughout the domain."""

from collections.abc import Iterator, Sized
from typing import Any, TypeAlias

import numpy as np

from refonnx.ops.core.checks import require
from refonnx.ops.core.context import check_deadline
from refonnx.values.dtypes import FLOAT32, FLOAT64, INT64, STRING, Array, DType

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Strings: TypeAlias = tuple[str, ...]

_LIST_TYPES: dict[type, DType] = {int: INT64, float: FLOAT32, str: STRING}
_BATCH_ELEMENTS = 1 << 16


def one_of(**attributes: tuple[Any, ...] | Array | None) -> Array:
    """The only one that is set, of attributes that give one list in different types."""
    given = {k: v for k, v in attributes.items() if isinstance(v, np.ndarray) or v}
    require(len(given) == 1, f"exactly one of {', '.join(attributes)} must be set")
    name, value = given.popitem()
    if isinstance(value, np.ndarray):
        require(value.ndim == 1, f"{name} must have rank 1, but has shape {list(value.shape)}")
        return value
    return np.array(value, _LIST_TYPES[type(value[0])])


def require_length(length: int, **lists: Sized) -> None:
    for name, values in lists.items():
        require(len(values) == length, f"{name} has length {len(values)}, but needs {length}")


def matrix(rows: int, columns: int, **attribute: Floats) -> Array:
    """One flat attribute, as a float64 matrix."""
    require_length(rows * columns, **attribute)
    (values,) = attribute.values()
    return np.array(values, FLOAT64).reshape(rows, columns)


def as_rows(x: Array) -> Array:
    """An [N, C] input as it is, and a [C] one as [1, C]."""
    require(x.ndim in (1, 2), f"the input must have rank 1 or 2, but has shape {list(x.shape)}")
    return np.atleast_2d(x)


def batches(rows: int, width: int) -> Iterator[slice]:
    """Slices of rows, few enough at a time that a temporary of `width` per row stays small."""
    step = max(1, _BATCH_ELEMENTS // max(1, width))
    for start in range(0, rows, step):
        check_deadline()
        yield slice(start, start + step)


def split_exactly(x: Array) -> tuple[Array, Array | None]:
    """The nearest float64 and, if some int64 is too long for one, what that leaves over."""
    nearest = x.astype(FLOAT64, copy=False)
    if x.dtype != INT64 or not (np.abs(nearest) >= 2.0**53).any():
        return nearest, None
    low = x & 0xFFFFFFFF
    return nearest, ((x - low).astype(FLOAT64) - nearest) + low


def difference(x: Array, y: Array | float) -> Array:
    """x - y in float64, with the right sign even for the longest integers."""
    nearest, rest = split_exactly(x)
    return nearest - y if rest is None else (nearest - y) + rest
