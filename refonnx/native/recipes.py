"""Which loops make each elementwise operator, for operands of any type."""

from collections.abc import Callable, Sequence
from functools import cache, reduce

import numpy as np

from refonnx.native.library import HALVES, function
from refonnx.native.programs import Recipe, Term
from refonnx.ops.core.registry import DeclinedError
from refonnx.values.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, Array, DType
from refonnx.values.rounding import round_to, widen

_ELEMENTARY_COST = 6


def cast(x: Term, to: DType) -> Term:
    """By one loop, or by way of a type that changes nothing about the rounding."""
    between: DType
    if x.dtype == to:
        return x
    try:
        return Term(to, function("cast", x.dtype, to), (x,))
    except DeclinedError:
        if x.dtype in HALVES:
            between = FLOAT32
        elif x.dtype.kind in "biu" and x.dtype.itemsize < 4:
            between = INT32
        elif to in HALVES and x.dtype == INT32:
            between = FLOAT64
        elif to.kind in "iu" and to.itemsize < 4 and x.dtype in (FLOAT32, FLOAT64, INT64):
            between = INT32
        else:
            raise
    return cast(Term(between, function("cast", x.dtype, between), (x,)), to)


@cache
def cast_to(to: DType) -> Recipe:
    return lambda x: cast(x, to)


def _common_type(*terms: Term) -> DType:
    if any(term.dtype != terms[0].dtype for term in terms):
        raise DeclinedError
    return terms[0].dtype


def _exact(name: str, gives: DType | None = None) -> Recipe:
    """A loop on operands of one type. 16-bit floats go through float32."""

    def recipe(*terms: Term) -> Term:
        dtype = _common_type(*terms)
        wide = FLOAT32 if dtype in HALVES else dtype
        inputs = tuple(cast(term, wide) for term in terms)
        if gives is not None:
            return Term(gives, function(name, wide), inputs)
        return cast(Term(wide, function(name, wide), inputs), dtype)

    return recipe


add, subtract, multiply, divide = map(_exact, ("add", "subtract", "multiply", "divide"))
clip, relu, sqrt, _max, _min = map(_exact, ("clip", "relu", "sqrt", "max", "min"))
negate, absolute, prelu = map(_exact, ("negate", "absolute", "prelu"))
equal, less, less_or_equal = (_exact(name, BOOL) for name in ("equal", "less", "less_or_equal"))


def greater(a: Term, b: Term) -> Term:
    return less(b, a)


def greater_or_equal(a: Term, b: Term) -> Term:
    return less_or_equal(b, a)


def largest(*terms: Term) -> Term:
    return reduce(_max, terms)


def smallest(*terms: Term) -> Term:
    return reduce(_min, terms)


def where(condition: Term, a: Term, b: Term) -> Term:
    dtype = _common_type(a, b)
    if condition.dtype != BOOL:
        raise DeclinedError
    return Term(dtype, function("where", str(8 * dtype.itemsize)), (condition, a, b))


def square(x: Term) -> Term:
    return multiply(x, x)


def power(x: Term, y: Term) -> Term:
    """For types that float32 holds exactly."""
    if not {x.dtype, y.dtype} <= {FLOAT32, *HALVES}:
        raise DeclinedError
    inputs = cast(x, FLOAT32), cast(y, FLOAT32)
    wide = Term(FLOAT64, function("power", FLOAT32), inputs, cost=_ELEMENTARY_COST)
    return cast(wide, x.dtype)


def cube(x: Term) -> Term:
    """For types whose square float64 holds exactly."""
    wide = cast(x, FLOAT64)
    return cast(multiply(square(wide), wide), x.dtype)


def total(*terms: Term) -> Term:
    """For types whose sum cannot overflow float64."""
    return cast(reduce(add, [cast(term, FLOAT64) for term in terms]), _common_type(*terms))


def mean(count: Term, *terms: Term) -> Term:
    """As `total`, with a float64 count."""
    wide = reduce(add, [cast(term, FLOAT64) for term in terms])
    return cast(divide(wide, count), _common_type(*terms))


def elementary(name: str, meaning: Callable[[Array], Array], parameters: Sequence[float]) -> Recipe:
    """A 16-bit float is looked up in a table of what `meaning`, in numpy, gives for each."""

    @cache
    def table(dtype: DType) -> Array:
        with np.errstate(all="ignore"):
            return round_to(meaning(widen(np.arange(1 << 16, dtype=np.uint16).view(dtype))), dtype)

    def recipe(x: Term) -> Term:
        if x.dtype in HALVES:
            return Term(x.dtype, function("look_up"), (x,), table(x.dtype), cost=2)
        given = np.array(parameters, FLOAT64) if parameters else None
        return Term(x.dtype, function(name, x.dtype), (x,), given, cost=_ELEMENTARY_COST)

    return recipe


def _of_sum(name: str) -> Recipe:
    """The sum is not rounded. By way of float32, a 16-bit result is 0.0001 ULP worse at most."""

    def recipe(a: Term, b: Term) -> Term:
        loop, wide = function(name, "of_sum", FLOAT32), add(cast(a, FLOAT64), cast(b, FLOAT64))
        return cast(Term(FLOAT32, loop, (wide,), cost=_ELEMENTARY_COST), _common_type(a, b))

    return recipe


gelu_of_sum, gelu_tanh_of_sum = _of_sum("gelu"), _of_sum("gelu_tanh")
