"""Matrix products, Einsum and Det."""

import itertools

import mpmath
import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn

from refonnx import RefOnnxError
from tests.support import assert_agrees_with_onnxruntime, assert_same, run_node


def draw(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(0, 100, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.uint64])
def test_mat_mul_agrees_with_onnxruntime(dtype):
    for a, b in itertools.product([(3,), (2, 3), (4, 1, 2, 3)], [(3,), (3, 5), (2, 3, 5)]):
        assert_agrees_with_onnxruntime("MatMul", draw(*a, dtype=dtype), draw(*b, dtype=dtype))
    empty = run_node("MatMul", np.zeros((4, 2, 0), dtype), np.zeros((0, 3), dtype))
    assert_same(empty, np.zeros((4, 2, 3), dtype))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_integer_products_are_exact_and_wrap(dtype):
    info = np.iinfo(dtype)
    a, b = np.random.default_rng(0).integers(info.min, info.max, (2, 3, 3), dtype)
    exact = ((a.astype(object) @ b.astype(object)) % 2**64).astype(np.uint64).astype(dtype)
    assert_same(run_node("MatMul", a, b), exact)
    assert_same(run_node("Einsum", a, b, equation="ij,jk"), exact)
    assert_same(run_node("Gemm", a, b, a, alpha=-2.0, beta=3.0), 3 * a - 2 * exact)


def test_integer_gemm_truncates_the_exact_value():
    a, one = np.array([[2**62 + 3], [-7]]), np.array([[1]])
    assert run_node("Gemm", a, one, one, alpha=0.5, beta=0.25).tolist() == [[2**61 + 1], [-3]]
    assert run_node("Gemm", a[0], one, alpha=0.5, opset=29).tolist() == [2**61 + 1]
    assert run_node("Gemm", a, one * 3, alpha=0.125).tolist() == [[3 * 2**59 + 1], [-2]]


@pytest.mark.parametrize(("ta", "tb"), list(itertools.product([0, 1], repeat=2)))
def test_gemm_agrees_with_onnxruntime(ta, tb):
    a, b = draw(2, 3).T if ta else draw(2, 3), draw(3, 4).T if tb else draw(3, 4)
    for c in (draw(), draw(4), draw(2, 1), draw(2, 4)):
        assert_agrees_with_onnxruntime("Gemm", a, b, c, transA=ta, transB=tb, alpha=0.5, beta=-2.0)


def test_products_of_extreme_values():
    one = np.ones((1, 1))
    assert_same(run_node("Gemm", one, one, one * np.nan, beta=0.0), one)
    assert_same(run_node("MatMul", one * 0, one * np.inf), one * np.nan)
    assert_same(run_node("MatMul", one * 1e-300, one * np.inf), one * np.inf)
    assert run_node("MatMul", np.array([1e308, 1e308]), np.array([2.0, -1])) == 1e308


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("ba", [(2, 3)]),
        ("...ii -> ...i", [(2, 3, 3)]),
        ("i...j,j...", [(2, 1, 3), (3, 5)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("ij,ij->i", [(2, 1), (2, 3)]),
        (",i->i", [(), (3,)]),
    ],
)
def test_einsum_agrees_with_onnxruntime(equation, shapes):
    for dtype in (np.float32, np.int32):
        operands = [draw(*shape, dtype=dtype) for shape in shapes]
        assert_agrees_with_onnxruntime("Einsum", *operands, equation=equation)


def test_einsum_sorts_capitals_first_and_sums_a_dropped_ellipsis():
    x = draw(2, 3)
    assert_same(run_node("Einsum", x, equation="aB"), x.T)
    assert_same(run_node("Einsum", x, equation="...i->i"), x.sum(0))


@pytest.mark.parametrize("batch", [(), (2,)])
def test_quantised_products_per_row_and_column(batch):
    rows, columns = ((*batch, 3, 1), (*batch, 1, 3)) if batch else ((3,), (3,))
    a, b = draw(*batch, 3, 4, dtype=np.uint8), -draw(*batch, 4, 3, dtype=np.int8)
    a_zero, b_zero = draw(*rows, dtype=np.uint8), draw(*columns, dtype=np.int8)
    exact = (a.astype(int) - a_zero.reshape(*batch, 3, 1)) @ (b.astype(int) - b_zero)
    assert_same(run_node("MatMulInteger", a, b, a_zero, b_zero), exact.astype(np.int32))
    a_scale, b_scale = draw(*rows) % 4 + 1, draw(*columns) % 3 + 1
    steps = np.rint(exact * a_scale.reshape(*batch, 3, 1) * b_scale / 128)
    operands = a, a_scale, a_zero, b, b_scale, b_zero, np.float32(128), np.int8(3)
    assert_same(run_node("QLinearMatMul", *operands), np.clip(steps + 3, -128, 127).astype("i1"))


def test_quantised_product_of_float8_vectors_saturates():
    x, zero, one = np.array([1.5, 2], float8_e4m3fn), np.zeros((), float8_e4m3fn), np.float32(1)
    for scale, expected in ((12.5, 0.5), (1e-3, 448)):
        y = run_node("QLinearMatMul", x, one, zero, x, one, zero, np.float32(scale), zero)
        assert_same(y, np.array(expected, float8_e4m3fn))


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_det_against_mpmath(size):
    x = np.random.default_rng(size).normal(size=(4, size, size))
    with mpmath.workdps(40):
        exact = np.array([float(mpmath.det(mpmath.matrix(m.tolist()))) for m in x])
    assert_same(run_node("Det", x), exact, rtol=1e-13)


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        (np.arange(1.0, 10).reshape(3, 3), 0),
        (np.array([[1.0, 2], [3, 4]]), -2),
        (np.zeros((3, 3)), 0),
        (np.zeros((0, 0)), 1),
        (np.diag([2.0**900, 2.0**900, 2.0**-900, 2.0**-900]), 1),
    ],
)
def test_det_is_exact_where_it_can_be(matrix, expected):
    assert_same(run_node("Det", matrix), np.float64(expected))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("MatMul", [draw(2, 3), draw(2, 3)], {}, "inner dimensions"),
        ("MatMul", [draw(), draw(1)], {}, "rank 1 or more"),
        ("Gemm", [draw(1, 2, 2), draw(2, 2)], {}, "A must have rank 2"),
        ("Gemm", [draw(1, 2), draw(2, 2), draw(2, 2)], {}, "cannot broadcast"),
        ("Gemm", [draw(2, 2), draw(2, 2), draw(2)], {"opset": 6}, "broadcast is 0"),
        ("GroupedMatMul", [draw(1, 2), draw(2, 2, 2), np.array([[-1]])], {"opset": 29}, "outside"),
        ("Einsum", [draw(2, 3)], {"equation": "ii"}, "not square"),
        ("Einsum", [draw(2, 3)], {"equation": "i1"}, "not a valid term"),
        ("Einsum", [draw(2, 3)], {"equation": "ij->k"}, "no input has"),
        ("Einsum", [draw(2, 3), draw(3)], {"equation": "...,..."}, "same number"),
        ("Det", [draw(2, 3)], {}, "square"),
    ],
)
def test_refusals(op, inputs, attributes, cause):
    with pytest.raises(RefOnnxError, match=cause):
        run_node(op, *inputs, **attributes)
