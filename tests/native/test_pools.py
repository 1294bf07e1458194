"""The pools in C."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import refonnx
from tests.native.harness import (
    BYTES,
    FLOATS,
    NARROW,
    SOME_SPECIAL,
    assert_exact,
    assert_sums,
    seeded,
    tensors,
    windows,
)
from tests.support import assert_same, node_model, run_node

IMAGES = st.sampled_from([(70,), (3300,), (14, 23), (75, 61), (5, 700)])


@seeded
@given(st.data(), NARROW | BYTES, IMAGES, st.integers(0, 1))
def test_max_pool(data, dtype, sizes, ceil_mode):
    kernel, slides = data.draw(windows(sizes))
    x = data.draw(tensors((2, 3, *sizes), dtype))
    assert_exact("MaxPool", x, kernel_shape=kernel, ceil_mode=ceil_mode, **slides)


@seeded
@given(st.data(), NARROW, IMAGES, st.integers(0, 1), st.integers(0, 1))
def test_average_pool(data, dtype, sizes, ceil_mode, count_include_pad):
    kernel, slides = data.draw(windows(sizes))
    x = data.draw(tensors((2, 3, *sizes), dtype, SOME_SPECIAL))
    slides |= {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    assert_sums("AveragePool", x, kernel_shape=kernel, **slides)


@pytest.mark.parametrize("zero", [0.0, -0.0])
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_a_pool_of_zeros_keeps_their_sign(op, zero):
    assert_exact(op, np.full((1, 2, 9, 9), zero, np.float32), kernel_shape=[2, 3], pads=[1] * 4)


@pytest.mark.parametrize("kernels", [False, True])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_larger_zero_is_the_positive_one_wherever_it_lies(dtype, kernels):
    x = np.where(np.eye(50, 49), 0.0, -0.0).astype(dtype).reshape(1, 50, 7, 7)
    expected = np.array([0.0] * 49 + [-0.0], dtype).reshape(1, 50, 1, 1)
    run = partial(run_node, opset=22, options={"kernels": kernels})
    assert_same(run("GlobalMaxPool", x), expected)
    assert_same(run("MaxPool", x, kernel_shape=[7, 7], outputs=2)[0], expected)
    wide = run("MaxPool", x, kernel_shape=[9, 9], pads=[2] * 4)
    assert_same(wide, np.broadcast_to(expected, (1, 50, 3, 3)))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_an_average_of_a_whole_plane(dtype):
    x = np.random.default_rng(0).normal(size=(2, 5, 7, 7)).astype(dtype)
    assert_sums("GlobalAveragePool", x)
    for more in ({}, {"pads": [0, 0, 1, 1], "strides": [2, 2], "count_include_pad": 1}):
        assert_sums("AveragePool", x, kernel_shape=[7, 7], may_decline=True, **more)


def test_an_average_of_large_tiles():
    x = np.random.default_rng(0).normal(size=(2, 3, 6, 27)).astype(np.float32)
    assert_sums("AveragePool", x, kernel_shape=[2, 9], strides=[2, 9])


@pytest.mark.parametrize("name", ["strides", "dilations", "pads"])
def test_huge_attributes_reach_no_memory(name):
    huge = {"strides": [2**40, 1], "dilations": [2**62, 1], "pads": [0, 0, 0, 0]} | {
        "kernel_shape": [1, 3]
    }
    chosen = {key: huge[key] for key in (name, "kernel_shape")}
    if name == "pads":
        chosen |= {"pads": [9000, 0, 9000, 0], "strides": [3000, 1]}
    assert_exact("MaxPool", np.ones((1, 1, 2, 90), np.float32), may_decline=True, **chosen)


def test_a_long_pool_keeps_to_the_time_limit():
    x = np.zeros((1, 64, 1 << 16), np.float32)
    model, feeds = node_model("AveragePool", x, kernel_shape=[4096])
    with pytest.raises(refonnx.LimitError, match="time limit"):
        refonnx.run(model, feeds, limits=refonnx.Limits(seconds=0.02), threads=1)
