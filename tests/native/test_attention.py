"""Attention, rotary embeddings and recurrent layers in C."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.native.harness import FLOATS, assert_exact, assert_rounded, seeded, tensors

TYPES = st.sampled_from(FLOATS)
SLACK = 1e-11  # Scores of some hundreds magnify their own rounding.


@seeded
@given(st.data(), TYPES, st.sampled_from([1, 2, 7, 200]), st.sampled_from([1, 17, 350]))
def test_attention(data, dtype, queries, keys):
    batch, groups, share = (data.draw(st.integers(1, 2)) for _ in range(3))
    kind = data.draw(st.sampled_from(["plain", "plain", "plain", "mixed"]))
    q = data.draw(tensors((batch, groups * share, queries, 16), dtype, ["plain"]))
    k = data.draw(tensors((batch, groups, keys, 16), dtype, ["plain"]))
    v = data.draw(tensors((batch, groups, keys, 19), dtype, [kind]))
    shape = data.draw(st.sampled_from([(queries, keys), (batch, 1, 1, keys), (*q.shape[:3], keys)]))
    mask = data.draw(st.none() | tensors(shape, np.bool_) | tensors(shape, dtype, ["plain"]))
    if mask is not None and mask.dtype == dtype:
        mask = np.where(mask < -3, dtype.type(-np.inf), mask)
    choices = [
        {},
        {"is_causal": 1},
        {"softcap": 5.0, "scale": -0.5},
        {"is_causal": 1, "scale": 2.0},
    ]
    slack = SLACK * np.nan_to_num(np.abs(v.astype("f8")), posinf=0).max()
    options = data.draw(st.sampled_from(choices)) | {"may_decline": kind == "mixed"}
    assert_rounded("Attention", q, k, v, mask, slack=slack, **options)


@pytest.mark.parametrize("operand", range(3))
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e308])
def test_attention_with_an_extreme_element(operand, value):
    operands = np.random.default_rng(0).normal(size=(3, 1, 2, 12, 16))
    operands[operand, 0, 1, 5, 3] = value
    slack = SLACK * (1e308 if operand == 2 and value == 1e308 else 1)
    assert_rounded("Attention", *operands, is_causal=1, slack=slack, may_decline=True)


@pytest.mark.parametrize("outputs", [3, 4])
def test_attention_with_a_cache_and_its_scores(outputs):
    rng = np.random.default_rng(0)
    new, past = (rng.normal(size=s).astype("f4") for s in ((3, 2, 5, 32), (2, 2, 2, 9, 16)))
    options = {"q_num_heads": 2, "kv_num_heads": 2, "is_causal": 1, "qk_matmul_output_mode": 3}
    assert_rounded("Attention", *new, None, *past, outputs=outputs, slack=SLACK, **options)


@seeded
@given(
    st.data(), TYPES, st.sampled_from([1, 4, 17, 32]), st.integers(0, 1), st.sampled_from([0, 6])
)
def test_rotary_embedding(data, dtype, pairs, interleaved, rest):
    size = 2 * pairs + rest
    x = data.draw(tensors(data.draw(st.sampled_from([(2, 3, 5, size), (2, 5, 3 * size)])), dtype))
    ids = data.draw(st.sampled_from([None, np.arange(10).reshape(2, 5) % 7, np.arange(5)[None]]))
    table = (2, 5, pairs) if ids is None else (7, pairs)
    cos, sin = (data.draw(tensors(table, dtype)) for _ in range(2))
    options = {"interleaved": interleaved, "rotary_embedding_dim": 2 * pairs, "num_heads": 3}
    if dtype != np.float64:  # Only onnxruntime's form takes it.
        assert_exact("RotaryEmbedding", x, cos, sin, ids, **options)
    if ids is not None:
        contrib = {"domain": "com.microsoft", "opset": 1}
        assert_exact("RotaryEmbedding", x, ids, cos, sin, **options, **contrib)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("do_rotary", "queries"), [(0, 1), (1, 1), (0, 5), (1, 5)])
def test_group_query_attention(dtype, do_rotary, queries):
    def normal(*shape):
        return rng.normal(size=shape).astype(dtype)

    rng = np.random.default_rng(0)
    new = normal(1, queries, 64), normal(1, queries, 32), normal(1, queries, 32)
    past, caches = (normal(1, 2, 20, 16), normal(1, 2, 20, 16)), (normal(30, 8), normal(30, 8))
    lengths = np.int32([19 + queries]), np.int32(20 + queries)
    rest = None, normal(1, 1, queries, 20 + queries), normal(4)
    options = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": do_rotary, "outputs": 3}
    operands = *new, *past, *lengths, *caches, *rest
    options |= {"domain": "com.microsoft", "opset": 1}
    assert_rounded("GroupQueryAttention", *operands, slack=SLACK, **options)


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
@settings(seeded, max_examples=12)
@given(st.data(), TYPES, st.sampled_from([1, 3, 120]), st.sampled_from([1, 9, 70]))
def test_recurrent_layer(op, gates, data, dtype, batch, size):
    x = data.draw(tensors((3, batch, 4), dtype, ["plain", "mixed"]))
    shapes = (2, gates * size, 4), (2, gates * size, size), (2, 2 * gates * size)
    weights = [(data.draw(tensors(shape, dtype, ["plain"])) / 32).astype(dtype) for shape in shapes]
    lengths = data.draw(st.sampled_from([None, np.resize(np.int32([3, 0, 2]), batch)]))
    options = {"direction": "bidirectional", "hidden_size": size, "outputs": max(gates - 1, 2)}
    if op == "GRU":
        options["linear_before_reset"] = data.draw(st.integers(0, 1))
    assert_rounded(op, x, *weights, lengths, slack=1e-14, **options)
