"""Loading, declining, threads and the pool of buffers."""

import ctypes
import os
import platform
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import refonnx
from refonnx.native import buffers, cpu_level, library, programs, recipes, reductions
from refonnx.ops.core.context import Run
from refonnx.runtime.execute import active
from refonnx.values.dtypes import FLOAT32
from tests.native.harness import FLOATS, eager_kernels, random_values
from tests.support import assert_same, node_model, parse, run_node

X = np.random.default_rng(0).normal(size=(300, 500)).astype(FLOAT32)


def implementation(op, *inputs, **keywords):
    model, feeds = node_model(op, *inputs, **keywords)
    (step,) = refonnx.Session(model).trace(feeds)
    return step.implementation


def python(code, **environment):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", code]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=120
    )


def test_the_kernels_loaded():
    assert cpu_level() in ("baseline", "avx2", "avx512")
    assert implementation("Add", X, X) == implementation("Exp", X) == "C"


def test_tiny_and_empty_operands_are_left_to_numpy():
    for x in (X[0, :5], X[:0]):
        assert implementation("Add", x, x) == implementation("Softmax", x) == "numpy"
    assert implementation("Add", X, np.zeros((0, 1, 1), FLOAT32)) == "numpy"


def test_the_environment_forces_a_level():
    code = "import refonnx.native; print(refonnx.native.cpu_level())"
    assert python(code, REFONNX_CPU_LEVEL="baseline").stdout == "baseline\n"
    assert "REFONNX_CPU_LEVEL: CPU level 'mmx'" in python(code, REFONNX_CPU_LEVEL="mmx").stderr


def test_numpy_runs_alone_without_the_extension():
    result = python("""
import sys
sys.modules["refonnx.native._kernels"] = None
import numpy as np, refonnx.native
from tests.support import run_node
print(refonnx.native.cpu_level(), run_node("Exp", np.zeros(5000)).sum())
""")
    assert result.stdout == "None 5000.0\n", result.stderr


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("Add", [X, X.T], {}, "cannot be broadcast"),
        ("Where", [X > 0, X, X[:7]], {}, "cannot be broadcast"),
        ("Clip", [X, X[0]], {}, "must be a scalar"),
        ("Trilu", [X, np.array([1, 2])], {}, "must be a scalar"),
        ("Trilu", [X.ravel()], {}, "rank"),
        ("ReduceSum", [X, np.array([2])], {}, "out of range"),
        ("ArgMax", [X], {"axis": -3}, "out of range"),
        ("Softmax", [X], {"axis": 2}, "out of range"),
        ("LayerNormalization", [X, X[0, :7]], {}, "cannot broadcast"),
        ("LayerNormalization", [X, X[0], X[None, :1]], {}, "cannot broadcast"),
    ],
)
def test_invalid_operands_get_the_error_of_the_numpy_path(op, inputs, attributes, cause):
    with pytest.raises(refonnx.RefOnnxError, match=cause):
        run_node(op, *inputs, **attributes)


def test_a_broadcast_respects_the_memory_limit():
    limits = refonnx.Limits(memory=2**24)
    with pytest.raises(refonnx.LimitError):
        run_node("Add", X.reshape(-1, 1), X.ravel(), options={"limits": limits})


def test_positions_over_the_memory_limit_are_not_made():
    with active(Run(memory=5 << 20)), pytest.raises(library.DeclinedError):
        reductions.fold("arg_max", np.ones((1, 1 << 20), np.int8), (0,))


def test_the_mask_of_trilu_keeps_to_the_memory_limit():
    x, limit = np.ones((1, 1 << 20), np.int8), 5 << 20
    model, feeds = node_model("Trilu", x)
    session = refonnx.Session(model, limits=refonnx.Limits(memory=limit))
    tracemalloc.start()
    try:
        assert session.run(feeds)[0].all()
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="spells a rounding mode as x86 does")
def test_the_rounding_mode_of_the_caller_changes_nothing():
    libm, upward, y, expected = ctypes.CDLL(None), 0x800, X[::-1], X + X[::-1]
    model, feeds = node_model("Add", X, y)
    sessions = [refonnx.Session(model, threads=threads) for threads in (1, 3)]
    assert libm.fesetround(upward) == 0
    try:
        results = [session.run(feeds)[0] for session in sessions]
        assert libm.fegetround() == upward
    finally:
        libm.fesetround(0)
    assert_same(results, [expected, expected])


