"""Quantisation, and the products of quantised operands."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.native.harness import (
    BYTES,
    NARROW,
    SOME_SPECIAL,
    assert_exact,
    assert_rounded,
    broadcasting,
    seeded,
    shapes,
    tensors,
    windows,
)
from tests.support import assert_same, run_node

CODES = BYTES | st.sampled_from([np.dtype(np.int16), np.dtype(np.uint16)])
CONTRIB = {"domain": "com.microsoft", "opset": 1}
ANY = ["bits", "special"]
fewer = settings(seeded, max_examples=25)


def parameters(data, shape, real, code):
    """A scale and a zero point for the tensor, an axis or blocks, and the attributes for them."""
    axis = data.draw(st.integers(0, len(shape) - 1))
    blocks = (*shape[:axis], -(-shape[axis] // 4), *shape[axis + 1 :])
    own, size = data.draw(st.sampled_from([((), 0), (shape[axis : axis + 1], 0), (blocks, 4)]))
    scale = data.draw(tensors(own, real, SOME_SPECIAL))
    return (scale, data.draw(tensors(own, code, ANY))), {"axis": axis, "block_size": size}


@seeded
@given(st.data(), NARROW, CODES, shapes())
def test_quantize_and_dequantize(data, real, code, shape):
    given, attributes = parameters(data, shape, real, code)
    assert_exact("QuantizeLinear", data.draw(tensors(shape, real)), *given, **attributes)
    assert_exact("DequantizeLinear", data.draw(tensors(shape, code, ANY)), *given, **attributes)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_ties_go_to_even_before_the_zero_point_is_added(dtype):
    assert_exact("QuantizeLinear", np.arange(-300, 300).astype(dtype), dtype(2), np.int8(1))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("reach", [2**29, 2**31])
def test_dequantize_int32(dtype, reach):
    x = np.random.default_rng(0).integers(1 - reach, reach, 5000, np.int32)
    assert_exact("DequantizeLinear", x, dtype(1e-5), may_decline=reach > 2**29)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_function_of_one_byte(dtype):
    x, scale = np.arange(300).astype(dtype), np.float32(0.03)
    assert_exact("QLinearSigmoid", x, scale, dtype(9), scale / 8, **CONTRIB)
    assert_exact("QLinearLeakyRelu", x, scale, None, scale, dtype(99), alpha=0.3, **CONTRIB)


def test_a_scale_that_is_an_integer_does_not_truncate():
    x = np.arange(250, dtype=np.int32)
    assert_exact("QuantizeLinear", x, np.int32(2), may_decline=True)


@fewer
@given(st.data(), shapes())
def test_dynamic_quantize(data, shape):
    assert_exact("DynamicQuantizeLinear", data.draw(tensors(shape, np.float32)), outputs=3)


@pytest.mark.parametrize("op", ["QLinearAdd", "QLinearMul"])
@settings(seeded, max_examples=8)
@given(st.data(), BYTES, st.booleans())
def test_a_function_of_two_bytes(op, data, dtype, has_zeros):
    a, b = data.draw(broadcasting(dtype, dtype, kinds=ANY))
    zeros = [data.draw(tensors((), dtype, ANY)) if has_zeros else None for _ in range(3)]
    scales = np.float32([0.02, 0.5, 0.25])
    operands = a, scales[0], zeros[0], b, scales[1], zeros[1], scales[2], zeros[2]
    assert_exact(op, *operands, may_decline=max(a.size, b.size) < 16, **CONTRIB)


@seeded
@given(
    st.data(),
    BYTES,
    BYTES,
    st.sampled_from([1, 2, 10, 11, 13]),
    st.sampled_from([1, 3, 64, 193, 384, 385, 801]),
    st.sampled_from([16, 17, 24, 193]),
)
def test_products_of_bytes(data, left, right, rows, depth, columns):
    first, second = data.draw(st.sampled_from([((), ()), ((2,), ()), ((), (3,)), ((2, 1), (1, 2))]))
    a = data.draw(tensors((*first, rows, depth), left, ANY))
    b = data.draw(tensors((*second, depth, columns), right, ANY))
    a_shape = data.draw(st.sampled_from([(), (*first, rows, 1)]))
    b_shape = data.draw(st.sampled_from([(), (columns,), (*second, 1, columns)]))
    zeros = data.draw(tensors(a_shape, left, ANY)), data.draw(tensors(b_shape, right, ANY))
    assert_exact("MatMulInteger", a, b, *zeros[: data.draw(st.integers(0, 2))])
    a_scale, b_scale = (np.full(shape, 0.01, np.float32) for shape in (a_shape, b_shape))
    output = np.float32(0.07), data.draw(tensors((), left, ANY))
    assert_exact("QLinearMatMul", a, a_scale, zeros[0], b, b_scale, zeros[1], *output)


@pytest.mark.parametrize("depth", [33025, 33026])
@pytest.mark.parametrize("rows", [1, 11])
def test_the_largest_sums_of_bytes_do_not_wrap(rows, depth):
    a, b = np.full((rows, depth), 255, np.uint8), np.full((depth, 16), 255, np.uint8)
    one, zero, bias = np.float32(1), np.uint8(0), np.full(16, 2**31 - 1, np.int32)
    y = run_node("QGemm", a, one, zero, b, one, zero, bias, **CONTRIB)
    assert_same(y, np.full((rows, 16), 255**2 * depth + 2**31 - 1, np.float32))


@fewer
@given(st.data(), BYTES, BYTES, st.sampled_from([(90,), (14, 23), (7, 8, 9)]))
def test_convolutions_of_bytes(data, left, right, sizes):
    group, channels = data.draw(st.integers(1, 3)), data.draw(st.sampled_from([1, 3, 25]))
    maps, (kernel, slides) = (
        group * data.draw(st.sampled_from([1, 2, 7])),
        data.draw(windows(sizes)),
    )
    x = data.draw(tensors((2, group * channels, *sizes), left, ANY))
    w = data.draw(tensors((maps, channels, *kernel), right, ANY))
    own = data.draw(st.sampled_from([(), (maps,)]))
    x_zero, w_zero = data.draw(tensors((), left, ANY)), data.draw(tensors(own, right, ANY))
    slides |= {"group": group, "may_decline": len(sizes) > 2}
    assert_exact("ConvInteger", x, w, x_zero, w_zero, **slides)
    scale, bias = np.float32(0.01), data.draw(tensors((maps,), np.int32, SOME_SPECIAL))
    operands = x, scale, x_zero, w, np.full(own, scale), w_zero, 9 * scale, x_zero, bias
    assert_exact("QLinearConv", *operands, **slides)


@seeded
@given(
    st.data(),
    NARROW,
    st.sampled_from([2, 4, 8]),
    st.sampled_from([16, 32, 128]),
    st.sampled_from([1, 3, 11, 17]),
    st.sampled_from([5, 16, 200, 1100]),
)
def test_weights_of_a_few_bits(data, dtype, bits, block_size, rows, depth):
    width, blocks = data.draw(st.sampled_from([2, 13])), -(-depth // block_size)
    a = data.draw(tensors((1, rows, depth), dtype, ["plain"]))
    b = data.draw(tensors((width, blocks, block_size * bits // 8), np.uint8, ["bits"]))
    scales = data.draw(tensors((width, blocks), dtype, SOME_SPECIAL))
    packed = tensors((width, -(-blocks * bits // 8)), np.uint8, ["bits"])
    zeros = data.draw(st.none() | packed | tensors((width, blocks), dtype, ["plain"]))
    bias = data.draw(st.none() | tensors((width,), dtype, ["plain"]))
    sizes = {"K": depth, "N": width, "bits": bits, "block_size": block_size}
    largest = np.nan_to_num(np.abs(scales.astype("f8")), posinf=0).max(1)
    slack = 2.0**-40 * depth * largest + 2.0**-1000
    assert_rounded("MatMulNBits", a, b, scales, zeros, None, bias, slack=slack, **sizes, **CONTRIB)
