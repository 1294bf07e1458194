"""Feeds in every form give the clean result, or a FeedError that names the cause."""

import enum
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import refonnx
from tests.support import assert_same, parse


class Exchanged:
    """A tensor of another library that speaks DLPack alone."""

    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


class Convertible:
    def __init__(self, x):
        self.x = x

    def __array__(self, dtype=None, copy=None):
        if self.x is None:
            raise RuntimeError("it is on another device")
        return self.x


class Colour(str, enum.Enum):  # noqa: UP042 (its str() is not its value)
    RED = "red"


def unaligned(x, _):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


def mapped(x, folder):
    np.save(folder / "x.npy", x)
    return np.load(folder / "x.npy", mmap_mode="r")


FORMS = {
    "fortran": lambda x, _: np.asfortranarray(x),
    "negative strides": lambda x, _: x[::-1, ::-1].copy()[::-1, ::-1],
    "zero strides": lambda x, _: np.broadcast_to(x[0], x.shape),
    "gaps": lambda x, _: x.repeat(2, 1)[:, ::2],
    "big-endian": lambda x, _: x.astype(x.dtype.newbyteorder(">")),
    "unaligned": unaligned,
    "mapped": mapped,
    "matrix": lambda x, _: x.view(np.matrix),
    "masked": lambda x, _: np.ma.array(x, mask=False),
    "lists": lambda x, _: x.tolist(),
    "rows": lambda x, _: tuple(x),
    "buffer": lambda x, _: memoryview(x),
    "dlpack": lambda x, _: Exchanged(x),
    "__array__": lambda x, _: Convertible(x),
}


@pytest.mark.parametrize("columns", [3, 40_000])
@pytest.mark.parametrize("form", FORMS)
def test_every_layout_gives_the_same_result(form, columns, tmp_path):
    model = parse("""g (float[3, N] x) => (float[3, N] y, float[1, N] s, float[3, N] x)
        <int64[1] a = {0}> { y = Mul(x, x) s = ReduceSum(x, a) }""")
    x = np.tile(np.arange(columns, dtype=np.float32) % 97, (3, 1))
    if form != "zero strides":
        x[1] += 1
    outputs = refonnx.run(model, {"x": FORMS[form](x, tmp_path)})
    assert_same(outputs, [x * x, x.sum(0, keepdims=True), x])
    assert all(type(y) is np.ndarray and y.flags.carray for y in outputs)


def fed(declared, value):
    model = parse(f"g ({declared or 'float'} x) => (float x) {{}}")
    model.graph.output[0].ClearField("type")
    if not declared:
        model.graph.input[0].ClearField("type")
    return refonnx.run(model, {"x": value})[0]


def strings(value):
    return np.array(value, object)


@pytest.mark.parametrize(
    ("declared", "value", "expected"),
    [
        ("float", 0.1, np.float32(0.1)),
        ("float", np.float64(0.1), np.float32(0.1)),
        ("float", np.int8(3), np.float32(3)),
        ("float", Fraction(1, 4), np.float32(0.25)),
        ("float", 1e-60, np.float32(0)),
        ("float[3]", [True, np.inf, np.nan], np.float32([1, np.inf, np.nan])),
        # Just over a tie: by way of float64 it would round down.
        ("float[2]", [2**70 + 2**46 + 1, 0.5], np.float32([2**70 + 2**47, 0.5])),
        ("float[2]", [2**60 + 2**36 + 1, 0.5], np.float32([2**60 + 2**37, 0.5])),
        ("double[2]", [2**70 + 1, np.nan], np.float64([2**70, np.nan])),
        ("float[2]", [2**70, -np.inf], np.float32([2**70, -np.inf])),
        ("float16", 65519, np.float16(65504)),
        ("bfloat16", 1.5, ml_dtypes.bfloat16(1.5)),
        ("float", ml_dtypes.bfloat16(1.5), np.float32(1.5)),
        ("int64", 2.0, np.int64(2)),
        ("int64", np.int32(2), np.int64(2)),
        ("int64[2]", [2**62 + 1, 1.0], np.int64([2**62 + 1, 1])),
        ("uint64[2]", [2**64 - 1, 1], np.array([2**64 - 1, 1], np.uint64)),
        ("int64[2]", np.array([1, 2], np.longlong), np.int64([1, 2])),
        ("int4[2]", [-8, 7], np.array([-8, 7], ml_dtypes.int4)),
        ("bool[2]", [1, 0.0], np.array([True, False])),
        ("int32[0]", [], np.zeros(0, np.int32)),
        ("int32[3]", range(3), np.int32([0, 1, 2])),
        ("complex64[2]", [1, 2j], np.complex64([1, 2j])),
        ("string", "é", strings("é")),
        ("string[0]", [], strings([])),
        ("string[3]", ["a\0", b"\xc3\xa9", Colour.RED], strings(["a\0", "é", "red"])),
        ("string[2]", np.array(["a", "é"], ">U1"), strings(["a", "é"])),
        ("string[2]", np.array([b"a", b"bc"]), strings(["a", "bc"])),
        ("string[2]", np.array(["a", "b"], np.dtypes.StringDType()), strings(["a", "b"])),
        ("seq(float[?])", ([1], np.float32([2, 3])), [np.float32([1]), np.float32([2, 3])]),
        ("optional(int8)", 1, np.int8(1)),
        ("", ["a\0"], strings(["a\0"])),
    ],
)
def test_values_convert_to_the_declared_type(declared, value, expected):
    result = fed(declared, value)
    assert_same(result, expected)
    if isinstance(result, np.ndarray):
        assert result.dtype.char == expected.dtype.char


