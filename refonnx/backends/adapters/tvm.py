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
from refonnx.backends.portable import as_names, bake_overrides, fed_inputs

# The passes that a model compiles without, in their order. The others lower it.
FUSING = ("FoldConstant", "FuseOps", "FuseTIR")
OPTIMIZING = """
    RewriteDataflowReshape StaticPlanBlockMemory KillAfterLastUse
    s_tir.PlanAndUpdateBufferAllocationLocation s_tir.CompactBufferAllocation s_tir.StmtSimplify
    tirx.NarrowDataType s_tir.LoopPartition tirx.VectorizeLoop tirx.StorageRewrite
    s_tir.HoistIfThenElse tirx.RemoveNoOp tirx.UnrollLoop s_tir.RenormalizeSplitPattern
    tirx.StmtSimplify s_tir.RewriteUnsafeSelect tirx.CommonSubexprElim
"""


def run(
    model: onnx.ModelProto,
    feeds: Mapping[str, Any],
    *,
    target: str | dict[str, Any] = "llvm",
    shapes: Literal["fed", "declared"] = "fed",
    fuse: bool = False,
    disabled_optimizers: str | list[str] | None = None,
) -> list[Any]:
    require_tensors(list(model.graph.input), "TVM")
    if shapes == "fed":
        model = with_fed_shapes(model, feeds)
    model, feeds = bake_overrides(model, feeds)
    for info in [*model.graph.input, *model.graph.output]:
        name = onnx.TensorProto.DataType.Name(info.type.tensor_type.elem_type).lower()
        if name in ("string", "int4", "uint4", "int2", "uint2"):
            raise NotImplementedError(f"TVM's Python binding cannot carry {name}")
    values = [feeds[info.name] for info in fed_inputs(model)]
    with skipping(as_names(disabled_optimizers)):
        results = runtime_run(model, tvm.target.Target(target), values, fuse)
    return [from_tvm(value) for value in ([results] if len(model.graph.output) == 1 else results)]


def optimizers(fuse: bool = False, **others: Any) -> list[str]:
    return [*FUSING * fuse, *OPTIMIZING.split()]


def skipping(passes: list[str]) -> Any:
    """`disabled_pass` would miss those that are called outside a `Sequential`."""

    class Skip:
        def should_run(self, module: Any, info: Any) -> bool:
            return info.name not in passes

    instruments = [tvm.instrument.pass_instrument(Skip)()] if passes else []
    return tvm.transform.PassContext(instruments=instruments)


def runtime_run(model: onnx.ModelProto, target: Any, values: list[Any], fuse: bool) -> Any:
    module = from_onnx(model)
    if not trains(model):  # It would turn every BatchNormalization to inference.
        module = relax.transform.DecomposeOpsForInference()(module)
    if fuse:
        with target:
            dispatch = [relax.backend.DispatchSampling(), relax.backend.DispatchSortScan()]
            module = tvm.transform.Sequential([*dispatch, relax.get_pipeline("zero")])(module)
    device = tvm.device(target.get_target_device_type())
    machine = relax.VirtualMachine(tvm.compile(module, target=target), device)
    return machine["main"](*(tvm.runtime.tensor(value, device) for value in values))


def trains(model: onnx.ModelProto) -> bool:
    attributes = (attribute for node in model.graph.node for attribute in node.attribute)
    return any(attribute.name == "training_mode" and attribute.i for attribute in attributes)


def from_tvm(value: Any) -> Any:
    """TVM holds shapes, and sizes taken from them, as 64-bit integers outside any tensor."""
    if isinstance(value, tvm_ffi.Shape):
        return np.array(list(value), np.int64)
    if isinstance(value, int | float):
        return np.array(value)
    if hasattr(value, "numpy"):
        return runtime_numpy(value)
    return None if value is None else [from_tvm(item) for item in value]


def runtime_numpy(tensor: Any) -> Any:
    """It raises if TVM has worked out a negative length, and that is TVM's fault."""
    return tensor.numpy()


def check(target: str | dict[str, Any] = "llvm", **others: Any) -> None:
    parsed = tvm.target.Target(target)
    if not tvm.device(parsed.get_target_device_type()).exist:
        raise ValueError(f"TVM finds no device for the target {target!r}")
    cpu = parsed.attrs.get("mcpu", "generic") if parsed.kind.name == "llvm" else "generic"
    if cpu != "generic" and cpu not in tvm.target.codegen.llvm_get_cpu_archlist(parsed):
        raise ValueError(f"LLVM has no CPU {cpu!r}, and would compile for a generic one instead")
