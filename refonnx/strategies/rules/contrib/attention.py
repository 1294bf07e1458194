"""Attention with padding masks and caches, and rotary positions."""

import numpy as np

from refonnx.strategies.arrays import ANY, UNIT, Values, draw_indices
from refonnx.strategies.node_builder import NodeBuilder
from refonnx.strategies.rules.contrib import contrib_rule, no_float64, static_tensor
from refonnx.strategies.rules.contrib.products import WEIGHT_SCALE
from refonnx.strategies.rules.sequence_models import even_heads, heads, tame
from refonnx.strategies.shapes import Dims, divisors, draw_size, partition
from refonnx.values.dtypes import is_integer

_SCALES = (1.0, 0.5, 0.125, 0.0)


def _options(n: NodeBuilder, count: int) -> None:
    n.set(num_heads=count)
    n.attribute("scale", _SCALES)
    n.attribute("mask_filter_value", (-10000.0, -1e9, -100.0, -3.0))


def _padding_mask(n: NodeBuilder, name: str, batch: int, queries: int, keys: int) -> None:
    """Perhaps a mask of any form. Unless results may be open, no query is left without a key."""
    if not n.chance(0.6):
        return
    choices, empty = n.choices, n.open_point(0.2)
    form = choices.pick(("ends", "keys", "keys", "pairs", "ends and starts"))
    if form.startswith("ends"):
        mask = draw_indices(choices, (batch,), 0 if empty else 1, keys)
        if form == "ends" and n.chance(0.2):
            sums = np.arange(batch + 1)
            mask = np.concatenate((mask, sums * queries, sums * keys))
        elif form != "ends" and name == "mask_index":
            starts = draw_indices(choices, (batch,), 0, keys) % np.maximum(mask, 1)
            mask = np.concatenate((mask, starts * (empty or not n.attribute("unidirectional"))))
    else:
        layout = (batch, keys) if form == "keys" else (batch, queries, keys)
        mask = draw_indices(choices, layout, 0, 1)
        mask[..., 0] |= not empty
    n.exactly(name, mask, shapes=False)


def _attention_bias(n: NodeBuilder, batch: int, count: int, queries: int, keys: int) -> None:
    if n.takes("attention_bias") and n.chance(0.4):
        leading = n.choices.pick((batch, 1)), n.choices.pick((count, 1))
        n.tensor("attention_bias", (*leading, queries, keys), tame(n))


def _projected(n: NodeBuilder, batch: int, length: int) -> int:
    """Draw all that follows the projection. Return the width of Q, K and V side by side."""
    count, size = draw_size(n.choices, 1, 4), draw_size(n.choices, 1, 9)
    _options(n, count)
    v_size, past = size, 0
    n.outputs = [True]
    if n.chance(0.35):
        past = draw_size(n.choices, 0, 4)
        n.tensor("past", (2, batch, count, past, size), tame(n))
        n.outputs = [True, True]
    elif n.takes("qkv_hidden_sizes") and n.chance(0.4):
        v_size = draw_size(n.choices, 1, 5)
        n.set(qkv_hidden_sizes=[count * size, count * size, count * v_size])
    n.attribute("rotary_embedding_dim", (0, 0, 32))
    _padding_mask(n, "mask_index", batch, length, past + length)
    if len(n.outputs) == 1 or n.chance(0.2):  # On the CPU, onnxruntime refuses it with a past.
        _attention_bias(n, batch, count, length, past + length)
    return count * (2 * size + v_size)


@contrib_rule("Attention", takes=no_float64)
def attention(n: NodeBuilder) -> None:
    batch, length, hidden = n.tensor(0, values=tame(n), ranks=(3, 3), least=1, elements=96)
    width = _projected(n, batch, length)
    n.tensor("weights", (hidden, width), UNIT)
    if n.chance(0.9):
        static_tensor(n, "bias", (width,), UNIT)


@contrib_rule("QAttention")
def q_attention(n: NodeBuilder) -> None:
    batch, length, hidden = n.tensor(0, ranks=(3, 3), least=1, elements=96)
    width = _projected(n, batch, length)
    n.tensor("weight", (hidden, width))
    static_tensor(n, "bias", (width,), UNIT)
    for name, layout in (("input", ()), ("weight", (width,) if n.chance(0.3) else ())):
        n.tensor(f"{name}_scale", layout, WEIGHT_SCALE)
        n.maybe(f"{name}_zero_point", layout)


