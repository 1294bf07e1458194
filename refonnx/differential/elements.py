"""Two values side by side: first their structure, then element by element."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from refonnx.differential.executed import as_float64
from refonnx.differential.formats import format_of
from refonnx.values.dtypes import FLOAT32, STRING, Array, Value, dtype_name, is_float, is_integer
from refonnx.values.rounding import round_to
from refonnx.values.types import describe, describe_shape

Kind = Literal["structure", "type", "shape", "value"]


@dataclass(frozen=True, slots=True)
class Misfit:
    """Why two values cannot be compared element by element."""

    path: str
    kind: Kind
    expected: str
    actual: str


def tensors(value: Value, path: str = "") -> Iterator[tuple[str, Array]]:
    """The tensors in a value, each with its place: `[2]` in a sequence, `{}` for a map's values."""
    if isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from tensors(item, f"{path}[{index}]")
    elif isinstance(value, Mapping):
        items = [value[key] for key in sorted(value, key=str)]
        numbers = all(isinstance(item, float) for item in items)  # as ZipMap gives them
        yield f"{path}{{}}", np.array(items, FLOAT32) if numbers else as_tensor(items)
    elif value is not None:
        yield path, as_tensor(value)


def as_tensor(value: Value) -> Array:
    """In our conventions. The byte order and the kind of string are not part of an ONNX type."""
    try:
        tensor = np.asarray(value)
    except ValueError:  # ragged
        tensor = np.asarray(value, STRING)
    if tensor.dtype.kind in "UST":
        return (
            tensor.astype(str).astype(STRING) if tensor.dtype.kind == "S" else tensor.astype(STRING)
        )
    return tensor if tensor.dtype.isnative else tensor.astype(tensor.dtype.newbyteorder("="))


def misfit(expected: Value, actual: Value, path: str = "", *, shapes: bool = True) -> Misfit | None:
    """The first difference in structure, element type or, with `shapes`, in a length."""
    if isinstance(expected, list):
        if not isinstance(actual, list | tuple):
            return Misfit(path, "structure", describe(expected), describe(actual))
        if shapes and len(expected) != len(actual):
            return Misfit(path, "shape", f"{len(expected)} items", f"{len(actual)} items")
        found = (
            misfit(ours, theirs, f"{path}[{index}]", shapes=shapes)
            for index, (ours, theirs) in enumerate(zip(expected, actual, strict=False))
        )
        return next(filter(None, found), None)
    if isinstance(expected, Mapping) and isinstance(actual, Mapping):
        if expected.keys() != actual.keys():
            return Misfit(path, "structure", f"keys {list(expected)}", f"keys {list(actual)}")
    elif any(isinstance(value, Mapping) or value is None for value in (expected, actual)):
        same = expected is None and actual is None
        return None if same else Misfit(path, "structure", describe(expected), describe(actual))
    ours = next(tensors(expected))[1]
    theirs = next(tensors(actual))[1] if isinstance(actual, Mapping) else as_tensor(actual)
    if ours.dtype != theirs.dtype:
        return Misfit(path, "type", dtype_name(ours.dtype), dtype_name(theirs.dtype))
    if shapes and ours.shape != theirs.shape:
        return Misfit(path, "shape", describe_shape(ours.shape), describe_shape(theirs.shape))
    return None


def distances(expected: Array, actual: Array) -> Array:
    """How far apart the elements are, in float64. It is 0 only where they are equal."""
    if expected.dtype == STRING:
        return np.where(expected == actual, 0.0, np.inf)
    if expected.dtype.kind == "c":
        parts = (distance(part(expected), part(actual)) for part in (np.real, np.imag))
        return as_float64(np.maximum(*parts))
    if is_float(expected.dtype):
        ours, theirs, f = as_float64(expected), as_float64(actual), format_of(expected.dtype)
        if not np.isinf(theirs).any():
            return distance(ours, theirs)
        # For a result at the top of the range, infinity is the next value up.
        topped = np.isinf(theirs) & np.isfinite(ours) & (ours * np.sign(theirs) > f.max / 2)
        return np.where(topped, f.max - np.abs(ours) + f.max * f.unit, distance(ours, theirs))
    if is_integer(expected.dtype) and expected.itemsize == 8:
        gap = np.maximum(expected, actual) - np.minimum(expected, actual)
        return as_float64(np.asarray(gap).astype(np.uint64))
    return np.asarray(np.abs(as_float64(expected) - as_float64(actual)))


def distance(a: Array, b: Array) -> Array:
    """|a - b|, where NaN equals NaN and is infinitely far from every number."""
    gap = np.abs(a - b)
    if np.isfinite(gap).all():
        return np.asarray(gap)
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0.0, np.nan_to_num(gap, nan=np.inf, posinf=np.inf))


def as_declared(x: Array, expected: Array) -> Array:
    """The result of a run that may have kept float64, in the type that the model declares."""
    return round_to(x, expected.dtype) if is_float(expected.dtype) else x
