"""Tensor data: bulk from a seed, with a few edge values placed one by one."""

import math
from dataclasses import dataclass
from functools import cache, lru_cache

import ml_dtypes
import numpy as np

from refonnx.strategies.choices import Choices, Odds
from refonnx.strategies.shapes import Dims
from refonnx.values.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    STRING,
    Array,
    DType,
    finite_range,
    is_float,
)
from refonnx.values.rounding import round_to

WORDS = ("a", "b", "the", "The", "", "a b", " a  b ", "a,b,,c", "0", "Ünï", "日本")


@dataclass(frozen=True, slots=True)
class Values:
    """What the elements of an operand may be. Only `ANY` holds NaN."""

    low: float = -math.inf
    high: float = math.inf
    nonzero: bool = False
    words: tuple[str, ...] = WORDS

    def admits(self, x: Array) -> Array:
        """Element by element, for real numbers."""
        if is_float(x.dtype) or x.dtype.kind not in "iu":
            x = round_to(x, FLOAT64)
        inside = (x >= self.low) & (x <= self.high)
        return np.asarray(inside & (x != 0) if self.nonzero else inside)

    def holds_for(self, x: Array) -> bool:
        if self is ANY or x.dtype.kind == "c":
            return True
        if x.dtype == STRING:
            return set(x.flat) <= set(self.words)
        return bool(self.admits(x).all())


_LARGEST = float(np.finfo(np.float64).max)

ANY = Values()
NOT_NAN = Values()
FINITE = Values(-_LARGEST, _LARGEST)
NONZERO = Values(-_LARGEST, _LARGEST, nonzero=True)
POSITIVE = Values(0, _LARGEST, nonzero=True)
NOT_NEGATIVE = Values(0, _LARGEST)
MODERATE = Values(-8, 8)
UNIT = Values(-1, 1)
PROBABILITY = Values(0, 1)
SCALE = Values(2**-6, 4)

_FLOAT_STYLES = Odds({"ones": 1, "whole": 6, "halves": 6, "normal": 30, "wide": 9}.items())
_INTEGER_STYLES = Odds({"ones": 1, "whole": 24, "wide": 10, "huge": 14}.items())
_PLAIN_EDGES = {0.0: 3, 1.0: 2, -1.0: 2, 0.5: 1, -0.5: 1, 1.5: 1, 2.5: 1, -2.5: 1, 3.0: 1, -3.0: 1}
_LARGE_EDGES = {100.0: 7, -100.0: 3, 20.0: 1, -20.0: 1, 1e-4: 1, 1e4: 1, 2.0**31: 1}


def draw_array(
    choices: Choices, dtype: DType, shape: Dims, values: Values = ANY, *, special: bool = True
) -> Array:
    """`special` allows NaN, infinities, -0, subnormals, and numbers near the type's limits."""
    size = math.prod(shape)
    if not size:
        return np.empty(shape, dtype)
    if dtype == STRING:
        return np.array(values.words, STRING)[_picks(choices, len(values.words), size)].reshape(
            shape
        )
    if dtype == BOOL:
        return _picks(choices, 2, size).astype(BOOL).reshape(shape)
    if dtype.kind == "c":
        part = FLOAT32 if dtype.itemsize == 8 else FLOAT64
        return draw_array(choices, part, (2 * size,), special=special).view(dtype).reshape(shape)
    if is_float(dtype):
        x = _floats(choices, dtype, size, values)
    else:
        x = _integers(choices, dtype, size, values, special)
    table, odds = _edges(dtype, values, special)
    if odds and choices.chance(0.5):
        for _ in range(choices.integer(1, min(3, size))):
            x[choices.integer(0, size - 1)] = table[choices.weighted(odds)]
    return x.reshape(shape)


def draw_indices(choices: Choices, shape: Dims, low: int, high: int) -> Array:
    """int64 from `low` to `high`, both included. The simplest is the one nearest to 0."""
    size, count = math.prod(shape), high - low + 1
    if not size:
        return np.empty(shape, np.int64)
    return ((_picks(choices, count, size) + max(-low, 0)) % count + low).reshape(shape)


def _picks(choices: Choices, count: int, size: int) -> Array:
    if size <= 3:
        return np.array([choices.integer(0, count - 1) for _ in range(size)], np.int64)
    seed = choices.seed()
    return np.random.default_rng(seed).integers(count if seed else 1, size=size)


