"""Weights of a few bits each, with a scale and a zero point for every block of them."""

import math
from functools import partial
from typing import Literal

import numpy as np

from refonnx.ops.contrib.fused import with_bias
from refonnx.ops.contrib.schemas import NARROW_REALS, REALS, contrib, supported
from refonnx.ops.core.checks import normalize_axis, require, require_broadcasts_to, require_shape
from refonnx.ops.core.context import reserve
from refonnx.ops.core.define import accumulating, exact
from refonnx.ops.core.facts import COMPUTES, FUSED
from refonnx.ops.core.parts import part
from refonnx.ops.standard.gguf import FORMATS, dequantize_packed
from refonnx.ops.standard.indexing import gather
from refonnx.ops.standard.quantization import dequantize
from refonnx.values.dtypes import BFLOAT16, Array, DType, is_float
from refonnx.values.rounding import round_to

_UINT8 = np.dtype(np.uint8)
# What the 16 codes of bitsandbytes stand for: FP4, and the normal quantiles of NF4 (QLoRA, 2023).
_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_NF4 = """-1 -0.6961928 -0.52507305 -0.3949175 -0.28444138 -0.18477343 -0.091050036 0
    0.0795803 0.1609302 0.2461123 0.33791524 0.44070983 0.562617 0.72295684 1"""
_CODEBOOKS = np.array([[*_FP4, *-_FP4], _NF4.split()], np.float32)
# GatherPacked numbers its formats as ggml does. The first three are plain floats.
_PLAIN_FORMATS = {0: np.float32, 1: np.float16, 30: BFLOAT16}
PACKED_FORMATS = {2: "q4_0", 6: "q5_0", 8: "q8_0", 13: "q5_k", 14: "q6_k", 16: "iq2_xxs"}
PACKED_FORMATS |= {17: "iq2_xs", 18: "iq3_xxs", 20: "iq4_nl", 22: "iq2_s", 23: "iq4_xs", 42: "q2_0"}


def unpacked_codes(packed: Array, bits: int) -> Array:
    """The numbers in the bytes of the last axis, low bits first: a fast case of Unpack."""
    codes = np.stack([packed >> shift & (2**bits - 1) for shift in range(0, 8, bits)], axis=-1)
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


def block_tables(
    b: Array, scales: Array, zero_points: Array | None, K: int, N: int, block_size: int, bits: int
) -> tuple[Array, Array, Array | None]:
    """MatMulNBits' operands as [N, blocks]: the bytes, the scale and the zero point of each."""
    _check_format(bits, block_size)
    blocks = -(-K // block_size)
    b = _table(b, (N, blocks, block_size * bits // 8), "B")
    scales = _table(scales, (N, blocks), "scales")
    if zero_points is None:
        return b, scales, None
    if is_float(zero_points.dtype):
        return b, scales, _table(zero_points, (N, blocks), "zero_points")
    packed = _table(zero_points, (N, -(-blocks * bits // 8)), "zero_points")
    return b, scales, unpacked_codes(packed, bits)[:, :blocks]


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
    b, scales, zero_points = block_tables(b, scales, zero_points, K, N, block_size, bits)
    codes = unpacked_codes(b.reshape(N, -1), bits)[:, :K]
    if zero_points is None:
        zero_points = np.full((N, blocks), 2 ** (bits - 1), _UINT8)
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
    axis, blocked = (normalize_axis(each, data.ndim) for each in (gather_axis, quantize_axis))
    require(scales.ndim == data.ndim, f"scales has rank {scales.ndim}, but data {data.ndim}")
    if is_float(data.dtype):
        require(zero_points is None, "data of a float type takes no zero_points")
        bits, block_size = 4, block_size or 1 << max(data.shape[blocked].bit_length(), 4)
        shape = (*data.shape[:blocked], scales.shape[blocked], *data.shape[blocked + 1 :])
        require_broadcasts_to(scales, shape, "scales")
        blocks = -(-data.shape[blocked] // max(block_size, 1))
        require(shape[blocked] == blocks, f"scales must have {blocks} blocks")
        scales = np.broadcast_to(scales, shape)
    _check_format(bits, block_size)
    in_bytes = data.dtype == _UINT8
    if in_bytes:
        require(axis == 0, "gather_axis must be 0 for uint8 data")
        supported(bits == 8 or 0 < blocked == data.ndim - 1, "packing across the blocks")
    if zero_points is None:
        zero_points = np.full(scales.shape, 2 ** (bits - 1) if in_bytes else 0, data.dtype)
    elif in_bytes:
        wanted = (*scales.shape[:-1], -(-scales.shape[-1] * bits // 8))
        require_shape(zero_points, wanted, "zero_points")
        zero_points = unpacked_codes(zero_points, bits)[..., : scales.shape[-1]]
    require_shape(zero_points, scales.shape, "zero_points")

    def real(data: Array, scales: Array, zero_points: Array) -> Array:
        if is_float(data.dtype):
            spread = scales.take(np.arange(data.shape[blocked]) // block_size, blocked)
            return part("Mul", round_to(data, scales.dtype), spread)
        codes = unpacked_codes(data, bits) if in_bytes else data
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


@contrib(
    accumulating,
    "MatMulBnb4(A: T, B: uint8, absmax: T) -> Y: T",
    FUSED,
    T=NARROW_REALS,
)
def mat_mul_bnb_4(
    a: Array,
    b: Array,
    absmax: Array,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: Literal[0, 1],
    training_mode: int = 0,  # It changes only how the product is computed.
    transB: int = 1,
) -> Array:
    _check_format(4, block_size)
    require(min(K, N) >= 0, f"K and N cannot be negative, but are {K} and {N}")
    packed = _table(b.reshape(-1), (-(-K * N // 2),), "B")
    scales = _table(absmax.reshape(-1), (-(-K * N // block_size),), "absmax")
    reserve((N, K))
    codes = np.stack((packed >> 4, packed & 15), axis=1).reshape(-1)[: K * N]
    spread = scales.repeat(min(block_size, K * N))[: K * N]
    weights = (_CODEBOOKS[quant_type][codes] * spread).reshape(N, K)
    return part("MatMul", a, weights.T if transB else weights)


@contrib(
    exact,
    "GatherPacked(data: uint8, indices: I) -> output: T",
    COMPUTES(steers=(1,)),
    typed_by="output_dtype",
    I="int32 int64",
    T=NARROW_REALS,
)
def gather_packed(
    data: Array, indices: Array, *, K: int, packed_type: int, output_dtype: DType | int = 16
) -> Array:
    """An index that is out of range selects the first row."""
    supported(packed_type in _PLAIN_FORMATS | PACKED_FORMATS, f"packed_type {packed_type}")
    require(output_dtype is not None, "output_dtype names no type")
    name, plain = PACKED_FORMATS.get(packed_type), _PLAIN_FORMATS.get(packed_type)
    elements, size = FORMATS[f"gguf:{name}"][:2] if name else (1, np.dtype(plain).itemsize)
    require(K > 0 and K % elements == 0, f"K must be a positive multiple of {elements}")
    require_shape(data, (None, K // elements * size), "data")
    require(len(data), "data has no rows")
    reserve(shape := (*indices.shape, K))
    flat = indices.reshape(-1)
    rows = data[np.where((flat >= 0) & (flat < len(data)), flat, 0)].reshape(-1)
    if name is None:
        return rows.view(plain).reshape(shape)
    return dequantize_packed(
        rows, format=f"gguf:{name}", shape=shape, output_dtype=np.dtype(np.float32)
    )
