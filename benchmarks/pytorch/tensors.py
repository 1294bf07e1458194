"""Arithmetic, reductions, data movement and control flow. A signature is what a kernel takes."""

import math
from functools import reduce

import torch
from torch.nn import functional

_TYPES = {1: "float32", 2: "uint8", 3: "int8", 5: "int16", 6: "int32", 7: "int64", 9: "bool"}
_TYPES |= {10: "float16", 11: "float64", 16: "bfloat16"}


def need(condition, what):
    if not condition:
        raise NotImplementedError(what)


def torch_type(code):
    need(code in _TYPES, f"element type {code}")
    return getattr(torch, _TYPES[code])


def ints(x):
    return x.tolist() if torch.is_tensor(x) else x


def real(x):
    need(x.is_floating_point(), "integers")
    return x


def _unary(function):
    return lambda x: function(x)


def _binary(function):
    return lambda a, b: function(a, b)


def _reduction(function):
    def kernel(x, axes=None, *, keepdims=1, noop_with_empty_axes=0):
        need(ints(axes) or not noop_with_empty_axes, "no axes")
        return function(real(x), ints(axes) or list(range(x.ndim)), bool(keepdims))

    return kernel


def _argument(function):
    def kernel(x, *, axis=0, keepdims=1, select_last_index=0):
        need(not select_last_index, "the last index")
        return function(x, axis, bool(keepdims))

    return kernel


def _slice(x, starts, ends, axes=None, steps=None):
    index, count = [slice(None)] * x.ndim, len(starts)
    axes, steps = ints(axes) or range(count), ints(steps) or [1] * count
    for axis, start, end, step in zip(axes, ints(starts), ints(ends), steps, strict=True):
        need(step > 0, "negative steps")
        index[axis] = slice(*slice(start, end, min(step, 2**31)).indices(x.shape[axis]))
    return x[tuple(index)]


def _reshape(x, shape, *, allowzero=0):
    return x.reshape([n if n or allowzero else x.shape[i] for i, n in enumerate(ints(shape))])


def _unsqueeze(x, axes):
    axes = ints(axes.reshape(-1))
    return reduce(torch.unsqueeze, sorted(axis % (x.ndim + len(axes)) for axis in axes), x)


def _flatten(x, *, axis=1):
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _pad(x, pads, value=None, *, mode="constant"):
    pads = ints(pads)
    need(min(pads, default=0) >= 0, "negative pads")
    pairs = [n for axis in reversed(range(x.ndim)) for n in pads[axis :: x.ndim]]
    if mode == "constant":
        return functional.pad(real(x), pairs, value=0 if value is None else value.item())
    need(x.ndim == 4 and not any(pairs[4:]) and mode != "wrap", "this padding")
    return functional.pad(x, pairs[:4], mode.replace("edge", "replicate"))


def _cumsum(x, axis, *, exclusive=0, reverse=0):
    axis = int(axis)
    x = x.flip(axis) if reverse else x
    y = x.cumsum(axis, dtype=x.dtype)
    if exclusive and x.numel():
        y = y.roll(1, axis).index_fill(axis, torch.tensor([0]), 0)
    return y.flip(axis) if reverse else y


def _loop(trips, going, *state, body):
    need(trips is not None and going is not None, "a Loop without both limits")
    rows, trip = [], 0
    while trip < trips and going:
        going, *results = body(torch.tensor(trip), going, *state)
        state, trip = results[: len(state)], trip + 1
        rows.append(results[len(state) :])
    return [*state, *map(torch.stack, zip(*rows, strict=True))]


def _scan(*operands, body, num_scan_inputs):
    state, rows = operands[:-num_scan_inputs], []
    for step in zip(*operands[-num_scan_inputs:], strict=True):
        results = body(*state, *step)
        state = results[: len(state)]
        rows.append(results[len(state) :])
    return [*state, *map(torch.stack, zip(*rows, strict=True))]


