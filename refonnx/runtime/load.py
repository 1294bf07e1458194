"""Models from memory and from files."""

import copy
import os
import re
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, TensorProto, numpy_helper

from refonnx.errors import LimitError, ModelError, RefOnnxError, UnsupportedError
from refonnx.graph.spelling import respell
from refonnx.graph.walk import external_tensors
from refonnx.values.external import ExternalData
from refonnx.values.files import impostor, read_file, require_file
from refonnx.values.tensors import decode_tensor
from refonnx.values.text import as_str, decode_text

ModelSource: TypeAlias = ModelProto | bytes | bytearray | memoryview | str | os.PathLike[str]

_LARGEST_MESSAGE = 2**31 - 1  # protobuf's own limit
LARGEST_FILLED = _LARGEST_MESSAGE - 2**20
_SMALLEST_LEFT_OUT = 1 << 16  # bytes: shape inference and importers read small tensors
_MOST_OPEN_BRACKETS = 100  # Any deeper is past what protobuf would take from the parser.
_TOO_DEEP = "is nested deeper than protobuf's limit of 100 messages, or about 30 subgraphs"


def load_model(source: ModelSource) -> tuple[ModelProto, ExternalData | None]:
    """The model, and where its external data is if it came from a file."""
    external = None
    if isinstance(source, ModelProto):
        model = source
        if not model.HasField("graph"):
            raise ModelError("the model is empty: it has no graph")
    elif isinstance(source, bytes | bytearray | memoryview):
        model = _parse(bytes(source), "the model", ModelProto.FromString)
    elif isinstance(source, str | os.PathLike):
        path = Path(os.fsdecode(source))
        model, external = _read(path), ExternalData(path)
    else:
        raise ModelError(f"a model is a ModelProto, bytes or a path, not {type(source).__name__}")
    if model.ir_version > onnx.IR_VERSION:
        raise UnsupportedError(
            f"IR version {model.ir_version} is newer than the installed onnx, "
            f"which ends at IR version {onnx.IR_VERSION}"
        )
    return model, external


def self_contained(source: ModelSource) -> ModelProto:
    """Our own copy of a model, which needs no folder, and so can be cut up and handed on.

    Its external data is inside it. If that would pass 2 GB, large tensors stay in their files.
    """
    loaded, external = load_model(source)
    model = copy.deepcopy(loaded) if loaded is source else loaded
    respell(model, as_str)  # Protobuf reads a name that is not UTF-8, but will not copy one.
    tensors = external_tensors(model)
    sizes = [decode_tensor(tensor, external).nbytes for tensor in tensors]
    is_large = bool(tensors) and sum(sizes) + model.ByteSize() > LARGEST_FILLED
    for tensor, size in zip(tensors, sizes, strict=True):
        if not is_large or size < _SMALLEST_LEFT_OUT:
            _fill(tensor, external)
        elif external:
            external.pin(tensor)
    return model


def fits_in_a_message(model: ModelProto) -> bool:
    """Whether a model from `self_contained`, or a part of one, can be saved with all its data."""
    return sum(decode_tensor(t).nbytes for t in external_tensors(model)) <= LARGEST_FILLED


def fill_in(model: ModelProto) -> ModelProto:
    """In place, take in what `self_contained` left in files."""
    for tensor in external_tensors(model):
        _fill(tensor, None)
    return model


def _fill(tensor: TensorProto, external: ExternalData | None) -> None:
    data = numpy_helper.from_array(decode_tensor(tensor, external)).raw_data
    tensor.ClearField("data_location")
    del tensor.external_data[:]
    tensor.raw_data = data


def _read(path: Path) -> ModelProto:
    if "\n" in str(path) and not os.path.exists(path):
        raise ModelError("a str is a path, not a model's text: use onnx.parser.parse_model")
    if require_file(path, ModelError) > _LARGEST_MESSAGE:
        raise ModelError(f"{path} is over 2 GB, which no model file is: is it the external data?")
    data = read_file(path, ModelError)
    # No text starts with the tag of `ir_version`, and nearly every binary model does.
    parse = None if data.startswith(b"\x08") else _TEXT_FORMATS.get(path.suffix.lower())
    return _parse(data, str(path), parse or ModelProto.FromString)


def _parse(data: bytes, what: str, parse: Callable[[bytes], ModelProto]) -> ModelProto:
    if not data or data.isspace():
        raise ModelError(f"{what} is empty")
    try:
        model = parse(data)
    except MemoryError:
        raise
    except Exception as error:  # Each parser has exceptions of its own, and C++'s besides.
        raise _unreadable(data, what, error) from error
    if not model.HasField("graph"):
        raise _unreadable(data, what, DecodeError())
    return model


def _unreadable(data: bytes, what: str, error: Exception) -> RefOnnxError:
    if kind := impostor(data):
        return ModelError(f"{what} is {kind}, not an ONNX model")
    detail = error.args[0] if error.args else None
    cause = detail.decode(errors="replace") if isinstance(detail, bytes) else str(error)
    if isinstance(error, RecursionError) or re.search("MaxDepth|too deep|recursion depth", cause):
        return LimitError(f"{what} {_TOO_DEEP}")
    if isinstance(error, DecodeError):
        return ModelError(f"{what} is truncated or corrupt, or is not an ONNX model")
    if isinstance(error, UnicodeDecodeError):
        return ModelError(f"{what} is not UTF-8 or UTF-16 text: {cause}")
    lines = [line.strip()[:200] for line in cause.splitlines() if line.strip()]
    if len(lines) > 2 and lines[1].startswith("Error context"):  # ONNX's parser: the cause is last.
        lines = [f"{lines[0]} {lines[-1]}", lines[1]]
    return ModelError(f"{what} cannot be parsed as an ONNX model: " + "\n  ".join(lines[:2]))


def _from_onnx_syntax(data: bytes) -> ModelProto:
    import onnx.parser

    text = decode_text(data)
    # The parser recurses in C++, where running out of stack ends the process.
    tokens = re.findall(r'"(?:[^"\\]++|\\.)*+"?|#[^\n]*|([(){}\[\]])', text, re.DOTALL)
    depths = accumulate(1 if bracket in "({[" else -1 for bracket in tokens if bracket)
    if max(depths, default=0) > _MOST_OPEN_BRACKETS:
        raise RecursionError
    return onnx.parser.parse_model(text)


def _from_text_proto(data: bytes) -> ModelProto:
    from google.protobuf import text_format

    return text_format.Parse(decode_text(data), ModelProto())


def _from_json(data: bytes) -> ModelProto:
    from google.protobuf import json_format

    return json_format.Parse(decode_text(data), ModelProto())


_TEXT_FORMATS = {
    **dict.fromkeys((".onnxtxt", ".onnxtext"), _from_onnx_syntax),
    **dict.fromkeys((".textproto", ".txtpb", ".prototxt", ".pbtxt"), _from_text_proto),
    **dict.fromkeys((".json", ".onnxjson"), _from_json),
}


def require_text(model: ModelProto) -> None:
    """Refuse a string field that is not UTF-8, which protobuf hands over as bytes."""
    pending: list[Message] = [model]
    while pending:
        for field, value in pending.pop().ListFields():
            if field.type == field.TYPE_MESSAGE:
                pending += [value] if isinstance(value, Message) else value
            elif field.type == field.TYPE_STRING and not isinstance(value, str):
                for text in [value] if isinstance(value, bytes) else value:
                    if isinstance(text, bytes):
                        raise ModelError(f"{text[:60]!r} is not UTF-8 text, in {field.full_name}")
