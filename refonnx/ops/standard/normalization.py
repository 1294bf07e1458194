"""Normalisations: each divides by a statistic of some set of axes."""

from typing import Literal, NamedTuple

import numpy as np

from refonnx.ops.core.checks import normalize_axis, require, require_broadcasts_to
from refonnx.ops.core.context import check_deadline
from refonnx.ops.core.define import accumulating
from refonnx.ops.core.facts import BLENDS
from refonnx.ops.numerics import accumulate
from refonnx.ops.numerics.accumulate import Axes, term_count, total
from refonnx.ops.standard.reductions import reduction_axes
from refonnx.values.dtypes import Array, DType, is_float

# FLOAT, FLOAT16, DOUBLE, BFLOAT16. It is the least precision allowed; float64 satisfies them all.
StashType = Literal[1, 10, 11, 16]


class Moments(NamedTuple):
    """The statistics of x / unit, where `unit` is a power of two that keeps squares in range."""

    deviation: Array
    mean: Array
    variance: Array
    unit: Array | float

    def spread(self, epsilon: float) -> Array:
        """sqrt(variance + epsilon), also in `unit`s."""
        if isinstance(self.unit, float) or epsilon < 0:
            return np.asarray(np.sqrt(self.variance + epsilon / self.unit / self.unit))
        return np.asarray(np.hypot(np.sqrt(self.variance), np.sqrt(epsilon) / self.unit))

    def standardized(self, epsilon: float) -> Array:
        return np.asarray(self.deviation / self.spread(epsilon))


def moments(x: Array, axes: Axes, *, centred: bool = True) -> Moments:
    """About the mean, or else about zero."""
    count = term_count(x, axes)

    def measure(x: Array, unit: Array | float) -> Moments:
        mean = np.zeros(())
        if centred:
            mean = total(x, axes) / count
            x = x - mean
            # Under a large offset the mean's own rounding error rivals the deviations.
            x -= total(x, axes) / count
        return Moments(x, mean, total(x * x, axes) / count, unit)

    plain = measure(x, 1.0)
    if accumulate.squares_are_safe(plain.variance):
        return plain
    unit = accumulate.unit_scale(x, axes)
    return measure(x / unit, unit)


def _require_channels(x: Array) -> None:
    require(x.ndim >= 2, f"the input needs a batch and a channel axis, but has rank {x.ndim}")


def _per_channel(shape: tuple[int, ...], rank: int, **parameters: Array) -> list[Array]:
    """Parameters that must have `shape`, aligned with axis 1 of a tensor of this rank."""
    for name, parameter in parameters.items():
        if parameter.shape != shape:
            require(False, f"{name} must have shape {list(shape)}, not {list(parameter.shape)}")
    return [p.reshape(shape + (1,) * (rank - 1 - len(shape))) for p in parameters.values()]


def is_training(mode: int, is_test: int, outputs: tuple[str, ...], version: int) -> bool:
    """Whether a BatchNormalization uses the batch's own statistics."""
    return not is_test if version < 7 else any(outputs[1:]) if version < 14 else bool(mode)


@accumulating("BatchNormalization", BLENDS)
def batch_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    var: Array,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    is_test: int = 0,
    spatial: int = 1,
    version: int,
    output_names: tuple[str, ...],
) -> Array | tuple[Array, ...]:
    require(x.ndim, "the input needs a batch axis, but has rank 0")
    # Before version 7 the parameters are per channel even when `spatial` is 0.
    per_channel = spatial or (version < 7 and scale.ndim == 1)
    shape = (x.shape[1:2] if per_channel else x.shape[1:]) or (1,)
    scale, bias, mean, var = _per_channel(shape, x.ndim, scale=scale, B=bias, mean=mean, var=var)
    if not is_training(training_mode, is_test, output_names, version):
        gain = scale / np.sqrt(var + epsilon)
        return accumulate.without_overflow(lambda x, m, b: (x - m) * gain + b, x, mean, bias)
    batch = moments(x, (0, *range(1 + len(shape), x.ndim)))
    batch_mean, batch_var = batch.mean * batch.unit, batch.variance * batch.unit * batch.unit
    statistics = (
        mean * momentum + batch_mean * (1 - momentum),
        var * momentum + batch_var * (1 - momentum),
        batch_mean,
        batch_var,
    )
    return batch.standardized(epsilon) * scale + bias, *(s.reshape(shape) for s in statistics)


