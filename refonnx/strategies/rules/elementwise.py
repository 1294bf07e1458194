"""Operators that work element by element, with or without broadcasting."""

import math

import numpy as np
from onnx import TensorProto

from refonnx.strategies.arrays import (
    ANY,
    FINITE,
    NONZERO,
    NOT_NAN,
    NOT_NEGATIVE,
    POSITIVE,
    UNIT,
    Values,
)
from refonnx.strategies.node_builder import Limits, NodeBuilder
from refonnx.strategies.options import element_types
from refonnx.strategies.rulebook import rule
from refonnx.strategies.shapes import Dims, broadcasts_to, partner
from refonnx.values.dtypes import (
    BOOL,
    FLOAT32,
    STRING,
    DType,
    bit_width,
    code_of,
    finite_range,
    is_float,
    is_integer,
    onnx_name,
)

_FINITE_ON = {
    "Acos": UNIT,
    "Acosh": Values(1, FINITE.high),
    "Asin": UNIT,
    "Atanh": Values(-0.99, 0.99),
    "Log": POSITIVE,
    "Log1p": Values(-0.99, FINITE.high),
    "Reciprocal": NONZERO,
    "Sqrt": NOT_NEGATIVE,
}
_DEFINED_ON = {
    **dict.fromkeys(
        ("Gelu", "GeGLU", "HardSwish", "LeakyRelu", "Mish", "Softsign", "SwiGLU", "Swish"), FINITE
    ),
    **dict.fromkeys(("HardSigmoid", "Selu"), FINITE),
    **dict.fromkeys(("Shrink", "ThresholdedRelu"), NOT_NAN),
}
_NUMERALS = Values(words=("1", "0", "7", "100", "42"))
_DECIMALS = Values(words=("1", "0", "-2", "0.5", "3.14", "1e-5", "1E8", "-0.25"))
_SPECIAL_DECIMALS = Values(words=(*_DECIMALS.words, "NaN", "INF", "-INF", "+inf"))


def _domain(n: NodeBuilder) -> Limits:
    if n.name in _FINITE_ON:
        return n.usually(_FINITE_ON[n.name])
    return n.defined(_DEFINED_ON.get(n.name, ANY))


@rule("Relu Sigmoid Tanh Neg Abs Exp Sqrt Identity", weight=1.5)
@rule("""
    Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Expm1 Floor Gelu
    HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Log1p Mish Not Reciprocal Round Selu Sign Sin
    Sinh Softplus Softsign Swish Tan ThresholdedRelu
""")
@rule("Erf", open_for_integers=True)
def unary(n: NodeBuilder) -> None:
    n.tensor(0, values=_domain(n))


@rule("Shrink")
def shrink(n: NodeBuilder) -> None:
    if is_integer(n.dtype) and not n.undefined:
        n.set(bias=n.choices.pick((0, 1)), lambd=n.choices.pick((1, 2)))
    unary(n)


def joined(n: NodeBuilder, index: int, shape: Dims, values: Limits = ANY) -> Dims:
    """Give an input data that broadcasts with `shape`, and return the shape of the two."""
    other = n.tensor(
        index,
        lambda: partner(n.choices, shape),
        values,
        fits=lambda other: broadcasts_to(other, shape) or broadcasts_to(shape, other),
    )
    return np.broadcast_shapes(shape, other)


def _pair(n: NodeBuilder, left: Limits = ANY, right: Limits = ANY) -> None:
    shape = n.tensor(0, values=left)
    if not n.takes("broadcast"):
        joined(n, 1, shape, right)
    elif 1 in n.inputs or not n.attribute("broadcast", (0, 1)):
        n.tensor(1, shape, right)
    else:
        start = n.choices.integer(0, len(shape))
        end = n.choices.integer(start, len(shape))
        n.set(axis=start if start < end < len(shape) else None)
        n.tensor(1, shape[start:end], right)


@rule("Add Mul Sub", weight=3)
@rule("""
    And BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual Or Xor
""")
@rule("StringConcat", weight=0.3)
def binary(n: NodeBuilder) -> None:
    _pair(n)


@rule("GeGLU SwiGLU")
def gated(n: NodeBuilder) -> None:
    n.tensor(1, n.tensor(0, values=_domain(n)))


@rule("Div", weight=2)
@rule("Mod")
def division(n: NodeBuilder) -> None:
    if is_float(n.dtype):
        if n.version < 28:
            n.set(fmod=1)
        _pair(n, right=n.usually(NONZERO))
    elif n.open_point(0.05):
        _pair(n)
    else:
        if n.version == 13:
            n.attribute("fmod", (0,))
        lowest, highest = finite_range(n.dtype)
        _pair(n, Values(lowest + 1 if lowest else 0, highest), NONZERO)


