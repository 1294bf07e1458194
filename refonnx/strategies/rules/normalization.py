"""Normalisations."""

from refonnx.strategies.arrays import NOT_NEGATIVE
from refonnx.strategies.node_builder import NodeBuilder
from refonnx.strategies.rulebook import rule
from refonnx.strategies.rules.windows import image
from refonnx.strategies.shapes import divisors
from refonnx.values.dtypes import FLOAT32


@rule("BatchNormalization", weight=1.5, needs_finite=True)
def batch_normalization(n: NodeBuilder) -> None:
    training = n.version >= 14 and n.attribute("training_mode", (0, 0, 1))
    shape = n.tensor(0, ranks=(2, 5), least=1)
    per_channel = n.version != 7 or n.attribute("spatial", (1, 1, 0))
    for index in (1, 2, 3):
        n.tensor(index, shape[1:2] if per_channel else shape[1:])
    n.tensor(4, shape[1:2] if per_channel else shape[1:], NOT_NEGATIVE)
    n.set(is_test=1, consumed_inputs=[0, 0, 0, 1, 1])
    n.outputs = [True] * (3 if training else 1)
    if n.version == 9 and n.open_point(0.1):
        n.outputs, n.settled = [True] * 5, False


@rule("InstanceNormalization GroupNormalization", needs_finite=True)
def per_channel(n: NodeBuilder) -> None:
    channels = image(n)[1]
    n.attribute("num_groups", divisors(channels))
    n.tensor(1, (channels,))
    n.tensor(2, (channels,))


@rule("LayerNormalization", weight=1.5, needs_finite=True)
@rule("RMSNormalization", needs_finite=True)
def layer_normalization(n: NodeBuilder) -> None:
    shape = n.tensor(0, ranks=(1, 4), least=1)
    normalized = shape[n.axis(len(shape)) :]
    if n.name == "LayerNormalization":
        n.attribute("stash_type", (1, 1, 1, 16))
    for index in range(1, 3 if n.takes("B") and n.chance(0.6) else 2):
        if n.chance(0.2):
            n.broadcast(index, normalized)
        else:
            n.tensor(index, normalized)


@rule("LpNormalization", needs_finite=True)
def lp_normalization(n: NodeBuilder) -> None:
    n.axis(len(n.tensor(0, ranks=(1, 4))), since=1)


# Before opset 29, ONNX infers its type through a body that only works for float.
# Before opset 9 it is onnxruntime's alone, and the onnx checker rejects it.
@rule(
    "MeanVarianceNormalization",
    takes=lambda dtype, version: (dtype == FLOAT32 and version >= 9) or version >= 29,
    needs_finite=True,
)
def mean_variance_normalization(n: NodeBuilder) -> None:
    rank = len(n.tensor(0, ranks=(1, 4), least=1))
    if rank != 4 or n.version == 13 or n.chance(0.5):  # That body cannot read the default either.
        axes = n.choices.sample(range(rank), n.choices.integer(1, rank))
        n.set(axes=[n.signed(axis, rank, since=13) for axis in axes])


@rule("LRN", needs_finite=True)
def local_response_normalization(n: NodeBuilder) -> None:
    image(n)
