"""Questions about a node's operands that several open points ask."""

from fractions import Fraction
from typing import Any

import numpy as np

from refonnx.differential.executed import (
    ExecutedNode,
    as_float64,
    is_float_tensor,
    is_integer_tensor,
)
from refonnx.ops.numerics.windows import Slide, declared_slides
from refonnx.ops.standard.resize import first_and_step
from refonnx.values.dtypes import FLOAT64, Array, Value, finite_range

# The denominators of fractions that float32 arithmetic keeps exact.
_SHORT = frozenset(2**bits for bits in range(9))


def nans(x: Value) -> Any:
    return np.isnan(as_float64(x)) if is_float_tensor(x) else np.False_


def infinities(x: Value) -> Any:
    return np.isinf(as_float64(x)) if is_float_tensor(x) else np.False_


def has_non_finite(*operands: Value) -> bool:
    return any(is_float_tensor(x) and not np.isfinite(as_float64(x)).all() for x in operands)


def unrounded_result(node: ExecutedNode, *, absolute: bool = False) -> Array | None:
    """About what an integer node would give if it did not wrap, or None for other nodes.

    With `absolute`, about the most that any of its partial results can be.
    """
    if not is_integer_tensor(node.y):
        return None
    data = 1 if node.operator.startswith(("Reduce", "Cum")) else len(node.inputs)
    operands = list(node.inputs)
    for index, x in enumerate(operands[:data]):
        if x is not None:
            operands[index] = np.abs(as_float64(x)) if absolute else as_float64(x)
    return np.asarray(node.evaluate(operands), FLOAT64)


def overflows(node: ExecutedNode, *, absolute: bool = False) -> Any:
    """The elements of an integer result that do not fit its type."""
    exact = unrounded_result(node, absolute=absolute)
    if exact is None:
        return False
    lowest, highest = finite_range(node.y.dtype)
    outside = ~((exact >= lowest) & (exact < highest + 1))
    # Next to a 64-bit limit float64 cannot tell, but a result that wrapped is far from it.
    return (
        outside
        if absolute
        else outside & ~(np.abs(as_float64(node.y) - exact) <= 1e-9 * np.abs(exact))
        | (np.isinf(exact))
    )


def slides(node: ExecutedNode) -> list[Slide]:
    """A pool's or a convolution's declared geometry, with the steps that its output shows."""
    weights = node.input(3 if node.operator == "QLinearConv" else 1)
    kernel = node.attribute("kernel_shape") or weights.shape[2:]
    geometry = (node.attribute(name) for name in ("strides", "dilations", "pads"))
    declared = declared_slides(node.x.shape[2:], kernel, *geometry)
    return [s._replace(steps=steps) for s, steps in zip(declared, node.y.shape[2:], strict=True)]


def resize_scales(node: ExecutedNode) -> list[tuple[int, float]]:
    """Each resized axis's length and its given scale. Empty if the node gives `sizes`."""
    scales = node.attribute("scales")
    if scales is None:
        scales = node.input(2 if node.operator == "Resize" and node.version >= 11 else 1)
    if scales is None or not len(scales):
        return []
    axes = node.attribute("axes") or range(node.x.ndim)
    return [(node.x.shape[axis], float(scale)) for axis, scale in zip(axes, scales, strict=True)]


def is_near_whole(value: Any, eps: float = 2.0**-22) -> Any:
    """Close enough to a whole number for rounding to move it across, but not one."""
    gap = np.abs(value - np.round(value))
    return (gap > 0) & (gap <= eps * np.maximum(np.abs(value), 1))


def coordinates_near_a_jump(node: ExecutedNode) -> Any:
    """The elements of a Resize that float32 coordinates could take from another neighbour."""
    near = np.zeros(node.y.shape, bool)
    mode = node.attribute("coordinate_transformation_mode", "asymmetric")
    jump = 0.5 if node.attribute("nearest_mode", "floor").startswith("round") else 0.0
    axes = [axis % node.x.ndim for axis in node.attribute("axes") or range(node.x.ndim)]
    given = [scale for _, scale in resize_scales(node)]
    for position, axis in enumerate(axes if node.y.size else ()):
        size, length = node.x.shape[axis], node.y.shape[axis]
        scale = Fraction(given[position]) if given else Fraction(length, size)
        crop = (Fraction(0), Fraction(1))
        if mode == "tf_crop_and_resize":
            start, end = node.wide(1)[position :: len(axes)].tolist()
            crop = (Fraction(start), Fraction(end))
        first, step = first_and_step(mode, size, length, scale, crop)
        if max(first.denominator, step.denominator) in _SHORT and scale.denominator in _SHORT:
            continue
        at = float(first) + float(step) * np.arange(length)
        slack = 2.0**-21 * (np.abs(at) + 1)
        close = np.abs(at - jump - np.round(at - jump)) <= slack
        close &= (node.attribute("mode") == "nearest") & (at > slack) & (at < size - 1 + slack)
        if mode == "tf_crop_and_resize":
            close |= (np.abs(at) <= slack) | (np.abs(at - size + 1) <= slack)
        np.moveaxis(near, axis, 0)[close] = True
    return near
