"""Small unsigned codes packed into words, least significant bit first."""

from typing import Annotated, Any, TypeAlias

import numpy as np

from refonnx.errors import ExecutionError
from refonnx.ops.core.checks import normalize_axis, require, scalar
from refonnx.ops.core.context import reserve
from refonnx.ops.core.define import exact
from refonnx.ops.core.facts import COMPUTES
from refonnx.ops.core.parameters import PassedTo
from refonnx.values.dtypes import Array, DType


def _grouping(
    *, bits: int | None = None, radix: int | None = None, group_size: int | None = None
) -> tuple[int, int, int]:
    """The radix, the codes in a group, and the bits that a group takes."""
    if bits is not None and radix is None and group_size is None:
        require(1 <= bits <= 8, f"bits is {bits}, but must be in [1, 8]")
        return 2**bits, 1, bits
    if bits is not None or radix is None or group_size is None:
        raise ExecutionError("set either bits, or both radix and group_size")
    require(2 <= radix <= 256, f"radix is {radix}, but must be in [2, 256]")
    require(
        0 < group_size < 63 and radix**group_size < 2**63,
        f"group_size is {group_size}, but must be positive, with radix^group_size below 2^63",
    )
    return radix, group_size, (radix**group_size - 1).bit_length()


Grouping: TypeAlias = Annotated[Any, PassedTo(_grouping)]


@exact("Pack", COMPUTES, typed_by="output_type")
def pack(x: Array, *, axis: int, output_type: DType | None, **grouping: Grouping) -> Array:
    if output_type is None:
        raise ExecutionError("output_type must be uint8 or uint32")
    radix, group_size, width = _grouping(**grouping)
    axis = normalize_axis(axis, x.ndim)
    require(int(x.max(initial=0)) < radix, f"a code is outside [0, {radix - 1}]")
    digits = _split(np.moveaxis(x, axis, -1), group_size)
    stream = _bits_of(_weighted(digits, _place_values(radix, group_size)), width)
    words = _from_bits(_split(stream, 8 * output_type.itemsize), output_type)
    return np.moveaxis(words, -1, axis)


@exact("Unpack", COMPUTES(steers=(1,)))
def unpack(x: Array, count: Array, *, axis: int, **grouping: Grouping) -> Array:
    radix, group_size, width = _grouping(**grouping)
    axis, length = normalize_axis(axis, x.ndim), int(scalar(count, "count"))
    require(length >= 0, f"count {length} is negative")
    groups, word_bits = -(-length // group_size), 8 * x.itemsize
    words = -(-groups * width // word_bits)
    require(x.shape[axis] == words, f"{length} codes take {words} words, not {x.shape[axis]}")
    places = _place_values(radix, group_size)
    reserve((x.size, word_bits), places.dtype)
    stream = _bits_of(np.moveaxis(x, axis, -1), word_bits)[..., : groups * width]
    indices = _from_bits(_split(stream, width), places.dtype)
    limit = radix**group_size
    require(int(indices.max(initial=0)) < limit, f"a group index is outside [0, {limit - 1}]")
    digits = _join(indices[..., None] // places % radix)[..., :length]
    return np.moveaxis(digits.astype(np.uint8), -1, axis)


def _place_values(radix: int, group_size: int) -> Array:
    dtype = np.min_scalar_type(radix**group_size)
    return np.array([radix**place for place in range(group_size)], dtype)


def _split(x: Array, size: int) -> Array:
    """The last axis in groups of `size`, with zeros to fill the last group."""
    *rows, length = x.shape
    groups = -(-length // size)
    reserve((*rows, groups, size), x.dtype)
    padded = np.zeros((*rows, groups * size), x.dtype)
    padded[..., :length] = x
    return padded.reshape(*rows, groups, size)


def _join(x: Array) -> Array:
    return x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])


def _bits_of(x: Array, width: int) -> Array:
    """Each row as the stream of its numbers' `width` low bits."""
    reserve((x.size, width), np.dtype(np.uint8))
    octets = np.ascontiguousarray(x, x.dtype.newbyteorder("<"))[..., None].view(np.uint8)
    return _join(np.unpackbits(octets, axis=-1, count=width, bitorder="little"))


def _from_bits(bits: Array, dtype: DType) -> Array:
    """The numbers whose bits lie along the last axis."""
    return _weighted(bits, dtype.type(1) << np.arange(bits.shape[-1], dtype=dtype))


def _weighted(digits: Array, weights: Array) -> Array:
    """As one matrix: numpy would step through a batch of empty ones, however long."""
    return np.reshape(digits.reshape(-1, weights.size) @ weights, digits.shape[:-1])
