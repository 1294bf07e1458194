"""Work on the ids of tokens: n-grams, and the alignment of tokens with frames of sound."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from refonnx.ops.contrib.recurrences import captured_counts, sequence_spans
from refonnx.ops.contrib.schemas import contrib
from refonnx.ops.core.checks import require, require_shape, scalar
from refonnx.ops.core.context import check_deadline, reserve
from refonnx.ops.core.define import accumulating, exact
from refonnx.ops.core.facts import ALL, COMPUTES
from refonnx.ops.core.parameters import PassedTo
from refonnx.values.dtypes import INT32, Array


@contrib(
    exact,
    "NGramRepeatBlock(input_ids: int64, scores: float) -> scores_out: float",
    COMPUTES(steers=(0,)),
)
def n_gram_repeat_block(ids: Array, scores: Array, *, ngram_size: int) -> Array:
    require_shape(scores, (None, None), "scores")
    require_shape(ids, (len(scores), None), "input_ids")
    require(ngram_size > 0, f"ngram_size must be positive, but is {ngram_size}")
    y = scores.copy()
    if ids.size and ngram_size <= ids.shape[1]:
        grams = sliding_window_view(ids, ngram_size, axis=1)
        reserve(grams.shape, np.dtype(bool))
        items, places = np.nonzero((grams[..., :-1] == grams[:, -1:, 1:]).all(axis=2))
        banned = grams[items, places, -1]
        require(((banned >= 0) & (banned < y.shape[1])).all(), "an id is outside the vocabulary")
        y[items, banned] = -np.inf
    return y


@dataclass(frozen=True, slots=True, kw_only=True)
class Hashing:
    """The attributes of both forms of NGramHashMapping."""

    max_ngram_size: int
    n_head_per_ngram: int
    pad_id: int
    reset_on_eos: int = 0

    def history(self, past: Array | None, eos: Array | None, batch: int, dtype: Any) -> Array:
        """The ids that come before each sequence."""
        require(self.max_ngram_size > 1, "max_ngram_size must be at least 2")
        reserve(shape := (batch, self.max_ngram_size - 1))
        if past is None:
            return np.full(shape, self.filler(eos), dtype)
        require_shape(past, shape, "past_ids")
        return past

    def filler(self, eos: Array | None) -> Array:
        return np.array(self.pad_id) if eos is None else scalar(eos, "eos_token_id")

    def hashes(self, ids: Array, segments: Array, eos: Array | None, *tables: Any) -> Array:
        """For each token of rows that begin with their history."""
        multipliers, sizes, offsets = tables
        before, heads = self.max_ngram_size - 1, self.n_head_per_ngram
        require(multipliers.ndim == 1 and len(multipliers) > before, "multipliers is too short")
        require_shape(sizes, (before * heads,), "vocab_sizes")
        require(heads > 0 and (sizes > 0).all(), "heads and vocab_sizes must be positive")
        filler, length = self.filler(eos).astype(ids.dtype), ids.shape[1] - before
        reserve((len(ids), length, len(sizes)))
        mixes, mix, is_cut = [], ids[:, before:] * multipliers[0], np.False_
        for shift in range(1, before + 1):
            check_deadline()
            earlier = np.s_[:, before - shift : before - shift + length]
            is_cut = is_cut | (segments[earlier] != segments[:, before:])
            if self.reset_on_eos and eos is not None:
                is_cut = is_cut | (ids[earlier] == filler)
            mix = mix ^ (np.where(is_cut, filler, ids[earlier]) * multipliers[shift])
            mixes.append(mix)
        y = np.stack(mixes, axis=2).repeat(heads, axis=2) % sizes
        if offsets is None:
            return y
        require_shape(offsets, sizes.shape, "head_offsets")
        return y + offsets


def _with_history(segments: Array, past: Array | None, before: int) -> Array:
    """Without ids of its own, the history is part of the first token's segment."""
    if past is None:
        first = segments[:, :1] if segments.size else np.zeros((len(segments), 1), INT32)
        past = first.repeat(before, axis=1)
    return np.concatenate((past, segments), axis=1)


