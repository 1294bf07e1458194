"""Operands that strain a kernel, and the comparison of the C path with the numpy one."""

from contextlib import contextmanager
from dataclasses import replace

import ml_dtypes
import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

import refonnx
from refonnx.native import library
from refonnx.values.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, finite_range, is_float
from tests.support import assert_same, node_model, ulp

FLOATS = [FLOAT32, FLOAT64, FLOAT16, BFLOAT16]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
# Around a vector at each level, a group and a block.
LENGTHS = [1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129, 512, 1023, 1024, 1025, 2100]


@contextmanager
def eager_kernels():
    """Kernels take operands of any size, and share any work between threads."""
    chosen, before = library.settings, replace(library.settings)
    chosen.least_cheap = chosen.least_costly = chosen.per_thread = 1
    try:
        yield
    finally:
        chosen.least_cheap, chosen.least_costly = before.least_cheap, before.least_costly
        chosen.per_thread = before.per_thread
        library.use_level(library.LEVELS[before.level])


def special_values(dtype):
    if dtype == np.bool_:
        return np.array([False, True])
    low, high = finite_range(dtype)
    if not is_float(dtype):
        return np.array([0, 1, 2, high, high - 1, low, low + 1, -1 if low else 3], dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0, 0.5, 1, 2, 3, high, info.smallest_normal, info.smallest_subnormal, np.inf, np.nan]
    return np.array([sign * float(size) for size in sizes for sign in (1, -1)]).astype(dtype)


def random_values(rng, shape, dtype, kind):
    """Moderate numbers (plain), edge cases (special), both (mixed), zeros, or any bits."""
    if kind == "special" or dtype == np.bool_:
        return np.asarray(rng.choice(special_values(dtype), shape))
    if kind == "zeros":
        return np.asarray(rng.choice([0.0, -0.0], shape)).astype(dtype)
    if kind == "bits":
        count = int(np.prod(shape)) * dtype.itemsize
        return rng.integers(0, 256, count, np.uint8).view(dtype).reshape(shape)
    x = rng.normal(0, 4, shape) if is_float(dtype) else rng.integers(-50, 50, shape)
    x = np.asarray(x).astype(dtype)
    if kind == "mixed" and x.size:
        x.flat[rng.integers(0, x.size, 3)] = rng.choice(special_values(dtype), 3)
    return x


KINDS = ("plain", "mixed", "special", "bits", "zeros")
SOME_SPECIAL = KINDS[:2]
NARROW = st.sampled_from([FLOAT32, FLOAT16, BFLOAT16])
BYTES = st.sampled_from([np.dtype(np.int8), np.dtype(np.uint8)])
seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)


@st.composite
def shapes(draw, min_rank=1):
    """One long axis among short ones. The largest make several tasks."""
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 5]), min_size=min_rank - 1, max_size=3))
    shape.insert(len(shape) - draw(st.integers(0, len(shape))), draw(st.sampled_from(LENGTHS)))
    return tuple(shape)


@st.composite
def tensors(draw, shape, dtype, kinds=KINDS):
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    x = random_values(rng, shape, np.dtype(dtype), draw(st.sampled_from(kinds)))
    layout = draw(st.sampled_from(["plain", "transposed", "reversed", "spaced", "repeated"]))
    if layout == "plain" or not shape:
        return x
    if layout == "transposed":
        return np.asfortranarray(x)
    axis = draw(st.integers(0, len(shape) - 1))
    if layout == "reversed":
        return np.flip(x, axis)
    if layout == "repeated":
        return np.broadcast_to(x.take([0], axis), shape)
    return np.repeat(x, 2, axis)[(slice(None),) * axis + (slice(1, None, 2),)]


@st.composite
def broadcasting(draw, *dtypes, kinds=KINDS):
    """One operand of each type, with shapes that broadcast together."""
    shape, whole = draw(shapes()), draw(st.integers(0, len(dtypes) - 1))
    operands = []
    for index, dtype in enumerate(dtypes):
        own = shape
        if index != whole and draw(st.booleans()):
            own = [size if draw(st.booleans()) else 1 for size in shape]
            own = tuple(own[draw(st.integers(0, len(shape))) :])
        operands.append(draw(tensors(own, dtype, kinds)))
    return operands


