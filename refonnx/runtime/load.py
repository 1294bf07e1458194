"""Models from memory and from files."""

import os
from pathlib import Path
from typing import TypeAlias

from google.protobuf.message import DecodeError
from onnx import ModelProto

from refonnx.errors import ModelError
from refonnx.values.external import ExternalData

ModelSource: TypeAlias = ModelProto | bytes | bytearray | memoryview | str | os.PathLike[str]


def load_model(source: ModelSource) -> tuple[ModelProto, ExternalData | None]:
    """The model, and where its external data is if it came from a file."""
    external = None
    if isinstance(source, ModelProto):
        model = source
    elif isinstance(source, bytes | bytearray | memoryview):
        model = _parse(bytes(source), "the model")
    elif isinstance(source, str | os.PathLike):
        path = Path(source)
        try:
            data = path.read_bytes()
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}") from error
        model, external = _parse(data, str(path)), ExternalData(path)
    else:
        raise ModelError(f"a model is a ModelProto, bytes or a path, not {type(source).__name__}")
    if not model.HasField("graph"):
        raise ModelError("the model has no graph")
    return model, external


def _parse(data: bytes, what: str) -> ModelProto:
    if not data:
        raise ModelError(f"{what} is empty")
    try:
        return ModelProto.FromString(data)
    except DecodeError as error:
        raise ModelError(f"{what} is truncated, or is not an ONNX model") from error
