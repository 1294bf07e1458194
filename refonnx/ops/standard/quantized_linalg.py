"""Matrix products of quantised operands: per tensor, per row of A, or per column of B."""

import numpy as np

from refonnx.ops.core.checks import require, require_broadcasts_to
from refonnx.ops.core.define import exact
from refonnx.ops.core.facts import BLENDS
from refonnx.ops.core.shortcuts import replaceable
from refonnx.ops.standard.linalg import matrix_product, product_shape
from refonnx.ops.standard.quantization import rescale
from refonnx.values.dtypes import FLOAT64, Array, is_float
from refonnx.values.rounding import round_to

# The axis that the product contracts.
_OF_A, _OF_B = -1, -2


def _aligned(parameter: Array, x: Array, contracted: int, name: str) -> Array:
    """A scale or zero point that broadcasts against `x` and is constant along the sum."""
    if parameter.size == 1:
        return parameter.reshape(())
    require(x.ndim > 1, f"{name} must be a scalar, as its operand is not a matrix")
    if parameter.ndim == 1 and contracted == _OF_A:
        parameter = parameter[:, None]
    shape = list(x.shape)
    shape[contracted] = 1
    require_broadcasts_to(parameter, shape, name)
    return parameter


def _centred(x: Array, zero_point: Array | None) -> Array:
    if zero_point is None:
        return x
    dtype = FLOAT64 if is_float(x.dtype) else np.dtype(np.int16)
    return np.asarray(round_to(x, dtype) - round_to(zero_point, dtype))


@replaceable
def centred_product(a: Array, b: Array, a_zero: Array | None, b_zero: Array | None) -> Array:
    """Exact for integers, in a type that holds the result but perhaps no more."""
    return matrix_product(_centred(a, a_zero), _centred(b, b_zero))


@exact("MatMulInteger", BLENDS)
def mat_mul_integer(
    a: Array, b: Array, a_zero_point: Array | None = None, b_zero_point: Array | None = None
) -> Array:
    if a_zero_point is not None:
        a_zero_point = _aligned(a_zero_point, a, _OF_A, "a_zero_point")
    if b_zero_point is not None:
        b_zero_point = _aligned(b_zero_point, b, _OF_B, "b_zero_point")
    return centred_product(a, b, a_zero_point, b_zero_point)


@exact("QLinearMatMul", BLENDS)
def q_linear_mat_mul(
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
) -> Array:
    shape = product_shape(a, b)
    # Vectors become matrices, so that the scales line up with the product.
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    product = mat_mul_integer(a, b, a_zero_point, b_zero_point)
    a_scale = round_to(_aligned(a_scale, a, _OF_A, "a_scale"), FLOAT64)
    b_scale = round_to(_aligned(b_scale, b, _OF_B, "b_scale"), FLOAT64)
    require(y_scale.size == y_zero_point.size == 1, "y_scale and y_zero_point must be scalars")
    unit, zero_point = round_to(y_scale.reshape(()), FLOAT64), y_zero_point.reshape(())
    return rescale(product, np.array(-0.0), a_scale * b_scale, unit, zero_point).reshape(shape)
