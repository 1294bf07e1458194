import itertools

import numpy as np
import onnx.defs
import pytest
from onnx.reference import ReferenceEvaluator

import refonnx
from refonnx import ExecutionError
from tests.support import assert_agrees_with_onnxruntime, assert_same, node_model, parse, run_node

needs_opset_29 = pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="an older onnx")


def draw(*shape, dtype=np.float32):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(dtype)


def agrees_with_reference(op, *inputs, **keywords):
    model, feeds = node_model(op, *inputs, **keywords)
    assert_same(refonnx.run(model, feeds), ReferenceEvaluator(model).run(None, feeds), 1e-5, 1e-6)


Q, K, V = draw(2, 4, 3, 6), draw(2, 2, 5, 6), draw(2, 2, 5, 7)


@pytest.mark.parametrize("mask", [None, draw(3, 7), draw(2, 1, 3, 7) > -0.8])
def test_attention_against_the_peer(mask):
    past = draw(2, 2, 2, 6), draw(2, 2, 2, 7)
    for causal, cap, scale in itertools.product([0, 1], [0.0, 0.7], [{}, {"scale": 1.5}]):
        attributes = {"is_causal": causal, "softcap": cap, **scale}
        assert_agrees_with_onnxruntime(
            "Attention", Q, K, V, mask, *past, opset=23, outputs=3, **attributes
        )


@needs_opset_29
@pytest.mark.parametrize("causal", [0, 1])
def test_windows_average_the_keys_that_the_text_names(causal):
    v, lengths = np.tile(np.eye(5, dtype=np.float32), (2, 2, 1, 1)), np.int64([2, 5])
    for left, right in itertools.product([-1, 0, 2, 2**63 - 1], repeat=2):
        expected = np.zeros((2, 4, 3, 5))
        for item, query in np.ndindex(2, 3):
            p = int(lengths[item]) - 3 + query
            seen = [
                j
                for j in range(lengths[item])
                if (left < 0 or j >= p - left) and (right < 0 or j <= p + right)
                if j <= p or not causal
            ]
            expected[item, :, query, seen] = 1 / max(len(seen), 1)
        attributes = {"is_causal": causal, "left_window_size": left, "right_window_size": right}
        y = run_node("Attention", Q * 0, K, v, None, None, None, lengths, opset=25, **attributes)
        assert_same(y, expected.astype(np.float32))


@pytest.mark.parametrize("additive", [False, True])
def test_hidden_keys_take_no_part(additive):
    mask = np.array([[1, 0, 0], [0, 0, 0], [1, 1, 0]], bool)
    mask = np.float32(np.where(mask, 0, -np.inf)) if additive else mask
    k, v = np.float32([[[[1], [1], [np.nan]]]]), np.float32([[[[3], [np.inf], [np.nan]]]])
    y = run_node("Attention", np.ones((1, 1, 3, 1), np.float32), k, v, mask, opset=23)
    assert_same(y.ravel(), np.float32([3, 0, np.inf]))


def test_scores_that_only_overflow_before_scaling():
    x = np.full((1, 1, 1, 1), 2.0**520)
    y, *_, scores = run_node("Attention", x, x, x, opset=23, outputs=4, scale=2.0**-100)
    assert_same([y, scores], [x, np.full(x.shape, 2.0**940)])


def test_no_keys_and_no_queries():
    y = run_node("Attention", Q, K[:, :, :0], V[:, :, :0], opset=23, is_causal=1)
    assert_same(y, np.zeros((2, 4, 3, 7), np.float32))
    assert run_node("Attention", Q[:, :, :0], K, V, opset=23).shape == (2, 4, 0, 7)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ((Q[:, :3], K, V), "not a multiple"),
        ((Q, K[:1], V[:1]), "K must have shape"),
        ((Q, K, V[:, :, :4]), "V must have shape"),
        ((Q[0], K[0], V[0]), "number of heads"),
        ((Q, K, V, draw(2, 5)), "cannot broadcast"),
        ((Q, K, V, None, K), "go together"),
        ((Q, K, V, None, None, None, np.int64([6, 1])), "must lie between"),
        ((Q, K, V, None, K, V, np.int64([1, 1])), "cannot be used with"),
    ],
)
def test_attention_refusals(inputs, cause):
    with pytest.raises(ExecutionError, match=cause):
        run_node("Attention", *inputs, opset=24)


