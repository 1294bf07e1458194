"""Categories to other values, by table."""

from typing import Any

import numpy as np

from refonnx.ops.core.checks import require, scalar
from refonnx.ops.core.context import reserve
from refonnx.ops.core.define import ML, exact
from refonnx.ops.core.facts import COMPUTES, ELEMENTWISE
from refonnx.ops.ml.operands import Ints, Strings, one_of, require_length
from refonnx.ops.numerics.lookup import positions
from refonnx.values.dtypes import FLOAT32, FLOAT64, INT64, STRING, Array, dtype_name, is_float

_TABLE_FORMS = ("floats", "int64s", "strings", "tensor")


@exact("CategoryMapper", ELEMENTWISE, domain=ML)
def category_mapper(
    x: Array,
    *,
    cats_int64s: Ints = (),
    cats_strings: Strings = (),
    default_int64: int,
    default_string: str,
) -> Array:
    require_length(len(cats_strings), cats_int64s=cats_int64s)
    numbers, names = np.array(cats_int64s, INT64), np.array(cats_strings, STRING)
    if x.dtype == STRING:
        return _translate(x, names, numbers, default_int64)
    return _translate(x, numbers, names, default_string)


@exact("LabelEncoder", ELEMENTWISE, domain=ML)
def label_encoder_1(x: Array, *, classes_strings: Strings = (), **defaults: Any) -> Array:
    numbers = tuple(range(len(classes_strings)))
    return category_mapper(x, cats_int64s=numbers, cats_strings=classes_strings, **defaults)


@exact("LabelEncoder", ELEMENTWISE, domain=ML, since=2)
def label_encoder(
    x: Array,
    *,
    default_float: float,
    default_int64: int,
    default_string: str,
    default_tensor: Array | None = None,
    version: int,
    **tables: Any,
) -> Array:
    keys, values = (
        one_of(**{f"{side}_{form}": tables.get(f"{side}_{form}") for form in _TABLE_FORMS})
        for side in ("keys", "values")
    )
    require_length(len(keys), values=values)
    require(
        values.dtype.name in ("object", "int16", "int32", "int64", "float32", "float64"),
        f"the values cannot be of type {dtype_name(values.dtype)}",
    )
    require(
        x.dtype == keys.dtype or (x.dtype, keys.dtype) == (FLOAT64, FLOAT32),  # if left unrounded
        f"the input is of type {dtype_name(x.dtype)}, but the keys are {dtype_name(keys.dtype)}",
    )
    default = {"f": default_float, "i": default_int64, "O": default_string}[values.dtype.kind]
    if default_tensor is not None:
        require(default_tensor.dtype == values.dtype, "default_tensor must have the values' type")
        default = scalar(default_tensor, "default_tensor").item()
    if version == 2:  # the first of repeated keys wins, and floats are compared bit by bit
        keys, values = keys[::-1], values[::-1]
        if is_float(x.dtype):
            x, keys = x.astype(FLOAT64).view(INT64), keys.astype(FLOAT64).view(INT64)
    return _translate(x, keys, values, default)


@exact("OneHotEncoder", COMPUTES, domain=ML)
def one_hot_encoder(
    x: Array, *, cats_int64s: Ints = (), cats_strings: Strings = (), zeros: int
) -> Array:
    categories = one_of(cats_int64s=cats_int64s, cats_strings=cats_strings)
    require(
        (x.dtype == STRING) == (categories.dtype == STRING),
        f"the input is of type {dtype_name(x.dtype)}, "
        f"but the categories are {dtype_name(categories.dtype)}",
    )
    if is_float(x.dtype):
        fits = (x >= -(2.0**63)) & (x < 2.0**63)
        found = np.where(fits, positions(np.where(fits, x, 0).astype(INT64), categories), -1)
    else:
        found = positions(x, categories)
    unknown = x[found < 0][:1].tolist()
    require(zeros or not unknown, f"category {unknown} is unknown, and zeros is 0")
    reserve((*x.shape, len(categories)), FLOAT32)
    return found[..., None] == np.arange(len(categories))


def _translate(x: Array, keys: Array, values: Array, default: object) -> Array:
    table = np.concatenate([values, np.array([default], values.dtype)])
    return table[positions(x.reshape(-1), keys)].reshape(x.shape)
