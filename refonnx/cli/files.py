"""Writing values as .npy, .npz and JSON."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from refonnx.errors import FeedError
from refonnx.values.dtypes import STRING, Array, Value, is_numpy_type
from refonnx.values.plain import to_plain
from refonnx.values.saving import replacing_file
from refonnx.values.types import describe

_LONGEST_MEMBER = 0xFFFF  # bytes in the name of a zip archive's member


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
