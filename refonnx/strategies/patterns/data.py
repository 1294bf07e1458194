"""Elements for a pattern's operands. They differ from one another, and keep results near 1."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from refonnx.strategies.arrays import draw_array, draw_indices
from refonnx.strategies.choices import Choices
from refonnx.strategies.shapes import Dims
from refonnx.values.dtypes import FLOAT64, Array, DType, finite_range, is_float, is_integer
from refonnx.values.rounding import round_to

_POSITIVE = {"Sqrt": 0, "Log": 0, "Reciprocal": 0, "Div": 1, "Mod": 1, "BatchNormalization": 4}
_MOST_HUGE_INTEGERS = 2048
_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum", "LSTM", "GRU", "RNN")


@dataclass(frozen=True, slots=True)
class Role:
    """What an operand is to the first node that reads it."""

    kind: Literal["data", "weights", "positive", "scale", "zero point", "index"] = "data"
    extent: int = 1  # the length of the sum that weights go into, or of the axis that is indexed
    step: float = 0  # the scale that would suit the codes, if that is known


def role_of(
    operator: str, position: int, formal: str, first: Array | None, attributes: Mapping[str, Any]
) -> Role:
    """`formal` is the operand's name in the schema, and `first` the node's first operand."""
    if formal.endswith("_scale"):
        return Role("scale", step=_calibrated(first) if operator == "QuantizeLinear" else 0)
    if formal.endswith("zero_point"):
        return Role("zero point")
    if _POSITIVE.get(operator) == position:
        return Role("positive")
    if first is None or not first.ndim:
        return Role()
    if formal == "indices":
        return Role("index", first.shape[attributes.get("axis", 0) % first.ndim])
    if formal == "R":  # A recurrence with larger weights is chaotic.
        return Role("weights", attributes.get("hidden_size", 1))
    if operator in _PRODUCTS and position == 1:
        return Role("weights", 4 * first.shape[1] if "Conv" in operator else first.shape[-1])
    return Role()


def _calibrated(x: Array | None) -> float:
    """The scale at which 8 bits just hold the elements and 0."""
    if x is None or not x.size or not is_float(x.dtype):
        return 0
    wide = round_to(x, FLOAT64)
    span = float(max(wide.max(), 0) - min(wide.min(), 0))
    return span / 255 if 2**-4 < span < 2**12 else 0


def draw_data(
    choices: Choices, role: Role, dtype: DType, shape: Dims, *, edges: bool, special: bool
) -> Array:
    """With `edges`, plain data is drawn as for a single node: with ties, zeros and extremes."""
    if role.kind == "index":
        low = -role.extent if choices.chance(0.25) else 0
        return round_to(draw_indices(choices, shape, low, max(role.extent - 1, 0)), dtype)
    # Huge integers are interpolated and averaged as fractions, which takes microseconds for each.
    edges = edges and not (is_integer(dtype) and math.prod(shape) > _MOST_HUGE_INTEGERS)
    if (edges and role.kind == "data") or not (is_float(dtype) or is_integer(dtype)):
        return draw_array(choices, dtype, shape, special=special)
    if not (seed := choices.seed()):
        return round_to(np.ones(shape), dtype)
    rng = np.random.default_rng([seed, math.prod(shape)])
    if is_integer(dtype):
        return round_to(np.asarray(_integers(choices, rng, role, dtype, shape)), dtype)
    x: Any
    if role.kind == "scale":
        x = _scales(choices, rng, role, shape)
    elif role.kind == "positive":
        x = rng.uniform(0.25, 3, shape)
    elif role.kind == "weights":
        x = rng.standard_normal(shape) / math.sqrt(max(role.extent, 1))
    else:  # Some reach the bends of activations, and some lie on one side of 0.
        spread, centre = choices.pick(((1, 0), (1, 0), (1, 0), (4, 0), (4, 0), (1, -2), (1, 2)))
        x = rng.standard_normal(shape) * spread + centre
    return round_to(np.where(np.abs(x) < 2**-13, 2**-13, x), dtype)  # never a subnormal


def _scales(choices: Choices, rng: "np.random.Generator", role: Role, shape: Dims) -> Any:
    if role.step and choices.chance(0.6):  # Calibration may also have seen other data than this.
        return role.step * choices.pick((1, 1, 2, 0.5)) * rng.uniform(0.9, 1.1, shape)
    exponents = rng.uniform(-7, -3, shape)
    return 2 ** (np.rint(exponents) if choices.chance(0.1) else exponents)


def _integers(
    choices: Choices, rng: "np.random.Generator", role: Role, dtype: DType, shape: Dims
) -> Any:
    lowest, highest = map(int, finite_range(dtype))
    if role.kind == "positive":
        return rng.integers(1, 8, shape)
    if role.kind == "zero point" and (highest > 2**16 or not choices.chance(0.5)):
        middle = (lowest + highest + 1) // 2
        return np.full(shape, 0 if highest > 2**16 else choices.pick((0, middle, middle, lowest)))
    # Narrow integers are codes, which use their whole range.
    reach = 2**16 if highest < 2**16 else choices.pick((9, 100))
    return rng.integers(max(lowest, -reach), min(highest, reach), shape, endpoint=True)
