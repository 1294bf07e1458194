"""Layer normalisation, fused with the residual sum or the embeddings that come before it."""

from typing import Any, Literal

import numpy as np

from refonnx.ops.contrib.fused import with_bias
from refonnx.ops.contrib.qlinear import dequantized
from refonnx.ops.contrib.schemas import BYTES, REALS, contrib
from refonnx.ops.core.checks import normalize_axis, require, require_broadcasts_to, require_shape
from refonnx.ops.core.define import accumulating
from refonnx.ops.core.facts import BLENDS, FUSED
from refonnx.ops.core.parts import part
from refonnx.ops.standard.indexing import gather
from refonnx.ops.standard.normalization import moments
from refonnx.values.dtypes import Array, DType, code_of

_SIMPLIFIED = "SimplifiedLayerNormalization(X: T, scale: V) -> Y: V, inv_std_var?: U"
_SKIP_OUTPUTS = "output: T, mean?: float, inv_std_var?: float, input_skip_bias_sum?: T"


# onnxruntime writes this one into the default domain.
@contrib(
    accumulating, _SIMPLIFIED, BLENDS, domain="", typed_by="stash_type", T=REALS, U=REALS, V=REALS
)
def simplified_layer_normalization(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: DType | int = 1
) -> tuple[Array, Array]:
    require(stash_type is not None, "stash_type must name a float type")
    require_broadcasts_to(scale, x.shape, "scale")
    layer = moments(x, tuple(range(normalize_axis(axis, x.ndim), x.ndim)), centred=False)
    return layer.standardized(epsilon) * scale, 1 / layer.spread(epsilon) / layer.unit


@contrib(accumulating, _SIMPLIFIED, FUSED, typed_by="stash_type", T=REALS, U=REALS, V=REALS)
def contrib_simplified_layer_normalization(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Any = 1
) -> tuple[Array, Array]:
    require(stash_type is not None, "stash_type must name a float type")
    given = {"axis": axis, "epsilon": epsilon, "stash_type": code_of(stash_type)}
    return part("SimplifiedLayerNormalization", x, scale, **given)


def _normalized(x: Array, gamma: Array, beta: Array | None, epsilon: float) -> tuple[Array, ...]:
    """Along the last axis: the result, the mean, and the inverse of the standard deviation."""
    require_shape(gamma, x.shape[-1:], "gamma")
    if beta is not None:
        require_shape(beta, x.shape[-1:], "bias")
    return part("LayerNormalization", x, gamma, beta, epsilon=epsilon)


def _residual(x: Array, skip: Array, bias: Array | None) -> Array:
    require(x.ndim in (2, 3), f"input must have rank 2 or 3, but has shape {list(x.shape)}")
    require_broadcasts_to(skip, x.shape, "skip")
    return with_bias(part("Add", x, skip), bias)


@contrib(
    accumulating,
    f"SkipLayerNormalization(input: T, skip: T, gamma: T, beta?: T, bias?: T) -> {_SKIP_OUTPUTS}",
    FUSED,
    T=REALS,
)
def skip_layer_normalization(
    x: Array,
    skip: Array,
    gamma: Array,
    beta: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Array, ...]:
    total = _residual(x, skip, bias)
    return *_normalized(total, gamma, beta, epsilon), total


@contrib(
    accumulating,
    f"SkipSimplifiedLayerNormalization(input: T, skip: T, gamma: T, bias?: T) -> {_SKIP_OUTPUTS}",
    FUSED,
    T=REALS,
)
def skip_simplified_layer_normalization(
    x: Array, skip: Array, gamma: Array, bias: Array | None = None, *, epsilon: float = 1e-12
) -> tuple[Array, ...]:
    total = _residual(x, skip, bias)
    require_shape(gamma, x.shape[-1:], "gamma")
    y, inverse = part("SimplifiedLayerNormalization", total, gamma, epsilon=epsilon)
    return y, np.zeros(inverse.shape), inverse, total


