"""The parts of an error budget that depend on a node's operands.

A term takes the node, which output, that output's absolute value in float64, and the format that
the backend computes in. It returns a bound per element, or an `Error`. Infinity means that a sound
backend may overflow on the way, and so return anything.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from refonnx.differential.elements import distance
from refonnx.differential.executed import ExecutedNode, as_float64, finite, magnitude, peak
from refonnx.differential.formats import FloatFormat, format_of
from refonnx.differential.tolerance.rows import normalization
from refonnx.differential.tolerance.sums import Count, Error
from refonnx.errors import RefOnnxError
from refonnx.ops.standard.normalization import is_training
from refonnx.ops.standard.quantization import spread_parameters
from refonnx.values.dtypes import FLOAT32, STRING, Array, finite_range, is_float, is_integer

Term: TypeAlias = Callable[[ExecutedNode, int, Array, FloatFormat], Any]


def is_power_of_two(x: Array) -> Array:
    return np.abs(np.frexp(as_float64(x))[0]) == 0.5


def scanned_count(node: ExecutedNode) -> float:
    return node.x.shape[int(node.inputs[1].item())]


def product(count: Count) -> Term:
    """In another order, the large factors alone may overflow, or the small ones underflow."""

    def term(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
        factors = [node.inputs[i] for i in node.float_positions()]
        sizes = [np.where(magnitude(x) == 0, 1.0, magnitude(x)) for x in factors]

        def partial(select: np.ufunc) -> Array:
            chosen = dict(zip(node.float_positions(), (select(x, 1.0) for x in sizes), strict=True))
            return as_float64(node.rerun(chosen)[0])

        escapes = (partial(np.maximum) > f.max) | (partial(np.minimum) < f.tiny)
        return np.where(escapes, np.inf, count(node) * f.eps * y)

    return term


def batch_normalization(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    given = (node.attribute("training_mode"), node.attribute("is_test"), node.step.outputs)
    if is_training(*given, node.version):
        return (normalization if index == 0 else sensitivity())(node, index, y, f)
    uncancelled = {position: magnitude(node.inputs[position]) for position in range(3)}
    total = as_float64(node.rerun(uncancelled | {3: -magnitude(node.inputs[3])})[0])
    mixed = max(format_of(x.dtype).eps for x in node.inputs)
    # Folded into x * factor + offset, the factor may overflow on its own.
    unit = {0: np.ones(node.x.shape), 2: np.zeros(node.inputs[2].shape)}
    factor = as_float64(node.rerun(uncancelled | unit | {3: unit[2]})[0])
    return np.where(np.maximum(total, factor) > f.max, np.inf, 4 * max(f.eps, mixed) * total)


def _change(node: ExecutedNode, index: int, replaced: dict[int, Array]) -> Array:
    """How far one output moves for other operands."""
    before = node.outputs[index]
    try:
        after = node.rerun(replaced)[index]
    except RefOnnxError:
        return np.zeros(before.shape)
    if after.shape != before.shape:
        return np.full(before.shape, np.inf)
    if before.dtype == STRING:
        return np.where(after == before, 0.0, np.inf)
    return distance(as_float64(after), as_float64(before))


def decimal_defaults(node: ExecutedNode, index: int) -> Any:
    """A default that the schema holds in float32 may be taken as the text writes it: 1e-05."""
    given = {attribute.name for attribute in node.step.node.attribute}
    decimals = {
        name: float(str(np.float32(value)))
        for name, value in node.step.attributes.items()
        if isinstance(value, float) and name not in given
    }
    if all(value == node.attribute(name) for name, value in decimals.items()):
        return 0.0
    return magnitude(np.asarray(node.rerun_with(decimals)[index] - node.outputs[index]))


def sensitivity(*positions: int) -> Term:
    """For a node with many roundings inside: a sound result is exact for nearby operands.

    So measure how far the result moves when the float operands move by two ULPs.
    """

    def term(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
        moved = [i for i in node.float_positions() if not positions or i in positions]
        rng, change = np.random.default_rng(0), np.zeros(y.shape)
        for _ in range(4 if moved else 0):
            signs = {i: rng.integers(0, 2, node.inputs[i].shape) * 2 - 1 for i in moved}
            nudged = {i: node.wide(i) * (1 + 2 * f.eps * signs[i]) for i in moved}
            change = np.maximum(change, _change(node, index, nudged))
        if node.outputs[index].dtype.kind in "iubO":
            return change
        bounded = change[np.isfinite(change)]
        # An element whose four samples were all small by chance borrows from the others.
        typical = math.sqrt(np.mean(bounded**2)) if bounded.size else 0.0
        largest = max((peak(node.inputs[i]) for i in moved), default=0.0)
        overflows = (
            largest * largest * max((n for i in moved for n in node.inputs[i].shape), default=1)
            > f.max
        )
        return np.where(overflows, np.inf, 4 * change + typical + 4 * f.eps * peak(y))

    return term


def interpolation(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    """Coordinates are rounded in proportion to their size, and weigh neighbours that may differ."""
    length = max((*node.x.shape, *y.shape), default=1)
    # Attributes, scales and coordinates are float32 in the specification, whatever the data is.
    eps = max(f.eps, format_of(FLOAT32).eps)
    largest = peak(node.x)
    return np.full(y.shape, np.inf if 8 * largest > f.max else eps * (8 + 2 * length) * largest)


def grid_sample(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    grid = node.wide(1)
    # Short binary fractions give exact coordinates, so their ties follow the rule.
    step = np.where(grid * 256 % 1 == 0, 0.0, 4 * format_of(node.inputs[1].dtype).eps)
    step = np.where(np.abs(grid) > 2**10, 4 * f.eps, step) * (1 + magnitude(grid))
    change = np.maximum(*(_change(node, index, {1: grid + sign * step}) for sign in (-1, 1)))
    if node.attribute("mode") == "nearest":
        return np.where(change > 0, np.inf, 0.0)
    return 4 * change + interpolation(node, index, y, f)


def requantization(*scales: int) -> Term:
    """One step, where the quotient is near a tie. The last of `scales` is the divisor."""

    def term(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
        last = scales[-1]
        eps = max(
            format_of(FLOAT32).eps,
            *(
                format_of(node.inputs[i].dtype).eps
                for i in (*scales, 0)
                if i in node.float_positions()
            ),
            0.0,
        )
        # Powers of two make a tie exact, and all but QLinearConv say which way it then falls.
        exact = all(is_power_of_two(node.inputs[i]).all() for i in scales)
        if eps >= 1 or (exact and node.operator != "QLinearConv"):
            return np.zeros(y.shape)
        nudged = [{last: node.wide(last) * (1 + sign * 4 * eps)} for sign in (-1, 1)]
        if (
            node.operator == "QuantizeLinear"
            and is_integer(node.y.dtype)
            and is_float(node.x.dtype)
        ):
            # The zero point may be added before the rounding, and then takes some of the digits.
            # So does the offset by which signed codes are moved to unsigned ones.
            place = node.x.shape, node.attribute("axis"), node.attribute("block_size", 0)
            scale = spread_parameters(node.wide(1), node.wide(1), *place)[0]
            lowest, highest = finite_range(node.y.dtype)
            lost = format_of(FLOAT32).eps * min(highest - lowest, 2**16) * scale
            for change, sign in zip(nudged, (-1, 1), strict=True):
                change[0] = node.wide(0) - sign * lost * np.sign(node.wide(0) * scale)
        return np.maximum(*(_change(node, index, change) for change in nudged))

    return term


def dynamic_quantization(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    if index == 1:
        return 3 * f.eps * y
    x = node.wide(0)
    low, high = x.min(initial=0.0), x.max(initial=0.0)
    scale = (high - low) / 255

    def near_tie(steps: Array) -> Array:
        return np.abs(np.abs(steps) % 1 - 0.5) <= f.eps * (4 * np.abs(steps) + 255)

    return near_tie(low / scale) * 1.0 + (near_tie(x / scale) if index == 0 else 0.0)


def _has_byte_blocks(node: ExecutedNode) -> bool:
    """QMoE's schema gives such experts int8 activations at every accuracy level."""
    if node.operator != "com.microsoft.QMoE" or node.attribute("block_size", 0) <= 0:
        return False
    usual = node.attribute("expert_weight_bits")
    return any((node.attribute(f"fc{i}_expert_weight_bits") or usual) == 8 for i in (1, 2))


def quantized_rows(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Error:
    """At its lowest accuracy, a product may first round each row of A to 8 bits."""
    if node.attribute("accuracy_level") != 4 and not _has_byte_blocks(node):
        return Error(0.0)
    a, rng = finite(node.x), np.random.default_rng(0)
    step = np.abs(a).max(-1, keepdims=True) / 254
    changes = [_change(node, index, {0: a + step * rng.choice((-1, 1), a.shape)}) for _ in range(4)]
    squares = np.mean(finite(np.array(changes)) ** 2, axis=0)
    return Error(0.0, np.sqrt((squares + squares.mean(-1, keepdims=True)) / 4))


def float_remainder(node: ExecutedNode, index: int, y: Array, f: FloatFormat) -> Array:
    """As a - trunc(a / b) * b, whose quotient may fall on either side of a whole number."""
    a, b = magnitude(node.inputs[0]), magnitude(node.inputs[1])
    error = 2 * f.eps * (a + y)
    exact = (a % 1 == 0) & (b % 1 == 0) & (a * f.eps < 1) & (y == 0)
    wraps = (np.minimum(y, np.abs(b - y)) <= error) & ~exact
    return np.where(a / b > f.max, np.inf, error + np.where(wraps, b, 0.0))
