"""A sample of the check on every float32, and a tensor that 32 bits cannot index."""

import numpy as np
import pytest

import refonnx
from benchmarks import exhaustive
from refonnx.native import library
from tests.native.harness import eager_kernels
from tests.support import node_model


@pytest.fixture(scope="module")
def checker(tmp_path_factory):
    return exhaustive.build_checker(tmp_path_factory.mktemp("checker"))


@pytest.mark.parametrize("name", exhaustive.NAMES)
def test_a_sample_of_all_bit_patterns(checker, name):
    with eager_kernels(), np.errstate(all="ignore"):
        for level in library.LEVELS:
            library.use_level(level)
            worst, where = exhaustive.worst_error(checker, name, step=4099)
            assert 0.49 < worst <= exhaustive.PROMISE, (level, where)


def test_the_checker_sees_each_kind_of_error(checker):
    largest = float(np.finfo(np.float32).max)
    got, truth, expected = np.array(
        [
            (1 + 2**-23, 1, 1),
            (1, 1 - 2**-25, 0.5),
            (0, 2**-151, 0.25),
            (largest, np.inf, 1),
            (np.inf, 1e300, 0),
            (np.nan, np.nan, 0),
            (0.0, -0.0, np.inf),
            (np.nan, 1, np.inf),
            (1, np.nan, np.inf),
        ]
    ).T.copy()
    np.testing.assert_array_equal(exhaustive.call(checker.distances, got, truth), expected)


def in_c(op, *inputs, **attributes):
    model, feeds = node_model(op, *inputs, **attributes)
    (step,) = refonnx.Session(model).trace(feeds)
    assert step.implementation == "C"
    return step.outputs[0]


@pytest.mark.slow
def test_more_elements_than_32_bits_can_index():
    """Needs about 4.5 GB."""
    rows, columns = (1 << 15) + 3, (1 << 16) + 1
    x = np.zeros(rows * columns, np.int8)
    places = [5, 2**31 - 1, 2**31, x.size - 1]
    x[places] = [1, 2, 3, 4]

    y = in_c("Add", x, x)
    assert y[places].tolist() == [2, 4, 6, 8]
    assert np.count_nonzero(y) == 4
    del y
    assert in_c("ArgMax", x, keepdims=0) == x.size - 1
    assert in_c("ReduceMax", x, keepdims=0) == 4

    matrix = x.reshape(rows, columns)
    for axis in (0, 1):
        peaks = in_c("ReduceMax", matrix, np.array([axis]), keepdims=0)
        np.testing.assert_array_equal(peaks, matrix.max(axis))
    y = in_c("Sub", matrix, np.ones(columns, np.int8)).ravel()
    assert y[places].tolist() == [0, 1, 2, 3]
    assert y.sum(dtype=np.int64) == 10 - x.size
