"""Products of 8-bit operands, some of which are quantised as the node runs."""

from collections.abc import Sequence

from refonnx.ops.contrib.fused import with_bias
from refonnx.ops.contrib.qlinear import dequantized, quantized
from refonnx.ops.contrib.schemas import BYTES, contrib, supported
from refonnx.ops.core.checks import require, require_broadcasts_to, require_shape, scalar
from refonnx.ops.core.define import accumulating
from refonnx.ops.core.facts import FUSED
from refonnx.ops.core.parts import part
from refonnx.ops.standard.quantization import dequantize
from refonnx.ops.standard.quantized_linalg import mat_mul_integer
from refonnx.ops.standard.recurrent import ActivationName, Direction, Layer, lstm_layer
from refonnx.values.dtypes import FLOAT64, INT64, Array, DType
from refonnx.values.rounding import round_to, widen


def _scaled(product: Array, scale: Array, name: str) -> Array:
    scale = scale.reshape(()) if scale.size == 1 else scale
    require_broadcasts_to(scale, product.shape, name)
    return part("Mul", product.astype(FLOAT64), scale)


@contrib(
    accumulating,
    """MatMulIntegerToFloat(
        A: TA, B: TB, a_scale: T, b_scale: T, a_zero_point?: TA, b_zero_point?: TB, bias?: T
    ) -> Y: T""",
    FUSED,
    TA=BYTES,
    TB=BYTES,
    T="float16 float",
)
def mat_mul_integer_to_float(
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero_point: Array | None = None,
    b_zero_point: Array | None = None,
    bias: Array | None = None,
) -> Array:
    supported(a_zero_point is None or a_zero_point.size == 1, "more than one zero point for A")
    product = mat_mul_integer(a, b, a_zero_point, b_zero_point)
    return with_bias(_scaled(_scaled(product, a_scale, "a_scale"), b_scale, "b_scale"), bias)


@contrib(
    accumulating,
    "DynamicQuantizeMatMul(A: T, B: Q, b_scale: T, b_zero_point?: Q, bias?: T) -> Y: T",
    FUSED,
    T="float",
    Q=BYTES,
)
def dynamic_quantize_mat_mul(
    a: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array | None = None,
    bias: Array | None = None,
    *,
    input_types: Sequence[DType],
) -> Array:
    # In A's own type, as the DynamicQuantizeLinear that was fused: ties depend on it.
    a, scale, zero_point = part("DynamicQuantizeLinear", round_to(a, input_types[0]))
    return mat_mul_integer_to_float(a, b, widen(scale), b_scale, zero_point, b_zero_point, bias)


@contrib(
    accumulating,
    """QGemm(
        A: TA, a_scale: float, a_zero_point: TA, B: TB, b_scale: float, b_zero_point: TB,
        C?: int32, y_scale?: float, y_zero_point?: TZ
    ) -> Y: TY""",
    FUSED,
    TA=BYTES,
    TB=BYTES,
    TZ=BYTES,
    TY=f"{BYTES} float",
)
def q_gemm(
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    c: Array | None = None,
    y_scale: Array | None = None,
    y_zero_point: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    input_types: Sequence[DType],
) -> Array:
    require(a.ndim == b.ndim == 2, f"A and B must have rank 2, not {a.ndim} and {b.ndim}")
    require((y_scale is None) == (y_zero_point is None), "y_scale and y_zero_point go together")
    a, b = a.T if transA else a, b.T if transB else b
    product = mat_mul_integer(a, b, scalar(a_zero_point, "a_zero_point"), b_zero_point)
    if c is not None:
        require_broadcasts_to(c, product.shape, "C")
        product = product.astype(INT64) + c
    y = _scaled(product, alpha * scalar(a_scale, "a_scale") * b_scale, "b_scale")
    if y_scale is None or y_zero_point is None:
        return round_to(y, input_types[1])
    return quantized(y, y_zero_point.dtype, y_scale, y_zero_point)


def _lstm_weights(w: Array, scale: Array, zero_point: Array, name: str) -> Array:
    """Real weights in LSTM's layout, from ones quantised per direction or per column."""
    require_shape(w, (None,) * 3, name)
    directions, _, columns = w.shape
    require_shape(scale, (directions, columns)[: max(scale.ndim, 1)], f"{name}_scale")
    require_shape(zero_point, scale.shape, f"{name}_zero_point")
    shape = (directions, 1, columns if scale.ndim == 2 else 1)
    return dequantize(w, scale.reshape(shape), zero_point.reshape(shape)).mT


@contrib(
    accumulating,
    """DynamicQuantizeLSTM(
        X: T, W: Q, R: Q, B?: T, sequence_lens?: int32, initial_h?: T, initial_c?: T, P?: T,
        W_scale: T, W_zero_point: Q, R_scale: T, R_zero_point: Q
    ) -> Y?: T, Y_h?: T, Y_c?: T""",
    FUSED(steers=(4,)),
    T="float",
    Q=BYTES,
)
def dynamic_quantize_lstm(
    x: Array,
    w: Array,
    r: Array,
    *operands: Array,
    direction: Direction = "forward",
    input_forget: int = 0,
    activations: tuple[ActivationName, ...] | None = None,
    activation_alpha: tuple[float, ...] = (),
    activation_beta: tuple[float, ...] = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    input_types: Sequence[DType],
) -> tuple[Array, ...]:
    *optional, w_scale, w_zero_point, r_scale, r_zero_point = operands
    w = _lstm_weights(w, w_scale, w_zero_point, "W")
    r = _lstm_weights(r, r_scale, r_zero_point, "R")

    def product(rows: Array, weights: Array) -> Array:
        coded, scale, zero_point = part("DynamicQuantizeLinear", round_to(rows, input_types[0]))
        return part("MatMul", dequantized(coded, widen(scale), zero_point), weights)

    layer = Layer(direction, hidden_size, 0, activations, activation_alpha, activation_beta, clip)
    return lstm_layer(layer, x, w, r, *optional, input_forget=input_forget, product=product)
