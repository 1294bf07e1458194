"""The files in which other tools keep tensors: numpy's, safetensors, Polygraphy's and raw bytes."""

import base64
import io
import json
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto

from refonnx.errors import FeedError
from refonnx.values.dtypes import (
    FLOAT16,
    FLOAT32,
    STRING,
    Array,
    DType,
    bit_width,
    code_of,
    dtype_name,
)
from refonnx.values.files import impostor, read_file, require_file
from refonnx.values.tensors import decode_tensor

UNNAMED = ""  # the key of a file's only value, when the file does not name it

_SAFETENSORS: dict[str, Any] = {
    **{f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)},
    "F16": "<f2",
    "F32": "<f4",
    "F64": "<f8",
    "C64": "<c8",
    "BOOL": "?",
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}


@dataclass(frozen=True, slots=True)
class RawFile:
    """Little-endian elements in row-major order. Only the model can tell their type and shape."""

    path: Path

    def count(self, dtype: DType) -> int:
        return require_file(self.path, FeedError) * 8 // bit_width(dtype)

    def read(self, name: str, dtype: DType, shape: Sequence[int]) -> Array:
        if dtype == STRING:
            raise FeedError(f"{self.path} cannot hold {name!r}: raw files hold no strings")
        count, size = math.prod(shape), require_file(self.path, FeedError)
        if size != (needed := -(-count * bit_width(dtype) // 8)):
            fitting = [x.name for x in (FLOAT32, FLOAT16) if count and size == count * x.itemsize]
            kind = impostor(read_file(self.path, FeedError, 256))
            hint = f"it is {kind}" if kind else fitting and f"that would fit {fitting[0]}"
            raise FeedError(
                f"{self.path} has the wrong size: {size} bytes, where {name!r}, "
                f"{dtype_name(dtype)}{list(shape)}, takes {needed}" + (f"; {hint}" if hint else "")
            )
        data = read_file(self.path, FeedError)
        return decode_tensor(TensorProto(data_type=code_of(dtype), dims=shape, raw_data=data))


def read_numpy(path: Path) -> dict[str, Array]:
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


def read_safetensors(path: Path) -> dict[str, Array]:
    """A length, a JSON header and the bytes. The package's numpy reader lacks bfloat16."""
    data = read_file(path, FeedError)
    start = 8 + int.from_bytes(data[:8], "little")
    try:
        if start > len(data):
            raise ValueError(f"it is {impostor(data) or 'cut short'}")
        header, arrays = json.loads(data[8:start]), {}
        for name, entry in header.items():
            if name == "__metadata__":
                continue
            begin, end = entry["data_offsets"]
            if entry["dtype"] not in _SAFETENSORS:
                raise ValueError(f"{name!r} has the unknown type {entry['dtype']!r}")
            if not 0 <= begin <= end <= len(data) - start:
                raise ValueError(f"it is cut short, in {name!r}")
            elements = np.frombuffer(
                data[start + begin : start + end], _SAFETENSORS[entry["dtype"]]
            )
            arrays[name] = elements.reshape(entry["shape"])
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise FeedError(f"{path} is not a whole safetensors file: {error}") from error
    return arrays


def is_polygraphys(document: Any) -> bool:
    """Its outputs are a RunResults, and its inputs a list of feeds."""
    if isinstance(document, list) and document and isinstance(document[0], dict):
        document = next(iter(document[0].values()), None)
    return isinstance(document, dict) and "polygraphy_class" in document


def from_polygraphy(path: Path, document: Any, runner: str) -> dict[str, Array]:
    """The first run in `--save-inputs` or `--save-outputs`. `runner` starts a runner's name."""
    try:
        iterations = document
        if isinstance(document, dict):
            runs = dict(document["lst"])
            if len(chosen := [name for name in runs if name.startswith(runner)]) != 1:
                raise FeedError(
                    f"{path} holds the outputs of the runners {list(runs)}: "
                    f"choose one, as in {path}#{next(iter(runs), 'NAME')}"
                )
            iterations = [iteration["outputs"] for iteration in runs[chosen[0]]]
        if len(iterations) > 1:
            warnings.warn(f"{path} holds {len(iterations)} runs: the first is used", stacklevel=1)
        return {name: _polygraphy_array(path, x) for name, x in iterations[0].items()}
    except (ValueError, TypeError, LookupError, AttributeError, EOFError) as error:
        raise FeedError(f"{path} is not Polygraphy's inputs or outputs: {error!r}") from error


def _polygraphy_array(path: Path, entry: Any) -> Array:
    entry = entry.get("values", entry)
    if "array" not in entry:
        raise FeedError(f"{path} holds PyTorch tensors: nothing is unpickled, so save numpy arrays")
    loaded = np.load(io.BytesIO(base64.b64decode(entry["array"])), allow_pickle=False)
    return loaded if isinstance(loaded, np.ndarray) else next(iter(loaded.values()))
