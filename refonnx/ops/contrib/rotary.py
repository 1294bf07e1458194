"""Rotary positions: of text, and of the time, height and width of images."""

from typing import Literal

import numpy as np

from refonnx.ops.contrib.schemas import NARROW_REALS, REALS, contrib
from refonnx.ops.core.checks import require, require_shape, scalar
from refonnx.ops.core.context import reserve
from refonnx.ops.core.define import accumulating
from refonnx.ops.core.facts import FUSED
from refonnx.ops.core.parts import part
from refonnx.ops.standard.attention import rotary_embedding
from refonnx.values.dtypes import Array


def _turned(
    x: Array, cos: Array, sin: Array, ids: Array | None, interleaved: int, heads: int, width: int
) -> Array:
    if x.ndim == 3 and not heads:
        require(not width, "rotary_embedding_dim needs num_heads")
        heads = x.shape[2] // max(2 * cos.shape[-1], 1)
    return rotary_embedding(
        x, cos, sin, ids, interleaved=interleaved, rotary_embedding_dim=width, num_heads=heads
    )


def _caches(x: Array, cos: Array, sin: Array, width: int) -> tuple[Array, Array]:
    """They may have a column for each pair of a head, although only `width` elements turn."""
    require(x.ndim in (3, 4), f"input must have rank 3 or 4, but has shape {list(x.shape)}")
    require_shape(cos, (None, None), "cos_cache")
    require_shape(sin, cos.shape, "sin_cache")
    return (cos[:, : width // 2], sin[:, : width // 2]) if width > 0 else (cos, sin)


@contrib(
    accumulating,
    "RotaryEmbedding(input: T, position_ids: int64, cos_cache: T, sin_cache: T) -> output: T",
    FUSED(steers=(1,)),
    T=REALS,
)
def contrib_rotary_embedding(
    x: Array,
    position_ids: Array,
    cos_cache: Array,
    sin_cache: Array,
    *,
    interleaved: Literal[0, 1] = 0,
    is_packed_batching: int = 0,  # It only lets a row be longer than the caches.
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,  # Its schema does not say what it scales, and its kernel scales nothing.
) -> Array:
    cos, sin = _caches(x, cos_cache, sin_cache, rotary_embedding_dim)
    if position_ids.ndim < 2:  # the position of the first token
        reserve(x.shape[-2:-1])
        position_ids = scalar(position_ids, "position_ids") + np.arange(x.shape[-2])[None]
    return _turned(x, cos, sin, position_ids, interleaved, num_heads, rotary_embedding_dim)


@contrib(
    accumulating,
    "MRotaryEmbedding(input: T, position_ids: int64, cos_cache: T, sin_cache: T) -> output: T",
    FUSED(steers=(1,)),
    T=NARROW_REALS,
)
def m_rotary_embedding(
    x: Array,
    position_ids: Array,
    cos_cache: Array,
    sin_cache: Array,
    *,
    mrope_section: tuple[int, ...],
    interleaved: Literal[0, 1] = 0,
    is_packed_batching: int = 0,
    mrope_layout: Literal[0, 1] = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Array:
    caches = _caches(x, cos_cache, sin_cache, rotary_embedding_dim)
    positions, pairs = caches[0].shape
    require(
        len(mrope_section) == 3 and min(mrope_section) >= 0 and sum(mrope_section) == pairs,
        f"mrope_section must split the {pairs} pairs into three",
    )
    require_shape(position_ids, (3, len(x), x.shape[-2]), "position_ids")
    inside = (position_ids >= 0) & (position_ids < positions)
    require(inside.all(), f"position_ids are out of range for {positions} positions")
    pair = np.arange(pairs)
    streams = np.arange(3).repeat(mrope_section)  # which of the three positions turns each pair
    if mrope_layout:
        streams = np.where(pair < 3 * np.take(mrope_section, pair % 3), pair % 3, 0)
    reserve((*position_ids.shape[1:], pairs))
    rows = np.moveaxis(position_ids[streams], 0, -1)
    cos, sin = (part("Mul", np.asarray(scale), cache[rows, pair]) for cache in caches)
    return _turned(x, cos, sin, None, interleaved, num_heads, rotary_embedding_dim)
