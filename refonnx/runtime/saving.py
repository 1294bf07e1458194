"""Writing a model of any size."""

import math
from pathlib import Path

from onnx import ModelProto, TensorProto

from refonnx.graph.walk import stored_tensors
from refonnx.runtime import load
from refonnx.values.external import write_external
from refonnx.values.saving import replacing_file


def save_model(model: ModelProto, path: Path) -> None:
    """Whole or not at all. Over 2 GB, the weights move out of `model`, into PATH.data."""
    large = [t for t in stored_tensors(model) if math.prod(t.dims) >= 1024 and _is_raw(t)]
    with replacing_file(path) as scratch:
        if sum(len(tensor.raw_data) for tensor in large) > load.LARGEST_FILLED:
            data = path.with_name(f"{path.name}.data")
            if data.exists():  # Another model may need it.
                raise FileExistsError(f"{data} exists: nothing is overwritten")
            with replacing_file(data) as weights, weights.open("wb") as file:
                for tensor in large:
                    write_external(tensor, tensor.raw_data, file, data.name)
        scratch.write_bytes(model.SerializeToString())


def _is_raw(tensor: TensorProto) -> bool:
    return tensor.HasField("raw_data")
