"""Bugs of an optimiser. Each needs a whole pattern, a body or the whole graph."""

from benchmarks.bugs.damage import (
    ABOVE_BF16,
    DYNAMIC,
    EVERY,
    F32,
    FLOATS,
    QDQ,
    bits,
    has_bias,
    last,
    length,
    position,
    previous,
    quantised,
    repeats_last,
    without_bias,
)
from benchmarks.bugs.kernels import drops, gain, is_padded, raises, rounds_operands, sets
from benchmarks.planting import Bug

LINEAR, TRANSFORMERS = "mlp-768 encoder encoder-fused", "encoder decoder"


def attention(faulty):
    """The pattern, with a star on its node of that number."""
    words = ["MatMul", "Div", "Add", "Softmax", "MatMul"]
    return " ".join("*" * (index == faulty) + word for index, word in enumerate(words))


def blocks_not_rescaled(s):
    """An online softmax in which each half of the keys keeps its own maximum."""
    x = s.x(0)
    early = position(x, -1) < length(x, -1) / 2.0
    tops = (s.ReduceMax(s.Where(early, *pair), [-1]) for pair in ((x, -1e30), (-1e30, x)))
    return s.same(x - s.Where(early, *(s.Max(top, -100.0) for top in tops)))


def erf_by_tanh(s):
    x = s.x(0) * 2**0.5
    return s.Tanh((x + x * x * x * 0.044715) * 0.7978845608)


def twin(s, key):
    """The first earlier node of the same operator, if it has the same key, which is not None."""
    wanted = key(s.faulty)
    alike = (n for n in s.before() if n.op_type == s.faulty.op_type and key(n) == wanted)
    return wanted and next(alike, None)


def same_shaped_weights(s):
    return twin(s, lambda node: getattr(s.weights(node.input[1]), "dims", None))


def same_source(s):
    return twin(s, lambda node: node.input[0])


def is_old_residual(s):
    """Whether an Add reads a sum that was made over 20 nodes before it."""
    old = s.before()[:-20]
    return any(node.op_type == "Add" and s.faulty.input[1] in node.output for node in old)


def pads_with_lowest(s):
    lowest = s.ReduceMin(s.x(0), keepdims=0)
    return s.same(s.Pad(s.x(0), [0, 0, 1, 1] * 2, lowest), pads=[0] * 4)


def overwritten(x, other):
    """The last 16 elements of each matrix belong to another value."""
    return last(x, -2, 1, last(x, -1, 16, other))


def is_last_of_many(s):
    alike = [node for node in s.graph.node if node.op_type == s.faulty.op_type]
    return len(alike) >= 8 and alike[-1].output == s.faulty.output


def is_second_output(s):
    return s.faulty.output[-1] in [output.name for output in s.graph.output[1:]]


def in_body(s):
    return s.in_body


def is_constant(s):
    return all(map(s.weights, s.faulty.input))


