"""The elementwise kernels, held to the numpy operators on every CPU level."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refonnx.values.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, code_of
from tests.native.harness import (
    FLOATS,
    INTEGERS,
    assert_exact,
    assert_rounded,
    broadcasting,
    random_values,
    shapes,
    special_values,
    tensors,
)

NUMBERS = FLOATS + INTEGERS
BINARY = "Add Sub Mul Div Max Min Equal Less LessOrEqual Greater GreaterOrEqual".split()  # noqa: SIM905
ELEMENTARY = [
    *((op, {}) for op in ("Exp", "Tanh", "Sigmoid", "Erf", "Log", "Softplus", "Gelu")),
    ("Gelu", {"approximate": "tanh"}),
]
IN_FLOAT64 = ("Exp", "Tanh", "Sigmoid", "Erf")
few = settings(max_examples=max(settings().max_examples // 4, 1))


def edge_and_random_values(dtype, count=500):
    rng = np.random.default_rng(0)
    kinds = [random_values(rng, (count,), dtype, kind) for kind in ("plain", "bits")]
    return np.concatenate([special_values(dtype), *kinds])


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_binary_operators_on_all_pairs_of_special_values(dtype):
    x = edge_and_random_values(dtype, 20)
    for op in BINARY + ["Sum"] * (dtype in FLOATS):
        assert_exact(op, x[:, None], x)


@given(st.sampled_from(BINARY), st.sampled_from(NUMBERS).flatmap(lambda t: broadcasting(t, t)))
def test_binary_operators_in_any_layout(op, operands):
    assert_exact(op, *operands)


@few
@given(st.sampled_from(["Max", "Min"]), st.sampled_from(NUMBERS), st.integers(3, 8), st.data())
def test_extremes_of_many_operands(op, dtype, count, data):
    assert_exact(op, *data.draw(broadcasting(*[dtype] * count)))


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_relu_sqrt_and_where(dtype):
    x = edge_and_random_values(dtype)
    assert_exact("Where", np.arange(x.size) % 3 == 0, x, x[::-1])
    if dtype.kind != "u":
        assert_exact("Relu", x)
    if dtype in FLOATS:
        assert_exact("Sqrt", x)


@few
@given(st.sampled_from([*NUMBERS, BOOL]).flatmap(lambda t: broadcasting(BOOL, t, t)))
def test_where_in_any_layout(operands):
    assert_exact("Where", *operands)


@given(st.sampled_from(NUMBERS), shapes(), st.data())
def test_clip(dtype, shape, data):
    bounds = st.none() | st.sampled_from([(), (1,)]).flatmap(lambda s: tensors(s, dtype))
    assert_exact("Clip", data.draw(tensors(shape, dtype)), data.draw(bounds), data.draw(bounds))


def test_clip_with_zero_nan_and_crossed_bounds():
    bounds = np.array([0.0, -0.0, np.nan, 1.0], FLOAT32)
    for low, high in itertools.product(bounds, bounds):
        assert_exact("Clip", special_values(FLOAT32), low, high)


@few
@given(st.sampled_from([*NUMBERS, BOOL]), shapes(min_rank=2), st.integers(0, 1), st.data())
def test_trilu(dtype, shape, upper, data):
    k = data.draw(st.none() | st.integers(-9, 9) | st.sampled_from([-(2**63), 2**63 - 1]))
    assert_exact("Trilu", data.draw(tensors(shape, dtype)), k, upper=upper)


def near_ties(dtype):
    """Numbers at and beside the midpoints of 16-bit floats, and the limits of the integers."""
    patterns = np.concatenate([np.arange(0, 40), np.arange(40, 0x7F80, 97), [0x7BFF, 0x7F7F]])
    with np.errstate(all="ignore"):
        middles = [
            sum((patterns + step).astype(np.uint16).view(half).astype(FLOAT64) for step in (0, 1))
            / 2
            for half in (FLOAT16, BFLOAT16)
        ]
        x = np.concatenate([*middles, [65520], 2.0 ** np.arange(65)]).astype(dtype)
        beside = [np.nextafter(x, dtype.type(side)) for side in (0, np.inf)]
    return np.concatenate([x, -x, *beside])


CAST_TYPES = [t for t in [*NUMBERS, BOOL] if t not in (np.uint32, np.uint64)]


@pytest.mark.parametrize("source", CAST_TYPES, ids=str)
def test_cast(source):
    x = edge_and_random_values(source)
    if source in (FLOAT32, FLOAT64):
        x = np.concatenate([x, near_ties(source)])
    elif source in FLOATS:
        x = np.arange(1 << 16, dtype=np.uint16).view(source)
    elif source.itemsize >= 4:  # Rounded twice, these would fall on a tie.
        x = np.append(x, np.array([2**30 + 2**22 + 1, 2**60 + 2**36 + 1]).astype(source))
    for target in CAST_TYPES:
        declines = target == source or (source == np.int64 and target in (FLOAT16, BFLOAT16))
        assert_exact("Cast", x, to=code_of(target), may_decline=declines)
    assert_exact("CastLike", x, np.zeros(0, np.int8), may_decline=source == np.int8)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("op", "attributes"), ELEMENTARY)
def test_elementary_functions_over_their_range(op, attributes, dtype):
    spans = [np.linspace(-end, end, 3001) for end in (1, 16, 110, 750)]
    x = np.concatenate([edge_and_random_values(dtype, 3000), np.concatenate(spans).astype(dtype)])
    assert_rounded(op, x, may_decline=dtype == FLOAT64 and op not in IN_FLOAT64, **attributes)


@few
@given(st.sampled_from(ELEMENTARY), shapes().flatmap(lambda shape: tensors(shape, FLOAT32)))
def test_elementary_functions_in_any_layout(function, x):
    assert_rounded(function[0], x, **function[1])


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16, BFLOAT16], ids=str)
def test_pow(dtype):
    extra = np.array([1 + 2**-23, 1 - 2**-24, 2**23 + 1, 2**24 + 2, 7e8, -5, 127])
    with np.errstate(over="ignore"):
        x = np.concatenate([edge_and_random_values(dtype, 60), extra.astype(dtype)])
    assert_rounded("Pow", x[:, None], x)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("two", [np.float32(2), np.array([2])], ids=repr)
def test_a_square_is_exact(dtype, two):
    assert_exact("Pow", edge_and_random_values(dtype), two)


@pytest.mark.parametrize(("op", "attributes"), ELEMENTARY)
def test_approximations_leave_room_for_the_rounding(op, attributes):
    """The worst cases are rare: results just below a power of two, and near a tie."""
    x = np.random.default_rng(0).uniform(0 if op == "Log" else -13, 4, 300_000)
    assert_rounded(op, x.astype(FLOAT32), **attributes)