@contrib(
    exact,
    """NGramHashMapping(
        input_ids: M, multipliers: M, vocab_sizes: M, past_ids?: M, head_offsets?: M,
        eos_token_id?: M, segment_ids?: int32
    ) -> hash_ids: M, present_ids?: M""",
    COMPUTES(steers=ALL),
    M="int32 int64",
)
def n_gram_hash_mapping(
    ids: Array,
    multipliers: Array,
    sizes: Array,
    past: Array | None = None,
    offsets: Array | None = None,
    eos: Array | None = None,
    segments: Array | None = None,
    **attributes: Annotated[Any, PassedTo(Hashing)],
) -> tuple[Array, Array]:
    require_shape(ids, (None, None), "input_ids")
    hashing = Hashing(**attributes)
    past = hashing.history(past, eos, len(ids), ids.dtype)
    segments = np.zeros(ids.shape, INT32) if segments is None else segments
    require_shape(segments, ids.shape, "segment_ids")
    joined, segments = np.concatenate((past, ids), 1), _with_history(segments, None, past.shape[1])
    y = hashing.hashes(joined, segments, eos, multipliers, sizes, offsets)
    return y, joined[:, ids.shape[1] :]


@contrib(
    exact,
    """VarlenNGramHashMapping(
        input_ids: M, multipliers: M, vocab_sizes: M, cumulative_sequence_length: int32,
        past_ids?: M, head_offsets?: M, eos_token_id?: M, segment_ids?: int32,
        past_segment_ids?: int32, capture_count?: int32
    ) -> hash_ids: M, present_ids?: M, present_segment_ids?: int32, state_update?: M""",
    COMPUTES(steers=ALL),
    M="int32 int64",
)
def varlen_n_gram_hash_mapping(
    ids: Array,
    multipliers: Array,
    sizes: Array,
    lengths: Array,
    *operands: Any,
    state_update_capacity: int = 0,
    **attributes: Annotated[Any, PassedTo(Hashing)],
) -> tuple[Array, ...]:
    past, offsets, eos, segments, past_segments, capture_count = [*operands, *[None] * 6][:6]
    require_shape(ids, (None,), "input_ids")
    hashing, spans = Hashing(**attributes), sequence_spans(lengths, len(ids))
    past = hashing.history(past, eos, len(spans), ids.dtype)
    if segments is None:
        segments, past_segments = np.zeros(ids.shape, INT32), None
    require_shape(segments, ids.shape, "segment_ids")
    if past_segments is not None:
        require_shape(past_segments, past.shape, "past_segment_ids")
    before, counts = past.shape[1], captured_counts(capture_count, state_update_capacity, spans)
    hashes, present, present_segments = [], np.empty_like(past), np.empty(past.shape, INT32)
    captured = np.full((len(spans), state_update_capacity, before), hashing.pad_id, ids.dtype)
    for item, span in enumerate(spans):
        joined = np.concatenate((past[item], ids[span]))[None]
        earlier = None if past_segments is None else past_segments[None, item]
        own = _with_history(segments[None, span], earlier, before)
        hashes.append(hashing.hashes(joined, own, eos, multipliers, sizes, offsets)[0])
        present[item], present_segments[item] = joined[0, -before:], own[0, -before:]
        captured[item, : counts[item]] = sliding_window_view(joined[0], before)[1:][: counts[item]]
    return np.concatenate(hashes), present, present_segments, captured


def cheapest_path(costs: Array) -> tuple[list[tuple[int, int]], float]:
    """From the first corner to the last, and the least by which one of its steps beat another."""
    rows, columns = costs.shape
    totals = [[0.0] + [math.inf] * columns]  # They have a border before the first row and column.
    for row in costs:
        check_deadline()
        above, current = totals[-1], [math.inf]
        for column, cost in enumerate(row.tolist()):
            current.append(cost + min(above[column], above[column + 1], current[column]))
        totals.append(current)
    path, margin = [(rows - 1, columns - 1)], math.inf
    while (here := path[-1]) != (0, 0):
        i, j = here
        ways = [way for way in ((i, j - 1), (i - 1, j), (i - 1, j - 1)) if min(way) >= 0]
        ranked = sorted((totals[a + 1][b + 1], order) for order, (a, b) in enumerate(ways))
        margin = min(margin, ranked[1][0] - ranked[0][0]) if len(ways) > 1 else margin
        path.append(ways[ranked[0][1]])
    return path[::-1], margin


@contrib(
    accumulating, "DynamicTimeWarping(input: float) -> output: int32", COMPUTES(sized_by_data=True)
)
def dynamic_time_warping(costs: Array) -> Array:
    require_shape(costs, (1, None, None) if costs.ndim == 3 else (None, None), "input")
    require(costs.size, "the matrix of costs is empty")
    return np.array(cheapest_path(costs.reshape(costs.shape[-2:]))[0], INT32).T
