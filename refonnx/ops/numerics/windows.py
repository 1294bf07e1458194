"""Sliding windows: where they fall, a view of what they cover, and the way back."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from refonnx.errors import ExecutionError
from refonnx.ops.core.checks import require
from refonnx.ops.core.context import check_deadline, reserve, tolerate
from refonnx.ops.core.parameters import PassedTo
from refonnx.values.dtypes import Array

AutoPad: TypeAlias = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]
Ints: TypeAlias = Sequence[int] | None


class Slide(NamedTuple):
    """How a window slides along one axis of an image. Each element of a window is a tap."""

    size: int  # of the image, without padding
    kernel: int
    stride: int
    dilation: int
    before: int  # padding
    after: int
    steps: int = 0  # how many windows there are

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def reach(self) -> int:
        """From the first tap of the first window to the last tap of the last."""
        return (self.steps - 1) * self.stride + self.span


def spatial_shape(x: Array) -> tuple[int, ...]:
    require(x.ndim >= 3, "the input needs a batch axis, a channel axis and a spatial axis")
    return x.shape[2:]


def per_axis(values: Ints, length: int, name: str, least: int) -> Sequence[int]:
    """A list attribute, whose default is the least value allowed."""
    if not values:
        return (least,) * length
    if len(values) != length:
        raise ExecutionError(f"{name} must have {length} values, but has {len(values)}")
    if min(values) < least:
        raise ExecutionError(f"{name} must be at least {least}, but is {list(values)}")
    return values


def declared_slides(
    sizes: Sequence[int],
    kernel: Sequence[int],
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: AutoPad = "NOTSET",
) -> list[Slide]:
    """The attributes, checked and grouped by axis. Steps and automatic padding are not yet set."""
    rank = len(sizes)
    require(kernel, "kernel_shape is missing")
    kernel = per_axis(kernel, rank, "kernel_shape", 1)
    strides = per_axis(strides, rank, "strides", 1)
    dilations = per_axis(dilations, rank, "dilations", 1)
    pads = per_axis(pads, 2 * rank, "pads", 0)
    require(auto_pad == "NOTSET" or not any(pads), "pads cannot be used together with auto_pad")
    return list(map(Slide, sizes, kernel, strides, dilations, pads[:rank], pads[rank:]))


def with_padding(slide: Slide, total: int, *, extra_at_end: bool) -> Slide:
    """Split padding evenly. If windows leave elements over, those are the last ones."""
    total = max(total, 0)
    before = total // 2 if extra_at_end else total - total // 2
    return slide._replace(before=before, after=total - before)


def slides_over(
    sizes: Sequence[int],
    kernel: Sequence[int],
    *,
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
) -> list[Slide]:
    """The windows of a convolution or a pool over an image of `sizes`."""
    if auto_pad != "NOTSET" and pads and any(pads):
        slides = slides_over(sizes, kernel, strides=strides, dilations=dilations, auto_pad=auto_pad)
        if list(pads) == [s.before for s in slides] + [s.after for s in slides]:
            tolerate("pads is given together with auto_pad, and says the same")
            return slides
    slides = []
    for slide in declared_slides(sizes, kernel, strides, dilations, pads, auto_pad):
        room = slide.before + slide.size + slide.after - slide.span
        steps = room // slide.stride + 1
        if auto_pad.startswith("SAME"):
            steps = -(-slide.size // slide.stride)
            total = slide._replace(steps=steps).reach - slide.size
            slide = with_padding(slide, total, extra_at_end=auto_pad == "SAME_UPPER")
        elif ceil_mode and auto_pad == "NOTSET":
            # A window may hang over the end padding, but not start in it.
            steps = min(
                -(-room // slide.stride) + 1, -(-(slide.before + slide.size) // slide.stride)
            )
        require(steps >= 0, "the kernel is larger than the padded input")
        slides.append(Slide(*slide[:-1], steps))
    return slides


Window: TypeAlias = Annotated[Any, PassedTo(slides_over)]


def window_view(x: Array, slides: Sequence[Slide], fill: float = 0, first: int = 2) -> Array:
    """Every window over the axes from `first` on, as a view of shape [*kernel, N, C, *steps]."""
    if any(s.before or s.reach > s.size for s in slides):
        padded, inside = list(x.shape), [slice(None)] * x.ndim
        for axis, s in enumerate(slides, first):
            padded[axis] = max(s.before + s.size, s.reach)
            inside[axis] = slice(s.before, s.before + s.size)
        reserve(padded, x.dtype)
        x, original = np.full(padded, fill, x.dtype), x
        x[tuple(inside)] = original
    shape, strides, tap_strides = list(x.shape), list(x.strides), []
    for axis, s in enumerate(slides, first):
        # A stride that is never taken may be too large for numpy.
        tap_strides.append(strides[axis] * s.dilation if s.kernel > 1 else 0)
        shape[axis], strides[axis] = s.steps, strides[axis] * s.stride if s.steps > 1 else 0
    shape = [s.kernel for s in slides] + shape
    # as_strided cannot describe the ml_dtypes, so it is given their bits.
    bits = as_strided(x.view(f"u{x.itemsize}"), shape, tap_strides + strides, writeable=False)
    return bits.view(x.dtype)


def overlap_add(
    image: Array, slides: Sequence[Slide], values_at: Callable[[tuple[int, ...]], Array]
) -> Array:
    """The transpose of `window_view`: add each tap's [N, C, *steps] values into `image`."""
    if not image.size or not all(s.steps for s in slides):
        return image
    for landings in itertools.product(*map(_landings, slides)):
        check_deadline()
        tap, windows, pixels = zip(*landings, strict=True)
        image[..., *pixels] += values_at(tap)[..., *windows]
    return image


def _landings(s: Slide) -> Iterator[tuple[int, slice, slice]]:
    """Each tap, with the windows in which it falls inside the image, and where it falls."""
    for tap in range(s.kernel):
        offset = tap * s.dilation - s.before
        first = max(0, -(offset // s.stride))
        end = min(s.steps, -((offset - s.size) // s.stride))
        if first < end:
            pixels = slice(offset + first * s.stride, offset + (end - 1) * s.stride + 1, s.stride)
            yield tap, slice(first, end), pixels


def blocks(shape: Sequence[int], most: int) -> Iterator[tuple[slice, ...]]:
    """Cut an array into contiguous blocks of at most `most` elements, to bound temporaries."""
    if not math.prod(shape):
        return
    cuts = []
    for size in reversed(shape):
        pieces = -(-size // max(most, 1))
        length = -(-size // pieces)
        cuts.append([slice(start, start + length) for start in range(0, size, length)])
        most //= size
    for block in itertools.product(*reversed(cuts)):
        check_deadline()
        yield block
