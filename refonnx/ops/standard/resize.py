"""Resize and Upsample. Coordinates are exact fractions, so no tie depends on rounding."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from refonnx.ops.core.checks import integers, normalize_axes, require
from refonnx.ops.core.context import reserve, tolerate
from refonnx.ops.core.define import exact
from refonnx.ops.core.facts import MOVES
from refonnx.ops.standard.sampling import (
    Taps,
    clamped,
    cubic_filter,
    interpolate,
    linear_filter,
    resample,
    zeroed,
)
from refonnx.values.dtypes import FLOAT64, INT64, STRING, Array, finite_range, is_integer, zeros
from refonnx.values.rounding import round_to

Transformation: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Crop: TypeAlias = tuple[Fraction, Fraction]

_WHOLE = (Fraction(0), Fraction(1))
_HALF = Fraction(1, 2)


class _Line(NamedTuple):
    """One resized axis. Output element i lies at `numerators[i] / denominator` in the input."""

    axis: int
    size: int  # of the input
    scale: Fraction
    numerators: Array
    denominator: int
    outside: Array | None  # which elements a crop puts beyond the input


def _fractions(values: Array | Sequence[float], length: int, name: str) -> list[Fraction]:
    array = np.asarray(values, FLOAT64)
    require(array.shape == (length,), f"{name} must be a list of {length} values")
    require(np.isfinite(array).all(), f"{name} must be finite")
    return [Fraction(value) for value in array.tolist()]


def _scales(values: Array | Sequence[float], length: int) -> list[Fraction]:
    scales = _fractions(values, length, "scales")
    require(all(scale > 0 for scale in scales), "scales must be greater than 0")
    return scales


def _scaled_length(length: Fraction) -> int:
    """Rounded down, but 10 x 0.7f is 7, as it is in the scale's own type."""
    require(length >= 0, "roi ends before it starts, which with scales gives a negative size")
    return math.floor(float(np.float32(float(length))) if length < 2**23 else length)


def _fit(old: Sequence[int], new: list[int], policy: str) -> tuple[list[Fraction], list[int]]:
    """The scales and lengths that `sizes` asks for."""
    require(len(new) == len(old), f"sizes must be a list of {len(old)} values")
    require(all(size >= 0 for size in new), f"sizes {new} has a negative value")
    scales = [Fraction(n, o) if o else Fraction(1) for n, o in zip(new, old, strict=True)]
    if policy == "stretch":
        return scales, new
    choose = min if policy == "not_larger" else max
    scale = choose((s for s, o in zip(scales, old, strict=True) if o), default=Fraction(1))
    return [scale] * len(old), [math.floor(scale * size + _HALF) for size in old]


def first_and_step(
    mode: Transformation, size: int, length: int, scale: Fraction, crop: Crop
) -> tuple[Fraction, Fraction]:
    """Where the first output element lies in the input, and the step to the next."""
    step = 1 / scale
    match mode:
        case "asymmetric":
            return Fraction(0), step
        case "tf_half_pixel_for_nn":
            return step / 2, step
        case "half_pixel_symmetric":
            return (size - length * step) / 2 + step / 2 - _HALF, step
        case "align_corners" | "tf_crop_and_resize" if length > 1:
            return crop[0] * (size - 1), (crop[1] - crop[0]) * (size - 1) / (length - 1)
        case "tf_crop_and_resize":
            return (crop[0] + crop[1]) * (size - 1) / 2, Fraction(1)
        case "align_corners" | "pytorch_half_pixel" if length == 1:
            return Fraction(0), Fraction(1)
    return step / 2 - _HALF, step


