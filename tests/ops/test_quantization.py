"""Linear quantisation, bit packing and the GGUF formats."""

import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto as T
from onnx.reference import ReferenceEvaluator

import refonnx
from refonnx.ops.core.schemas import signature_of
from refonnx.values.dtypes import code_of
from tests.support import assert_agrees_with_onnxruntime, assert_same, node_model, run_node

ONE = np.float32(1)
GGUF = re.findall(
    r"\| (gguf:\w+) \| \w+ \| (\d+) \| (\d+) \|", onnx.defs.get_schema("DequantizePacked").doc
)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((), {}),
        ((1,), {}),
        ((5,), {}),
        ((3,), {"axis": -3}),
        ((3, 3, 7), {"block_size": 2}),
        ((3, 5, 1), {"block_size": 9, "axis": -1}),
    ],
)
def test_granularities_agree_with_onnxruntime(dtype, shape, attributes):
    rng = np.random.default_rng(0)
    x = rng.normal(0, 60, (3, 5, 7)).astype(np.float32)
    operands = (
        rng.uniform(0.1, 1, shape).astype(np.float32),
        rng.integers(99, size=shape, dtype=dtype),
    )
    assert_agrees_with_onnxruntime("QuantizeLinear", x, *operands, **attributes)
    codes = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, x.shape, dtype)
    assert_agrees_with_onnxruntime("DequantizeLinear", codes, *operands, atol=0, **attributes)


@pytest.mark.parametrize("dtype", signature_of("", "QuantizeLinear", 28).outputs[0].dtypes, ids=str)
def test_every_type_saturates(dtype):
    info = (ml_dtypes.finfo if "float" in dtype.name else ml_dtypes.iinfo)(dtype)
    for x, code in (2, 1), (1e30, info.max), (-np.inf, info.min):
        y = run_node(
            "QuantizeLinear", np.float32(x), 2 * ONE, output_dtype=code_of(dtype), opset=28
        )
        assert_same(y, np.array(code, dtype))
        assert_same(run_node("DequantizeLinear", y, 2 * ONE, opset=28), np.float32(2 * float(code)))


def test_the_division_has_the_scales_precision():
    x, zero = np.float32(2.5005), np.int8(1)
    assert_same(run_node("QuantizeLinear", x, ONE, zero, opset=23), np.int8(4))
    assert_same(run_node("QuantizeLinear", x, np.float16(1), zero, opset=23), np.int8(3))
    assert_same(run_node("QuantizeLinear", x, ONE, zero, precision=T.FLOAT16, opset=23), np.int8(3))
    assert_same(run_node("QuantizeLinear", np.int32([7, 5]), np.int32(2)), np.uint8([4, 2]))


def test_dequantizing_does_not_overflow_on_the_way():
    assert_same(run_node("DequantizeLinear", np.uint16(65535), np.float16(0.5)), np.float16(32768))
    scale = np.array(4, ml_dtypes.float8_e8m0fnu)
    y = run_node("DequantizeLinear", np.int8(3), scale, output_dtype=T.FLOAT16, opset=24)
    assert_same(y, np.float16(12))


def test_dynamic_quantization():
    for x in np.random.default_rng(0).normal([[-9], [0], [1], [9]], 1, (4, 500)):
        assert_agrees_with_onnxruntime(
            "DynamicQuantizeLinear", np.float32(x), outputs=3, rtol=0, atol=0
        )
    for x, scale, zero, y in (
        ([], 1, 0, []),
        (0, 1, 0, 0),
        ([-127.5, 127.5], 2.0**121, 128, [0, 255]),
    ):
        actual = run_node("DynamicQuantizeLinear", np.float32(np.multiply(x, scale)), outputs=3)
        assert_same(actual, [np.uint8(y), np.float32(scale), np.uint8(zero)])


@pytest.mark.parametrize("word", [np.uint8, np.uint32])
@pytest.mark.parametrize("count", [0, 1, 67])
@pytest.mark.parametrize(
    ("radix", "group"), [(2, 1), (8, 1), (256, 1), (3, 5), (16, 2), (5, 7), (3, 39), (2, 62)]
)
def test_packing_against_big_integers(radix, group, count, word):
    x = np.random.default_rng(0).integers(radix, size=(count, 2), dtype=np.uint8)
    width, word_bits = (radix**group - 1).bit_length(), np.iinfo(word).bits
    expected = []
    for row in x.T.tolist():
        stream = sum(v * radix ** (i % group) << i // group * width for i, v in enumerate(row))
        shifts = range(0, -(-count // group) * width, word_bits)
        expected.append([(stream >> shift) % 2**word_bits for shift in shifts])
    form = {"bits": width} if group == 1 else {"radix": radix, "group_size": group}
    y = run_node("Pack", x, axis=0, output_type=code_of(np.dtype(word)), opset=29, **form)
    assert_same(y, np.array(expected, word).T)
    assert_same(run_node("Unpack", y, np.int64(count), axis=-2, opset=29, **form), x)


@pytest.mark.parametrize(("name", "elements", "size"), GGUF)
def test_gguf_agrees_with_the_onnx_evaluator(name, elements, size):
    blocks = 768 if "iq" in name or "fp4" in name else 32  # enough to meet every codebook row
    x = np.random.default_rng(0).integers(256, size=blocks * int(size), dtype=np.uint8)
    shape = [blocks // 2, 2 * int(elements)]
    model, feeds = node_model("DequantizePacked", x, format=name, shape=shape, opset=29)
    with np.errstate(all="ignore"):
        assert_same(refonnx.run(model, feeds), ReferenceEvaluator(model).run(None, feeds))


X, BYTE = np.ones((2, 4), np.float32), np.uint8([255])


@pytest.mark.parametrize(
    ("op", "operands", "keywords", "cause"),
    [
        ("QuantizeLinear", [X, X[:, 0]], {}, "axis 1 needs"),
        ("QuantizeLinear", [X, X[0], BYTE], {}, "zero point"),
        ("QuantizeLinear", [X, X], {"block_size": 2}, "blocks of 2"),
        ("QuantizeLinear", [X, ONE], {"block_size": -1}, "negative"),
        ("QuantizeLinear", [X, ONE, BYTE], {"output_dtype": T.INT8}, "output_dtype"),
        ("QuantizeLinear", [X, ONE], {"precision": T.BOOL}, "precision"),
        ("DequantizeLinear", [BYTE, np.array(1, ml_dtypes.float8_e8m0fnu)], {}, "output_dtype"),
        ("Pack", [BYTE], {"bits": 7}, "outside"),
        ("Pack", [BYTE], {"bits": 8, "radix": 2}, "either"),
        ("Pack", [BYTE], {"radix": 2, "group_size": 2**60}, "group_size"),
        ("Unpack", [BYTE, np.int64(9)], {"bits": 1}, "2 words"),
        ("Unpack", [BYTE, np.int64(5)], {"radix": 3, "group_size": 5}, "group index"),
        ("DequantizePacked", [BYTE], {"format": "gguf:Q4_0", "shape": [32]}, "unknown"),
        ("DequantizePacked", [BYTE], {"format": "gguf:q4_0", "shape": [0, 3]}, "multiple of 32"),
        ("DequantizePacked", [BYTE], {"format": "gguf:q4_0", "shape": [32]}, "18"),
    ],
)
def test_refusals(op, operands, keywords, cause):
    with pytest.raises(refonnx.RefOnnxError, match=cause):
        run_node(op, *operands, **{"opset": 29} | keywords)
