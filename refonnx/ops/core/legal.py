"""What the specification's text asks of a node, beyond what the oracle and the checker do.

The oracle is as lenient as most runtimes, so mutating or shrinking can give a node that it runs
and that a backend may rightly refuse.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from refonnx.ops.core.signature import Signature
from refonnx.values.dtypes import Array, is_float

_SCALARS = {"min", "max", "constant_value", "ratio", "start", "limit", "delta", "axis", "k"}
_VECTORS = {
    "starts",
    "ends",
    "axes",
    "steps",
    "pads",
    "shape",
    "split",
    "repeats",
    "sizes",
    "scales",
}
_QUANTIZING = ("QuantizeLinear", "DequantizeLinear")
_FROM_THE_END = 11  # the opset that let these operators count their axes so
_FROM_THE_START = """
    ArgMax ArgMin Concat Flatten Hardmax LogSoftmax Slice Softmax Split Squeeze TopK Unsqueeze
"""


def keeps_to_text(
    signature: Signature, attributes: Mapping[str, Any], operands: Sequence[Array | None]
) -> bool:
    """`attributes` are those that the node sets."""
    operator = signature.schema.name
    if len(operands) not in signature.input_counts:
        return False
    if not attributes.keys() <= signature.attribute_types.keys():
        return False
    given = {signature.input(at).name: x for at, x in enumerate(operands) if x is not None}
    rank = next((x.ndim for x in given.values()), 0)
    if operator.startswith("Global") and rank < 3:
        return False
    if operator == "LabelEncoder" and not _has_a_table(attributes, signature.version):
        return False
    if "pads" in attributes and attributes.get("auto_pad", "NOTSET") != "NOTSET":
        return False
    if operator in _QUANTIZING and not _has_legal_blocks(attributes, operands):
        return False
    settings = {**signature.defaults, **attributes, **given}
    return _has_legal_axes(signature, settings, rank) and _has_legal_operands(given)


def _has_a_table(attributes: Mapping[str, Any], version: int) -> bool:
    needed = {"keys", "values"} if version > 1 else {"classes", "default"}
    return needed <= {name.partition("_")[0] for name in attributes}


def _has_legal_axes(signature: Signature, settings: Mapping[str, Any], rank: int) -> bool:
    operator = signature.schema.name
    is_listed = operator in _FROM_THE_START.split() or operator.startswith("Reduce")
    if not is_listed or signature.version >= _FROM_THE_END:
        return True
    axes = np.ravel(settings.get("axes", settings.get("axis", ())))
    is_past_the_end = operator.endswith("max") and (axes >= rank).any()
    return not (is_past_the_end or (axes < 0).any())


def _has_legal_blocks(attributes: Mapping[str, Any], operands: Sequence[Array | None]) -> bool:
    """A single scale needs neither an axis nor blocks, and the oracle then reads neither."""
    x, scale = operands[:2]
    if x is None or scale is None or (attributes.get("block_size") and scale.ndim != x.ndim):
        return False
    return "axis" not in attributes or -x.ndim <= attributes["axis"] < x.ndim


def _has_legal_operands(given: Mapping[str, Array]) -> bool:
    """A scalar is no list of one, a list no scalar, and a zero point has its scale's shape."""
    for name, x in given.items():
        scale = given.get(name.replace("zero_point", "scale"), x)
        if (x.ndim and name in _SCALARS) or scale.shape != x.shape:
            return False
        if name in _VECTORS and x.ndim != 1:
            return False
        if name in ("x_zero_point", "w_zero_point") and x.ndim > 1 and "w" in given:
            return False
        if name == "ratio" and not (is_float(x.dtype) and 0 <= float(x) < 1):
            return False
        if name in ("a_zero_point", "b_zero_point") and x.ndim:
            matrix = given.get(name[0].upper(), given.get(name[0], x))
            if matrix.ndim < 2 or x.ndim not in (1, matrix.ndim):
                return False
    return True
