"""Algebraic laws, checked on the tensors of generated cases."""

from functools import cache

import numpy as np

import refonnx
from refonnx.values.dtypes import code_of, onnx_name
from tests.strategies.comparing import differs, lenient
from tests.support import parse

REAL = ("float32", "float64", "float16", "int8", "int32", "int64", "uint8", "uint32", "uint64")

# Each gives `a` and `b`, which must be equal. `x` is a matrix, `k` a small whole number, and
# `low` and `high` are elements of `x`.
LAWS = {
    "tril(k) + triu(k + 1) = x": """
        lower = Trilu<upper = 0>(x, k)  next = Add(k, one)  upper = Trilu(x, next)
        a = Add(lower, upper)  zero = CastLike(none, x)  b = Add(x, zero)""",
    "Clip is idempotent": "a = Clip(x, low, high)  b = Clip(a, low, high)",
    "CastLike is Cast": "b = Cast<to = {to}>(x)  a = CastLike(x, b)",
    "Transpose undoes itself": "t = Transpose(x)  a = Transpose(t)  b = Identity(x)",
    "Concat undoes Split": """
        twice = Concat<axis = 0>(x, x)  p, a = Split<num_outputs = 2>(twice)  b = Identity(x)""",
    "Max commutes": "a = Max(x, low)  b = Max(low, x)",
    "Less is Greater reversed": "a = Less(x, high)  b = Greater(high, x)",
}


@cache
def _session(law, dtype, target):
    kind = onnx_name(dtype)
    model = parse(
        f"""law ({kind}[M, N] x, int64 k, {kind} low, {kind} high) => (a, b)
        <int64 one = {{1}}, int64 none = {{0}}>
        {{ {LAWS[law].format(to=code_of(target))} }}"""
    )
    with lenient():
        return refonnx.Session(model)


def check_law(tensors, rng):
    """Check one law on one of the tensors. Return its name, or None if none has a real type."""
    usable = [x for x in tensors if isinstance(x, np.ndarray) and x.size and x.dtype.name in REAL]
    if not usable:
        return None
    x, law = rng.choice(usable), rng.choice(list(LAWS))
    target = np.dtype(rng.choice((*REAL, "bfloat16", "bool")) if "{to}" in LAWS[law] else "bool")
    low, high = (np.array(x.flat[rng.randrange(x.size)]) for _ in range(2))
    feeds = {"x": x.reshape(-1, x.shape[-1] if x.ndim else 1), "low": low, "high": high}
    a, b = _session(law, x.dtype, target).run(feeds | {"k": np.array(rng.randint(-4, 4))})
    assert not (reason := differs(a, b)), f"{law}: {reason}"
    return law
