"""Activation functions. All but `relu` and `prelu` take their floats as float64."""

import math
from typing import Any, Literal, TypeAlias

import numpy as np

from refonnx.ops.core.define import elementary, exact
from refonnx.ops.core.facts import ELEMENTWISE
from refonnx.ops.numerics.broadcasting import align, require_same_shape
from refonnx.ops.numerics.double_double import Pair, add, constant, exp_times, multiply, product
from refonnx.ops.standard.elementary import erfc
from refonnx.values.dtypes import FLOAT64, UINT64, Array, is_float
from refonnx.values.rounding import widen

# A number in [0, 1] as an exponent and a factor, which holds it far below float64's range.
Gate: TypeAlias = tuple[Pair, Array]

_SQRT_HALF = constant("0.70710678118654752440084436210484903928")
_SQRT_8_OVER_PI = constant("1.59576912160573071175978423973752747390")
_GELU_CUBIC = constant("0.044715")
_NORMAL_TAIL = 36.0  # erfc underflows soon after this many standard deviations


@exact("Relu", ELEMENTWISE)
def relu(x: Array) -> Array:
    zero = x.dtype.type(0)
    y = np.maximum(x, zero)
    y += zero  # turns -0 into +0
    return y


@elementary("LeakyRelu", ELEMENTWISE)
def leaky_relu(x: Array, *, alpha: float) -> Array:
    return np.where(x < 0, alpha * x, x)


@exact("PRelu", ELEMENTWISE)
def prelu(x: Array, slope: Array, *, version: int) -> Array:
    # Before there was broadcasting, a vector held one slope for each channel.
    per_channel = version < 7 and slope.ndim == 1 and slope.shape == x.shape[1:2]
    return np.where(x < 0, align(slope, x.shape, 1 if per_channel else None, "slope") * x, x)


@exact("ThresholdedRelu", ELEMENTWISE(jumps=True))
def thresholded_relu(x: Array, *, alpha: float) -> Array:
    return np.where(widen(x) > alpha, x, x.dtype.type(0))


@elementary("Shrink", ELEMENTWISE(jumps=True))
def shrink(x: Array, *, bias: float, lambd: float) -> Array:
    if is_float(x.dtype) or not math.isfinite(bias + lambd):
        x = x.astype(FLOAT64, copy=False)
        return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0.0))
    above = np.where(x > math.floor(lambd), _add_truncating(x, -bias), 0)
    return np.where(x < math.ceil(-lambd), _add_truncating(x, bias), above)


def _add_truncating(x: Array, addend: float) -> Array:
    """Integers plus a float, exactly, then toward zero."""
    whole = math.floor(addend)
    negative_fraction = (x < -whole) & (whole != addend)
    return (x.astype(UINT64) + np.uint64(whole % 2**64) + negative_fraction).astype(x.dtype)


@elementary("Elu", ELEMENTWISE)
def elu(x: Array, *, alpha: float) -> Array:
    return np.where(x < 0, alpha * np.expm1(x), x)


@elementary("Selu", ELEMENTWISE)
def selu(x: Array, *, alpha: float, gamma: float) -> Array:
    return np.where(x > 0, gamma * x, gamma * alpha * np.expm1(x + 0.0))


@elementary("Celu", ELEMENTWISE)
def celu(x: Array, *, alpha: float) -> Array:
    t = x / alpha
    y = alpha * np.expm1(t)
    if alpha < 0:  # the exponential grows, and magnifies the error of the quotient
        high, low = product(t, alpha)
        y = np.where(t > 1, exp_times((t, (x - high - low) / alpha), alpha) - alpha, y)
    # Near 0 the function is the identity, while the quotient may underflow.
    return np.where(x >= -abs(alpha) * 2.0**-60, x + 0.0, y)


@elementary("Sigmoid", ELEMENTWISE)
def sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.maximum(small, x >= 0) / (1 + small)


@elementary("HardSigmoid", ELEMENTWISE)
def hard_sigmoid(x: Array, *, alpha: float, beta: float) -> Array:
    high, low = product(alpha, x)  # beta may cancel all of the rounded product
    return np.minimum(relu(high + beta + low), 1.0)


@elementary("HardSwish", ELEMENTWISE)
def hard_swish(x: Array) -> Array:
    return x * (np.minimum(np.maximum(x + 3, 0.0), 6.0) / 6)


@elementary("Softplus", ELEMENTWISE)
def softplus(x: Array) -> Array:
    return np.maximum(x, 0.0) + np.log1p(np.exp(-np.abs(x)))


@elementary("Softsign", ELEMENTWISE)
def softsign(x: Array) -> Array:
    return x / (1 + np.abs(x))


@elementary("Mish", ELEMENTWISE)
def mish(x: Array) -> Array:
    # With e = exp(x), tanh(log(1 + e)) = e (e + 2) / (e (e + 2) + 2).
    e = np.exp(x)
    factor = np.where(x < 0, (e + 2) / (e * (e + 2) + 2), 1 - 2 / (e * (e + 2) + 2))
    return exp_times((np.minimum(x, 0.0), 0.0), factor, x)


@elementary("Swish", ELEMENTWISE)
def swish(x: Array, *, alpha: float = 1.0) -> Array:
    return exp_times(*_logistic_gate(product(alpha, x)), x)


@elementary("SwiGLU", ELEMENTWISE)
def swiglu(a: Array, b: Array, *, alpha: float) -> Array:
    require_same_shape(a, b, when="in a gated unit")
    return exp_times(*_logistic_gate(product(alpha, a)), a, b)


@elementary("Gelu", ELEMENTWISE)
def gelu(x: Array, *, approximate: Literal["none", "tanh"] = "none") -> Array:
    return exp_times(*_GELU_GATES[approximate](x), x)


@elementary("GeGLU", ELEMENTWISE)
def geglu(a: Array, b: Array, *, approximate: Literal["none", "tanh"]) -> Array:
    require_same_shape(a, b, when="in a gated unit")
    return exp_times(*_GELU_GATES[approximate](a), a, b)


def _logistic_gate(t: Pair) -> Gate:
    high, low = t
    return (np.minimum(high, 0.0), low * (high < 0)), 1 / (1 + np.exp(-np.abs(high)))


def _tanh_gate(x: Array) -> Gate:
    """(1 + tanh(u)) / 2, which is the logistic function of 2u."""
    x = np.clip(x, -100.0, 100.0)
    polynomial = multiply(add(multiply(product(x, x), _GELU_CUBIC), (1.0, 0.0)), (x, 0.0))
    return _logistic_gate(multiply(polynomial, _SQRT_8_OVER_PI))


def _normal_gate(x: Array) -> Gate:
    """The normal distribution function, erfc(-x / sqrt(2)) / 2."""
    high, low = multiply((np.clip(-x, -_NORMAL_TAIL, _NORMAL_TAIL), 0.0), _SQRT_HALF)
    body = erfc(high) / 2 - low * np.exp(-high * high) / math.sqrt(math.pi)
    if not (far := x < -_NORMAL_TAIL).any():
        return (0.0, 0.0), body
    series: Any = 1.0  # the asymptotic one: 1 - 1/x^2 + 1*3/x^4 - ...
    for odd in range(15, 0, -2):
        series = 1 - odd * series / (x * x)
    tail = np.where(far, x, 0.0)
    return product(tail, -tail / 2), np.where(far, series / -x / math.sqrt(math.tau), body)


_GELU_GATES = {"none": _normal_gate, "tanh": _tanh_gate}
