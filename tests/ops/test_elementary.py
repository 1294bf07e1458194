"""Elementary functions and activations against mpmath, in ULPs."""

import mpmath as mp
import numpy as np
import pytest
from ml_dtypes import bfloat16

from tests.support import assert_same, run_node, ulp


def f32(value):
    """What an attribute holds."""
    return mp.mpf(float(np.float32(value)))


def logistic(x):
    return 1 / (1 + mp.exp(max(min(-x, 10**5), -(10**5))))


def gelu(x):
    return x * mp.ncdf(max(min(x, 100), -100))


def gelu_tanh(x):
    return x * logistic(mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3))


def celu(alpha):
    return lambda x: max(0, x) + min(0, f32(alpha) * mp.expm1(x / f32(alpha)))


PLAIN = "Exp Expm1 Log Log1p Erf Sqrt Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh"
FUNCTIONS = [
    *((op, {}, getattr(mp, op.lower())) for op in PLAIN.split()),
    ("Reciprocal", {}, lambda x: 1 / x),
    ("Sigmoid", {}, logistic),
    ("Softplus", {}, lambda x: mp.log1p(mp.exp(x))),
    ("Softsign", {}, lambda x: x / (1 + abs(x))),
    ("Mish", {}, lambda x: x * mp.tanh(mp.log1p(mp.exp(x)))),
    ("Swish", {"alpha": 1.702}, lambda x: x * logistic(f32(1.702) * x)),
    ("Gelu", {}, gelu),
    ("Gelu", {"approximate": "tanh"}, gelu_tanh),
    ("LeakyRelu", {}, lambda x: x if x >= 0 else f32(0.01) * x),
    ("Elu", {"alpha": 0.3}, lambda x: x if x >= 0 else f32(0.3) * mp.expm1(x)),
    ("Selu", {}, lambda x: f32(1.050701) * (x if x > 0 else f32(1.6732632) * mp.expm1(x))),
    ("Celu", {"alpha": 300.7}, celu(300.7)),
    ("Celu", {"alpha": -0.3}, celu(-0.3)),
    ("HardSigmoid", {}, lambda x: max(0, min(1, f32(0.2) * x + 0.5))),
    ("HardSwish", {}, lambda x: x * max(0, min(1, (x + 3) / 6))),
]
every_function = pytest.mark.parametrize(
    ("op", "attributes", "function"), FUNCTIONS, ids=[entry[0] for entry in FUNCTIONS]
)
# Where some function changes form, cancels, overflows or underflows.
EDGES = [1, np.pi / 2, np.pi, 0.5 / float(np.float32(0.2)), 3, 6, 10.3, 13.5, 21.3, 21.55, 36, 37.9]
EDGES += [38.5, 88.7, 103, 213.2, 420, 439, 709.7, 710.4, 720, 744, 749, 1e-8, 1e-310, 1.7e308]


def exactly(function, *columns):
    def at(*point):
        value = function(*map(mp.mpf, point))
        return np.nan if isinstance(value, mp.mpc) else float(value)

    with mp.workprec(100):
        return np.array(list(map(at, *(column.astype(float).tolist() for column in columns))))


def assert_accurate(actual, want):
    allowed = 4 if actual.dtype == np.float64 else 0.501
    with np.errstate(all="ignore"):
        got, rounded = actual.astype(float), want.astype(actual.dtype).astype(float)
        error = np.abs(got - want) / ulp(want, actual.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    assert error[finite].max() <= allowed, want[finite][error[finite].argmax()]


def check(op, attributes, function, x):
    with np.errstate(all="ignore"):
        x = x[np.isfinite(x) & (x != 0)]
    actual = run_node(op, x, opset=29, options={"kernels": False}, **attributes)
    assert actual.dtype == x.dtype
    assert_accurate(actual, exactly(function, x))


@every_function
@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
@pytest.mark.parametrize("step", [331, pytest.param(1, marks=pytest.mark.slow)])
def test_sixteen_bit_inputs(op, attributes, function, dtype, step):
    check(op, attributes, function, np.arange(0, 2**16, step).astype(np.uint16).view(dtype))


@every_function
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_wide_inputs_and_tails(op, attributes, function, dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    anywhere = 2 ** rng.uniform(info.minexp - info.nmant, info.maxexp, 20)
    with np.errstate(over="ignore"):
        x = np.hstack([EDGES, anywhere, 2 ** rng.uniform(-5, 10, 60)]).astype(dtype)
    x = np.hstack([x, np.nextafter(x[: len(EDGES)], dtype(0))])
    check(op, attributes, function, np.hstack([x, -x]))


@every_function
def test_nan_rank_zero_and_empty(op, attributes, function):
    for x in np.float32(np.nan), np.zeros((2, 0), bfloat16):
        assert_same(run_node(op, x, opset=29, **attributes), x)


@pytest.mark.parametrize(
    ("op", "attributes", "gate"),
    [
        ("SwiGLU", {}, lambda x: x * logistic(x)),
        ("GeGLU", {}, gelu),
        ("GeGLU", {"approximate": "tanh"}, gelu_tanh),
    ],
)
def test_a_gate_below_the_range_of_float64_still_counts(op, attributes, gate):
    a = np.array([-1100.3, -45.1, -25.7, 5e-324, 1e300, -1e300, 0.7])
    b = np.array([1e300, -1e300, 1e300, 1e300, 1e-300, 1.0, 3.0])
    actual = run_node(op, a, b, opset=29, **attributes)
    assert_accurate(actual, exactly(lambda a, b: gate(a) * b, a, b))


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.float64])
def test_pow(dtype):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 30, 200).astype(dtype), rng.uniform(-9, 9, 200).astype(dtype)
    assert_accurate(run_node("Pow", x, y), exactly(mp.power, x, y))


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("Exp", [0, 1, np.inf]),
        ("Expm1", [-1, -0.0, np.inf]),
        ("Log", [np.nan, -np.inf, np.inf]),
        ("Log1p", [np.nan, -0.0, np.inf]),
        ("Erf", [-1, -0.0, 1]),
        ("Tanh", [-1, -0.0, 1]),
        ("Sigmoid", [0, 0.5, 1]),
        ("Softplus", [0, np.log(2), np.inf]),
        ("Elu", [-1, -0.0, np.inf]),
        ("Celu", [-1, 0, np.inf]),
        ("HardSigmoid", [0, 0.5, 1]),
        *((op, [np.nan, -0.0, np.inf]) for op in ("Gelu", "Swish", "HardSwish", "Mish")),
    ],
)
def test_infinities_and_negative_zero(op, expected):
    x = np.float32([-np.inf, -0.0, np.inf])
    assert_same(run_node(op, x, opset=29), np.float32(expected))
