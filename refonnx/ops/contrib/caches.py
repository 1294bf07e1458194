"""The keys and values that GroupQueryAttention keeps: padded, perhaps windowed or quantised."""

from typing import Literal, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

from refonnx.errors import ExecutionError
from refonnx.ops.contrib.blocks import unpacked_codes
from refonnx.ops.core.checks import require, require_shape
from refonnx.ops.core.context import reserve
from refonnx.ops.core.parts import part
from refonnx.ops.standard.quantization import requantize
from refonnx.values.dtypes import FLOAT64, Array, DType, is_float
from refonnx.values.rounding import round_to

Quantization: TypeAlias = Literal["NONE", "PER_TENSOR", "PER_CHANNEL"]


def resident_rows(lengths: Array, capacity: int, window: int) -> Array:
    """How many of its last rows a sequence keeps. A full cache drops all that it can spare."""
    dropped = capacity - window + 1
    return lengths + np.minimum((capacity - lengths) // dropped, 0) * dropped


class Cache(NamedTuple):
    starts: Array  # each sequence's length before this step
    ends: Array  # and after it
    total: int  # no sequence is longer
    window: int  # 0 if the cache holds whole sequences
    bits: int

    def updated(
        self, past: Array | None, new: Array, kind: Quantization, scale: Array | None, dtype: DType
    ) -> tuple[Array, Array]:
        """The real rows at their positions in the sequences, and the cache to hand on."""
        if kind == "NONE":
            require(past is None or is_float(past.dtype), "a cache of integers needs a quant_type")
            rows, present = self._extended(past, new)
            return rows, round_to(present, dtype) if past is None else present
        if scale is None:
            raise ExecutionError("a quantised cache needs k_scale and v_scale")
        layout = (1, 1, 1) if kind == "PER_TENSOR" else (new.shape[1], 1, new.shape[3])
        require(scale.size == np.prod(layout), f"a {kind} scale must hold {np.prod(layout)} values")
        scale, packed = scale.reshape(layout), self.bits == 4
        stored = np.dtype(np.uint8 if packed else np.int8)
        require(past is None or past.dtype == stored, f"this cache must be of type {stored.name}")
        steps = np.asarray(part("Div", new, scale))
        codes = requantize(steps, np.zeros((), ml_dtypes.int4 if packed else stored))
        if packed:  # two to a byte, the first in the low bits, each with 8 added
            require(new.shape[3] % 2 == 0, "a cache of 4 bits needs an even head size")
            nibbles = (codes.astype(np.int8) + 8).astype(stored)
            codes = nibbles[..., ::2] | nibbles[..., 1::2] << 4
        rows, present = self._extended(past, codes)
        real = unpacked_codes(rows, 4) - 8.0 if packed else rows.astype(FLOAT64)
        return part("Mul", real, scale), present

    def _extended(self, past: Array | None, new: Array) -> tuple[Array, Array]:
        """Each sequence's past up to its start, its new rows up to its end, and then zeros."""
        batch, groups, _, size = new.shape
        past = new[:, :, :0] if past is None else past
        require_shape(past, (batch, groups, None, size), "the past")
        capacity, held = past.shape[2], self.starts
        if self.window:
            require(capacity >= self.window, "the cache is shorter than local_window_size")
            held = resident_rows(self.starts, capacity, self.window)
        require((held <= capacity).all(), "the past is shorter than seqlens_k implies")
        reserve(shape := (batch, groups, max(self.total, capacity), size))
        rows = np.zeros(shape, new.dtype)
        for item, (count, start, end) in enumerate(zip(held, self.starts, self.ends, strict=True)):
            rows[item, :, start - count : start] = past[item, :, :count]
            rows[item, :, start:end] = new[item, :, : end - start]
        if not self.window:
            return rows[:, :, : self.total], rows
        present, kept = np.zeros_like(past), resident_rows(self.ends, capacity, self.window)
        for item, (count, end) in enumerate(zip(kept, self.ends, strict=True)):
            present[item, :, :count] = rows[item, :, end - count : end]
        return rows[:, :, : self.total], present
