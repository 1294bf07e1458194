"""Tensor data kept in files beside a model."""

import os
from pathlib import Path

import numpy as np
from onnx import TensorProto

from refonnx.errors import ModelError
from refonnx.values.dtypes import Array


class ExternalData:
    """Maps the data files of one model into memory, each once."""

    def __init__(self, model_path: Path) -> None:
        self._folder = model_path.absolute().parent
        # The Hugging Face cache links a model and its data into a folder of blobs.
        self._allowed = (self._folder.resolve(), model_path.resolve().parent)
        self._files: dict[str, Array] = {}

    def read(self, tensor: TensorProto, size: int) -> Array:
        """The bytes of `tensor`, which are `size` many unless it says otherwise."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        what = f"external data {location!r} of tensor {tensor.name!r}"
        try:
            offset, length = int(entries.get("offset") or 0), int(entries.get("length") or size)
        except ValueError as error:
            raise ModelError(f"{what} has an offset or length that is not a number") from error
        if location not in self._files:
            self._files[location] = self._map(location, what)
        data = self._files[location]
        if offset < 0 or length < 0 or offset + length > data.size:
            span = f"bytes {offset} to {offset + length}"
            raise ModelError(f"{what} is too short: it has {data.size} bytes, and not {span}")
        return data[offset : offset + length]

    def _map(self, location: str, what: str) -> Array:
        try:
            path = (self._folder / location).resolve()
            if os.path.isabs(location) or not any(map(path.is_relative_to, self._allowed)):
                raise ModelError(f"{what} is outside the model's folder")
            if not path.is_file():
                raise ModelError(f"{what} is missing: there is no file {self._folder / location}")
            if path.stat().st_size == 0:
                return np.zeros(0, np.uint8)
            return np.asarray(np.memmap(path, np.uint8, mode="r"))
        except (OSError, ValueError, RuntimeError) as error:
            raise ModelError(f"{what} cannot be read: {error}") from error
