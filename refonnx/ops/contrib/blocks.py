"""Weights of a few bits each, with a scale and a zero point for every block of them."""

import math
from functools import partial
from typing import Literal

import numpy as np

from refonnx.ops.contrib.fused import with_bias
from refonnx.ops.contrib.schemas import REALS, contrib, supported
from refonnx.ops.core.checks import normalize_axis, require, require_shape
from refonnx.ops.core.context import reserve
from refonnx.ops.core.define import accumulating, exact
from refonnx.ops.core.facts import FUSED
from refonnx.ops.core.parts import part
from refonnx.ops.standard.indexing import gather
from refonnx.ops.standard.quantization import dequantize
from refonnx.values.dtypes import Array, is_float

_UINT8 = np.dtype(np.uint8)


def _codes(packed: Array, bits: int) -> Array:
    """The numbers in the bytes of the last axis, low bits first: a fast case of Unpack."""
    codes = (packed[..., None] >> np.arange(0, 8, bits, dtype=_UINT8)) & (2**bits - 1)
    return codes.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


def _check_format(bits: int, block_size: int) -> None:
    supported(bits in (2, 4, 8), f"a width of {bits} bits")
    require(
        block_size >= 16 and block_size.bit_count() == 1,
        f"block_size must be a power of two, at least 16, but is {block_size}",
    )


def _table(x: Array, shape: tuple[int, ...], name: str) -> Array:
    """Older tools write these operands flat, or with their last axes merged."""
    require(
        x.size == math.prod(shape) and (x.ndim == 1 or x.shape[:1] == shape[:1]),
        f"{name} must have shape {list(shape)}, but has shape {list(x.shape)}",
    )
    return x.reshape(shape)


@contrib(
    accumulating,
    "MatMulNBits(A: T, B: uint8, scales: T, zero_points?: Z, g_idx?: int32, bias?: T) -> Y: T",
    FUSED(steers=(4,)),
    only={"weight_prepacked": 0},
    T=REALS,
    Z=f"uint8 {REALS}",
)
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
    bits: int = 4,
    accuracy_level: Literal[0, 1, 2, 3, 4] = 0,  # the least precision allowed, so not ours
) -> Array:
    _check_format(bits, block_size)
    require(a.shape[-1:] == (K,), f"K is {K}, but A has shape {list(a.shape)}")
    require(N >= 0, f"N is negative: {N}")
    blocks = -(-K // block_size)
    shape = (N, blocks, block_size * bits // 8)
    if not b.size:  # an omitted projection
        fits = b.ndim == 3 and all(n in (0, full) for n, full in zip(b.shape, shape, strict=True))
        require(fits, f"B must have shape {list(shape)}, but has shape {list(b.shape)}")
        reserve((*a.shape[:-1], N))
        return with_bias(np.zeros((*a.shape[:-1], N)), bias)
    codes = _codes(_table(b, shape, "B").reshape(N, -1), bits)[:, :K]
    scales = _table(scales, (N, blocks), "scales")
    if zero_points is None:
        zero_points = np.full((N, blocks), 2 ** (bits - 1), _UINT8)
    elif is_float(zero_points.dtype):
        zero_points = _table(zero_points, (N, blocks), "zero_points")
    else:
        zero_points = _codes(_table(zero_points, (N, -(-blocks * bits // 8)), "zero_points"), bits)
    block_of = np.arange(K) // block_size
    if g_idx is not None:
        require(g_idx.shape in ((K,), (blocks * block_size,)), f"g_idx must have shape [{K}]")
        block_of = g_idx[:K]
        require(((block_of >= 0) & (block_of < blocks)).all(), f"g_idx is outside [0, {blocks})")
    reserve((N, K))
    weights = dequantize(codes, scales.take(block_of, 1), zero_points.take(block_of, 1))
    return with_bias(part("MatMul", a, weights.T), bias)


@contrib(
    exact,
    "GatherBlockQuantized(data: Q, indices: I, scales: T, zero_points?: Q) -> output: T",
    FUSED(steers=(1,)),
    Q="int4 uint4 uint8 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz float4e2m1",
    I="int32 int64",
    T=REALS,
)
def gather_block_quantized(
    data: Array,
    indices: Array,
    scales: Array,
    zero_points: Array | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Array:
    supported(not is_float(data.dtype), f"data of type {data.dtype.name}")
    _check_format(bits, block_size)
    axis, blocked = (normalize_axis(each, data.ndim) for each in (gather_axis, quantize_axis))
    require(scales.ndim == data.ndim, f"scales has rank {scales.ndim}, but data {data.ndim}")
    in_bytes = data.dtype == _UINT8
    if in_bytes:
        require(axis == 0, "gather_axis must be 0 for uint8 data")
        supported(bits == 8 or 0 < blocked == data.ndim - 1, "packing across the blocks")
    if zero_points is None:
        zero_points = np.full(scales.shape, 2 ** (bits - 1) if in_bytes else 0, data.dtype)
    elif in_bytes:
        wanted = (*scales.shape[:-1], -(-scales.shape[-1] * bits // 8))
        require_shape(zero_points, wanted, "zero_points")
        zero_points = _codes(zero_points, bits)[..., : scales.shape[-1]]
    require_shape(zero_points, scales.shape, "zero_points")

    def real(data: Array, scales: Array, zero_points: Array) -> Array:
        codes = _codes(data, bits) if in_bytes else data
        return part(
            "DequantizeLinear", codes, scales, zero_points, axis=blocked, block_size=block_size
        )

    # Unlike Gather, it gives zeros for an index that is out of range.
    size, flat = data.shape[axis], indices.reshape(-1)
    inside = (flat >= -size) & (flat < size)
    pick = partial(gather, indices=flat[inside], axis=axis)
    if axis == blocked:
        found = pick(real(data, scales, zero_points))
    else:  # Only the rows that are asked for need dequantising.
        require(scales.shape[axis] == size, f"scales and data differ in size on axis {axis}")
        found = real(pick(data), pick(scales), pick(zero_points))
    before, after = found.shape[:axis], found.shape[axis + 1 :]
    reserve((*before, flat.size, *after), found.dtype)
    y = np.zeros((*before, flat.size, *after), found.dtype)
    y.swapaxes(0, axis)[inside] = found.swapaxes(0, axis)
    return y.reshape((*before, *indices.shape, *after))