@accumulating("InstanceNormalization", BLENDS)
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float) -> Array:
    _require_channels(x)
    scale, bias = _per_channel(x.shape[1:2], x.ndim, scale=scale, B=bias)
    return np.asarray(moments(x, tuple(range(2, x.ndim))).standardized(epsilon) * scale + bias)


@accumulating("GroupNormalization", BLENDS)
def group_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    *,
    epsilon: float,
    num_groups: int,
    stash_type: StashType = 1,
    version: int,
) -> Array:
    _require_channels(x)
    batch, channels, *space = x.shape
    require(
        num_groups > 0 and channels % num_groups == 0,
        f"{channels} channels cannot be split into {num_groups} groups",
    )
    groups = x.reshape(batch, num_groups, channels // num_groups, *space)
    y = moments(groups, tuple(range(2, groups.ndim))).standardized(epsilon)
    if version >= 21:  # the parameters are per channel, where they were per group
        y = y.reshape(x.shape)
    scale, bias = _per_channel(y.shape[1:2], y.ndim, scale=scale, bias=bias)
    return np.reshape(y * scale + bias, x.shape)


@accumulating("LayerNormalization", BLENDS, typed_by="stash_type")
def layer_normalization(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: DType | None,
) -> tuple[Array, Array, Array]:
    require(stash_type is not None and is_float(stash_type), "stash_type must name a float type")
    layer = moments(x, tuple(range(normalize_axis(axis, x.ndim), x.ndim)))
    require_broadcasts_to(scale, x.shape, "Scale")
    y = layer.standardized(epsilon)
    y *= scale
    if bias is not None:
        require_broadcasts_to(bias, x.shape, "B")
        y += bias
    return y, layer.mean * layer.unit, 1 / layer.spread(epsilon) / layer.unit


@accumulating("RMSNormalization", BLENDS)
def rms_normalization(
    x: Array, scale: Array, *, axis: int, epsilon: float, stash_type: StashType
) -> Array:
    require_broadcasts_to(scale, x.shape, "scale")
    axes = tuple(range(normalize_axis(axis, x.ndim), x.ndim))
    return np.asarray(moments(x, axes, centred=False).standardized(epsilon) * scale)


@accumulating("MeanVarianceNormalization", BLENDS, since=9)
def mean_variance_normalization(
    x: Array, *, axes: Axes, epsilon: float = float(np.float32(1e-9))
) -> Array:
    deviation, _, variance, unit = moments(x, reduction_axes(x.ndim, axes, 0))
    return np.asarray(deviation / (np.sqrt(variance) + epsilon / unit))


@accumulating("LpNormalization", BLENDS)
def lp_normalization(x: Array, *, axis: int, p: Literal[1, 2]) -> Array:
    axes = (normalize_axis(axis, x.ndim),)
    norm, unit = (
        accumulate.scaled_total(np.abs(x), axes) if p == 1 else accumulate.scaled_norm(x, axes)
    )
    return np.where(norm == 0, 0.0, x / unit / norm)


@accumulating("LRN", BLENDS)
def lrn(x: Array, *, alpha: float, beta: float, bias: float, size: int) -> Array:
    _require_channels(x)
    require(size > 0, f"size must be positive, but is {size}")
    if not x.size:
        return x

    def over_regions(combine: np.ufunc, terms: Array) -> Array:
        result, reach = terms.copy(), x.shape[1] - 1
        for offset in range(1, min(size // 2, reach) + 1):
            check_deadline()
            combine(result[:, :-offset], terms[:, offset:], out=result[:, :-offset])
            if offset <= (size - 1) // 2:
                combine(result[:, offset:], terms[:, :-offset], out=result[:, offset:])
        return result

    base = bias + alpha / size * over_regions(np.add, x * x)
    divisor = base**beta
    y: Array = x / divisor
    if all(map(accumulate.squares_are_safe, (base, divisor))) or alpha < 0 or bias < 0:
        return y
    # The square roots of the base and of its power are in range where those are not.
    root = np.hypot(np.sqrt(bias), over_regions(np.hypot, np.abs(x) * np.sqrt(alpha / size)))
    return np.where(np.isfinite(root) & (root > 0), x / root**beta / root**beta, y)
