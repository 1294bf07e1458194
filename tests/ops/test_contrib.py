"""The fused, normalising and quantised operators of `com.microsoft`, against onnxruntime."""

from itertools import product

import ml_dtypes
import numpy as np
import pytest
from onnx import AttributeProto, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import refonnx
from refonnx.ops import load_operators
from refonnx.ops.core.registry import BUILT_IN, entries
from tests.ops.contrib_support import MICROSOFT, agree, codes, floats, reseed, run, scales  # noqa: F401
from tests.support import assert_same, node_model, run_onnxruntime

BYTES = [np.uint8, np.int8]
BYTE_PAIRS = [(np.uint8, np.uint8), (np.uint8, np.int8)]


def test_schemas_are_onnxruntimes():
    load_operators()
    theirs = {(s.domain, s.name): s for s in get_all_operator_schema() if s.since_version == 1}
    ours = [e.schema for e in entries(BUILT_IN) if getattr(e, "schema", None)]
    assert len(ours) > 30
    for schema in ours:
        peer = theirs.get((schema.domain, schema.name)) or theirs["", schema.name]
        assert len(schema.inputs) == len(peer.inputs), schema.name
        assert len(schema.outputs) == len(peer.outputs), schema.name
        for name, attribute in schema.attributes.items():
            other = peer.attributes[name]
            assert (attribute.type.name, attribute.required) == (other.type.name, other.required)
            default = AttributeProto.FromString(other._default_value)
            if default.type:
                assert attribute.default_value == default, (schema.name, name)


def test_gelus():
    x, bias = 3 * floats(2, 3, 8), floats(8)
    agree("Gelu", x)
    agree("BiasGelu", x, bias)
    agree("FastGelu", x)
    agree("FastGelu", x, bias)
    agree("QuickGelu", x)
    agree("QuickGelu", x, alpha=-0.5)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_results_are_rounded_to_the_operands_type(dtype):
    # 1 · Φ(1)
    assert_same(run("Gelu", np.ones((), dtype)), np.array(0.8413447460685429, dtype), rtol=1e-15)


def test_fused_mat_mul():
    for flags in product((0, 1), repeat=4):
        attributes = dict(zip(("transA", "transB", "transBatchA", "transBatchB"), flags))  # noqa: B905
        agree("FusedMatMul", floats(3, 3, 3, 3), floats(3, 3, 3, 3), alpha=0.3, **attributes)
    agree("FusedMatMul", floats(2, 4, 3), floats(5, 4), transA=1, transB=1)
    agree("FusedMatMul", floats(4), floats(2, 4, 5), transA=1)
    agree("FusedMatMul", floats(2, 4), floats(4), transB=1)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        *[(name, "") for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")],
        *[(name, "alpha") for name in ("Elu", "LeakyRelu", "ThresholdedRelu")],
        *[(name, "alpha beta") for name in ("HardSigmoid", "ScaledTanh", "ParametricSoftplus")],
        ("Selu", "alpha gamma"),
    ],
)
def test_fused_gemm(activation, parameters):
    given = {f"activation_{name}": 0.3 + i for i, name in enumerate(parameters.split())}
    given["activation"] = activation
    agree("FusedGemm", floats(3, 4), floats(4, 5), **given)
    given |= {"alpha": 0.5, "beta": -2.0, "transA": 1, "transB": 1}
    agree("FusedGemm", floats(4, 3), floats(5, 4), floats(5), **given)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        *[(name, None) for name in (None, "Relu", "Tanh", "Sigmoid")],
        ("LeakyRelu", [0.2]),
        ("Clip", [-0.5, 1.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ],
)
def test_fused_conv(activation, parameters):
    given = {"activation": activation, "activation_params": parameters}
    x = floats(2, 4, 5, 5)
    agree("FusedConv", x, floats(6, 2, 3, 3), group=2, strides=[2, 1], pads=[1, 0, 0, 1], **given)
    w, z = floats(3, 4, 3, 3), floats(2, 3, 5, 5)
    agree("FusedConv", x, w, floats(3), z, auto_pad="SAME_UPPER", **given)


@pytest.mark.parametrize("skip", [(2, 3, 8), (1, 3, 8), (3, 8)])
def test_skip_layer_normalization(skip):
    operands = floats(2, 3, 8), floats(*skip), floats(8)
    for op, extra in (("SkipLayerNormalization", 2), ("SkipSimplifiedLayerNormalization", 1)):
        agree(op, *operands)
        agree(op, *operands, *floats(extra, 8), epsilon=0.1, outputs=4)


