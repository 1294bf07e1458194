"""BatchNormalization outside training, in one pass and with numpy's arithmetic."""

import numpy as np

from refonnx.native.library import FLOAT_TYPES, Result, c_kernel, ffi, settings
from refonnx.native.rows import map_rows
from refonnx.values.dtypes import Array
from refonnx.values.rounding import widen

_SHORTEST_ROW = 8


@c_kernel("BatchNormalization", FLOAT_TYPES, since=7)
def batch_normalization(
    x: Array, *parameters: Array, epsilon: float, momentum: float, output_count: int
) -> Result:
    if x.size < settings.least_cheap or x.ndim < 3 or output_count > 1:
        return NotImplemented
    batch, channels = x.shape[:2]
    if x.size < _SHORTEST_ROW * batch * channels or any(p.shape != (channels,) for p in parameters):
        return NotImplemented
    scale, bias, mean, var = map(widen, parameters)
    table = np.empty((3, batch, channels))
    table[0], table[1], table[2] = mean, scale / np.sqrt(var + epsilon), bias
    rows = [ffi.from_buffer("double[]", row) for row in table]
    norm = ffi.new("Norm *", dict(zip(("centres", "inverses", "bias"), rows, strict=True)))
    return map_rows("standardize", x, tuple(range(2, x.ndim)), norm)
