"""Text, and the ids of its tokens."""

import numpy as np

from refonnx.strategies.arrays import MODERATE, NOT_NAN, WORDS, Values, draw_indices
from refonnx.strategies.node_builder import NodeBuilder
from refonnx.strategies.rulebook import if_installed
from refonnx.strategies.rules.contrib import contrib_rule
from refonnx.strategies.rules.contrib.recurrences import capture, packed_lengths
from refonnx.strategies.shapes import draw_size

_TEXTS = Values(words=(*WORDS, "The cat, the hat.", "naïve café 2024", "a_b-c d"))
_TOKENS = ("[a-z]+", r"\b\w\w+\b", ".", r"\S+", "a|a b|b", r"\pL+", "a*", "^.")
_SEPARATORS = (" ", ",", r"\s+", "[.,]", "a b|a", "ï")


@contrib_rule("Tokenizer", takes=if_installed("re2"), weight=0.5)
def tokenizer(n: NodeBuilder) -> None:
    choices = n.choices
    n.tensor(0, values=_TEXTS, ranks=(1, 2), least=1, elements=16)
    if n.chance(0.5):
        n.set(tokenexp=choices.pick(_TOKENS))
    else:
        some = choices.sample(_SEPARATORS, choices.integer(1, 3))
        n.set(separators=[""] if n.chance(0.15) else some)
    by_character = n.attributes.get("tokenexp") == "." or n.attributes.get("separators") == [""]
    n.attribute("mincharnum", (1,) if by_character else (1, 2, 3))
    n.attribute("mark", (0, 1))
    n.attribute("pad_value", ("#", ""))


@contrib_rule("MurmurHash3", weight=0.5)
def murmur_hash_3(n: NodeBuilder) -> None:
    # The bits are hashed, so those of a NaN or of a zero's sign must be the same everywhere.
    n.tensor(0, values=_TEXTS if n.dtype.hasobject else NOT_NAN)
    n.set(positive=n.choices.pick((1, 0)))
    n.attribute("seed", (0, 1, 42, 2**32 - 1))


@contrib_rule("NGramRepeatBlock", typed_by=1, weight=0.3)
def n_gram_repeat_block(n: NodeBuilder) -> None:
    batch, words = n.tensor("scores", ranks=(2, 2), least=1)
    ids = draw_indices(n.choices, (batch, draw_size(n.choices, 1, 9)), 0, min(words - 1, 2))
    n.exactly("input_ids", ids, shapes=False)
    n.attribute("ngram_size", (2, 1, 3))


@contrib_rule("NGramHashMapping VarlenNGramHashMapping", weight=0.3)
def n_gram_hash_mapping(n: NodeBuilder) -> None:
    choices = n.choices

    def give(name: str, shape: tuple[int, ...], low: int, high: int, odds: float = 1) -> bool:
        if given := odds == 1 or n.chance(odds):
            n.exactly(name, draw_indices(choices, shape, low, high), shapes=False)
        return given

    batch, length = draw_size(choices, 1, 3), draw_size(choices, 1, 9)
    layout: tuple[int, ...] = (batch, length)
    if packed := n.takes("cumulative_sequence_length"):
        layout = (packed_lengths(n, "cumulative_sequence_length", batch),)
    before = n.attribute("max_ngram_size", (2, 3, 4)) - 1
    heads = before * n.attribute("n_head_per_ngram", (1, 2))
    n.attribute("pad_id", (0, 7))
    n.attribute("reset_on_eos", (0, 1))
    give("input_ids", layout, 0, 5)
    give("multipliers", (before + choices.integer(1, 2),), 1, choices.pick((99, 2**31 - 1)))
    give("vocab_sizes", (heads,), 1, 1000)
    give("past_ids", (batch, before), 0, 5, 0.5)
    give("head_offsets", (heads,), 0, 1000, 0.4)
    give("eos_token_id", (), 0, 5, 0.5)
    n.outputs = [True] * choices.integer(1, 2)
    if n.chance(0.4):
        segments = np.cumsum(draw_indices(choices, layout, 0, 3) == 3, axis=-1)
        n.exactly("segment_ids", segments, shapes=False)
        if packed:
            n.outputs = [True] * 3
            if n.chance(0.5):
                past = np.sort(draw_indices(choices, (batch, before), -1, 0))
                n.exactly("past_segment_ids", past, shapes=False)
    if packed and capture(n, batch):
        n.outputs = [True, True, len(n.outputs) > 2, True]


@contrib_rule("DynamicTimeWarping", weight=0.2)
def dynamic_time_warping(n: NodeBuilder) -> None:
    shape = (1,) * n.chance(0.3) + (draw_size(n.choices, 1, 9), draw_size(n.choices, 1, 9))
    if n.open_point(0.3):
        n.tensor(0, shape, MODERATE)
    else:  # Distinct powers of two, so that no two paths cost the same.
        shape = (*shape[:-2], min(shape[-2], 3), min(shape[-1], 4))
        order = n.choices.sample(range(12), shape[-2] * shape[-1])
        n.exactly(0, 2.0 ** np.reshape(order, shape), shapes=False)
