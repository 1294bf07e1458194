"""A fused node as the standard nodes that it is made of, each in the node's working type."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto

from refonnx.differential.executed import ExecutedNode, is_float_tensor
from refonnx.ops.core.context import CURRENT_RUN
from refonnx.ops.core.parts import Part
from refonnx.ops.core.signature import type_key
from refonnx.runtime.bind import Site, bind
from refonnx.runtime.execute import Event, Hook
from refonnx.runtime.plan import Step
from refonnx.values.dtypes import FLOAT64, DType, Value
from refonnx.values.rounding import round_to, widen


def run_parts(node: ExecutedNode, dtype: DType, hook: Hook) -> list[Value]:
    """The node's outputs, with `hook` called after each part as it is after a node."""
    steps: dict[Hashable, Step] = {}  # A recurrent layer has the same parts in every step.

    def run_part(part: Part, given: Sequence[Value]) -> Any:
        operands = [np.asarray(x) if isinstance(x, np.generic) else x for x in given]
        is_wide = any(is_float_tensor(x) and x.dtype == FLOAT64 for x in operands)
        operands = [round_to(x, dtype) if is_float_tensor(x) else x for x in operands]
        key = part.operator, repr(part.attributes), *map(type_key, operands)
        step = steps[key] = steps.get(key) or _step(part, operands)
        event = Event(step, operands, step.call(operands)[0], "", 0.0)
        hook(event)
        results = [widen(y) if is_wide else y for y in event.outputs]
        return tuple(results) if len(results) > 1 else results[0]

    run = CURRENT_RUN.get()
    run.part_hook = run_part
    try:
        results = node.rerun_with({})
    finally:
        run.part_hook = None
    pairs = zip(results, node.outputs, strict=False)
    return [round_to(new, y.dtype) if is_float_tensor(y) else new for new, y in pairs]


def _step(part: Part, operands: Sequence[Value]) -> Step:
    operator, kernels, signature, attributes = part
    outputs = tuple(formal.name for formal in signature.outputs)
    # In an unrounded run, float64 also stands for the floats of a part whose schema lacks it.
    is_wide = any(is_float_tensor(x) and x.dtype == FLOAT64 for x in operands)
    site = Site(outputs, operator, kernels, signature, signature.version, attributes, (), is_wide)
    call = bind(site, [None if is_wide else type_key(x) for x in operands])[0]
    node = NodeProto(op_type=operator.name)
    return Step(node, signature.version, (), outputs, call, operator, attributes)
