"""The elementwise kernels: when each is worth calling, and with which recipe."""

from collections.abc import Callable
from functools import partial

import numpy as np

from refonnx.native import recipes
from refonnx.native.library import FLOAT_TYPES, NARROW_TYPES, Result, c_kernel, settings
from refonnx.native.programs import Recipe, run
from refonnx.ops.core.checks import require_broadcasts_to
from refonnx.values.dtypes import BOOL, FLOAT64, Array, DType, finite_range, is_float

INTEGER_TYPES = tuple(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))
NUMBER_TYPES: tuple[DType, ...] = (*FLOAT_TYPES, *INTEGER_TYPES)


# The recipes that kernels run whatever their operands hold, for chains of nodes to run too.
UNARY: dict[str, Recipe] = {}
BINARY: dict[str, Recipe] = {}


def _unary(
    name: str, dtypes: tuple[DType, ...], when: Callable[..., Result], recipe: Recipe
) -> None:
    UNARY[name] = recipe
    c_kernel(name, dtypes)(partial(when, recipe))


def _binary(name: str, recipe: Recipe) -> None:
    BINARY[name] = recipe

    @c_kernel(name, NUMBER_TYPES, since=7)  # Earlier versions broadcast in another way.
    def binary(a: Array, b: Array) -> Result:
        if a.size < settings.least_cheap > b.size:
            return NotImplemented
        return run(recipe, a, b)


_binary("Add", recipes.add)
_binary("Sub", recipes.subtract)
_binary("Mul", recipes.multiply)
_binary("Div", recipes.divide)
_binary("Equal", recipes.equal)
_binary("Less", recipes.less)
_binary("LessOrEqual", recipes.less_or_equal)
_binary("Greater", recipes.greater)
_binary("GreaterOrEqual", recipes.greater_or_equal)


def _variadic(recipe: Recipe, *operands: Array) -> Result:
    if not 1 < len(operands) <= 8 or max([x.size for x in operands]) < settings.least_cheap:
        return NotImplemented
    return run(recipe, *operands)


c_kernel("Max", NUMBER_TYPES, since=8)(partial(_variadic, recipes.largest))
c_kernel("Min", NUMBER_TYPES, since=8)(partial(_variadic, recipes.smallest))


@c_kernel("Sum", FLOAT_TYPES, since=8)
def total(*operands: Array) -> Result:
    if len(operands) == 2:
        return _variadic(recipes.add, *operands)
    return NotImplemented if operands[0].dtype == FLOAT64 else _variadic(recipes.total, *operands)


@c_kernel("Mean", NARROW_TYPES, since=8)
def mean(*operands: Array) -> Result:
    return _variadic(recipes.mean, np.array(len(operands), FLOAT64), *operands)


def _cheap(recipe: Recipe, x: Array) -> Result:
    return NotImplemented if x.size < settings.least_cheap else run(recipe, x)


_unary("Relu", NUMBER_TYPES, _cheap, recipes.relu)
_unary("Sqrt", FLOAT_TYPES, _cheap, recipes.sqrt)
_unary("Neg", FLOAT_TYPES, _cheap, recipes.negate)
_unary("Abs", FLOAT_TYPES, _cheap, recipes.absolute)


@c_kernel("Cast", (*NUMBER_TYPES, BOOL), since=6)
def cast(x: Array, *, to: DType) -> Result:
    return NotImplemented if x.size < settings.least_cheap else run(recipes.cast_to(to), x)


@c_kernel("CastLike", (*NUMBER_TYPES, BOOL))
def cast_like(x: Array, like: Array) -> Result:
    return cast(x, to=like.dtype)


@c_kernel("Clip", NUMBER_TYPES, since=11)
def clip(x: Array, low: Array | None = None, high: Array | None = None) -> Result:
    if x.size < settings.least_cheap:
        return NotImplemented
    if low is None or high is None:
        lowest, highest = (-np.inf, np.inf) if is_float(x.dtype) else finite_range(x.dtype)
        low = np.array(lowest, x.dtype) if low is None else low
        high = np.array(highest, x.dtype) if high is None else high
    if low.size != 1 or high.size != 1:
        return NotImplemented
    return run(recipes.clip, x, low.reshape(()), high.reshape(()))


@c_kernel("Where", [BOOL])
def where(condition: Array, x: Array, y: Array) -> Result:
    if max(condition.size, x.size, y.size) < settings.least_cheap:
        return NotImplemented
    return run(recipes.where, condition, x, y)


@c_kernel("Trilu", (*NUMBER_TYPES, BOOL))
def trilu(x: Array, k: Array | None = None, *, upper: int) -> Result:
    if x.size < settings.least_cheap or x.ndim < 2 or (k is not None and k.size != 1):
        return NotImplemented
    rows, columns = x.shape[-2:]
    diagonal = 0 if k is None else k.item()
    # The mask depends on column minus row alone, so it is a view of one line.
    line = np.full(rows + columns - 1, not upper)
    line[max(rows - 1 + diagonal + (not upper), 0) :] = upper
    mask = np.ndarray((rows, columns), BOOL, line, rows - 1, (-1, 1))
    return run(recipes.where, mask, x, np.zeros((), x.dtype))


def whole_power(dtype: DType, exponent: float) -> Recipe | None:
    if exponent == 3 and dtype != FLOAT64:
        return recipes.cube
    return recipes.square if exponent == 2 else None


@c_kernel("Pow", FLOAT_TYPES, since=7)
def power(x: Array, y: Array) -> Result:
    if x.size < settings.least_costly > y.size:
        return NotImplemented
    if y.size == 1 and y.ndim <= x.ndim and (recipe := whole_power(x.dtype, y.item())):
        return run(recipe, x)
    return run(recipes.power, x, y)


@c_kernel("PRelu", FLOAT_TYPES, since=7)
def prelu(x: Array, slope: Array) -> Result:
    if x.size < settings.least_cheap:
        return NotImplemented
    require_broadcasts_to(slope, x.shape, "slope")
    return run(recipes.prelu, x, slope)
