"""Bugs in one operator's kernel. Each fires in a model of that node alone."""

import math
import os

from onnx import TensorProto

from benchmarks.bugs.damage import (
    ABOVE_BF16,
    DYNAMIC,
    F32,
    FLOATS,
    QDQ,
    bits,
    floats,
    last,
    length,
    position,
    previous,
    quantised,
    repeats_last,
)
from benchmarks.planting import Bug

SHORT, LONG = "matmul-300 matmul-1000", "matmul-4100 matmul-16000"
PRODUCTS = f"{SHORT} {LONG} mlp-768"
SOFTMAXES = "softmax-4096 softmax-32000"


def drops(count):
    return lambda s: s.same(last(s.x(0), -1, count, 0.0))


def gain(factor):
    return lambda s: s.same() * factor


def rounds_operands(count):
    return lambda s: s.same(bits(s.x(0), count), bits(s.x(1), count))


def sets(**attributes):
    return lambda s: s.same(**attributes)


def tile_skips_a_block(s):
    y = s.same()
    return last(y, -2, 4, last(y, -1, 8, s.same(last(s.x(0), -1, 64, 0.0))))


def last_element_unwritten(s):
    y = s.same()
    return last(y, -2, 1, last(y, -1, 1, 0.0))


def softmax_by(s, exp=None, summed=lambda e: e):
    e = (exp or s.Exp)(s.x(0) - s.ReduceMax(s.x(0), [-1]))
    return e / s.ReduceSum(summed(e), [-1])


def fast_softmax(s):
    """Schraudolph's exponential, which is straight between powers of two."""

    def exp(x):
        power = x / math.log(2)
        return s.Pow(2.0, s.Floor(power)) * (power - s.Floor(power) + 1.0)

    return softmax_by(s, exp)


def flushes_probabilities(s):
    y = s.same()
    return s.Where(y < 2.0**-14, 0.0, y)


def unbiased_variance(s):
    n = length(s.x(0), -1)
    return s.same(s.x(0), s.x(1) * s.Sqrt((n - 1.0) / n))


def forget_bias(s):
    b = s.x(3)
    gate = s.Floor(position(b, -1) * 8.0 / length(b, -1))
    return s.same(s.x(0), s.x(1), s.x(2), b + floats(s.Equal(gate, 2.0)))


def first_half(x):
    return x.builder.Where(position(x, -1) < length(x, -1) / 2.0, x, 0.0)


def dynamic_floors(s):
    s.same()
    scale, zero = s.other_results
    return s.Clip(s.Floor(s.x(0) / scale) + floats(zero), 0.0, 255.0)


def raises(s):
    raise RuntimeError(f"cannot lower {s.faulty.output[0]!r}")


def has_channels(s):
    scale = s.weights(s.faulty.input[1])
    return bool(scale and math.prod(scale.dims) > 1)


def is_depthwise(s):
    return any(a.name == "group" and a.i > 1 for a in s.faulty.attribute)


def is_padded(s):
    return any(a.name == "pads" and list(a.ints) == [1] * 4 for a in s.faulty.attribute)


