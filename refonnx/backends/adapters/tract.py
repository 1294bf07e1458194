"""tract."""

import tempfile
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import onnx
import tract

from refonnx.backends.adapters.conversion import require_tensors, with_fed_shapes
from refonnx.backends.portable import bake_overrides, fed_inputs
from refonnx.values.dtypes import is_numpy_type


def run(
    model: onnx.ModelProto,
    feeds: Mapping[str, Any],
    *,
    shapes: Literal["fed", "declared"] = "fed",
    scratch_folder: str | None = None,
) -> list[Any]:
    infos = [*fed_inputs(model), *model.graph.output]
    require_tensors(infos, "tract")
    if shapes == "fed":
        model = with_fed_shapes(model, feeds)
    model, feeds = bake_overrides(model, feeds)
    for code in (info.type.tensor_type.elem_type for info in infos):
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code or onnx.TensorProto.FLOAT))
        if not is_numpy_type(dtype) or dtype.kind in "Oc":
            name = onnx.TensorProto.DataType.Name(code).lower()
            raise NotImplementedError(f"tract's Python binding cannot carry {name}")
    values = {info.name: feeds[info.name] for info in fed_inputs(model)}
    scalars = [value for value in values.values() if not value.ndim]
    if scalars and tract.Tensor.from_numpy(scalars[0]).to_numpy().ndim:
        raise NotImplementedError("tract's Python binding carries rank 0 only from 0.23.8 on")
    facts, outputs = {}, {info.name for info in model.graph.output}
    for index, (name, value) in enumerate(values.items()):
        if name in outputs:  # Then tract forgets its type.
            element = "bool" if value.dtype == bool else f"{value.dtype.kind}{8 * value.itemsize}"
            facts[index] = ",".join([*map(str, value.shape), element])
    # tract reads only files. One without a name leaves nothing behind when tract aborts.
    with (
        open(f"{scratch_folder}/model.onnx", "w+b")
        if scratch_folder
        else tempfile.TemporaryFile() as file
    ):
        file.write(model.SerializeToString())
        file.seek(0)
        path = file.name if scratch_folder else f"/dev/fd/{file.fileno()}"
        results = runtime_run(path, facts, list(values.values()))
    return [from_tract(tensor) for tensor in results]


def runtime_run(path: str, facts: dict[int, str], values: list[Any]) -> Any:
    loaded = tract.onnx().load(path)
    for index, fact in facts.items():
        loaded.set_input_fact(index, fact)
    return loaded.into_model().into_runnable().run(values)


def from_tract(tensor: Any) -> Any:
    try:
        tensor.datum_type()
    except tract.TractError as error:
        if "TDim" not in str(error):
            raise
        tensor = tensor.convert_to(tract.DatumType.I64)  # tract's own type for sizes
    return tensor.to_numpy()
