"""A model as text."""

import numpy as np
import onnx.printer
from google.protobuf import text_format
from onnx import ModelProto, helper

from refonnx.graph.spelling import respell
from refonnx.values.text import as_str, one_line

PRINTED_ELEMENTS = 1024


def model_text(model: ModelProto) -> str:
    """Large weights are shown as inputs: the text is for reading."""
    shown = ModelProto()
    shown.CopyFrom(model)
    respell(shown, lambda text: one_line(as_str(text)), values=True)
    graph, notes, inputs = shown.graph, "", {value.name for value in shown.graph.input}
    for index, tensor in reversed(list(enumerate(graph.initializer))):
        if np.prod(tensor.dims) > PRINTED_ELEMENTS:
            notes = "# Large initializers are shown as inputs. model.onnx has their values.\n"
            if tensor.name not in inputs:
                info = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
                graph.input.append(info)
            del graph.initializer[index]
    try:
        return f"{notes}{onnx.printer.to_text(shown)}\n"
    except (ValueError, RuntimeError):
        return notes + text_format.MessageToString(shown)