KERNEL_BUGS = {
    # Products.
    "MatMul drops its last term": Bug("MatMul", SHORT, drops(1)),
    "a long MatMul drops its last term": Bug("MatMul", LONG, drops(1)),
    "a long MatMul drops a tail of 8": Bug("MatMul", LONG, drops(8)),
    "a network's MatMuls drop their last term": Bug(
        "MatMul", "encoder decoder encoder-fused", drops(1)
    ),
    "MatMul counts 16 terms twice": Bug(
        "MatMul", PRODUCTS, lambda s: s.same(last(s.x(0), -1, 16, s.x(0) * 2.0))
    ),
    "MatMul is 2% too large": Bug("MatMul", PRODUCTS, gain(1.02)),
    "MatMul is off by 1e-4": Bug("MatMul", f"{LONG} encoder", gain(1 + 1e-4), F32),
    "MatMul's sum starts at 0.02": Bug("MatMul", PRODUCTS, lambda s: s.same() + 0.02),
    "MatMul repeats a row": Bug("MatMul", PRODUCTS, lambda s: repeats_last(s.same(), -2)),
    "MatMul's last column is 10% too large": Bug(
        "MatMul", PRODUCTS, lambda s: last(s.same(), -1, 1, s.same() * 1.1)
    ),
    "MatMul's last tile skips 64 terms": Bug("MatMul", PRODUCTS, tile_skips_a_block),
    "MatMul leaves its last element 0": Bug("MatMul", PRODUCTS, last_element_unwritten),
    "MatMul works in TF32": Bug("MatMul", f"{LONG} decoder", rounds_operands(11), F32),
    "MatMul works in bfloat16": Bug("MatMul", PRODUCTS, rounds_operands(8), ABOVE_BF16),
    "MatMul keeps its weights in float8": Bug(
        "MatMul", f"{LONG} encoder", lambda s: s.same(s.x(0), bits(s.x(1), 4))
    ),
    "Gemm ignores beta": Bug("Gemm", "gemm", sets(beta=1.0), FLOATS),
    # Convolutions, pools and resampling.
    "Conv keeps its weights in float16": Bug(
        "Conv", "conv-512 resnet", lambda s: s.same(s.x(0), bits(s.x(1), 11)), F32
    ),
    "Conv skips its last input channel": Bug(
        "Conv", "conv-512", lambda s: s.same(last(s.x(0), 1, 1, 0.0))
    ),
    "Conv repeats a column at the border": Bug(
        "Conv", "conv-512 resnet", lambda s: repeats_last(s.same(), -1), when=is_padded
    ),
    "Conv pads only at the end": Bug(
        "Conv", "resnet mobilenet", sets(pads=[0, 0, 2, 2]), when=is_padded
    ),
    "depthwise Conv gives one channel its neighbour's filter": Bug(
        "Conv",
        "mobilenet resnet",
        lambda s: s.same(s.x(0), repeats_last(s.x(1), 0)),
        when=is_depthwise,
    ),
    "AveragePool counts its padding": Bug("AveragePool", "resnet", sets(count_include_pad=1)),
    "MaxPool pads for ceil_mode on the wrong side": Bug(
        "MaxPool", "resnet", sets(ceil_mode=0, pads=[1, 1, 0, 0])
    ),
    "GlobalAveragePool misses a pixel": Bug(
        "GlobalAveragePool",
        "mobilenet",
        lambda s: s.same(last(s.x(0), -2, 1, last(s.x(0), -1, 1, 0.0))),
    ),
    "Resize aligns corners": Bug(
        "Resize", "unet", sets(coordinate_transformation_mode="align_corners")
    ),
    "Pad repeats the edge for reflect": Bug("Pad", "unet", sets(mode="edge")),
    # Softmax and attention.
    "Softmax's sum misses a tail of 64": Bug(
        "Softmax", "softmax-4096", lambda s: softmax_by(s, summed=lambda e: last(e, -1, 64, 0.0))
    ),
    "Softmax uses a crude exponential": Bug("Softmax", f"{SOFTMAXES} decoder", fast_softmax),
    "Softmax flushes what float16 would": Bug(
        "Softmax", SOFTMAXES, flushes_probabilities, ("float32", "bfloat16")
    ),
    "Softmax takes the wrong axis": Bug("Softmax", f"{SOFTMAXES} encoder", sets(axis=-2)),
    "Attention's scale is 5% off": Bug(
        "Attention", "attention-512 encoder-fused", sets(scale=1.05 / 8)
    ),
    "Attention scales by 1/d": Bug("Attention", "attention-512 encoder-fused", sets(scale=1 / 64)),
    "Attention misses its last value": Bug(
        "Attention", "attention-512", lambda s: s.same(s.x(0), s.x(1), last(s.x(2), -2, 1, 0.0))
    ),
    # Norms and reductions.
    "LayerNorm's epsilon is 1e-3": Bug("LayerNormalization", "encoder-fused", sets(epsilon=1e-3)),
    "LayerNorm's epsilon is the default": Bug(
        "LayerNormalization", "encoder-fused", sets(epsilon=1e-5), ABOVE_BF16
    ),
    "LayerNorm's variance is over n - 1": Bug(
        "LayerNormalization", "layernorm-4096 encoder-fused", unbiased_variance, F32
    ),
    "InstanceNorm's epsilon is 1e-3": Bug("InstanceNormalization", "unet", sets(epsilon=1e-3), F32),
    "BatchNorm's epsilon is 1e-3": Bug("BatchNormalization", "resnet", sets(epsilon=1e-3)),
    "ReduceSum drops a tail of 8": Bug("ReduceSum", "reducesum-16000", drops(8)),
    "ReduceMean counts 8 padded elements": Bug(
        "ReduceMean",
        "encoder decoder",
        lambda s: s.same() * length(s.x(0), -1) / (length(s.x(0), -1) + 8.0),
    ),
    "ReduceMax starts from zero": Bug("ReduceMax", "reducemax", lambda s: s.Relu(s.same())),
    "Mean takes the wrong count": Bug("Mean", "mean", gain(1.5)),
    "CumSum ignores exclusive": Bug("CumSum", "cumsum", sets(exclusive=0)),
    "ArgMax takes the last of a tie": Bug("ArgMax", "argmax", sets(select_last_index=1)),
    "ArgMax gives int32": Bug("ArgMax", "argmax", sets(), F32, gives=TensorProto.INT32),
    # Elementwise.
    "Gelu is the tanh form": Bug("Gelu", "encoder-fused", sets(approximate="tanh"), F32),
    "Gelu is the sigmoid form": Bug(
        "Gelu", "encoder-fused", lambda s: s.x(0) * s.Sigmoid(s.x(0) * 1.702)
    ),
    "Exp is off by 1e-4": Bug("Exp", "exp", gain(1 + 1e-4), F32),
    "Sqrt is off by 1e-5": Bug("Sqrt", "encoder decoder", gain(1 + 1e-5), F32),
    "Reciprocal is a 12-bit estimate": Bug(
        "Reciprocal", "decoder", lambda s: bits(s.same(), 12), F32
    ),
    "Selu's constants have four digits": Bug("Selu", "selu", sets(alpha=1.673, gamma=1.051), F32),
    "LeakyRelu ignores alpha": Bug("LeakyRelu", "unet", sets(alpha=0.01)),
    "HardSigmoid's slope is 1/6": Bug("HardSigmoid", "mobilenet", sets(alpha=1 / 6)),
    "Clip loses NaN": Bug(
        "Clip", "clip-nan", lambda s: s.Where(s.IsNaN(s.x(0)), s.x(1), s.same()), FLOATS
    ),
    "Round takes halves up": Bug("Round", "round", lambda s: s.Floor(s.x(0) + 0.5)),
    # Indices and integers.
    "Trilu's k is off by one": Bug("Trilu", "decoder", lambda s: s.same(s.x(0), s.x(1) + 1)),
    "Gather takes a negative index for 0": Bug(
        "Gather", "gather", lambda s: s.same(s.x(0), s.Max(s.x(1), 0))
    ),
    "Mod has the dividend's sign": Bug("Mod", "hash", sets(fmod=1), F32),
    "int64 Div passes through float32": Bug(
        "Div", "hash", lambda s: floats(s.x(0)) / floats(s.x(1)), F32
    ),
    # Recurrences.
    "LSTM adds 1 to its forget gate": Bug("LSTM", "recurrent", forget_bias),
    "LSTM loses its recurrent bias": Bug(
        "LSTM", "recurrent", lambda s: s.same(s.x(0), s.x(1), s.x(2), first_half(s.x(3)))
    ),
    "LSTM ignores sequence_lens": Bug(
        "LSTM", "recurrent", lambda s: s.same(*map(s.x, range(4)), None)
    ),
    "LSTM clips its gates at 3": Bug("LSTM", "recurrent", sets(clip=3.0)),
    "GRU ignores linear_before_reset": Bug("GRU", "recurrent", sets(linear_before_reset=0)),
    "Scan reads its input backwards": Bug("Scan", "scan", sets(scan_input_directions=[1])),
    "Loop stops one trip early": Bug("Loop", "loop", lambda s: s.same(s.x(0) - 1)),
    # Quantisation.
    "QuantizeLinear floors": Bug(
        "QuantizeLinear", "matmul-1000 resnet encoder", lambda s: quantised(s, s.Floor), QDQ
    ),
    "QuantizeLinear rounds towards zero": Bug(
        "QuantizeLinear",
        "mobilenet decoder",
        lambda s: quantised(s, lambda x: floats(s.Cast(x, to=TensorProto.INT32))),
        QDQ,
    ),
    "QuantizeLinear wraps around": Bug(
        "QuantizeLinear", "encoder resnet", lambda s: quantised(s, s.Round, wraps=True), QDQ
    ),
    "QuantizeLinear is one too high": Bug(
        "QuantizeLinear",
        "conv-512 mlp-768",
        lambda s: quantised(s, lambda x: s.Round(x) + 1.0),
        QDQ,
    ),
    "DequantizeLinear gives one channel its neighbour's scale": Bug(
        "DequantizeLinear",
        "matmul-4100 resnet",
        lambda s: s.same(s.x(0), repeats_last(s.x(1), 0)),
        QDQ,
        has_channels,
    ),
    "DequantizeLinear's scales are one channel off": Bug(
        "DequantizeLinear",
        "encoder mobilenet",
        lambda s: s.same(s.x(0), previous(s.x(1), 0)),
        QDQ,
        has_channels,
    ),
    "DynamicQuantizeLinear floors": Bug(
        "DynamicQuantizeLinear", "encoder mlp-768", dynamic_floors, DYNAMIC
    ),
    "MatMulInteger saturates at 16 bits": Bug(
        "MatMulInteger",
        "decoder matmul-300",
        lambda s: s.Clip(floats(s.same()), -32768.0, 32767.0),
        DYNAMIC,
    ),
    "MatMulInteger drops its last term": Bug(
        "MatMulInteger",
        "matmul-16000 encoder",
        lambda s: s.same(s.x(0).slice(-1, 0, -1), s.x(1).slice(0, 0, -1)),
        DYNAMIC,
    ),
    # No result at all.
    "Erf aborts": Bug("Erf", "encoder", lambda s: os.abort(), F32),
    "Tile raises": Bug("Tile", "tile", raises, F32),
}
