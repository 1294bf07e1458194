"""The kernels that accumulate, held to the numpy operators on every CPU level."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import refonnx
from refonnx.values.dtypes import FLOAT32, FLOAT64, INT32, INT64
from tests.native.harness import (
    FLOATS,
    KINDS,
    assert_exact,
    assert_rounded,
    c_paths,
    numpy_path,
    random_values,
    shapes,
    tensors,
)
from tests.support import assert_same, run_node

ORDERED = [*FLOATS, INT32, INT64, np.dtype(np.int8), np.dtype(np.uint8)]
SUMS = ["ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare"]
EPSILON = 2.0**-53


@st.composite
def reductions(draw, dtypes, kinds=KINDS):
    """An operand, its axes and `keepdims`."""
    shape = draw(shapes())
    axes = draw(st.lists(st.integers(-len(shape), len(shape) - 1), max_size=len(shape)))
    x = draw(tensors(shape, draw(st.sampled_from(dtypes)), kinds))
    return x, np.array(axes, INT64), draw(st.integers(0, 1))


def is_moderate(x):
    """Kernels may leave a tensor to numpy only if it strains the range of float64."""
    with np.errstate(all="ignore"):
        sizes = np.abs(x.astype(FLOAT64))
    return bool(((sizes > 1e-30) & (sizes < 1e30)).all())


def assert_sum(op, x, axes, keepdims=1):
    """Both paths may be n * 2^-53 * sum(|terms|) from the truth."""
    with np.errstate(all="ignore"):
        sizes = np.abs(x.astype(FLOAT64))
    (size,) = numpy_path(op, sizes, axes, keepdims=keepdims)
    slack = 2 * EPSILON * (x.size // size.size) * size
    declines = x.dtype == FLOAT64 and not is_moderate(x)
    assert_rounded(op, x, axes, keepdims=keepdims, slack=slack, may_decline=declines)


@given(st.sampled_from(SUMS), reductions(FLOATS))
def test_sums(op, case):
    assert_sum(op, *case)


@given(st.sampled_from(["Sum", "L1", "SumSquare", "Prod"]), reductions([INT32, INT64]))
def test_integer_sums_and_products_wrap(name, case):
    x, axes, keepdims = case
    assert_exact(f"Reduce{name}", x | (name == "Prod"), axes, keepdims=keepdims)


@given(st.sampled_from(["ReduceMax", "ReduceMin"]), reductions(ORDERED))
def test_extremes(op, case):
    x, axes, keepdims = case
    assert_exact(op, x, axes, keepdims=keepdims)


@given(st.sampled_from(["ArgMax", "ArgMin"]), reductions(ORDERED), st.integers(0, 1))
def test_positions(op, case, last):
    x, axes, keepdims = case
    axis = int(axes[0]) if axes.size else -1
    assert_exact(op, x, axis=axis, keepdims=keepdims, select_last_index=last)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("axis", [0, 1])
def test_zeros_nan_and_ties_at_each_position(dtype, axis):
    for usual, odd in [(0.0, -0.0), (-0.0, 0.0), (np.inf, np.nan), (-np.inf, -np.nan)]:
        x = np.where(np.eye(71, 70, dtype=bool), odd, usual).astype(dtype)
        for op in ("ReduceMax", "ReduceMin", "ReduceSum"):
            assert_exact(op, x, np.array([axis]), may_decline=op == "ReduceSum" and usual != 0)
        assert_exact("ArgMax", x, axis=axis)
        assert_exact("ArgMin", x, axis=axis)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((150_001,), [0]), ((700, 130), [0]), ((2, 70_000), [1]), ((300, 2, 250), [0, 2])],
)
def test_reductions_cut_into_parts(shape, axes):
    x, axes = random_values(np.random.default_rng(0), shape, FLOAT64, "plain"), np.array(axes)
    for op in ("ReduceSum", "ReduceSumSquare"):
        assert_sum(op, x.astype(FLOAT32), axes)
    assert_exact("ReduceMin", x, axes)
    assert_exact("ArgMax", x.round(), axis=int(axes[0]))
    first, *others = c_paths("ReduceSum", x, axes)
    for outputs in others:  # No level adds in another order.
        assert_same(outputs, first)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("axis", [0, 1])
def test_products_and_logarithms_of_sums(dtype, axis):
    x, axes = np.random.default_rng(0).uniform(0.7, 1.4, (45, 70)).astype(dtype), np.array([axis])
    (product,) = numpy_path("ReduceProd", x, axes, precision="float64")
    assert_rounded("ReduceProd", x, axes, slack=140 * EPSILON * product)
    assert_rounded("ReduceLogSum", x, axes, slack=140 * EPSILON)
    assert_rounded("ReduceLogSumExp", x, axes, slack=140 * EPSILON)


@pytest.mark.parametrize(
    ("op", "row"),
    [
        ("ReduceSum", [1e308, -1e308, 1e308, -1e308]),
        ("ReduceMean", [1e308] * 4),
        ("ReduceL2", [3e200, 4e200]),
        ("ReduceL2", [3e-200, 4e-200]),
        ("ReduceProd", [1.234e-160, 1.234e-160, 1e300]),
        ("ReduceProd", [1e200, 1e200, 1e-300]),
        ("ReduceLogSumExp", [-np.inf, -np.inf]),
        ("ReduceLogSumExp", [np.inf, 1.0]),
    ],
)
def test_intermediates_out_of_range_do_no_harm(op, row):
    assert_rounded(op, np.array([row, row]), np.array([1]), may_decline=True)


@given(st.sampled_from(["Softmax", "LogSoftmax"]), reductions(FLOATS), st.sampled_from([11, 13]))
def test_softmax(op, case, opset):
    x, axes, _ = case
    if opset < 13 and x.dtype.name == "bfloat16":
        opset = 13
    keywords = {"axis": int(axes[0]) if axes.size else -1, "opset": opset}
    (y,) = numpy_path(op, x, precision="float64", **keywords)
    assert_rounded(op, x, slack=2 * EPSILON * x.size * np.abs(y), **keywords)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_softmax_keeps_its_tails(op, dtype):
    gaps = np.append(np.linspace(0, 760, 500), np.inf)
    assert_rounded(op, np.stack([-gaps, np.zeros_like(gaps)], 1).astype(dtype))


@given(st.sampled_from([0, 1, 2, 3]), reductions(FLOATS, ("plain", "mixed")), st.data())
def test_normalizations(outputs, case, data):
    x, axes, _ = case
    axis = int(axes[0]) if axes.size else -1
    row = x.shape[axis:]
    parameter = st.sampled_from([row, row[-1:], (1,)]).flatmap(
        lambda shape: tensors(shape, x.dtype, ["plain"])
    )
    inputs = [x, data.draw(parameter)]
    if outputs and data.draw(st.booleans()):
        inputs.append(data.draw(parameter))
    assert_rounded(
        "LayerNormalization" if outputs else "RMSNormalization",
        *inputs,
        axis=axis,
        outputs=outputs or 1,
        slack=100 * EPSILON * np.prod(row),  # The terms, and scale times them, are below 50.
        may_decline=not is_moderate(x),
    )


@pytest.mark.parametrize(("dtype", "offset"), [(FLOAT32, 1e6), (FLOAT64, 1e14)])
def test_layer_normalization_under_a_large_offset(dtype, offset):
    x = (offset + np.random.default_rng(0).normal(size=(9, 77))).astype(dtype)
    assert_rounded("LayerNormalization", x, np.ones(77, dtype), slack=77 * EPSILON)


@pytest.mark.parametrize("size", [1e-200, 1e200])
@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization"])
def test_normalization_of_squares_out_of_range(op, size):
    x = np.array([[size, -size]])
    assert_rounded(op, x, np.ones(2), epsilon=0.0, may_decline=True)


def test_a_bad_stash_type_is_refused_at_any_size():
    x = np.ones((64, 64), np.float32)
    with pytest.raises(refonnx.ExecutionError, match="stash_type"):
        run_node("LayerNormalization", x, x[0], stash_type=7)
