"""Fourier transforms, windows and mel filters. A last axis of 2 holds a complex number."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from refonnx.ops.core.checks import normalize_axis, require, scalar
from refonnx.ops.core.context import reserve, tolerate
from refonnx.ops.core.define import accumulating, elementary
from refonnx.ops.core.facts import ALL, BLENDS, COMPUTES
from refonnx.ops.numerics.accumulate import without_overflow
from refonnx.values.dtypes import Array, DType


def _positive(x: Array, name: str) -> int:
    value = int(scalar(x, name))
    require(value > 0, f"{name} must be positive, but is {value}")
    return value


def _transform(x: Array, length: int, axis: int, inverse: int, onesided: int) -> Array:
    """The DFT of `x`, cut or padded to `length` along `axis`."""
    parts = x.shape[-1]
    require(parts in (1, 2), f"the last axis must be 1 (real) or 2 (complex), but is {parts}")
    if onesided:
        needed = "complex" if inverse else "real"
        require(parts == (2 if inverse else 1), f"this one-sided transform needs {needed} input")
    shape = [*x.shape[:-1], 1 if onesided and inverse else 2]
    shape[axis] = length // 2 + 1 if onesided and not inverse else length
    reserve(shape)
    if not x.size:
        return np.zeros(shape)
    return without_overflow(lambda x: _fft(x, length, axis, inverse, onesided), x)


def _fft(x: Array, length: int, axis: int, inverse: int, onesided: int) -> Array:
    signal = (x if x.shape[-1] == 1 else np.ascontiguousarray(x).view(np.complex128))[..., 0]
    if onesided and inverse:
        return np.fft.irfft(signal, length, axis)[..., None]
    y = (np.fft.rfft if onesided else np.fft.ifft if inverse else np.fft.fft)(signal, length, axis)
    return np.stack([y.real, y.imag], -1)


@accumulating("DFT", BLENDS(steers=(1, 2)))
def dft(
    x: Array,
    dft_length: Array | None = None,
    axis_input: Array | None = None,
    *,
    inverse: int,
    onesided: int,
    axis: int = -2,
) -> Array:
    axis = normalize_axis(axis if axis_input is None else int(scalar(axis_input, "axis")), x.ndim)
    require(axis < x.ndim - 1, "the last axis holds real and imaginary parts, not a signal")
    if dft_length is None:
        dft_length = np.array(2 * (x.shape[axis] - 1) if onesided and inverse else x.shape[axis])
    return _transform(x, _positive(dft_length, "dft_length"), axis, inverse, onesided)


@accumulating("STFT", COMPUTES(steers=(1, 3)))
def stft(
    signal: Array,
    frame_step: Array,
    window: Array | None = None,
    frame_length: Array | None = None,
    *,
    onesided: int,
) -> Array:
    if signal.ndim == 2:
        tolerate("STFT's signal has rank 2, not 3; it is read as real")
        signal = signal[..., None]
    require(signal.ndim == 3, f"the signal must have rank 3, but has rank {signal.ndim}")
    if frame_length is None:
        frame_length = np.array(signal.shape[1] if window is None else window.size)
    length, step = _positive(frame_length, "frame_length"), _positive(frame_step, "frame_step")
    require(window is None or window.shape == (length,), f"window must have shape [{length}]")
    count = (signal.shape[1] - length) // step + 1
    require(count >= 0, f"a frame of {length} does not fit in a signal of {signal.shape[1]}")
    shape = (len(signal), count, length, signal.shape[2])
    reserve(shape)
    frames = sliding_window_view(signal, length, 1)[:, ::step].mT if count else np.zeros(shape)
    return _transform(
        frames if window is None else frames * window[:, None], length, 2, 0, onesided
    )


@elementary("HannWindow", COMPUTES(steers=ALL), typed_by="output_datatype")
def hann_window(size: Array, *, periodic: int, output_datatype: DType | None = None) -> Array:
    """(1 - cos 2t) / 2 as sin² t. The other windows build on it, as it has no cancellation."""
    length = int(scalar(size, "size"))
    require(length >= 0, f"size must not be negative, but is {length}")
    reserve((length,))
    n, period = np.arange(length), length if periodic else length - 1
    return np.asarray(np.square(np.sin(np.pi * (np.minimum(n, period - n) / period))))


@elementary("HammingWindow", COMPUTES(steers=ALL), typed_by="output_datatype")
def hamming_window_17(size: Array, *, periodic: int, output_datatype: DType) -> Array:
    """25/46 - 21/46 cos 2t."""
    return np.asarray((2 + 21 * hann_window(size, periodic=periodic)) / 23)


@elementary("HammingWindow", COMPUTES(steers=ALL), since=29, typed_by="output_datatype")
def hamming_window(
    size: Array, *, alpha: float, beta: float, periodic: int, output_datatype: DType
) -> Array:
    _positive(size, "size")
    return np.asarray(alpha - beta + 2 * beta * hann_window(size, periodic=periodic))


@elementary("BlackmanWindow", COMPUTES(steers=ALL), typed_by="output_datatype")
def blackman_window(size: Array, *, periodic: int, output_datatype: DType) -> Array:
    """0.42 - 0.5 cos 2t + 0.08 cos 4t."""
    hann = hann_window(size, periodic=periodic)
    return np.asarray(hann * (9 + 16 * hann) / 25)


@elementary("MelWeightMatrix", COMPUTES(steers=ALL), typed_by="output_datatype")
def mel_weight_matrix(
    num_mel_bins: Array,
    dft_length: Array,
    sample_rate: Array,
    lower_edge_hertz: Array,
    upper_edge_hertz: Array,
    *,
    output_datatype: DType,
) -> Array:
    """The text does not place the triangles. They are placed as in the official test case."""
    bands = int(scalar(num_mel_bins, "num_mel_bins"))
    require(bands >= 0, f"num_mel_bins must not be negative, but is {bands}")
    length, rate = _positive(dft_length, "dft_length"), _positive(sample_rate, "sample_rate")
    lower = float(scalar(lower_edge_hertz, "lower_edge_hertz"))
    upper = float(scalar(upper_edge_hertz, "upper_edge_hertz"))
    bins = length // 2 + 1
    require(0 <= lower <= upper, f"the edges {lower:g} and {upper:g} Hz are not a range from 0 up")
    require(
        upper <= rate / 2 or (length + 1) * upper / rate < bins,
        f"the upper edge of {upper:g} Hz is beyond the spectrum",
    )
    reserve((bins, max(bands, 1)))
    # Equal steps in mel are equal ratios of 700 + f.
    growth = np.log((700 + upper) / (700 + lower)) * np.arange(bands + 2) / (bands + 2)
    corners = np.floor((length + 1) * (lower + (700 + lower) * np.expm1(growth)) / rate)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    row = np.arange(bins)[:, None]
    slopes = np.where(row < peak, (row - left) / (peak - left), (right - row) / (right - peak))
    return np.where(row == peak, 1.0, np.maximum(slopes, 0.0))
