"""Convolutions, as float64 matrix products. Those are exact for 8-bit integers."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np

from refonnx.errors import ExecutionError
from refonnx.ops.core.checks import integers, require, scalar
from refonnx.ops.core.context import check_deadline, reserve, tolerate
from refonnx.ops.core.define import accumulating, exact
from refonnx.ops.core.facts import BLENDS, COMPUTES
from refonnx.ops.core.parameters import PassedTo
from refonnx.ops.core.shortcuts import replaceable
from refonnx.ops.numerics.accumulate import without_overflow
from refonnx.ops.numerics.windows import (
    AutoPad,
    Ints,
    Slide,
    Window,
    declared_slides,
    overlap_add,
    per_axis,
    slides_over,
    spatial_shape,
    window_view,
    with_padding,
)
from refonnx.ops.standard.quantization import rescale
from refonnx.ops.standard.sampling import sample, taps_at, zeroed
from refonnx.values.dtypes import FLOAT64, INT64, STRING, Array, zeros


def _kernel_of(x: Array, w: Array, kernel_shape: Ints) -> tuple[int, ...]:
    require(w.ndim == x.ndim, "the input and the weights must have the same rank")
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ExecutionError(f"kernel_shape {list(kernel_shape)} is not that of the weights")
    return w.shape[2:]


def _check_groups(x: Array, w: Array, group: int) -> None:
    require(group >= 1, "group must be at least 1")
    if x.shape[1] != w.shape[1] * group:
        raise ExecutionError(
            f"the input has {x.shape[1]} channels, but the weights take {w.shape[1]} "
            f"in each of {group} groups"
        )
    require(len(w) % group == 0, "the output channels must be a multiple of group")


def _checked_bias(y: Array, b: Array) -> Array:
    require(b.shape == y.shape[1:2], "the bias must hold one value per output channel")
    return b.reshape(-1, *[1] * (y.ndim - 2))


def _add_bias(y: Array, b: Array | None) -> Array:
    if b is not None:
        y += _checked_bias(y, b)
    return y


def conv_slides(
    x: Array, w: Array, *, group: int, kernel_shape: Ints = None, **window: Window
) -> list[Slide]:
    """Where the windows fall, once the operands and attributes are known to agree."""
    sizes = spatial_shape(x)
    slides = slides_over(sizes, _kernel_of(x, w, kernel_shape), **window)
    require(
        all(s.steps or not s.size for s in slides), "the kernel is larger than the padded input"
    )
    _check_groups(x, w, group)
    return slides


ConvAttributes: TypeAlias = Annotated[Any, PassedTo(conv_slides)]


@accumulating("Conv", BLENDS)
def conv(x: Array, w: Array, b: Array | None = None, **attributes: ConvAttributes) -> Array:
    slides, group = conv_slides(x, w, **attributes), attributes["group"]
    shape = (len(x), len(w), *(s.steps for s in slides))
    reserve(shape)
    if not w.size or 0 in shape:
        return _add_bias(np.zeros(shape), b)
    return without_overflow(lambda x, b: _add_bias(filter_windows(x, w, slides, group), b), x, b)


@replaceable
def filter_windows(x: Array, w: Array, slides: Sequence[Slide], group: int) -> Array:
    """The sum, over the taps, of each tap's weights times what the tap covers."""
    windows, steps = window_view(x, slides), [s.steps for s in slides]
    y = np.zeros((len(x), group, len(w) // group, math.prod(steps)))
    for tap in np.ndindex(w.shape[2:]):
        check_deadline()
        filters = np.ascontiguousarray(w[..., *tap]).reshape(group, -1, w.shape[1])
        y += filters @ windows[tap].reshape(len(x), group, w.shape[1], -1)
    return y.reshape(len(x), len(w), *steps)


def _per_filter(value: Array, w: Array, name: str) -> Array:
    """One value, or one per output channel, as a vector."""
    if value.size != 1 and value.shape != w.shape[:1]:
        raise ExecutionError(f"{name} must be a scalar or hold one value per output channel")
    return value.reshape(-1)


@exact("ConvInteger", BLENDS)
def conv_integer(
    x: Array,
    w: Array,
    x_zero_point: Array | None = None,
    w_zero_point: Array | None = None,
    **attributes: ConvAttributes,
) -> Array:
    x_zero, w_zero = np.zeros((), x.dtype), np.zeros((), w.dtype)
    if x_zero_point is not None:
        x_zero = scalar(x_zero_point, "x_zero_point")
    if w_zero_point is not None:
        w_zero = _per_filter(w_zero_point, w, "w_zero_point").reshape(-1, *[1] * (w.ndim - 1))
    return centred_conv(x, w, x_zero, w_zero, **attributes)


@replaceable
def centred_conv(
    x: Array, w: Array, x_zero: Array, w_zero: Array, **attributes: ConvAttributes
) -> Array:
    """Exact, in a type that holds the result but perhaps no more."""
    return conv(x.astype(FLOAT64) - x_zero, w.astype(FLOAT64) - w_zero, **attributes).astype(INT64)


@accumulating("QLinearConv", BLENDS)
def qlinear_conv(
    x: Array,
    x_scale: Array,
    x_zero_point: Array,
    w: Array,
    w_scale: Array,
    w_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    b: Array | None = None,
    **attributes: ConvAttributes,
) -> Array:
    sums = conv_integer(x, w, x_zero_point, w_zero_point, **attributes)
    scale = scalar(x_scale, "x_scale") * _per_filter(w_scale, w, "w_scale")
    column = (-1, *[1] * (x.ndim - 2))
    bias = np.zeros(()) if b is None else _checked_bias(sums, b)
    unit, zero_point = scalar(y_scale, "y_scale"), scalar(y_zero_point, "y_zero_point")
    return rescale(sums, bias, scale.reshape(column), unit, zero_point)


def transposed_slides(
    x: Array,
    w: Array,
    *,
    version: int,
    auto_pad: AutoPad,
    group: int,
    dilations: Ints = None,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> list[Slide]:
    """ConvTranspose's windows, once the operands and attributes are known to agree."""
    sizes, kernel, channels = spatial_shape(x), _kernel_of(x, w, kernel_shape), x.shape[1]
    require(len(w) == channels, f"the input has {channels} channels, but the weights take {len(w)}")
    require(group >= 1 and channels % group == 0, "the input channels must be a multiple of group")
    if output_shape and len(output_shape) == x.ndim:
        tolerate("output_shape includes the batch and channel axes")
        output_shape = output_shape[2:]
    slides = declared_slides(
        sizes, kernel, strides, dilations, None if output_shape else pads, auto_pad
    )
    return _transposed(slides, auto_pad, output_padding, output_shape, version)


@accumulating("ConvTranspose", BLENDS)
def conv_transpose(
    x: Array,
    w: Array,
    b: Array | None = None,
    **attributes: Annotated[Any, PassedTo(transposed_slides)],
) -> Array:
    slides, group = transposed_slides(x, w, **attributes), attributes["group"]
    (batch, channels, *sizes), maps = x.shape, w.shape[1] * group
    shape = (batch, maps, *(s.size for s in slides))
    reserve(shape)
    if not x.size or not w.size:
        return _add_bias(np.zeros(shape), b)
    reserve((batch, maps, *sizes))
    filters = w.reshape(group, channels // group, *w.shape[1:])
    filters = np.ascontiguousarray(np.moveaxis(filters, (0, 2, 1), (-3, -2, -1)))

    def spread(x: Array, b: Array | None) -> Array:
        y, columns = np.zeros(shape), x.reshape(batch, group, channels // group, -1)
        overlap_add(y, slides, lambda tap: (filters[tap] @ columns).reshape(batch, maps, *sizes))
        return _add_bias(y, b)

    return without_overflow(spread, x, b)


def _transposed(
    slides: Sequence[Slide],
    auto_pad: AutoPad,
    output_padding: Ints,
    output_shape: Ints,
    version: int,
) -> list[Slide]:
    """Windows over the output of ConvTranspose: one for each element of its input."""
    extras = per_axis(output_padding, len(slides), "output_padding", 0)
    wanted = per_axis(output_shape, len(slides), "output_shape", 0)
    # Version 1 splits odd padding for `output_shape` the other way.
    extra_at_end = auto_pad == "SAME_UPPER" or (version == 1 and auto_pad != "SAME_LOWER")
    result = []
    for slide, extra, size in zip(slides, extras, wanted, strict=True):
        require(
            version == 1 or extra < max(slide.stride, slide.dilation),
            "output_padding must be less than the stride or the dilation",
        )
        slide = slide._replace(steps=slide.size)
        full = slide.reach + extra
        if output_shape or auto_pad.startswith("SAME"):
            size = size if output_shape else slide.steps * slide.stride
            slide = with_padding(slide, full - size, extra_at_end=extra_at_end)
        else:
            size = full - slide.before - slide.after
            require(size >= 0, "pads remove more than the whole output")
        result.append(slide._replace(size=size))
    return result


@accumulating("DeformConv", COMPUTES)
def deform_conv(
    x: Array,
    w: Array,
    offset: Array,
    b: Array | None = None,
    mask: Array | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Ints = None,
    **window: Window,
) -> Array:
    sizes, kernel = spatial_shape(x), _kernel_of(x, w, kernel_shape)
    slides = slides_over(sizes, kernel, **window)
    _check_groups(x, w, group)
    batch, channels = x.shape[:2]
    require(
        offset_group >= 1 and channels % offset_group == 0,
        "the input channels must be a multiple of offset_group",
    )
    steps, taps = [s.steps for s in slides], math.prod(kernel)
    for name, operand, per_tap in (("offset", offset, len(sizes)), ("mask", mask, 1)):
        expected = [batch, offset_group * taps * per_tap, *steps]
        require(operand is None or list(operand.shape) == expected, f"{name} must be {expected}")
    shape = (batch, len(w), *steps)
    reserve(shape)
    y = np.zeros(shape)
    if not x.size or not y.size:
        return _add_bias(y, b)
    images = np.ascontiguousarray(x).reshape(batch * offset_group, -1, *sizes)
    offset = offset.reshape(len(images), taps, len(sizes), -1)
    mask = None if mask is None else mask.reshape(len(images), taps, 1, -1)
    windows = np.indices(steps, FLOAT64).reshape(len(sizes), -1)
    filters = np.ascontiguousarray(np.moveaxis(w.reshape(group, len(w) // group, -1, taps), -1, 0))
    for number, tap in enumerate(np.ndindex(kernel)):
        around = []
        for axis, s in enumerate(slides):
            regular = windows[axis] * s.stride + (tap[axis] * s.dilation - s.before)
            around.append(zeroed(taps_at(regular + offset[:, number, axis], s.size), s.size))
        columns = sample(images, around)
        if mask is not None:
            columns *= mask[:, number]
        y += (filters[number] @ columns.reshape(batch, group, w.shape[1], -1)).reshape(shape)
    return _add_bias(y, b)


@accumulating("Col2Im", BLENDS(steers=(1, 2)))
def col2im(x: Array, image_shape: Array, block_shape: Array, **window: Window) -> Array:
    sizes, kernel = integers(image_shape, "image_shape"), integers(block_shape, "block_shape")
    require(x.ndim == 3, "the input must have rank 3")
    require(sizes and min(sizes) >= 0, f"image_shape {sizes} is not the shape of an image")
    require(len(kernel) == len(sizes), "block_shape and image_shape must have the same length")
    require(min(kernel) >= 1, f"block_shape must be at least 1, but is {kernel}")
    slides = slides_over(sizes, kernel, **window)
    steps, taps = [s.steps for s in slides], math.prod(kernel)
    require(x.shape[1] % taps == 0, f"axis 1 of the input must be a multiple of {taps}")
    require(x.shape[2] == math.prod(steps), f"the image holds {math.prod(steps)} blocks")
    shape = (len(x), x.shape[1] // taps, *sizes)
    dtype = np.dtype(np.complex128) if x.dtype.kind == "c" else x.dtype
    reserve(shape, dtype)
    taps_first = np.moveaxis(x.reshape(*shape[:2], taps, x.shape[2]), 2, 0)
    columns = taps_first.reshape(*kernel, *shape[:2], *steps)
    if dtype == STRING:
        hits = overlap_add(np.zeros(shape, INT64), slides, lambda tap: columns[tap] != "")
        require(hits.max(initial=0) <= 1, "overlapping strings cannot be added")
    return overlap_add(zeros(shape, dtype), slides, lambda tap: columns[tap])
