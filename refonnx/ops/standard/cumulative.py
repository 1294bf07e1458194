"""Running sums and products along an axis."""

from collections.abc import Callable
from functools import partial

import numpy as np

from refonnx.ops.core.checks import normalize_axis, scalar
from refonnx.ops.core.define import accumulating
from refonnx.ops.core.facts import BLENDS
from refonnx.ops.numerics.accumulate import running_product, without_overflow
from refonnx.values.dtypes import Array, is_float


def _prefixes(
    scan: Callable[[Array, int], Array],
    identity: int,
    x: Array,
    axis: Array,
    *,
    exclusive: int,
    reverse: int,
) -> Array:
    along = normalize_axis(int(scalar(axis, "axis")), x.ndim)
    if not x.size:
        return x
    step = -1 if reverse else 1
    y = scan(x.swapaxes(along, -1)[..., ::step], -1)
    if exclusive:
        y = np.concatenate([np.full_like(y[..., :1], identity), y[..., :-1]], -1)
    return y[..., ::step].swapaxes(along, -1)


def _running_sum(x: Array, axis: int) -> Array:
    return without_overflow(lambda x: np.cumsum(x, axis), x)


def _running_product(x: Array, axis: int) -> Array:
    return running_product(x, axis) if is_float(x.dtype) else np.cumprod(x, axis)


accumulating("CumSum", BLENDS(steers=(1,)))(partial(_prefixes, _running_sum, 0))
accumulating("CumProd", BLENDS(steers=(1,)))(partial(_prefixes, _running_product, 1))


@accumulating("LogCumSumExp", BLENDS)
def log_cum_sum_exp(x: Array, *, axis: int) -> Array:
    return np.logaddexp.accumulate(x, normalize_axis(axis, x.ndim))