def _lines(
    x: Array,
    axes: Sequence[int],
    scales: Sequence[Fraction],
    lengths: Sequence[int],
    crops: Sequence[Crop],
    mode: Transformation,
) -> list[_Line]:
    """The axes that change, those that shrink first so that no step outgrows the result."""
    lines = []
    for axis, scale, length, crop in zip(axes, scales, lengths, crops, strict=True):
        size = x.shape[axis]
        start, step = first_and_step(mode, size, length, scale, crop)
        if start == 0 and step == 1 and length == size and scale >= 1:
            continue
        denominator = math.lcm(start.denominator, step.denominator)
        small = (abs(start) + abs(step) * length + size + 4 / scale + 4) * denominator < 2**53
        reserve([length, 1 if small else 8])
        counter = np.arange(length, dtype=INT64 if small else object)
        numerators = counter * int(step * denominator) + int(start * denominator)
        outside = None
        if mode == "tf_crop_and_resize":
            outside = (numerators < 0) | (numerators > (size - 1) * denominator)
            numerators[outside] = 0
        lines.append(_Line(axis, size, scale, numerators, denominator, outside))
    return sorted(lines, key=lambda line: len(line.numerators) / line.size)


def _nearest(x: Array, line: _Line, rounding: Rounding) -> Array:
    floor, rest = line.numerators // line.denominator, line.numerators % line.denominator
    up = {
        "floor": False,
        "ceil": rest > 0,
        "round_prefer_floor": 2 * rest > line.denominator,
        "round_prefer_ceil": 2 * rest >= line.denominator,
    }[rounding]
    return x.take((floor + up).astype(INT64), line.axis, mode="clip")


def _taps(
    line: _Line, *, cubic: float | None, antialias: int, exclude_outside: int, rational: bool
) -> Taps:
    """`cubic` is the cubic filter's coefficient. `rational` asks for Fractions as weights."""
    number: Any = Fraction if rational else float
    squeeze = min(line.scale, Fraction(1)) if antialias else Fraction(1)
    radius = math.ceil((1 if cubic is None else 2) / squeeze)
    reserve([2 * radius, len(line.numerators), 4])
    floor = line.numerators // line.denominator
    indices = np.arange(1 - radius, radius + 1).astype(floor.dtype)[:, None] + floor
    gaps = indices * line.denominator - line.numerators
    unit = line.denominator / squeeze  # the gap at which the filter first reaches zero
    if rational:
        distances = gaps.astype(object) / unit
    else:
        whole = gaps if unit.denominator == 1 else gaps.astype(object) * unit.denominator
        distances = (whole / unit.numerator).astype(FLOAT64)
    weights = linear_filter(distances) if cubic is None else cubic_filter(distances, number(cubic))
    taps = (zeroed if exclude_outside else clamped)(Taps(indices.astype(INT64), weights), line.size)
    if not exclude_outside and squeeze == 1:
        return taps
    total = taps.weights.sum(axis=0)
    return Taps(taps.indices, taps.weights / np.where(total == 0, number(1), total))


def _filter(x: Array, lines: Sequence[_Line], taps_of: Callable[..., Taps]) -> Array:
    def weighted_sums(y: Array) -> Array:
        for line in lines:
            y = resample(y, line.axis, taps_of(line, rational=y.dtype == object))
        return y

    if is_integer(x.dtype) and max(-int(x.min()), int(x.max())) > 2**20:
        # In float64, too few bits would be left to tell which way to truncate.
        y = np.frompyfunc(math.trunc, 1, 1)(weighted_sums(x.astype(object)))
        return np.clip(y, *finite_range(x.dtype)).astype(x.dtype)
    return interpolate(x, weighted_sums)


def _shape_after(x: Array, axes: Sequence[int], lengths: Sequence[int]) -> list[int]:
    shape = list(x.shape)
    for axis, length in zip(axes, lengths, strict=True):
        require(shape[axis] or not length, f"axis {axis} is empty, so there is nothing to sample")
        shape[axis] = length
    reserve(shape, x.dtype)
    return shape


def _extrapolate(y: Array, lines: Sequence[_Line], value: float) -> Array:
    for line in lines:
        if line.outside is not None and line.outside.any():
            fill = "" if y.dtype == STRING else round_to(np.array(value), y.dtype)
            y[(slice(None),) * line.axis + (line.outside,)] = fill
    return y


_RESAMPLES = MOVES(
    steers=(1, 2, 3), computes_if=lambda attributes, _: attributes["mode"] != "nearest"
)


