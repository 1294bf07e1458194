"""onnxruntime's own operators: what its documents leave open, and no false finding."""

from functools import partial

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

import refonnx
from benchmarks.contrib import measure
from tests.support import node_model, run_onnxruntime

X = np.ones((2, 2, 8), np.float32)


@pytest.mark.parametrize("count", [200, pytest.param(2000, marks=pytest.mark.slow)])
def test_every_fault_in_generated_cases_is_a_known_defect(count):
    verdicts, _, unexplained = measure(range(count), max_nodes=3)
    assert not unexplained
    assert verdicts["match"] > 0.75 * count


def is_open(name, inputs, output, index, **attributes):
    """Whether a backend that is right in all else may hold anything in one element."""
    case = node_model(name, *inputs, domain="com.microsoft", opset=1, **attributes)
    actual = [y.copy() for y in refonnx.run(*case)]
    actual[output][index] = 77
    return refonnx.compare(*case, actual).verdict != "mismatch"


def test_only_what_lies_past_a_sequence_is_open():
    inputs = X, X, X, None, None, np.int32([1, 0]), np.int32(2)
    opened = partial(is_open, "GroupQueryAttention", inputs, outputs=3, num_heads=1, kv_num_heads=1)
    for item, row in np.ndindex(2, 2):
        found = [opened(0, (item, row)), opened(1, (item, 0, row)), opened(2, (item, 0, row))]
        assert found == [item == row == 1] * 3


def test_only_the_scores_of_later_keys_are_open():
    opened = partial(is_open, "MultiHeadAttention", (X, X, X), 3, outputs=4, num_heads=1)
    for query, key in np.ndindex(2, 2):
        assert opened((0, 0, query, key), unidirectional=1) == (key > query)
    assert not opened((0, 0, 0, 1))


@pytest.mark.parametrize(
    ("bias", "opens"), [(np.nan, True), (3e38, True), (-3e38, False), (-np.inf, False)]
)
def test_a_bias_that_hides_a_key_leaves_attention_checked(bias, opens):
    inputs = X, X, X, None, None, np.float32([[[[0, bias], [0, 0]]]])
    assert is_open("MultiHeadAttention", inputs, 0, (0, 0), num_heads=1, unidirectional=1) == opens


def test_only_a_query_that_sees_no_key_is_open():
    inputs = X, X, X, None, None, np.float32([[[[-np.inf, -np.inf], [0, -np.inf]]]])
    opened = partial(is_open, "MultiHeadAttention", inputs, 0, num_heads=1)
    assert [opened((0, 0)), opened((0, 1))] == [True, False]


@pytest.mark.parametrize("fill", [-1e9, -3e38, -10000.0])
def test_padding_beyond_float16_opens_only_a_query_that_sees_nothing_else(fill):
    x = X.astype(np.float16)
    inputs = x, x, x, None, np.int32([[0, 0], [1, 0]])
    opened = partial(is_open, "MultiHeadAttention", inputs, 0, num_heads=1, mask_filter_value=fill)
    assert [opened((0, 0)), opened((1, 0))] == [fill < -65504, False]


def test_a_backend_may_lose_the_scores_of_padded_keys_in_a_large_fill():
    q, k, v = np.float16([[[2]]]), np.float16([[[1], [-1]]]), np.float16([[[-7], [4]]])
    attributes = {"num_heads": 1, "mask_filter_value": -1e9, "domain": "com.microsoft", "opset": 1}
    case = node_model("MultiHeadAttention", q, k, v, None, np.int32([[0, 0]]), **attributes)
    assert refonnx.compare(*case, [np.float16([[[-1.5]]])]).verdict == "inconclusive"


@pytest.mark.parametrize("row", [0, 3])
def test_a_huge_key_opens_attention_only_if_it_is_in_use(row):
    x, cache = X[:1, :1], np.ones((1, 1, 4, 8), np.float32)
    cache[0, 0, row] = 3e38
    inputs = x, x, x, cache, cache, np.int32([1]), np.int32(2)
    opened = is_open("GroupQueryAttention", inputs, 0, 0, outputs=3, num_heads=1, kv_num_heads=1)
    assert opened == (row == 0)


