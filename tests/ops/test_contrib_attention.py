"""The attention operators of `com.microsoft`, against onnxruntime."""

from itertools import product

import numpy as np
import pytest

import refonnx
from tests.ops.contrib_support import MICROSOFT, agree, codes, floats, reseed, run, scales  # noqa: F401
from tests.support import assert_same, node_model, run_onnxruntime, type_of


def masks(queries, keys):
    """Every form, for a batch of two. Each query keeps its first key."""
    raw = np.int32(floats(2, queries, keys) > 0)
    raw[..., 0] = 1
    return [None, np.int32([keys, min(keys, 2)]), raw[:, 0], raw]


@pytest.mark.parametrize(("past", "causal"), list(product((0, 2), (0, 1))))
def test_attention(past, causal):
    operands = floats(2, 3, 6), floats(6, 24) / 2, floats(24)
    cache = floats(2, 2, 2, past, 4) if past else None
    given = {"num_heads": 2, "unidirectional": causal, "outputs": 2 if past else 1}
    for mask in masks(3, past + 3):
        agree("Attention", *operands, mask, cache, **given)
        agree("Attention", *operands, mask, cache, scale=0.3, mask_filter_value=-2.0, **given)


def test_attention_with_left_padding_a_bias_and_wider_values():
    operands = floats(2, 3, 6), floats(6, 28) / 2, floats(28), np.int32([3, 2, 1, 0]), None
    for shape in ((2, 2), (1, 2), (2, 1), (1, 1)):
        bias = floats(*shape, 3, 3)
        agree("Attention", *operands, bias, num_heads=2, qkv_hidden_sizes=[8, 8, 12])


@pytest.mark.parametrize(("dtype", "columns"), list(product((np.uint8, np.int8), [(), (24,)])))
def test_q_attention(dtype, columns):
    operands = codes(np.uint8, 2, 3, 6), codes(dtype, 6, 24), floats(24)
    operands += scales() / 4, scales(*columns)
    zeros = codes(np.uint8), codes(dtype, *columns)
    for mask in masks(3, 3):
        agree("QAttention", *operands, mask, *zeros, num_heads=2)
    past = floats(2, 2, 2, 2, 4)
    agree("QAttention", *operands, None, *zeros, past, num_heads=2, unidirectional=1, outputs=2)


@pytest.mark.parametrize(("past", "causal", "queries"), list(product((0, 2), (0, 1), (1, 3))))
def test_multi_head_attention(past, causal, queries):
    new = queries if past or causal else 4
    operands = floats(2, queries, 8), *floats(2, 2, new, 8)
    cache = floats(2, 2, 2, past, 4) if past else ()
    given = {"num_heads": 2, "unidirectional": causal, "outputs": 3}
    for mask in masks(queries, past + new):
        agree("MultiHeadAttention", *operands, None, mask, None, *cache, **given)
        extras = floats(24), mask, floats(1, 2, queries, past + new)
        agree("MultiHeadAttention", *operands, *extras, *cache, scale=0.7, **given)


def test_multi_head_attention_layouts():
    q, k, v = floats(3, 2, 3, 8)
    agree("MultiHeadAttention", q, k, floats(2, 3, 12), floats(28), num_heads=2)
    agree("MultiHeadAttention", q, *floats(2, 2, 2, 5, 4), floats(24), num_heads=2)
    # onnxruntime has no packed forms on a CPU, so it is given the same operands apart.
    bias, packed = floats(24), np.stack([x.reshape(2, 3, 2, 4) for x in (q, k, v)], axis=3)
    apart = node_model("MultiHeadAttention", q, k, v, bias, num_heads=2, **MICROSOFT)
    (expected,) = run_onnxruntime(*apart)
    for operands in ((packed, None), (q, packed[:, :, :, 1:])):
        actual = run("MultiHeadAttention", *operands, None, bias, num_heads=2)
        assert_same(actual, expected, atol=1e-5)


def test_multi_head_attention_gives_its_masked_scores():
    operands = *floats(3, 2, 3, 8), None, masks(3, 3)[2]
    model, feeds = node_model("MultiHeadAttention", *operands, num_heads=2, outputs=4, **MICROSOFT)
    model.graph.output[3].type.CopyFrom(type_of(floats(2, 2, 3, 3)))
    assert_same(refonnx.run(model, feeds), run_onnxruntime(model, feeds), rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [np.int64([2]), np.int64([[0, 5, 1], [3, 3, 2]])])
