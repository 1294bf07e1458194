"""Convolutions and pools: operators that slide a window over an image."""

import math
from dataclasses import dataclass

import numpy as np

from refonnx.strategies.arrays import ANY, FINITE, NOT_NAN, SCALE, Values
from refonnx.strategies.node_builder import Limits, NodeBuilder, Slot
from refonnx.strategies.rulebook import rule
from refonnx.strategies.shapes import Dims, divisors, draw_size
from refonnx.values.dtypes import STRING

_AUTO_PADS = ("NOTSET", "NOTSET", "SAME_UPPER", "SAME_UPPER", "SAME_LOWER", "VALID")


def image(n: NodeBuilder, values: Limits = ANY, spatial: tuple[int, ...] = (2, 1, 2, 2, 3)) -> Dims:
    """Give the first input a batch of images with one of these numbers of axes."""

    def fresh() -> Dims:
        rank = n.choices.pick(spatial)
        most = {1: 33, 2: 9, 3: 5}[rank]
        sizes = [draw_size(n.choices, 1, most) + n.choices.integer(0, 3) for _ in range(rank)]
        return draw_size(n.choices, 0, 2), draw_size(n.choices, 1, 9 if rank == 1 else 4), *sizes

    return n.tensor(0, fresh, values, fits=lambda s: len(s) - 2 in spatial and all(s[1:]))


@dataclass(slots=True)
class DrawnWindow:
    """A window along one axis."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def room(self) -> int:
        return self.before + self.size + self.after - self.span

    @property
    def steps(self) -> int:
        return self.room // self.stride + 1


def _slides(n: NodeBuilder, sizes: Dims, *, inside: bool = True) -> list[DrawnWindow]:
    """Draw strides, dilations and padding. `inside` keeps a window within the padded image."""
    choices, slides = n.choices, []
    auto_pad = n.attribute("auto_pad", _AUTO_PADS, absent="NOTSET")
    same = auto_pad.startswith("SAME")
    strided, dilated = n.chance(0.6), n.takes("dilations") and n.chance(0.45)
    padded = auto_pad == "NOTSET" and n.chance(0.6)
    for size in sizes:
        stride = choices.pick((1, 2, 2, 3)) if strided else 1
        dilation = choices.pick((1, 2, 2, 3)) if dilated else 1
        s = DrawnWindow(size, choices.pick((1, 2, 2, 3, 3, 4)), stride, dilation)
        if padded:
            s.before, s.after = (choices.integer(0, s.kernel - 1) for _ in range(2))
        while inside and not same and s.room < 0:
            s.kernel -= 1
            s.before, s.after = min(s.before, s.kernel - 1), min(s.after, s.kernel - 1)
        if s.dilation > size and (padded or same) and not n.undefined:
            s.dilation = 1  # or a window could hold nothing but padding
        if same and s.stride > s.span and not n.open_point(0.3):
            s.stride = s.span  # or the padding could be negative
        slides.append(s)
    n.set(
        strides=[s.stride for s in slides] if strided else None,
        dilations=[s.dilation for s in slides] if dilated else None,
        pads=[s.before for s in slides] + [s.after for s in slides] if padded else None,
    )
    return slides


def _kernel(n: NodeBuilder, slides: list[DrawnWindow], *, optional: bool = False) -> Dims:
    kernel = tuple(s.kernel for s in slides)
    if not optional or n.chance(0.6):
        n.set(kernel_shape=kernel)
    return kernel


@rule("AveragePool MaxPool", weight=3)
@rule("LpPool")
def pool(n: NodeBuilder) -> None:
    pool_windows(n, image(n, n.defined(NOT_NAN) if n.name == "MaxPool" else ANY)[2:])


def pool_windows(n: NodeBuilder, sizes: Dims) -> None:
    # With ceil_mode, a last window that starts in the padding is dropped, where the text says so.
    drops = n.version >= 22 and n.name != "LpPool"
    if drops and n.chance(0.15):
        twos, pads = [2] * len(sizes), [size % 2 for size in sizes]
        n.set(kernel_shape=twos, strides=twos, pads=pads + [1] * len(pads))
        n.set(ceil_mode=1, auto_pad=None)
        return
    slides = _slides(n, sizes)
    _kernel(n, slides)
    dropped = any(-(-s.room // s.stride) * s.stride >= s.before + s.size for s in slides)
    unclear = n.attribute("auto_pad") != "NOTSET" or (dropped and not drops)
    n.attribute("ceil_mode", (0,) if unclear else (0, 1, 1, 1))


@rule("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(n: NodeBuilder) -> None:
    image(n, n.defined(NOT_NAN) if n.name == "GlobalMaxPool" else ANY)


def filters(n: NodeBuilder, shape: Dims, slot: Slot) -> tuple[int, list[DrawnWindow]]:
    """Give a convolution its weights. Return how many maps it makes, and its windows."""
    slides = _slides(n, shape[2:])
    group = n.attribute("group", divisors(shape[1]))
    maps = group * draw_size(n.choices, 1, 4 if group == 1 else 2)
    weights = (maps, shape[1] // group, *_kernel(n, slides, optional=True))
    n.tensor(slot, weights, n.defined(FINITE))
    return maps, slides


@rule("Conv", weight=3)
def conv(n: NodeBuilder) -> None:
    maps, _ = filters(n, image(n), 1)
    n.maybe(2, (maps,))


@rule("ConvInteger", weight=0.7)
def conv_integer(n: NodeBuilder) -> None:
    maps, _ = filters(n, image(n), 1)
    n.maybe(2, ())
    n.maybe(3, (maps,) if n.chance(0.2) else ())


@rule("QLinearConv", weight=0.7)
def quantized_conv(n: NodeBuilder) -> None:
    maps, _ = filters(n, image(n), "w")
    for name, shape in (("x", ()), ("w", (maps,) if n.chance(0.3) else ()), ("y", ())):
        n.tensor(f"{name}_scale", shape, SCALE)
        n.tensor(f"{name}_zero_point", shape)
    n.maybe("B", (maps,), Values(-(2**20), 2**20))


@rule("DeformConv", weight=0.6, needs_finite=True)
def deform_conv(n: NodeBuilder) -> None:
    shape = image(n, spatial=(2,))
    maps, slides = filters(n, shape, 1)
    taps = n.attribute("offset_group", divisors(shape[1])[:2]) * math.prod(s.kernel for s in slides)
    steps = [s.steps for s in slides]
    n.tensor(2, (shape[0], 2 * taps, *steps), Values(-4, 4))
    n.maybe(3, (maps,))
    n.maybe(4, (shape[0], taps, *steps), FINITE)


def _reach(s: DrawnWindow) -> int:
    """The length of a transposed window's output, before padding is cut from it."""
    return (s.size - 1) * s.stride + s.span


