"""Numeric preprocessing: selecting, joining, scaling and filling in features."""

import math
from typing import Literal

import numpy as np

from refonnx.ops.core.checks import require
from refonnx.ops.core.context import reserve
from refonnx.ops.core.define import ML, accumulating, elementary, exact
from refonnx.ops.core.facts import COMPUTES, ELEMENTWISE, MOVES
from refonnx.ops.ml.operands import Floats, Ints, as_rows, difference, one_of, require_length
from refonnx.ops.numerics.accumulate import scaled_norm, scaled_total
from refonnx.values.dtypes import FLOAT64, Array, dtype_name, is_float


@exact("ArrayFeatureExtractor", MOVES, domain=ML)
def array_feature_extractor(x: Array, indices: Array) -> Array:
    require(x.ndim, "the input must have rank 1 or more")
    x, indices = np.atleast_2d(x), indices.reshape(-1)
    outside = indices[(indices < 0) | (indices >= x.shape[-1])]
    require(not outside.size, f"index {outside[:1]} is out of range for {x.shape[-1]} features")
    reserve((*x.shape[:-1], indices.size), x.dtype)
    return x.take(indices, axis=-1)


@exact("Binarizer", ELEMENTWISE(jumps=True), domain=ML)
def binarizer(x: Array, *, threshold: float) -> Array:
    return difference(x, threshold) > 0


@exact("FeatureVectorizer", COMPUTES, domain=ML)
def feature_vectorizer(*inputs: Array, inputdimensions: Ints = ()) -> Array:
    """Each input is cut, or padded with zeros, to its entry of `inputdimensions`."""
    require(all(x.ndim for x in inputs), "every input must have rank 1 or more")
    blocks = [x.reshape(len(x), math.prod(x.shape[1:])) for x in map(np.atleast_2d, inputs)]
    require(len({len(x) for x in blocks}) == 1, "the inputs differ in their number of rows")
    widths = inputdimensions or [x.shape[1] for x in blocks]
    require_length(len(blocks), inputdimensions=widths)
    require(min(widths) >= 0, "inputdimensions cannot be negative")
    reserve((len(blocks[0]), sum(widths)))
    result, start = np.zeros((len(blocks[0]), sum(widths)), inputs[0].dtype), 0
    for x, width in zip(blocks, widths, strict=True):
        result[:, start : start + min(width, x.shape[1])] = x[:, :width]
        start += width
    return result


@exact("Imputer", COMPUTES, domain=ML)
def imputer(
    x: Array,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float,
    replaced_value_int64: int,
) -> Array:
    values = one_of(
        imputed_value_floats=imputed_value_floats, imputed_value_int64s=imputed_value_int64s
    )
    imputed = values.astype(x.dtype)
    require(
        is_float(x.dtype) == is_float(values.dtype)
        and np.array_equal(imputed, values, equal_nan=True),
        f"the imputed values do not fit an input of type {dtype_name(x.dtype)}",
    )
    replaced = replaced_value_float if is_float(x.dtype) else replaced_value_int64
    missing = np.isnan(x) if math.isnan(replaced) else x == replaced
    return np.where(missing, _per_feature(imputed, x, "the imputed values"), x)


@accumulating("Normalizer", COMPUTES, domain=ML)
def normalizer(x: Array, *, norm: Literal["MAX", "L1", "L2"]) -> Array:
    rows = as_rows(x).astype(FLOAT64, copy=False)
    if not x.size:
        return rows.reshape(x.shape)
    if norm == "MAX":
        scaled, divisor = rows, rows.max(axis=1, keepdims=True, initial=-np.inf)
    else:
        divisor, unit = (
            scaled_total(np.abs(rows), (1,)) if norm == "L1" else scaled_norm(rows, (1,))
        )
        scaled = rows / unit
    return np.where(divisor == 0, rows, scaled / divisor).reshape(x.shape)


@elementary("Scaler", COMPUTES, domain=ML)
def scaler(x: Array, *, offset: Floats = (), scale: Floats = ()) -> Array:
    require_length(len(offset), scale=scale)
    centred = difference(x, _per_feature(np.array(offset), x, "offset and scale"))
    return centred * _per_feature(np.array(scale), x, "offset and scale")


def _per_feature(values: Array, x: Array, name: str) -> Array:
    """One value for all features, or one for each, ready to broadcast along the last axis."""
    if len(values) == 1:
        return values.reshape(())
    require(
        values.shape == x.shape[-1:],
        f"{name} have length {len(values)}, but the input has shape {list(x.shape)}",
    )
    return values
