"""Generated inputs whose sizes must agree, as a decoder's with a KV cache do."""

import onnx
import pytest

from tests.support import parse

DECODER = """g (int64[B,{new}] input_ids, float[B,{total}] attention_mask,
    int64[B,{new}] position_ids, float[B,2,{past},4] past_key_values)
    => (float[B,?] y, int64[B,?] positions)
    <int64[2] axes = {{1, 3}}> {{
    cached = ReduceSum<keepdims = 0>(past_key_values, axes)
    fresh = Cast<to = 1>(input_ids)
    all = Concat<axis = 1>(cached, fresh)
    y = Mul(all, attention_mask)
    positions = Identity(position_ids)
}}"""


def shapes_in(done):
    assert done.code == 0, done.err
    return [x["shape"] for x in done.json["outputs"]]


@pytest.mark.filterwarnings("ignore::refonnx.ModelWarning")
@pytest.mark.parametrize(
    ("total", "new"),
    [
        ("total_sequence_length", 16),
        ('"past + seq"', 16),
        ('"past + 1"', 1),
        ("seq", 16),
        ("?", 16),
    ],
)
def test_the_mask_covers_past_and_new_tokens(command, total, new):
    onnx.save(parse(DECODER.format(new="seq", past="past", total=total)), "m.onnx")
    done = command("run", "m.onnx", "--dim", "past=5", "--json")
    assert shapes_in(done) == [[1, 5 + new], [1, new]]
    assert done.json["outputs"][1]["min"] == 5


def test_a_cache_whose_length_is_a_difference(command):
    onnx.save(parse(DECODER.format(new="seq", past='"total - seq"', total="total")), "m.onnx")
    assert shapes_in(command("run", "m.onnx", "--json")) == [[1, 32], [1, 16]]


def test_a_decoder_with_no_names_for_its_sizes_shares_its_batch(command):
    onnx.save(parse(DECODER.format(new="?", past="?", total="?").replace("B,", "?,")), "m.onnx")
    done = command("run", "m.onnx", "--shape", "input_ids=2,3", "--json")
    assert shapes_in(done) == [[2, 19], [2, 3]]


def test_a_dimension_that_is_an_expression(command):
    graph = 'g (float[N] a, float["2*N + 1"] b) => (float[?] y) { y = Concat<axis = 0>(a, b) }'
    onnx.save(parse(graph), "m.onnx")
    assert shapes_in(command("run", "m.onnx", "--dim", "N=3", "--json")) == [[10]]
    assert shapes_in(command("run", "m.onnx", "--shape", "b=9", "--json")) == [[13]]


@pytest.mark.parametrize("words", ["run m.onnx", "diff m.onnx --against m.onnx"])
def test_a_generated_input_that_fails_names_the_flags(command, words):
    graph = "g (float[N] x) => (float[7] y) <int64[1] s = {7}> { y = Reshape(x, s) }"
    onnx.save(parse(graph), "m.onnx")
    done = command(*words.split())
    assert (done.code, "--dim NAME=SIZE" in done.err) == (2, True)
