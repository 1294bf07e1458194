"""Values in the files that people have: .npy, .npz, .pb, JSON and test data folders."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from refonnx.errors import FeedError
from refonnx.values.datasets import read_data_set, read_proto
from refonnx.values.documents import read_json
from refonnx.values.dtypes import STRING, Array, Value, is_numpy_type
from refonnx.values.files import impostor, read_file
from refonnx.values.plain import from_plain, to_plain
from refonnx.values.saving import replacing_file
from refonnx.values.types import ValueInfo, ValueType, describe

# The key of a file's only value, when the file does not name it.
UNNAMED = ""
_LONGEST_MEMBER = 0xFFFF  # bytes in the name of a zip archive's member


def read_values(
    path: Path, role: str, infos: Sequence[ValueInfo], target: ValueInfo | None, required: int
) -> dict[str, Value]:
    """The values in a file or folder, by name. The first `required` of `infos` need one."""
    if not path.exists():
        raise FeedError(f"cannot read {path}: there is no such file")
    if path.is_dir():
        return _read_folder(path, role, infos)
    by_name = {info.name: info for info in infos}
    likely = target or by_name.get(path.stem) or (infos[0] if required == 1 else None)
    values = _read_file(path, likely.declared if likely else ValueType(), target is not None)
    if target and target.name in values:
        values = {target.name: values[target.name]}
    elif target and len(values) != 1:
        raise FeedError(f"{path} holds {len(values)} values, and none is named {target.name!r}")
    elif len(values) == 1 and (target or _is_anonymous(path, min(values), by_name)):
        if likely is None:
            raise FeedError(
                f"which {role} is in {path}? Write NAME={path}, with one of {[*by_name]}"
            )
        values = {likely.name: next(iter(values.values()))}
    declared = {name: by_name[name].declared if name in by_name else ValueType() for name in values}
    restore = from_plain if path.suffix.lower() == ".json" else _restore_dtype
    try:
        return {name: restore(value, declared[name]) for name, value in values.items()}
    except RecursionError:
        raise FeedError(f"{path} is nested more deeply than any value can be") from None


def _is_anonymous(path: Path, name: str, known: Mapping[str, ValueInfo]) -> bool:
    return name not in known and (name in (UNNAMED, "arr_0") or path.suffix.lower() == ".pb")


def _read_folder(folder: Path, role: str, infos: Sequence[ValueInfo]) -> dict[str, Value]:
    if (folder / "test_data_set_0").is_dir():
        folder /= "test_data_set_0"
    values = read_data_set(folder, role, infos)
    if infos and not values:
        raise FeedError(f"{folder} holds no {role}_N.pb files")
    return values


def _read_file(path: Path, declared: ValueType, named: bool) -> dict[str, Any]:
    match path.suffix.lower():
        case ".npy" | ".npz":
            return _read_numpy(path)
        case ".pb":
            return dict([read_proto(path, declared)])
        case ".json":
            document = read_json(path, FeedError)
            whole = not isinstance(document, dict) or (named and declared.kind == "map")
            return {UNNAMED: document} if whole else document
    raise FeedError(f"{path} is not a .npy, .npz, .pb or .json file, or a folder")


def _read_numpy(path: Path) -> dict[str, Array]:
    start = read_file(path, FeedError, 256)
    if not start.startswith((b"\x93NUMPY", b"PK")):
        kind = impostor(start) or ("something else" if start else "empty")
        raise FeedError(f"{path} is {kind}, not a numpy file: nothing is unpickled")
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {UNNAMED: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except Exception as error:  # numpy lets those of zipfile, zlib, ast and tokenize through.
        if "pickle" in str(error):
            raise FeedError(
                f"{path} holds pickled objects: nothing is unpickled\n"
                "  save strings with .astype(str), and sequences as .pb or JSON"
            ) from error
        raise FeedError(f"{path} is not a whole numpy file: {error}") from error
    if others := [name for name, x in arrays.items() if not isinstance(x, np.ndarray)]:
        raise FeedError(f"{path} is an archive whose member {others[0]!r} is not a numpy array")
    return arrays


def _restore_dtype(value: Value, declared: ValueType) -> Value:
    """numpy saves bfloat16 and the other narrow types as raw bytes."""
    dtype = declared.dtype
    raw = isinstance(value, np.ndarray) and value.dtype.type is np.void
    if raw and dtype is not None and not is_numpy_type(dtype) and dtype.itemsize == value.itemsize:
        return value.view(dtype)
    return value


def write_json(path: Path, values: Mapping[str, Value]) -> None:
    with replacing_file(path) as scratch:
        scratch.write_text(json.dumps(to_plain(dict(values))), encoding="utf-8")


def write_npy(path: Path, values: Mapping[str, Value]) -> None:
    if len(values) != 1:
        raise FeedError(f"a .npy file holds one output, not {len(values)}: save as .npz")
    with replacing_file(path) as scratch, scratch.open("wb") as file:
        np.save(file, _storable(*next(iter(values.items()))), allow_pickle=False)


def write_npz(path: Path, values: Mapping[str, Value]) -> None:
    # Not np.savez, whose own keywords would swallow an output named "file".
    with replacing_file(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, value in values.items():
            _check_member(name, values)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, _storable(name, value), allow_pickle=False)


def _check_member(name: str, others: Mapping[str, Value]) -> None:
    """A zip archive cuts a name at a NUL, and numpy reads `y.npy` as `y`."""
    is_shadowed = name.endswith(".npy") and name.removesuffix(".npy") in others
    if "\0" in name or len(f"{name}.npy".encode()) > _LONGEST_MEMBER or is_shadowed:
        raise FeedError(f"an .npz file cannot hold the name {name[:60]!r}: save to a folder")


def _storable(name: str, value: Value) -> Array:
    if not isinstance(value, np.ndarray) or not is_numpy_type(value.dtype):
        raise FeedError(f"numpy files cannot hold {name!r}, {describe(value)}: save to a folder")
    if value.dtype == STRING and any(text.endswith("\0") for text in value.flat):
        raise FeedError(f"numpy files drop the NULs that end strings of {name!r}: save to a folder")
    return value.astype(str) if value.dtype == STRING else value


WRITERS = {".json": write_json, ".npy": write_npy, ".npz": write_npz}