def _packed(n: NodeBuilder) -> tuple[int, int, int, int]:
    """Q, K and V in one operand, or K and V. Return the batch, heads, queries and keys."""
    batch, count, queries, keys, size = (draw_size(n.choices, 1, most) for most in (2, 3, 5, 5, 8))
    if n.chance(0.5):
        n.tensor("query", (batch, queries, count, 3, size), tame(n))
        return batch, count, queries, queries
    n.tensor("query", (batch, queries, count * size), tame(n))
    n.tensor("key", (batch, keys, count, 2, size), tame(n))
    return batch, count, queries, keys


def _shared_buffer(n: NodeBuilder, batch: int, past: int, keys: int) -> int:
    """Say how much of a cache of fixed length is in use, and return that length."""
    room = past + keys + n.choices.integer(0, 2)
    n.exactly("past_sequence_length", [past], shapes=False)
    if keys == 1 and n.chance(0.6):
        beams = n.choices.pick(divisors(batch)[::-1])
        sources = draw_indices(n.choices, (batch // beams, beams, room), 0, beams - 1)
        n.exactly("cache_indirection", sources, shapes=False)
    return room


@contrib_rule("MultiHeadAttention", takes=no_float64, weight=2)
def multi_head_attention(n: NodeBuilder) -> None:
    choices, past = n.choices, 0
    n.outputs = [True]
    if n.chance(0.06):  # seldom, since only onnxruntime's GPU kernels take these forms
        batch, count, queries, keys = _packed(n)
    else:
        batch, count, queries, size = heads(n, tame(n), packed=True)
        keys = draw_size(choices, 1, 9) if n.chance(0.4) else queries
        v_size = draw_size(choices, 1, 5) if n.chance(0.3) else size
        by_head = v_size == size and n.chance(0.25)
        for name, width in (("key", size), ("value", v_size)):
            layout = (batch, count, keys, width) if by_head else (batch, keys, count * width)
            n.tensor(name, layout, tame(n))
        n.maybe("bias", (count * (2 * size + v_size),), UNIT)
        if cached := not by_head and v_size == size and n.chance(0.5):
            room = past = draw_size(choices, 0, 4)
            if keys == queries and n.chance(0.4):
                room = _shared_buffer(n, batch, past, keys)
            n.tensor("past_key", (batch, count, room, size), tame(n))
            n.tensor("past_value", (batch, count, room, size), tame(n))
        if (cached and (8 in n.inputs or not n.chance(0.1))) or (not by_head and n.chance(0.3)):
            n.outputs = [True] * (4 if n.chance(0.3) else 3)
    _options(n, count)
    hides = n.undefined or (queries in (1, keys) and len(n.outputs) < 4)
    n.attribute("unidirectional", (0, 1) if hides else (0,))
    _padding_mask(n, "key_padding_mask", batch, queries, past + keys)
    _attention_bias(n, batch, count, queries, past + keys)


def _caches(n: NodeBuilder, positions: int, pairs: int) -> None:
    n.tensor("cos_cache", (positions, pairs), UNIT)
    n.tensor("sin_cache", (positions, pairs), UNIT)


@contrib_rule("RotaryEmbedding", takes=no_float64)
def rotary_embedding(n: NodeBuilder) -> None:
    choices = n.choices
    batch, count, length, size = even_heads(n)
    turned = n.attribute("rotary_embedding_dim", range(0, size + 1, 2))
    n.set(num_heads=count if turned or n.chance(0.5) else None)
    spare = choices.integer(0, 3)
    _caches(n, length + spare, (size if n.open_point(0.1) else turned or size) // 2)
    n.attribute("is_packed_batching", (0, 1))
    n.attribute("scale", (1.0, 0.5))
    layout, last = ((batch, length), length + spare - 1) if n.chance(0.6) else ((1,), spare)
    n.exactly("position_ids", draw_indices(choices, layout, 0, last), shapes=False)


@contrib_rule("MRotaryEmbedding", weight=0.5)
def m_rotary_embedding(n: NodeBuilder) -> None:
    batch, count, length, size = even_heads(n)
    pairs = (n.attribute("rotary_embedding_dim", range(0, size + 1, 2)) or size) // 2
    n.set(num_heads=count, mrope_section=partition(n.choices, pairs, 3))
    _caches(n, length + 3, pairs)
    ids = draw_indices(n.choices, (3, batch, length), 0, length + 2)
    n.exactly("position_ids", ids, shapes=False)
    n.attribute("is_packed_batching", (0, 1))
    n.attribute("scale", (1.0, 0.5))


def _cache_type(n: NodeBuilder, groups: int, size: int) -> int:
    """Perhaps quantise the cache. Return how many elements a head then has in it."""
    kind = n.choices.pick(("PER_TENSOR", "PER_CHANNEL")) if n.chance(0.25) else None
    bits = n.choices.pick((8, 4)) if kind else None
    n.set(k_quant_type=kind, v_quant_type=kind, kv_cache_bit_width=bits)
    n.type_of("past_key", lambda dtype: dtype == {8: np.int8, 4: np.uint8, None: n.dtype}[bits])
    for name in ("k_scale", "v_scale") if kind else ():
        layout = (1,) if kind == "PER_TENSOR" else (1, groups, 1, size)
        n.tensor(name, layout, Values(2**-6, 2**-5) if bits == 8 else Values(0.25, 0.5))
    return size // 2 if bits == 4 else size


def _cache_lengths(n: NodeBuilder, batch: int, queries: int, rows: Dims, shared: bool) -> int:
    """A first prompt, or a step after a cache with `rows` heads and size. Return the total."""
    choices = n.choices
    # Only a single sequence may go on with several tokens at once.
    past = draw_size(choices, 1, 6) if 1 in (batch, queries) and n.chance(0.7) else 0
    total = past + queries
    lengths = np.full(batch, total)
    if batch > 1 and n.open_point(0.5):  # What lies past a shorter sequence has no meaning.
        lengths[1:] = draw_indices(choices, (batch - 1,), 1, total)
    n.exactly("seqlens_k", lengths - 1, shapes=False)
    n.exactly("total_sequence_length", [total] if n.chance(0.5) else total)
    window, quantized = n.attribute("local_window_size"), is_integer(n.type_of("past_key"))
    room = total + choices.integer(0, 2 * n.undefined) if shared or n.chance(0.4) else past
    # onnxruntime moves a windowed cache's rows in whole steps, and 16 bytes at a time.
    moves = lengths.min() >= queries and not (quantized and rows[1] % 16)
    if window > 0 and moves and not shared and n.chance(0.5):
        room = window + (choices.integer(0, 3) if n.undefined else 0)
        if n.undefined or total >= room:  # Rows that are not yet in use are open.
            n.set(sliding_window_cache=1)
        else:
            room = total
    elif n.attribute("causal") and not shared and n.chance(0.2):
        room, counts = total, np.minimum(lengths, queries)
        if n.open_point(0.7):  # So is what padding gives.
            room, counts = (
                total + queries,
                draw_indices(choices, (batch,), 0, queries) % (counts + 1),
            )
        n.exactly("query_seqlens", counts, shapes=False)
    if room or quantized or n.chance(0.4):
        for name in ("past_key", "past_value"):
            n.tensor(name, (batch, rows[0], room, rows[1]), ANY if quantized else tame(n))
    return total


@contrib_rule("GroupQueryAttention", takes=no_float64, weight=2)
def group_query_attention(n: NodeBuilder) -> None:
    choices, rotary = n.choices, n.attribute("do_rotary", (0, 1))
    batch, count = draw_size(choices, 1, 3), draw_size(choices, 1, 4)
    queries = draw_size(choices, 1, 5) if n.chance(0.7) else 1
    groups = choices.pick(divisors(count)[::-1])
    size = (16 if rotary else 8) * choices.pick((1, 1, 2))
    values = Values(-2, 2) if n.chance(0.7) else tame(n)
    shared = False  # whether another layer has filled the cache
    if n.chance(0.3):
        n.tensor("query", (batch, queries, (count + 2 * groups) * size), values)
    else:
        shared = n.chance(0.1)
        n.tensor("query", (batch, queries, count * size), values)
        for name in ("key", "value"):
            n.tensor(name, (batch, 0 if shared else queries, groups * size), values)
    n.attribute("local_window_size", (-1, -1, 1, 2, 3) if n.attribute("causal") else (-1,))
    total = _cache_lengths(n, batch, queries, (groups, _cache_type(n, groups, size)), shared)
    if rotary:
        positions = total + choices.integer(0, 3)
        _caches(n, positions, choices.pick((size // 2, 8)))
        if n.chance(0.4):
            last = positions - (queries if total == queries else 1)
            ids = draw_indices(choices, (batch, queries), 0, last)
            n.exactly("position_ids", ids, shapes=False)
    _attention_bias(n, batch, count, queries, total)
    if n.chance(0.25):
        n.tensor("head_sink", (count,), tame(n))
    _options(n, count)
    n.set(kv_num_heads=groups)
    n.attribute("smooth_softmax", (-1, 0, 0, 1))
    shows = n.attribute("qk_output", (0, 0, 0, 0, 1, 2) if n.undefined else (0, 0, 0, 2))
    n.outputs = [True] * (4 if shows else 3)
