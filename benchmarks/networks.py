"""Seeded networks and single layers at real sizes, in every type that people ship."""

from functools import lru_cache, partial

import numpy as np
from onnx import ValueInfoProto, helper

from benchmarks import architectures
from benchmarks.builder import Builder, Value
from benchmarks.layers import LAYERS
from benchmarks.precisions import FLOATS, dynamic_int8, in_float, static_int8
from refonnx.backends.adapters import onnxruntime

NETWORKS = {
    "encoder": partial(architectures.encoder, width=256, layers=3, tokens=32, fused=False),
    "encoder-fused": partial(architectures.encoder, width=256, layers=3, tokens=32, fused=True),
    "decoder": architectures.decoder,
    "resnet": architectures.resnet,
    "mobilenet": architectures.mobilenet,
    "unet": architectures.unet,
    "recurrent": architectures.recurrent,
    "loop": partial(architectures.looped, scan=False),
    "scan": partial(architectures.looped, scan=True),
    **LAYERS,
}
TYPES = (*FLOATS, "int8", "int8-dynamic")
# Dynamic quantisation is for transformers, recurrent networks and their layers.
_DYNAMIC = ("encoder", "decoder", "recurrent", "matmul", "mlp")


class Draft(Builder):
    """A float32 model in the making, with its random weights and the makers of its feeds."""

    def __init__(self, rng):
        super().__init__()
        self.rng, self.makers = rng, {}

    def normal(self, *shape, std=1.0):
        return self.rng.standard_normal(shape, np.float32) * np.float32(std)

    def input(self, name, make):
        self.makers[name] = make
        return Value(self, name)

    def image(self, *shape, std=1, mean=0):
        name = f"x{len(self.makers)}"
        return self.input(name, lambda rng: rng.standard_normal(shape, np.float32) * std + mean)

    def draw_feeds(self):
        return {name: make(self.rng) for name, make in self.makers.items()}


def _declared(name, x):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)


def build(architecture, dtype, seed):
    """The model and its feeds. A quantised model is calibrated on other feeds than these."""
    g = Draft(np.random.default_rng(seed))
    results = architecture(g)
    names = [x.name for x in (results if isinstance(results, tuple) else [results])]
    feeds = g.draw_feeds()
    inputs = [_declared(*item) for item in feeds.items()]
    outputs = [ValueInfoProto(name=name) for name in names]
    opset = 23 if any(node.op_type == "Attention" for node in g.nodes) else 22
    model = helper.make_model(
        helper.make_graph(g.nodes, "network", inputs, outputs, g.initializers),
        ir_version=10,
        opset_imports=[helper.make_opsetid("", opset)],
    )
    for output, value in zip(model.graph.output, onnxruntime.run(model, feeds), strict=True):
        output.CopyFrom(_declared(output.name, value))
    if dtype == "int8":
        return static_int8(model, [g.draw_feeds() for _ in range(2)]), feeds
    if dtype == "int8-dynamic":
        return dynamic_int8(model), feeds
    feeds = {k: x.astype(FLOATS[dtype]) if x.dtype.kind == "f" else x for k, x in feeds.items()}
    return in_float(model, dtype), feeds


def types_for(name):
    # A NaN cannot be calibrated.
    if name == "clip-nan":
        return tuple(FLOATS)
    return TYPES if name.startswith(_DYNAMIC) else TYPES[:-1]


@lru_cache(4)
def network(name, dtype, seed):
    return build(NETWORKS[name], dtype, [seed, *name.encode()])
