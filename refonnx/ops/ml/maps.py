"""Between maps and tensors."""

from typing import Literal

import numpy as np

from refonnx.ops.core.checks import require, scalar
from refonnx.ops.core.context import reserve
from refonnx.ops.core.define import ML, exact
from refonnx.ops.core.facts import COMPUTES, HOLDS
from refonnx.ops.ml.operands import Ints, Strings, as_rows, one_of
from refonnx.ops.numerics.lookup import positions
from refonnx.ops.standard.casts import cast
from refonnx.values.dtypes import (
    FLOAT32,
    FLOAT64,
    INT64,
    STRING,
    Array,
    DType,
    Value,
    dtype_name,
    zeros,
)
from refonnx.values.maps import TypedMap

_CAST_TYPES = {"TO_FLOAT": FLOAT32, "TO_STRING": STRING, "TO_INT64": INT64}


@exact("ZipMap", HOLDS, domain=ML)
def zip_map(
    x: Array, *, classlabels_int64s: Ints = (), classlabels_strings: Strings = ()
) -> list[dict[int | str, float]]:
    labels = one_of(classlabels_int64s=classlabels_int64s, classlabels_strings=classlabels_strings)
    x, keys = as_rows(x), labels.tolist()
    require(x.shape[1] == len(keys), f"the input has {x.shape[1]} columns for {len(keys)} keys")
    return [dict(zip(keys, row, strict=True)) for row in x.tolist()]


@exact("DictVectorizer", COMPUTES, domain=ML)
def dict_vectorizer(
    x: dict[int | str, Value], *, int64_vocabulary: Ints = (), string_vocabulary: Strings = ()
) -> Array:
    vocabulary = one_of(int64_vocabulary=int64_vocabulary, string_vocabulary=string_vocabulary)
    keys, values = _keys(x, vocabulary.dtype), _values(x)
    require(
        values.dtype in (INT64, FLOAT32, FLOAT64, STRING) and values.dtype != keys.dtype,
        f"a map from {dtype_name(keys.dtype)} cannot hold {dtype_name(values.dtype)} values",
    )
    unknown = keys[positions(keys, vocabulary) < 0][:1].tolist()
    require(not unknown, f"key {unknown} is not in the vocabulary")
    return np.concatenate([values, zeros((1,), values.dtype)])[None, positions(vocabulary, keys)]


@exact("CastMap", COMPUTES, domain=ML)
def cast_map(
    x: dict[int | str, Value],
    *,
    cast_to: Literal["TO_FLOAT", "TO_STRING", "TO_INT64"],
    map_form: Literal["DENSE", "SPARSE"],
    max_map: int,
) -> Array:
    keys, values = _keys(x, INT64), _values(x)
    require(
        values.dtype in (FLOAT32, STRING),
        f"the map must hold floats or strings, but holds {dtype_name(values.dtype)}",
    )
    values = cast(values, to=_CAST_TYPES[cast_to], version=1)
    if map_form == "DENSE":
        return values[None, np.argsort(keys)]
    require(max_map > 0, f"max_map must be positive, but is {max_map}")
    outside = keys[(keys < 0) | (keys >= max_map)][:1]
    require(not outside.size, f"key {outside} is out of range for max_map = {max_map}")
    reserve((1, max_map), values.dtype)
    result = zeros((1, max_map), values.dtype)
    result[0, keys] = values
    return result


def _keys(x: dict[int | str, Value], dtype: DType) -> Array:
    require(
        all(isinstance(key, str if dtype == STRING else int) for key in x),
        f"the map's keys must be of type {dtype_name(dtype)}",
    )
    return np.array(list(x), dtype)


def _values(x: dict[int | str, Value]) -> Array:
    if not x:
        return np.empty(0, x.dtype if isinstance(x, TypedMap) and x.dtype is not None else FLOAT32)
    # The Python floats of ZipMap are ONNX floats.
    items = [np.asarray(v, FLOAT32 if isinstance(v, float) else None) for v in x.values()]
    return np.stack([scalar(item, "a value of the map") for item in items])
