"""What scikit-learn's text models need: splitting into tokens, and hashing."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from refonnx.ops.contrib.schemas import contrib
from refonnx.ops.core.checks import require
from refonnx.ops.core.context import check_deadline, reserve
from refonnx.ops.core.define import exact
from refonnx.ops.core.facts import COMPUTES, ELEMENTWISE
from refonnx.ops.numerics.regex import Finder, from_utf8, longest_finder, utf8
from refonnx.values.dtypes import INT32, STRING, Array

_START_OF_TEXT, _END_OF_TEXT = "\x02", "\x03"


def _after_character(data: bytes, at: int) -> int:
    at += 1
    while at < len(data) and data[at] & 0xC0 == 0x80:
        at += 1
    return at


def _matches(text: str, find: Finder, shortest: int) -> Iterator[str]:
    data, at = utf8(text), 0
    while at < len(data) and (span := find(data, at)):
        token = from_utf8(data[span[0] : span[1]])
        if len(token) >= shortest:
            yield token
        at = span[1] if len(token) >= shortest else _after_character(data, span[0])


def _between(text: str, find: Finder) -> Iterator[str]:
    data, start, at = utf8(text), 0, 0
    while at < len(data) and (span := find(data, at)):
        yield from_utf8(data[start : span[0]])
        start = span[1]
        at = start if span[0] < start else _after_character(data, start)
    yield from_utf8(data[start:])


@contrib(exact, "Tokenizer(X: T) -> Y: T", COMPUTES(sized_by_data=True), T="string")
def tokenizer(
    x: Array,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: tuple[str, ...] = (),
    tokenexp: str | None = None,
) -> Array:
    require(x.ndim in (1, 2), f"the input must have rank 1 or 2, but has shape {list(x.shape)}")
    require(separators or tokenexp, "one of separators and tokenexp must be set")
    require(mincharnum > 0, f"mincharnum must be positive, but is {mincharnum}")
    if not x.size:
        return x[..., :0]
    if separators == ("",) or (not separators and tokenexp == "."):
        require(mincharnum == 1, "mincharnum must be 1 where each character is a token")
        rows = [list(text) for text in x.flat]
    elif separators:
        rows = [[text] for text in x.flat]
        for find in map(longest_finder, separators):
            pieces = ([piece for text in row for piece in _between(text, find)] for row in rows)
            rows = [[piece for piece in row if len(piece) >= mincharnum] for row in pieces]
    else:
        find = longest_finder(tokenexp or "")
        rows = [list(_matches(text, find, mincharnum)) for text in x.flat]
    if mark and any(rows):
        rows = [[_START_OF_TEXT, *row, _END_OF_TEXT] for row in rows]
    width = max(map(len, rows))
    reserve((x.size, width), STRING)
    y = np.empty((x.size, width), STRING)
    y.fill(pad_value)
    for padded, row in zip(y, rows, strict=True):
        padded[: len(row)] = row
    return y.reshape(*x.shape, width)


def _rotated(x: Array, bits: int) -> Array:
    return (x << bits) | (x >> (32 - bits))


def _murmur(keys: Array, seed: int) -> Array:
    """Appleby's MurmurHash3_x86_32 of each row of bytes."""
    count, length = keys.shape
    padded = np.zeros((count, length // 4 * 4 + 4), np.uint8)
    padded[:, :length] = keys
    *words, tail = (_rotated(padded.view("<u4") * 0xCC9E2D51, 15) * 0x1B873593).T
    state = np.full(count, seed % 2**32, np.uint32)
    for word in words:
        check_deadline()
        state = _rotated(state ^ word, 13) * 5 + 0xE6546B64
    state ^= tail ^ (length % 2**32)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ (state >> shift)) * factor
    return state


@contrib(
    exact,
    "MurmurHash3(X: T) -> Y: H",
    ELEMENTWISE(jumps=True, scrambles=True),
    reads_bits=True,
    T="uint32 int32 uint64 int64 float double string",
    H="uint32 int32",
)
def murmur_hash_3(x: Array, *, positive: int = 1, seed: int = 0) -> Array:
    if x.dtype == STRING:
        y, encoded = np.empty(x.size, np.uint32), list(map(utf8, x.flat))
        by_length = defaultdict(list)
        for index, data in enumerate(encoded):
            by_length[len(data)].append(index)
        for length, indices in by_length.items():
            keys = np.frombuffer(b"".join(encoded[index] for index in indices), np.uint8)
            y[indices] = _murmur(keys.reshape(len(indices), length), seed)
    else:
        keys = x.astype(x.dtype.newbyteorder("<"), order="C").reshape(-1, 1)
        y = _murmur(keys.view(np.uint8), seed)
    return (y if positive == 1 else y.view(INT32)).reshape(x.shape)