@needs_opset_29
def test_flex_modifiers_run_wide_and_see_the_outer_scope():
    # In float32, adding 2^24 to the scores would wipe them out.
    model = parse(
        """g (float[2,4,3,6] q, float[2,2,5,6] k, float[2,2,5,7] v, float shift) => (float y) {
          y = ai.onnx.preview.FlexAttention(q, k, v) <
            score_mod = s (float[] a) => (float[] b) { b = Add(a, shift) },
            prob_mod = p (float[] c) => (float[] d) <float two = {2}> { d = Mul(c, two) }>
        }""",
        23,
        '"ai.onnx.preview" : 1',
    )
    model.graph.output[0].ClearField("type")
    (y,) = refonnx.run(model, {"q": Q, "k": K, "v": V, "shift": np.array(2**24, np.float32)})
    peer, feeds = node_model("Attention", Q, K, V, opset=23)
    assert_same(y, 2 * ReferenceEvaluator(peer).run(None, feeds)[0], 1e-5, 1e-6)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("width", [0, 4])
def test_rotary_embedding_against_the_peer(interleaved, width):
    pairs, ids = (width or 6) // 2, np.int64([[0, 4, 2], [1, 1, 3]])
    cos, sin = draw(5, pairs), draw(6, pairs)[1:]
    attributes = {"interleaved": interleaved, "rotary_embedding_dim": width, "num_heads": 4}
    for x, angles in itertools.product(
        [Q, draw(2, 3, 24)], [(cos, sin, ids), (cos[ids], sin[ids])]
    ):
        assert_agrees_with_onnxruntime("RotaryEmbedding", x, *angles, opset=23, **attributes)


@pytest.mark.parametrize("position", [-1, 5])
def test_rotary_positions_do_not_wrap(position):
    with pytest.raises(ExecutionError, match="out of range"):
        run_node("RotaryEmbedding", Q, draw(5, 3), draw(5, 3), np.full((2, 3), position), opset=23)


@needs_opset_29
@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
@pytest.mark.parametrize(("queries", "values"), [(2, 0), (4, 0), (2, 6)])
def test_linear_attention_against_the_reference(rule, queries, values):
    heads = values or 2
    qkv = draw(2, 4, queries * 3), draw(2, 4, 6) / 2, draw(2, 4, heads * 5)
    attributes = {"q_num_heads": queries, "kv_num_heads": 2, "v_num_heads": values}
    for past, decays, rates in [(None, heads, 1), (draw(2, heads, 3, 5), heads * 3, heads)]:
        decay = draw(2, 4, decays) - 1 if "gated" in rule else None
        beta = draw(2, 4, rates) if "delta" in rule else None
        inputs = *qkv, past, decay, beta
        agrees_with_reference(
            "LinearAttention", *inputs, opset=29, outputs=3, update_rule=rule, **attributes
        )


@needs_opset_29
def test_linear_attention_state_types():
    x, past = np.ones((1, 2, 1), np.float16), np.full((1, 1, 1, 1), 4096, np.float32)
    keywords = {"opset": 27, "outputs": 2, "q_num_heads": 1, "kv_num_heads": 1}
    for given, state in [(None, np.float16(2)), (past, np.float32(4098))]:
        _, present = run_node("LinearAttention", x, x, x, given, update_rule="linear", **keywords)
        assert_same(present, np.full(past.shape, state))
    with pytest.raises(ExecutionError, match="needs decay"):
        run_node("LinearAttention", x, x, x, **keywords)


@needs_opset_29
@pytest.mark.parametrize(("taps", "dilation"), [(1, 1), (3, 1), (3, 4)])
def test_causal_conv_in_chunks_is_one_padded_conv(taps, dilation):
    x, w, b = draw(2, 3, 7), draw(3, 1, taps), draw(3)
    conv = {"group": 3, "dilations": [dilation], "pads": [(taps - 1) * dilation, 0]}
    model, feeds = node_model("Conv", x, w, b, **conv)
    (z,) = ReferenceEvaluator(model).run(None, feeds)
    state, chunks = None, []
    for chunk in np.split(x, [1, 1, 3], axis=2):
        keywords = {"opset": 29, "outputs": 2, "dilation": dilation, "activation": "silu"}
        y, state = run_node("CausalConvWithState", chunk, w, b, state, **keywords)
        chunks.append(y)
    assert_same(np.concatenate(chunks, axis=2), z / (1 + np.exp(-z)), 1e-5, 1e-6)
