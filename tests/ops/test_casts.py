"""Cast, CastLike and BitCast. Rounding itself is tested in tests/values/test_rounding.py."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto as T

import refonnx
from refonnx.ops.core.schemas import signature_of
from refonnx.values.dtypes import bit_width, code_of
from tests.support import assert_same, run_node

INF, NAN = np.inf, np.nan


def strings(*texts):
    return np.array(texts, object)


@pytest.mark.parametrize("source", signature_of("", "Cast", 28).inputs[0].dtypes, ids=str)
def test_every_pair_of_types(source):
    def one(dtype):
        return np.array("1" if dtype.kind == "O" else 1, dtype)

    for target in signature_of("", "Cast", 28).outputs[0].dtypes:
        assert_same(run_node("Cast", one(source), to=code_of(target), opset=28), one(target))
        empty = run_node("Cast", np.empty((0, 2), source), to=code_of(target), opset=28)
        assert_same(empty, np.empty((0, 2), target))


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (
            strings("+INF", "-inf", "nAn", "1E8", "-0", ".5"),
            np.float32([INF, -INF, NAN, 1e8, -0.0, 0.5]),
        ),
        (strings("1e99999999999999999999", "1e-99999999999999999999"), np.float32([INF, 0])),
        (strings("16777217.0000000000000000001", "16777217"), np.float32([16777218, 16777216])),
        (strings("-2050.9999999999999999999", "2051"), np.float16([-2050, 2052])),
        (strings("9007199254740993", "-100.5", "1e3"), np.int64([2**53 + 1, -100, 1000])),
        (strings("18446744073709551615"), np.uint64([2**64 - 1])),
        (strings("0", "0.5"), np.bool_([0, 1])),
        (np.float32([0.1, 3, 1e20, NAN, -INF]), strings("0.1", "3", "1e+20", "NaN", "-INF")),
        (np.float64([0.1 + 0.2, -0.0]), strings("0.30000000000000004", "-0")),
        (np.uint64([2**64 - 1]), strings("18446744073709551615")),
        (np.float32([NAN, -0.0, 1e-45]), np.bool_([1, 0, 1])),
    ],
)
def test_cast_and_cast_like(x, expected):
    assert_same(run_node("Cast", x, to=code_of(expected.dtype)), expected)
    assert_same(run_node("CastLike", x, expected[:0]), expected)


def test_the_first_version_names_its_type():
    assert_same(run_node("Cast", np.float32([2.5]), to="INT32", opset=1), np.int32([2]))


@pytest.mark.parametrize(("opset", "infinity"), [(19, NAN), (23, NAN), (24, 240)])
def test_infinity_to_fnuz(opset, infinity):
    y = run_node("Cast", np.float32([INF, 1e9]), to=T.FLOAT8E4M3FNUZ, opset=opset)
    assert_same(y, np.array([infinity, 240], ml_dtypes.float8_e4m3fnuz))


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize(
    ("mode", "rounded"), [("up", [1, 2, 2, 2]), ("down", [1, 1, 1, 1]), ("nearest", [1, 1, 2, 2])]
)
def test_float8e8m0(mode, rounded, saturate):
    x = np.array([1, 1 + 2.0**-52, 1.5, 1.9, NAN, 0, 2.0**-130, 2.0**130, INF])
    y = run_node("Cast", x, to=T.FLOAT8E8M0, round_mode=mode, saturate=saturate, opset=24)
    beyond = [2.0**-127] * 2 + [2.0**127] * 2 if saturate else [NAN] * 4
    assert_same(y.astype(float), np.array([*rounded, NAN, *beyond]))


def test_bit_cast():
    assert_same(run_node("BitCast", np.float32(-1), to=T.UINT32, opset=26), np.uint32(0xBF800000))
    nibbles = run_node("BitCast", np.array([-1, 7], ml_dtypes.int4), to=T.FLOAT4E2M1, opset=26)
    assert_same(nibbles.astype(float), np.array([-6.0, 6.0]))
    dtypes = signature_of("", "BitCast", 26).inputs[0].dtypes
    for a, b in ((a, b) for a in dtypes for b in dtypes if bit_width(a) == bit_width(b)):
        there = run_node("BitCast", np.ones((), a), to=code_of(b), opset=26)
        assert_same(run_node("BitCast", there, to=code_of(a), opset=26), np.ones((), a))


def test_refusals():
    with pytest.raises(refonnx.RefOnnxError, match="bit width"):
        run_node("BitCast", np.zeros(2, ml_dtypes.int4), to=T.INT8, opset=26)
    with pytest.raises(refonnx.RefOnnxError, match="'1_0' is not a number"):
        run_node("Cast", strings("1_0"), to=T.FLOAT)
