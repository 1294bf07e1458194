"""Apache TVM, through its Relax frontend."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import onnx
import tvm
import tvm_ffi
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

from refonnx.backends.adapters.conversion import require_tensors, with_fed_shapes
from refonnx.backends.portable import bake_overrides, fed_inputs


def run(
    model: onnx.ModelProto,
    feeds: Mapping[str, Any],
    *,
    target: str = "llvm",
    shapes: Literal["fed", "declared"] = "fed",
) -> list[Any]:
    require_tensors(list(model.graph.input), "TVM")
    if shapes == "fed":
        model = with_fed_shapes(model, feeds)
    model, feeds = bake_overrides(model, feeds)
    for info in [*model.graph.input, *model.graph.output]:
        name = onnx.TensorProto.DataType.Name(info.type.tensor_type.elem_type).lower()
        if name in ("string", "int4", "uint4", "int2", "uint2"):
            raise NotImplementedError(f"TVM's Python binding cannot carry {name}")
    module = relax.transform.DecomposeOpsForInference()(from_onnx(model))
    device = tvm.device(tvm.target.Target(target).get_target_device_type())
    machine = relax.VirtualMachine(tvm.compile(module, target=target), device)
    results = machine["main"](
        *(tvm.runtime.tensor(feeds[x.name], device) for x in fed_inputs(model))
    )
    return [from_tvm(value) for value in ([results] if len(model.graph.output) == 1 else results)]


def from_tvm(value: Any) -> Any:
    """TVM holds shapes, and sizes taken from them, as 64-bit integers outside any tensor."""
    if isinstance(value, tvm_ffi.Shape):
        return np.array(list(value), np.int64)
    if isinstance(value, int | float):
        return np.array(value)
    if hasattr(value, "numpy"):
        return value.numpy()
    return None if value is None else [from_tvm(item) for item in value]


def check(target: str = "llvm", **others: Any) -> None:
    if not tvm.device(tvm.target.Target(target).get_target_device_type()).exist:
        raise ValueError(f"TVM finds no device for the target {target!r}")
