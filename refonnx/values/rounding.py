"""The one place where a number changes type. Every conversion here rounds once."""

import numpy as np

from refonnx.values.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT32,
    INT64,
    UINT64,
    Array,
    DType,
    Value,
    bit_width,
    finite_range,
    is_float,
    is_integer,
    is_numpy_type,
)
from refonnx.values.memory import FEW_ELEMENTS, require_room
from refonnx.values.sequences import TypedSequence

# What `precision="float64"` replaces. Narrower floats hold quantised data, whose rounding is
# the point of the model and not an error of arithmetic.
ARITHMETIC_FLOATS = frozenset({FLOAT16, BFLOAT16, FLOAT32})


def widen(value: Value) -> Value:
    """A float tensor as float64; anything else as it is."""
    if isinstance(value, np.ndarray) and value.dtype in FLOATS:
        if value.size > FEW_ELEMENTS:
            require_room(value.shape, FLOAT64)
        return value.astype(FLOAT64, copy=False)
    return value


def unrounded_dtype(dtype: DType) -> DType:
    """The type that stands for `dtype` when nothing is rounded between nodes."""
    return FLOAT64 if dtype in ARITHMETIC_FLOATS else dtype


def unrounded(value: Value) -> Value:
    """The value that stands for `value` when nothing is rounded between nodes."""
    if isinstance(value, TypedSequence):
        if value.dtype not in ARITHMETIC_FLOATS:
            return value  # A copy for each trip would make a Loop that fills it quadratic.
        return TypedSequence(map(widen, value), FLOAT64)
    if isinstance(value, list):
        return [unrounded(item) for item in value]
    if isinstance(value, np.ndarray) and value.dtype in ARITHMETIC_FLOATS:
        return widen(value)
    return value


def round_to(x: Array, dtype: DType, *, saturate: bool = False) -> Array:
    """Convert between numeric or boolean types.

    To a float: round to nearest, ties to even; `saturate` turns overflow, and infinity, into the
    largest finite value. To an integer: truncate toward zero, then keep the low bits.
    """
    x = np.asarray(x)
    if x.dtype == dtype and not saturate:
        return x
    if x.size > FEW_ELEMENTS:
        require_room(x.shape, dtype)
    if dtype is FLOAT64 and x.dtype is FLOAT32 and not saturate:  # by far the commonest
        return x.astype(FLOAT64)
    x = _as_native(x)
    if dtype == BOOL:
        return np.asarray(x != 0)
    if is_integer(dtype):
        return (_truncate(x, dtype) if is_float(x.dtype) else x).astype(dtype)
    if not is_float(dtype) or (dtype in (FLOAT32, FLOAT64) and not saturate):
        return x.astype(dtype, copy=False)
    if not is_float(x.dtype):
        x = to_odd_float64(x)
    if dtype.itemsize == 1 and bit_width(dtype) < 8:
        x = np.where(np.isnan(x), 0, x)  # these have no NaN, and would keep its arbitrary sign
    if saturate:
        x = np.asarray(np.clip(x.astype(FLOAT64), *finite_range(dtype)))
    if x.dtype == FLOAT64 and dtype not in (FLOAT16, FLOAT32, FLOAT64):
        x = _to_odd_float32(x)
    return x.astype(dtype)


def _as_native(x: Array) -> Array:
    """The same numbers in a type of numpy's own: casts between two ml_dtypes are unreliable."""
    if is_numpy_type(x.dtype):
        return x
    return x.astype(FLOAT32 if is_float(x.dtype) else INT32)


def _truncate(x: Array, dtype: DType) -> Array:
    """Floats toward zero, in int32, or in 64 bits where `dtype` needs them.

    What does not fit there (NaN and infinity too) becomes that type's lowest value. C leaves this
    undefined; it is what x86 does, spelled out so that every platform gives it. In a type of less
    than a byte, what does not fit becomes 0, as the official test cases expect.
    """
    x = np.trunc(x if x.dtype == FLOAT32 else x.astype(FLOAT64, copy=False))
    low, high = finite_range(dtype)
    if high - low < 255:
        return np.where((x >= low) & (x <= high), x, 0).astype(INT32)
    if dtype == UINT64:
        x = np.where((x >= 2.0**63) & (x < 2.0**64), x - 2.0**64, x)
    carrier = INT64 if high >= 2**31 else INT32
    lowest = float(finite_range(carrier)[0])
    return np.where((x >= lowest) & (x < -lowest), x, lowest).astype(carrier)


# Rounding to odd keeps, in the last bit, whether anything was dropped. A second rounding to a
# type at least two bits narrower then gives what one direct rounding would.


def _to_odd_float32(x: Array) -> Array:
    nearest = x.astype(FLOAT32)
    error = np.abs(nearest.astype(FLOAT64)) - np.abs(x)
    toward_zero = nearest.view(np.uint32) - (error > 0)
    return np.asarray(toward_zero | (np.abs(error) > 0)).view(FLOAT32)


def to_odd_float64(x: Array) -> Array:
    """Any real tensor as float64. Only 64-bit integers can need the rounding."""
    if x.dtype not in (INT64, UINT64):
        return _as_native(x).astype(FLOAT64, copy=False)
    dropped = x & x.dtype.type(0x7FF)
    odd = (x - dropped) | ((dropped != 0) * x.dtype.type(0x800))
    return np.where(np.abs(x.astype(FLOAT64)) < 2.0**53, x, odd).astype(FLOAT64)
