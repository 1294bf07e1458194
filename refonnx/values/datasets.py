"""Values as protobuf, and folders of them in the layout of ONNX's `test_data_set_N`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from onnx import MapProto, OptionalProto, SequenceProto, TensorProto, numpy_helper

from refonnx.errors import FeedError, RefOnnxError
from refonnx.values.dtypes import FLOAT32, INT64, STRING, Value, code_of
from refonnx.values.external import ExternalData
from refonnx.values.files import impostor, read_file
from refonnx.values.tensors import decode_tensor
from refonnx.values.types import ValueInfo, ValueType

ValueProto = TensorProto | SequenceProto | MapProto | OptionalProto

_PROTOS: dict[str | None, type[ValueProto]] = {
    "seq": SequenceProto,
    "map": MapProto,
    "optional": OptionalProto,
}
# How a sequence or an optional marks what it holds, and the stem of the field that holds it.
_FIELDS = {
    TensorProto: (SequenceProto.TENSOR, "tensor"),
    SequenceProto: (SequenceProto.SEQUENCE, "sequence"),
    MapProto: (SequenceProto.MAP, "map"),
    OptionalProto: (SequenceProto.OPTIONAL, "optional"),
}


def decode_value(proto: ValueProto, external: ExternalData | None = None) -> Value:
    if isinstance(proto, TensorProto):
        return decode_tensor(proto, external)
    if isinstance(proto, MapProto):
        keys = [*(key.decode() for key in proto.string_keys), *proto.keys]
        return dict(zip(keys, decode_value(proto.values, external), strict=True))
    stems = [stem for _, stem in _FIELDS.values()]
    if isinstance(proto, SequenceProto):
        items = [item for stem in stems for item in getattr(proto, f"{stem}_values")]
        return [decode_value(item, external) for item in items]
    fields: list[Any] = [f"{stem}_value" for stem in stems]
    held = [getattr(proto, field) for field in fields if proto.HasField(field)]
    return decode_value(held[0], external) if held else None


def encode_value(value: Value, declared: ValueType, name: str = "") -> ValueProto:
    item = declared.item or ValueType()
    if declared.kind == "optional" or value is None:
        optional = OptionalProto(name=name)
        if value is not None:
            held = encode_value(value, item)
            optional.elem_type, stem = _FIELDS[type(held)]
            getattr(optional, f"{stem}_value").CopyFrom(held)
        return optional
    if isinstance(value, list):
        sequence = SequenceProto(name=name, elem_type=SequenceProto.TENSOR)
        for held in (encode_value(element, item) for element in value):
            sequence.elem_type, stem = _FIELDS[type(held)]
            getattr(sequence, f"{stem}_values").append(held)
        return sequence
    if isinstance(value, dict):
        return _encode_map(value, declared, name)
    if isinstance(value, float):  # ZipMap's scores
        value = np.asarray(value, declared.dtype or FLOAT32)
    return numpy_helper.from_array(np.asarray(value), name)


def _encode_map(value: dict[Any, Value], declared: ValueType, name: str) -> MapProto:
    proto = MapProto(name=name, key_type=code_of(declared.dtype or INT64))
    if any(isinstance(key, str) for key in value):
        proto.key_type = code_of(STRING)
        proto.string_keys.extend(key.encode() for key in value)
    else:
        proto.keys.extend(value)
    values = encode_value(list(value.values()), ValueType("seq", item=declared.item))
    assert isinstance(values, SequenceProto)
    proto.values.CopyFrom(values)
    return proto


def read_proto(path: Path, declared: ValueType) -> tuple[str, Value]:
    """The name and the value in a `.pb` file. Nothing in the file says which message it is."""
    data = read_file(path, FeedError)
    try:
        proto = _PROTOS.get(declared.kind, TensorProto).FromString(data)
        return proto.name, decode_value(proto, ExternalData(path))
    except (DecodeError, ValueError, RefOnnxError) as error:
        cause = f"it is {kind}" if (kind := impostor(data) if data else "empty") else error
        raise FeedError(f"{path} holds no ONNX {declared.kind or 'tensor'}: {cause}") from error


def read_data_set(folder: Path, prefix: str, infos: Sequence[ValueInfo]) -> dict[str, Value]:
    """A folder's `input_N.pb` or `output_N.pb` files, by the name each holds or by position."""
    numbered = {
        int(match[1]): path
        for path in folder.iterdir()
        if (match := re.fullmatch(rf"{prefix}_(\d+)\.pb", path.name))
    }
    by_name = {info.name: info for info in infos}
    values = {}
    for index, path in sorted(numbered.items()):
        expected = infos[index] if index < len(infos) else ValueInfo("", ValueType())
        name, value = read_proto(path, expected.declared)
        if name not in by_name and expected.name:
            name = expected.name
        if not name or name in values:
            raise FeedError(f"{path} fits none of the model's {len(infos)} {prefix}s")
        values[name] = value
    return values


def write_data_set(
    folder: Path, prefix: str, infos: Sequence[ValueInfo], values: Sequence[Value]
) -> None:
    for index, (info, value) in enumerate(zip(infos, values, strict=True)):
        proto = encode_value(value, info.declared, info.name)
        (folder / f"{prefix}_{index}.pb").write_bytes(proto.SerializeToString())
