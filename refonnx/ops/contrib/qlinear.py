"""Standard operators between a dequantisation and a quantisation, with one rounding at the end."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from refonnx.ops.contrib.schemas import BYTES, contrib
from refonnx.ops.core.checks import broadcast_shape, require, scalar
from refonnx.ops.core.define import accumulating, elementary, exact
from refonnx.ops.core.facts import FUSED
from refonnx.ops.core.parts import part
from refonnx.ops.numerics.windows import AutoPad, Ints
from refonnx.ops.standard.quantization import (
    requantize,
)
from refonnx.ops.standard.slicing import concat
from refonnx.ops.standard.softmax import as_rows
from refonnx.values.dtypes import FLOAT64, Array, DType

_UNARY = "(X: T, x_scale: float, x_zero_point?: T, y_scale: float, y_zero_point?: T) -> Y: T"
_BINARY = """(
    A: T, A_scale: float, A_zero_point?: T, B: T, B_scale: float, B_zero_point?: T,
    C_scale: float, C_zero_point?: T
) -> C: T"""


def _zero_point(given: Array | None, dtype: DType) -> Array:
    return np.zeros((), dtype) if given is None else scalar(given, "a zero point")


def dequantized(x: Array, scale: Array, zero_point: Array | None) -> Array:
    """Per tensor, to float64, which holds the result exactly."""
    scale, codes = scalar(scale, "a scale"), (x, _zero_point(zero_point, x.dtype))
    # Kernels fold the zero point into one offset, and so round the two products apart.
    return part("Sub", *(part("Mul", code.astype(FLOAT64), scale) for code in codes))


def quantized(y: Array, dtype: DType, scale: Array, zero_point: Array | None = None) -> Array:
    return requantize(
        np.asarray(part("Div", y, scalar(scale, "a scale"))), _zero_point(zero_point, dtype)
    )


def _shifted_then_rounded(
    y: Array, dtype: DType, scale: Array, zero_point: Array | None = None
) -> Array:
    """Unlike QuantizeLinear, this rounds a tie to even after the zero point is added."""
    offset = _zero_point(zero_point, dtype).astype(FLOAT64)
    steps = part("Add", part("Div", y, scalar(scale, "a scale")), offset)
    return requantize(np.asarray(steps), np.zeros((), dtype))


def _unary(
    function: Callable[[Array], Array],
    operands: Sequence[Array],
    channels_last: int = 0,
    finish: Callable[..., Array] = quantized,
) -> Array:
    x, scale, zero_point, *output = operands
    real = dequantized(x, scale, zero_point)
    if not channels_last:
        return finish(function(real), x.dtype, *output)
    require(x.ndim >= 2, f"the input needs a batch and a channel axis, but has rank {x.ndim}")
    return finish(np.moveaxis(function(np.moveaxis(real, -1, 1)), 1, -1), x.dtype, *output)


def _binary(
    function: Callable[[Array, Array], Array],
    operands: Sequence[Array],
    finish: Callable[..., Array],
) -> Array:
    a, b = dequantized(*operands[:3]), dequantized(*operands[3:6])
    broadcast_shape(a, b)
    return finish(function(a, b), operands[0].dtype, *operands[6:])


@contrib(
    exact,
    "QuantizeLinear(x: T, y_scale: T, y_zero_point?: Q) -> y: Q",
    FUSED(elementwise=(0,)),
    T="float16 float",
    Q=f"{BYTES} int16 uint16 int4 uint4",
)
def contrib_quantize_linear(*operands: Array, axis: int = 1) -> Array:
    return part("QuantizeLinear", *operands, axis=axis)


@contrib(
    exact,
    "DequantizeLinear(x: Q, x_scale: T, x_zero_point?: Q) -> y: T",
    FUSED(elementwise=(0,)),
    T="float16 float",
    Q=f"{BYTES} int16 uint16 int32 int4 uint4",
)
def contrib_dequantize_linear(*operands: Array, axis: int = 1) -> Array:
    return part("DequantizeLinear", *operands, axis=axis)


@contrib(elementary, f"QLinearAdd{_BINARY}", FUSED, T=BYTES)
def q_linear_add(*operands: Array) -> Array:
    return _binary(partial(part, "Add"), operands, _shifted_then_rounded)


@contrib(elementary, f"QLinearMul{_BINARY}", FUSED, T=BYTES)
def q_linear_mul(*operands: Array) -> Array:
    return _binary(partial(part, "Mul"), operands, _shifted_then_rounded)


@contrib(
    elementary,
    """QLinearWhere(
        condition: bool, X: T, x_scale: float, x_zero_point: T,
        Y: T, y_scale: float, y_zero_point: T, z_scale: float, z_zero_point: T
    ) -> Z: T""",
    FUSED,
    T=BYTES,
)
def q_linear_where(condition: Array, *operands: Array) -> Array:
    broadcast_shape(condition, operands[0], operands[3], dtype=FLOAT64)
    return _binary(lambda x, y: np.where(condition, x, y), operands, quantized)


@contrib(elementary, f"QLinearSigmoid{_UNARY}", FUSED, T=BYTES)
def q_linear_sigmoid(*operands: Array) -> Array:
    return _unary(partial(part, "Sigmoid"), operands)


@contrib(elementary, f"QLinearLeakyRelu{_UNARY}", FUSED, T=BYTES)
def q_linear_leaky_relu(*operands: Array, alpha: float = 0.01) -> Array:
    return _unary(partial(part, "LeakyRelu", alpha=alpha), operands)


@contrib(accumulating, f"QLinearSoftmax{_UNARY}", FUSED, T=BYTES)
def q_linear_softmax(*operands: Array, opset: int, axis: int = -1) -> Array:
    if opset >= 13:
        return _unary(partial(part, "Softmax", axis=axis), operands)
    return _unary(lambda x: part("Softmax", as_rows(x, axis, 11)).reshape(x.shape), operands)


@contrib(accumulating, f"QLinearGlobalAveragePool{_UNARY}", FUSED, T=BYTES)
def q_linear_global_average_pool(*operands: Array, channels_last: int = 0) -> Array:
    return _unary(partial(part, "GlobalAveragePool"), operands, channels_last)


@contrib(accumulating, f"QLinearAveragePool{_UNARY}", FUSED, T=BYTES)
def q_linear_average_pool(
    *operands: Array,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    pool = partial(
        part,
        "AveragePool",
        auto_pad=auto_pad,
        kernel_shape=kernel_shape,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        pads=pads,
        strides=strides,
    )
    return _unary(pool, operands, channels_last, _shifted_then_rounded)


@contrib(
    elementary,
    "QLinearConcat(Y_scale: float, Y_zero_point: T, inputs*: V) -> Y: T",
    FUSED,
    T=BYTES,
    V=f"{BYTES} float",
)
def q_linear_concat(scale: Array, zero_point: Array, *inputs: Array, axis: int) -> Array:
    dtype = zero_point.dtype
    found = [None if x is None else x.dtype.name for x in inputs]
    require(
        inputs and found == [dtype.name, FLOAT64.name, dtype.name] * (len(inputs) // 3),
        f"inputs must be triples of a tensor, a scale and a zero point, quantised as {dtype.name}",
    )
    pieces = [dequantized(*inputs[start : start + 3]) for start in range(0, len(inputs), 3)]
    return quantized(concat(*pieces, axis=axis), dtype, scale, zero_point)