def test_a_scale_that_differs_between_rows_is_left_to_numpy():
    assert implementation("LayerNormalization", X, X) == "numpy"


def test_operands_that_c_cannot_read_are_declined():
    unaligned = np.zeros(4001, np.uint8)[1:].view(FLOAT32)
    many_axes = np.zeros((3,) * 9, FLOAT32)[(slice(2),) * 9]
    for x in (unaligned, X.astype(X.dtype.newbyteorder()), X.astype(object), many_axes):
        assert programs.run(recipes.add, x, x) is NotImplemented
    assert programs.run(recipes.add, X, X.astype(np.float64)) is NotImplemented


def test_old_broadcasting_keeps_its_meaning():
    square = X[:, :300]
    y = run_node("Add", square, square[0], opset=6, broadcast=1, axis=0)
    assert_same(y, square + square[0][:, None])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_chain_of_recipes_rounds_after_every_node(dtype):
    def chain(a, b):
        shared = y = recipes.add(a, b)
        for _ in range(20):
            y = recipes.subtract(recipes.divide(recipes.multiply(y, b), a), shared)
        return y

    rng = np.random.default_rng(0)
    a, b = (random_values(rng, shape, dtype, "plain") for shape in [(9, 333), (333,)])
    with np.errstate(all="ignore"):
        shared = y = a + b
        for _ in range(20):
            y = y * b / a - shared
    assert_same(programs.run(chain, a, b), y)


def test_several_threads_call_at_once():
    model, feeds = node_model("Softmax", X)
    (expected,) = refonnx.run(model, feeds, threads=1)
    session = refonnx.Session(model, threads=3)
    with eager_kernels(), ThreadPoolExecutor(4) as pool:
        same = pool.map(lambda _: np.array_equal(session.run(feeds)[0], expected), range(100))
        assert all(same)


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads as Linux does")
def test_threads_keep_to_their_limit_and_start_again_after_a_fork():
    result = python("""
import os, numpy as np
from tests.support import run_node

def threads_started(threads):
    before = len(os.listdir("/proc/self/task"))
    assert (run_node("Exp", np.zeros(1 << 19), options={"threads": threads}) == 1).all()
    return len(os.listdir("/proc/self/task")) - before

print(threads_started(1), threads_started(3), threads_started(3), flush=True)
if not os.fork():
    print(threads_started(2), flush=True)
    os._exit(0)
os.wait()
""")
    assert result.stdout.split() == ["0", "2", "0", "1"], result.stderr


def test_a_buffer_is_used_again_only_when_nothing_refers_to_it():
    session = refonnx.Session(node_model("Add", X, X)[0])
    holders = [lambda y: y, lambda y: y[5:].T[::2], memoryview, lambda y: y.view(np.int32)]
    for hold in holders:
        (y,) = session.run({"x0": X, "x1": X})
        place, held = y.ctypes.data, hold(y)
        before = np.array(held)
        del y
        (other,) = session.run({"x0": X, "x1": -X})
        assert other.ctypes.data != place
        np.testing.assert_array_equal(held, before)
        del held
        assert session.run({"x0": X, "x1": X})[0].ctypes.data == place


def test_outputs_from_one_buffer_share_no_memory():
    model = parse("""g (float[300, 500] x) => (float[300, 500] y, float[300, 500] z) {
        y = Relu(x)
        z = Flatten(y)
    }""")
    y, z = refonnx.run(model, {"x": X})
    assert not np.shares_memory(y, z)
    assert y.flags.writeable


def test_the_pool_is_bounded():
    for size in (buffers.SMALLEST, buffers.MOST_BYTES // 3, buffers.MOST_BYTES + 1):
        held = [buffers.allocate((size,), np.dtype(np.uint8), size) for _ in range(20)]
        del held
        assert 0 < len(buffers._idle) <= buffers.MOST_BUFFERS
        assert sum(buffer.size for buffer in buffers._idle) <= buffers.MOST_BYTES


def test_only_a_level_that_the_cpu_runs_can_be_chosen():
    with pytest.raises(ValueError, match="baseline"):
        library.use_level("avx1024")