@rule("Pow", weight=1.5)
def power(n: NodeBuilder) -> None:
    if is_float(n.dtype):
        if n.chance(0.5):
            _pair(n, n.usually(POSITIVE), n.usually(Values(-4, 4)))
        else:
            shape = n.tensor(0)
            exponents = (2, 3, 1, 0, 0.5, -1, -0.5) if is_float(n.type_of(1)) else (2, 3, 1, 0)
            exponent = np.full(shape if n.takes("broadcast") else (), n.choices.pick(exponents))
            n.exactly(1, exponent, shapes=False)
    elif n.open_point(0.15):
        _pair(n)
    elif n.dtype.itemsize == 8 and n.graph.special and n.chance(0.6):
        n.type_of(1, is_integer)
        _pair(n, Values(-7, 7), Values(20, 22))  # past 2^53, and short of 2^63
    else:
        n.type_of(1, None if n.undefined else is_integer)
        _pair(n, Values(-10, 10), Values(0, 9))


@rule("BitShift")
def shift(n: NodeBuilder) -> None:
    anywhere = n.chance(0.3) if n.version >= 28 else n.open_point(0.2)
    _pair(n, right=ANY if anywhere else Values(0, bit_width(n.dtype) - 1))


@rule("Max Min", weight=1.5)
@rule("Mean Sum")
def variadic(n: NodeBuilder) -> None:
    shape = n.tensor(0)
    for index in range(1, n.choices.pick((2, 2, 2, 3, 1, 4))):
        shape = joined(n, index, shape) if n.version >= 8 else n.tensor(index, shape)


@rule("PRelu", needs_finite=True)
def parametric_relu(n: NodeBuilder) -> None:
    shape = n.tensor(0)
    if n.version >= 7:
        n.broadcast(1, shape)
    else:
        n.tensor(1, (1,) if shape and n.chance(0.5) else shape)


@rule("Where", typed_by=1, weight=1.5)
def where(n: NodeBuilder) -> None:
    joined(n, 0, joined(n, 2, n.tensor(1)))


@rule("Clip", weight=2.5)
def clip(n: NodeBuilder) -> None:
    wanted = [name for name in ("min", "max") if n.chance(0.75)]
    n.tensor(0, values=ANY if len(wanted) == 2 else n.defined(FINITE))
    as_attributes = n.version < 11
    values = ANY if n.undefined and not as_attributes else FINITE
    bounds = n.array(FLOAT32 if as_attributes else n.dtype, (2,), values)
    if bounds[0] > bounds[1] and not ((n.undefined or n.version >= 13) and n.chance(0.15)):
        bounds = bounds[::-1]
    for name, bound in zip(("min", "max"), bounds, strict=True):
        if name in wanted and as_attributes:
            n.set(**{name: bound})
        elif name in wanted:
            n.exactly(name, bound, shapes=False)


def _castable(n: NodeBuilder, target: DType) -> Limits:
    """What the input may hold for the cast to run, or to be defined."""
    if n.dtype == STRING:
        if not is_float(target):
            return _NUMERALS
        return _SPECIAL_DECIMALS if n.graph.special and target.itemsize > 1 else _DECIMALS
    if n.open_point(0.3) or target in (STRING, BOOL):
        return ANY
    if is_float(target):
        return ANY if target.itemsize > 1 else POSITIVE if "e8m0" in onnx_name(target) else FINITE
    if not is_float(n.dtype):
        return ANY
    lowest, highest = finite_range(target)
    return Values(lowest, min(highest, math.nextafter(highest + 1, 0)))


def _target_type(n: NodeBuilder, dtypes: tuple[DType, ...]) -> DType:
    def defined(target: DType) -> bool:
        if STRING in (n.dtype, target):
            return (
                n.dtype == target
                or (n.dtype == STRING and target.itemsize > 1)
                or (is_integer(n.dtype))
            )
        return not (is_float(n.dtype) and is_integer(target) and bit_width(target) < 8)

    return n.draw_type(dtypes if n.undefined else filter(defined, dtypes), alike=0.03)


@rule("Cast", weight=4)
def cast(n: NodeBuilder) -> None:
    target = _target_type(n, element_types(n.signature.output(0)))
    n.set(to=target if n.version >= 6 else TensorProto.DataType.Name(code_of(target)))
    n.tensor(0, values=_castable(n, target))


@rule("CastLike")
def cast_like(n: NodeBuilder) -> None:
    target = _target_type(n, element_types(n.signature.input(1)))
    n.tensor(0, values=_castable(n, target))
    n.tensor(1, ranks=(0, 2), dtype=target)


@rule("BitCast")
def bit_cast(n: NodeBuilder) -> None:
    # Most bytes are no bool.
    n.set(to=n.result_type(lambda t: bit_width(t) == bit_width(n.dtype) and t != BOOL))
    n.tensor(0)
