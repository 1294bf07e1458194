"""The normalisations that have a scale and a bias for each channel."""

import numpy as np

from refonnx.native.library import FLOAT_TYPES, Result, c_kernel, ffi, settings
from refonnx.native.programs import Term, run
from refonnx.native.recipes import add, cast, multiply, subtract
from refonnx.native.rows import doubles, map_rows
from refonnx.values.dtypes import FLOAT64, Array

_SHORTEST_ROW = 8


def _standardized(x: Term, mean: Term, gain: Term, bias: Term) -> Term:
    return cast(add(multiply(subtract(cast(x, FLOAT64), mean), gain), bias), x.dtype)


@c_kernel("BatchNormalization", FLOAT_TYPES, since=7)
def batch_normalization(
    x: Array, *parameters: Array, epsilon: float, momentum: float, output_count: int
) -> Result:
    """Outside training, in one pass and with numpy's arithmetic."""
    if x.size < settings.least_cheap or x.ndim < 2 or output_count > 1:
        return NotImplemented
    batch, channels = x.shape[:2]
    if any(p.shape != (channels,) for p in parameters):
        return NotImplemented
    scale, bias, mean, var = [p.astype(FLOAT64) for p in parameters]
    gain = scale / np.sqrt(var + epsilon)
    if x.size < _SHORTEST_ROW * batch * channels:
        columns = (p.reshape(-1, *[1] * (x.ndim - 2)) for p in (mean, gain, bias))
        return NotImplemented if x.dtype == FLOAT64 else run(_standardized, x, *columns)
    table = np.empty((3, batch, channels))
    table[0], table[1], table[2] = mean, gain, bias
    first, rows = doubles(table), batch * channels
    norm = ffi.new("Norm *", {"centres": first, "inverses": first + rows, "bias": first + 2 * rows})
    return map_rows("standardize", x, tuple(range(2, x.ndim)), norm)


@c_kernel("GroupNormalization", FLOAT_TYPES, since=21)
def group_normalization(
    x: Array, scale: Array, bias: Array, *, epsilon: float, num_groups: int, stash_type: int
) -> Result:
    if (
        x.size < settings.least_costly
        or x.ndim < 3
        or not scale.shape == bias.shape == x.shape[1:2]
    ):
        return NotImplemented
    batch, channels = x.shape[:2]
    if num_groups < 1 or channels % num_groups:
        return NotImplemented
    scale, bias = scale.astype(FLOAT64), bias.astype(FLOAT64)
    places = np.arange(0, batch * channels, channels // num_groups) % channels
    span = x.size // (batch * channels)
    fields = {"scale": doubles(scale), "bias": doubles(bias), "epsilon": epsilon, "span": span}
    norm = ffi.new("Norm *", fields | {"places": ffi.from_buffer("int64_t[]", places)})
    groups = x.reshape(batch, num_groups, -1, *x.shape[2:])
    return map_rows("layer_norm", groups, tuple(range(2, groups.ndim)), norm).reshape(x.shape)


@c_kernel("InstanceNormalization", FLOAT_TYPES)
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float) -> Result:
    return group_normalization(x, scale, bias, epsilon=epsilon, num_groups=scale.size, stash_type=1)
