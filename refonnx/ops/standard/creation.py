"""Operators that make a tensor from attributes, a shape or a few scalars."""

import math
from typing import Any

import numpy as np

from refonnx.ops.core.checks import require, scalar
from refonnx.ops.core.context import reserve
from refonnx.ops.core.define import accumulating, exact
from refonnx.ops.core.facts import ALL, COMPUTES, HOLDS
from refonnx.ops.standard.shapes import sizes_of
from refonnx.values.dtypes import FLOAT32, FLOAT64, INT64, STRING, Array, DType

# By the attribute that gives one element. Its plural gives a list.
_ELEMENTS: dict[str, DType] = {"value_float": FLOAT32, "value_int": INT64, "value_string": STRING}


@exact("Constant", HOLDS(touches="none"), typed_by="value")
def constant(**forms: Any) -> Array:
    given = [np.asarray(x, _ELEMENTS.get(name.removesuffix("s"))) for name, x in forms.items()]
    require(len(given) == 1, "exactly one of the value attributes must be given")
    return given[0]


@exact("ConstantOfShape", HOLDS(steers=(0,)), typed_by="value")
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    fill = np.zeros((), FLOAT32) if value is None else scalar(value, "value")
    sizes = sizes_of(shape, "shape")
    reserve(sizes, fill.dtype)
    return np.full(sizes, fill, fill.dtype)


@exact("EyeLike", COMPUTES(unread=(0,)), typed_by="dtype")
def eye_like(x: Array, *, k: int, dtype: DType | None = None) -> Array:
    require(x.ndim == 2, f"the input must have rank 2, not {x.ndim}")
    rows, columns = x.shape
    return np.eye(rows, columns, min(max(k, -rows), columns), x.dtype if dtype is None else dtype)


@accumulating("Range", COMPUTES(steers=ALL))
def range_(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    """Each element is start + i * delta, so no error builds up and `stash_type` has no effect."""
    first, end = scalar(start, "start").item(), scalar(limit, "limit").item()
    step = scalar(delta, "delta").item()
    require(step != 0, "delta cannot be 0")
    count = _count(first, end, step) if start.dtype == FLOAT64 else max(-((first - end) // step), 0)
    reserve([count], start.dtype)
    # Integers may wrap on the way, but each result is between start and limit, so it wraps back.
    steps = np.arange(count, dtype=FLOAT64 if start.dtype == FLOAT64 else INT64)
    if count and math.isinf(count * step):  # Halves are exact at this size, and do not overflow.
        return np.where(steps == 0, first, (first / 2 + steps * (step / 2)) * 2)
    result: Array = first + steps * step
    return result


def _count(start: float, limit: float, delta: float) -> int:
    span = limit - start
    quotient = span / delta if math.isfinite(span) else (limit / 2 - start / 2) / delta * 2
    require(quotient < math.inf, f"the range from {start} to {limit} by {delta} has no end")
    if quotient == 0 and span and math.isfinite(delta):  # It underflowed.
        return int((span > 0) == (delta > 0))
    return math.ceil(max(quotient, 0))
