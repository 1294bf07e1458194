"""Exact probes: a long sum of 16-bit floats, replayed on operands for which it has one answer.

A sound result of such a sum may be off by a percent or more, which would hide a lost term. On a
few small whole numbers, every order and every accumulator gives the same integers.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from onnx import ModelProto

from refonnx.differential.executed import is_float_tensor
from refonnx.differential.formats import format_of
from refonnx.differential.tolerance.sums import REDUCTIONS
from refonnx.graph.editable import EditableModel
from refonnx.runtime.plan import Step
from refonnx.values.dtypes import Array, Value
from refonnx.values.rounding import round_to

Case: TypeAlias = tuple[ModelProto, dict[str, Value]]

LONG = 64  # terms, below which a lost one is plain to see
EDGE = 8  # Tails are lost most often, so the ends of each long axis are never left out.
SOFTMAX_TERMS = 16
_SOFTMAXES = ("Softmax", "LogSoftmax")
_PRODUCTS = (
    "MatMul",
    "Gemm",
    "Conv",
    "ConvTranspose",
    "Einsum",
    "FusedMatMul",
    "FusedGemm",
    "FusedConv",
)
_FOLLOWERS = ("Add", "Relu")  # They keep whole numbers whole, and are fused with a sum.


def probed_regions(steps: Sequence[Step]) -> list[list[Step]]:
    """Each node that may hold a long sum, with the nodes that may be fused with it."""
    readers: dict[str, list[Step]] = {}
    for step in steps:
        for name in step.inputs:
            readers.setdefault(name, []).append(step)
    regions = [
        [step] for step in steps if step.node.op_type in (*_PRODUCTS, *REDUCTIONS, *_SOFTMAXES)
    ]
    for region in (region for region in regions if region[0].node.op_type in _PRODUCTS):
        for follower in _FOLLOWERS:
            following = readers.get(region[-1].outputs[0], [])
            if [step.node.op_type for step in following] == [follower]:
                region += following
    return regions


def gives_halves(step: Step, values: Mapping[str, Value]) -> bool:
    y: Value = values.get(step.outputs[0])
    return is_float_tensor(y) and y.itemsize == 2


def is_long(step: Step, values: Mapping[str, Value]) -> bool:
    return gives_halves(step, values) and _terms(step, values) >= LONG


def _terms(step: Step, values: Mapping[str, Value]) -> float:
    x, y, operator = values[step.inputs[0]], values[step.outputs[0]], step.node.op_type
    if operator in _SOFTMAXES:
        axis = step.attributes["axis"]
        return x.shape[axis] if step.version >= 13 else math.prod(x.shape[axis:])
    if operator in REDUCTIONS or len(step.inputs) < 2:
        return x.size / max(y.size, 1)
    w = values[step.inputs[1]]
    if "Conv" in operator:
        return w.size / max(w.shape[operator == "ConvTranspose"], 1)
    if operator == "Einsum":
        return math.sqrt(x.size * w.size / max(y.size, 1))
    return x.shape[-2 if step.attributes.get("transA") and x.ndim > 1 else -1]


def probes_of(case: Case, step: Step, values: Mapping[str, Value]) -> Iterator[Case]:
    """The region that `step` begins, with its float tensors replaced in one way or two."""
    editable, rng = EditableModel.of(*case), np.random.default_rng(0)
    tensors = {name: x for name, x in editable.leaves.items() if is_float_tensor(x) and x.ndim}
    terms, x = _terms(step, values), values[step.inputs[0]]

    def given(changed: Mapping[str, Array]) -> Case:
        probe = editable.with_leaves({n: round_to(x, tensors[n].dtype) for n, x in changed.items()})
        model = probe.declare_outputs(probe.as_model(), [values[name] for name in probe.outputs])
        return model, probe.feeds

    if step.node.op_type in _SOFTMAXES:
        chosen = _sparse(rng, x.shape, SOFTMAX_TERMS / terms, edge=1)
        yield given(dict.fromkeys(tensors, np.where(chosen, 0.0, -1000.0)))
        # With so few terms the sum is near exact, and the exponential itself shows.
        chosen = _sparse(rng, x.shape, 2 / terms, edge=1)
        yield given(dict.fromkeys(tensors, np.where(chosen, rng.random(x.shape) * 2, -1000.0)))
    elif tensors:
        signs = {name: rng.integers(0, 2, x.shape, np.int8) * 2 - 1 for name, x in tensors.items()}
        # The larger operand has the more rows or columns, and so still has every term in some.
        summed = [name for name in step.inputs[:2] if name in tensors] or list(tensors)
        large = max(summed, key=lambda name: tensors[name].size)
        shape, share = tensors[large].shape, 0.6 * 2 / format_of(x.dtype).eps / terms
        yield given(signs | {large: signs[large] * _sparse(rng, shape, share, EDGE)})
        # Sums of one or two terms that use every digit show operands that are kept in fewer.
        digits = {name: x * (1 + rng.random(x.shape, np.float32)) for name, x in signs.items()}
        yield given(digits | {large: digits[large] * _sparse(rng, shape, 1 / terms, 0)})


def _sparse(rng: np.random.Generator, shape: tuple[int, ...], share: float, edge: int) -> Array:
    chosen = rng.random(shape, np.float32) < share
    longest = np.moveaxis(chosen, len(shape) - 1 - int(np.argmax(shape[::-1])), 0)
    longest[:edge] = longest[len(longest) - edge :] = True
    return chosen