def test_rotary_embedding(interleaved, positions):
    for shape in ((2, 3, 16), (2, 2, 3, 8)):
        x, given = floats(*shape), {"interleaved": interleaved}
        agree("RotaryEmbedding", x, positions, *floats(2, 6, 4), **given)
        given |= {"num_heads": 2, "rotary_embedding_dim": 4}
        agree("RotaryEmbedding", x, positions, *floats(2, 6, 2), **given)


HEADS = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
# The queries, the rows of the past cache, and each sequence's length afterwards.
STEPS = {
    "prompt": (4, None, [4, 4]),
    "prompt into a buffer": (4, 7, [4, 4]),
    "padded prompt": (4, None, [4, 2]),
    "token": (1, 4, [5, 5]),
    "ragged token into a buffer": (1, 8, [5, 3]),
    "later prompt": (3, 2, [5]),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    "features",
    [
        "",
        "packed",
        "rotary",
        "packed rotary interleaved",
        "rotary partial positions",
        "window",
        "softcap bias scale",
        "smooth",
        "sink window softcap",
        "bidirectional",
    ],
)
def test_group_query_attention(step, features):
    (queries, rows, lengths), on = STEPS[step], features.split()
    batch, total = len(lengths), max(lengths)
    qkv = [floats(batch, queries, width) for width in (128, 64, 64)]
    operands = [
        *([np.concatenate(qkv, axis=2), None, None] if "packed" in on else qkv),
        *(floats(2, batch, 2, rows, 32) if rows else [None, None]),
        np.int32(lengths) - 1,
        np.int32(total),
        *(floats(2, 12, 8 if "partial" in on else 16) / 2 if "rotary" in on else [None, None]),
        np.arange(batch * queries).reshape(batch, queries) + 2 if "positions" in on else None,
        floats(batch, 1, queries, total) if "bias" in on else None,
        floats(4) if "sink" in on else None,
    ]
    attributes = {
        "rotary": {"do_rotary": 1},
        "interleaved": {"rotary_interleaved": 1},
        "window": {"local_window_size": 2},
        "softcap": {"softcap": 1.5},
        "scale": {"scale": 0.4},
        "smooth": {"smooth_softmax": 1},
        "bidirectional": {"causal": 0},
    }
    given = {name: value for feature in on for name, value in attributes.get(feature, {}).items()}
    model, feeds = node_model("GroupQueryAttention", *operands, **given, **HEADS, **MICROSOFT)
    ours, theirs = refonnx.run(model, feeds), run_onnxruntime(model, feeds)
    assert [x.shape for x in ours] == [x.shape for x in theirs]
    for got, want in zip(ours, theirs, strict=True):
        for item, length in enumerate(lengths):  # The rows past a sequence's end are unspecified.
            assert_same(got[item, ..., :length, :], want[item, ..., :length, :], atol=2e-5)


X, W = np.ones((1, 2, 4), np.float32), np.ones((4, 12), np.float32)
PROMPT = [X, X, X, None, None, np.int32([1]), np.int32(2)]


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "cause"),
    [
        ("Attention", [X, W], {"do_rotary": 1}, "do_rotary"),
        ("Attention", [X, W], {"past_present_share_buffer": 1}, "share_buffer"),
        ("Attention", [X, W, None, np.ones((1, 1, 2, 2), np.int32)], {}, "rank 4"),
        ("GroupQueryAttention", [*PROMPT, *[None] * 7, X], {"kv_num_heads": 1}, "q_norm_weight"),
    ],
)
def test_what_is_not_implemented_is_refused(op, operands, attributes, cause):
    with pytest.raises(refonnx.UnsupportedError, match=cause):
        run(op, *operands, num_heads=1, **attributes)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "cause"),
    [
        ("Attention", [X, W[:, :11]], {}, "do not split"),
        ("Attention", [X, W, None, np.int32([3])], {}, "mask position"),
        ("GroupQueryAttention", PROMPT, {"kv_num_heads": 1, "do_rotary": 1}, "needs cos_cache"),
        (
            "GroupQueryAttention",
            [*PROMPT[:5], np.int32([4]), np.int32(5)],
            {"kv_num_heads": 1},
            "past is shorter",
        ),
        ("RotaryEmbedding", [X, np.int64([3]), W[:, :2], W[:, :2]], {}, "out of range"),
    ],
)
def test_bad_nodes_are_refused(op, operands, attributes, cause):
    with pytest.raises(refonnx.ExecutionError, match=cause):
        run(op, *operands, num_heads=1, **attributes)
