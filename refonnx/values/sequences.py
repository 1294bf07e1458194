"""Sequences as a run holds them."""

from collections.abc import Iterable

import numpy as np

from refonnx.values.dtypes import Array, DType

# What an array costs before its first element: the bulk of a long sequence of small tensors.
ARRAY_HEADER = np.empty((0, 0)).__sizeof__()


class TypedSequence(list[Array]):
    """A list of tensors that knows its size, and their element type even when it is empty."""

    def __init__(self, tensors: Iterable[Array], dtype: DType | None = None) -> None:
        super().__init__(tensors)
        if isinstance(tensors, TypedSequence):
            self.dtype: DType | None = tensors.dtype
            self.nbytes: int = tensors.nbytes
        else:
            self.dtype = self[0].dtype if self else dtype
            self.nbytes = sum(map(cost, self))


class PrivateSequence(TypedSequence):
    """One whose present state nothing will read again, so that it can be changed in place."""


def cost(tensor: Array) -> int:
    return tensor.nbytes + ARRAY_HEADER
