"""MatMul, Gemm, Conv and BatchNormalization in C."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refonnx
from refonnx.values.dtypes import BFLOAT16, FLOAT16, FLOAT32
from tests.native.harness import FLOATS, assert_exact, assert_near, c_paths, numpy_path, tensors
from tests.support import assert_same, node_model, run_node

NARROW = st.sampled_from([FLOAT32, FLOAT16, BFLOAT16])
KINDS = ("plain", "mixed")
seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def assert_sums(op, *inputs, **keywords):
    """The same bits on every level, and within the promise of numpy's float64 sums."""
    first, *others = c_paths(op, *inputs, **keywords)
    for outputs in others:
        assert_same(outputs, first)
    (rounded,) = numpy_path(op, *inputs, **keywords)
    (wide,) = numpy_path(op, *inputs, precision="float64", **keywords)
    sizes = [np.abs(np.nan_to_num(x.astype(np.float64), posinf=0, neginf=0)) for x in inputs]
    (magnitude,) = numpy_path(op, *sizes, **keywords)
    assert_near(first[0], rounded, wide, slack=2.0**-43 * magnitude + 2.0**-1000)


# Around a strip, a panel, a block and a pass.
ROWS = st.sampled_from([1, 5, 6, 7, 13, 540])
COLUMNS = st.sampled_from([16, 17, 24, 64, 193])
DEPTHS = st.sampled_from([1, 3, 64, 192, 193, 400])


@seeded
@given(st.data(), NARROW, ROWS, DEPTHS, COLUMNS)
def test_mat_mul(data, dtype, rows, depth, columns):
    batches = [((), ()), ((2,), ()), ((), (3,)), ((2, 1), (1, 2))]
    left, right = data.draw(st.sampled_from(batches[:1] if rows > 100 else batches))
    a = data.draw(tensors((*left, rows, depth), dtype, KINDS))
    assert_sums("MatMul", a, data.draw(tensors((*right, depth, columns), dtype, KINDS)))


@seeded
@given(st.data(), NARROW, st.sampled_from([1, 7]), DEPTHS, COLUMNS, st.booleans(), st.booleans())
def test_gemm(data, dtype, rows, depth, columns, trans_a, trans_b):
    shapes = [(rows, depth)[:: -1 if trans_a else 1], (depth, columns)[:: -1 if trans_b else 1]]
    shapes += data.draw(st.sampled_from([[], [()], [(columns,)], [(rows, 1)], [(rows, columns)]]))
    inputs = [data.draw(tensors(shape, dtype, KINDS)) for shape in shapes]
    assert_sums("Gemm", *inputs, transA=int(trans_a), transB=int(trans_b))


@seeded
@given(st.data(), NARROW, st.sampled_from([(90,), (14, 23), (9, 9, 11)]))
def test_conv(data, dtype, sizes):
    def each(low, high, count=None):
        return [data.draw(st.integers(low, high)) for _ in range(count or len(sizes))]

    batch, group = each(1, 2, 2)
    channels, maps = data.draw(st.sampled_from([1, 3, 25])), group * data.draw(st.integers(1, 7))
    shapes = [(batch, group * channels, *sizes), (maps, channels, *each(1, 3)), (maps,)]
    inputs = [data.draw(tensors(shape, dtype, KINDS)) for shape in shapes[: each(2, 3, 1)[0]]]
    slides = {"strides": each(1, 2), "dilations": each(1, 2), "pads": each(0, 2, 2 * len(sizes))}
    assert_sums("Conv", *inputs, group=group, **slides)


@seeded
@given(st.data(), st.sampled_from(FLOATS), st.sampled_from([(2, 3, 9), (1, 5, 8, 9), (3, 1, 70)]))
def test_batch_normalization(data, dtype, shape):
    parameters = [data.draw(tensors(shape[1:2], dtype, KINDS)) for _ in range(4)]
    x = data.draw(tensors(shape, dtype))
    scale, bias, mean, var = (p.astype("f8").reshape(-1, *[1] * (x.ndim - 2)) for p in parameters)
    with np.errstate(all="ignore"):  # Only numpy can tell whether an intermediate overflowed.
        plain = (x.astype("f8") - mean) * (scale / np.sqrt(var + 0.25)) + bias
    unsure = dtype != FLOAT32 and not np.isfinite(plain).all()  # The others share one C loop.
    assert_exact("BatchNormalization", x, *parameters, epsilon=0.25, may_decline=unsure)


def test_a_sum_is_kept_in_float64_between_passes():
    a = np.ones((8, 1000), np.float32)
    a[:, 0], a[:, -1] = 2.0**40, -(2.0**40)
    for (y,) in c_paths("MatMul", a, np.ones((1000, 8), np.float32)):
        assert_same(y, np.full((8, 8), 998, np.float32))


def test_gemm_with_factors_is_left_to_numpy():
    ones = np.ones((64, 64), np.float32)
    assert_same(run_node("Gemm", ones, ones, ones, alpha=0.5, beta=3.0), 35 * ones)


def test_a_long_product_keeps_to_the_time_limit():
    x = np.broadcast_to(np.float32(1), (2048, 1 << 17))
    with pytest.raises(refonnx.LimitError, match="time limit"):
        refonnx.run(
            *node_model("MatMul", x[:6], x.T), limits=refonnx.Limits(seconds=0.01), threads=1
        )
