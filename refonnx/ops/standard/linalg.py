"""Matrix products and determinants."""

import math

import numpy as np

from refonnx.ops.core.checks import broadcast_shapes, require, require_broadcasts_to
from refonnx.ops.core.context import check_deadline, reserve
from refonnx.ops.core.define import accumulating
from refonnx.ops.core.facts import BLENDS, COMPUTES
from refonnx.ops.numerics.accumulate import without_overflow
from refonnx.values.dtypes import FLOAT64, INT64, UINT64, Array, is_float

_PRODUCTS_AT_ONCE = 1 << 24
_EXPONENT_OF_ZERO = -4096  # further below any other than those are apart


def matrix_product(a: Array, b: Array) -> Array:
    """`a @ b`: in float64 if either is a float, or else exact modulo 2**64, in 64-bit integers."""
    reserve(product_shape(a, b))
    if is_float(a.dtype) or is_float(b.dtype):
        return _float_product(a.astype(FLOAT64, copy=False), b.astype(FLOAT64, copy=False))
    dtype = UINT64 if a.dtype == UINT64 else INT64
    if _product_bound(a, b) <= 2**53:  # every partial sum is an integer that float64 holds
        return _multiply(a.astype(FLOAT64), b.astype(FLOAT64)).astype(dtype)
    return _integer_product(a.astype(dtype, copy=False), b.astype(dtype, copy=False))


def _integer_product(a: Array, b: Array) -> Array:
    """In pieces, since numpy's own loop is slow and neither Ctrl-C nor a time limit ends it."""
    y = np.zeros(product_shape(a, b), a.dtype)
    step = 1 if a.dtype == object else max(_PRODUCTS_AT_ONCE // y.size, 8)
    for start in range(0, a.shape[-1], step):
        check_deadline()
        terms = slice(start, start + step)
        y += _multiply(a[..., terms], b[..., terms, :] if b.ndim > 1 else b[terms])
    return y


def product_shape(a: Array, b: Array) -> tuple[int, ...]:
    """The shape of `a @ b`, if there is such a product."""
    require(a.ndim and b.ndim, "a matrix product needs operands of rank 1 or more")
    if a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        require(False, f"the inner dimensions of {list(a.shape)} and {list(b.shape)} differ")
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2]) if b.ndim > 2 else a.shape[:-2]
    return batch + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ())


def _multiply(a: Array, b: Array) -> Array:
    if not (a.size and b.size):  # numpy would step through a batch of empty ones, however long
        return np.zeros(product_shape(a, b), np.result_type(a, b))
    if a.ndim > 2 and b.ndim == 2:  # one large GEMM beats many small ones
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return np.reshape(rows @ b, a.shape[:-1] + b.shape[1:])
    return np.asarray(_for_blas(a) @ _for_blas(b))


def _for_blas(x: Array) -> Array:
    """numpy falls back on a slow loop for matrices whose rows and columns both have gaps."""
    return x if x.itemsize in x.strides[-2:] else np.ascontiguousarray(x)


def _float_product(a: Array, b: Array) -> Array:
    y = _multiply(a, b)
    finite = np.isfinite(y)
    if finite.all():
        return y
    # Perhaps only a partial sum overflowed.
    unit = 2.0**540
    again = _multiply(a / unit, b / unit) * unit * unit
    return np.where(finite | np.isnan(again), y, again)


def _product_bound(a: Array, b: Array) -> int:
    """No partial sum of the integer product is larger than this."""
    if not a.size or not b.size:
        return 0
    return int(a.shape[-1]) * math.prod(max(-int(x.min()), int(x.max())) for x in (a, b))


@accumulating("MatMul", BLENDS)
def mat_mul(a: Array, b: Array) -> Array:
    return matrix_product(a, b)


@accumulating("Gemm", BLENDS)
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    broadcast: int = 1,
    version: int,
) -> Array:
    require(a.ndim == 2 or version >= 29, f"A must have rank 2, but has rank {a.ndim}")
    require(b.ndim == 2, f"B must have rank 2, but has rank {b.ndim}")
    a, b = a.mT if transA and a.ndim > 1 else a, b.T if transB else b
    if c is not None:
        shape = product_shape(a, b)
        require_broadcasts_to(c, shape, "C")
        require(broadcast or c.shape == shape, "C needs broadcasting, but broadcast is 0")
    if not beta:
        c = None
    if not is_float(a.dtype):
        return _integer_gemm(a, b, np.zeros((), a.dtype) if c is None else c, alpha, beta)

    def combine(a: Array, c: Array | None) -> Array:
        y = _scaled_product(a, b, alpha)
        if c is not None:
            y += c if beta == 1 else beta * c
        return y

    return without_overflow(combine, a, c)


