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
    target: str | dict[str, Any] = "llvm",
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
    results = runtime_run(
        model, tvm.target.Target(target), [feeds[x.name] for x in fed_inputs(model)]
    )
    return [from_tvm(value) for value in ([results] if len(model.graph.output) == 1 else results)]


def runtime_run(model: onnx.ModelProto, target: Any, values: list[Any]) -> Any:
    module = relax.transform.DecomposeOpsForInference()(from_onnx(model))
    device = tvm.device(target.get_target_device_type())
    machine = relax.VirtualMachine(tvm.compile(module, target=target), device)
    return machine["main"](*(tvm.runtime.tensor(value, device) for value in values))


def from_tvm(value: Any) -> Any:
    """TVM holds shapes, and sizes taken from them, as 64-bit integers outside any tensor."""
    if isinstance(value, tvm_ffi.Shape):
        return np.array(list(value), np.int64)
    if isinstance(value, int | float):
        return np.array(value)
    if hasattr(value, "numpy"):
        return value.numpy()
    return None if value is None else [from_tvm(item) for item in value]


def check(target: str | dict[str, Any] = "llvm", **others: Any) -> None:
    parsed = tvm.target.Target(target)
    if not tvm.device(parsed.get_target_device_type()).exist:
        raise ValueError(f"TVM finds no device for the target {target!r}")
    cpu = parsed.attrs.get("mcpu", "generic") if parsed.kind.name == "llvm" else "generic"
    if cpu != "generic" and cpu not in tvm.target.codegen.llvm_get_cpu_archlist(parsed):
        raise ValueError(f"LLVM has no CPU {cpu!r}, and would compile for a generic one instead")
