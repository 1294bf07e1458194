"""Operators that keep elements as they are, and change where they lie."""

import math

import numpy as np

from refonnx.strategies.node_builder import NodeBuilder
from refonnx.strategies.rulebook import rule
from refonnx.strategies.shapes import (
    MOST_ELEMENTS,
    Dims,
    divisors,
    draw_shape,
    draw_size,
    partition,
    partner,
    replaced,
)
from refonnx.values.dtypes import FLOAT32, INT64, finite_range


@rule("Shape Size")
def measure(n: NodeBuilder) -> None:
    rank = len(n.tensor(0))
    for name in ("start", "end"):
        if n.takes(name) and n.chance(0.4):
            n.set(**{name: n.choices.integer(-rank - 1, rank + 1)})


def _factors(n: NodeBuilder, size: int) -> list[int]:
    """A shape with `size` elements."""
    if not size:
        shape = draw_shape(n.choices, (1, 4))
        return list(replaced(shape, n.choices.integer(0, len(shape) - 1), 0))
    if size == 1 and n.version >= 5 and n.chance(0.3):
        return []
    sizes = []
    for _ in range(n.choices.integer(0, 3)):
        sizes.append(n.choices.pick(divisors(size)))
        size //= sizes[-1]
    return [*sizes, size]


@rule("Reshape", weight=3)
def reshape(n: NodeBuilder) -> None:
    shape = n.tensor(0)
    target = _factors(n, math.prod(shape))
    if not n.attribute("allowzero", (0, 1)):
        if 0 in target:  # A 0 copies the input's size, so only that can make an empty axis.
            target = [size and draw_size(n.choices, 1, 4) for size in shape]
        for axis, size in enumerate(shape[: len(target)]):
            if target[axis] == size and n.chance(0.4):
                target[axis] = 0
    if target and 0 not in shape and n.chance(0.4):
        target[n.choices.integer(0, len(target) - 1)] = -1
    n.put("shape", target)


@rule("Flatten")
def flatten(n: NodeBuilder) -> None:
    rank = len(n.tensor(0))
    axis = n.choices.integer(0, rank)
    if axis != 1 or n.chance(0.5):
        n.set(axis=axis if axis == rank else n.signed(axis, rank))


@rule("Squeeze")
def squeeze(n: NodeBuilder) -> None:
    def with_ones() -> Dims:
        sizes = list(draw_shape(n.choices, (0, 3)))
        for _ in range(n.choices.integer(1, 2)):
            sizes.insert(n.choices.integer(0, len(sizes)), 1)
        return tuple(sizes)

    shape = n.tensor(0, with_ones, fits=lambda shape: 1 in shape)
    ones = [axis for axis, size in enumerate(shape) if size == 1]
    # Without axes, symbolic sizes would leave even the rank unknown.
    if not (n.inputs[0].static and n.chance(0.25)):
        axes = n.choices.sample(ones, n.choices.integer(1, len(ones)))
        axes = axes if n.version >= 11 else sorted(axes)
        n.put("axes", [n.signed(axis, len(shape)) for axis in axes])


@rule("Unsqueeze", weight=1.5)
def unsqueeze(n: NodeBuilder) -> None:
    count = n.choices.integer(1, 2)
    rank = len(n.tensor(0, ranks=(0, 4))) + count
    axes = n.choices.sample(range(rank), count)
    n.put("axes", [n.signed(axis, rank) for axis in (axes if n.version >= 11 else sorted(axes))])


@rule("Transpose", weight=2.5)
def transpose(n: NodeBuilder) -> None:
    rank = len(n.tensor(0))
    if rank and n.chance(0.8):
        n.set(perm=n.choices.sample(range(rank), rank))


@rule("Expand", weight=1.5)
def expand(n: NodeBuilder) -> None:
    shape = n.tensor(0)
    target = list(partner(n.choices, shape))
    if len(target) == len(shape) < 5 and n.chance(0.5):
        target.insert(0, draw_size(n.choices, 0, 4))
    n.exactly(1, target)


@rule("Tile")
def tile(n: NodeBuilder) -> None:
    shape = n.tensor(0, ranks=(1 if n.version < 6 else 0, 4))
    if n.version < 6:
        n.exactly(1, n.choices.integer(1, 3))
        n.exactly(2, n.choices.integer(0, len(shape) - 1))
        return
    most = 3 if math.prod(shape) < MOST_ELEMENTS // 8 else 2
    n.exactly(1, [draw_size(n.choices, 0, most) for _ in shape])


@rule("DepthToSpace SpaceToDepth")
def blocks(n: NodeBuilder) -> None:
    block = n.choices.pick((2, 1, 3))
    units = (1, block * block, 1, 1) if n.name == "DepthToSpace" else (1, 1, block, block)
    n.tensor(
        0,
        lambda: tuple(np.multiply(draw_shape(n.choices, (4, 4), 0, 48), units).tolist()),
        fits=lambda shape: len(shape) == 4 and not np.mod(shape, units).any(),
    )
    n.set(blocksize=block)