def test_a_mask_index_is_open_only_where_its_two_definitions_differ():
    ids, table, mask = np.zeros((2, 2), np.int32), X[0], np.int32([[1, 0], [0, 1]])
    inputs = ids, None, table, table, None, table[0], table[0], mask
    opened = partial(is_open, "EmbedLayerNormalization", inputs, 1, outputs=2)
    assert [opened(0), opened(1)] == [False, True]


@pytest.mark.parametrize("length", [1, 2])
def test_a_quantized_lstm_is_open_only_with_a_short_sequence(length):
    w, r = np.ones((1, 8, 4), np.int8), np.ones((1, 1, 4), np.int8)
    coding = np.float32([0.01]), np.int8([0])
    inputs = X, w, r, None, np.int32([2, length]), None, None, None, *coding, *coding
    assert is_open("DynamicQuantizeLSTM", inputs, 0, 0, hidden_size=1) == (length == 1)


@pytest.mark.parametrize("bias", [1e30, 1e3])
def test_a_quantized_lstm_is_open_where_it_overflows(bias):
    w, coding = np.zeros((1, 1, 4), np.int8), (np.float32([1]), np.int8([0]))
    inputs = X[:1, :1, :1], w, w, np.full((1, 8), bias, np.float32), *[None] * 4, *coding, *coding
    attributes = {"hidden_size": 1, "activations": ["Relu"] * 3}
    assert is_open("DynamicQuantizeLSTM", inputs, 0, 0, **attributes) == (bias == 1e30)


@pytest.mark.parametrize(("level", "row"), [(4, 0), (4, 1), (1, 0)])
def test_a_nan_opens_its_row_only_where_a_backend_may_quantize_it(level, row):
    inputs = np.float32([[np.nan], [1]]), np.zeros((1, 1, 8), np.uint8), np.float32([1])
    attributes = {"K": 1, "N": 1, "block_size": 16, "accuracy_level": level}
    assert is_open("MatMulNBits", inputs, 0, row, **attributes) == ((level, row) == (4, 0))


@pytest.mark.parametrize(("bits", "block"), [(8, 32), (8, 0), (4, 32)])
def test_only_experts_in_blocks_of_bytes_always_may_round_their_activations(bits, block):
    rng = np.random.default_rng(0)
    inputs = [np.float32(rng.normal(size=shape)) for shape in ((4, 64), (4, 2))]
    for rows in (128, 64):
        scales = rng.uniform(0.1, 0.2, (2, rows, 2) if block else (2, rows)) / 2**bits
        inputs += rng.integers(0, 256, (2, rows, 8 * bits), np.uint8), np.float32(scales), None
    attributes = {"expert_weight_bits": bits, "activation_type": "swiglu", "swiglu_fusion": 1}
    model, feeds = node_model(
        "QMoE", *inputs, domain="com.microsoft", opset=1, block_size=block or None, **attributes
    )
    for weight in model.graph.input[2:]:
        model.graph.initializer.append(numpy_helper.from_array(feeds.pop(weight.name), weight.name))
    del model.graph.input[2:]
    (y,) = run_onnxruntime(model, feeds)
    assert refonnx.compare(model, feeds, [y]).verdict == "match"
    error = 0.2 if (bits, block) == (8, 32) else 0.003
    assert refonnx.compare(model, feeds, [y * (1 + error)]).verdict == "mismatch"


@pytest.mark.parametrize(
    ("maker", "verdict"), [("Exp", "inconclusive"), ("Identity", "mismatch"), ("Neg", "mismatch")]
)
def test_the_hash_of_a_rounded_value_is_open(maker, verdict):
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]>
        g (float[64] x) => (uint32[64] y) {{ a = {maker}(x) y = com.microsoft.MurmurHash3(a) }}"""
    )
    feeds = {"x": np.linspace(1, 2, 64, dtype=np.float32)}
    (y,) = refonnx.run(model, feeds)
    y[0] ^= 1
    assert refonnx.compare(model, feeds, [y]).verdict == verdict
