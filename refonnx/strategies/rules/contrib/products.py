"""Products and look-ups whose weights are quantised."""

import math

from refonnx.ops.contrib.blocks import PACKED_FORMATS
from refonnx.ops.standard.gguf import FORMATS
from refonnx.strategies.arrays import FINITE, MODERATE, SCALE, Values, draw_indices
from refonnx.strategies.node_builder import NodeBuilder
from refonnx.strategies.rulebook import OUTPUT
from refonnx.strategies.rules.contrib import contrib_rule, no_float64, static_tensor
from refonnx.strategies.rules.linalg import per_tensor_or_column, product
from refonnx.strategies.rules.sequence_models import recurrent_layer
from refonnx.strategies.shapes import Dims, draw_shape, draw_size, replaced
from refonnx.values.dtypes import DTYPES_BY_NAME, is_integer

_UINT8 = DTYPES_BY_NAME["uint8"]
_WIDTHS = (4, 8, 2)
# Keeps the weights that bytes stand for near 1, so that what reads them is not saturated.
WEIGHT_SCALE = Values(2**-9, 2**-6)


def _weights(n: NodeBuilder, b: Dims) -> None:
    layout = per_tensor_or_column(n, b)
    n.tensor("b_scale", layout, SCALE)
    n.maybe("b_zero_point", layout)
    if len(b) > 1:
        n.maybe("bias", b[-1:])


@contrib_rule("MatMulIntegerToFloat")
def mat_mul_integer_to_float(n: NodeBuilder) -> None:
    _weights(n, product(n, "A", "B")[1])
    n.tensor("a_scale", (), SCALE)
    n.maybe("a_zero_point", ())


@contrib_rule("DynamicQuantizeMatMul")
def dynamic_quantize_mat_mul(n: NodeBuilder) -> None:
    if not n.open_point(0.2):
        n.tensor("A", values=FINITE if n.undefined else Values(-1e4, 1e4), ranks=(1, 4), least=1)
    _weights(n, product(n, "A", "B")[1])


@contrib_rule("QGemm")
def q_gemm(n: NodeBuilder) -> None:
    a = n.tensor("A", ranks=(2, 2))
    rows, inner = a[::-1] if n.attribute("transA") else a
    b = inner, draw_size(n.choices, 0, 17)
    n.tensor("B", b[::-1] if n.attribute("transB") else b)
    quantized = {"a": (), "b": per_tensor_or_column(n, b)}
    if n.chance(0.6):
        n.type_of("y_zero_point", lambda dtype: dtype == n.dtype)
        quantized["y"] = ()
    for name, layout in quantized.items():
        n.tensor(f"{name}_scale", layout, SCALE)
        n.tensor(f"{name}_zero_point", layout)
    if n.chance(0.6):
        n.broadcast("C", (rows, b[1]), Values(-(2**20), 2**20))


@contrib_rule("DynamicQuantizeLSTM")
def dynamic_quantize_lstm(n: NodeBuilder) -> None:
    def weights(name: str, ways: int, columns: int, rows: int) -> None:
        n.tensor(name, (ways, rows, columns))
        layout = (ways, columns) if n.chance(0.4) else (ways,)
        n.tensor(f"{name}_scale", layout, WEIGHT_SCALE)
        # onnxruntime takes one zero point for all columns, and it is 0 for signed ones.
        zero = 0 if n.type_of(name) != _UINT8 else n.choices.pick((128, 0, 100, 255))
        n.tensor(f"{name}_zero_point", layout, Values(zero, zero))

    recurrent_layer(n, "LSTM", weights)
    if not n.undefined:  # With unbounded gates the state may overflow.
        n.set(activations=None, activation_alpha=None, activation_beta=None)
    if 4 in n.inputs and not n.open_point(0.3):  # Shorter sequences leave the ranges open.
        n.exactly(4, [len(n.inputs[0].value)] * len(n.inputs[4].value), shapes=False)


