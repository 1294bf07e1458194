"""Operators on strings and on sequences of tokens."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Literal

import numpy as np

from refonnx.ops.core.checks import broadcast_shape, require
from refonnx.ops.core.context import check_deadline, reserve
from refonnx.ops.core.define import accumulating, exact
from refonnx.ops.core.facts import COMPUTES, ELEMENTWISE
from refonnx.ops.numerics.lookup import positions
from refonnx.ops.numerics.regex import full_matcher
from refonnx.values.dtypes import BOOL, INT64, STRING, Array, dtype_name, zeros

# Unicode's White_Space. Python's own idea of it adds four control characters.
_WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_GAP = re.compile(f"[{_WHITESPACE}]+")


@exact("StringConcat", ELEMENTWISE)
def string_concat(x: Array, y: Array) -> Array:
    return np.add(x, y, out=np.empty(broadcast_shape(x, y), STRING))


@exact("StringSplit", COMPUTES(sized_by_data=True))
def string_split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    def split(text: str) -> list[str]:
        if delimiter:
            return text.split(delimiter, maxsplit)
        if not (text := text.strip(_WHITESPACE)):
            return []
        return _GAP.split(text, maxsplit=max(maxsplit, 0)) if maxsplit else [text]

    pieces = [split(text) for text in x.flat]
    counts = np.array([len(row) for row in pieces], INT64).reshape(x.shape)
    shape = (*x.shape, int(counts.max(initial=0)))
    reserve(shape, STRING)
    result = zeros(shape, STRING)
    filled = np.arange(shape[-1]) < counts[..., None]
    result[filled] = np.array([piece for row in pieces for piece in row], STRING)
    return result, counts


@exact("RegexFullMatch", ELEMENTWISE)
def regex_full_match(x: Array, *, pattern: str = "") -> Array:
    return np.fromiter(map(full_matcher(pattern), x.flat), BOOL, x.size).reshape(x.shape)


@exact("StringNormalizer", COMPUTES(sized_by_data=True))
def string_normalizer(
    x: Array,
    *,
    stopwords: tuple[str, ...] = (),
    is_case_sensitive: int,
    case_change_action: Literal["LOWER", "UPPER", "NONE"],
    locale: str = "",
) -> Array:
    require(
        x.ndim and x.shape[:-1] in ((), (1,)),
        f"the input must have shape [C] or [1, C], but has shape {list(x.shape)}",
    )
    change_case = _case_changer(case_change_action, locale)
    fold = _case_changer("NONE" if is_case_sensitive else "LOWER", locale)
    dropped = set(map(fold, stopwords))
    kept = [change_case(word) for word in x.flat if fold(word) not in dropped]
    return np.array(kept or [""], STRING).reshape(*x.shape[:-1], -1)


def _case_changer(action: str, locale: str) -> Callable[[str], str]:
    """Unicode's simple case mapping: one character for one, whatever its neighbours."""
    if action == "NONE":
        return str
    keeps_dots = re.match(r"(tr|az)(?![a-z])", locale.lower())  # Turkish and Azeri have two i's

    def lower(char: str) -> str:
        return "\u0131" if keeps_dots and char == "I" else char.lower()[0]

    def upper(char: str) -> str:
        if keeps_dots and char == "i":
            return "\u0130"
        return next(form for form in (char.upper(), char.title(), char) if len(form) == 1)

    return lambda word: "".join(map(lower if action == "LOWER" else upper, word))


@accumulating("TfIdfVectorizer", COMPUTES)
def tf_idf_vectorizer(
    x: Array,
    *,
    mode: Literal["TF", "IDF", "TFIDF"],
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: tuple[int, ...],
    ngram_indexes: tuple[int, ...],
    pool_int64s: tuple[int, ...] = (),
    pool_strings: tuple[str, ...] = (),
    weights: tuple[float, ...] = (),
) -> Array:
    require(x.ndim in (1, 2), f"the input must have rank 1 or 2, but has shape {list(x.shape)}")
    require(
        1 <= min_gram_length <= max_gram_length, "min_gram_length must be from 1 to max_gram_length"
    )
    require(max_skip_count >= 0, "max_skip_count cannot be negative")
    require(min(ngram_indexes, default=-1) >= 0, "ngram_indexes cannot be empty or negative")
    require(len(weights) in (0, len(ngram_indexes)), "weights and ngram_indexes differ in length")
    require(not (pool_strings and pool_int64s), "pool_strings and pool_int64s are both set")
    pool = np.array(pool_strings, STRING) if x.dtype == STRING else np.array(pool_int64s, INT64)
    require(pool.size, f"there is no pool for an input of type {dtype_name(x.dtype)}")
    groups = _ngram_groups(positions(pool, pool), ngram_counts)
    total = sum(map(len, groups))
    require(
        total == len(ngram_indexes),
        f"the pool holds {total} n-grams, but ngram_indexes has length {len(ngram_indexes)}",
    )

    tokens, width = np.atleast_2d(positions(x, pool)), max(ngram_indexes) + 1
    reserve((len(tokens), max(width, total)))
    counts = np.hstack(
        [
            _count(tokens, grams, len(pool), max_skip_count)
            if grams.size and min_gram_length <= length <= max_gram_length
            else np.zeros((len(tokens), len(grams)), INT64)
            for length, grams in enumerate(groups, 1)
        ]
    )
    rows, found = np.nonzero(counts)
    values = np.ones(len(rows)) if mode == "IDF" else counts[rows, found]
    if weights and mode != "TF":
        values = values * np.array(weights)[found]
    result = np.zeros((len(tokens), width))
    np.add.at(result, (rows, np.array(ngram_indexes)[found]), values)
    return result.reshape(*x.shape[:-1], width)


def _ngram_groups(pool: Array, starts: tuple[int, ...]) -> list[Array]:
    """The pool as a [count, n] table of n-grams for each n from 1."""
    groups = []
    for length, (start, stop) in enumerate(pairwise((*starts, len(pool))), 1):
        require(
            0 <= start <= stop <= len(pool) and (stop - start) % length == 0,
            f"ngram_counts does not mark out whole {length}-grams in the pool",
        )
        groups.append(pool[start:stop].reshape(-1, length))
    return groups


def _count(tokens: Array, grams: Array, base: int, max_skip: int) -> Array:
    """How often each n-gram occurs in each row. Tokens are numbers below `base`, or -1."""
    # Number the n-grams' prefixes, a token longer at each level, so that lookups are of integers.
    levels, numbers = [], np.zeros(len(grams), INT64)
    for column in grams.T:
        level, numbers = np.unique(numbers * (base + 1) + column, return_inverse=True)
        levels.append(level)
    counts = np.zeros((len(tokens), len(levels[-1])), INT64)
    for columns in _windows(tokens, len(levels), max_skip):
        found = np.zeros(columns[0].shape, INT64)
        for level, column in zip(levels, columns, strict=True):
            found = positions(found * (base + 1) + column, level)
        np.add.at(counts, (np.nonzero(found >= 0)[0], found[found >= 0]), 1)
    return counts[:, numbers]


def _windows(tokens: Array, length: int, max_skip: int) -> Iterator[list[Array]]:
    """For each skip that fits, the first tokens of all n-grams, their second tokens, and so on."""
    for step in range(1, 2 if length == 1 else max_skip + 2):
        check_deadline()
        count = tokens.shape[1] - (length - 1) * step
        if count <= 0 or not tokens.size:
            return
        yield [tokens[:, index * step : index * step + count] for index in range(length)]
