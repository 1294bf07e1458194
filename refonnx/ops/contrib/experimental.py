"""Operators that left the standard with opset 10, and that old exports still hold."""

from functools import partial

import numpy as np

from refonnx.errors import ExecutionError
from refonnx.ops.contrib.schemas import ANY_TYPE, REALS, contrib
from refonnx.ops.core.checks import require, require_shape
from refonnx.ops.core.define import accumulating, elementary, exact
from refonnx.ops.core.facts import ALL, FUSED, VIEWS
from refonnx.ops.core.parts import part, scaled
from refonnx.ops.standard.slicing import slice_
from refonnx.values.dtypes import Array

experimental = partial(contrib, domain="", until=9)
_POINTWISE = FUSED(elementwise=ALL)


@experimental(elementary, "Affine(X: T) -> Y: T", _POINTWISE, T=REALS)
def affine(x: Array, *, alpha: float = 1.0, beta: float = 0.0) -> Array:
    return part("Add", part("Mul", np.asarray(alpha), x), np.asarray(beta))


@experimental(elementary, "Scale(input: T) -> output: T", _POINTWISE, T=REALS)
def scale_(x: Array, *, scale: float = 1.0) -> Array:
    return part("Mul", np.asarray(scale), x)


def _scaled(name: str, x: Array, alpha: float | None, beta: float | None) -> Array:
    if alpha is None or beta is None:
        raise ExecutionError("alpha and beta must be set, since they have no default")
    return scaled(name, x, alpha, beta)


@experimental(elementary, "ScaledTanh(input: T) -> output: T", _POINTWISE, T=REALS)
def scaled_tanh(x: Array, *, alpha: float | None = None, beta: float | None = None) -> Array:
    return _scaled("Tanh", x, alpha, beta)


@experimental(elementary, "ParametricSoftplus(X: T) -> Y: T", _POINTWISE, T=REALS)
def parametric_softplus(
    x: Array, *, alpha: float | None = None, beta: float | None = None
) -> Array:
    return _scaled("Softplus", x, alpha, beta)


@experimental(elementary, "ImageScaler(input: T) -> output: T", FUSED, T=REALS)
def image_scaler(x: Array, *, scale: float = 1.0, bias: tuple[float, ...] = ()) -> Array:
    require_shape(x, (None, len(bias) or None, None, None), "input")
    y = scale_(x, scale=scale)
    return part("Add", y, np.reshape(bias, (-1, 1, 1))) if bias else y


@experimental(exact, "Crop(input: T) -> output: T", VIEWS, T=REALS)
def crop(x: Array, *, border: tuple[int, ...] = (), scale: tuple[int, ...] = ()) -> Array:
    require_shape(x, (None,) * 4, "input")
    require(len(border) == 4 and len(scale) in (0, 2), "border needs 4 values, and scale 2")
    (left, top, right, bottom), (height, width) = border, x.shape[2:]
    rows, columns = scale or (height - top - bottom, width - left - right)
    require(
        min(*border, rows, columns) >= 0 and top + rows <= height and left + columns <= width,
        f"the crop does not lie inside the image of {height} by {width}",
    )
    return x[:, :, top : top + rows, left : left + columns]


@experimental(
    exact,
    "DynamicSlice(data: T, starts: I, ends: I, axes?: I) -> output: T",
    VIEWS,
    T=ANY_TYPE,
    I="int32 int64",
)
def dynamic_slice(x: Array, starts: Array, ends: Array, axes: Array | None = None) -> Array:
    return slice_(x, starts, ends, axes)


@experimental(
    accumulating, "MeanVarianceNormalization(input: T) -> output: T", FUSED, until=8, T=REALS
)
def mean_variance_normalization_1(
    x: Array, *, across_channels: int = 0, normalize_variance: int = 1
) -> Array:
    require_shape(x, (None,) * 4, "input")
    axes = (0, 1, 2, 3) if across_channels else (0, 2, 3)
    if normalize_variance:
        return part("MeanVarianceNormalization", x, axes=axes)
    return part("Sub", x, part("ReduceMean", x, np.array(axes)))