@contrib_rule("MatMulNBits", takes=no_float64, weight=2, needs_finite=True)
def mat_mul_n_bits(n: NodeBuilder) -> None:
    choices = n.choices

    def fresh() -> Dims:
        return *draw_shape(choices, (0, 2), 0, 6), draw_size(choices, 1) * choices.pick((1, 2, 4))

    inner = n.tensor("A", fresh, fits=lambda shape: shape and shape[-1])[-1]
    bits, size = n.attribute("bits", _WIDTHS), n.attribute("block_size", (16, 32, 64, 128))
    columns, blocks = draw_size(choices, 1, 17), -(-inner // size)
    n.set(K=inner, N=columns)
    n.attribute("accuracy_level", range(5 if n.undefined else 4))  # At 4, an overflow is open.

    def table(*sizes: int) -> Dims:
        return (math.prod(sizes),) if n.chance(0.2) else sizes

    packed: Dims = (columns, blocks, size * bits // 8)
    if n.chance(0.03):  # an omitted projection
        packed = replaced(packed, choices.integer(0, 2), 0)
    n.exactly("B", draw_indices(choices, packed, 0, 255), shapes=False)
    n.tensor("scales", table(columns, blocks), MODERATE)
    if n.chance(0.4):
        n.tensor("zero_points", table(columns, -(-blocks * bits // 8)), dtype=_UINT8)
    elif n.chance(0.3):
        n.tensor("zero_points", table(columns, blocks), Values(0, 2**bits - 1), dtype=n.dtype)
    if n.chance(0.15):
        n.exactly("g_idx", draw_indices(choices, (inner,), 0, blocks - 1), shapes=False)
    if n.chance(0.5):
        static_tensor(n, "bias", (columns,))


@contrib_rule("MatMulBnb4", needs_finite=True)
def mat_mul_bnb_4(n: NodeBuilder) -> None:
    sizes = n.tensor("A", ranks=(1, 3), least=1)[-1], draw_size(n.choices, 1, 33)
    inner, columns = sizes if n.attribute("transB", (1, 1, 1, 0)) else sizes[::-1]
    n.set(K=inner, N=columns)
    count, size = inner * columns, n.attribute("block_size", (16, 32, 64))
    n.exactly("B", draw_indices(n.choices, (-(-count // 2),), 0, 255), shapes=False)
    n.tensor("absmax", (-(-count // size),), MODERATE)
    n.attribute("training_mode", (0, 1))


@contrib_rule("GatherPacked", typed_by=OUTPUT, weight=0.4)
def gather_packed(n: NodeBuilder) -> None:
    choices, kind = n.choices, n.attribute("packed_type", (*PACKED_FORMATS, 0, 1, 30))
    plain = (1, 2 if kind else 4)
    elements, size = (
        FORMATS[f"gguf:{PACKED_FORMATS[kind]}"][:2] if kind in PACKED_FORMATS else plain
    )
    rows, blocks = draw_size(choices, 1, 4), draw_size(choices, 1, 2)
    # A byte below 64 cannot make a scale infinite or NaN.
    n.exactly("data", draw_indices(choices, (rows, blocks * size), 0, 63), shapes=False)
    indices = draw_indices(choices, draw_shape(choices, (0, 2), 0, 3), -1, rows)
    n.exactly("indices", indices, shapes=False)
    n.set(K=blocks * elements, output_dtype=n.dtype)


@contrib_rule("GatherBlockQuantized")
def gather_block_quantized(n: NodeBuilder) -> None:
    choices, in_bytes = n.choices, n.dtype == _UINT8
    bits = n.attribute("bits", _WIDTHS if in_bytes else (4,))
    size = n.attribute("block_size", (16, 32, 128) if is_integer(n.dtype) else (16, 32, 0))
    shape = draw_shape(choices, (2, 3), 1, 12)
    last = len(shape) - 1
    axis, blocked = (0, last) if in_bytes else (choices.integer(0, last) for _ in range(2))
    n.set(gather_axis=n.signed(axis, len(shape)), quantize_axis=n.signed(blocked, len(shape)))
    shape = replaced(shape, blocked, draw_size(choices, 1))
    static_tensor(n, "data", shape)
    per_item = 8 // bits if in_bytes else 1
    blocks = -(-shape[blocked] * per_item // size) if size else 1
    if not is_integer(n.dtype) and n.chance(0.3):  # One scale serves every row.
        rows: Dims = (1,) * len(shape)
    else:
        rows = shape
    n.type_of("scales", lambda dtype: no_float64(dtype, 1))
    static_tensor(n, "scales", replaced(rows, blocked, blocks))
    if is_integer(n.dtype) and n.chance(0.5):
        static_tensor(n, "zero_points", replaced(shape, blocked, -(-blocks // per_item)))
    reach = shape[axis] + 2 * n.chance(0.15)  # An index out of range gives zeros.
    indices = draw_indices(choices, draw_shape(choices, (0, 2), 0, 9), -reach, reach - 1)
    n.exactly("indices", indices, shapes=False)
