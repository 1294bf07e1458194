"""Which nodes of a pattern `undefined=False` lets through.

A rule keeps away from open points as it draws. A mutation cannot, so its nodes are checked after
they have run, by a test that refuses some that are defined too.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from refonnx.strategies.options import Schema
from refonnx.values.dtypes import FLOAT64, Array, is_float, is_integer
from refonnx.values.rounding import round_to

# Their open points depend on repeated indices, rounded coordinates or an order among equals.
_NEVER = """
    Scatter ScatterElements ScatterND MaxUnpool Resize Upsample GridSample TopK OneHot Einsum
    Attention ThresholdedRelu Shrink Celu BitShift NonMaxSuppression DynamicQuantizeLinear RoiAlign
"""
_EXACT_ON_INTEGERS = """
    Add Sub Mul Neg Abs Min Max Clip Relu Sign Cast CastLike Range ReduceMax ReduceMin ArgMax ArgMin
    MatMulInteger ConvInteger QLinearConv QLinearMatMul MaxPool Where Shape Size QuantizeLinear
"""


def is_surely_defined(
    schema: Schema,
    attributes: Mapping[str, Any],
    operands: Sequence[Array | None],
    results: Sequence[Array],
) -> bool:
    name, facts, y = schema.name, schema.facts, results[0]
    given = [x for x in operands if x is not None]
    if (
        name in _NEVER.split()
        or facts.random
        or schema.domain
        or not all(map(_is_plain, (*given, y)))
    ):
        return False
    if name in ("Cast", "CastLike") and is_float(given[0].dtype):
        return not is_integer(y.dtype) and (y.itemsize > 1 or not is_float(y.dtype))
    if is_integer(y.dtype) and not (
        facts.copies or facts.holds or name in _EXACT_ON_INTEGERS.split()
    ):
        return name in ("Div", "Mod") and bool((given[1] > 0).all())
    if name.startswith(("Reduce", "Squeeze")):
        axes = np.ravel(given[1] if len(given) > 1 else attributes.get("axes", ()))
        return len(set(axes % max(given[0].ndim, 1))) == len(axes)
    match name:
        case "Pad" if attributes.get("mode") in ("reflect", b"reflect"):
            return not any(old == 1 < new for old, new in zip(given[0].shape, y.shape, strict=True))
        case "Clip" if len(given) == 3:
            return bool(given[1] <= given[2])
        case "Clip":
            return bool(attributes.get("min", 0) <= attributes.get("max", 0))
        case "Slice":
            return len(operands) < 5 or bool((given[-1] > 0).all())
        case "QLinearMatMul" if any(given[at].size != given[at + 1].size for at in (1, 4, 6)):
            return False
        case "QuantizeLinear" | "QLinearConv" | "QLinearMatMul":
            scales = given[1:2] if name == "QuantizeLinear" else (given[at] for at in (1, 4, 6))
            return all(bool(x.all()) for x in scales)
        case "BatchNormalization":
            return len(results) == 1
        case "InstanceNormalization":
            return y.ndim > 2
        case "MatMulInteger":
            return all(x.size > 1 or x.ndim < 2 for x in given[2:])
        case "Range":
            return is_integer(y.dtype)
    if "auto_pad" in attributes:
        return _windows_are_plain(name, attributes, given[0])
    return True


def _is_plain(x: Array) -> bool:
    if x.dtype.kind == "O":
        return False
    return bool(x.size) and (not is_float(x.dtype) or bool(np.isfinite(round_to(x, FLOAT64)).all()))


def _windows_are_plain(name: str, attributes: Mapping[str, Any], x: Array) -> bool:
    if attributes["auto_pad"] not in ("NOTSET", b"NOTSET") or attributes.get("output_shape"):
        return False
    if not name.endswith("Pool"):
        return True
    kernel, pads = attributes["kernel_shape"], attributes.get("pads") or [0]
    fits = all(k <= size for k, size in zip(kernel, x.shape[2:], strict=True))
    dilated = max(attributes.get("dilations") or [1]) > 1
    return fits and max(pads) < min(kernel) and not dilated and not attributes.get("ceil_mode")
