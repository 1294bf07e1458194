"""Fourier transforms, windows and mel filters."""

from refonnx.strategies.arrays import FINITE
from refonnx.strategies.node_builder import NodeBuilder
from refonnx.strategies.rulebook import OUTPUT, rule
from refonnx.strategies.shapes import Dims, draw_shape, draw_size
from refonnx.values.dtypes import FLOAT32, is_float


def _signal(n: NodeBuilder, highest_rank: int) -> Dims:
    """A last axis of 1 makes it real, and one of 2 complex."""
    return n.tensor(
        0,
        lambda: (*draw_shape(n.choices, (2, highest_rank - 1), 1, 128), n.choices.pick((1, 2))),
        n.defined(FINITE),
        fits=lambda shape: 3 <= len(shape) <= highest_rank and all(shape) and shape[-1] <= 2,
    )


@rule("DFT", weight=0.7)
def dft(n: NodeBuilder) -> None:
    shape = _signal(n, 4)
    rank, real = len(shape), shape[-1] == 1
    axis = n.choices.integer(1, rank - 2)
    if axis != (1 if n.version < 20 else rank - 2) or n.chance(0.5):
        n.put("axis", n.signed(axis, rank))
    inverse = n.attribute("inverse")
    onesided = n.attribute("onesided", (0, 1) if real != bool(inverse) else (0,))
    if n.chance(0.4) or (inverse and onesided and shape[axis] == 1):
        n.exactly("dft_length", draw_size(n.choices, 1, 17))


@rule("STFT", weight=0.6)
def stft(n: NodeBuilder) -> None:
    _, length, parts = _signal(n, 3)
    frame = draw_size(n.choices, 1, length)
    n.attribute("onesided", (1, 0) if parts == 1 else (0,))
    n.exactly("frame_step", draw_size(n.choices, 1, 5))
    if not n.maybe("window", (frame,), FINITE) or n.chance(0.5):
        n.exactly("frame_length", frame)


def _typed(n: NodeBuilder) -> None:
    n.settled = is_float(n.dtype)
    if n.dtype != FLOAT32 or n.chance(0.5):
        n.set(output_datatype=n.dtype)


@rule(
    "BlackmanWindow HammingWindow HannWindow", typed_by=OUTPUT, weight=0.4, open_for_integers=True
)
def window(n: NodeBuilder) -> None:
    _typed(n)
    if is_float(n.dtype):
        n.attribute("alpha", (0.54, 0.5))
        n.attribute("beta", (0.46, 0.5))
    else:
        n.set(alpha=None, beta=None)
    n.exactly(0, draw_size(n.choices, 1 if n.undefined else 2))


@rule("MelWeightMatrix", typed_by=OUTPUT, weight=0.3, open_for_integers=True)
def mel_weight_matrix(n: NodeBuilder) -> None:
    _typed(n)
    rate = n.choices.pick((8000, 16000))
    n.exactly("num_mel_bins", draw_size(n.choices, 1, 9))
    n.exactly("dft_length", n.choices.pick((16, 8, 32, 64)))
    n.exactly("sample_rate", rate, shapes=False)
    n.exactly("lower_edge_hertz", n.choices.pick((0, 20, 125)), shapes=False)
    n.exactly("upper_edge_hertz", n.choices.pick((rate // 2, 3008)), shapes=False)
