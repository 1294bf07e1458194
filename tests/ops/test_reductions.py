"""Reductions, running sums, softmax and sorting."""

import itertools
import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from ml_dtypes import bfloat16

from refonnx import RefOnnxError
from tests.support import assert_agrees_with_onnxruntime, assert_same, run_node

REDUCTIONS = ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSum", "LogSumExp", "SumSquare"]
X = np.random.default_rng(0).uniform(0.5, 2, (2, 3, 4)).astype(np.float32)
TIES = np.random.default_rng(1).integers(0, 3, (4, 5, 2)).astype(np.float32)
INF, NAN = np.inf, np.nan


def reduce(name, values, dtype=np.float64, opset=18):
    return run_node(f"Reduce{name}", np.array(values, dtype), keepdims=0, opset=opset)


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("keepdims", [0, 1])
def test_reductions_agree_with_onnxruntime(name, keepdims):
    op = f"Reduce{name}"
    for axes in ([0], [-1], [2, 0], [1, -2]):
        assert_agrees_with_onnxruntime(op, X, np.array(axes), keepdims=keepdims)
        assert_agrees_with_onnxruntime(op, X, axes=axes, keepdims=keepdims, opset=11)
    assert_agrees_with_onnxruntime(op, X, keepdims=keepdims, opset=7)
    assert_agrees_with_onnxruntime(op, X[0, 0, 0], keepdims=keepdims)
    assert_agrees_with_onnxruntime(op, X, keepdims=keepdims, noop_with_empty_axes=1)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint32", "uint64", "float16", bfloat16])
def test_reductions_of_every_type(dtype):
    answers = [7, 3.5, 4, 3, 12, 7, 5, math.log(7), math.log(math.exp(3) + math.exp(4)), 25]
    alone = [3, 3, 3, 3, 3, 3, 3, math.log(3), 3, 9]
    for name, answer, single in zip(REDUCTIONS, answers, alone, strict=True):
        assert_same(reduce(name, [3, 4], dtype), np.array(answer).astype(dtype))
        assert_same(reduce(name, 3, dtype), np.array(single).astype(dtype))
        assert reduce(name, [], dtype).dtype == dtype


def test_empty_reductions_give_the_identity():
    identities = [0, NAN, -INF, INF, 1, 0, 0, -INF, -INF, 0]
    for name, identity in zip(REDUCTIONS, identities, strict=True):
        assert_same(reduce(name, []), np.float64(identity))


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint32", "uint64"])
def test_integer_mean_and_norm_are_exact(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    for values in itertools.combinations_with_replacement([low, low + 1, 0, 5, high - 1, high], 3):
        assert reduce("Mean", values, dtype).item() == int(Fraction(sum(values), 3))
    big = high // 6
    assert reduce("L2", [3 * big, 4 * big], dtype).item() == 5 * big
    assert reduce("L2", big, dtype).item() == big
    assert reduce("LogSumExp", [high - 1, low], dtype).item() == high - 1


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("Sum", [1e308, 1e308, -1e308], 1e308),
        ("Mean", [1.5e308, 1.5e308], 1.5e308),
        ("Prod", [1e200, 1e200, 1e-200, -1e-150], -1e50),
        ("Prod", [1e-200, 1e-200, INF], INF),
        ("Prod", [1e200, 1e200, 0], 0.0),
        ("L2", [INF, 1e300], INF),
        ("LogSum", [1e308, 1e308], math.log(2) + math.log(1e308)),
        ("LogSumExp", [0, -100], math.exp(-100)),
        ("LogSumExp", [INF, NAN], NAN),
    ],
)
def test_intermediates_stay_in_range(name, values, expected):
    assert_same(reduce(name, values), np.float64(expected), rtol=1e-15)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.float64])
