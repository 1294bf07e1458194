"""Arithmetic, logic and the piecewise-linear activations."""

import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16, float8_e4m3fnuz, float8_e5m2

import refonnx
from refonnx.ops.core.schemas import signature_of
from tests.support import assert_agrees_with_onnxruntime, assert_same, run_node

FLOATS = [np.float16, bfloat16, np.float32, np.float64]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
INF, NAN = math.inf, math.nan


def truncated(a, b):
    return int(Fraction(a, b)) if b else 0


def shifted(a, count, bits, left):
    if not 0 <= count < bits:
        return 0 if left or a >= 0 else -1
    return a << count if left else a >> count


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_are_exact_and_wrap(dtype):
    info = np.iinfo(dtype)
    values = [info.min, info.min + 1, -7, -1, 0, 1, 2, 7, info.bits - 1, info.bits, info.max]
    pairs = list(itertools.product([v for v in values if v >= info.min], repeat=2))
    a, b = np.array(pairs, dtype).T.copy()
    rules = [
        ("Add", {}, operator.add),
        ("Sub", {}, operator.sub),
        ("Mul", {}, operator.mul),
        ("Div", {}, truncated),
        ("Mod", {}, lambda a, b: b and a % b),
        ("Mod", {"fmod": 1}, lambda a, b: b and a - b * truncated(a, b)),
        ("Max", {}, max),
        ("Min", {}, min),
        ("BitwiseAnd", {}, operator.and_),
        ("BitwiseOr", {}, operator.or_),
        ("BitwiseXor", {}, operator.xor),
        ("BitShift", {"direction": "LEFT"}, lambda a, b: shifted(a, b, info.bits, True)),
        ("BitShift", {"direction": "RIGHT"}, lambda a, b: shifted(a, b, info.bits, False)),
    ]
    if dtype in (np.int32, np.int64):
        rules.append(("Pow", {}, lambda a, b: pow(a, abs(b), 2**64) * (b >= 0 or abs(a) == 1)))
    for op, attributes, rule in rules:
        want = np.array([rule(*pair) % 2**64 for pair in pairs], np.uint64).astype(dtype)
        assert_same(run_node(op, a, b, opset=28, **attributes), want)
        assert_same(run_node(op, a[3], b[3], opset=28, **attributes), want[3])


UNARY = """Neg Abs Sign Reciprocal Sqrt Floor Ceil Round Not BitwiseNot IsNaN IsInf Relu LeakyRelu
    Elu Selu Celu Sigmoid HardSigmoid HardSwish Softplus Softsign Shrink ThresholdedRelu Clip Exp
    Log Erf Tanh Mish Gelu"""
BINARY = """Add Sub Mul Div Pow Min Max Sum Mean And Or Xor Equal Less Greater LessOrEqual
    GreaterOrEqual PRelu"""


@pytest.mark.parametrize("op", UNARY.split() + BINARY.split())
def test_every_version_and_type_at_rank_zero_and_empty(op):
    count = 1 if op in UNARY.split() else 2
    schemas = [s for s in onnx.defs.get_all_schemas_with_history() if s.name == op]
    for opset in (schema.since_version for schema in schemas):
        inputs = signature_of("", op, opset).inputs
        for dtype in inputs[0].types & inputs[-1].types:
            x = np.array(["a" if dtype.kind == "O" else 1], dtype)
            y = run_node(op, *[x] * count, opset=opset)
            assert y.dtype in (dtype, bool)
            assert_same(run_node(op, *[x.reshape(())] * count, opset=opset), y.reshape(()))
            assert_same(run_node(op, *[x[:0]] * count, opset=opset), y[:0])


@pytest.mark.parametrize("op", UNARY.split() + BINARY.split())
def test_agrees_with_onnxruntime(op):
    rng = np.random.default_rng(0)
    a, b = np.round(rng.normal(0, 8, (2, 3, 40))).astype(np.float32) / 4
    if op in ("And", "Or", "Xor", "Not"):
        a, b = a > 0, b > 0
    operands = [a] if op in UNARY.split() else [a, b[:, :1]]
    assert_agrees_with_onnxruntime(op, *([a.astype(np.int32)] if "Bit" in op else operands))