_SAME_NAME = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsNaN Log Neg
Reciprocal Relu Round Sigmoid Sin Sinh Sqrt Tan Tanh"""
_UNARY = {name: getattr(torch, name.lower()) for name in _SAME_NAME.split()} | {
    "HardSwish": functional.hardswish,
    "Identity": torch.clone,
    "Mish": functional.mish,
    "Not": torch.logical_not,
    "Softplus": functional.softplus,
    "Softsign": functional.softsign,
}
_BINARY = {
    "Add": torch.add,
    "And": torch.logical_and,
    "CastLike": lambda x, like: x.to(like.dtype),
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Equal": torch.eq,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, ints(shape))),
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "MatMul": torch.matmul,
    "Mul": torch.mul,
    "Or": torch.logical_or,
    "Pow": lambda x, p: need(x.dtype == p.dtype, "mixed types") or torch.pow(real(x), p),
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "Sub": torch.sub,
    "Tile": lambda x, repeats: x.repeat(ints(repeats)),
    "Unsqueeze": _unsqueeze,
    "Xor": torch.logical_xor,
}
_REDUCTIONS = {
    "ReduceL1": lambda x, *how: torch.linalg.vector_norm(x, 1, *how),
    "ReduceL2": lambda x, *how: torch.linalg.vector_norm(x, 2, *how),
    "ReduceLogSum": lambda x, *how: x.sum(*how).log(),
    "ReduceLogSumExp": torch.logsumexp,
    "ReduceMax": torch.amax,
    "ReduceMean": torch.mean,
    "ReduceMin": torch.amin,
    "ReduceSum": torch.sum,
    "ReduceSumSquare": lambda x, *how: x.square().sum(*how),
}
KERNELS = {
    **{name: _unary(function) for name, function in _UNARY.items()},
    **{name: _binary(function) for name, function in _BINARY.items()},
    **{name: _reduction(function) for name, function in _REDUCTIONS.items()},
    "ArgMax": _argument(torch.argmax),
    "ArgMin": _argument(torch.argmin),
    "Cast": lambda x, *, to, saturate=1: x.to(torch_type(to)),
    "Celu": lambda x, *, alpha=1.0: functional.celu(x, alpha),
    "Clip": lambda x, a=None, b=None: x if a is b is None else x.clamp(a, b),
    "Concat": lambda *xs, axis: torch.cat(xs, axis),
    "Constant": lambda *, value: value,
    "CumSum": _cumsum,
    "Elu": lambda x, *, alpha=1.0: functional.elu(x, alpha),
    "Flatten": _flatten,
    "Gather": lambda x, at, *, axis=0: x[(slice(None),) * (axis % x.ndim) + (at.long(),)],
    "Gelu": lambda x, *, approximate="none": functional.gelu(x, approximate=approximate),
    "HardSigmoid": lambda x, *, alpha=0.2, beta=0.5: (x * alpha + beta).clamp(0, 1),
    "If": lambda x, *, then_branch, else_branch: then_branch() if x else else_branch(),
    "LeakyRelu": lambda x, *, alpha=0.01: functional.leaky_relu(x, alpha),
    "LogSoftmax": lambda x, *, axis=-1: x.log_softmax(axis),
    "Loop": _loop,
    "Max": lambda *xs: reduce(torch.maximum, xs),
    "Mean": lambda *xs: reduce(torch.add, xs) / len(xs),
    "Min": lambda *xs: reduce(torch.minimum, xs),
    "Mod": lambda a, b, *, fmod=0: torch.fmod(a, b) if fmod else torch.remainder(a, b),
    "Pad": _pad,
    "Reshape": _reshape,
    "Scan": _scan,
    "Selu": lambda x: functional.selu(x),
    "Shape": lambda x, *, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64),
    "Slice": _slice,
    "Softmax": lambda x, *, axis=-1: x.softmax(axis),
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(ints(axes)),
    "Sum": lambda *xs: reduce(torch.add, xs),
    "Transpose": lambda x, *, perm=None: x.permute(perm or list(range(x.ndim))[::-1]),
    "Trilu": lambda x, k=None, *, upper=1: (x.triu if upper else x.tril)(ints(k) or 0),
    "Where": lambda condition, a, b: torch.where(condition, a, b),
}
