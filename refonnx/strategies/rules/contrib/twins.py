"""Standard operators under another name, and those that have left the standard."""

import numpy as np

from refonnx.strategies.arrays import MODERATE, NONZERO, SCALE, UNIT, Values, draw_indices
from refonnx.strategies.node_builder import NodeBuilder
from refonnx.strategies.rulebook import rule
from refonnx.strategies.rules import creation, indexing, layout, sampling, windows
from refonnx.strategies.rules.contrib import contrib_rule, no_bfloat16, numbers_only
from refonnx.strategies.rules.linalg import product
from refonnx.strategies.shapes import Dims, draw_shape, draw_size

_FACTORS = (1.0, 0.5, 2.0, -0.25)

contrib_rule("GatherND", takes=no_bfloat16, weight=0.3)(indexing.gather_nd)
contrib_rule("GridSample", weight=0.3, needs_finite=True)(sampling.grid_sample)
contrib_rule("Trilu", weight=0.3)(indexing.trilu)
rule("DynamicSlice", takes=no_bfloat16)(layout.slice_)


@rule("MemcpyFromHost MemcpyToHost", takes=numbers_only)
@rule("Affine ParametricSoftplus ScaledTanh", takes=no_bfloat16)
@contrib_rule("SampleOp", takes=no_bfloat16, weight=0.1)
def unary(n: NodeBuilder) -> None:
    n.tensor(0)
    if n.name in ("ParametricSoftplus", "ScaledTanh"):
        n.set(alpha=n.choices.pick(_FACTORS), beta=n.choices.pick(_FACTORS))


@rule("Scale ImageScaler", takes=no_bfloat16)
def scale(n: NodeBuilder) -> None:
    shape = n.tensor(0) if n.name == "Scale" else n.tensor(0, ranks=(4, 4), least=1)
    n.attribute("scale", _FACTORS)
    if n.takes("bias"):
        n.set(bias=[n.choices.pick(_FACTORS) for _ in range(shape[1])])


@rule("Crop", takes=no_bfloat16)
def crop(n: NodeBuilder) -> None:
    height, width = n.tensor(0, ranks=(4, 4), least=1)[2:]
    left, top = n.choices.integer(0, width - 1), n.choices.integer(0, height - 1)
    rows, columns = n.choices.integer(1, height - top), n.choices.integer(1, width - left)
    if n.chance(0.5):
        n.set(border=[left, top, 0, 0], scale=[rows, columns])
    else:
        n.set(border=[left, top, width - left - columns, height - top - rows])


@contrib_rule("Pad", takes=no_bfloat16, weight=0.3)
def pad(n: NodeBuilder) -> None:
    mode, shape = n.attribute("mode"), n.tensor(0, ranks=(1, 4), least=1)
    pads = [
        n.choices.integer(0, min(size - 1, 2) if mode == "reflect" else 2) for size in shape * 2
    ]
    n.exactly("pads", [pads] if n.chance(0.3) else pads)
    n.maybe("value", (1,))


@contrib_rule("ExpandDims", takes=no_bfloat16, weight=0.3)
def expand_dims(n: NodeBuilder) -> None:
    rank = len(n.tensor(0, ranks=(0, 4))) + 1
    n.exactly("axis", n.signed(n.choices.integer(0, rank - 1), rank))


@contrib_rule("UnfoldTensor", weight=0.3)
def unfold_tensor(n: NodeBuilder) -> None:
    shape = n.tensor(0, ranks=(1, 4), least=1)
    axis = n.choices.integer(0, len(shape) - 1)
    n.set(dim=n.signed(axis, len(shape)), size=n.choices.integer(1, min(shape[axis], 4)))
    n.attribute("step", (1, 2, 3))


@contrib_rule("Range", weight=0.3)
def range_(n: NodeBuilder) -> None:
    if n.chance(0.7):
        creation.range_(n)
    else:
        n.exactly("start", n.choices.integer(-3, 3))
        n.exactly("limit", n.choices.integer(-3, 9))


@contrib_rule("Unique", weight=0.3)
def unique(n: NodeBuilder) -> None:
    n.tensor(0, values=n.defined(NONZERO), ranks=(1, 1))  # Zeros may differ in sign.