@pytest.mark.parametrize("size", [1, 7, 1031])
@pytest.mark.parametrize("dtype", FLOATS)
def test_signed_zeros_and_nan(dtype, size):
    def tensor(*values):
        return np.tile(np.array(values, dtype), size)

    a, b = tensor(0.0, -0.0, -0.0, 0.0, NAN, 1, -0.0), tensor(-0.0, 0.0, -0.0, 0.0, 1, NAN, -1)
    zero = np.array(0.0, dtype)
    assert_same(run_node("Max", a, b), tensor(0.0, 0.0, -0.0, 0.0, NAN, NAN, -0.0))
    assert_same(run_node("Min", a, b), tensor(-0.0, -0.0, -0.0, 0.0, NAN, NAN, -1))
    assert_same(run_node("Relu", b), tensor(0, 0, 0, 0, 1, NAN, 0))
    assert_same(run_node("Sign", b), tensor(0, 0, 0, 0, 1, NAN, -1))
    assert_same(run_node("Clip", b, zero), tensor(-0.0, 0.0, -0.0, 0.0, 1, NAN, 0.0))
    assert_same(run_node("Clip", b, None, -zero), tensor(-0.0, 0.0, -0.0, 0.0, -0.0, NAN, -1))
    assert_same(run_node("Clip", b, dtype(3), dtype(2)), tensor(2, 2, 2, 2, 2, NAN, 2))
    assert_same(run_node("Clip", b, dtype(NAN), dtype(NAN)), b)
    if dtype is not bfloat16:
        assert_same(run_node("Clip", b, opset=6, min=NAN, max=NAN), b)
    for op, less in ("Less", True), ("LessOrEqual", True), ("Greater", False):
        assert_same(run_node(op, tensor(NAN, 1, 1), tensor(1, NAN, 2))[:3], np.bool_([0, 0, less]))


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_mod(dtype):
    a = np.array([0.0, -6, -1, 1, INF, 1, 2.0**15], dtype)
    b = np.array([-2, 3, INF, INF, 1, 0, 3 * 2.0**-14], dtype)
    floored = [-0.0, 0.0, INF, 1, NAN, NAN, 2.0**-13]
    assert_same(run_node("Mod", a, b, opset=28), np.array(floored, dtype))
    assert_same(run_node("Mod", a, b, fmod=1), np.array([0.0, -0.0, -1, *floored[3:]], dtype))


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "expected"),
    [
        ("Pow", [np.array([-0.0, -INF, 4]), np.array(0.5)], {}, np.array([0.0, INF, 2])),
        (
            "Pow",
            [np.float32([-1, -2, -0.5]), np.int64(2**60 + 1)],
            {},
            np.float32([-1, -INF, -0.0]),
        ),
        (
            "Pow",
            [np.float32([-1, -2, 0.5]), np.int64(-(2**60) - 1)],
            {},
            np.float32([-1, -0.0, INF]),
        ),
        ("Pow", [np.int64([3, 4, 2]), np.float32([39, 1.5, -1])], {}, np.int64([3**39, 8, 0])),
        ("Pow", [np.int32([-1, 2]), np.uint64(2**64 - 1)], {}, np.int32([-1, 0])),
        ("Mean", [np.array([1.5e308, 5e-324])] * 3, {}, np.array([1.5e308, 5e-324])),
        ("Sum", [np.array(v) for v in (1e308, 1e308, -1e308)], {}, np.array(1e308)),
        ("Sum", [np.float16(2048), np.float16([1]), np.float16([[1]])], {}, np.float16([[2050]])),
        ("Clip", [np.float32([-INF, INF])], {}, np.float32([-INF, INF])),
        (
            "Shrink",
            [np.int64([2**60 + 1, -5, 0, 1])],
            {"bias": 1.5},
            np.int64([2**60 - 1, -3, 0, 0]),
        ),
        ("Shrink", [np.uint8([255, 2, 3])], {"lambd": 2.5, "bias": 1.0}, np.uint8([254, 0, 2])),
        ("ThresholdedRelu", [np.float16([0.3, NAN])], {"alpha": 0.3}, np.float16([0.3, 0])),
        ("IsInf", [np.array([INF, -INF], float8_e5m2)], {"detect_positive": 0}, np.bool_([0, 1])),
        ("IsNaN", [np.array([NAN, 1], float8_e4m3fnuz)], {}, np.bool_([1, 0])),
        (
            "Where",
            [np.bool_([1, 0]), np.array("a", object), np.array("b", object)],
            {},
            np.array(["a", "b"], object),
        ),
    ],
)
def test_exact_answers(op, operands, attributes, expected):
    assert_same(run_node(op, *operands, **attributes), expected)


@pytest.mark.parametrize(
    ("shape", "axis", "aligned"),
    [((), None, ()), ((1, 1), 2, ()), ((4,), None, (4,)), ((2,), 0, (2, 1, 1)), ((3,), -2, (3, 1))],
)
def test_legacy_broadcast(shape, axis, aligned):
    a = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    b = np.arange(math.prod(shape), dtype=np.float32).reshape(shape) + 2
    for op, rule in ("Sub", np.subtract), ("Less", np.less):
        actual = run_node(op, a, b, opset=6, broadcast=1, axis=axis)
        assert_same(actual, rule(a, b.reshape(aligned)))


def test_prelu_slopes_were_once_per_channel():
    x, slope = -np.ones((1, 2, 2), np.float32), np.float32([2, 3])
    assert_same(run_node("PRelu", x, slope, opset=6), np.float32([[[-2, -2], [-3, -3]]]))
    assert_same(run_node("PRelu", x, slope, opset=7), np.float32([[[-2, -3], [-2, -3]]]))


@pytest.mark.parametrize(
    ("op", "shapes", "keywords", "cause"),
    [
        ("Add", [(2,), (3,)], {}, "cannot be broadcast"),
        ("Add", [(2, 2), (2,)], {"opset": 6}, "without broadcast"),
        ("Add", [(2,), (2, 2)], {"opset": 6, "broadcast": 1}, "cannot broadcast"),
        ("Add", [(2, 2), (2,)], {"opset": 6, "broadcast": 1, "axis": 2}, "at axis 2"),
        ("Max", [(2,), ()], {"opset": 7}, "before opset 8"),
        ("Mod", [(2,), (2,)], {}, "fmod = 1"),
        ("Clip", [(2,), (2,)], {}, "min must be a scalar"),
        ("PRelu", [(1,), (2,)], {}, "slope"),
        ("SwiGLU", [(2,), (1,)], {"opset": 28}, "must be equal"),
        ("Gelu", [(2,)], {"approximate": "fast"}, "approximate"),
    ],
)
def test_refusals(op, shapes, keywords, cause):
    with pytest.raises(refonnx.RefOnnxError, match=cause):
        run_node(op, *(np.ones(shape, np.float32) for shape in shapes), **keywords)
