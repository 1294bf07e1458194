"""The models that are timed, each with its feeds."""

import logging
import math
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnx.parser
from onnx import ModelProto, numpy_helper

from refonnx.values.dtypes import Array


class Workload(NamedTuple):
    name: str
    model: ModelProto
    feeds: dict[str, Array]
    tolerance: float = 2e-3  # of the largest output, within which runtimes must agree


_MINILM = "Xenova/all-MiniLM-L6-v2"
SHAPES = (256, 1024), (8192, 1024)

# Name: result type, node and operands. `M` and `N` stand for the sizes.
_NODES = {
    "Add": ("float[M,N]", "Add", "x z"),
    "broadcast Mul": ("float[M,N]", "Mul", "x row"),
    "Clip": ("float[M,N]", "Clip", "x low high"),
    "Where": ("float[M,N]", "Where", "mask x z"),
    "Cast to float16": ("float16[M,N]", "Cast <to = 10>", "x"),
    "float16 Add": ("float16[M,N]", "Add", "x16 z16"),
    "Exp": ("float[M,N]", "Exp", "x"),
    "Log": ("float[M,N]", "Log", "positive"),
    "Tanh": ("float[M,N]", "Tanh", "x"),
    "Sigmoid": ("float[M,N]", "Sigmoid", "x"),
    "Erf": ("float[M,N]", "Erf", "x"),
    "Gelu": ("float[M,N]", "Gelu", "x"),
    "ReduceSum": ("float[M,1]", "ReduceSum", "x last"),
    "ReduceMean, axis 0": ("float[1,N]", "ReduceMean", "x first"),
    "ReduceMax": ("float[M,1]", "ReduceMax", "x last"),
    "ArgMax": ("int64[M,1]", "ArgMax <axis = 1>", "x"),
    "Softmax": ("float[M,N]", "Softmax", "x"),
    "LayerNormalization": ("float[M,N]", "LayerNormalization", "x row bias"),
}
MEMORY_BOUND = (*list(_NODES)[:6], "ReduceSum", "ReduceMean, axis 0", "ReduceMax", "ArgMax")

_CONSTANTS = {
    "low": np.array(-1, np.float32),
    "high": np.array(1, np.float32),
    "first": np.array([0], np.int64),
    "last": np.array([1], np.int64),
}


def _normal(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def _model(nodes: str, result: str, feeds: dict[str, Array]) -> ModelProto:
    header = '<ir_version: 10, opset_import: ["" : 21]>'
    model = onnx.parser.parse_model(f"{header} g () => ({result} y) {{ {nodes} }}")
    for name, x in feeds.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, x.shape))
    for name in _CONSTANTS.keys() & {name for node in model.graph.node for name in node.input}:
        model.graph.initializer.append(numpy_helper.from_array(_CONSTANTS[name], name))
    return model


def single_nodes(rows: int, columns: int) -> Iterator[Workload]:
    x, z = _normal(rows, columns), _normal(rows, columns, seed=1)
    values = {"x": x, "z": z, "x16": x.astype(np.float16), "z16": z.astype(np.float16)}
    values |= {"row": z[0], "bias": z[1], "mask": z > 0, "positive": np.exp(x)}
    for name, (result, node, operands) in _NODES.items():
        feeds = {key: values[key] for key in operands.split() if key in values}
        result = result.replace("M", str(rows)).replace("N", str(columns))
        model = _model(f"y = {node} ({operands.replace(' ', ', ')})", result, feeds)
        yield Workload(name, model, feeds)


def _linked(links: Iterator[str], length: int) -> str:
    names = ["x", *(f"t{index}" for index in range(1, length)), "y"]
    steps = zip(names[1:], links, names, strict=False)
    return "\n".join(f"{made} = {link.format(read)}" for made, link, read in steps)


