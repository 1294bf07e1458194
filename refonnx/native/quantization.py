"""Quantisation as elementwise programs, with the bits of the numpy path."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from refonnx.native import recipes
from refonnx.native.library import (
    BYTE_TYPES,
    FLOAT_TYPES,
    HALVES,
    Result,
    c_kernel,
    function,
    settings,
)
from refonnx.native.programs import Recipe, Term, run
from refonnx.ops.contrib import qlinear
from refonnx.ops.core.define import MICROSOFT
from refonnx.ops.core.shortcuts import shortcut
from refonnx.ops.standard import quantization
from refonnx.values.dtypes import FLOAT32, FLOAT64, INT16, INT32, Array, DType
from refonnx.values.rounding import round_to

_CODE_TYPES = (*BYTE_TYPES, INT16, np.dtype(np.uint16))
_BYTES = np.arange(256, dtype=np.uint8)
_TABLE_COST = 4  # A table of two bytes pays for a tensor of this many times `least_cheap`.


def _quantized(x: Term, scale: Term, zero_point: Term, dtype: DType) -> Term:
    return Term(dtype, function("quantize", x.dtype, dtype), (x, scale, zero_point), cost=2)


@lru_cache
def _quantizing(dtype: DType) -> Recipe:
    def recipe(x: Term, scale: Term, zero_point: Term, one: Term | None = None) -> Term:
        x = recipes.cast(x, scale.dtype)
        if one is not None:  # The quotient is rounded to 16 bits first.
            x, scale = recipes.cast(recipes.divide(x, scale), FLOAT32), one
        return _quantized(x, scale, zero_point, dtype)

    return recipe


@lru_cache
def _rescaling(dtype: DType) -> Recipe:
    def recipe(sums: Term, bias: Term, scale: Term, unit: Term, zero_point: Term) -> Term:
        real = Term(FLOAT64, function("rescale", sums.dtype), (sums, bias, scale), cost=2)
        return _quantized(real, unit, zero_point, dtype)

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
    one = [np.ones((), work)] if scale.dtype in HALVES else []
    return run(_quantizing(zero_point.dtype), x, scale, zero_point.astype(work), *one)


@shortcut(quantization.rescale)
def rescale(sums: Array, bias: Array, scale: Array, unit: Array, zero_point: Array) -> Result:
    if sums.size < settings.least_cheap or zero_point.dtype not in _CODE_TYPES:
        return NotImplemented
    wide = (np.asarray(x, FLOAT64) for x in (bias, scale, unit, zero_point))
    return run(_rescaling(zero_point.dtype), sums, *wide)


@shortcut(quantization.dequantize)
def dequantize(x: Array, scale: Array, zero_point: Array, dtype: DType = FLOAT64) -> Result:
    if x.size < settings.least_cheap or zero_point.dtype != x.dtype:
        return NotImplemented
    if x.dtype == INT32:  # float64 holds the product of 29 bits and a narrow scale.
        if scale.dtype == FLOAT64 or zero_point.any() or max(-int(x.min()), int(x.max())) >= 2**29:
            return NotImplemented
    elif x.dtype not in _CODE_TYPES:
        return NotImplemented
    if not dtype == scale.dtype == FLOAT32 or x.dtype == INT32:
        scale = round_to(scale, FLOAT64)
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
def _tabulating(
    operator: Callable[..., Array], dtype: DType, *given: Any, **alpha: float
) -> Recipe:
    """`given` has the scale and zero point of each operand and of the result, as numbers."""
    parameters = [np.array(x or 0, dtype) if i % 2 else np.array(x) for i, x in enumerate(given)]
    codes = _BYTES.view(dtype)
    first = (codes[:, None], *parameters[:2]) if len(given) > 4 else ()
    table = np.ascontiguousarray(operator(*first, codes, *parameters[-4:], **alpha))
    return lambda a, b: Term(dtype, function("look_up_bytes"), (a, a, b), table, cost=2)


def _look_up(
    operator: Callable[..., Array],
    a: Array,
    b: Array,
    given: Sequence[Array | None],
    **alpha: float,
) -> Result:
    if max(a.size, b.size) < _TABLE_COST * settings.least_cheap:
        return NotImplemented
    if any(x is not None and x.size != 1 for x in given):
        return NotImplemented
    numbers = [None if x is None else x.item() for x in given]
    if not all(numbers[::2]):  # The cache cannot tell the two zeros apart.
        return NotImplemented
    return run(_tabulating(operator, b.dtype, *numbers, **alpha), a, b)


def _of_two(operator: Callable[..., Array], a: Array, *rest: Array) -> Result:
    return _look_up(operator, a, rest[2], (*rest[:2], *rest[3:], None)[:6])


def _of_one(operator: Callable[..., Array], x: Array, *rest: Array, **alpha: float) -> Result:
    return _look_up(operator, np.zeros((), x.dtype), x, (*rest, None)[:4], **alpha)


for _name, _kernel in {
    "QLinearAdd": partial(_of_two, qlinear.q_linear_add),
    "QLinearMul": partial(_of_two, qlinear.q_linear_mul),
    "QLinearSigmoid": partial(_of_one, qlinear.q_linear_sigmoid),
    "QLinearLeakyRelu": partial(_of_one, qlinear.q_linear_leaky_relu),
}.items():
    c_kernel(_name, BYTE_TYPES, domain=MICROSOFT)(_kernel)
