"""Operators that read or write elements by index."""

import math

import numpy as np

from refonnx.strategies.arrays import ANY, NOT_NAN, draw_indices
from refonnx.strategies.node_builder import Limits, NodeBuilder
from refonnx.strategies.rulebook import rule
from refonnx.strategies.shapes import Dims, draw_shape, draw_size, replaced
from refonnx.values.dtypes import BOOL, STRING, Array, finite_range


def _indices(n: NodeBuilder, shape: Dims, size: int) -> Array:
    return draw_indices(
        n.choices, shape, -size if n.version >= 11 and n.chance(0.5) else 0, size - 1
    )


def _from_either_end(n: NodeBuilder, indices: Array, sizes: Dims | int) -> Array:
    if n.version >= 11 and n.chance(0.4):
        return indices - draw_indices(n.choices, indices.shape, 0, 1) * sizes
    return indices


@rule("Gather", weight=3)
def gather(n: NodeBuilder) -> None:
    shape = n.tensor(0, ranks=(1, 4))
    size = shape[n.axis(len(shape), since=1)]
    layout = draw_shape(n.choices, (0, 2), 0, 9) if size else (0,)
    n.exactly(1, _indices(n, layout, size), shapes=False)


def _element_layout(n: NodeBuilder, shape: Dims, axis: int, most: int) -> Dims:
    sizes = [n.choices.integer(1, size) if n.chance(0.2) else size for size in shape]
    return replaced(sizes, axis, draw_size(n.choices, 0, most))


@rule("GatherElements")
def gather_elements(n: NodeBuilder) -> None:
    shape = n.tensor(0, ranks=(1, 4), least=1)
    axis = n.axis(len(shape))
    n.exactly(1, _indices(n, _element_layout(n, shape, axis, 5), shape[axis]), shapes=False)


@rule("GatherND")
def gather_nd(n: NodeBuilder) -> None:
    shape = n.tensor(0, ranks=(1, 4), least=1)
    batch = n.attribute("batch_dims", range(len(shape)))
    sizes = shape[batch : n.choices.integer(batch + 1, len(shape))]
    layout = shape[:batch] + draw_shape(n.choices, (0, 2), 0, 6)
    n.exactly(1, np.stack([_indices(n, layout, size) for size in sizes], -1), shapes=False)


def _reduction(n: NodeBuilder) -> tuple[bool, Limits]:
    """Draw `reduction`. Return whether indices may repeat, and what the data may hold."""
    names = ["none"]
    if n.dtype != STRING:
        names += ["add", "mul"]
        if n.dtype.kind != "c" and n.version >= 18:
            names += (
                ["max", "min", "mean"] if n.version >= 29 and n.dtype != BOOL else ["max", "min"]
            )
    reduction = n.attribute("reduction", names, absent="none")
    repeats = reduction != "none" or n.open_point(0.1)
    n.settled = reduction != "none" or not repeats
    return repeats, n.defined(NOT_NAN) if reduction in ("max", "min") else ANY


@rule("Scatter ScatterElements")
def scatter_elements(n: NodeBuilder) -> None:
    repeats, values = _reduction(n)
    shape = n.tensor(0, values=values, ranks=(1, 4), least=1)
    axis = n.axis(len(shape), since=1)
    layout = _element_layout(n, shape, axis, 5 if repeats else min(shape[axis], 5))
    if repeats:
        indices = draw_indices(n.choices, layout, 0, shape[axis] - 1)
    else:
        keys = draw_indices(n.choices, replaced(layout, axis, shape[axis]), 0, 99)
        indices = keys.argsort(axis, kind="stable").take(np.arange(layout[axis]), axis)
    n.exactly(1, _from_either_end(n, indices, shape[axis]), shapes=False)
    n.tensor(2, layout, values)


@rule("ScatterND")
def scatter_nd(n: NodeBuilder) -> None:
    repeats, values = _reduction(n)
    shape = n.tensor(0, values=values, ranks=(1, 4), least=1)
    sizes = shape[: n.choices.integer(1, len(shape))]
    places = math.prod(sizes)
    layout = draw_shape(n.choices, (0, 2), 0, 6 if repeats else min(places, 6))
    if repeats:
        flat = draw_indices(n.choices, layout, 0, places - 1).ravel()
    else:
        flat = np.array(n.choices.sample(range(places), math.prod(layout)), np.int64)
    indices = np.stack(np.unravel_index(flat, sizes), -1).reshape(*layout, len(sizes))
    n.exactly(1, _from_either_end(n, indices, sizes), shapes=False)
    n.tensor(2, layout + shape[len(sizes) :], values)


@rule("TensorScatter")
def tensor_scatter(n: NodeBuilder) -> None:
    shape = n.tensor(0, ranks=(2, 4), least=1)
    axis = n.axis(len(shape), among=range(1, len(shape)))
    length = n.choices.integer(1, shape[axis])
    n.tensor(1, replaced(shape, axis, length))
    last = 2 * shape[axis] if n.attribute("mode") == "circular" else shape[axis] - length
    if n.chance(0.7):
        n.exactly(2, draw_indices(n.choices, shape[:1], 0, last), shapes=False)


@rule("Compress")
def compress(n: NodeBuilder) -> None:
    shape = n.tensor(0, ranks=(1, 4))
    size = shape[n.axis(len(shape))] if n.chance(0.7) else math.prod(shape)
    n.exactly(1, n.array(BOOL, (n.choices.integer(0, size) if n.chance(0.3) else size,)))


@rule("NonZero")
def non_zero(n: NodeBuilder) -> None:
    n.tensor(0)


@rule("OneHot", typed_by=2)
def one_hot(n: NodeBuilder) -> None:
    depth = draw_size(n.choices, 1, 9)
    shape = draw_shape(n.choices, (1, 3), 0, 40)
    beyond = 2 if n.version >= 11 and n.chance(0.3) else 0
    signed = n.version >= 11 and finite_range(n.type_of(0))[0] < 0
    indices = draw_indices(n.choices, shape, -depth - beyond if signed else 0, depth - 1 + beyond)
    n.tensor(2, (2,))
    n.exactly(0, indices, shapes=False)
    n.exactly(1, [depth] if n.chance(0.3) else depth)
    n.axis(len(shape) + 1)


@rule("Trilu")
def trilu(n: NodeBuilder) -> None:
    n.tensor(0, ranks=(2, 4))
    if n.chance(0.75):
        n.exactly(1, n.choices.pick((0, 1, -1, 2, -2, 5, -5, 100, -100)))


@rule("ReverseSequence")
def reverse_sequence(n: NodeBuilder) -> None:
    shape = n.tensor(0, ranks=(2, 4), least=1)
    time = n.attribute("time_axis")
    n.set(batch_axis=1 - time)
    lengths = draw_indices(n.choices, (shape[1 - time],), 0 if n.chance(0.2) else 1, shape[time])
    n.exactly(1, lengths, shapes=False)
