"""Quantisation as elementwise programs, with the bits of the numpy path."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from refonnx.native import recipes
from refonnx.native.library import BYTE_TYPES, FLOAT_TYPES, Result, c_kernel, function, settings
from refonnx.native.programs import Recipe, Term, run
from refonnx.ops.contrib import qlinear
from refonnx.ops.core.define import MICROSOFT
from refonnx.ops.core.shortcuts import shortcut
from refonnx.ops.standard import quantization
from refonnx.values.dtypes import FLOAT32, FLOAT64, INT16, Array, DType
from refonnx.values.rounding import round_to

_CODE_TYPES = (*BYTE_TYPES, INT16, np.dtype(np.uint16))
_BYTES = np.arange(256, dtype=np.uint8)
_TABLE_COST = 16  # A table of two bytes pays for a tensor of this many times `least_cheap`.


def _requantized(steps: Term, zero_point: Term, dtype: DType) -> Term:
    steps = recipes.cast(steps, zero_point.dtype)
    return Term(dtype, function("requantize", steps.dtype, dtype), (steps, zero_point))


@lru_cache
def _quantizing(dtype: DType) -> Recipe:
    return lambda x, scale, zero_point: _requantized(
        recipes.divide(recipes.cast(x, scale.dtype), scale), zero_point, dtype
    )


@lru_cache
def _rescaling(dtype: DType) -> Recipe:
    def recipe(sums: Term, bias: Term, scale: Term, unit: Term, zero_point: Term) -> Term:
        real = recipes.multiply(recipes.add(recipes.cast(sums, FLOAT64), bias), scale)
        return _requantized(recipes.divide(real, unit), zero_point, dtype)

    return recipe


@lru_cache
def _dequantizing(dtype: DType) -> Recipe:
    def recipe(x: Term, scale: Term, zero_point: Term) -> Term:
        steps = recipes.subtract(recipes.cast(x, scale.dtype), zero_point)
        return recipes.cast(recipes.multiply(steps, scale), dtype)

    return recipe


@shortcut(quantization.quantize)
def quantize(x: Array, scale: Array, zero_point: Array, *, saturate: bool = True) -> Result:
    if x.size < settings.least_cheap or zero_point.dtype not in _CODE_TYPES:
        return NotImplemented
    if scale.dtype not in FLOAT_TYPES:  # The division is then in float64.
        return NotImplemented
    work = FLOAT64 if scale.dtype == FLOAT64 else FLOAT32
    return run(_quantizing(zero_point.dtype), x, scale, zero_point.astype(work))


@shortcut(quantization.rescale)
def rescale(sums: Array, bias: Array, scale: Array, unit: Array, zero_point: Array) -> Result:
    if sums.size < settings.least_cheap or zero_point.dtype not in _CODE_TYPES:
        return NotImplemented
    wide = (np.asarray(x, FLOAT64) for x in (bias, scale, unit, zero_point))
    return run(_rescaling(zero_point.dtype), sums, *wide)


@shortcut(quantization.dequantize)
def dequantize(x: Array, scale: Array, zero_point: Array, dtype: DType = FLOAT64) -> Result:
    if x.size < settings.least_cheap or x.dtype not in _CODE_TYPES or zero_point.dtype != x.dtype:
        return NotImplemented
    scale = scale if dtype == scale.dtype == FLOAT32 else round_to(scale, FLOAT64)
    return run(_dequantizing(dtype), x, scale, zero_point.astype(scale.dtype))


def _centring(x: Term, zero_point: Term) -> Term:
    return recipes.subtract(recipes.cast(x, INT16), zero_point)


def centred(x: Array, zero_point: Array) -> Array:
    """Bytes less their zero points, as int16."""
    y = NotImplemented
    if x.size > 8 * settings.least_cheap:
        y = run(_centring, x, zero_point.astype(INT16))
    return np.subtract(x, zero_point, dtype=INT16) if y is NotImplemented else y


@lru_cache(maxsize=128)
def _tabulating(operator: Callable[..., Array], dtype: DType, *given: Any) -> Recipe:
    """`given` has the scale and zero point of each operand and of the result, as numbers."""
    parameters = [np.array(x or 0, dtype) if i % 2 else np.array(x) for i, x in enumerate(given)]
    a, b = _BYTES.view(dtype)[:, None], _BYTES.view(dtype)
    table = np.ascontiguousarray(operator(a, *parameters[:2], b, *parameters[2:]))
    return lambda a, b: Term(dtype, function("look_up_bytes"), (a, a, b), table, cost=2)


def _by_table(name: str, operator: Callable[..., Array]) -> None:
    @c_kernel(name, BYTE_TYPES, domain=MICROSOFT)
    def kernel(a: Array, a_scale: Array, a_zero: Array | None, b: Array, *rest: Array) -> Result:
        given = (a_scale, a_zero, *rest, None)[:6]
        if max(a.size, b.size) < _TABLE_COST * settings.least_cheap:
            return NotImplemented
        if any(x is not None and x.size != 1 for x in given):
            return NotImplemented
        numbers = [None if x is None else x.item() for x in given]
        if not all(numbers[::2]):  # The cache cannot tell the two zeros apart.
            return NotImplemented
        return run(_tabulating(operator, a.dtype, *numbers), a, b)


_by_table("QLinearAdd", qlinear.q_linear_add)
_by_table("QLinearMul", qlinear.q_linear_mul)
