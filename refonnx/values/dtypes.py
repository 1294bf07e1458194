"""ONNX element types as numpy dtypes."""

from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from refonnx.errors import ModelError, UnsupportedError

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
# A tensor, a sequence (list), a map (dict) or an empty optional (None).
Value: TypeAlias = Any

BOOL = np.dtype(np.bool_)
INT16 = np.dtype(np.int16)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
UINT64 = np.dtype(np.uint64)
FLOAT16 = np.dtype(np.float16)
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
STRING = np.dtype(object)

_DTYPES: dict[int, DType] = {
    code: np.dtype(helper.tensor_dtype_to_np_dtype(code))
    for code in TensorProto.DataType.values()
    if code != TensorProto.UNDEFINED
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_NAMES = {dtype: TensorProto.DataType.Name(code).lower() for code, dtype in _DTYPES.items()}

# By the name in ONNX type strings: "float", "double", "float8e4m3fn", ...
DTYPES_BY_NAME = {name: dtype for dtype, name in _NAMES.items()}
FLOATS = frozenset(dtype for dtype in _CODES if "float" in dtype.name)
INTEGERS = frozenset(dtype for dtype in _CODES if "int" in dtype.name)


def dtype_of(code: int) -> DType:
    """The dtype for a `TensorProto.DataType`."""
    if code in _DTYPES:
        return _DTYPES[code]
    if code <= 0:
        raise ModelError(f"element type {code} is undefined")
    raise UnsupportedError(f"element type {code} is unknown to the installed onnx")


def code_of(dtype: DType) -> int:
    """The `TensorProto.DataType` for a dtype."""
    return _CODES[dtype]


def canonical_dtype(dtype: DType) -> DType | None:
    """Our one object for a type in any byte order and under any C name. None if ONNX lacks it."""
    code = _CODES.get(dtype if dtype.isnative else dtype.newbyteorder("="))
    return None if code is None else _DTYPES[code]


def onnx_name(dtype: DType) -> str:
    """The name in ONNX type strings."""
    return _NAMES.get(dtype) or dtype.name


def dtype_name(dtype: DType) -> str:
    """The name in messages."""
    return "string" if dtype == STRING else dtype.name


def is_float(dtype: DType) -> bool:
    return dtype in FLOATS


def is_integer(dtype: DType) -> bool:
    return dtype in INTEGERS


@cache
def is_numpy_type(dtype: DType) -> bool:
    """False for the types that ml_dtypes adds."""
    return dtype.type.__module__ == "numpy"


@cache
def bit_width(dtype: DType) -> int:
    """Bits per element in a serialised tensor, where sub-byte types are packed."""
    if is_float(dtype):
        return int(ml_dtypes.finfo(dtype).bits)
    return int(ml_dtypes.iinfo(dtype).bits) if is_integer(dtype) else 8 * dtype.itemsize


@cache
def finite_range(dtype: DType) -> tuple[Any, Any]:
    """The lowest and the highest finite value, as Python numbers."""
    if is_float(dtype):
        floats = ml_dtypes.finfo(dtype)
        return float(floats.min), float(floats.max)
    if dtype == BOOL:
        return False, True
    integers = ml_dtypes.iinfo(dtype)
    return int(integers.min), int(integers.max)


def zeros(shape: tuple[int, ...] | list[int], dtype: DType) -> Array:
    """A tensor of the type's zero, which for strings is the empty string."""
    return np.full(shape, "", STRING) if dtype == STRING else np.zeros(shape, dtype)
