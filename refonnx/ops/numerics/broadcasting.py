"""Operators that are ufuncs, and the broadcasting that came before the multidirectional kind."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from refonnx.ops.core.checks import broadcast_shape, require, require_broadcasts_to
from refonnx.ops.core.define import exact
from refonnx.ops.core.facts import ELEMENTWISE
from refonnx.values.dtypes import Array, DType

Binary: TypeAlias = Callable[[Array, Array], Array]


def unary(ufunc: np.ufunc) -> Callable[[Array], Array]:
    return lambda x: ufunc(x)  # A ufunc has no signature to read.


def binary(ufunc: np.ufunc, dtype: DType | None = None) -> Binary:
    def apply(a: Array, b: Array) -> Array:
        if a.shape != b.shape:
            broadcast_shape(a, b, dtype=dtype)
        return ufunc(a, b)

    return apply


def with_legacy_broadcast(name: str, define: Any = exact) -> Callable[[Binary], Binary]:
    """Define an operator from opset 7 on, and its older form with `broadcast` and `axis`."""

    def decorate(function: Binary) -> Binary:
        def legacy(a: Array, b: Array, *, broadcast: int, axis: int | None = None) -> Array:
            if broadcast:
                return function(a, align(b, a.shape, axis, "B"))
            require_same_shape(a, b, when="without broadcast = 1")
            return function(a, b)

        define(name, ELEMENTWISE)(legacy)
        define(name, ELEMENTWISE, since=7)(function)
        return function

    return decorate


def align(x: Array, shape: tuple[int, ...], axis: int | None, name: str) -> Array:
    """`x` with its first dimension at `axis` of `shape`; with no axis, their ends line up."""
    if axis is not None and x.size != 1:
        after = len(shape) - x.ndim - (axis + len(shape) if axis < 0 else axis)
        require(
            0 <= after <= len(shape) - x.ndim,
            f"{name} of shape {list(x.shape)} does not fit in {list(shape)} at axis {axis}",
        )
        x = x.reshape(x.shape + (1,) * after)
    require_broadcasts_to(x, shape, name)
    return x


def require_same_shape(first: Array, *others: Array, when: str) -> None:
    for other in others:
        if other.shape != first.shape:
            shapes = f"{list(first.shape)} and {list(other.shape)}"
            require(False, f"shapes {shapes} must be equal {when}")
