"""Operators on strings, tokens and encoded images."""

import numpy as np

from refonnx.strategies.arrays import WORDS, Values, draw_indices
from refonnx.strategies.node_builder import NodeBuilder
from refonnx.strategies.rulebook import if_installed, rule
from refonnx.strategies.shapes import draw_size
from refonnx.values.dtypes import STRING

_PATTERNS = (
    "a",
    ".*",
    "[a-z]+",
    "(?i)the",
    r"\s*a\s+b\s*",
    "a|b|",
    r"\w{1,3}",
    "(a,?|b,*)+c",
    "..",
)
_ASCII = Values(words=tuple(word for word in WORDS if word and word.isascii()))


@rule("RegexFullMatch", takes=if_installed("re2"), weight=0.3)
def regex_full_match(n: NodeBuilder) -> None:
    n.tensor(0)
    n.set(pattern=n.choices.pick(_PATTERNS))


@rule("StringSplit", weight=0.3)
def string_split(n: NodeBuilder) -> None:
    n.tensor(0, values=n.defined(_ASCII), ranks=(0, 3))
    n.attribute("delimiter", (",", " ", "", "a"))
    n.attribute("maxsplit", (1, 0, 2))


@rule("StringNormalizer", weight=0.3)
def string_normalizer(n: NodeBuilder) -> None:
    count = draw_size(n.choices, 1, 9)
    n.tensor(0, (1, count) if n.chance(0.4) else (count,), n.defined(_ASCII))
    if n.chance(0.6):
        n.set(stopwords=n.choices.sample(_ASCII.words, n.choices.integer(1, 3)))


@rule("TfIdfVectorizer", weight=0.3)
def tf_idf_vectorizer(n: NodeBuilder) -> None:
    choices, words = n.choices, ("a", "b", "the")
    tokens = words if n.dtype == STRING else (0, 1, 2)
    n.tensor(0, values=Values(0, 3, words=(*words, "0")), ranks=(1, 2), least=1)
    singles = choices.sample(tokens, choices.integer(1, 3))
    pairs = choices.sample([(a, b) for a in tokens for b in tokens], choices.integer(1, 3))
    pool, count = (
        [*singles, *(token for pair in pairs for token in pair)],
        len(singles) + len(pairs),
    )
    shortest = choices.integer(1, 2)
    n.set(
        **{"pool_strings" if n.dtype == STRING else "pool_int64s": pool},
        ngram_counts=[0, len(singles)],
        ngram_indexes=choices.sample(range(count), count),
        min_gram_length=shortest,
        max_gram_length=choices.integer(shortest, 2),
        max_skip_count=choices.integer(0, 2),
        weights=[choices.pick((1, 0.5, 2)) for _ in range(count)] if n.chance(0.5) else None,
    )


@rule("ImageDecoder", takes=if_installed("PIL"), weight=0.1)
def image_decoder(n: NodeBuilder) -> None:
    height, width = draw_size(n.choices, 1, 5), draw_size(n.choices, 1, 5)
    header = np.frombuffer(f"P6\n{width} {height}\n255\n".encode(), np.uint8)
    pixels = draw_indices(n.choices, (height * width * 3,), 0, 255)
    n.exactly(0, np.concatenate([header, pixels]), shapes=False)
