"""Whatever a caller holds, as a tensor. Arrays keep their type; Python values take the model's."""

import math
import numbers
import reprlib
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from refonnx.errors import FeedError, RefOnnxError
from refonnx.values.dtypes import (
    BOOL,
    FLOAT64,
    INT64,
    STRING,
    UINT64,
    Array,
    DType,
    canonical_dtype,
    dtype_name,
    finite_range,
    is_float,
    is_integer,
)
from refonnx.values.memory import require_room
from refonnx.values.rounding import round_to

_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")


def to_tensor(value: Any, dtype: DType | None, what: str) -> Array:
    """`value` as an aligned, native array of `dtype`, or of any ONNX type if that is None."""
    if value is None:
        raise FeedError(f"{what} is None, but the input is not optional")
    try:
        if isinstance(value, np.generic | numbers.Number | str | bytes | list | tuple | range):
            return _from_python(value, dtype, what)
        return _from_array(_as_array(value, what), dtype, what)
    except (RefOnnxError, MemoryError):
        raise
    except Exception as error:  # The value's own methods may raise anything.
        kind = type(value).__name__
        raise FeedError(f"{what}, a {kind}, cannot be read as an array: {error}") from error


def _as_array(value: Any, what: str) -> Array:
    if type(value) is np.ndarray:
        return value
    _require_unmasked(value, what)
    speaks_numpy = any(hasattr(value, name) for name in _ARRAY_PROTOCOLS)
    if hasattr(value, "__dlpack__") and not speaks_numpy:
        return np.from_dlpack(value)
    array = np.asarray(value)
    if array.dtype == STRING and not array.ndim and not speaks_numpy:
        raise FeedError(f"{what} has type {type(value).__name__}, which is not a tensor")
    return array


def _require_unmasked(value: Any, what: str) -> None:
    if isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise FeedError(f"{what} has masked elements, which ONNX cannot express: fill them")


def _from_array(array: Array, dtype: DType | None, what: str) -> Array:
    if array.dtype.kind in "OUST" and (dtype is None or dtype == STRING):
        return _strings(array, what)
    own = canonical_dtype(array.dtype)
    if own is None or (dtype is not None and own != dtype):
        found = "string" if array.dtype.kind in "UST" else array.dtype.name
        wanted = "ONNX lacks it" if dtype is None else f"the model takes {dtype_name(dtype)}"
        raise FeedError(f"{what} has type {found}, but {wanted}")
    if array.dtype.isnative and array.flags.aligned:
        return array.view(own)
    # What a broadcast repeats is converted once.
    distinct = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
    require_room(distinct.shape, own)
    return np.broadcast_to(distinct.astype(own), array.shape)


def _strings(array: Array, what: str) -> Array:
    require_room(array.shape, STRING)
    items = array.astype(STRING, copy=False).ravel().tolist()
    try:
        if set(map(type, items)) - {str}:
            items = [_string(item, what) for item in items]
        "".join(set(items)).encode()
    except UnicodeError as error:
        raise FeedError(f"{what} holds a string that is not valid UTF-8") from error
    return np.array(items, STRING).reshape(array.shape)


def _string(item: Any, what: str) -> str:
    if isinstance(item, np.ndarray) and not item.ndim:
        item = item.item()
    if isinstance(item, bytes):
        return item.decode()
    if not isinstance(item, str):
        _refuse_item(item, STRING, what)
    return "".join(item)  # A subclass's `__str__` may say something else.


def _from_python(value: Any, dtype: DType | None, what: str) -> Array:
    if isinstance(value, range):
        require_room([len(value)], INT64)
    if isinstance(value, list | tuple) and value and not isinstance(value[0], int | float | str):
        for row in value:
            _require_unmasked(row, what)
    try:
        # numpy would turn a number among strings into text, and drop a string's trailing NULs.
        array = np.array(value, STRING) if dtype == STRING else np.asarray(value)
    except ValueError as error:
        raise FeedError(f"{what} is ragged: its rows differ in length") from error
    if dtype is None:
        texts = array.dtype.kind in "US"
        return _from_array(np.array(value, STRING) if texts else array, None, what)
    if dtype == STRING:
        return _strings(array, what)
    if array.dtype.kind in "mM":
        return _from_array(array, dtype, what)
    with np.errstate(all="ignore"):
        if canonical_dtype(array.dtype) != dtype and _may_be_misread(array):
            items = np.array(value, STRING).ravel().tolist()
            array = _exact_numbers(items, dtype, what).reshape(array.shape)
        return _without_loss(array, dtype, what).view(dtype)


