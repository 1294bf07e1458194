"""Handing a backend a model whose weights are too large to travel inside it."""

import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from onnx import ModelProto, TensorProto, numpy_helper

from refonnx.graph.walk import external_tensors
from refonnx.runtime.load import fill_in, fits_in_a_message
from refonnx.values.external import MAPPED_FILES, location_of, write_external
from refonnx.values.tensors import decode_tensor

# An adapter's keywords for the folder that the model's external data is in. The first is the
# user's own. The second holds a copy, for a runtime that needs the model's file beside it.
DATA_FOLDER, SCRATCH_FOLDER = "data_folder", "scratch_folder"


@contextmanager
def handed_over(model: ModelProto, keywords: Collection[str] = ()) -> Iterator[dict[str, str]]:
    """Changes the model to suit a backend that takes `keywords`, and yields those to give it.

    With neither of ours, it gets what `onnx.load` would give.
    """
    tensors = external_tensors(model)
    for tensor in tensors:  # The caller's process has checked where they are.
        MAPPED_FILES.admit(location_of(tensor).value)
    if tensors and DATA_FOLDER in keywords:
        yield {DATA_FOLDER: _make_relative(tensors)}
    elif tensors and SCRATCH_FOLDER in keywords and not fits_in_a_message(model):
        with tempfile.TemporaryDirectory() as folder:
            _copy_data(tensors, Path(folder, "model.data"))
            yield {SCRATCH_FOLDER: folder}
    else:
        if tensors:
            fill_in(model)
        yield {}


def _make_relative(tensors: list[TensorProto]) -> str:
    entries = list(map(location_of, tensors))
    folder = os.path.commonpath([os.path.dirname(entry.value) for entry in entries])
    for entry in entries:
        entry.value = os.path.relpath(entry.value, folder)
    return folder


def _copy_data(tensors: list[TensorProto], path: Path) -> None:
    with path.open("wb") as file:
        for tensor in tensors:
            data = numpy_helper.from_array(decode_tensor(tensor)).raw_data
            write_external(tensor, data, file, path.name)
