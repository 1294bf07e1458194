"""Products of bytes, which are exact, and of floats with weights of a few bits."""

import sys

import numpy as np

from refonnx.native.convolutions import MOST_BYTE_TERMS
from refonnx.native.library import BYTE_TYPES, NARROW_TYPES, Result, c_kernel, ffi, function
from refonnx.native.products import is_small, multiply, tiled_product
from refonnx.native.quantization import centred
from refonnx.native.thin import thin_product
from refonnx.ops.contrib.blocks import block_tables
from refonnx.ops.core.context import reserve
from refonnx.ops.core.define import MICROSOFT
from refonnx.ops.core.registry import DeclinedError
from refonnx.ops.core.shortcuts import shortcut
from refonnx.ops.standard import quantized_linalg
from refonnx.ops.standard.linalg import product_shape
from refonnx.values.dtypes import FLOAT32, INT16, INT32, Array
from refonnx.values.rounding import widen

_MOST_VECTORS = 10  # With more rows, tiles are quicker.


@shortcut(quantized_linalg.centred_product)
def centred_product(a: Array, b: Array, a_zero: Array | None, b_zero: Array | None) -> Result:
    if is_small(a, b) or a.dtype not in BYTE_TYPES or b.dtype not in BYTE_TYPES:
        return NotImplemented
    if min(a.ndim, b.ndim) < 2 or not a.size or a.shape[-1] > MOST_BYTE_TERMS:
        return NotImplemented
    reserve(product_shape(a, b))
    a = centred(a, np.zeros((), a.dtype) if a_zero is None else a_zero)
    zeros = np.zeros((), INT16) if b_zero is None else b_zero.astype(INT16)
    if a.shape[-2] <= _MOST_VECTORS and (b.ndim > 2 or a.size == a.shape[-2] * len(b)):
        try:
            y = thin_product(a, b)
        except DeclinedError:
            return tiled_product(a, b, zeros)
        return y - a.sum(-1, INT32, keepdims=True) * zeros if zeros.any() else y
    return tiled_product(a, b, zeros)


@c_kernel("MatMulNBits", NARROW_TYPES, domain=MICROSOFT)
def mat_mul_n_bits(
    a: Array,
    b: Array,
    scales: Array,
    zero_points: Array | None = None,
    g_idx: Array | None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int,
    accuracy_level: int,
) -> Result:
    """Weights are decoded as they are used, so they never take more room than in the model."""
    if is_small(a, b) or not (a.size and b.size) or g_idx is not None or sys.byteorder == "big":
        return NotImplemented
    if a.shape[-1:] != (K,) or (bias is not None and bias.shape != (N,)):
        return NotImplemented
    b, scales, zero_points = block_tables(b, scales, zero_points, K, N, block_size, bits)
    reserve(shape := (*a.shape[:-1], N))
    tables = [np.ascontiguousarray(x, FLOAT32) for x in (scales, zero_points) if x is not None]
    pointers = [ffi.from_buffer("float[]", x) for x in tables]
    sizes = scales.shape[1], block_size.bit_length() - 1
    codes = function("decode", str(bits)), *[*pointers, ffi.NULL][:2], *sizes
    rows, bytes_ = a.reshape(-1, K), np.ascontiguousarray(b)
    # Views with the shape of the weights, at the address of their codes.
    if len(rows) <= _MOST_VECTORS:
        y = thin_product(rows, np.ndarray((K, N), b.dtype, bytes_, 0, (0, 0)), codes)
        return (y if bias is None else y + widen(bias)).reshape(shape)
    weights = np.ndarray((N, K), b.dtype, bytes_, 0, (0, 0))
    column = None if bias is None else widen(bias)[:, None]
    y = multiply((N, len(rows)), weights, rows.T, column, 0, codes=codes)
    return np.ascontiguousarray(y.T).reshape(shape)
