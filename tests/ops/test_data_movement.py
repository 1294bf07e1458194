"""Shapes, slicing, indexing and creation."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from onnx import TensorProto, defs, helper, numpy_helper

import refonnx
from refonnx.values.dtypes import DTYPES_BY_NAME
from tests.support import assert_agrees_with_onnxruntime, assert_same, node_model, run_node

LOW, HIGH = -(2**63), 2**63 - 1
NEWEST = defs.onnx_opset_version()


def ramp(*shape):
    return np.arange(1, math.prod(shape) + 1, dtype=np.float32).reshape(shape)


def i64(*values):
    return np.array(values, np.int64)


def agree(op, *inputs, **keywords):
    assert_agrees_with_onnxruntime(op, *inputs, rtol=0, atol=0, **keywords)


def case(op, *inputs, **keywords):
    return pytest.param(op, inputs, keywords, id=op)


X = ramp(2, 3, 4)
MOVES = [
    case("Identity", X),
    case("Reshape", X, i64(0, -1)),
    case("Reshape", ramp(1, 1), i64()),
    case("Reshape", ramp(0, 3), i64(3, 0), allowzero=1),
    *(case("Flatten", X, axis=axis) for axis in range(-3, 4)),
    case("Flatten", ramp(), axis=0),
    case("Squeeze", ramp(1, 2, 1)),
    case("Squeeze", ramp(1, 2, 1), i64(-1)),
    case("Unsqueeze", X, i64(-1, 0, 2)),
    case("Transpose", X, perm=[1, 2, 0]),
    case("Transpose", ramp()),
    case("Expand", ramp(3, 1), i64(2, 1, 4)),
    case("Expand", ramp(3, 1), i64(0)),
    case("Tile", X, i64(2, 1, 3)),
    case("Tile", X, i64(2, 0, 3)),
    case("Tile", ramp(), i64()),
    case("Concat", X, ramp(2, 0, 4), ramp(2, 1, 4), axis=-2),
    case("Split", X, i64(1, 0, 3), axis=-1, outputs=3),
    case("Split", ramp(7), num_outputs=3, outputs=3),
    case("Slice", X, i64(-1, 1), i64(LOW, HIGH), i64(-1, 1), i64(-2, 1)),
    case("Pad", X, i64(0, 1, -1, 0, 2, 1), X[0, 0, 1, ...]),
    case("Pad", X, i64(2, 1), None, i64(-1), mode="reflect"),
    case("CenterCropPad", X, i64(6, 1), axes=[1, -1]),
    case("DepthToSpace", ramp(1, 8, 2, 3), blocksize=2),
    case("DepthToSpace", ramp(1, 8, 2, 3), blocksize=2, mode="CRD"),
    case("SpaceToDepth", ramp(1, 2, 4, 6), blocksize=2),
    *(case("Trilu", X, np.int64(k), upper=up) for k in (-5, -1, 0, 2) for up in (0, 1)),
    case("ReverseSequence", X, i64(2, 1, 2)),
    case("ReverseSequence", X, i64(3, 2), batch_axis=0, time_axis=1),
    case("Gather", X, np.int32([[0, -3], [2, 1]]), axis=1),
    case("Gather", ramp(3), np.int64(-1)),
    case("GatherElements", X, i64(-1, 0, 3, 3, 1, 2).reshape(1, 1, 6), axis=2),
    case("GatherND", X, i64(1, -1, 0, 2).reshape(2, 2)),
    case("GatherND", X, i64(1, -1, 0, 2).reshape(2, 2, 1), batch_dims=1),
    case("GatherND", X, i64(1, -1, 0, 2, 3, -4).reshape(2, 3, 1), batch_dims=2),
    case("Compress", X, np.array([False, True]), axis=-1),
    case("Compress", X, np.array([True, False, True])),
    *(
        case("OneHot", i64(0, -1, 3, -4).reshape(2, 2), np.int64(3), ramp(2), axis=a)
        for a in (0, 1, -1)
    ),
    case("ScatterElements", X, i64(-1, 0).reshape(1, 2, 1), ramp(1, 2, 1), axis=2),
    case("ScatterND", X, i64(1, -1, 0, 0).reshape(2, 2), ramp(2, 4)),
]


@pytest.mark.parametrize(
    ("op", "inputs", "keywords"),
    [
        *MOVES,
        *(case("Shape", X, start=s, end=e) for s, e in [(-9, 9), (1, -1), (2, 1), (LOW, HIGH)]),
        case("Size", ramp(2, 0)),
        case("NonZero", np.float32([[0, -0.0, np.nan], [1, 0, 2]])),
        case("Squeeze", ramp(1, 2, 1), axes=[2], opset=11),
        case("Unsqueeze", X, axes=[3, 0], opset=9),
        case("Split", X, axis=2, outputs=2, opset=13),
        case("Split", X, split=[1, 2], axis=1, outputs=2, opset=9),
        case("Slice", X, starts=[1, -2], ends=[9, -1], opset=9),
        case("Pad", X, pads=[0, 1, 0, 0, 0, 2], value=0.1, opset=9),
        case("Scatter", ramp(3), i64(2), ramp(1), opset=9),
        *(case("EyeLike", ramp(3, 4), k=k, dtype=TensorProto.INT32) for k in (-3, -1, 0, 2, 9)),
        case("ConstantOfShape", i64(2, 0)),
        case("ConstantOfShape", i64(), value=numpy_helper.from_array(i64(HIGH))),
        case("Constant", value_floats=[0.1, -0.0]),
        case("Constant", value_int=HIGH),
        case("Constant", value_strings=["a", "é"]),
    ],
)
def test_agrees_with_onnxruntime(op, inputs, keywords):
    agree(op, *inputs, **keywords)


def convert(x, dtype):
    if dtype == np.dtype(object):
        return np.array([str(int(v)) if v else "" for v in x.flat], object).reshape(x.shape)
    with np.errstate(invalid="ignore"):  # The narrowest types cannot hold every value.
        return x.astype(dtype)


@pytest.mark.parametrize(("op", "inputs", "keywords"), MOVES)
def test_every_type_moves_as_float32_does(op, inputs, keywords):
    schema = defs.get_schema(op)
    variable = schema.outputs[0].type_str
    (allowed,) = [c for c in schema.type_constraints if c.type_param_str == variable]
    expected = run_node(op, *inputs, **keywords)
    for name in allowed.allowed_type_strs:
        if name.startswith("tensor("):
            dtype = DTYPES_BY_NAME[name[7:-1]]
            typed = [x if x is None or x.dtype != np.float32 else convert(x, dtype) for x in inputs]
            actual = run_node(op, *typed, opset=NEWEST, **keywords)
            if isinstance(expected, tuple):
                assert_same(actual, [convert(y, dtype) for y in expected])
            else:
                assert_same(actual, convert(expected, dtype))


def test_slice_follows_the_clamping_rules():
    bounds = [LOW, -5, -4, -3, -1, 0, 1, 3, 4, HIGH]
    for size in (0, 3):
        model, feeds = node_model("Slice", ramp(size), i64(0), i64(0), i64(0), i64(1))
        session = refonnx.Session(model)
        for start, end, step in itertools.product(bounds, bounds, [LOW, -2, -1, 1, 2, HIGH]):
            first, last = (at + size if at < 0 else at for at in (start, end))
            top = size if step > 0 else size - 1
            first, last = min(max(first, 0), top), min(max(last, 0 if step > 0 else -1), top)
            (y,) = session.run(feeds | {"x1": i64(start), "x2": i64(end), "x4": i64(step)})
            assert y.tolist() == [at + 1 for at in range(first, last, step)]


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pads_longer_than_the_axis_and_negative_pads(mode):
    for size, begin, end in itertools.product([1, 2, 4], [0, 1, 9], [0, 7]):
        x = ramp(2, size)
        expected = np.pad(x, [(1, 0), (begin, end)], mode)
        assert_same(run_node("Pad", x, i64(1, begin, 0, end), mode=mode), expected)
    agree("Pad", ramp(2, 5), i64(0, -1, 0, 2), mode=mode)


def test_constant_pad_may_crop_past_the_data():
    assert_same(run_node("Pad", ramp(3), i64(-5, 4), np.float32(7)), np.float32([7, 7]))
    assert_same(run_node("Pad", ramp(3), i64(4, -5), np.float32(7)), np.float32([7, 7]))


def test_opset_1():
    assert_same(run_node("Reshape", X, shape=[0, -1], opset=1), X.reshape(2, 12))
    assert_same(run_node("Tile", X, np.float32(2), np.float32(1), opset=1), np.tile(X, (1, 2, 1)))
    assert_same(run_node("Concat", X, X, opset=1), np.hstack([X, X]))
    assert_same(run_node("Pad", ramp(1), paddings=[1, 0], opset=1), np.float32([0, 1]))
    parts = run_node("Split", ramp(3), np.float32([1, 2]), outputs=2, opset=1)
    assert_same(parts, [np.float32([1]), np.float32([2, 3])])


@pytest.mark.skipif(NEWEST < 28, reason="SpaceToDepth has no mode")
@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_space_to_depth_undoes_depth_to_space(mode):
    x, keywords = ramp(2, 18, 2, 3), {"blocksize": 3, "mode": mode, "opset": 28}
    assert_same(run_node("SpaceToDepth", run_node("DepthToSpace", x, **keywords), **keywords), x)


def test_extreme_diagonals_and_masked_values():
    x = np.float32([[np.inf, np.nan], [-np.inf, -1]])
    for k, upper in [(LOW, 1), (HIGH, 0)]:
        assert_same(run_node("Trilu", x, np.int64(k), upper=upper), x)
        assert_same(run_node("Trilu", x, np.int64(k), upper=1 - upper), np.zeros_like(x))
        assert_same(run_node("EyeLike", x, k=k), np.zeros_like(x))


def test_one_hot_never_wraps_an_index():
    def hot(indices, **keywords):
        return run_node("OneHot", indices, np.float32(2.9), i64(0, 1), **keywords).tolist()

    assert hot(np.uint64([2**64 - 1, 1])) == [[0, 0], [0, 1]]
    assert hot(np.float16([np.nan, np.inf, -0.5, 1.9, -2.5])) == [
        [0, 0],
        [0, 0],
        [1, 0],
        [0, 1],
        [1, 0],
    ]
    assert hot(np.int8(-1)) == [0, 1]
    assert hot(np.int8(5)) == hot(np.int8(-1), opset=9) == [0, 0]
    assert run_node("OneHot", np.int8([-1]), np.int64(300), i64(0, 1)).argmax() == 299


def test_non_zero_of_strings():
    assert_same(run_node("NonZero", np.array(["", "0", "a"], object)), np.int64([[1, 2]]))


def test_sparse_constant():
    values, indices = numpy_helper.from_array(ramp(2), "v"), numpy_helper.from_array(i64(1, 3))
    sparse = helper.make_sparse_tensor(values, indices, [2, 2])
    assert_same(run_node("Constant", sparse_value=sparse), np.float32([[0, 1], [0, 2]]))


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64])
def test_integer_range_at_the_limits(dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    for bounds in [(low, high, high), (high, low, low), (high - 3, high, 1), (low, high, -1)]:
        assert_same(run_node("Range", *map(dtype, bounds)), np.array(range(*bounds), dtype))


def test_float_range_neither_drifts_nor_overflows():
    step = np.float32(0.1)
    y = run_node("Range", np.float32(0), np.float32(1000), step)
    assert_same(y, np.float32([float(Fraction(float(step)) * i) for i in range(10_000)]))
    big = 2.0**1023
    assert run_node("Range", -1.5 * big, 1.75 * big, big).tolist() == [
        big * f for f in (-1.5, -0.5, 0.5, 1.5)
    ]
    assert run_node("Range", 0.0, 1e-300, 1e300).tolist() == [0]


@pytest.mark.parametrize(
    ("cause", "call"),
    [
        ("one -1", case("Reshape", X, i64(-1, -1))),
        ("one -1", case("Reshape", X, i64(-2, 12))),
        ("ambiguous", case("Reshape", ramp(0), i64(0, -1), allowzero=1)),
        ("no dimension to copy", case("Reshape", ramp(0), i64(1, 0))),
        ("counts differ", case("Reshape", ramp(0), i64(2**32, 2**32))),
        ("out of range", case("Flatten", X, axis=4)),
        ("cannot squeeze", case("Squeeze", X, i64(0))),
        ("twice", case("Unsqueeze", X, i64(0, -5))),
        ("permutation", case("Transpose", X, perm=[0, 1, -1])),
        ("negative", case("Expand", ramp(1), i64(-1))),
        ("entries", case("Tile", X, i64(2))),
        ("concatenated", case("Concat", X, ramp(2, 3), axis=2)),
        ("either", case("Split", X, outputs=2)),
        ("equal parts", case("Split", ramp(5), outputs=2, opset=13)),
        ("equal parts", case("Split", ramp(5), outputs=4, num_outputs=4)),
        ("sums to", case("Split", ramp(5), i64(1, 2), outputs=2)),
        ("step", case("Slice", X, i64(0), i64(1), i64(0), i64(0))),
        ("remove more", case("Pad", ramp(2), i64(-2, -1))),
        ("no elements", case("Pad", ramp(0), i64(1, 0), mode="edge")),
        ("divisible", case("DepthToSpace", ramp(1, 3, 1, 1), blocksize=2)),
        ("out of bounds", case("Gather", ramp(2, 0), i64(2))),
        ("larger than data", case("GatherElements", ramp(2, 1), np.zeros((1, 2), np.int64))),
        ("out of bounds", case("GatherND", X, i64(0, -4))),
        ("out of bounds", case("Compress", ramp(1), np.array([True, True]))),
        ("must lie in", case("ReverseSequence", X, i64(3, 1, 1))),
        ("depth", case("OneHot", i64(0), np.float32("nan"), ramp(2))),
        ("exactly one", case("Constant", value_int=1, value_float=1.0)),
        ("delta", case("Range", 0, 1, 0)),
        ("no end", case("Range", 0.0, np.nan, 1.0)),
        ("memory limit", case("Range", 0, HIGH, 1)),
        ("memory limit", case("Expand", ramp(1), i64(2**40, 2**40))),
        ("memory limit", case("Tile", ramp(4), i64(2**62))),
        ("memory limit", case("Pad", ramp(1), i64(HIGH, HIGH), mode="edge")),
        ("memory limit", case("ConstantOfShape", i64(2**50))),
        ("memory limit", case("OneHot", i64(0), np.int64(2**50), ramp(2))),
    ],
)
def test_refusals(cause, call):
    op, inputs, keywords = call.values
    with pytest.raises(refonnx.RefOnnxError, match=cause):
        run_node(op, *inputs, **keywords)
