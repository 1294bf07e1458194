"""String operators and n-grams."""

import numpy as np
import pytest

import refonnx
from tests.support import (
    assert_agrees_with_onnxruntime,
    assert_same,
    run_node,
)


def strings(value):
    return np.array(value, object)


def test_concat():
    assert_agrees_with_onnxruntime("StringConcat", strings([["a"], ["é"]]), strings(["", "x"]))
    assert_same(run_node("StringConcat", strings("a\0"), strings("\0")), strings("a\0\0"))


@pytest.mark.parametrize("delimiter", ["", "-", "--", " "])
@pytest.mark.parametrize("limit", [{}, {"maxsplit": 0}, {"maxsplit": 1}, {"maxsplit": 9}])
def test_split(delimiter, limit):
    x = strings([["a-b---c", "  x  y z "], ["-é-", "one"]])
    assert_agrees_with_onnxruntime("StringSplit", x, outputs=2, delimiter=delimiter, **limit)


def test_split_at_any_whitespace_and_of_nothing():
    result = run_node("StringSplit", strings("a\tb\u3000c\x1fd\n"), outputs=2)
    assert_same(result, [strings(["a", "b", "c\x1fd"]), np.int64(3)])
    result = run_node("StringSplit", strings([" "]), outputs=2)
    assert_same(result, [strings([[]]), np.int64([0])])


def test_normalizer_maps_one_character_to_one():
    x = strings([["Grüßen", "THE", "ΟΔΟΣ", "i"]])
    y = run_node("StringNormalizer", x, stopwords=["The"], case_change_action="UPPER")
    assert_same(y, strings([["GRÜßEN", "ΟΔΟΣ", "I"]]))
    y = run_node("StringNormalizer", x[0, 2:], case_change_action="LOWER")
    assert_same(y, strings(["οδοσ", "i"]))
    y = run_node("StringNormalizer", x[0, 3:], case_change_action="UPPER", locale="tr_TR.UTF-8")
    assert_same(y, strings(["İ"]))
    with pytest.raises(refonnx.ExecutionError, match=r"shape \[C\] or \[1, C\]"):
        run_node("StringNormalizer", x.T)


NGRAMS = {
    "mode": "TF",
    "min_gram_length": 1,
    "max_gram_length": 3,
    "max_skip_count": 0,
    "ngram_counts": [0, 2, 6],
    "ngram_indexes": [0, 1, 2, 3, 4, 5],
    "pool_int64s": [1, 2, 0, 1, 2, 2, 0, 1, 2, 1, 1, 0],
}


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize("lengths", [(1, 1), (1, 3), (2, 2), (2, 3)])
@pytest.mark.parametrize("skip", [0, 2, 50])
def test_ngrams(mode, lengths, skip):
    x = np.random.default_rng(0).integers(0, 4, (3, 20))
    model = NGRAMS | dict(zip(("min_gram_length", "max_gram_length"), lengths, strict=True))
    model |= {"mode": mode, "max_skip_count": skip, "weights": [0.5, 2.0, 3.0, 4.0, 5.0, 6.0]}
    for tokens in (x, x[0].astype(np.int32), x[:, :0]):
        assert_agrees_with_onnxruntime("TfIdfVectorizer", tokens, **model)
    model["pool_strings"] = list(map(str, model.pop("pool_int64s")))
    assert_agrees_with_onnxruntime("TfIdfVectorizer", x.astype(str).astype(object), **model)


def test_weights_follow_the_pool_and_not_the_output():
    model = NGRAMS | {"mode": "TFIDF", "max_skip_count": 2**62, "ngram_indexes": [6, 0, 1, 2, 3, 4]}
    y = run_node(
        "TfIdfVectorizer", np.int64([1, 1, 2]), weights=[10.0, 3.0, *[np.inf] * 4], **model
    )
    assert_same(y, np.float32([3, 0, 0, 0, 0, 0, 20]))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"ngram_counts": [0, 1, 6]}, "whole 2-grams"),
        ({"ngram_indexes": [0]}, "holds 6 n-grams"),
        ({"ngram_indexes": [0, 1, 2, 3, 4, 2**60]}, "memory limit"),
        ({"min_gram_length": 0}, "min_gram_length"),
        ({"pool_strings": ["a"]}, "both set"),
    ],
)
def test_malformed_pools(change, cause):
    with pytest.raises(refonnx.RefOnnxError, match=cause):
        run_node("TfIdfVectorizer", np.int64([1]), **NGRAMS | change)
