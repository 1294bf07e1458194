"""Models that onnxruntime's optimisers and quantisers wrote, against onnxruntime node by node."""

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from onnx import helper

import refonnx
from tests.support import run_onnxruntime, type_of
from tests.test_models import MINILM, assert_close, tokens

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore::refonnx.ModelWarning")]

KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"


def extended(source, target):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = target
    options.intra_op_num_threads = 1
    onnxruntime.InferenceSession(source, options)


def transformer(source, target):
    from onnxruntime.transformers.optimizer import optimize_model

    # Above level 0 it imports torch, to run what `extended` runs.
    model = optimize_model(source, "bert", num_heads=12, hidden_size=384, opt_level=0)
    model.save_model_to_file(target)


def dynamic(source, target):
    from onnxruntime.quantization import quantize_dynamic

    # With 7-bit weights, onnxruntime's products do not saturate on AVX2.
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantize_dynamic(source, target, reduce_range=True, extra_options=options)


def four_bits(source, target):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


TOOLS = {tool.__name__: tool for tool in (extended, transformer, dynamic, four_bits)}


def transformed(tools, folder):
    path = hf_hub_download(MINILM, "onnx/model.onnx")
    for name in tools:
        source, path = path, str(folder / f"{name}.onnx")
        TOOLS[name](source, path)
    return path


def speech():
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    return {"input_ids": np.int64([[0, 50, 0]]), "style": style, "speed": np.float32([2])}


def replay(step, opsets):
    """onnxruntime's outputs for one node, from the operands that refonnx had."""
    node = step.node
    feeds = {name: x for name, x in zip(node.input, step.inputs, strict=True) if name}
    results = {name: x for name, x in zip(node.output, step.outputs, strict=True) if name}
    inputs = [helper.make_value_info(name, type_of(x)) for name, x in feeds.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in results]
    graph = helper.make_graph([node], "node", inputs, outputs)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return zip(results.values(), run_onnxruntime(model, feeds), strict=True)


def node_errors(path, feeds):
    """Each output's error: for floats, as a share of the largest element."""
    model = onnx.load(path)
    for step in refonnx.Session(model).trace(feeds):
        for ours, theirs in replay(step, model.opset_import):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), step.node.name
            if np.array_equal(ours, theirs, equal_nan=True):
                yield step.node, 0.0
                continue
            error = np.abs(ours.astype(np.float64) - theirs).max()
            yield step.node, error / np.abs(theirs).max() if ours.dtype.kind == "f" else error


def assert_agrees_node_by_node(path, feeds, operators):
    """Integers are equal and floats are close, in a model that holds these fused operators."""
    errors = list(node_errors(path, feeds))
    assert set(operators.split()) <= {node.op_type for node, _ in errors if node.domain}
    assert not [(node.op_type, node.name, e) for node, e in errors if not e < 1e-5]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("tools", "operators"),
    [
        ("extended", "FusedMatMul BiasGelu"),
        ("transformer", "EmbedLayerNormalization Attention SkipLayerNormalization BiasGelu"),
        ("dynamic extended", "MatMulIntegerToFloat DynamicQuantizeMatMul Gelu"),
        ("four_bits", "MatMulNBits"),
        ("dynamic", ""),
        slow("transformer dynamic", "QEmbedLayerNormalization QAttention"),
        slow("transformer four_bits", "Attention MatMulNBits"),
    ],
)
def test_minilm(tools, operators, tmp_path):
    path, feeds = transformed(tools.split(), tmp_path), tokens(8)
    assert_agrees_node_by_node(path, feeds, operators)
    if "dynamic" not in tools:  # There, a last bit may move a value across a rounding boundary.
        assert_close(refonnx.run(path, feeds)[0], run_onnxruntime(path, feeds)[0], 1e-5)


@pytest.mark.parametrize(
    ("file", "operators"),
    [
        ("model.onnx", ""),
        ("model_quantized.onnx", "DynamicQuantizeLSTM FastGelu SkipLayerNormalization FusedMatMul"),
    ],
)
def test_kokoro(file, operators):
    # Whole waveforms cannot be compared: the vocoder takes the phase of STFT bins that hold only
    # rounding noise, so onnxruntime's own waveform changes by a tenth with its input's last bit.
    assert_agrees_node_by_node(hf_hub_download(KOKORO, f"onnx/{file}"), speech(), operators)


@pytest.mark.slow
def test_kokoro_predicts_the_same_pitch_and_duration():
    model = onnx.load(hf_hub_download(KOKORO, "onnx/model.onnx"))
    model.graph.output.add(name="/encoder/F0_proj/Conv_output_0")
    ours, theirs = refonnx.run(model, speech()), run_onnxruntime(model, speech())
    assert ours[0].shape == theirs[0].shape
    assert_close(ours[1], theirs[1], 1e-4)