@rule("Concat", weight=2.5)
def concat(n: NodeBuilder) -> None:
    shape = n.tensor(0, ranks=(1, 5))
    axis = n.axis(len(shape))
    for index in range(1, n.choices.pick((2, 2, 3, 1, 4))):
        n.tensor(
            index,
            lambda: replaced(shape, axis, 0 if n.chance(0.1) else draw_size(n.choices, 0, 5)),
            fits=lambda other: (
                len(other) == len(shape) and replaced(other, axis, shape[axis]) == shape
            ),
        )


@rule("Split", weight=1.5)
def split(n: NodeBuilder) -> None:
    shape = n.tensor(0, ranks=(1, 5))
    size = shape[n.axis(len(shape))]
    count = n.choices.pick((2, 3, 1, 4))
    n.outputs = [True] * count
    last = size - -(-size // count) * (count - 1)
    if (size % count == 0 or (n.version >= 18 and last > 0)) and n.chance(0.6):
        n.set(num_outputs=count)
    else:
        n.put("split", partition(n.choices, size, count))


def _slice_bounds(n: NodeBuilder, size: int, step: int) -> tuple[int, int]:
    lowest, highest = finite_range(n.type_of(1)) if n.version >= 10 else (-(2**63), 2**63 - 1)
    first, last = sorted(n.choices.integer(0, max(size - 1, 0)) for _ in range(2))
    start, end = (first, last + 1) if step > 0 else (last, first - 1)
    if n.chance(0.06):
        start, end = max(end, 0), start
    if end < 0 or (end == size and n.chance(0.6)):
        end = n.choices.pick((-size - 1, lowest) if end < 0 else (size + 2, highest))
    elif end < size and n.chance(0.3):
        end -= size
    if start < size and n.chance(0.3):
        start -= size
    elif n.chance(0.1):
        start = -size - 2 if step > 0 else n.choices.pick((size + 2, highest))
    return start, end


@rule("Slice", weight=3)
def slice_(n: NodeBuilder) -> None:
    shape = n.tensor(0, ranks=(1, 5))
    rank = len(shape)
    named, stepped = n.chance(0.75), n.takes("steps") and n.chance(0.6)
    axes = n.choices.sample(range(rank), n.choices.integer(1, rank)) if named else range(rank)
    steps = [n.choices.pick((1, 2, -1, -2, 3, 100)) if stepped else 1 for _ in axes]
    bounds = [_slice_bounds(n, shape[axis], step) for axis, step in zip(axes, steps, strict=True)]
    n.put("starts", [start for start, _ in bounds])
    n.put("ends", [end for _, end in bounds])
    if named:
        n.put("axes", [n.signed(axis, rank) for axis in axes])
    if stepped:
        n.put("steps", steps)


def _some_axes(n: NodeBuilder, rank: int) -> list[int]:
    """Every axis, or those that `axes` names."""
    if not (n.takes("axes") and n.chance(0.4)):
        return list(range(rank))
    axes = n.choices.sample(range(rank), n.choices.integer(1, rank))
    n.put("axes", [n.signed(axis, rank) for axis in axes])
    return axes


@rule("Pad", weight=2.5)
def pad(n: NodeBuilder) -> None:
    if n.takes("axes"):
        n.type_of("axes", lambda dtype: dtype == INT64)  # ONNX's inference cannot read int32 here.
    mode = n.attribute("mode")
    shape = n.tensor(0, ranks=(1, 4), least=0 if mode == "constant" else 1)
    crops = n.version >= 2 and n.chance(0.35)
    begins, ends = [], []
    for axis in _some_axes(n, len(shape)):
        left, amounts = shape[axis], []
        for _ in range(2):
            spare = min(left - (mode != "constant"), 2)
            amounts.append(-n.choices.integer(1, spare) if crops and spare and n.chance(0.5) else 0)
            left += amounts[-1]
        most = min(left - 1, 3) if mode == "reflect" else 3 if len(shape) < 4 else 2
        begins.append(amounts[0] or n.choices.integer(0, most))
        ends.append(amounts[1] or n.choices.integer(0, most))
    n.put("paddings" if n.takes("paddings") else "pads", begins + ends)
    if n.chance(0.5) or (not n.undefined and "e8m0" in n.dtype.name):
        if n.takes("value"):
            n.set(value=n.array(FLOAT32, ()))
        else:
            n.tensor(2, ())


@rule("CenterCropPad")
def center_crop_pad(n: NodeBuilder) -> None:
    shape = n.tensor(0, ranks=(1, 4))
    changes = (0, 1, -1, 2, -2, 3, -3)
    n.exactly(1, [max(shape[a] + n.choices.pick(changes), 1) for a in _some_axes(n, len(shape))])
