"""Conversions between element types, of values and of bits."""

import math
import re
from decimal import Decimal
from typing import Literal, TypeAlias

import numpy as np

from refonnx.ops.core.checks import require
from refonnx.ops.core.context import reserve
from refonnx.ops.core.define import exact
from refonnx.ops.core.facts import ELEMENTWISE
from refonnx.values.dtypes import (
    FLOAT32,
    FLOAT64,
    INT64,
    STRING,
    UINT64,
    Array,
    DType,
    bit_width,
    dtype_name,
    is_float,
    is_integer,
    onnx_name,
)
from refonnx.values.memory import FEW_ELEMENTS
from refonnx.values.rounding import round_to, to_odd_float64

RoundMode: TypeAlias = Literal["up", "down", "nearest"]

_NUMBER = re.compile(
    r"\s*[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)\s*", re.IGNORECASE | re.ASCII
)


@exact("Cast", ELEMENTWISE, typed_by="to")
def cast(
    x: Array, *, to: DType, saturate: int = 1, round_mode: RoundMode = "up", version: int
) -> Array:
    if to.itemsize > x.itemsize and x.size > FEW_ELEMENTS:
        reserve(x.shape, to)
    if to == STRING:
        return x if x.dtype == STRING else _format(x)
    if x.dtype == STRING:
        x = _parse(x, to)
    if to.itemsize > 1 or not is_float(to):
        return round_to(x, to)
    if onnx_name(to) == "float8e8m0":
        return _to_power_of_two(x, round_mode, bool(saturate)).view(to)
    if version < 24 and onnx_name(to).endswith("fnuz"):
        x = to_odd_float64(x)
        x = np.where(np.isinf(x), np.nan, x)
    return round_to(x, to, saturate=bool(saturate))


@exact("CastLike", ELEMENTWISE(unread=(1,)))
def cast_like(
    x: Array, like: Array, *, saturate: int = 1, round_mode: RoundMode = "up", version: int
) -> Array:
    return cast(x, to=like.dtype, saturate=saturate, round_mode=round_mode, version=version)


@exact("BitCast", ELEMENTWISE, typed_by="to", reads_bits=True)
def bit_cast(x: Array, *, to: DType) -> Array:
    bits = bit_width(to)
    require(
        bit_width(x.dtype) == bits,
        f"{dtype_name(x.dtype)} and {dtype_name(to)} differ in bit width",
    )
    if bits < 8:  # each element has a byte to itself, whose other bits mean nothing
        x = np.asarray(x.view(np.uint8) & (2**bits - 1))
    return x.view(to)


def _to_power_of_two(x: Array, mode: RoundMode, saturate: bool) -> Array:
    """The bytes of float8e8m0: an exponent biased by 127, or 255 for NaN. The sign is dropped."""
    magnitude = np.abs(to_odd_float64(x))
    clipped = np.clip(magnitude, 2.0**-127, 2.0**127)
    fraction, exponent = np.frexp(clipped)
    carry = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[mode]
    invalid = np.isnan(magnitude) if saturate else clipped != magnitude
    return np.where(invalid, 255, exponent + 126 + carry).astype(np.uint8)


def _format(x: Array) -> Array:
    if is_float(x.dtype):
        texts = list(map(_format_float, (x if x.dtype == FLOAT64 else round_to(x, FLOAT32)).flat))
    else:
        texts = list(map(str, (x if x.dtype == UINT64 else round_to(x, INT64)).ravel().tolist()))
    return np.array(texts, STRING).reshape(x.shape)


def _format_float(value: np.floating) -> str:
    """The fewest digits that read back as the same value."""
    text = repr(float(np.format_float_scientific(value))).removesuffix(".0")
    return {"nan": "NaN", "inf": "INF", "-inf": "-INF"}.get(text, text)


def _parse(x: Array, to: DType) -> Array:
    """Numbers that `round_to` takes to `to` just as it would the exact values of the strings."""
    texts = x.ravel().tolist()
    for text in texts:
        require(_NUMBER.fullmatch(text), f"the string {text[:40]!r} is not a number")
    if is_integer(to):
        return np.array(list(map(_parse_low_bits, texts)), UINT64).reshape(x.shape)
    parse = float if to == FLOAT64 else _parse_to_odd
    return np.array(list(map(parse, texts)), FLOAT64).reshape(x.shape)


def _parse_low_bits(text: str) -> int:
    return int(Decimal(text)) % 2**64 if 0 < abs(float(text)) < math.inf else 0


def _parse_to_odd(text: str) -> float:
    nearest = float(text)
    if not 0 < abs(nearest) < math.inf or nearest / math.ulp(nearest) % 2:
        return nearest
    side = Decimal(text).compare(Decimal.from_float(nearest))
    return math.nextafter(nearest, math.copysign(math.inf, side)) if side else nearest