@pytest.mark.parametrize("axis", [-1, 1])
def test_simplified_layer_normalization(axis):
    x = floats(2, 3, 4)
    operands, op = (x, floats(*x.shape[axis:])), "SimplifiedLayerNormalization"
    agree(op, *operands, domain="", opset=14, axis=axis, epsilon=0.1, outputs=2)
    assert_same(run(op, *operands, axis=axis), run(op, *operands, axis=axis, domain="", opset=21))


IDS, SEGMENTS = np.int32([[1, 6, 0], [3, 3, 2]]), np.int32([[0, 0, 1], [0, 1, 1]])
MASK = np.int32([[1, 1, 1], [1, 0, 0]])


@pytest.mark.parametrize("positions", [None, np.int32([[2, 0, 4]]), IDS % 5])
def test_embed_layer_normalization(positions):
    for segmented, mask in product((True, False), (MASK, None)):
        ids, table = (SEGMENTS, floats(2, 8)) if segmented else (None, None)
        operands = IDS, ids, floats(7, 8), floats(5, 8), table, *floats(2, 8), mask, positions
        agree("EmbedLayerNormalization", *operands, outputs=3)


def test_the_mask_index_is_the_position_of_the_first_zero():
    mask = np.int32([[1, 0, 1], [0, 1, 1]])
    operands = IDS, None, floats(7, 8), floats(5, 8), None, *floats(2, 8), mask
    assert_same(run("EmbedLayerNormalization", *operands, outputs=2)[1], np.int32([1, 0]))


@pytest.mark.parametrize("dtype", BYTES)
def test_q_embed_layer_normalization(dtype):
    tables = [codes(dtype, *shape) for shape in ((7, 8), (5, 8), (2, 8), (8,), (8,))]
    operands = IDS, SEGMENTS, *tables, MASK, *scales(5), *codes(dtype, 5)
    agree("QEmbedLayerNormalization", *operands, outputs=2)


@pytest.mark.parametrize("dtype", [*BYTES, np.int16, np.uint16])
def test_quantize_and_dequantize(dtype):
    for shape, axis in (((), None), ((3,), 1), ((2,), 0)):
        parameters = scales(*shape), codes(dtype, *shape)
        agree("QuantizeLinear", floats(2, 3), *parameters, axis=axis)
        agree("DequantizeLinear", codes(dtype, 2, 3), *parameters, axis=axis)
    agree("QuantizeLinear", floats(2, 3), scales())


@pytest.mark.parametrize("dtype", BYTES)
def test_q_linear_operators(dtype):
    def operand(*shape):
        return codes(dtype, *shape), scales(), codes(dtype)

    out = np.float32(0.0313), np.array(3, dtype)
    for op in ("QLinearAdd", "QLinearMul"):
        agree(op, *operand(4, 1, 5), *operand(3, 5), *out)
        a, b, zero = operand(9)[:2], operand()[:2], np.zeros((), dtype)
        expected = run(op, *a, zero, *b, zero, out[0], zero)
        assert_same(run(op, *a, None, *b, None, out[0]), expected)
    agree("QLinearWhere", floats(4, 1) > 0, *operand(4, 5), *operand(5), *out)
    agree("QLinearSigmoid", *operand(64), *out)
    agree("QLinearLeakyRelu", *operand(64), *out, alpha=0.2)
    agree("QLinearConcat", *out, *operand(2, 3), *operand(2, 5), axis=-1)
    for last in (0, 1):
        agree("QLinearGlobalAveragePool", *operand(2, 3, 4, 5), *out, channels_last=last)
        for window in (
            {"ceil_mode": 1},
            {"pads": [1] * 4},
            {"pads": [1] * 4, "count_include_pad": 1},
        ):
            window |= {"kernel_shape": [3, 2], "strides": [2, 2], "channels_last": last}
            agree("QLinearAveragePool", *operand(2, 5, 6, 5), *out, **window)


