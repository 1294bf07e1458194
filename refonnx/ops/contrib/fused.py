"""Activations, and the products and convolutions that they are fused with."""

from collections.abc import Mapping

import numpy as np

from refonnx.ops.contrib.schemas import REALS, contrib, supported
from refonnx.ops.core.checks import require, require_shape
from refonnx.ops.core.define import accumulating, elementary
from refonnx.ops.core.facts import ALL, FUSED
from refonnx.ops.core.parts import part, scaled
from refonnx.ops.numerics.windows import AutoPad, Ints
from refonnx.values.dtypes import Array

# The parameters of each activation, in the order in which FusedConv lists them.
ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("", "HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "ParametricSoftplus", "ScaledTanh"), ("alpha", "beta")),
    "Clip": ("min", "max"),
    "Selu": ("alpha", "gamma"),
}
_SCALED = {"ParametricSoftplus": "Softplus", "ScaledTanh": "Tanh"}


def _activate(x: Array, name: str, given: Mapping[str, float] | tuple[float, ...]) -> Array:
    supported(name in ACTIVATIONS, f"activation {name!r}")
    wanted = ACTIVATIONS[name]
    named = dict(zip(wanted, given, strict=False)) if isinstance(given, tuple) else given
    require(
        len(given) == len(wanted) and named.keys() == set(wanted),
        f"activation {name!r} takes the parameters {list(wanted)}, but is given {given}",
    )
    if name == "Clip":
        return part(name, x, np.asarray(named["min"]), np.asarray(named["max"]))
    if name in _SCALED:
        return scaled(_SCALED[name], x, **named)
    return part(name, x, **named) if name else x


def with_bias(x: Array, bias: Array | None) -> Array:
    """`x` plus a vector along its last axis."""
    if bias is None:
        return x
    require_shape(bias, x.shape[-1:], "bias")
    return part("Add", x, bias)


@contrib(elementary, "Gelu(X: T) -> Y: T", FUSED(elementwise=ALL), T=REALS)
def gelu(x: Array) -> Array:
    return part("Gelu", x)


@contrib(elementary, "BiasGelu(A: T, B: T) -> C: T", FUSED(elementwise=ALL), T=REALS)
def bias_gelu(x: Array, bias: Array) -> Array:
    return part("Gelu", with_bias(x, bias))


@contrib(elementary, "FastGelu(X: T, bias?: T) -> Y: T", FUSED(elementwise=ALL), T=REALS)
def fast_gelu(x: Array, bias: Array | None = None) -> Array:
    return part("Gelu", with_bias(x, bias), approximate="tanh")


@contrib(elementary, "QuickGelu(X: T) -> Y: T", FUSED(elementwise=ALL), T=REALS)
def quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    return part("Swish", x, alpha=alpha)


@contrib(accumulating, "FusedMatMul(A: T, B: T) -> Y: T", FUSED, T=REALS)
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
    y = part("MatMul", a, b)
    return y if alpha == 1 else part("Mul", np.asarray(alpha), y)


@contrib(accumulating, "TransposeMatMul(A: T, B: T) -> Y: T", FUSED, T=REALS)
def transpose_mat_mul(
    a: Array, b: Array, *, alpha: float = 1.0, transA: int = 0, transB: int = 0
) -> Array:
    return fused_mat_mul(a, b, alpha=alpha, transA=transA, transB=transB)


@contrib(accumulating, "FusedGemm(A: T, B: T, C?: T) -> Y: T", FUSED, T=REALS)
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
    y = part("Gemm", a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activate(y, activation, {name: v for name, v in given.items() if v is not None})


@contrib(accumulating, "FusedConv(X: T, W: T, B?: T, Z?: T) -> Y: T", FUSED, T=REALS)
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
    y = part("Conv", x, w, b, auto_pad=auto_pad, group=group, strides=strides, **window)
    if z is not None:
        require_shape(z, y.shape, "Z")
        y = part("Add", y, z)
    return _activate(y, activation, activation_params)
