"""`round_to` against exact rational arithmetic."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from refonnx.values.dtypes import FLOATS, INTEGERS
from refonnx.values.rounding import round_to
from tests.support import assert_same

# float8e8m0 has rounding modes of its own, which belong to Cast.
TARGETS = sorted((dtype for dtype in FLOATS if "e8m0" not in dtype.name), key=str)
NARROW = [dtype for dtype in TARGETS if dtype.itemsize < 8]
WHOLE = sorted(INTEGERS, key=str)


@pytest.fixture(autouse=True)
def quiet_as_in_a_run():
    with np.errstate(all="ignore"):
        yield


def nearest(value, dtype, saturate=False):
    info, name = ml_dtypes.finfo(dtype), dtype.name
    if value != value:
        return math.nan if info.bits >= 8 else 0.0
    size = math.inf
    if math.isfinite(value):
        exact = abs(Fraction(value))
        binade = exact.numerator.bit_length() - exact.denominator.bit_length()
        step = Fraction(2) ** (max(binade, int(info.minexp)) - int(info.nmant))
        size = round(exact / step) * step
    if size > float(info.max):
        overflow = math.nan if "fn" in name else math.inf
        size = float(info.max) if saturate or info.bits < 8 else overflow
    return 0.0 if size == 0 and "uz" in name else math.copysign(size, value)


def check(x, dtype, expected, **options):
    expected = np.array(expected, float if dtype in FLOATS else object)
    if dtype in INTEGERS and dtype.itemsize == 1:
        expected = expected.astype(int)
    expected = expected.astype(dtype)
    assert_same(round_to(x, dtype, **options), expected)
    for index in range(0, x.size, 1 + x.size // 12):
        assert_same(round_to(x[index, ...], dtype, **options), expected[index, ...])
    assert_same(round_to(x[:0], dtype, **options), expected[:0])


def patterns(dtype):
    """Every value of a small type, and both ends and a sample of a large one."""
    count = 2 ** (ml_dtypes.finfo(dtype).bits - 1)
    codes = np.unique(np.r_[:9, count - 9 : count, : count : 1 + count // 129].clip(0))
    x = codes[codes < count].astype(f"u{dtype.itemsize}").view(dtype).astype(float)
    return np.r_[x[np.isfinite(x)], float(ml_dtypes.finfo(dtype).max)]


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("source", [np.float32, np.float64])
@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_floats_at_and_beside_ties(dtype, source, saturate):
    x, info = patterns(dtype), ml_dtypes.finfo(dtype)
    binade = np.frexp(np.maximum(x, float(info.smallest_normal)))[1] - 1
    ties = (x + np.ldexp(0.5, binade - info.nmant)).astype(source)
    x = np.r_[x, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), 1e300, 1e-300, np.inf]
    x = np.r_[x, -x, np.nan, -np.nan].astype(source)
    check(x, dtype, [nearest(v, dtype, saturate) for v in x.tolist()], saturate=saturate)


@pytest.mark.parametrize("source", NARROW, ids=str)
def test_between_narrow_floats(source):
    x = np.r_[patterns(source), -patterns(source)][::3].astype(source)
    for dtype in TARGETS:
        check(x, dtype, [nearest(v, dtype) for v in x.astype(float).tolist()])


def integers(dtype):
    info = ml_dtypes.iinfo(dtype)
    ties = [2**top + 2 ** (top - bits) for top in (24, 30, 53, 62, 63) for bits in (3, 8, 24)]
    values = [sign * (v + d) for v in [0, 200, *ties] for d in (-1, 0, 1) for sign in (1, -1)]
    return [v for v in [info.min, info.max, *values] if info.min <= v <= info.max]


@pytest.mark.parametrize("source", WHOLE, ids=str)
def test_integers_round_once_or_wrap(source):
    values = integers(source)
    x = np.array(values, source)
    for dtype in TARGETS:
        check(x, dtype, [nearest(v, dtype) for v in values])
    for dtype in WHOLE:
        info = ml_dtypes.iinfo(dtype)
        check(x, dtype, [(v - info.min) % 2**info.bits + info.min for v in values])
    check(x, np.dtype(bool), [v != 0 for v in values])


@pytest.mark.parametrize("source", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("dtype", WHOLE, ids=str)
def test_floats_truncate(dtype, source):
    info = ml_dtypes.iinfo(dtype)
    x = np.array([*map(float, integers(dtype)), -0.9, 0.9, 1.5, -1.5, 2.5, info.max * 0.99], source)
    x = x[[info.min - 1 < v < info.max + 1 for v in x.astype(float).tolist()]]
    check(x, dtype, [int(v) for v in x.astype(float).tolist()])


@pytest.mark.parametrize("dtype", WHOLE, ids=str)
def test_what_no_integer_holds_has_one_value(dtype):
    value = {"int32": -(2**31), "int64": -(2**63), "uint64": 2**63}.get(dtype.name, 0)
    check(np.array([np.nan, np.inf, -np.inf, 1e30]), dtype, [value] * 4)