def _transposed_slides(n: NodeBuilder, sizes: Dims) -> list[DrawnWindow]:
    slides = _slides(n, sizes, inside=False)
    if any(s.before + s.after >= _reach(s) for s in slides):
        n.set(pads=None)
        for s in slides:
            s.before = s.after = 0
    return slides


@rule("ConvTranspose", weight=1.5)
def conv_transpose(n: NodeBuilder) -> None:
    # A dilated kernel's gaps may be filled with zeros, which an infinity would turn into NaN.
    shape = image(n, n.defined(FINITE))
    if n.version == 1 and not n.undefined:  # It has two formulas for where odd padding goes.
        n.attribute("auto_pad", ("NOTSET", "VALID"))
    slides = _transposed_slides(n, shape[2:])
    group = n.attribute("group", divisors(shape[1]))
    maps = draw_size(n.choices, 1, 3)
    n.tensor(1, (shape[1], maps, *_kernel(n, slides, optional=True)), n.defined(FINITE))
    n.maybe(2, (maps * group,))
    if n.attribute("auto_pad").startswith("SAME"):
        if any(s.stride > s.span for s in slides):
            n.open_shape()
    elif n.chance(0.3):
        n.set(output_padding=[n.choices.integer(0, s.stride - 1) for s in slides])
    elif n.attribute("auto_pad") == "NOTSET" and n.chance(0.25):
        cuts = (0, 2) if n.version == 1 and not n.undefined else (0, 1, 2)
        sizes = [
            _reach(s) - n.choices.pick([c for c in cuts if _reach(s) - c >= s.size]) for s in slides
        ]
        n.set(output_shape=sizes, pads=None)


@rule("MaxUnpool", weight=0.6)
def max_unpool(n: NodeBuilder) -> None:
    shape = image(n)
    slides = _transposed_slides(n, shape[2:])
    if any(_reach(s) - s.before - s.after < s.size for s in slides):
        n.set(pads=None)
        slides = [DrawnWindow(s.size, s.kernel, s.stride, 1) for s in slides]
    _kernel(n, slides)
    unpooled = (*shape[:2], *(_reach(s) - s.before - s.after for s in slides))
    places, count = math.prod(unpooled), math.prod(shape)
    indices = np.random.default_rng(n.choices.seed()).permutation(places)[:count]
    n.exactly(1, np.sort(indices).reshape(shape), shapes=False)
    if n.chance(0.3):
        n.exactly(2, unpooled)


@rule("Col2Im", takes=lambda dtype, _: dtype != STRING, weight=0.6)
def col2im(n: NodeBuilder) -> None:
    sizes = tuple(draw_size(n.choices, 1, 5) for _ in range(n.choices.pick((2, 2, 3))))
    slides = _slides(n, sizes)
    channels = draw_size(n.choices, 1, 2) * math.prod(s.kernel for s in slides)
    n.tensor(0, (draw_size(n.choices, 1, 2), channels, math.prod(s.steps for s in slides)))
    n.exactly(1, sizes)
    n.exactly(2, [s.kernel for s in slides])
