"""Random operators. The runtime seeds `rng` from the session and the `seed` attribute."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from refonnx.ops.core.checks import require, scalar
from refonnx.ops.core.context import check_deadline, reserve
from refonnx.ops.core.define import exact
from refonnx.ops.core.facts import MOVES, RANDOM
from refonnx.ops.standard.softmax import softmax
from refonnx.values.dtypes import BOOL, INT64, Array, DType, dtype_name, is_float
from refonnx.values.rounding import round_to, widen


def _reserve_draws(shape: tuple[int, ...], dtype: DType) -> None:
    require(is_float(dtype), f"the output must be a float, not {dtype_name(dtype)}: set dtype")
    require(min(shape, default=0) >= 0, f"shape {list(shape)} has a negative dimension")
    reserve(shape)


@exact("RandomNormal", RANDOM, typed_by="dtype")
def random_normal(
    *, shape: tuple[int, ...], dtype: DType, mean: float, scale: float, rng: Generator
) -> Array:
    _reserve_draws(shape, dtype)
    require(scale >= 0, f"scale must not be negative, but is {scale:g}")
    return round_to(rng.normal(mean, scale, shape), dtype)


@exact("RandomNormalLike", RANDOM(unread=(0,)), typed_by="dtype")
def random_normal_like(
    x: Array, *, mean: float, scale: float, dtype: DType | None = None, rng: Generator
) -> Array:
    dtype = x.dtype if dtype is None else dtype
    return random_normal(shape=x.shape, dtype=dtype, mean=mean, scale=scale, rng=rng)


@exact("RandomUniform", RANDOM, typed_by="dtype")
def random_uniform(
    *, shape: tuple[int, ...], dtype: DType, low: float, high: float, rng: Generator
) -> Array:
    _reserve_draws(shape, dtype)
    require(0 <= high - low < np.inf, f"low {low:g} and high {high:g} are not a finite range")
    y = round_to(rng.uniform(low, high + 0.0, shape), dtype)  # numpy holds -0 to be below 0.
    # Rounding must not carry a draw out of [low, high).
    y = np.where(widen(y) >= high, np.nextafter(y, np.array(-np.inf, dtype)), y)
    return np.where(widen(y) < low, np.nextafter(y, np.array(np.inf, dtype)), y)


@exact("RandomUniformLike", RANDOM(unread=(0,)), typed_by="dtype")
def random_uniform_like(
    x: Array, *, low: float, high: float, dtype: DType | None = None, rng: Generator
) -> Array:
    dtype = x.dtype if dtype is None else dtype
    return random_uniform(shape=x.shape, dtype=dtype, low=low, high=high, rng=rng)


@exact("Bernoulli", RANDOM, typed_by="dtype")
def bernoulli(x: Array, *, dtype: DType | None = None, rng: Generator) -> Array:
    chance = widen(x)
    require(((chance >= 0) & (chance <= 1)).all(), "a probability is outside [0, 1]")
    return round_to(rng.random(x.shape) < chance, x.dtype if dtype is None else dtype)


@exact("Multinomial", RANDOM, typed_by="dtype")
def multinomial(x: Array, *, dtype: DType, sample_size: int, rng: Generator) -> Array:
    require(x.ndim == 2 and x.shape[1], "the input must have shape [batch, classes], with a class")
    require(sample_size >= 0, f"sample_size must not be negative, but is {sample_size}")
    reserve((len(x), sample_size))
    bounds = np.cumsum(softmax(widen(x), axis=1), 1)
    require(np.isfinite(bounds).all(), "a row of log-probabilities has no finite maximum")
    draws = rng.random((len(x), sample_size)) * bounds[:, -1:]
    y = np.empty(draws.shape, INT64)
    for row in range(len(x)):
        check_deadline()
        y[row] = np.searchsorted(bounds[row], draws[row], side="right")
    return y


def _trains(_: Mapping[str, Any], operands: Sequence[Array | None]) -> bool:
    ratio, training_mode = (*operands, None, None)[1:3]
    return training_mode is not None and bool(
        training_mode.any() and (ratio is None or ratio.any())
    )


def _drop(x: Array, ratio: float, training: bool, rng: Generator) -> tuple[Array, Array]:
    if not training:
        return x, np.ones(x.shape, BOOL)
    require(0 <= ratio < 1, f"ratio must be in [0, 1), but is {ratio:g}")
    mask = np.asarray(rng.random(x.shape) >= ratio)
    return widen(x) * mask / (1 - ratio), mask


@exact("Dropout", MOVES(computes_if=_trains), since=12)
def dropout(
    x: Array, ratio: Array | None = None, training_mode: Array | None = None, *, rng: Generator
) -> tuple[Array, Array]:
    training = training_mode is not None and bool(scalar(training_mode, "training_mode"))
    chance = float(scalar(ratio, "ratio")) if training and ratio is not None else 0.5
    return _drop(x, chance, training, rng)


@exact("Dropout", MOVES(computes_if=lambda attributes, _: not attributes.get("is_test", 1)))
def dropout_1(x: Array, *, ratio: float, is_test: int = 1, rng: Generator) -> tuple[Array, Array]:
    """Versions 7 and 10 have no `is_test`, and so no way to ask for training."""
    return _drop(x, ratio, not is_test, rng)
