"""Operators that read a shape, or keep every element and change how they are laid out."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from refonnx.errors import ExecutionError
from refonnx.ops.core.checks import (
    broadcast_shapes,
    integers,
    normalize_axes,
    normalize_axis,
    require,
    scalar,
)
from refonnx.ops.core.context import reserve
from refonnx.ops.core.define import exact
from refonnx.ops.core.facts import COMPUTES, MOVES, SELECTS, VIEWS
from refonnx.values.dtypes import INT64, Array, Value


def sizes_of(x: Array | Sequence[int], name: str) -> list[int]:
    """A list of sizes or counts, none of them negative."""
    sizes = integers(x, name)
    if sizes and min(sizes) < 0:
        raise ExecutionError(f"{name} cannot be negative, but is {sizes}")
    return sizes


def require_whole(x: Array, name: str) -> Array:
    """Opset 1 passes some integers in the type of the data."""
    require((np.isfinite(x) & (x == np.trunc(x))).all(), f"{name} must be integral")
    return x


@exact("Identity", VIEWS)
def identity(x: Value) -> Value:
    return x


@exact("Shape", COMPUTES(unread=(0,), touches="none"))
def shape_of(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], INT64)


@exact("Size", COMPUTES(unread=(0,), touches="none"))
def size_of(x: Array) -> Array:
    return np.array(x.size, INT64)


@exact("Reshape", SELECTS, since=5)
def reshape(x: Array, shape: Array | Sequence[int], *, allowzero: int = 0) -> Array:
    target = asked = integers(shape, "shape")
    if not allowzero and 0 in asked:
        require(0 not in asked[x.ndim :], f"a 0 in shape {asked} has no dimension to copy")
        target = [size or x.shape[axis] for axis, size in enumerate(asked)]
    if target and (min(target) < -1 or target.count(-1) > 1):
        raise ExecutionError(f"shape {asked} may have one -1, and no other negative size")
    known = abs(math.prod(target))
    if -1 in target and not known:
        raise ExecutionError(f"the -1 in shape {asked} is ambiguous beside a size of 0")
    if x.size % known if -1 in target else x.size != known:
        raise ExecutionError(f"cannot reshape {list(x.shape)} to {asked}: element counts differ")
    return x.reshape(target)


@exact("Reshape", SELECTS)
def reshape_1(x: Array, *, shape: tuple[int, ...] = ()) -> Array:
    return reshape(x, shape)


@exact("Flatten", SELECTS)
def flatten(x: Array, *, axis: int) -> Array:
    require(abs(axis) <= x.ndim, f"axis {axis} is out of range for rank {x.ndim}")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@exact("Squeeze", VIEWS, since=13)
def squeeze(x: Array, axes: Array | Sequence[int] | None = None) -> Array:
    if axes is None:
        return x.squeeze()
    # Unlike Unsqueeze's, the specification does not forbid naming an axis twice.
    dropped = tuple({normalize_axis(axis, x.ndim) for axis in integers(axes, "axes")})
    for axis in dropped:
        require(x.shape[axis] == 1, f"cannot squeeze axis {axis}, of size {x.shape[axis]}")
    return x.squeeze(dropped)


@exact("Squeeze", VIEWS)
def squeeze_1(x: Array, *, axes: tuple[int, ...] | None = None) -> Array:
    return squeeze(x, axes)


@exact("Unsqueeze", VIEWS, since=13)
def unsqueeze(x: Array, axes: Array | Sequence[int]) -> Array:
    added, shape = integers(axes, "axes"), list(x.shape)
    for axis in sorted(normalize_axes(added, x.ndim + len(added))):
        shape.insert(axis, 1)
    return x.reshape(shape)


@exact("Unsqueeze", VIEWS)
def unsqueeze_1(x: Array, *, axes: tuple[int, ...]) -> Array:
    return unsqueeze(x, axes)


@exact("Transpose", VIEWS)
def transpose(x: Array, *, perm: tuple[int, ...] | None = None) -> Array:
    if perm is not None and sorted(perm) != list(range(x.ndim)):
        raise ExecutionError(f"perm {list(perm)} is not a permutation of {x.ndim} axes")
    return x.transpose(perm)


@exact("Expand", MOVES)
def expand(x: Array, shape: Array) -> Array:
    target = broadcast_shapes(x.shape, sizes_of(shape, "shape"))
    if target == x.shape:
        return x
    reserve(target, x.dtype)  # The view is free, but whatever reads it is not.
    return np.broadcast_to(x, target)


@exact("Tile", MOVES, since=6)
def tile(x: Array, repeats: Array | Sequence[int]) -> Array:
    counts = sizes_of(repeats, "repeats")
    require(len(counts) == x.ndim, f"repeats has {len(counts)} entries for rank {x.ndim}")
    shape = [size * count for size, count in zip(x.shape, counts, strict=True)]
    reserve(shape, x.dtype)
    return np.empty(shape, x.dtype) if 0 in shape else np.tile(x, counts)


@exact("Tile", MOVES)
def tile_1(x: Array, tiles: Array, axis: Array) -> Array:
    along = normalize_axis(int(require_whole(scalar(axis, "axis"), "axis")), x.ndim)
    repeats = [1] * x.ndim
    repeats[along] = int(require_whole(scalar(tiles, "tiles"), "tiles"))
    return tile(x, repeats)


@exact("DepthToSpace", MOVES)
def depth_to_space(x: Array, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Array:
    n, c, h, w = _image_shape(x, blocksize)
    depth, rest = divmod(c, blocksize**2)
    require(not rest, f"{c} channels are not divisible by the square of blocksize {blocksize}")
    if mode == "DCR":
        blocks = x.reshape(n, blocksize, blocksize, depth, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(n, depth, blocksize, blocksize, h, w).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(n, depth, h * blocksize, w * blocksize)


@exact("SpaceToDepth", MOVES)
def space_to_depth(x: Array, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Array:
    n, c, h, w = _image_shape(x, blocksize)
    require(
        h % blocksize == w % blocksize == 0,
        f"height {h} and width {w} must be divisible by blocksize {blocksize}",
    )
    h, w = h // blocksize, w // blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = x.reshape(n, c, h, blocksize, w, blocksize).transpose(order)
    return blocks.reshape(n, c * blocksize**2, h, w)


def _image_shape(x: Array, blocksize: int) -> tuple[int, ...]:
    require(x.ndim == 4, f"the input must have rank 4, not {x.ndim}")
    require(blocksize > 0, f"blocksize must be positive, not {blocksize}")
    return x.shape
