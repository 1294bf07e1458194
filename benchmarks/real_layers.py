"""Each operator that has a form at real size, and two networks, with seeded random weights."""

from functools import partial

import numpy as np
from builder import Builder, Value
from onnx import TensorProto, ValueInfoProto, helper
from workloads import Workload

from refonnx.backends.adapters import onnxruntime

MICROSOFT = "com.microsoft"
_NEWER = "Attention", "RMSNormalization", "RotaryEmbedding", "Swish"  # than opset 21
TOKENS, WIDE, IMAGE = (1, 128, 768), (1, 128, 3072), (1, 64, 56, 56)


class Layer(Builder):
    """A model in the making, with its feeds."""

    def __init__(self):
        super().__init__()
        self.rng, self.feeds = np.random.default_rng(0), {}

    def normal(self, *shape, std=1.0, dtype=np.float32):
        return (self.rng.standard_normal(shape, np.float32) * np.float32(std)).astype(dtype)

    def codes(self, *shape, dtype=np.uint8):
        """Signed weights have 7 bits, on which onnxruntime's AVX2 kernels do not saturate."""
        return self.rng.integers(*((0, 256) if dtype == np.uint8 else (-64, 64)), shape, dtype)

    def fed(self, x):
        self.feeds[name := f"x{len(self.feeds)}"] = np.asarray(x)
        return Value(self, name)

    def x(self, *shape, **options):
        return self.fed(self.normal(*shape, **options))

    def unit(self, *shape):
        return self.fed(self.rng.uniform(0.01, 0.99, shape).astype(np.float32))

    def ids(self, end, *shape):
        return self.fed(self.rng.integers(0, end, shape))

    def contrib(self, operator, *operands, **attributes):
        return self.node(operator, *operands, domain=MICROSOFT, **attributes)


def _declared(name, x):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)


def workload(name, make):
    results = make(g := Layer())
    inputs = [_declared(*item) for item in g.feeds.items()]
    outputs = [ValueInfoProto(name=y.name) for y in np.ravel(results)]
    graph = helper.make_graph(g.nodes, name, inputs, outputs, g.initializers)
    opset = 24 if any(node.op_type in _NEWER for node in g.nodes) else 21
    imports = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
    model = helper.make_model(graph, ir_version=10, opset_imports=imports)
    for output, y in zip(model.graph.output, onnxruntime.run(model, g.feeds), strict=True):
        output.CopyFrom(_declared(output.name, y))
    return Workload(name, model, g.feeds)


