"""A float32 model in the other types that people ship."""

import logging
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

FLOATS = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
CODES = {name: helper.np_dtype_to_tensor_dtype(np.dtype(t)) for name, t in FLOATS.items()}


def graphs_in(graph):
    yield graph
    for attribute in (a for node in graph.node for a in node.attribute if a.HasField("g")):
        yield from graphs_in(attribute.g)


def retype(model, old, new):
    """In place: every tensor of one type gets the other. Finite constants stay finite."""
    dtype = helper.tensor_dtype_to_np_dtype(new)
    largest = min(float(ml_dtypes.finfo(dtype).max), float(np.finfo(np.float32).max))
    for graph in graphs_in(model.graph):
        attributes = [a for node in graph.node for a in node.attribute]
        for tensor in (*graph.initializer, *(a.t for a in attributes)):
            if tensor.data_type == old:
                x = numpy_helper.to_array(tensor).astype(np.float32)
                x = np.where(np.isfinite(x), np.clip(x, -largest, largest), x)
                tensor.CopyFrom(numpy_helper.from_array(x.astype(dtype), tensor.name))
        for attribute in attributes:
            if attribute.name == "to" and attribute.i == old:
                attribute.i = new
        for value in (*graph.input, *graph.output, *graph.value_info):
            if value.type.tensor_type.elem_type == old:
                value.type.tensor_type.elem_type = new
    return model


def in_float(model, dtype):
    return retype(model, TensorProto.FLOAT, CODES[dtype])


def _quantised(quantize, model, **options):
    """Weights get a scale for each channel, and 7 bits, which no processor saturates on."""
    logging.disable(logging.WARNING)  # It advises a preprocessing step on every call.
    try:
        with TemporaryDirectory() as folder:
            source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
            onnx.save(model, source)
            quantize(source, target, per_channel=True, reduce_range=True, **options)
            model = onnx.load(target)
    finally:
        logging.disable(logging.NOTSET)
    del model.graph.value_info[:]  # Some of it is stale.
    return model


def static_int8(model, calibration, **extra_options):
    """QDQ by onnxruntime's quantiser: most of a CNN, else the products, else every node."""
    present = {node.op_type for node in model.graph.node}
    chosen = present & {"MatMul", "Gemm", "Conv"} or present
    if "Conv" in present:
        chosen |= {"Add", "Relu", "Clip", "MaxPool", "AveragePool", "GlobalAveragePool"}
    batches = iter(calibration)
    return _quantised(
        quantization.quantize_static,
        model,
        calibration_data_reader=SimpleNamespace(get_next=lambda: next(batches, None)),
        op_types_to_quantize=sorted(chosen),
        activation_type=quantization.QuantType.QUInt8,
        extra_options=extra_options,
    )


def dynamic_int8(model, **options):
    return _quantised(
        quantization.quantize_dynamic, model, op_types_to_quantize=["MatMul", "LSTM"], **options
    )
