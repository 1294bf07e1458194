"""Exponentials, logarithms, the error function, and circular and hyperbolic functions."""

import math
from collections.abc import Callable

import numpy as np

from refonnx.ops.core.define import elementary
from refonnx.ops.core.facts import ELEMENTWISE
from refonnx.ops.numerics.broadcasting import unary
from refonnx.values.dtypes import FLOAT64, Array

_UFUNCS: dict[str, np.ufunc] = {
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Log": np.log,
    "Log1p": np.log1p,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Tanh": np.tanh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
}


for _name, _ufunc in _UFUNCS.items():
    elementary(_name, ELEMENTWISE)(unary(_ufunc))


@elementary("Erf", ELEMENTWISE)
def erf(x: Array) -> Array:
    return _map(math.erf, x)


def erfc(x: Array) -> Array:
    return _map(math.erfc, x)


def _map(function: Callable[[float], float], x: Array) -> Array:
    """For the functions of the C library that numpy lacks."""
    values = np.asarray(x, FLOAT64).ravel().data
    return np.fromiter(map(function, values), FLOAT64, x.size).reshape(x.shape)
