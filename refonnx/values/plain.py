"""Values as strict JSON has them: nested lists, with non-finite floats spelled as strings."""

import math
import re
from typing import Any

import numpy as np

from refonnx.values.dtypes import INT64, STRING, Value, is_float
from refonnx.values.rounding import widen
from refonnx.values.types import ValueType

_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")  # one spelling each, so that no two keys merge


def to_plain(value: Value) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return to_plain(widen(np.asarray(value)).tolist())
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, complex):
        return to_plain([value.real, value.imag])
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value


def from_plain(plain: Any, declared: ValueType) -> Any:
    """Undo what JSON forced on a value. The result is checked when it is fed."""
    item = declared.item or ValueType()
    if declared.kind == "optional":
        return from_plain(plain, item)
    if isinstance(plain, list):
        return [from_plain(x, item if declared.kind == "seq" else declared) for x in plain]
    if isinstance(plain, dict) and declared.kind == "map":
        keys = ValueType("tensor", declared.dtype)
        return {_key(key, keys): from_plain(x, item) for key, x in plain.items()}
    if isinstance(plain, str) and declared.dtype is not None and is_float(declared.dtype):
        return _NON_FINITE.get(plain, plain)
    return plain


def _key(key: str, declared: ValueType) -> str | int:
    numeric = (declared.dtype or INT64) != STRING and _INTEGER.fullmatch(key)
    return int(key) if numeric else key
