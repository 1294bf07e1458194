"""onnxruntime's operators against answers from elsewhere, and in forms that are not generated."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.utils import murmurhash3_32

import refonnx
from tests.ops.contrib_support import agree, codes, floats, reseed, run  # noqa: F401
from tests.support import assert_same

TEXTS = np.array(["", "a", "ab", "abc", "abcd", "naïve 日本", "x" * 1001], object)
TOKENS = {"mark": 0, "mincharnum": 1, "pad_value": "#"}


@pytest.mark.parametrize("keys", [TEXTS, np.int32([0, -1, 2**31 - 1])])
@pytest.mark.parametrize("positive", [0, 1])
def test_murmur_hash_is_scikit_learns(keys, positive):
    expected = [murmurhash3_32(key, seed=7, positive=positive) for key in keys.tolist()]
    assert run("MurmurHash3", keys, seed=7, positive=positive).tolist() == expected


def test_murmur_hash_reads_the_bits_of_the_declared_type():
    x = floats(3)
    wide = run("MurmurHash3", x, options={"precision": "float64"})
    assert_same(wide, run("MurmurHash3", x.view(np.int32)))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_distances_do_not_cancel_far_from_the_origin(metric):
    a = 1e8 + floats(4, 3).astype(np.float64)
    assert_same(run("CDist", a, a, metric=metric), cdist(a, a, metric), rtol=1e-15)


@pytest.mark.parametrize("texts", [[], [""], [[], []], ["", " "]])
@pytest.mark.parametrize("way", [{"tokenexp": "a+"}, {"tokenexp": "."}, {"separators": [" "]}])
def test_tokenizer_of_nothing(texts, way):
    agree("Tokenizer", np.array(texts, object), **TOKENS | way | {"mark": 1})


def test_a_separator_that_matches_nothing_removes_nothing():
    y = run("Tokenizer", np.array(["aï b"], object), **TOKENS, separators=[" *"])
    assert y.tolist() == [["a", "ï", "b"]]


@pytest.mark.parametrize("across", [0, 1])
@pytest.mark.parametrize("variance", [0, 1])
def test_mean_variance_normalization_before_opset_9(across, variance):
    attributes = {"across_channels": across, "normalize_variance": variance}
    agree("MeanVarianceNormalization", floats(2, 3, 4, 2), domain="", opset=7, **attributes)


def test_a_bnb4_product_may_leave_its_weights_untransposed():
    operands = np.arange(24, dtype=np.uint8) * 11, floats(3)
    sizes = {"K": 16, "N": 3, "block_size": 16, "quant_type": 1}
    transposed = run("MatMulBnb4", np.eye(16, dtype=np.float32), *operands, **sizes)
    plain = run("MatMulBnb4", np.eye(3, dtype=np.float32), *operands, transB=0, **sizes)
    assert_same(plain, transposed.T, atol=1e-30)


def test_the_three_layouts_of_swiglu_are_one_formula():
    x, scores, gate, linear, down = floats(5, 4), floats(5, 3), *floats(2, 3, 6, 4), floats(3, 4, 6)
    swiglu = {"activation_type": "swiglu", "k": 2, "swiglu_limit": 1.5, "activation_beta": 1.0}
    woven = np.stack((gate, linear), axis=2).reshape(3, 12, 4)
    agree("MoE", x, scores, woven, None, down, swiglu_fusion=1, **swiglu)
    expected = run("MoE", x, scores, woven, None, down, swiglu_fusion=1, **swiglu)
    joined = np.concatenate((gate, linear), axis=1)
    for y in (
        run("MoE", x, scores, joined, None, down, swiglu_fusion=2, **swiglu),
        run("MoE", x, scores, gate, None, down, None, linear, **swiglu),
    ):
        assert_same(y, expected, rtol=1e-6)


def test_of_experts_that_tie_the_last_is_taken():
    agree("MoE", floats(2, 4), np.ones((2, 3), np.float32), floats(3, 5, 4), None, floats(3, 4, 5))


def test_a_rotary_cache_may_be_half_a_head_wide():
    x, ids, cos, sin = floats(1, 3, 8), np.int64([[2, 0, 1]]), floats(3, 4), floats(3, 4)
    sizes = {"num_heads": 1, "rotary_embedding_dim": 4}
    expected = run("RotaryEmbedding", x, ids, cos[:, :2], sin[:, :2], **sizes)
    assert_same(run("RotaryEmbedding", x, ids, cos, sin, **sizes), expected)


def test_a_past_counts_without_a_present():
    operands = *floats(3, 1, 2, 4), None, None, None, *floats(2, 1, 2, 3, 2)
    agree("MultiHeadAttention", *operands, num_heads=2, outputs=3)
    expected = run("MultiHeadAttention", *operands, num_heads=2, outputs=3)[0]
    assert_same(run("MultiHeadAttention", *operands, num_heads=2), expected)


@pytest.mark.parametrize("keys", [2, 5])
def test_unidirectional_attention_to_another_sequence(keys):
    operands = floats(1, 3, 4), *floats(2, 1, keys, 4)
    agree("MultiHeadAttention", *operands, num_heads=2, unidirectional=1, outputs=3)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "cause"),
    [
        ("Inverse", [np.ones((2, 2), np.float32)], {}, "no inverse"),
        ("Tokenizer", [TEXTS], TOKENS | {"tokenexp": "("}, "not valid RE2"),
        ("Tokenizer", [TEXTS], TOKENS, "must be set"),
        (
            "MoE",
            [floats(1, 2), floats(1, 2), floats(2, 2, 2), None, floats(2, 2, 2)],
            {"k": 3},
            "k is",
        ),
        (
            "Crop",
            [floats(1, 1, 2, 2)],
            {"border": [2, 0, 1, 0], "domain": "", "opset": 7},
            "inside",
        ),
        ("UnfoldTensor", [floats(2)], {"size": 3}, "size fit"),
    ],
)
def test_refusals(op, operands, attributes, cause):
    with pytest.raises(refonnx.ExecutionError, match=cause):
        run(op, *operands, **attributes)


def test_no_rows_of_texts_have_no_tokens():
    agree("Tokenizer", np.empty((0, 2), object), **TOKENS, separators=[" "])


def test_a_negative_softcap_caps_nothing():
    inputs = *(floats(1, 3, 8) for _ in "qkv"), None, None, np.int32([2]), np.int32(3)
    agree("GroupQueryAttention", *inputs, outputs=3, num_heads=1, kv_num_heads=1, softcap=-1.0)


def test_experts_with_a_partial_block_are_refused():
    """Two blocks of 12 are not the blocks of 16 and 8 that onnxruntime reads."""
    layer = codes(np.uint8, 1, 24, 12), floats(1, 24, 2), None
    with pytest.raises(refonnx.ExecutionError, match="whole blocks of 16"):
        run("QMoE", floats(1, 24), floats(1, 1), *layer, *layer, block_size=16)


@pytest.mark.parametrize(
    ("name", "flag", "shapes", "others"),
    [
        ("Attention", "unidirectional", [(1, 2, 2), (2, 6), (6,)], {"num_heads": 1}),
        ("MultiHeadAttention", "unidirectional", [(1, 2, 2)] * 3, {"num_heads": 1}),
        ("MoE", "normalize_routing_weights", [(1, 2), (1, 2), (2, 2, 2), (2, 2), (2, 2, 2)], {}),
    ],
)
def test_a_flag_of_two_is_refused(name, flag, shapes, others):
    """onnxruntime reads it as off, where the standard operators read it as on."""
    with pytest.raises(refonnx.RefOnnxError, match=flag):
        run(name, *(floats(*shape) for shape in shapes), **others, **{flag: 2})
