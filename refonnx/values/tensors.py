"""Tensors from protobuf. They come back read-only, since they belong to the model."""

import math
import sys

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from refonnx.errors import ModelError
from refonnx.values.dtypes import (
    BOOL,
    STRING,
    Array,
    DType,
    bit_width,
    dtype_name,
    dtype_of,
    finite_range,
    is_integer,
    zeros,
)
from refonnx.values.external import MAPPED_FILES, ExternalData
from refonnx.values.memory import require_room


def read_only(x: Array) -> Array:
    view = x.view()
    # `write` as a keyword would double the time of this function.
    view.setflags(False)  # type: ignore[call-arg]
    return view


def decode_tensor(proto: TensorProto, external: ExternalData | None = None) -> Array:
    dtype, shape = dtype_of(proto.data_type), tuple(proto.dims)
    if shape and min(shape) < 0:
        raise ModelError(f"tensor {proto.name!r} has a negative dimension: {list(shape)}")
    try:
        return read_only(_elements(proto, dtype, math.prod(shape), external).reshape(shape))
    except UnicodeDecodeError as error:
        raise ModelError(f"tensor {proto.name!r} holds a string that is not UTF-8") from error
    except (ValueError, TypeError, OverflowError) as error:
        cause = f"the data of tensor {proto.name!r} does not fit its type and dimensions"
        raise ModelError(f"{cause}, {dtype_name(dtype)}{list(shape)}: {error}") from error


def _elements(proto: TensorProto, dtype: DType, count: int, external: ExternalData | None) -> Array:
    if dtype == STRING:
        _require_count(len(proto.string_data), count, "strings")
        # Not through a numpy string type, which would drop trailing NULs.
        return np.array([item.decode() for item in proto.string_data], STRING)
    bits = bit_width(dtype)
    size = -(-count * bits // 8)
    if proto.data_location == TensorProto.EXTERNAL:
        if external is None and not MAPPED_FILES.holds(proto):
            raise ModelError(f"tensor {proto.name!r} has external data: load the model by its path")
        raw = (external or MAPPED_FILES).read(proto, size)
    elif data := proto.raw_data:
        raw = np.frombuffer(data, np.uint8)
    else:
        return _listed_elements(proto, dtype, bits, size if bits in (2, 4) else count)
    _require_count(raw.size, size, "bytes")
    if bits < 8:
        require_room([count], dtype)
        packed = TensorProto(data_type=proto.data_type, dims=[count], raw_data=raw.tobytes())
        return numpy_helper.to_array(packed)
    if dtype == BOOL:
        return np.asarray(raw != 0)
    elements = raw.view(dtype) if sys.byteorder == "little" else raw.view(dtype).byteswap()
    if elements.flags.aligned:
        return elements
    require_room([count], dtype)
    return elements.copy()


def _listed_elements(proto: TensorProto, dtype: DType, bits: int, count: int) -> Array:
    """From `float_data` and its like. Narrow floats are listed as bits, and 2 or 4 bits packed."""
    field = helper.tensor_dtype_to_field(proto.data_type)
    listed = getattr(proto, field)[:]
    _require_count(len(listed), 2 * count if dtype.kind == "c" else count, f"values in {field}")
    if field in ("int32_data", "uint64_data") and listed and dtype != BOOL:
        width = max(bits, 8)
        as_numbers = is_integer(dtype) and bits >= 8
        low, high = finite_range(dtype) if as_numbers else (-(2 ** (width - 1)), 2**width - 1)
        if min(listed) < low or max(listed) > high:
            raise ValueError(f"{field} holds a value outside [{low}, {high}]")
    if not listed or dtype.kind in "iub" or (dtype.kind == "f" and bits >= 32):
        return np.array(listed, dtype)
    if proto.HasField("raw_data"):  # It is empty, but `to_array` would go by it.
        proto = TensorProto(data_type=proto.data_type, dims=proto.dims, **{field: listed})
    return numpy_helper.to_array(proto)


def _require_count(found: int, needed: int, unit: str) -> None:
    if found != needed:
        raise ValueError(f"it has {found} {unit} and needs {needed}")


def decode_sparse_tensor(proto: SparseTensorProto, external: ExternalData | None = None) -> Array:
    """The dense tensor that a sparse one stands for."""
    what, shape = f"sparse tensor {proto.values.name!r}", tuple(proto.dims)
    if shape and min(shape) < 0:
        raise ModelError(f"{what} has a negative dimension: {list(shape)}")
    values = decode_tensor(proto.values, external)
    require_room(shape, values.dtype)
    try:
        dense = zeros(shape, values.dtype)
        if values.size or proto.HasField("indices"):
            positions = _positions(decode_tensor(proto.indices, external), values, shape)
            dense.reshape(-1)[positions] = values
    except ValueError as error:
        raise ModelError(f"{what} is malformed: {error}") from error
    return read_only(dense)


def _positions(indices: Array, values: Array, shape: tuple[int, ...]) -> Array:
    """Where each value goes in the flattened tensor."""
    if indices.dtype.kind != "i":
        raise ValueError(f"its indices are {dtype_name(indices.dtype)}, not int64")
    if values.ndim != 1 or indices.shape not in (values.shape, (*values.shape, len(shape))):
        raise ValueError(
            f"indices of shape {list(indices.shape)} do not fit values of shape "
            f"{list(values.shape)} and dimensions {list(shape)}"
        )
    if np.any((indices < 0) | (indices >= (math.prod(shape) if indices.ndim == 1 else shape))):
        raise ValueError(f"an index is out of range for dimensions {list(shape)}")
    if indices.ndim == 2:
        indices = indices @ np.array([math.prod(shape[k + 1 :]) for k in range(len(shape))], int)
    if np.unique(indices).size < indices.size:
        raise ValueError("an index is listed twice")
    return indices