def _may_be_misread(array: Array) -> bool:
    """numpy makes floats of large integers in mixed company, and objects or text of the rest."""
    if array.dtype == FLOAT64:
        return bool(np.any(np.isfinite(array) & (np.abs(array) >= 2.0**53)))
    return array.dtype == STRING or canonical_dtype(array.dtype) is None


def _exact_numbers(items: Sequence[Any], dtype: DType, what: str) -> Array:
    """The items, in a type from which they convert to `dtype` as their exact values would."""
    items = [item.item() if isinstance(item, np.generic | np.ndarray) else item for item in items]
    for item in items:
        if not isinstance(item, numbers.Number):
            _refuse_item(item, dtype, what)
    if dtype.kind == "c":
        return np.array([complex(item) for item in items])
    if is_float(dtype):
        return np.array([_to_float(item, dtype, what) for item in items], FLOAT64)
    low, high = finite_range(dtype)
    for item in items:
        if not low <= item <= high or item != int(item):
            _refuse_value(item, dtype, what)
    return np.array([int(item) for item in items], UINT64 if dtype == UINT64 else INT64)


def _to_float(number: Any, dtype: DType, what: str) -> float:
    """Rounded to odd, if it is to be rounded again."""
    try:
        nearest = float(number)
    except OverflowError:
        nearest = math.inf
    if math.isinf(nearest) and nearest != number:
        _refuse_value(number, dtype, what)
    if dtype == FLOAT64 or nearest == number or nearest / math.ulp(nearest) % 2:
        return nearest
    return math.nextafter(nearest, math.inf if number > nearest else -math.inf)


def _without_loss(array: Array, dtype: DType, what: str) -> Array:
    if array.dtype == dtype:
        return array
    if array.dtype.kind == "c" and dtype.kind != "c":
        _require_all(array.imag == 0, array, dtype, what)
        array = array.real
    converted = round_to(array, dtype)
    if dtype.kind == "c":
        kept = np.isfinite(converted) == np.isfinite(array)
    elif is_float(dtype):
        kept = _only_rounded(round_to(array, FLOAT64), round_to(converted, FLOAT64), dtype)
    elif array.dtype == BOOL or is_integer(array.dtype):
        low, high = finite_range(dtype)
        whole = array if array.dtype == UINT64 else round_to(array, INT64)
        kept = (whole >= int(low)) & (whole <= int(high))
    else:
        kept = round_to(converted, FLOAT64) == round_to(array, FLOAT64)
    _require_all(kept, array, dtype, what)
    return converted


def _only_rounded(before: Array, after: Array, dtype: DType) -> Any:
    """Where nothing overflowed, be it to infinity, to NaN, or to a type's largest value."""
    rounded = np.isfinite(before) & np.isfinite(after)
    if dtype.itemsize == 1:
        rounded &= np.abs(before) <= 1.125 * finite_range(dtype)[1]
    return rounded | (before == after) | (np.isnan(before) & np.isnan(after))


def _require_all(kept: Any, array: Array, dtype: DType, what: str) -> None:
    if not np.all(kept):
        _refuse_value(array.ravel()[np.argmin(kept)].item(), dtype, what)


def _refuse_value(number: Any, dtype: DType, what: str) -> NoReturn:
    huge = isinstance(number, int) and number.bit_length() > 128
    shown = f"an integer of {number.bit_length()} bits" if huge else number
    raise FeedError(f"{what} holds {shown}, which does not fit its type, {dtype_name(dtype)}")


def _refuse_item(item: Any, dtype: DType, what: str) -> NoReturn:
    if isinstance(item, list | tuple | np.ndarray):
        raise FeedError(f"{what} is ragged: its rows differ in length")
    found = f"{reprlib.repr(item)}, of type {type(item).__name__}"
    raise FeedError(f"{what} holds {found}, but the model takes {dtype_name(dtype)}")
