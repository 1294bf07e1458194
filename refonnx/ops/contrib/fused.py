"""Activations, and the products and convolutions that they are fused with."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from refonnx.ops.contrib.schemas import REALS, contrib, supported
from refonnx.ops.core.checks import require, require_shape
from refonnx.ops.core.define import accumulating, elementary
from refonnx.ops.numerics.windows import AutoPad, Ints
from refonnx.ops.standard import activations
from refonnx.ops.standard.arithmetic import clip_by_attributes
from refonnx.ops.standard.convolution import conv
from refonnx.ops.standard.linalg import gemm, matrix_product
from refonnx.values.dtypes import Array

# Each function, and the names of its parameters in the order in which FusedConv lists them.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[str, ...]]] = {
    "": (lambda x: x, ()),
    "Clip": (clip_by_attributes, ("min", "max")),
    "Elu": (activations.elu, ("alpha",)),
    "HardSigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "HardSwish": (activations.hard_swish, ()),
    "LeakyRelu": (activations.leaky_relu, ("alpha",)),
    "ParametricSoftplus": (
        lambda x, alpha, beta: alpha * activations.softplus(beta * x),
        ("alpha", "beta"),
    ),
    "Relu": (activations.relu, ()),
    "ScaledTanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), ("alpha", "beta")),
    "Selu": (activations.selu, ("alpha", "gamma")),
    "Sigmoid": (activations.sigmoid, ()),
    "Softplus": (activations.softplus, ()),
    "Softsign": (activations.softsign, ()),
    "Tanh": (np.tanh, ()),
    "ThresholdedRelu": (activations.thresholded_relu, ("alpha",)),
}


def _activate(x: Array, name: str, given: Mapping[str, float] | tuple[float, ...]) -> Array:
    supported(name in _ACTIVATIONS, f"activation {name!r}")
    function, wanted = _ACTIVATIONS[name]
    named = dict(zip(wanted, given, strict=False)) if isinstance(given, tuple) else given
    require(
        len(given) == len(wanted) and named.keys() == set(wanted),
        f"activation {name!r} takes the parameters {list(wanted)}, but is given {given}",
    )
    return np.asarray(function(x, **named))


def with_bias(x: Array, bias: Array | None) -> Array:
    """`x` plus a vector along its last axis."""
    if bias is None:
        return x
    require_shape(bias, x.shape[-1:], "bias")
    return np.asarray(x + bias)


@contrib(elementary, "Gelu(X: T) -> Y: T", T=REALS)
def gelu(x: Array) -> Array:
    return activations.gelu(x)


@contrib(elementary, "BiasGelu(A: T, B: T) -> C: T", T=REALS)
def bias_gelu(x: Array, bias: Array) -> Array:
    return activations.gelu(with_bias(x, bias))


@contrib(elementary, "FastGelu(X: T, bias?: T) -> Y: T", T=REALS)
def fast_gelu(x: Array, bias: Array | None = None) -> Array:
    return activations.gelu(with_bias(x, bias), approximate="tanh")


@contrib(elementary, "QuickGelu(X: T) -> Y: T", T=REALS)
def quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    return activations.swish(x, alpha=alpha)


@contrib(accumulating, "FusedMatMul(A: T, B: T) -> Y: T", T=REALS)
def fused_mat_mul(
    a: Array,
    b: Array,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    if transBatchA or transBatchB:
        require(a.ndim == b.ndim >= 3, "transposing a batch needs operands of one rank, 3 or more")

    def arranged(x: Array, batch: int, matrix: int) -> Array:
        x = np.moveaxis(x, 0, -2) if batch else x
        return x.mT if matrix and x.ndim > 1 else x

    a, b = arranged(a, transBatchA, transA), arranged(b, transBatchB, transB)
    return alpha * matrix_product(a, b)


@contrib(accumulating, "FusedGemm(A: T, B: T, C?: T) -> Y: T", T=REALS)
def fused_gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Array:
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB, version=13)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activate(y, activation, {name: v for name, v in given.items() if v is not None})


@contrib(accumulating, "FusedConv(X: T, W: T, B?: T, Z?: T) -> Y: T", T=REALS)
def fused_conv(
    x: Array,
    w: Array,
    b: Array | None = None,
    z: Array | None = None,
    *,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
    dilations: Ints = None,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    window = {"dilations": dilations, "kernel_shape": kernel_shape, "pads": pads}
    y = conv(x, w, b, auto_pad=auto_pad, group=group, strides=strides, **window)
    if z is not None:
        require_shape(z, y.shape, "Z")
        y = y + z
    return _activate(y, activation, activation_params)
