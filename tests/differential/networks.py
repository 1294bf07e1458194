"""A small attention block, its conversions, and what onnxruntime computes inside it."""

import numpy as np
import onnx
from onnx import numpy_helper

from tests.support import parse, run_onnxruntime

BLOCK = """g (float[8,16] x) => (float[8,16] y) {
    [project] q = MatMul(x, wq)
    [turn] k = Transpose(x)
    [score] s = MatMul(q, k)
    [hide] m = Add(s, mask)
    [weigh] p = Softmax(m)
    [mix] a = MatMul(p, x)
    [widen] h = MatMul(a, wo)
    [bend] t = Tanh(h)
    [join] y = Add(t, x)
}"""
RNG = np.random.default_rng(15)
FEEDS = {"x": RNG.standard_normal((8, 16), np.float32)}
WEIGHTS = {
    "wq": RNG.standard_normal((16, 16), np.float32) / 16,
    "wo": RNG.standard_normal((16, 16), np.float32) / 4,
    "mask": np.triu(np.full((8, 8), np.finfo(np.float32).min), 1),
}


def block(text=BLOCK, **weights):
    model = parse(text)
    stored = (numpy_helper.from_array(x, name) for name, x in (WEIGHTS | weights).items())
    model.graph.initializer.extend(stored)
    return model


def with_gain(name, gain=1.05):
    """The block, in which the node that makes one value scales it."""
    line = next(line for line in BLOCK.splitlines() if f" {name} = " in line)
    scaled = f"{line.replace(f' {name} = ', ' right = ')} {name} = Mul(right, gain)"
    return block(BLOCK.replace(line, scaled), gain=np.array(gain, np.float32))


def dump_of(model, feeds=FEEDS, names="qksmpahty"):
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return dict(zip(names, run_onnxruntime(exposed, feeds), strict=True))
