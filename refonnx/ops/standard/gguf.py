"""DequantizePacked: the block formats of GGUF.

A decoder takes a matrix with the bytes of one block in each row, and returns the blocks' values.
The arithmetic is float32 and its order is part of each format.
"""

import json
import math
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import NamedTuple, TypeAlias

import numpy as np

from refonnx.errors import ExecutionError
from refonnx.ops.core.checks import require
from refonnx.ops.core.context import reserve
from refonnx.ops.core.define import exact
from refonnx.ops.core.facts import COMPUTES
from refonnx.values.dtypes import FLOAT32, INT32, Array, DType

Decoder: TypeAlias = Callable[[Array], Array]


class Format(NamedTuple):
    elements: int
    size: int  # in bytes
    decode: Decoder


FORMATS: dict[str, Format] = {}
_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
_TWICE_E2M1 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12])


@exact("DequantizePacked", COMPUTES, typed_by="output_dtype")
def dequantize_packed(
    x: Array, *, format: str, shape: tuple[int, ...], output_dtype: DType | None
) -> Array:
    if format not in FORMATS:
        raise ExecutionError(f"format {format!r} is unknown\n  it takes {', '.join(FORMATS)}")
    elements, size, decode = FORMATS[format]
    require(output_dtype is not None, "output_dtype names no type")
    require(shape and min(shape) >= 0, f"shape {list(shape)} is empty or has a negative dimension")
    require(shape[-1] % elements == 0, f"the last dimension must be a multiple of {elements}")
    length = math.prod(shape) // elements * size
    require(
        x.shape == (length,),
        f"x has shape {list(x.shape)}, but {list(shape)} in {format} takes [{length}] bytes",
    )
    reserve(shape, FLOAT32)
    return decode(x.reshape(-1, size)).reshape(shape) if length else np.zeros(shape, FLOAT32)


def _format(name: str, elements: int, size: int) -> Callable[[Decoder], Decoder]:
    def register(decode: Decoder) -> Decoder:
        FORMATS[f"gguf:{name}"] = Format(elements, size, decode)
        return decode

    return register


def _read(octets: Array, dtype: str) -> Array:
    return np.ascontiguousarray(octets).view(dtype)


def _half(b: Array, offset: int = 0) -> Array:
    return _read(b[:, offset : offset + 2], "<f2").astype(FLOAT32)


