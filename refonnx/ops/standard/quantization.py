"""Linear quantisation: per tensor, per axis and in blocks."""

import numpy as np

from refonnx.ops.core.checks import normalize_axis, require
from refonnx.ops.core.context import tolerate
from refonnx.ops.core.define import exact
from refonnx.ops.core.facts import COMPUTES
from refonnx.ops.core.shortcuts import replaceable
from refonnx.ops.numerics import double_double
from refonnx.values.dtypes import (
    FLOAT32,
    FLOAT64,
    INT32,
    Array,
    DType,
    dtype_name,
    dtype_of,
    finite_range,
    is_float,
    is_integer,
)
from refonnx.values.rounding import ARITHMETIC_FLOATS, round_to

_UINT8 = np.dtype(np.uint8)
_ARITHMETIC = ARITHMETIC_FLOATS | {FLOAT64}


@replaceable
def quantize(x: Array, scale: Array, zero_point: Array, *, saturate: bool = True) -> Array:
    """`x / scale + zero_point` in the zero point's type. The operands broadcast as in numpy.

    The division is in the scale's type, or in float64 if that is no type to compute in.
    """
    precision = scale.dtype if scale.dtype in _ARITHMETIC else FLOAT64
    quotient = round_to(x, precision) / round_to(scale, precision)
    return requantize(quotient, zero_point, saturate=saturate)


def requantize(steps: Array, zero_point: Array, *, saturate: bool = True) -> Array:
    """A real number of steps from the zero point, rounded and saturated to that one's type."""
    dtype = zero_point.dtype
    if is_float(dtype):
        shifted = round_to(steps, FLOAT64) + round_to(zero_point, FLOAT64)
        return round_to(shifted, dtype, saturate=saturate)
    work = FLOAT32 if steps.dtype == FLOAT32 and dtype.itemsize <= 2 else FLOAT64
    shifted = np.rint(round_to(steps, work)) + round_to(zero_point, work)
    return round_to(np.clip(shifted, *finite_range(dtype)), dtype)


@replaceable
def rescale(sums: Array, bias: Array, scale: Array, unit: Array, zero_point: Array) -> Array:
    """Sums and their bias, which count steps of `scale`, quantised to steps of `unit`."""
    return requantize((sums.astype(FLOAT64) + bias) * scale / unit, zero_point)


@replaceable
def dequantize(x: Array, scale: Array, zero_point: Array, dtype: DType = FLOAT64) -> Array:
    """`(x - zero_point) * scale`, rounded to `dtype` only at the end."""
    fits_float32 = dtype == scale.dtype == FLOAT32 and is_integer(x.dtype) and x.itemsize <= 2
    work = FLOAT32 if fits_float32 else FLOAT64
    steps, scale = round_to(x, work) - round_to(zero_point, work), round_to(scale, work)
    if dtype != FLOAT64 and (x.dtype == INT32 or (is_float(x.dtype) and zero_point.any())):
        # The product can have more bits than float64 holds.
        return round_to(double_double.to_odd(double_double.product(steps, scale)), dtype)
    return round_to(steps * scale, dtype)


@exact("QuantizeLinear", COMPUTES(elementwise=(0,)), typed_by="output_dtype")
def quantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int | None = None,
    block_size: int = 0,
    output_dtype: DType | None = None,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    if zero_point is None:
        zero_point = np.zeros(scale.shape, _UINT8 if output_dtype is None else output_dtype)
        if is_float(zero_point.dtype):  # Nothing is added, and only -0 changes no sum.
            zero_point = round_to(np.full(scale.shape, -0.0), zero_point.dtype)
    elif output_dtype is not None:
        require(
            output_dtype == zero_point.dtype,
            f"output_dtype is {dtype_name(output_dtype)}, "
            f"but the zero point is {dtype_name(zero_point.dtype)}",
        )
    if precision:
        dtype = dtype_of(precision)
        require(dtype in _ARITHMETIC, f"cannot divide with a precision of {dtype_name(dtype)}")
        scale = round_to(scale, dtype)
    scale, zero_point = spread_parameters(scale, zero_point, x.shape, axis, block_size)
    return quantize(x, scale, zero_point, saturate=bool(saturate))


@exact("DequantizeLinear", COMPUTES(elementwise=(0,)), typed_by="output_dtype")
def dequantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int | None = None,
    block_size: int = 0,
    output_dtype: DType | None = None,
) -> Array:
    dtype = scale.dtype if output_dtype is None else output_dtype
    require(dtype in _ARITHMETIC, f"a scale of type {dtype_name(dtype)} needs an output_dtype")
    if zero_point is None:
        zero_point = np.zeros(scale.shape, x.dtype)
    return dequantize(x, *spread_parameters(scale, zero_point, x.shape, axis, block_size), dtype)


@exact("DynamicQuantizeLinear", COMPUTES)
def dynamic_quantize_linear(x: Array) -> tuple[Array, Array, Array]:
    # Each step rounds to the input's type, as in the function body: ties depend on it.
    low, high = x.min(initial=0), x.max(initial=0)
    scale = (high - low) / 255 if high != low else x.dtype.type(1)
    if np.isinf(scale):  # the range may overflow where the scale does not
        scale = (high / 2 - low / 2) / 127.5
    scale = np.asarray(scale)
    zero_point = quantize(-low, scale, np.zeros((), _UINT8))
    return quantize(x, scale, zero_point), scale, zero_point


def spread_parameters(
    scale: Array, zero_point: Array, shape: tuple[int, ...], axis: int | None, block_size: int
) -> tuple[Array, Array]:
    """The scale and the zero point, arranged to broadcast against a tensor of `shape`."""
    require(block_size >= 0, f"block_size {block_size} is negative")
    blocked = block_size > 0 and scale.ndim == len(shape) > 0
    if not blocked and {scale.shape, zero_point.shape} <= {(), (1,)}:
        return scale.reshape(()), zero_point.reshape(())
    has_shape = f"the scale has shape {list(scale.shape)}"
    require(
        scale.shape == zero_point.shape, f"{has_shape}, but the zero point {list(zero_point.shape)}"
    )
    if axis is None:
        tolerate(f"{has_shape}, but must be a scalar before opset 13; it is read along axis 1")
    axis = normalize_axis(1 if axis is None else axis, len(shape))
    if not block_size:
        require(
            scale.shape == (shape[axis],), f"{has_shape}, but axis {axis} needs [{shape[axis]}]"
        )
        column = (shape[axis],) + (1,) * (len(shape) - axis - 1)
        return scale.reshape(column), zero_point.reshape(column)
    blocks = (*shape[:axis], -(-shape[axis] // block_size), *shape[axis + 1 :])
    require(scale.shape == blocks, f"{has_shape}, but blocks of {block_size} need {list(blocks)}")
    if not scale.size:
        return np.empty(shape, scale.dtype), np.empty(shape, zero_point.dtype)
    block_of = np.arange(shape[axis]) // block_size
    return scale.take(block_of, axis), zero_point.take(block_of, axis)
