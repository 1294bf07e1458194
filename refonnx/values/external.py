"""Tensor data kept in files beside a model."""

import os
from collections.abc import MutableMapping
from pathlib import Path, PureWindowsPath
from typing import BinaryIO
from weakref import WeakValueDictionary

import numpy as np
from onnx import StringStringEntryProto, TensorProto

from refonnx.errors import ModelError
from refonnx.values.dtypes import Array
from refonnx.values.files import impostor, is_lfs_pointer

# A mapping holds a file descriptor, and a model may have thousands of files. So files below this
# size are read, and the size doubles each time that so many more have been mapped.
_SMALLEST_MAPPED = 1 << 20
_MAPPINGS_PER_DOUBLING = 32
_ALIGNMENT = 1 << 12  # Runtimes can map data that starts at a page.


class ExternalData:
    """Maps the data files of one model into memory, each once."""

    def __init__(self, model_path: Path) -> None:
        self._model_path = model_path.absolute()
        self._files: MutableMapping[str, Array] = {}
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
        if (data := self._files.get(location)) is None:
            try:
                data = self._files[location] = self._open(self._find(location, what))
            except (OSError, ValueError, RuntimeError) as error:
                raise ModelError(f"{what} cannot be read: {error}") from error
        start = data[:256].tobytes()
        if offset + length > data.size or is_lfs_pointer(start):
            if kind := impostor(start):
                raise ModelError(f"{what} is {kind}, and too short to be the data")
            span = f"bytes {offset} to {offset + length}"
            raise ModelError(f"{what} is too short: it has {data.size} bytes, and not {span}")
        self.largest = max(self.largest, length)
        return data[offset : offset + length]

    def pin(self, tensor: TensorProto) -> None:
        """Give a tensor the full path of its data, which `MAPPED_FILES` will then read."""
        entry = location_of(tensor)
        entry.value = str(self._find(entry.value, f"the external data of {tensor.name!r}"))
        MAPPED_FILES.admit(entry.value)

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
        if path.stat().st_size < _SMALLEST_MAPPED << self._mappings() // _MAPPINGS_PER_DOUBLING:
            return np.fromfile(path, np.uint8)
        self._mapped += 1
        return np.asarray(np.memmap(path, np.uint8, mode="r"))

    def _mappings(self) -> int:
        return self._mapped


class _MappedFiles(ExternalData):
    """The data of models that are too large for one message. All their sessions share it.

    A full path counts only if a model's file has led to it, so no model can name another file.
    """

    def __init__(self) -> None:
        super().__init__(Path(os.sep))
        self._files, self._admitted = WeakValueDictionary(), set[str]()

    def admit(self, location: str) -> None:
        self._admitted.add(location)
        self._files.pop(location, None)  # It may have been written anew.

    def holds(self, tensor: TensorProto) -> bool:
        return location_of(tensor).value in self._admitted

    def _find(self, location: str, what: str) -> Path:
        return Path(location)

    def _mappings(self) -> int:
        return sum(not data.flags.owndata for data in self._files.values())


def write_external(tensor: TensorProto, data: bytes, file: BinaryIO, location: str) -> None:
    """Append a tensor's data to the file that will be at `location`, and point the tensor there."""
    offset = file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR)
    place = {"location": location, "offset": offset, "length": file.write(data)}
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))


def location_of(tensor: TensorProto) -> StringStringEntryProto:
    entries = (entry for entry in reversed(tensor.external_data) if entry.key == "location")
    return next(entries, StringStringEntryProto())


MAPPED_FILES = _MappedFiles()
