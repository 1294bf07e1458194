"""Arithmetic on broadcast operands."""

import numpy as np

from refonnx.ops.checks import broadcast_shape
from refonnx.ops.define import exact
from refonnx.values.dtypes import Array


@exact("Add", since=7)
def add(a: Array, b: Array) -> Array:
    broadcast_shape(a, b)
    return np.add(a, b)
