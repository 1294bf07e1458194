"""What a conversion to 16 bits changes in one node."""

from dataclasses import dataclass, replace

import numpy as np

from refonnx.differential.executed import ExecutedNode
from refonnx.differential.formats import format_of
from refonnx.errors import RefOnnxError
from refonnx.ops.core.registry import canonical_domain
from refonnx.ops.core.schemas import signature_of
from refonnx.runtime.execute import Body, Event
from refonnx.values.dtypes import FLOAT32, Array, DType, Value
from refonnx.values.rounding import round_to

ANY_OPERAND = ("Cast", "Shape", "Size")  # These take a float of either width as it comes.
TYPED_BY_ATTRIBUTE = ("Cast", "ConstantOfShape")
# No Cast takes an optional, and the function body of the last has constants in float32.
LEFT_ALONE = ("Optional", "OptionalGetElement", "OptionalHasElement", "MeanVarianceNormalization")


@dataclass(frozen=True, slots=True)
class Form:
    """The positions of the float32 operands and results that get the narrow type."""

    operands: tuple[int, ...]
    results: tuple[int, ...]


def is_float32(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == FLOAT32


def has_work(event: Event) -> bool:
    """Whether a node does anything with float32 numbers. A body's nodes count on their own."""
    node = ExecutedNode(event)
    if node.operator == "Constant" or Body in map(type, event.step.attributes.values()):
        return False
    operands = () if node.operator in ANY_OPERAND else event.inputs
    return any(map(is_float32, (*operands, *event.outputs)))


def form_of(event: Event, dtype: DType, opset: int | None = None) -> Form | None:
    """None if the operator does not take the type, in its own opset or in the one given."""
    node, step = ExecutedNode(event), event.step
    domain = canonical_domain(step.node.domain)
    signature = signature_of(domain, step.node.op_type, (not domain and opset) or step.version)
    if signature is None or step.operator is None or step.operator.reads_bits or node.facts.random:
        return None
    values = *event.inputs, *event.outputs
    if node.operator in LEFT_ALONE or any(isinstance(x, list | dict) for x in values):
        return None
    wide = tuple(k for k, y in enumerate(event.outputs) if is_float32(y))
    if node.operator in TYPED_BY_ATTRIBUTE:
        is_named = isinstance(node.attribute("to"), str)  # before opset 6
        return Form((), wide) if dtype in signature.output(0).types and not is_named else None
    formals = {k: signature.input(k) for k, x in enumerate(event.inputs) if is_float32(x)}
    operands = tuple(
        k for k, formal in formals.items() if formal.variable and dtype in formal.types
    )
    if not operands:
        return None
    variables = {formals[k].variable for k in operands}
    if all(signature.output(k).variable in variables for k in wide):
        return Form(operands, wide)
    # Only the operator knows whether its other results follow its operands.
    inputs = [round_to(x, dtype) if k in operands else x for k, x in enumerate(event.inputs)]
    try:
        results = ExecutedNode(replace(event, inputs=inputs)).rerun_with({})
    except RefOnnxError:
        return None
    return Form(operands, tuple(k for k in wide if results[k].dtype == dtype))


def narrowed_constant(x: Array, dtype: DType) -> Array:
    """A mask stays finite and an epsilon stays above zero, as converters have it."""
    f, y = format_of(dtype), round_to(x, dtype)
    if x.size and not -f.max <= x.min() <= x.max() <= f.max:
        y = round_to(np.where(np.isfinite(x), np.clip(x, -f.max, f.max), x), dtype)
    if x.size == 1 and x.any() and not y.any():
        y = round_to(np.sign(x) * f.tiny * f.eps, dtype)
    return y
