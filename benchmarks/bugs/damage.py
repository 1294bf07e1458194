"""What bugs do to a tensor, whatever its shape, and the types that they are planted in."""

import numpy as np
from onnx import TensorProto, numpy_helper

F32 = ("float32",)
ABOVE_BF16 = ("float32", "float16")
FLOATS = (*ABOVE_BF16, "bfloat16")
QDQ = ("int8",)
DYNAMIC = ("int8-dynamic",)
EVERY = (*FLOATS, *QDQ, *DYNAMIC)


def floats(x):
    return x.builder.Cast(x, to=TensorProto.FLOAT)


def position(x, axis, reverse=0):
    g = x.builder
    ones = g.ConstantOfShape(g.Shape(x), value=numpy_helper.from_array(np.float32([1])))
    return g.CumSum(ones, axis, exclusive=1, reverse=reverse)


def length(x, axis):
    return floats(x.builder.Gather(x.builder.Shape(x), axis))


def last(x, axis, count, other):
    """x, with `other` in its last `count` places along an axis."""
    return x.builder.Where(position(x, axis, reverse=1) < float(count), other, x)


def previous(x, axis):
    """Every place holds what the one before it should."""
    return x.builder.Concat(x.slice(axis, -1), x.slice(axis, 0, -1), axis=axis)


def repeats_last(x, axis):
    return last(x, axis, 1, previous(x, axis))


def bits(x, count):
    """Rounded to so many significant bits, by Veltkamp's split: 11 is TF32, 8 is bfloat16."""
    large = x * (2.0 ** (24 - count) + 1)
    return large - (large - x)


def quantised(s, rounding, wraps=False):
    """What a QuantizeLinear to uint8 gives with another rounding, or without saturation."""
    y = rounding(s.x(0) / s.x(1)) + floats(s.x(2))
    return y - s.Floor(y / 256.0) * 256.0 if wraps else s.Clip(y, 0.0, 255.0)


def without_bias(s):
    """The operand of an Add that is not a constant."""
    return s.x(1 if s.weights(s.faulty.input[0]) else 0)


def has_bias(s):
    return any(map(s.weights, s.faulty.input))