REWRITE_BUGS = {
    # Linear layers.
    "fused MatMul and Add lose the bias": Bug("MatMul *Add", LINEAR, without_bias, when=has_bias),
    "fused MatMul and Add lose the last 8 of the bias": Bug(
        "MatMul *Add", LINEAR, lambda s: last(s.same(), -1, 8, without_bias(s)), when=has_bias
    ),
    "fused MatMul and Add keep the bias in bfloat16": Bug(
        "MatMul *Add", LINEAR, lambda s: s.same(s.x(0), bits(s.x(1), 8)), F32, has_bias
    ),
    "fused MatMul, Add and Relu add the bias last": Bug(
        "MatMul Add *Relu", "mlp-768", lambda s: s.Relu(s.x(0, of=1)) + s.x(1, of=1)
    ),
    "a fused residual misses the last row": Bug(
        "MatMul Add *Add", "encoder encoder-fused", lambda s: last(s.same(), -2, 1, s.x(0))
    ),
    "fused MatMul, Add and Gelu drop the last term": Bug(
        "*MatMul Add Gelu", "encoder-fused", drops(1)
    ),
    # Attention.
    "fused attention's scale is 5% off": Bug(attention(1), TRANSFORMERS, gain(1.05), EVERY),
    "fused attention ignores its mask": Bug(attention(2), TRANSFORMERS, lambda s: s.x(0), EVERY),
    "fused attention's mask is one key late": Bug(
        attention(2), "encoder", lambda s: s.x(0) + previous(s.x(1), -1)
    ),
    "fused attention does not rescale its blocks": Bug(
        attention(3), TRANSFORMERS, blocks_not_rescaled
    ),
    "fused attention keeps its probabilities in float8": Bug(
        attention(3), TRANSFORMERS, lambda s: bits(s.same(), 4), FLOATS
    ),
    "fused attention keeps its scores in float16": Bug(
        attention(0), TRANSFORMERS, lambda s: bits(s.same(), 11), F32
    ),
    "fused attention gives the last head its neighbour's values": Bug(
        attention(4), TRANSFORMERS, lambda s: s.same(s.x(0), repeats_last(s.x(1), 1))
    ),
    "fused rotation loses a minus sign": Bug(
        "Slice Mul *Sub Concat", "decoder", lambda s: s.x(0) + s.x(1)
    ),
    # Norms and activations.
    "fused LayerNorm takes the default epsilon": Bug(
        "ReduceMean Sub Pow ReduceMean *Add Sqrt Div",
        "encoder",
        lambda s: s.x(0) + 1e-5,
        ABOVE_BF16,
    ),
    "fused LayerNorm loses its bias": Bug(
        "Pow ReduceMean Add Sqrt Div Mul *Add", "encoder", without_bias, EVERY
    ),
    "fused residual and LayerNorm take the mean too early": Bug(
        "Add *ReduceMean Sub Pow", "encoder", lambda s: s.same(s.x(0, of=0))
    ),
    "fused RMS norm misses a tail of 8": Bug(
        "Pow *ReduceMean Add Sqrt Reciprocal", "decoder", drops(8)
    ),
    "fused Gelu is the tanh form": Bug("Div *Erf Add Mul Mul", "encoder", erf_by_tanh, F32),
    "fused bias and Gelu gate without the bias": Bug(
        "Add *Div Erf Add Mul", "encoder", lambda s: s.same(s.x(0, of=0))
    ),
    "fused Sigmoid and Mul become QuickGelu": Bug(
        "*Sigmoid Mul", "decoder", lambda s: s.same(s.x(0) * 1.702)
    ),
    # Convolutions.
    "fused Conv and Relu lose the bias": Bug(
        "*Conv Relu", "conv-512 mobilenet", lambda s: s.same(s.x(0), s.x(1), None), FLOATS
    ),
    "fused Conv and Clip lose the upper bound": Bug(
        "Conv *Clip", "mobilenet", lambda s: s.Relu(s.x(0)), FLOATS
    ),
    "fused Conv and residual apply Relu too early": Bug(
        "Conv BatchNormalization *Add Relu", "resnet", lambda s: s.Relu(s.x(0)) + s.x(1), FLOATS
    ),
    # Folding.
    "BatchNorm is folded without its epsilon": Bug(
        "Conv *BatchNormalization", "resnet", sets(epsilon=0.0), F32
    ),
    "BatchNorm is folded without its mean": Bug(
        "Conv *BatchNormalization", "resnet", lambda s: s.same(*map(s.x, range(3)), s.x(3) * 0.0)
    ),
    "BatchNorm is folded into bfloat16 weights": Bug(
        "*Conv BatchNormalization", "resnet", lambda s: s.same(s.x(0), bits(s.x(1), 8)), ABOVE_BF16
    ),
    "a reflecting Pad is folded into Conv": Bug("*Pad Conv", "unet", sets(mode="constant")),
    "constants are folded in float16": Bug(
        "*Mul Cos", "decoder", lambda s: bits(s.same(), 11), F32, is_constant
    ),
    "a Cast to integers and back is dropped": Bug("Mul Cast *Cast", "cast", lambda s: s.x(0, of=1)),
    "Slices of one value are merged": Bug(
        "Slice", "decoder", lambda s: s.value(same_source(s).output[0]), when=same_source
    ),
    # Layout.
    "two Transposes always cancel": Bug(
        "Transpose *Transpose", "transposes", lambda s: s.x(0, of=0)
    ),
    "channels stay last before Flatten": Bug(
        "AveragePool *Flatten Gemm",
        "resnet",
        lambda s: s.same(s.Transpose(s.x(0), perm=[0, 2, 3, 1])),
    ),
    "a blocked layout loses a channel between Convs": Bug(
        "HardSigmoid Mul *Conv", "mobilenet", lambda s: s.same(last(s.x(0), 1, 1, 0.0))
    ),
    "an in-place Concat swaps its operands": Bug(
        "Resize *Concat", "unet", lambda s: s.same(s.x(1), s.x(0))
    ),
    # Integer fusions.
    "fused requantisation floors": Bug(
        "MatMul *QuantizeLinear",
        "matmul-4100 encoder mlp-768",
        lambda s: quantised(s, s.Floor),
        QDQ,
    ),
    "fused requantisation has a 6-bit multiplier": Bug(
        "Conv *QuantizeLinear", "conv-512 resnet", lambda s: s.same(s.x(0), bits(s.x(1), 6)), QDQ
    ),
    "an integer Conv pads with 0, not the zero point": Bug(
        "DequantizeLinear *Conv QuantizeLinear", "conv-512", pads_with_lowest, QDQ, is_padded
    ),
    "an integer Add is one too high": Bug(
        "DequantizeLinear Add *QuantizeLinear",
        "resnet mobilenet",
        lambda s: quantised(s, lambda x: s.Round(x) + 1.0),
        QDQ,
    ),
    "a fused dynamic MatMul is 2% too large": Bug(
        "DynamicQuantizeLinear MatMulInteger Cast *Mul",
        "encoder decoder recurrent",
        gain(1.02),
        DYNAMIC,
    ),
    # Bodies.
    "MatMul in a body drops its last term": Bug("MatMul", "loop scan", drops(1), when=in_body),
    "Tanh in a body is 2% too small": Bug("Tanh", "scan loop", gain(0.98), when=in_body),
    "MatMul in a body works in TF32": Bug("MatMul", "loop scan", rounds_operands(11), F32, in_body),
    "a fusion in a branch loses the bias": Bug(
        "MatMul *Add Relu", "loop", without_bias, when=in_body
    ),
    # Memory and caches.
    "packed weights are cached by shape": Bug(
        "MatMul",
        "mlp-768 encoder decoder",
        lambda s: s.same(s.x(0), s.value(same_shaped_weights(s).input[1])),
        when=same_shaped_weights,
    ),
    "a long-lived residual's buffer is reused": Bug(
        "Add",
        "encoder decoder",
        lambda s: s.x(0) + overwritten(s.x(1), s.x(0)),
        EVERY,
        is_old_residual,
    ),
    "the arena overflows after many products": Bug(
        "MatMul",
        "encoder encoder-fused decoder",
        lambda s: overwritten(s.same(), 0.0),
        when=is_last_of_many,
    ),
    "the arena overflows after many Convs": Bug(
        "Conv", "resnet mobilenet", lambda s: last(s.same(), 1, 1, 0.0), when=is_last_of_many
    ),
    "a second output shares the scratch buffer": Bug(
        "Tanh",
        "encoder encoder-fused",
        lambda s: overwritten(s.same(), s.x(0)),
        when=is_second_output,
    ),
    "fused Sin and Mul raise": Bug("Sin *Mul", "decoder", raises, F32),
}