def _fields(words: Array, bits: int, *, lanes: int = 1, count: int | None = None) -> Array:
    """Bit fields, lowest first. Each run of `lanes` words gives all of one field, then the next."""
    shifts = bits * np.arange(count or 8 * words.itemsize // bits, dtype=words.dtype)[:, None]
    fields = words.reshape(len(words), -1, 1, lanes) >> shifts & (2**bits - 1)
    return fields.reshape(len(words), -1).astype(INT32)


def _by_group(operation: np.ufunc, groups: Array, values: Array) -> Array:
    """Combine each value with the number that belongs to its equal share of the block."""
    shares = values.astype(FLOAT32, copy=False).reshape(*groups.shape, -1)
    return operation(shares, groups.astype(FLOAT32, copy=False)[..., None]).reshape(len(groups), -1)


def _product(first: Array, *factors: Array) -> Array:
    """From left to right, each factor as finely grained as the one before or more so."""
    for factor in factors:
        first = _by_group(np.multiply, first, factor)
    return first


# One scale for the block.


def _five_bits(b: Array) -> Array:
    return _fields(b[:, :4], 1) << 4 | _fields(b[:, 4:], 4, lanes=16)


@_format("q1_0", 128, 18)
def _q1_0(b: Array) -> Array:
    return _product(_half(b), 2 * _fields(b[:, 2:], 1) - 1)


@_format("q2_0", 64, 18)
def _q2_0(b: Array) -> Array:
    return _product(_half(b), _fields(b[:, 2:], 2) - 1)


@_format("q4_0", 32, 18)
def _q4_0(b: Array) -> Array:
    return _product(_half(b), _fields(b[:, 2:], 4, lanes=16) - 8)


@_format("q4_1", 32, 20)
def _q4_1(b: Array) -> Array:
    return _product(_half(b), _fields(b[:, 4:], 4, lanes=16)) + _half(b, 2)


@_format("q5_0", 32, 22)
def _q5_0(b: Array) -> Array:
    return _product(_half(b), _five_bits(b[:, 2:]) - 16)


@_format("q5_1", 32, 24)
def _q5_1(b: Array) -> Array:
    return _product(_half(b), _five_bits(b[:, 4:])) + _half(b, 2)


@_format("q8_0", 32, 34)
@_format("q8_1", 32, 36)
def _q8(b: Array) -> Array:
    return _product(_half(b), _read(b[:, -32:], "i1"))


@_format("q8_k", 256, 292)
def _q8_k(b: Array) -> Array:
    return _product(_read(b[:, :4], "<f4"), _read(b[:, 4:260], "i1"))


@_format("iq4_nl", 32, 18)
def _iq4_nl(b: Array) -> Array:
    return _product(_half(b), _NONLINEAR[_fields(b[:, 2:], 4, lanes=16)])


@_format("tq1_0", 256, 54)
def _tq1_0(b: Array) -> Array:
    # A byte is a fraction of 256, whose leading digits in base 3 are the codes.
    powers = np.array([[1], [3], [9], [27], [81]], np.uint8)
    runs = b[:, None, :32] * powers, b[:, None, 32:48] * powers, b[:, None, 48:52] * powers[:4]
    fractions = np.hstack([run.reshape(len(b), -1) for run in runs]).astype(INT32)
    return _product(_half(b, 52), (3 * fractions >> 8) - 1)


@_format("tq2_0", 256, 66)
def _tq2_0(b: Array) -> Array:
    return _product(_half(b, 64), _fields(b[:, :64], 2, lanes=32) - 1)


@_format("mxfp4", 32, 17)
def _mxfp4(b: Array) -> Array:
    half_scale = np.ldexp(1.0, b[:, :1].astype(INT32) - 128)
    return _product(half_scale, _TWICE_E2M1[_fields(b[:, 1:], 4, lanes=16)])


# A scale for each group of the block.


@_format("nvfp4", 64, 36)
def _nvfp4(b: Array) -> Array:
    e4m3 = np.where(b[:, :4] == 127, 0, b[:, :4]).astype(INT32)
    exponent, fraction = e4m3 >> 3 & 15, e4m3 & 7
    half_scales = np.ldexp(fraction + 8.0 * (exponent > 0), np.maximum(exponent, 1) - 11)
    return _product(half_scales, _TWICE_E2M1[_fields(b[:, 4:], 4, lanes=8)])


@_format("q2_k", 256, 84)
def _q2_k(b: Array) -> Array:
    scaled = _product(_half(b, 80), b[:, :16] & 15, _fields(b[:, 16:80], 2, lanes=32))
    return _by_group(np.subtract, _product(_half(b, 82), b[:, :16] >> 4), scaled)


@_format("q3_k", 256, 110)
def _q3_k(b: Array) -> Array:
    scales = _fields(b[:, 104:108], 2, lanes=4) << 4 | _fields(b[:, 96:104], 4, lanes=8)
    codes = _fields(b[:, :32], 1, lanes=32) << 2 | _fields(b[:, 32:96], 2, lanes=32)
    return _product(_half(b, 108), scales - 32, codes - 4)


def _with_minima(b: Array, codes: Array) -> Array:
    # Eight scales and eight minima of six bits; the last four of each are split over two bytes.
    whole = b[:, 4:12] & 63
    split = b[:, 4:12] >> 6 << 4 | _fields(b[:, 12:16], 4, lanes=4)
    scales, minima = (np.hstack([whole[:, i : i + 4], split[:, i : i + 4]]) for i in (0, 4))
    scaled = _product(_half(b), scales, codes)
    return _by_group(np.subtract, _product(_half(b, 2), minima), scaled)


@_format("q4_k", 256, 144)
def _q4_k(b: Array) -> Array:
    return _with_minima(b, _fields(b[:, 16:], 4, lanes=32))


@_format("q5_k", 256, 176)
def _q5_k(b: Array) -> Array:
    codes = _fields(b[:, 16:48], 1, lanes=32) << 4 | _fields(b[:, 48:], 4, lanes=32)
    return _with_minima(b, codes)


@_format("q6_k", 256, 210)
def _q6_k(b: Array) -> Array:
    codes = _fields(b[:, 128:192], 2, lanes=32) << 4 | _fields(b[:, :128], 4, lanes=64)
    return _product(_half(b, 208), _read(b[:, 192:208], "i1"), codes - 32)


@_format("iq4_xs", 256, 136)
def _iq4_xs(b: Array) -> Array:
    scales = _fields(b[:, 2:4], 2) << 4 | _fields(b[:, 4:8], 4)
    return _product(_half(b), scales - 32, _NONLINEAR[_fields(b[:, 8:], 4, lanes=16)])


# Rows of a codebook.


@cache
def _codebook(name: str) -> Array:
    """The file spells each row as digits, which index the codebook's levels."""
    book = json.loads(files(__package__).joinpath("gguf_codebooks.json").read_bytes())[name]
    digits = [list(map(int, row)) for line in book["rows"] for row in line.split()]
    return np.array(book["levels"], FLOAT32)[digits]


def _signed(name: str, indices: Array, signs: Array) -> Array:
    """Codebook rows, negated where the bits of the bytes `signs` are set."""
    return _codebook(name)[indices].reshape(len(signs), -1) * (1 - 2 * _fields(signs, 1))


def _with_parity(seven_bits: Array) -> Array:
    return (seven_bits | (np.bitwise_count(seven_bits) & 1) << 7).astype(np.uint8)


def _shifted(indices: Array, downward: Array) -> Array:
    return _by_group(np.add, np.where(downward, -0.125, 0.125), _codebook("iq1_s")[indices])


@_format("iq2_xxs", 256, 66)
def _iq2_xxs(b: Array) -> Array:
    words = _read(b[:, 2:], "<u4")
    signs = _with_parity(_fields(words[:, 1::2], 7))
    values = _signed("iq2_xxs", _fields(words[:, ::2], 8), signs)
    return _product(_half(b), (0.5 + (words[:, 1::2] >> 28)) / 4, values)


@_format("iq2_xs", 256, 74)
def _iq2_xs(b: Array) -> Array:
    words = _read(b[:, 2:66], "<u2")
    values = _signed("iq2_xs", words & 511, _with_parity(words >> 9))
    return _product(_half(b), (0.5 + _fields(b[:, 66:], 4)) / 4, values)


@_format("iq2_s", 256, 82)
def _iq2_s(b: Array) -> Array:
    values = _signed("iq2_s", _fields(b[:, 66:74], 2) << 8 | b[:, 2:34], b[:, 34:66])
    return _product(_half(b), (0.5 + _fields(b[:, 74:], 4)) / 4, values)


@_format("iq3_xxs", 256, 98)
def _iq3_xxs(b: Array) -> Array:
    words = _read(b[:, 66:], "<u4")
    values = _signed("iq3_xxs", b[:, 2:66], _with_parity(_fields(words, 7)))
    return _product(_half(b), (0.5 + (words >> 28)) / 2, values)


@_format("iq3_s", 256, 110)
def _iq3_s(b: Array) -> Array:
    values = _signed("iq3_s", _fields(b[:, 66:74], 1) << 8 | b[:, 2:66], b[:, 74:106])
    return _product(_half(b), 2 * _fields(b[:, 106:], 4) + 1, values)


@_format("iq1_s", 256, 50)
def _iq1_s(b: Array) -> Array:
    words = _read(b[:, 34:], "<u2")
    values = _shifted(_fields(words, 3, count=4) << 8 | b[:, 2:34], words >> 15)
    return _product(_half(b), 2 * (words >> 12 & 7) + 1, values)


@_format("iq1_m", 256, 56)
def _iq1_m(b: Array) -> Array:
    words, nibbles = _read(b[:, 48:], "<u2"), _fields(b[:, 32:48], 4)
    # The top nibbles of the four words make up the block's scale.
    scale = _half((words[:, ::2] >> 12 | words[:, 1::2] >> 12 << 4).astype(np.uint8))
    values = _shifted((nibbles & 7) << 8 | b[:, :32], nibbles >> 3)
    return _product(scale, 2 * _fields(words, 3, count=4) + 1, values)
