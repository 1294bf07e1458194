"""Fourier transforms, windows and mel filters."""

import mpmath
import numpy as np
import pytest

from refonnx import RefOnnxError
from tests.support import assert_agrees_with_onnxruntime, assert_same, run_node


def draw(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(
    ("parts", "inverse", "onesided"), [(1, 0, 0), (2, 0, 0), (1, 1, 0), (2, 1, 0), (1, 0, 1)]
)
@pytest.mark.parametrize("length", [3, 5, 8])
def test_dft_against_its_definition(parts, inverse, onesided, length):
    x = draw(5, 2, parts).astype(np.float64)
    signal = (x @ np.array([1, 1j])[:parts])[:length]
    turns = np.outer(range(length // 2 + 1 if onesided else length), range(len(signal))) / length
    y = np.exp((2j if inverse else -2j) * np.pi * turns) @ signal / (length if inverse else 1)
    expected, flags = np.stack([y.real, y.imag], -1), {"inverse": inverse, "onesided": onesided}
    assert_same(run_node("DFT", x, length, -3, **flags), expected, atol=1e-13)
    assert_same(run_node("DFT", x, length, axis=0, opset=17, **flags), expected, atol=1e-13)


@pytest.mark.parametrize("length", [6, 7])
def test_one_sided_transforms_are_inverses(length):
    x = draw(2, length, 1)
    spectrum = run_node("DFT", x, onesided=1)
    assert_same(run_node("DFT", spectrum, length, onesided=1, inverse=1), x, atol=1e-6)


@pytest.mark.parametrize("onesided", [0, 1])
def test_stft_agrees_with_onnxruntime(onesided):
    for rest in ([draw(4)], [None, 5], [draw(8), 8]):
        assert_agrees_with_onnxruntime(
            "STFT", draw(2, 16, 1), 3, *rest, onesided=onesided, atol=1e-4
        )


def test_stft_tolerates_a_signal_of_rank_2():
    x = draw(2, 8)
    with pytest.warns(Warning, match="rank 2"):
        assert_same(run_node("STFT", x, 2, None, 4), run_node("STFT", x[..., None], 2, None, 4))
    with pytest.raises(RefOnnxError, match="rank 2"):
        run_node("STFT", x, 2, None, 4, options={"strict": True})


@pytest.mark.parametrize("periodic", [0, 1])
@pytest.mark.parametrize(
    ("name", "terms"),
    [
        ("Hann", ["1/2", "-1/2"]),
        ("Hamming", ["25/46", "-21/46"]),
        ("Blackman", [".42", "-.5", ".08"]),
    ],
)
def test_windows_against_mpmath(name, terms, periodic):
    size = 200
    with mpmath.workdps(50):
        turns = [mpmath.mpf(2 * n) / (size - 1 + periodic) for n in range(size)]
        exact = [
            sum(mpmath.mpf(a) * mpmath.cospi(k * t) for k, a in enumerate(terms)) for t in turns
        ]
    y = run_node(f"{name}Window", size, periodic=periodic, output_datatype=11)
    assert_same(y, np.array(exact, np.float64), rtol=1e-15, atol=1e-40)
    assert run_node(f"{name}Window", 4, output_datatype=6).tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize(("bands", "length"), [(8, 16), (40, 512), (80, 400), (5, 33)])
def test_mel_weight_matrix_agrees_with_onnxruntime(bands, length):
    for edges in np.float32([[0, 7900], [125, 3800]]):
        assert_agrees_with_onnxruntime("MelWeightMatrix", bands, length, 16000, *edges)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("DFT", [draw(1, 4, 3)], {}, "last axis must be"),
        ("DFT", [draw(1, 4, 1), 0], {}, "must be positive"),
        ("DFT", [draw(1, 4, 1), 2**50], {}, "memory limit"),
        ("DFT", [draw(1, 4, 1), None, -1], {}, "not a signal"),
        ("DFT", [draw(1, 4, 2)], {"onesided": 1}, "needs real input"),
        ("STFT", [draw(1, 8, 1), 0], {}, "must be positive"),
        ("STFT", [draw(1, 8, 1), 1, draw(3), 4], {}, "window must have shape"),
        ("HannWindow", [-1], {}, "must not be negative"),
    ],
)
def test_refusals(op, inputs, attributes, cause):
    with pytest.raises(RefOnnxError, match=cause):
        run_node(op, *inputs, **attributes)
