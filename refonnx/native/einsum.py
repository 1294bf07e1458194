"""An Einsum that is a matrix product of transposed operands."""

import math
from functools import lru_cache

from refonnx.native.library import NARROW_TYPES, Result, c_kernel
from refonnx.native.products import is_small, matrix_product
from refonnx.ops.standard.einsum import axis_labels
from refonnx.values.dtypes import Array

_labels = lru_cache(maxsize=256)(lambda equation, *ranks: axis_labels(equation, list(ranks)))


@c_kernel("Einsum", NARROW_TYPES)
def einsum(*operands: Array, equation: str) -> Result:
    if len(operands) != 2 or is_small(*operands):
        return NotImplemented
    a, b = operands
    (left, right), output = _labels(equation, a.ndim, b.ndim)
    pairs = list(zip(left + right, a.shape + b.shape, strict=True))
    sizes = dict(pairs)
    batch = [k for k in output if k in left and k in right]
    rows, columns = ([k for k in output if k not in other] for other in (right, left))
    summed = [k for k in left if k in right and k not in output]
    if sorted(left) != sorted({*batch, *rows, *summed}) or not summed:
        return NotImplemented  # It takes a diagonal, or sums within one operand.
    if sorted(right) != sorted({*batch, *summed, *columns}) or len(set(pairs)) > len(sizes):
        return NotImplemented

    def as_matrices(x: Array, labels: list[str], down: list[str], across: list[str]) -> Array:
        sides = [math.prod(sizes[k] for k in side) for side in (down, across)]
        x = x.transpose([labels.index(k) for k in batch + down + across])
        return x.reshape(*x.shape[: len(batch)], *sides)

    y = matrix_product(as_matrices(a, left, rows, summed), as_matrices(b, right, summed, columns))
    made = batch + rows + columns
    return y.reshape([sizes[k] for k in made]).transpose([made.index(k) for k in output])