def chain(length: int, *shape: int, between: str | None = None) -> Workload:
    """Arithmetic nodes, each on the last one's result. `between` makes every other node."""
    links = ["Add({}, x)", "Mul({}, z)", "Sub({}, x)", "Div({}, z)"]
    if between:
        links = [link for arithmetic in links for link in (arithmetic, between)]
    nodes = _linked(cycle(links), length)
    feeds = {"x": _normal(*shape), "z": 1 + _normal(*shape, seed=1) / 64}
    if length == 1:
        nodes = "y = Add(x, z)"
    return Workload(f"{length} nodes", _model(nodes, f"float{list(shape)}", feeds), feeds)


def in_turn(length: int) -> Workload:
    """Add, Relu, Mul and Transpose on tiny tensors, over and over."""
    links = cycle(["Add({}, x)", "Relu({})", "Mul({}, z)", "Transpose({})"])
    feeds = {"x": _normal(3, 3), "z": _normal(3, 3, seed=1) / 4}
    return Workload(f"{length} nodes", _model(_linked(links, length), "float[3,3]", feeds), feeds)


def _tokens() -> dict[str, Array]:
    ids = np.random.default_rng(0).integers(1000, 20000, (1, 128))
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def minilm(*, half: bool = False) -> Workload:
    from huggingface_hub import hf_hub_download

    model = onnx.load(hf_hub_download(_MINILM, "onnx/model.onnx"))
    if half:
        from onnxruntime.transformers.float16 import convert_float_to_float16
        from onnxruntime.transformers.onnx_model import OnnxModel

        model = convert_float_to_float16(model, keep_io_types=True)
        OnnxModel.graph_topological_sort(model.graph)
    return Workload("MiniLM, float16" if half else "MiniLM", model, _tokens())


def resnet50() -> Workload:
    """The graph that onnx ships, with random initializers for its placeholder weights."""
    model = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx")
    graph = model.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for seed, node in enumerate([n for n in graph.node if n.op_type == "ConstantOfShape"]):
        shape = constants[node.input[0]].tolist()
        noise = _normal(*shape, seed=seed)
        weights = noise / math.prod(shape[1:]) ** 0.5 if shape[1:] else 0.5 + np.abs(noise) / 8
        constants[node.output[0]] = weights
        graph.node.remove(node)
    read = {name for node in graph.node for name in node.input}
    (image,) = [value for value in graph.input if value.name not in constants]
    tensors = [numpy_helper.from_array(x, name) for name, x in constants.items() if name in read]
    graph = onnx.helper.make_graph(graph.node, graph.name, [image], graph.output, tensors)
    # In the graph's own opset, onnx.reference takes BatchNormalization to be training.
    imports = [onnx.helper.make_opsetid("", 15)]
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=imports)
    return Workload("ResNet-50", model, {image.name: _normal(1, 3, 224, 224)})


def _published(name: str, repository: str, path: str, feeds: dict[str, Array]) -> Workload:
    from huggingface_hub import hf_hub_download

    return Workload(name, onnx.load(hf_hub_download(repository, path)), feeds)


def int8_minilm() -> Workload:
    work = _published("MiniLM, int8", _MINILM, "onnx/model_quantized.onnx", _tokens())
    return work._replace(tolerance=0.1)  # One tie that falls the other way spreads.


def four_bit_minilm() -> Workload:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    _, model, feeds, _ = minilm()
    logging.disable(logging.INFO)  # It reports on every node.
    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True)
    quantizer.process()
    return Workload("MiniLM, 4 bits", quantizer.model.model, feeds)


def piper() -> Workload:
    """A sentence of 50 phonemes, without noise."""
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    phonemes = np.zeros((1, 101), np.int64)
    phonemes[0, ::2] = 1, *np.random.default_rng(0).integers(14, 60, 49), 2
    feeds = {"input": phonemes, "input_lengths": np.int64([101]), "scales": np.float32([0, 1, 0])}
    return _published("Piper", "rhasspy/piper-voices", voice, feeds)


def whisper_encoder() -> Workload:
    """The first call exports it, which takes torch and transformers."""
    from exports import exported

    path, feeds = exported("whisper-tiny-encoder")
    return Workload("whisper-tiny's encoder", onnx.load(path), feeds)