@pytest.mark.parametrize(("dtype", "zero_point"), list(product(BYTES, (2, 3))))
def test_q_linear_ties(dtype, zero_point):
    def operand():
        return codes(dtype, 1, 32, 2, 2) // 8, np.float32(0.5), np.ones((), dtype)

    out = np.float32(1), np.array(zero_point, dtype)
    agree("QLinearAdd", *operand(), *operand(), *out)
    agree("QLinearMul", *operand(), *operand(), *out)
    agree("QLinearWhere", floats(2) > 0, *operand(), *operand(), *out)
    agree("QLinearLeakyRelu", *operand(), *out)
    agree("QLinearConcat", *out, *operand(), axis=0)
    agree("QLinearAveragePool", *operand(), *out, kernel_shape=[1, 2])
    agree("QLinearGlobalAveragePool", *operand(), *out)


@pytest.mark.parametrize(("dtype", "opset", "axis"), list(product(BYTES, (11, 13), (1, -1))))
def test_q_linear_softmax(dtype, opset, axis):
    out = np.float32(1 / 256), np.array(np.iinfo(dtype).min, dtype)
    operands = codes(dtype, 2, 3, 4), scales(), codes(dtype), *out
    model, feeds = node_model("QLinearSoftmax", *operands, **MICROSOFT, axis=axis)
    model.graph.node[0].attribute.add(name="opset", i=opset, type=AttributeProto.INT)
    assert_same(refonnx.run(model, feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize(("types", "columns"), list(product(BYTE_PAIRS, [(), (1,), (5,)])))
def test_integer_products(types, columns):
    a, b = codes(types[0], 2, 3, 8), codes(types[1], 8, 5)
    a_zero, b_scale, b_zero = codes(types[0]), scales(*columns), codes(types[1], *columns)
    agree("MatMulIntegerToFloat", a, b, scales(), b_scale)
    agree("MatMulIntegerToFloat", a, b, scales(1), b_scale, a_zero, b_zero, floats(5))
    agree("DynamicQuantizeMatMul", floats(2, 3, 8), b, b_scale)
    agree("DynamicQuantizeMatMul", floats(3, 8), b, b_scale, b_zero, floats(5))
    agree("DynamicQuantizeMatMul", 0 * floats(3, 8), b, b_scale, b_zero, floats(5))
    for flip, out in product((0, 1), [(), (np.float32(0.11), np.uint8(120))]):
        left, right = (a[0].T, b.T) if flip else (a[0], b)
        operands = left, scales(), a_zero, right, b_scale, b_zero, codes(np.int32, 5), *out
        agree("QGemm", *operands, transA=flip, transB=flip, alpha=0.7)


def test_integer_products_do_not_saturate():
    a, b, one = np.full((1, 64), 255, np.uint8), np.full((64, 1), 127, np.int8), np.float32(1)
    assert_same(run("MatMulIntegerToFloat", a, b, one, one), np.float32([[64 * 255 * 127]]))


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("dtype", "columns"), list(product(BYTES, [(), (12,)])))
def test_dynamic_quantize_lstm(direction, dtype, columns):
    count = 1 + (direction == "bidirectional")
    operands = floats(4, 2, 5), codes(dtype, count, 5, 12), codes(dtype, count, 3, 12)
    zero = np.full((count, *columns), 128 if dtype == np.uint8 else 0, dtype)
    parameters = scales(count, *columns) / 4, zero, scales(count, *columns) / 4, zero
    full = floats(count, 24), np.int32([4, 4]), *floats(2, count, 2, 3), floats(count, 9)
    for optional in ([None] * 5, full):
        given = {"direction": direction, "hidden_size": 3, "outputs": 3}
        agree("DynamicQuantizeLSTM", *operands, *optional, *parameters, **given)


def packed(*shape):
    return codes(np.uint8, *shape)


@pytest.mark.parametrize(("bits", "block", "k"), list(product((2, 4, 8), (16, 64), (64, 75))))
def test_mat_mul_n_bits(bits, block, k):
    blocks = -(-k // block)
    operands = floats(2, 3, k), packed(5, blocks, block * bits // 8), scales(5, blocks) / 2**bits
    given = {"K": k, "N": 5, "bits": bits, "block_size": block}
    zero_points = packed(5, -(-blocks * bits // 8))
    agree("MatMulNBits", *operands, **given)
    agree("MatMulNBits", *operands, zero_points, None, floats(5), **given)
    agree("MatMulNBits", *operands[:2], operands[2].ravel(), zero_points.ravel(), **given)
    if bits == 4:
        agree("MatMulNBits", *operands, 8 + floats(5, blocks), **given)
    if bits == 4 and k % block == 0:
        # Given g_idx, onnxruntime ignores packed zero points.
        agree("MatMulNBits", *operands, None, np.int32(np.arange(k) % blocks), **given)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_float_zero_points_mean_what_packed_ones_do(bits):
    operands = floats(3, 16), packed(2, 1, 2 * bits), scales(2, 1)
    given, zero_points = {"K": 16, "N": 2, "bits": bits, "block_size": 16}, [[1], [3]]
    expected = run("MatMulNBits", *operands, np.uint8(zero_points), **given)
    assert_same(run("MatMulNBits", *operands, np.float32(zero_points), **given), expected)


def test_an_omitted_projection_gives_the_bias():
    operands = floats(3, 16), packed(0, 1, 8), scales(0), None, None, floats(2)
    agree("MatMulNBits", *operands, K=16, N=2, block_size=16)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gather_block_quantized_bytes(bits):
    operands = packed(5, 48 * bits // 8), np.int64([[4, -1], [0, 9]]), scales(5, 3)
    for zero_points in (None, packed(5, -(-3 * bits // 8))):
        agree("GatherBlockQuantized", *operands, zero_points, bits=bits, block_size=16)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("axis", "blocked"), list(product((0, 1), (0, -1))))
def test_gather_block_quantized_nibbles(dtype, axis, blocked):
    shape = (20, 2) if blocked else (2, 20)
    operands = packed(20, 20).astype(dtype), np.int32([3, -2]), scales(*shape)
    given = {"gather_axis": axis, "quantize_axis": blocked, "block_size": 16, **MICROSOFT}
    for extra in ([], [packed(*shape).astype(dtype)]):
        model, feeds = node_model("GatherBlockQuantized", *operands, *extra, **given)
        # onnxruntime takes no 4-bit feeds.
        model.graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in feeds.items())
        del model.graph.input[:]
        assert_same(refonnx.run(model), run_onnxruntime(model, {}))


SQUARE, ONE = np.ones((2, 2), np.float32), np.float32(1)
WEIGHTS = np.ones((1, 16), np.float32), np.ones((1, 1, 8), np.uint8), np.float32([1])
SIZES = {"K": 16, "N": 1, "block_size": 16}


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "cause"),
    [
        ("Gelu", [SQUARE], {"novel": 1}, "attribute 'novel'"),
        ("FusedGemm", [SQUARE, SQUARE], {"activation": "Sin"}, "activation 'Sin'"),
        ("MatMulNBits", WEIGHTS, SIZES | {"bits": 3}, "3 bits"),
        ("MatMulNBits", WEIGHTS, SIZES | {"weight_prepacked": 1}, "weight_prepacked"),
        ("Gelu", [SQUARE], {"opset": 2}, "opset 2"),
    ],
)
def test_what_is_not_implemented_is_refused(op, operands, attributes, cause):
    with pytest.raises(refonnx.UnsupportedError, match=cause):
        run(op, *operands, **attributes)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "cause"),
    [
        ("Gelu", [np.int32(1)], {}, "cannot be of type int32"),
        ("BiasGelu", [SQUARE, SQUARE], {}, r"bias must have shape \[2\]"),
        ("FusedGemm", [SQUARE, SQUARE], {"activation": "Elu"}, "takes the parameters"),
        ("MatMulNBits", WEIGHTS, {"K": 16, "N": 1}, "'block_size' is missing"),
        ("MatMulNBits", WEIGHTS, SIZES | {"N": 2}, "B must have shape"),
        ("MatMulNBits", WEIGHTS, SIZES | {"block_size": 24}, "power of two"),
        ("QLinearConcat", [ONE, np.uint8(0), np.uint8([1]), ONE], {"axis": 0}, "triples"),
        ("QLinearSigmoid", [np.uint8(0), SQUARE, None, ONE], {}, "must be a scalar"),
        ("EmbedLayerNormalization", [-IDS, None, SQUARE, SQUARE, None, *SQUARE], {}, "negative"),
    ],
)
def test_bad_nodes_are_refused(op, operands, attributes, cause):
    with pytest.raises((refonnx.ModelError, refonnx.ExecutionError), match=cause):
        run(op, *operands, **attributes)
