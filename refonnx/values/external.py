"""Tensor data kept in files beside a model."""

import os
from pathlib import Path, PureWindowsPath

import numpy as np
from onnx import TensorProto

from refonnx.errors import ModelError
from refonnx.values.dtypes import Array
from refonnx.values.files import impostor, is_lfs_pointer

# A mapping holds a file descriptor, and a model may have thousands of files. So files below this
# size are read, and the size doubles each time that so many more have been mapped.
_SMALLEST_MAPPED = 1 << 20
_MAPPINGS_PER_DOUBLING = 32


class ExternalData:
    """Maps the data files of one model into memory, each once."""

    def __init__(self, model_path: Path) -> None:
        self._model_path = model_path.absolute()
        self._files: dict[str, Array] = {}
        self._mapped = 0
        self.largest = 0  # bytes in one tensor

    def read(self, tensor: TensorProto, size: int) -> Array:
        """The bytes of `tensor`, which are `size` many unless it says otherwise."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location")
        if not location:
            raise ModelError(f"the external data of tensor {tensor.name!r} has no location")
        what = f"external data {location!r} of tensor {tensor.name!r}"
        try:
            offset, length = int(entries.get("offset") or 0), int(entries.get("length") or size)
        except ValueError as error:
            raise ModelError(f"{what} has an offset or length that is not a number") from error
        if offset < 0 or length < 0:
            raise ModelError(f"{what} has a negative offset or length")
        if location not in self._files:
            try:
                self._files[location] = self._open(self._find(location, what))
            except (OSError, ValueError, RuntimeError) as error:
                raise ModelError(f"{what} cannot be read: {error}") from error
        data = self._files[location]
        start = data[:256].tobytes()
        if offset + length > data.size or is_lfs_pointer(start):
            if kind := impostor(start):
                raise ModelError(f"{what} is {kind}, and too short to be the data")
            span = f"bytes {offset} to {offset + length}"
            raise ModelError(f"{what} is too short: it has {data.size} bytes, and not {span}")
        self.largest = max(self.largest, length)
        return data[offset : offset + length]

    def _find(self, location: str, what: str) -> Path:
        # The Hugging Face cache links a model and its data into a folder of blobs.
        folders = self._model_path.parent.resolve(), self._model_path.resolve().parent
        portable = location.replace("\\", "/")  # as a model saved on Windows may have it
        climbs = Path(os.path.normpath(portable)).parts[:1] == ("..",)
        if climbs or portable.startswith("/") or PureWindowsPath(location).root:
            raise ModelError(f"{what} is outside the model's folder")
        for path in (folder / name for folder in folders for name in (location, portable)):
            if os.path.lexists(path):
                target = path.resolve()
                if not any(map(target.is_relative_to, folders)):
                    raise ModelError(f"{what} is outside the model's folder: it links to {target}")
                if target.is_file():
                    return target
                if target.exists():
                    raise ModelError(f"{what} is a folder, a pipe or a device, and not a file")
        raise ModelError(f"{what} is missing: there is no file {folders[0] / location}")

    def _open(self, path: Path) -> Array:
        if path.stat().st_size < _SMALLEST_MAPPED << self._mapped // _MAPPINGS_PER_DOUBLING:
            return np.fromfile(path, np.uint8)
        self._mapped += 1
        return np.asarray(np.memmap(path, np.uint8, mode="r"))