@pytest.mark.parametrize(
    ("declared", "value", "cause"),
    [
        ("int64", 1.5, "holds 1.5"),
        ("int64", np.float32(1.5), "holds 1.5"),
        ("int64", np.nan, "holds nan"),
        ("int64", 2**63, "does not fit"),
        ("int64", 2.0**63, "does not fit"),
        pytest.param("double", 10**5000, "integer of 16610 bits", id="enormous"),
        ("uint64[2]", [2**63, -1], "holds -1"),
        ("uint64", -1, "holds -1"),
        ("uint8[2]", [1, 300], "holds 300"),
        ("int4", 8, "holds 8"),
        ("bool", 2, "holds 2"),
        ("float", 1e39, "does not fit"),
        ("float16", 65520, "does not fit"),
        ("float8e4m3fn", 1000, "does not fit"),
        ("float8e4m3fn", np.inf, "does not fit"),
        ("float4e2m1", 100, "does not fit"),
        ("float", 1j, "holds 1j"),
        ("float", "1", "of type str"),
        ("float[2]", [1, "2"], "of type str"),
        ("float[2]", [1, None], "of type NoneType"),
        ("float", None, "is None"),
        ("float", {}, "has type dict"),
        ("int64", np.timedelta64(1), "timedelta64"),
        ("float[2]", np.zeros(2), "has type float64, but the model takes float32"),
        ("int64[2]", np.zeros(2, np.int32), "has type int32"),
        ("float[2]", Exchanged(np.zeros(2)), "has type float64"),
        ("float[2]", np.array([1.0, 2.0], object), "has type object"),
        ("float[2]", Convertible(None), "another device"),
        ("float[2]", np.ma.array(np.float32([1, 2]), mask=[0, 1]), "masked"),
        ("float[1, 2]", [np.ma.array([1, 2], mask=[0, 1])], "masked"),
        ("", np.zeros(2, "M8[s]"), "ONNX lacks it"),
        ("", np.zeros(2, "f4,f4"), "ONNX lacks it"),
        ("string[2]", ["a", 1], "of type int"),
        ("string[2]", strings(["a", None]), "of type NoneType"),
        ("string[2]", np.zeros(2), "has type float64"),
        ("string", b"\xff", "UTF-8"),
        ("string", "\ud800", "UTF-8"),
        ("float[2, ?]", [[1], [1, 2]], "ragged"),
        ("string[2, ?]", [["a"], ["a", "b"]], "ragged"),
        ("float[2]", [[1, 2]], "has rank 2, not 1"),
        ("float[?, 3]", [[1, 2]], "wrong size in dimension 1"),
        ("seq(float[1])", np.zeros((1, 1), np.float32), "must be a list"),
        ("seq(float[1])", [np.float32([1]), np.int64([1])], "item 1 of feed 'x' has type int64"),
        ("", [np.float32([1]), np.int64([1])], "mixes element types"),
        ("map(int64, float)", {"a": 1.0}, "a key of feed 'x'"),
        ("map(string, float)", {"a": 1.0, b"a": 2.0}, "distinct"),
        ("map(string, int64)", {"a": 1.5}, "a value of feed 'x'"),
        ("optional(int8)", 300, "holds 300"),
    ],
)
def test_a_bad_feed_is_refused_with_its_cause(declared, value, cause):
    with pytest.raises(refonnx.FeedError) as caught:
        fed(declared, value)
    assert cause in str(caught.value).splitlines()[0]


@pytest.mark.parametrize(
    ("feeds", "cause"),
    [
        ({}, "missing feed for input 'input_ids'"),
        ({"Input_id": 1}, "did you mean 'input_ids'"),
        ({0: 1}, "unknown input 0"),
        ([1], "must map input names"),
    ],
)
def test_missing_and_unknown_feeds(feeds, cause):
    with pytest.raises(refonnx.FeedError, match=cause):
        refonnx.run(parse("g (int64 input_ids) => (int64 y) { y = Neg(input_ids) }"), feeds)


def test_containers_share_nothing_with_feeds_or_the_model():
    model = parse("""g (seq(float[1]) s, map(int64, float) m)
        => (seq(float[1]) s, seq(float[1]) t, map(int64, float) m) <float[1] w = {5}>
        { t = SequenceInsert(s, w) }""")
    session = refonnx.Session(model)
    feeds = {"s": [np.float32([1])], "m": {3: np.array(2, np.float32)}}
    for _ in range(2):
        s, t, m = session.run(feeds)
        assert (type(s), type(t), type(m)) == (list, list, dict)
        for value, expected in zip((*s, *t, m[3]), (1, 1, 5, 2), strict=True):
            assert value == expected
            value[...] = -1
        s.clear()
    assert feeds["s"][0].flags.writeable