def _rows(table: Array, ids: Array, name: str) -> Array:
    require_shape(table, (None, None), f"the {name} embedding")
    require((ids >= 0).all(), f"a {name} id is negative")
    return gather(table, ids, axis=0)


def _embeddings(
    ids: Array,
    segment_ids: Array | None,
    position_ids: Array | None,
    tables: tuple[Array, Array, Array | None],
) -> list[Array]:
    """The rows of the word and position tables, and of the segment table if there is one."""
    words, positions, segments = tables
    require_shape(ids, (None, None), "input_ids")
    require((segment_ids is None) == (segments is None), "segment ids and embedding go together")
    found = [_rows(words, ids, "word")]
    if position_ids is None:
        position_ids = np.arange(min(ids.shape[1], positions.size + 1))[None]
    found.append(_rows(positions, position_ids, "position"))
    require_broadcasts_to(position_ids, ids.shape, "position_ids")
    if segment_ids is not None and segments is not None:
        require_shape(segment_ids, ids.shape, "segment_ids")
        found.append(_rows(segments, segment_ids, "segment"))
    require(len({rows.shape[-1] for rows in found}) == 1, "the embeddings differ in hidden size")
    return found


def _mask_index(mask: Array | None, ids: Array) -> Array:
    """The position of the first 0 in each row, or else its length."""
    if mask is None:
        return np.zeros(len(ids), ids.dtype)
    require_shape(mask, ids.shape, "mask")
    return np.asarray(np.logical_and.accumulate(mask != 0, axis=1).sum(axis=1))


@contrib(
    accumulating,
    """EmbedLayerNormalization(
        input_ids: int32, segment_ids?: int32, word_embedding: T, position_embedding: T,
        segment_embedding?: T, gamma: T, beta: T, mask?: int32, position_ids?: int32
    ) -> output: T, mask_index?: int32, embedding_sum?: T""",
    FUSED(steers=(0, 1, 8)),
    T=REALS,
)
def embed_layer_normalization(
    ids: Array,
    segment_ids: Array | None,
    words: Array,
    positions: Array,
    segments: Array | None,
    gamma: Array,
    beta: Array,
    mask: Array | None = None,
    position_ids: Array | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: Literal[0, 1] = 1,  # a hint for shape inference
) -> tuple[Array, Array, Array]:
    total = part("Sum", *_embeddings(ids, segment_ids, position_ids, (words, positions, segments)))
    return _normalized(total, gamma, beta, epsilon)[0], _mask_index(mask, ids), total


@contrib(
    accumulating,
    """QEmbedLayerNormalization(
        input_ids: int32, segment_ids?: int32, word_embedding: Q, position_embedding: Q,
        segment_embedding?: Q, gamma: Q, beta: Q, mask?: int32,
        word_scale: float, position_scale: float, segment_scale?: float,
        gamma_scale: float, beta_scale: float,
        word_zero_point: Q, position_zero_point: Q, segment_zero_point?: Q,
        gamma_zero_point: Q, beta_zero_point: Q
    ) -> output: float, mask_index: int32""",
    FUSED(steers=(0, 1)),
    Q=BYTES,
)
def q_embed_layer_normalization(
    ids: Array,
    segment_ids: Array | None,
    words: Array,
    positions: Array,
    segments: Array | None,
    gamma: Array,
    beta: Array,
    mask: Array | None,
    *parameters: Array,
    epsilon: float = 1e-12,
) -> tuple[Array, Array]:
    def real(x: Array, index: int) -> Array:
        scale, zero_point = parameters[index::5]
        require(scale is not None and zero_point is not None, "a scale or zero point is missing")
        return dequantized(x, scale, zero_point)

    found = _embeddings(ids, segment_ids, None, (words, positions, segments))
    total = part("Sum", *(real(rows, index) for index, rows in enumerate(found)))
    y = _normalized(total, real(gamma, 3), real(beta, 4), epsilon)[0]
    return y, _mask_index(mask, ids)