@contrib_rule("CropAndResize", weight=0.3)
def crop_and_resize(n: NodeBuilder) -> None:
    batch, boxes = (
        n.tensor(0, values=MODERATE, ranks=(4, 4), least=1)[0],
        draw_size(n.choices, 1, 3),
    )
    # Short binary fractions of these sizes give coordinates that are exact in any float.
    sizes = (1, 2, 3, 4, 5, 7) if n.undefined else (1, 2, 3, 5)
    n.exactly("rois", draw_indices(n.choices, (boxes, 4), -2, 10) / 8, shapes=False)
    n.exactly("batch_indices", draw_indices(n.choices, (boxes,), 0, batch - 1), shapes=False)
    n.exactly("crop_size", [n.choices.pick(sizes) for _ in range(2)])


@contrib_rule("ConvTransposeWithDynamicPads", weight=0.3)
def conv_transpose_with_dynamic_pads(n: NodeBuilder) -> None:
    n.set(auto_pad="NOTSET" if n.chance(0.5) else None)
    shape = windows.image(n)
    kernel = [n.choices.integer(1, 3) for _ in shape[2:]]
    strides, dilations = ([n.choices.integer(1, 2) for _ in kernel] for _ in range(2))
    group, maps = n.attribute("group", (1, shape[1])), draw_size(n.choices, 1, 3)
    n.tensor("W", (shape[1], maps, *kernel), MODERATE)
    n.exactly("Pads", [n.choices.integer(0, (size - 1) // 2) for size in kernel * 2])
    n.maybe("B", (maps * group,))
    n.set(strides=strides, dilations=dilations, kernel_shape=kernel if n.chance(0.5) else None)
    if n.chance(0.3):
        n.set(output_padding=[n.choices.integer(0, stride - 1) for stride in strides])


def _channels_last(n: NodeBuilder) -> Dims:
    """Give the first input such images, and return their shape with the channels first."""
    batch, *sizes, channels = n.tensor(0, ranks=(3, 5), least=1)
    return batch, channels, *sizes


@contrib_rule("QLinearConv", weight=0.5)
def quantized_conv(n: NodeBuilder) -> None:
    shape = _channels_last(n) if n.attribute("channels_last", (0, 1, 1)) else windows.image(n)
    maps, _ = windows.filters(n, shape, "w")
    for name, sizes in (("x", ()), ("w", (maps,) if n.chance(0.3) else ()), ("y", ())):
        n.tensor(f"{name}_scale", sizes, SCALE)
        n.tensor(f"{name}_zero_point", ())
    if n.inputs[4].value.ndim:  # onnxruntime takes one zero point for all maps.
        n.exactly("w_zero_point", np.full(maps, n.inputs[5].value), shapes=False)
    n.maybe("B", (maps,), Values(-(2**20), 2**20))


@contrib_rule("NhwcMaxPool", weight=0.3)
def nhwc_max_pool(n: NodeBuilder) -> None:
    windows.pool_windows(n, _channels_last(n)[2:])


@contrib_rule("MatMulInteger16", weight=0.3)
def mat_mul_integer_16(n: NodeBuilder) -> None:
    product(n, "A", "B", Values(-1000, 1000))


@contrib_rule("Inverse", weight=0.3)
def inverse(n: NodeBuilder) -> None:
    size = draw_size(n.choices, 1, 6)
    noise = n.array(np.dtype(np.float64), (*draw_shape(n.choices, (0, 2), 1, 6), size, size), UNIT)
    dominant = noise + (size + 1) * np.eye(size)  # so it has an inverse
    n.exactly(0, dominant[..., n.choices.sample(range(size), size), :], shapes=False)


@contrib_rule("CDist", weight=0.5, needs_finite=True)
def c_dist(n: NodeBuilder) -> None:
    width = n.tensor("A", ranks=(2, 2), least=1)[1]
    n.tensor("B", lambda: (draw_size(n.choices, 1, 17), width), fits=lambda s: s[1:] == (width,))
    n.set(metric=n.choices.pick(("sqeuclidean", "euclidean")))