def test_extremes_do_not_depend_on_order(dtype):
    for zeros in itertools.product([0.0, -0.0], repeat=3):
        signs = np.signbit(zeros)
        assert np.signbit(reduce("Max", [*zeros, -1], dtype)) == signs.all()
        assert np.signbit(reduce("Min", [*zeros, 1], dtype)) == signs.any()
    for values in itertools.permutations([1, NAN, -INF]):
        for name in ("Max", "Min"):
            assert np.isnan(reduce(name, values, dtype))
            assert run_node(f"Arg{name}", np.array(values, dtype)).item() == values.index(NAN)


@pytest.mark.parametrize(("axis", "a", "b"), list(itertools.product([0, 1, -1], [0, 1], [0, 1])))
def test_axis_operators_agree_with_onnxruntime(axis, a, b):
    for op in ("ArgMax", "ArgMin"):
        assert_agrees_with_onnxruntime(op, TIES, axis=axis, keepdims=a, select_last_index=b)
    assert_agrees_with_onnxruntime("CumSum", X, np.array(axis), exclusive=a, reverse=b)
    product = run_node("CumProd", X, np.array(axis), exclusive=a, reverse=b, opset=26)
    logs = run_node("CumSum", np.log(X), np.array(axis), exclusive=a, reverse=b)
    assert_same(product, np.exp(logs), rtol=1e-6)
    assert_agrees_with_onnxruntime("TopK", TIES, np.array([1 + b]), axis=axis, largest=a, outputs=2)
    slices = {"axis": axis} if b else {}
    assert_agrees_with_onnxruntime("Unique", TIES[:, :, :1] // 2, sorted=a, outputs=4, **slices)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [7, 11, 13])
def test_softmax_agrees_with_onnxruntime(op, opset):
    for axis in (0, 1, 2):
        assert_agrees_with_onnxruntime(op, TIES, axis=axis, opset=opset)
    assert run_node(op, np.zeros((2, 0), np.float32), opset=opset).shape == (2, 0)


def test_log_cum_sum_exp():
    x = np.array([-800, -1000, 0, -50, 900.0])
    with mpmath.workdps(60):
        exact = [float(mpmath.log(sum(map(mpmath.exp, x[: n + 1])))) for n in range(5)]
    assert_same(run_node("LogCumSumExp", x, opset=29), np.array(exact), rtol=1e-15)
    special = run_node("LogCumSumExp", np.array([-INF, -INF, 1, INF, INF, NAN, 1]), opset=29)
    assert_same(special, np.array([-INF, -INF, 1, INF, INF, NAN, NAN]))


@pytest.mark.parametrize(
    ("values", "dtype"),
    [(["b", "", "b"], object), ([1, 0, 1], bool), ([1j, -1j, 1j], "c8"), ([NAN, 2, NAN], bfloat16)],
)
def test_unique_of_every_kind_of_type(values, dtype):
    x = np.array(values, dtype)
    positions = [np.array([1, 0]), np.array([1, 0, 1]), np.array([1, 2])]
    assert_same(run_node("Unique", x, outputs=4, opset=28), [x[[1, 0]], *positions])
    rows = np.stack([x, x], 1)
    assert_same(run_node("Unique", rows, axis=0, outputs=4, opset=28), [rows[[1, 0]], *positions])


def test_unique_orders_slices_of_many_values():
    x = np.random.default_rng(2).integers(-400, 400, (600, 2))
    assert run_node("Unique", x, axis=0).tolist() == sorted(map(list, set(map(tuple, x.tolist()))))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("ReduceSum", [X, np.array([3])], {}, "out of range"),
        ("ReduceMax", [np.zeros((0, 2**50), "f4"), np.array([0])], {}, "memory limit"),
        ("ArgMax", [X[:0]], {}, "is empty"),
        ("CumSum", [X, np.array([0, 1])], {}, "must be a scalar"),
        ("Softmax", [X[0, 0, 0]], {}, "out of range"),
        ("TopK", [X, np.array([5])], {"outputs": 2}, "K is 5"),
        ("TopK", [X, np.array([-1])], {"outputs": 2}, "K is -1"),
    ],
)
def test_refusals(op, inputs, attributes, cause):
    with pytest.raises(RefOnnxError, match=cause):
        run_node(op, *inputs, **attributes)