def _window(size, stride=1, rank=2):
    return {
        "kernel_shape": [size] * rank,
        "strides": [stride] * rank,
        "pads": [size // 2] * 2 * rank,
    }


def _conv(g, x, inputs, outputs, size=3, stride=1, group=1, rank=2, **more):
    shape = outputs, inputs // group, *[size] * rank
    weights = g.normal(*shape, std=(2 * outputs / np.prod(shape)) ** 0.5)
    window = _window(size, stride, rank) | more
    return g.Conv(x, weights, g.normal(outputs, std=0.1), group=group, **window)


def conv(g, shape, outputs, size, stride=1, group=1, **more):
    return _conv(g, g.x(*shape), shape[1], outputs, size, stride, group, len(shape) - 2, **more)


def conv_transpose(g, shape, outputs, size, stride):
    rank = len(shape) - 2
    weights = g.normal(shape[1], outputs, *[size] * rank, std=0.05)
    window = {"strides": [stride] * rank, "pads": [(size - stride) // 2] * 2 * rank}
    return g.ConvTranspose(g.x(*shape), weights, g.normal(outputs), **window)


def q_conv(g, group):
    x, w = g.fed(g.codes(*IMAGE)), g.codes(64, 64 // group, 3, 3, dtype=np.int8)
    scales, zeros = g.rng.uniform(0.001, 0.002, 64), np.zeros(64, np.int8)
    rest = 0.1, np.uint8(128), g.rng.integers(-999, 999, 64, np.int32)
    return g.QLinearConv(x, 0.02, np.uint8(120), w, scales, zeros, *rest, group=group, pads=[1] * 4)


def integer_product(g, rows):
    a, b = g.fed(g.codes(rows, 768)), g.codes(768, 3072, dtype=np.int8)
    return g.MatMulInteger(a, b, np.uint8(120), np.int8(0))


def q_product(g):
    a, b = g.fed(g.codes(128, 768)), g.codes(768, 768, dtype=np.int8)
    return g.QLinearMatMul(a, 0.02, np.uint8(120), b, 0.002, np.int8(0), 0.1, np.uint8(128))


def n_bits(g, rows, bits=4, width=2048):
    weights, scales = g.codes(width, width // 32, 4 * bits), g.normal(width, width // 32, std=0.01)
    sizes = {"K": width, "N": width, "bits": bits, "block_size": 32}
    return g.contrib("MatMulNBits", g.x(1, rows, width), weights, scales, **sizes)


def recurrent(g, operator, gates, batch, size=256):
    w, r = (g.normal(1, gates * size, size, std=size**-0.5) for _ in range(2))
    bias = g.normal(1, 2 * gates * size, std=0.1)
    return g.node(operator, g.x(100, batch, size), w, r, bias, hidden_size=size)


def attention(g, queries, keys, heads=12, groups=12, **attributes):
    k, v = (g.x(1, groups, keys, 64) for _ in range(2))
    return g.Attention(g.x(1, heads, queries, 64), k, v, **attributes)


def rotary(g, **attributes):
    caches = g.normal(2048, 32), g.normal(2048, 32)
    return g.RotaryEmbedding(g.x(1, 32, 128, 64), *caches, g.ids(2048, 1, 128), **attributes)


def grouped_query(g):
    new = g.x(1, 1, 2048), g.x(1, 1, 512), g.x(1, 1, 512)
    past = g.x(1, 8, 511, 64), g.x(1, 8, 511, 64)
    lengths, heads = (np.int32([511]), np.int32(512)), {"num_heads": 32, "kv_num_heads": 8}
    return g.contrib("GroupQueryAttention", *new, *past, *lengths, outputs=3, **heads)


def boxes(g, count, size):
    corners = g.rng.uniform(0, 0.7 * size, (count, 2))
    sides = g.rng.uniform(0.05 * size, 0.3 * size, (count, 2))
    return np.float32(np.hstack([corners, corners + sides]))


def _gains(g, size):
    return 1 + g.normal(size, std=0.1), g.normal(size, std=0.1)


def _on(shape, operator, *operands, **attributes):
    return lambda g: g.node(operator, g.x(*shape), *operands, **attributes)


_UNARY = """Relu LeakyRelu Elu Selu Celu HardSigmoid HardSwish Swish Mish Softplus Softsign
    ThresholdedRelu Sin Cos Atan Sinh Reciprocal Floor Round Sign IsNaN"""
_POINT = 0.02, np.uint8(128)

LAYERS = {
    **{name: _on(WIDE, name) for name in _UNARY.split()},
    "PRelu": lambda g: g.PRelu(g.x(*IMAGE), g.normal(64, 1, 1)),
    "Pow, cube": _on(WIDE, "Pow", 3.0),
    "Pow, 1.5": lambda g: g.Pow(g.unit(*WIDE), 1.5),
    "Add, a bias for each channel": lambda g: g.x(1, 512, 14, 14) + g.normal(512, 1, 1),
    "Sum of three": lambda g: g.Sum(g.x(*IMAGE), g.x(*IMAGE), g.x(*IMAGE)),
    "And": lambda g: g.And(g.fed(g.normal(8, 1, 1, 512) > 0), g.fed(g.normal(512, 512) > 0)),
    "BiasGelu": lambda g: g.contrib("BiasGelu", g.x(*WIDE), g.normal(3072)),
    "FastGelu": lambda g: g.contrib("FastGelu", g.x(*WIDE), g.normal(3072)),
    "QuickGelu": lambda g: g.contrib("QuickGelu", g.x(*WIDE)),
    "QuantizeLinear": _on(WIDE, "QuantizeLinear", *_POINT),
    "DequantizeLinear": lambda g: g.DequantizeLinear(g.fed(g.codes(*WIDE)), *_POINT),
    "DequantizeLinear, by channel": lambda g: g.DequantizeLinear(
        g.fed(g.codes(256, 256, 3, 3, dtype=np.int8)), g.normal(256), axis=0
    ),
    "DynamicQuantizeLinear": _on(WIDE, "DynamicQuantizeLinear", outputs=3),
    "QLinearAdd": lambda g: g.contrib(
        "QLinearAdd", g.fed(g.codes(*IMAGE)), *_POINT, g.fed(g.codes(*IMAGE)), *_POINT, 0.03
    ),
    "MatMul": lambda g: g.x(*TOKENS) @ g.normal(768, 3072),
    "MatMul, one token": lambda g: g.x(1, 1, 2048) @ g.normal(2048, 2048),
    "MatMul, four tokens": lambda g: g.x(1, 4, 2048) @ g.normal(2048, 2048),
    "MatMul, eight tokens": lambda g: g.x(1, 8, 2048) @ g.normal(2048, 2048),
    "MatMul, heads": lambda g: g.x(12, 128, 64) @ g.x(12, 64, 128),
    "MatMul, float16": lambda g: g.x(*TOKENS, dtype="f2") @ g.normal(768, 768, dtype="f2"),
    "Gemm, classifier": lambda g: g.Gemm(
        g.x(1, 2048), g.normal(1000, 2048), g.normal(1000), transB=1
    ),
    "FusedMatMul": lambda g: g.contrib(
        "FusedMatMul", g.x(12, 128, 64), g.x(12, 128, 64), transB=1, alpha=0.125
    ),
    "Einsum": lambda g: g.Einsum(
        g.x(1, 128, 12, 64), g.x(1, 128, 12, 64), equation="bqhd,bkhd->bhqk"
    ),
    "MatMulInteger": partial(integer_product, rows=128),
    "MatMulInteger, one token": partial(integer_product, rows=1),
    "QLinearMatMul": q_product,
    "DynamicQuantizeMatMul": lambda g: g.contrib(
        "DynamicQuantizeMatMul", g.x(*TOKENS), g.codes(768, 768, dtype=np.int8), 0.002
    ),
    "MatMulNBits": partial(n_bits, rows=128),
    "MatMulNBits, one token": partial(n_bits, rows=1),
    "Conv 3x3": partial(conv, shape=IMAGE, outputs=64, size=3),
    "Conv 1x1": partial(conv, shape=IMAGE, outputs=256, size=1),
    "Conv 7x7, stem": partial(conv, shape=(1, 3, 224, 224), outputs=64, size=7, stride=2),
    "Conv, 32 groups": partial(conv, shape=(1, 128, 56, 56), outputs=128, size=3, group=32),
    "Conv, depthwise": partial(conv, shape=(1, 144, 56, 56), outputs=144, size=3, group=144),
    "Conv, depthwise, stride 2": partial(
        conv, shape=(1, 96, 112, 112), outputs=96, size=3, stride=2, group=96
    ),
    "Conv, depthwise 7x7": partial(conv, shape=(1, 384, 14, 14), outputs=384, size=7, group=384),
    "Conv, 1-D dilated": partial(conv, shape=(1, 64, 8192), outputs=64, size=7, dilations=[3]),
    "Conv, 3-D": partial(conv, shape=(1, 16, 16, 32, 32), outputs=32, size=3),
    "ConvTranspose": partial(conv_transpose, shape=(1, 128, 28, 28), outputs=64, size=4, stride=2),
    "ConvTranspose, 1-D": partial(
        conv_transpose, shape=(1, 256, 200), outputs=128, size=16, stride=8
    ),
    "ConvInteger": lambda g: g.ConvInteger(
        g.fed(g.codes(*IMAGE)), g.codes(64, 64, 3, 3), np.uint8(120), np.uint8(128), pads=[1] * 4
    ),
    "QLinearConv": partial(q_conv, group=1),
    "QLinearConv, depthwise": partial(q_conv, group=64),
    "MaxPool": _on((1, 64, 112, 112), "MaxPool", **_window(3, 2)),
    "MaxPool 2x2": _on((1, 64, 112, 112), "MaxPool", kernel_shape=[2, 2], strides=[2, 2]),
    "AveragePool": _on((1, 192, 35, 35), "AveragePool", **_window(3)),
    "LpPool": _on(IMAGE, "LpPool", kernel_shape=[2, 2], strides=[2, 2]),
    "GlobalAveragePool": _on((1, 2048, 7, 7), "GlobalAveragePool"),
    "GlobalMaxPool": _on(IMAGE, "GlobalMaxPool"),
    "BatchNormalization": lambda g: g.BatchNormalization(
        g.x(*IMAGE), *_gains(g, 64), *_gains(g, 64)[::-1]
    ),
    "InstanceNormalization": lambda g: g.InstanceNormalization(g.x(*IMAGE), *_gains(g, 64)),
    "GroupNormalization": lambda g: g.GroupNormalization(
        g.x(1, 320, 32, 32), *_gains(g, 320), num_groups=32
    ),
    "RMSNormalization": lambda g: g.RMSNormalization(g.x(*TOKENS), g.normal(768)),
    "SimplifiedLayerNormalization": lambda g: g.SimplifiedLayerNormalization(
        g.x(*TOKENS), g.normal(768)
    ),
    "SkipLayerNormalization": lambda g: g.contrib(
        "SkipLayerNormalization", g.x(*TOKENS), g.x(*TOKENS), *_gains(g, 768)
    ),
    "LpNormalization": _on((512, 768), "LpNormalization"),
    "MeanVarianceNormalization": _on(IMAGE, "MeanVarianceNormalization"),
    "LRN": _on((1, 96, 55, 55), "LRN", size=5),
    "Softmax, vocabulary": _on((8, 50000), "Softmax"),
    "Softmax, channels": _on((1, 21, 128, 128), "Softmax", axis=1),
    "LogSoftmax": _on((8, 50000), "LogSoftmax"),
    "ReduceMean, channels": _on(IMAGE, "ReduceMean", [1]),
    "ReduceL2": _on((512, 768), "ReduceL2", [1]),
    "ArgMax, channels": _on((1, 21, 128, 128), "ArgMax", axis=1),
    "CumSum": _on((128, 3072), "CumSum", 1),
    "TopK, 50 of 50,000": _on((1, 50000), "TopK", [50], outputs=2),
    "TopK, 8 of 64": _on((512, 64), "TopK", [8], outputs=2),
    "Attention": partial(attention, queries=128, keys=128),
    "Attention, causal": partial(attention, queries=512, keys=512, is_causal=1),
    "Attention, one token": partial(attention, queries=1, keys=1024, heads=32, groups=8),
    "MultiHeadAttention": lambda g: g.contrib(
        "MultiHeadAttention", g.x(*TOKENS), g.x(*TOKENS), g.x(*TOKENS), num_heads=12
    ),
    "GroupQueryAttention, one token": grouped_query,
    "RotaryEmbedding": rotary,
    "RotaryEmbedding, interleaved": partial(rotary, interleaved=1),
    "LSTM": partial(recurrent, operator="LSTM", gates=4, batch=1),
    "LSTM, batch of 16": partial(recurrent, operator="LSTM", gates=4, batch=16),
    "LSTM, 64 units": partial(recurrent, operator="LSTM", gates=4, batch=1, size=64),
    "GRU": partial(recurrent, operator="GRU", gates=3, batch=1),
    "Resize, nearest": _on(IMAGE, "Resize", None, [1.0, 1, 2, 2]),
    "Resize, linear": _on(IMAGE, "Resize", None, [1.0, 1, 2, 2], mode="linear"),
    "Resize, cubic": _on((1, 3, 480, 640), "Resize", None, None, [1, 3, 224, 224], mode="cubic"),
    "GridSample": lambda g: g.GridSample(g.x(*IMAGE), g.x(1, 56, 56, 2, std=0.5)),
    "RoiAlign": lambda g: g.RoiAlign(
        g.x(*IMAGE),
        boxes(g, 100, 56),
        np.zeros(100, np.int64),
        output_height=7,
        output_width=7,
        sampling_ratio=2,
    ),
    "NonMaxSuppression": lambda g: g.NonMaxSuppression(
        g.fed(boxes(g, 2000, 640)[None]), g.unit(1, 4, 2000), [100], [0.5], [0.3]
    ),
    "STFT": lambda g: g.STFT(g.x(1, 48000, 1), 160, np.hanning(512), 512),
    "Transpose, heads": _on((1, 512, 12, 64), "Transpose", perm=[0, 2, 1, 3]),
    "Transpose, channels last": _on(IMAGE, "Transpose", perm=[0, 2, 3, 1]),
    "Concat": lambda g: g.Concat(g.x(*IMAGE), g.x(*IMAGE), axis=1),
    "Split": _on(WIDE, "Split", axis=2, num_outputs=3, outputs=3),
    "Slice, every other": _on((1, 3, 640, 640), "Slice", [0, 0], [640, 640], [2, 3], [2, 2]),
    "Pad": _on(IMAGE, "Pad", [0, 0, 1, 1] * 2),
    "Pad, reflect": _on(IMAGE, "Pad", [0, 0, 1, 1] * 2, mode="reflect"),
    "Expand": _on((1, 8, 1, 512, 64), "Expand", [1, 8, 4, 512, 64]),
    "Tile": _on(TOKENS, "Tile", [4, 1, 1]),
    "DepthToSpace": _on(IMAGE, "DepthToSpace", blocksize=2, mode="CRD"),
    "Trilu": _on((512, 512), "Trilu"),
    "Gather": lambda g: g.Gather(g.normal(30000, 768), g.ids(30000, 1, 512)),
    "GatherElements": lambda g: g.GatherElements(
        g.x(12, 128, 512), g.ids(512, 12, 128, 128), axis=2
    ),
    "GatherND": lambda g: g.GatherND(g.x(128, 128, 64), g.ids(128, 4096, 2)),
    "ScatterND": lambda g: g.ScatterND(
        g.x(4096, 128), g.fed(g.rng.permutation(4096)[:512, None]), g.x(512, 128)
    ),
    "ScatterElements": lambda g: g.ScatterElements(
        g.x(1000, 64), g.ids(1000, 4000, 64), g.x(4000, 64), reduction="add"
    ),
    "OneHot": lambda g: g.OneHot(g.ids(1000, 512), 1000, [0.0, 1.0]),
    "NonZero": lambda g: g.NonZero(g.fed(g.normal(512, 512) > 1)),
    "Cast, int64 to float": lambda g: g.Cast(g.ids(1000, *WIDE), to=TensorProto.FLOAT),
}


def mobilenet(g):
    """MobileNetV2 at 224x224, with its norms folded as exporters fold them."""

    def unit(*operands, **options):
        return g.Clip(_conv(g, *operands, **options), 0.0, 6.0)

    x, inputs = unit(g.x(1, 3, 224, 224), 3, 32, stride=2), 32
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for outputs, repeats, first_stride in stages:
        for stride in [first_stride] + [1] * (repeats - 1):
            wide = inputs if outputs == 16 else 6 * inputs
            h = x if wide == inputs else unit(x, inputs, wide, 1)
            h = _conv(g, unit(h, wide, wide, 3, stride, wide), wide, outputs, 1)
            x, inputs = h + x if inputs == outputs else h, outputs
    x = g.Flatten(g.GlobalAveragePool(unit(x, inputs, 1280, 1)))
    return g.Gemm(x, g.normal(1000, 1280, std=0.03), g.normal(1000), transB=1)


def decoder(g, width=576, layers=30, heads=9, groups=3, hidden=1536, past=255):
    """One token of a Llama with the sizes of SmolLM2-135M, in the nodes that PyTorch exports."""

    def project(x, inputs, outputs):
        return x @ g.normal(inputs, outputs, std=inputs**-0.5)

    def norm(x):
        scale = g.Reciprocal(g.Sqrt(g.ReduceMean(g.Pow(x, 2.0), [-1]) + 1e-5))
        return x * scale * (1 + g.normal(width, std=0.1))

    def split(x, count):
        return g.Transpose(g.Reshape(project(x, width, 64 * count), [1, 1, -1, 64]), perm=order)

    def rotated(x):
        return x * cos + g.Concat(g.Neg(x.slice(-1, 32)), x.slice(-1, 0, 32), axis=-1) * sin

    def cached(x):
        caches.append(g.Concat(g.x(1, groups, past, 64), x, axis=2))
        x = g.Expand(g.Unsqueeze(caches[-1], [2]), [1, groups, heads // groups, past + 1, 64])
        return g.Reshape(x, [1, heads, -1, 64])

    caches, order, angles = [], [0, 2, 1, 3], g.x(64)
    x, cos, sin = g.x(1, 1, width), g.Cos(angles), g.Sin(angles)
    for _ in range(layers):
        h = norm(x)
        q, k, v = rotated(split(h, heads)), rotated(split(h, groups)), split(h, groups)
        weights = g.Softmax(q @ g.Transpose(cached(k), perm=[0, 1, 3, 2]) / 8.0)
        mixed = g.Reshape(g.Transpose(weights @ cached(v), perm=order), [1, 1, width])
        x = project(mixed, width, width) + x
        h = norm(x)
        gate = project(h, width, hidden)
        x = project(gate * g.Sigmoid(gate) * project(h, width, hidden), hidden, width) + x
    return [project(norm(x), width, 49152), *caches]