@st.composite
def windows(draw, sizes):
    """A kernel's shape, and attributes with which it fits in an image of `sizes`."""

    def each(low, high):
        return [draw(st.integers(low, high)) for _ in sizes]

    kernel = [min(taps, size) for taps, size in zip(each(1, 4), sizes, strict=True)]
    dilations = [step if size > 9 else 1 for step, size in zip(each(1, 3), sizes, strict=True)]
    return kernel, {"strides": each(1, 3), "dilations": dilations, "pads": each(0, 3) + each(0, 3)}


def numpy_path(op, *inputs, precision="declared", **keywords):
    model, feeds = node_model(op, *inputs, **{"opset": 23} | keywords)
    return refonnx.run(model, feeds, kernels=False, precision=precision)


def c_paths(op, *inputs, may_decline=False, **keywords):
    """The outputs on each CPU level, which are the same on one thread and on three."""
    model, feeds = node_model(op, *inputs, **{"opset": 23} | keywords)
    alone, shared = (refonnx.Session(model, threads=threads) for threads in (1, 3))
    results = []
    with eager_kernels():
        for level in library.LEVELS:
            library.use_level(level)
            (step,) = alone.trace(feeds)
            assert may_decline or step.implementation == "C"
            for one, other in zip(step.outputs, shared.run(feeds), strict=True):
                assert one.tobytes() == other.tobytes()
            results.append(step.outputs)
    return results


def assert_exact(op, *inputs, may_decline=False, **keywords):
    expected = numpy_path(op, *inputs, **keywords)
    for outputs in c_paths(op, *inputs, may_decline=may_decline, **keywords):
        assert_same(outputs, expected)


def assert_rounded(op, *inputs, slack=0.0, may_decline=False, **keywords):
    """Within 0.501 ULP of numpy's float64 result (4 for float64 itself), plus `slack`."""
    rounded = numpy_path(op, *inputs, **keywords)
    wide = numpy_path(op, *inputs, precision="float64", **keywords)
    for outputs in c_paths(op, *inputs, may_decline=may_decline, **keywords):
        for got, want, truth in zip(outputs, rounded, wide, strict=True):
            assert_near(got, want, truth, slack)


def assert_near(got, rounded, truth, slack=0.0):
    assert (got.dtype, got.shape) == (rounded.dtype, rounded.shape)
    with np.errstate(all="ignore"):
        allowed = (4 if got.dtype == FLOAT64 else 0.501) * ulp(truth, got.dtype) + slack
        got, rounded = got.astype(FLOAT64), rounded.astype(FLOAT64)
        same = (got == rounded) | (np.isnan(got) & np.isnan(rounded))
        wrong = ~(same | (np.abs(got - truth) <= allowed))
        wrong |= (
            (got == 0) & (rounded == 0) & (np.signbit(got) != np.signbit(rounded)) & (slack == 0)
        )
    assert not wrong.any(), f"{got[wrong][:5].tolist()} for {truth[wrong][:5].tolist()}"


def assert_sums(op, *inputs, may_decline=False, **keywords):
    """The same bits on every level, and within the promise of numpy's float64 sums."""
    first, *others = c_paths(op, *inputs, may_decline=may_decline, **keywords)
    for outputs in others:
        assert_same(outputs, first)
    (rounded,) = numpy_path(op, *inputs, **keywords)
    (wide,) = numpy_path(op, *inputs, precision="float64", **keywords)
    sizes = [np.abs(np.nan_to_num(x.astype(np.float64), posinf=0, neginf=0)) for x in inputs]
    (magnitude,) = numpy_path(op, *sizes, **keywords)
    assert_near(first[0], rounded, wide, slack=2.0**-43 * magnitude + 2.0**-1000)