def _scaled_product(a: Array, b: Array, alpha: float) -> Array:
    y = matrix_product(a, b)
    if abs(alpha) > 1 and (tiny := np.abs(y) < 2.0**-1000).any():
        # Alpha may bring back into range what has underflowed.
        again = matrix_product(a * 2.0**256, b) * alpha / 2.0**256
        return np.where(tiny & np.isfinite(again), again, y * alpha)
    if alpha != 1:
        y *= alpha
    return y


def _integer_gemm(a: Array, b: Array, c: Array, alpha: float, beta: float) -> Array:
    """The exact value, truncated toward zero and then wrapped."""
    require(math.isfinite(alpha + beta), "alpha and beta must be finite for integer operands")
    y = matrix_product(a, b)
    if alpha.is_integer() and beta.is_integer():
        p, q = (np.uint64(int(factor) % 2**64) for factor in (alpha, beta))
        return np.asarray(p * y.astype(UINT64) + q * c.astype(UINT64))
    has_wrapped = _product_bound(a, b) >= 2**63
    y = _integer_product(a.astype(object), b.astype(object)) if has_wrapped else y.astype(object)
    (m, m_divisor), (n, n_divisor) = alpha.as_integer_ratio(), beta.as_integer_ratio()
    numerator = y * (m * n_divisor) + c.astype(object) * (n * m_divisor)
    magnitude = abs(numerator) // (m_divisor * n_divisor)
    return np.asarray(np.where(numerator < 0, -magnitude, magnitude) % 2**64).astype(UINT64)


@accumulating("GroupedMatMul", COMPUTES(steers=(2,)))
def grouped_mat_mul(
    x: Array, weights: Array, groups: Array, bias: Array | None = None, *, transB: int
) -> Array:
    require(
        (x.ndim, weights.ndim, groups.ndim) == (2, 3, 2),
        "input, weights and group_indices must have ranks 2, 3 and 2",
    )
    weights = weights.mT if transB else weights
    count, depth, width = weights.shape
    require(x.shape[1] == depth, f"input has {x.shape[1]} columns, but the weights take {depth}")
    require(len(groups) == len(x), "group_indices must have a row for each row of input")
    require(bias is None or bias.shape == (count, width), f"bias must have shape {[count, width]}")
    require(((groups >= 0) & (groups < count)).all(), f"a group index is outside [0, {count})")
    reserve((*groups.shape, width))
    y = np.empty((*groups.shape, width))
    for group in np.unique(groups):
        check_deadline()
        rows, slots = np.nonzero(groups == group)
        reserve((len(rows), depth))
        product = matrix_product(x[rows], weights[group])
        y[rows, slots] = product if bias is None else product + bias[group]
    return y


def _equilibrated(x: Array) -> tuple[Array, Array]:
    """Matrices whose rows and columns all peak near 1, and the exponents taken out of each."""
    exponents = np.where(x == 0, _EXPONENT_OF_ZERO, np.frexp(x)[1])
    rows = exponents.max(2, keepdims=True, initial=_EXPONENT_OF_ZERO)
    columns = (exponents - rows).max(1, keepdims=True, initial=_EXPONENT_OF_ZERO)
    return np.ldexp(x, -rows - columns), (rows + columns.mT).sum((1, 2), INT64)


@accumulating("Det", COMPUTES)
def det(x: Array) -> Array:
    """Bareiss elimination with row pivoting, which is exact on matrices of small integers.

    Each pivot is the determinant so far. Its exponent is kept apart, so it cannot overflow.
    """
    require(
        x.ndim >= 2 and x.shape[-1] == x.shape[-2],
        f"the input must hold square matrices, but has shape {list(x.shape)}",
    )
    reserve(x.shape[:-2])
    count, size = math.prod(x.shape[:-2]), x.shape[-1]
    rest, exponent = _equilibrated(x.reshape(count, size, size))
    sign, fraction, each = np.ones(count), np.ones(count), np.arange(count)
    for _ in range(size if count else 0):
        check_deadline()
        best = np.abs(rest[:, :, 0]).argmax(1)
        row = rest[each, best]
        rest[each, best] = rest[:, 0]
        sign[best != 0] *= -1
        previous = np.where(fraction == 0, 1.0, fraction)
        fraction, shift = np.frexp(row[:, 0])
        exponent += shift
        column = np.ldexp(rest[:, 1:, :1], -shift[:, None, None])
        rest = rest[:, 1:, 1:] * fraction[:, None, None] - column * row[:, None, 1:]
        rest /= previous[:, None, None]
    return np.reshape(np.ldexp(sign * fraction + 0.0, exponent), x.shape[:-2])
