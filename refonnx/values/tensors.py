"""Tensors from protobuf. They come back read-only, since they belong to the model."""

import math
import sys

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from refonnx.errors import ModelError
from refonnx.values.dtypes import BOOL, STRING, Array, DType, bit_width, dtype_of, zeros
from refonnx.values.external import ExternalData


def read_only(x: Array) -> Array:
    view = x.view()
    view.setflags(write=False)
    return view


def decode_tensor(proto: TensorProto, external: ExternalData | None = None) -> Array:
    dtype, shape = dtype_of(proto.data_type), tuple(proto.dims)
    if shape and min(shape) < 0:
        raise ModelError(f"tensor {proto.name!r} has a negative dimension: {list(shape)}")
    try:
        return read_only(_elements(proto, dtype, math.prod(shape), external).reshape(shape))
    except (ValueError, TypeError, OverflowError) as error:
        cause = f"the data of tensor {proto.name!r} does not fit {dtype.name}{list(shape)}"
        raise ModelError(f"{cause}: {error}") from error


def _elements(proto: TensorProto, dtype: DType, count: int, external: ExternalData | None) -> Array:
    if dtype == STRING:
        # Not through a numpy string type, which would drop trailing NULs.
        return np.array([item.decode() for item in proto.string_data], STRING)
    size = -(-count * bit_width(dtype) // 8)
    if proto.data_location == TensorProto.EXTERNAL:
        if external is None:
            raise ModelError(f"tensor {proto.name!r} has external data: load the model by its path")
        raw = external.read(proto, size)
    elif proto.HasField("raw_data"):
        raw = np.frombuffer(proto.raw_data, np.uint8)
    else:
        return numpy_helper.to_array(proto)
    if raw.size != size:
        raise ValueError(f"it has {raw.size} bytes and needs {size}")
    if bit_width(dtype) < 8:
        packed = TensorProto(data_type=proto.data_type, dims=[count], raw_data=raw.tobytes())
        return numpy_helper.to_array(packed)
    if dtype == BOOL:
        return np.asarray(raw != 0)
    elements = raw.view(dtype) if sys.byteorder == "little" else raw.view(dtype).byteswap()
    return elements if elements.flags.aligned else elements.copy()


def decode_sparse_tensor(proto: SparseTensorProto, external: ExternalData | None = None) -> Array:
    """The dense tensor that a sparse one stands for."""
    values, indices = decode_tensor(proto.values, external), decode_tensor(proto.indices, external)
    shape = tuple(proto.dims)
    try:
        dense = zeros(shape, values.dtype)
        if indices.ndim == 1:
            dense[np.unravel_index(indices, shape)] = values
        else:
            dense.flat[np.ravel_multi_index(tuple(indices.T), shape)] = values
    except (ValueError, TypeError, IndexError) as error:
        raise ModelError(f"sparse tensor {proto.values.name!r} is malformed: {error}") from error
    return read_only(dense)