@exact("Resize", _RESAMPLES, since=11)
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    version: int,
    coordinate_transformation_mode: Transformation,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    mode: Literal["nearest", "linear", "cubic"],
    nearest_mode: Rounding,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
) -> Array:
    transformation = coordinate_transformation_mode
    no_such_mode = f"Resize-{version} has no mode {transformation!r}"
    if transformation == "half_pixel_symmetric" and version < 19:
        tolerate(no_such_mode)
    if transformation == "tf_half_pixel_for_nn" and version > 11:
        tolerate(no_such_mode)
    require(mode != "cubic" or math.isfinite(cubic_coeff_a), "cubic_coeff_a must be finite")
    axes = normalize_axes(axes, x.ndim) if axes else range(x.ndim)
    old, crops = [x.shape[axis] for axis in axes], [_WHOLE] * len(axes)
    if transformation == "tf_crop_and_resize":
        bounds = _fractions(() if roi is None else roi, 2 * len(axes), "roi")
        crops = list(zip(bounds[: len(axes)], bounds[len(axes) :], strict=True))
    # An empty tensor stands for an omitted one, as it had to in version 11.
    if scales is not None and scales.size:
        require(sizes is None or not sizes.size, "only one of scales and sizes may be given")
        factors = _scales(scales, len(axes))
        lengths = [
            _scaled_length(size * (end - start) * factor)
            for size, (start, end), factor in zip(old, crops, factors, strict=True)
        ]
    else:
        wanted = [] if sizes is None else integers(sizes, "sizes")
        require(wanted or not axes, "one of scales and sizes must be given")
        factors, lengths = _fit(old, wanted, keep_aspect_ratio_policy)
    shape = _shape_after(x, axes, lengths)
    if 0 in shape:
        return zeros(shape, x.dtype)
    lines = _lines(x, axes, factors, lengths, crops, transformation)
    if mode == "nearest":
        for line in lines:
            x = _nearest(x, line, nearest_mode)
    elif lines:
        cubic = cubic_coeff_a if mode == "cubic" else None
        taps = partial(_taps, cubic=cubic, antialias=antialias, exclude_outside=exclude_outside)
        x = _filter(x, lines, taps)
    return _extrapolate(x, lines, extrapolation_value)


@exact("Resize", _RESAMPLES, since=10)
def resize_10(x: Array, scales: Array, *, mode: Literal["nearest", "linear"]) -> Array:
    """The text gives no coordinates. These are the ones that runtimes settled on."""
    axes, factors = range(x.ndim), _scales(scales, x.ndim)
    lengths = [_scaled_length(size * factor) for size, factor in zip(x.shape, factors, strict=True)]
    if 0 in _shape_after(x, axes, lengths):
        return zeros(lengths, x.dtype)
    lines = _lines(x, axes, factors, lengths, [_WHOLE] * x.ndim, "asymmetric")
    if mode == "linear" and lines:
        return _filter(x, lines, partial(_taps, cubic=None, antialias=0, exclude_outside=0))
    for line in lines:
        x = _nearest(x, line, "ceil" if line.scale < 1 else "floor")
    return x


@exact("Upsample", _RESAMPLES, since=9)
def upsample(x: Array, scales: Array, *, mode: Literal["nearest", "linear"]) -> Array:
    require((scales >= 1).all(), "scales must be at least 1")
    return resize_10(x, scales, mode=mode)


@exact("Upsample", _RESAMPLES, since=7)
def upsample_7(x: Array, *, mode: Literal["nearest", "linear"], scales: Sequence[float]) -> Array:
    return upsample(x, np.array(scales), mode=mode)


@exact("Upsample", _RESAMPLES)
def upsample_1(
    x: Array, *, height_scale: float, width_scale: float, mode: Literal["nearest", "bilinear"]
) -> Array:
    require(x.ndim == 4, "before opset 7 the input must have rank 4")
    scales = np.array([1, 1, height_scale, width_scale])
    return upsample(x, scales, mode="nearest" if mode == "nearest" else "linear")