def _floats(choices: Choices, dtype: DType, size: int, values: Values) -> Array:
    style = choices.weighted(_FLOAT_STYLES)
    simplest = min(max(1.0, values.low), values.high)
    if style == "ones":
        return round_to(np.full(size, simplest), dtype)
    rng = np.random.default_rng(choices.seed())
    x = rng.standard_normal(size)
    if style == "wide":
        x *= 50
    elif style != "normal":
        x = np.rint(x * 3) / (1 if style == "whole" else 2) + 0.0
    lowest, highest = finite_range(dtype)
    if lowest > 0:  # a type of powers of two
        x = np.abs(x) + 0.125
    if values is not ANY:
        x = np.abs(x) if values.low >= 0 else x
        low, high = values.low, values.high
        if high - low > 2**16:  # Stay near the end that is nearer to 0.
            low = max(low, min(high, 0) - 4)
            high = min(high, low + 8)
        x = np.where(values.admits(x), x, rng.uniform(low, high, size))
    if dtype.itemsize <= 2:  # Nothing may round to a special value.
        x[np.abs(x) < float(ml_dtypes.finfo(dtype).smallest_normal)] = 0
        x = x.clip(lowest / 2 if lowest < 0 else lowest, highest / 2)
    x = round_to(x, dtype)
    if values is not ANY:
        x[~values.admits(x)] = simplest
    return x


def _integers(choices: Choices, dtype: DType, size: int, values: Values, special: bool) -> Array:
    style = choices.weighted(_INTEGER_STYLES)
    lowest, highest = finite_range(dtype)
    low, high = math.ceil(max(values.low, lowest)), math.floor(min(values.high, highest))
    simplest = min(max(1, low), high)
    carrier = np.uint64 if highest >= 2**63 else np.int64
    if style == "ones":
        return round_to(np.full(size, simplest, carrier), dtype)
    reach = 5 if style == "whole" else 100
    if style == "huge" and special:
        # Past what int32, float32 and float64 hold, yet with room to add many without overflow.
        reach = choices.pick((2**35, 2**56, 2**55, 2**64) if highest >= 2**62 else (2**26, 2**32))
    low, high = max(low, min(high, 0) - reach), min(high, max(low, 0) + reach)
    x = np.random.default_rng(choices.seed()).integers(low, high, size, carrier, endpoint=True)
    if values.nonzero:
        x[x == 0] = simplest
    return round_to(x, dtype)


@lru_cache(maxsize=4096)
def _cached_edges(
    dtype: DType, values: Values, free: bool, special: bool
) -> tuple[Array, Odds[int]]:
    table, weights = (_float_edges if is_float(dtype) else _integer_edges)(dtype, special)
    lowest, highest = finite_range(dtype)
    for end in (values.low, values.high):
        if lowest <= end <= highest and (special or abs(end) <= 100):
            table, weights = (
                np.append(table, round_to(np.array([end]), dtype)),
                np.append(weights, 2),
            )
    usable = np.ones(len(table), BOOL) if free else values.admits(table)
    return table, Odds(enumerate((usable * weights).tolist()))


def _edges(dtype: DType, values: Values, special: bool) -> tuple[Array, Odds[int]]:
    """Edge values, and the odds of their positions in that table."""
    return _cached_edges(dtype, values, values is ANY, special)


@cache
def _float_edges(dtype: DType, special: bool) -> tuple[Array, Array]:
    lowest, highest = finite_range(dtype)
    info = ml_dtypes.finfo(dtype)
    wanted = _PLAIN_EDGES | _LARGE_EDGES if special else _PLAIN_EDGES
    edges: list[tuple[float, float]] = [e for e in wanted.items() if lowest <= e[0] <= highest]
    if special:
        tiny, normal = float(info.smallest_subnormal), float(info.smallest_normal)
        edges += [(-0.0, 3), (1 + float(info.eps), 1), (tiny, 2), (-tiny, 1), (normal, 1)]
        edges += [(highest, 2), (lowest, 2), (math.inf, 4), (-math.inf, 4), (math.nan, 16)]
    numbers, weights = np.array(edges).T
    with np.errstate(all="ignore"):
        return round_to(numbers, dtype), weights


@cache
def _integer_edges(dtype: DType, special: bool) -> tuple[Array, Array]:
    lowest, highest = finite_range(dtype)
    edges = [0, 1, -1, 2]
    if special:
        edges += [100, 2**24 + 1, 2**31, 2**32 + 1, 2**53 + 1, -(2**53) - 1, 2**62 + 1]
        edges += [highest, lowest, highest - 1, lowest + 1]
    numbers = [edge for edge in edges if lowest <= edge <= highest]
    table = round_to(np.array(numbers, np.uint64 if highest >= 2**63 else np.int64), dtype)
    return table, np.ones(len(table))


def mostly_finite(value: object) -> bool:
    if not isinstance(value, np.ndarray) or not value.size or not is_float(value.dtype):
        return True
    return 2 * int(np.count_nonzero(np.isfinite(value))) > value.size
