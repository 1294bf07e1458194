"""MatMul, Gemm, Einsum, the convolutions and the norms of channels in C."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import refonnx
from refonnx.values.dtypes import FLOAT32
from tests.native.harness import (
    FLOATS,
    NARROW,
    SOME_SPECIAL,
    assert_exact,
    assert_rounded,
    assert_sums,
    c_paths,
    random_values,
    seeded,
    tensors,
    windows,
)
from tests.support import assert_same, node_model

# Around a strip, a panel, a block and a pass.
ROWS = st.sampled_from([1, 2, 3, 8, 9, 12, 13, 540])
COLUMNS = st.sampled_from([16, 17, 24, 64, 193, 700])
DEPTHS = st.sampled_from([1, 3, 64, 192, 193, 400])


@seeded
@given(st.data(), NARROW, ROWS, DEPTHS, COLUMNS)
def test_mat_mul(data, dtype, rows, depth, columns):
    batches = [((), ()), ((2,), ()), ((), (3,)), ((2, 1), (1, 2))]
    left, right = data.draw(st.sampled_from(batches[:1] if rows > 100 else batches))
    a = data.draw(tensors((*left, rows, depth), dtype, SOME_SPECIAL))
    assert_sums("MatMul", a, data.draw(tensors((*right, depth, columns), dtype, SOME_SPECIAL)))


@seeded
@given(
    st.data(), NARROW, st.sampled_from([1, 7, 11]), DEPTHS, COLUMNS, st.booleans(), st.booleans()
)
def test_gemm(data, dtype, rows, depth, columns, trans_a, trans_b):
    shapes = [(rows, depth)[:: -1 if trans_a else 1], (depth, columns)[:: -1 if trans_b else 1]]
    shapes += data.draw(st.sampled_from([[], [()], [(columns,)], [(rows, 1)], [(rows, columns)]]))
    inputs = [data.draw(tensors(shape, dtype, SOME_SPECIAL)) for shape in shapes]
    assert_sums("Gemm", *inputs, transA=int(trans_a), transB=int(trans_b))


@seeded
@given(st.data(), NARROW, st.sampled_from([(90,), (14, 23), (9, 9, 11)]))
def test_conv(data, dtype, sizes):
    def each(low, high, count=None):
        return [data.draw(st.integers(low, high)) for _ in range(count or len(sizes))]

    batch, group = each(1, 2, 2)
    channels, maps = data.draw(st.sampled_from([1, 3, 25])), group * data.draw(st.integers(1, 7))
    shapes = [(batch, group * channels, *sizes), (maps, channels, *each(1, 3)), (maps,)]
    inputs = [
        data.draw(tensors(shape, dtype, SOME_SPECIAL)) for shape in shapes[: each(2, 3, 1)[0]]
    ]
    slides = {"strides": each(1, 2), "dilations": each(1, 2), "pads": each(0, 2, 2 * len(sizes))}
    assert_sums("Conv", *inputs, group=group, **slides)


@seeded
@given(
    st.data(),
    st.sampled_from(FLOATS),
    st.sampled_from([(2, 3, 9), (1, 5, 8, 9), (3, 1, 70), (9, 5), (2, 4, 3)]),
)
def test_batch_normalization(data, dtype, shape):
    parameters = [data.draw(tensors(shape[1:2], dtype, SOME_SPECIAL)) for _ in range(4)]
    x = data.draw(tensors(shape, dtype))
    scale, bias, mean, var = (p.astype("f8").reshape(-1, *[1] * (x.ndim - 2)) for p in parameters)
    with np.errstate(all="ignore"):  # Only numpy can tell whether an intermediate overflowed.
        plain = (x.astype("f8") - mean) * (scale / np.sqrt(var + 0.25)) + bias
    unsure = dtype != FLOAT32 and not np.isfinite(plain).all()  # The others share one C loop.
    unsure |= dtype.itemsize == 8 and x[0, 0].size < 8
    assert_exact("BatchNormalization", x, *parameters, epsilon=0.25, may_decline=unsure)


@seeded
@given(st.data(), NARROW, st.sampled_from([16, 33, 300]), st.sampled_from([17, 40]))
def test_a_matrix_and_a_few_vectors(data, dtype, depth, size):
    shapes = [
        [(depth,), (depth, size)],
        [(size, depth), (depth,)],
        [(2, size, depth), (depth, 3)],
        [(3, 1, depth), (2, 1, depth, size)],
    ]
    rng = np.random.default_rng(depth)
    operands = [random_values(rng, s, dtype, "mixed") for s in data.draw(st.sampled_from(shapes))]
    assert_sums(
        "MatMul",
        *(data.draw(st.sampled_from([x, x.T.copy().T])) if x.ndim < 3 else x for x in operands),
    )


@pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f2")], ids=str)
@pytest.mark.parametrize(
    ("equation", "in_c"),
    [
        *(
            (text, True)
            for text in ("bqhd,bkhd->bhqk", "...qd,...kd->...kq", "qhd,dkh->kq", "qd,kd")
        ),
        *((text, False) for text in ("qdd,kd->qk", "qhd,kd->qk", "qd,kd->qkd")),
    ],
)
def test_einsum(equation, in_c, dtype):
    sizes, rng = {"b": 2, "q": 9, "h": 3, "d": 20, "k": 17, ".": 2}, np.random.default_rng(0)
    terms = equation.replace("...", ".").partition("->")[0].split(",")
    operands = [random_values(rng, [sizes[k] for k in term], dtype, "plain") for term in terms]
    assert_sums("Einsum", *operands, equation=equation, may_decline=not in_c)


@seeded
@given(st.data(), NARROW, st.sampled_from([(70,), (2300,), (3, 9), (14, 23), (75, 61), (3, 700)]))
def test_conv_with_few_filters(data, dtype, sizes):
    group, channels, maps = (data.draw(st.integers(1, most)) for most in (5, 2, 3))
    kernel, slides = data.draw(windows(sizes))
    shapes = [(2, group * channels, *sizes), (group * maps, channels, *kernel), (group * maps,)]
    inputs = [data.draw(tensors(shape, dtype, SOME_SPECIAL)) for shape in shapes]
    assert_sums(
        "Conv",
        *inputs[: data.draw(st.integers(2, 3))],
        group=group,
        may_decline=sizes == (3, 9),
        **slides,
    )


@seeded
@given(st.data(), st.sampled_from(FLOATS), st.sampled_from([(40,), (7, 9), (4, 3, 5)]))
def test_conv_transpose(data, dtype, sizes):
    def each(low, high, count=None):
        return [data.draw(st.integers(low, high)) for _ in range(count or len(sizes))]

    (batch, group), (channels, maps), strides = each(1, 2, 2), each(1, 5, 2), each(1, 3)
    kernel = [stride + extra for stride, extra in zip(strides, each(0, 3), strict=True)]
    shapes = [(batch, group * channels, *sizes), (group * channels, maps, *kernel), (group * maps,)]
    kind = data.draw(st.sampled_from(SOME_SPECIAL if dtype.itemsize < 8 else ["plain"]))
    inputs = [data.draw(tensors(shape, dtype, [kind])) for shape in shapes[: each(2, 3, 1)[0]]]
    slides = {"strides": strides, "pads": each(0, 1, 2 * len(sizes))}
    slides["output_padding"] = [data.draw(st.integers(0, stride - 1)) for stride in strides]
    unsure = kind == "mixed" or dtype.itemsize == 8
    assert_sums("ConvTranspose", *inputs, group=group, may_decline=unsure, **slides)


@pytest.mark.parametrize(("kernel", "maps"), [((1, 1), 6), ((3, 2), 2), ((3, 2), 10)])
def test_conv_in_float64(kernel, maps):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, 60, 40, 30)), rng.normal(size=(maps, 30, *kernel))
    x, w = (np.float64(np.float32(z)) for z in (x, w))  # Exact products are the same on all levels.
    assert_sums("Conv", x, w, rng.normal(size=maps), group=2)


@seeded
@given(st.data(), st.sampled_from(FLOATS), st.sampled_from([(2, 6, 9), (1, 6, 8, 9), (3, 6, 1)]))
def test_norms_of_groups(data, dtype, shape):
    x = data.draw(tensors(shape, dtype, SOME_SPECIAL))
    scale, bias = (data.draw(tensors((6,), dtype, ["plain"])) for _ in range(2))
    options = {"slack": 1e-12, "may_decline": not (np.abs(x.astype("f8")) < 1e100).all()}
    assert_rounded("InstanceNormalization", x, scale, bias, **options)
    groups = data.draw(st.sampled_from([1, 2, 3]))
    assert_rounded("GroupNormalization", x, scale, bias, num_groups=groups, epsilon=0.5, **options)
    row = data.draw(tensors(shape[-1:], dtype, ["plain"]))
    assert_rounded("SimplifiedLayerNormalization", x, row, **options)


def test_a_sum_is_kept_in_float64_between_passes():
    a = np.ones((9, 1000), np.float32)
    a[:, 0], a[:, -1] = 2.0**40, -(2.0**40)
    for (y,) in c_paths("MatMul", a, np.ones((1000, 9), np.float32)):
        assert_same(y, np.full((9, 9), 998, np.float32))


@pytest.mark.parametrize(("rows", "alpha"), [(2, 0.3), (20, 1.0), (20, 0.3)])
@pytest.mark.parametrize("beta", [0.0, 0.7])
def test_gemm_with_factors(rows, alpha, beta):
    rng = np.random.default_rng(0)
    operands = [random_values(rng, shape, FLOAT32, "mixed") for shape in [(rows, 40), (40, 33), 33]]
    assert_sums("Gemm", *operands, alpha=alpha, beta=beta)


@pytest.mark.parametrize("shape", [(20, 40, 33), (70, 3, 3), (70, 40, 2), (2, 40, 33)])
@pytest.mark.parametrize("dtype", [FLOAT32, FLOATS[2]], ids=str)
def test_factors_and_biases_on_whole_numbers(shape, dtype):
    (rows, depth, columns), rng = shape, np.random.default_rng(0)
    a, b = rng.integers(-4, 5, (rows, depth)), rng.integers(-4, 5, (depth, columns))
    for bias in [(), (columns,), (rows, 1), (rows, columns)]:
        c = rng.integers(1, 5, bias)
        for (y,) in c_paths("Gemm", *(x.astype(dtype) for x in (a, b, c)), alpha=0.5, beta=0.125):
            assert_same(y, (a @ b / 2 + c / 8).astype(dtype))
    stack = np.stack([a.T, -a.T])
    options = {"alpha": 0.25, "transA": 1, "transB": 1, "domain": "com.microsoft", "opset": 1}
    for (y,) in c_paths("FusedMatMul", stack.astype(dtype), b.T.astype(dtype), **options):
        assert_same(y, (stack.mT @ b / 4).astype(dtype))


@pytest.mark.parametrize("dtype", [FLOAT32, FLOATS[2], np.dtype(np.int8)], ids=str)
@pytest.mark.parametrize("stride", [1, 2, 3])
def test_windows_in_rows_of_every_width(dtype, stride):
    """Each width puts the gaps between rows at other places in a panel."""
    rng, is_byte = np.random.default_rng(0), dtype == np.int8
    w = rng.integers(-3, 4, (5, 2, 2, 2))
    for width in range(2, 36):
        x = rng.integers(-9, 10, (1, 2, 12, width))
        windows = sliding_window_view(x, (2, 2), (2, 3))[:, :, ::stride, ::stride]
        expected = np.einsum("nchwij,mcij->nmhw", windows, w).astype(np.int32 if is_byte else dtype)
        op = "ConvInteger" if is_byte else "Conv"
        for (y,) in c_paths(op, x.astype(dtype), w.astype(dtype), strides=[stride] * 2):
            assert_same(y, expected)


def test_a_long_product_keeps_to_the_time_limit():
    x = np.broadcast_to(np.float32(1), (2048, 1 << 17))
    with pytest.raises(refonnx.LimitError, match="time limit"):
        refonnx.run(
            *node_model("MatMul", x[:9], x.T), limits=refonnx.Limits(seconds=0.01), threads=1
        )
