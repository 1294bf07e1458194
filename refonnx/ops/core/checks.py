"""Checks on operands that many operators share."""

from collections.abc import Iterable, Sequence

import numpy as np

from refonnx.errors import ExecutionError
from refonnx.ops.core.context import reserve
from refonnx.values.dtypes import Array, DType
from refonnx.values.memory import FEW_ELEMENTS


def require(condition: object, cause: str) -> None:
    """Refuse what the specification calls an error. The runtime adds which node it was."""
    if not condition:
        raise ExecutionError(cause)


def normalize_axis(axis: int, rank: int) -> int:
    """An axis in [-rank, rank - 1] as one in [0, rank - 1]."""
    if not -rank <= axis < rank:
        raise ExecutionError(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def normalize_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """Distinct axes, in the order given."""
    normalized = tuple(normalize_axis(axis, rank) for axis in axes)
    if len(set(normalized)) < len(normalized):
        raise ExecutionError(f"axes {list(normalized)} name an axis twice")
    return normalized


def scalar(x: Array, name: str) -> Array:
    """An operand of one element, at rank 0. Exporters often give such operands shape [1]."""
    if x.size != 1:
        raise ExecutionError(f"{name} must be a scalar, but has shape {list(x.shape)}")
    return x.reshape(())


def require_shape(x: Array, shape: Sequence[int | None], name: str) -> None:
    """None stands for any size."""
    if x.ndim != len(shape) or any(
        wanted not in (None, size) for size, wanted in zip(x.shape, shape, strict=True)
    ):
        listed = ", ".join("?" if size is None else str(size) for size in shape)
        raise ExecutionError(f"{name} must have shape [{listed}], but has shape {list(x.shape)}")


def integers(x: Array | Sequence[int], name: str) -> list[int]:
    """A list that is an input in some versions and an attribute in others, as Python integers."""
    if not isinstance(x, np.ndarray):
        return list(x)
    if x.ndim > 1:
        raise ExecutionError(f"{name} must have rank 1, but has shape {list(x.shape)}")
    if x.size > FEW_ELEMENTS:
        reserve(x.shape, x.dtype)
    return [int(item) for item in x.reshape(-1).tolist()]


def broadcast_shape(*operands: Array, dtype: DType | None = None) -> tuple[int, ...]:
    """The shape of a multidirectional broadcast, once a result of `dtype` is known to fit."""
    shape = operands[0].shape
    for operand in operands[1:]:
        if operand.shape != shape and operand.ndim:
            shape = broadcast_shapes(*(x.shape for x in operands))
            reserve(shape, operands[-1].dtype if dtype is None else dtype)
            break
    return shape


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """Multidirectional broadcasting, for shapes of any size."""
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size not in (1, result[axis]):
                listed = " and ".join(str(list(shape)) for shape in shapes)
                raise ExecutionError(f"shapes {listed} cannot be broadcast together")
    return tuple(result)


def require_broadcasts_to(x: Array, shape: Sequence[int], name: str) -> None:
    """Unidirectional broadcasting: `x` may be stretched to `shape`, but not the other way."""
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    if x.ndim > len(shape) or any(size not in (1, target) for size, target in pairs):
        raise ExecutionError(f"{name} of shape {list(x.shape)} cannot broadcast to {list(shape)}")
