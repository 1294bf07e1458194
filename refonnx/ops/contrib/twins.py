"""Standard operators under another name, or with their operands in another form."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from refonnx.ops.contrib.schemas import ANY_TYPE, BYTES, NUMBERS, REALS, contrib
from refonnx.ops.core.checks import integers, normalize_axis, require, require_shape, scalar
from refonnx.ops.core.context import check_deadline, reserve
from refonnx.ops.core.define import accumulating, exact
from refonnx.ops.core.facts import ALL, BLENDS, FUSED, MOVES, SELECTS, VIEWS
from refonnx.ops.core.parts import part
from refonnx.ops.numerics.windows import AutoPad, Ints
from refonnx.ops.standard.indexing import gather_nd, trilu
from refonnx.ops.standard.linalg import matrix_product
from refonnx.ops.standard.slicing import OldPadMode, pad
from refonnx.values.dtypes import INT32, INT64, Array


# onnxruntime puts the copies between devices into the default domain.
@contrib(exact, "MemcpyFromHost(X: T) -> Y: T", VIEWS, domain="", T=ANY_TYPE)
@contrib(exact, "MemcpyToHost(X: T) -> Y: T", VIEWS, domain="", T=ANY_TYPE)
@contrib(exact, "SampleOp(X: T) -> Y: T", VIEWS, T=f"{REALS} int32 int64 uint32 uint64")
def echo(x: Array) -> Array:
    return x


@contrib(exact, "ExpandDims(X: T, axis: int32) -> Y: T", VIEWS, T=ANY_TYPE)
def expand_dims(x: Array, axis: Array) -> Array:
    return np.expand_dims(x, normalize_axis(int(scalar(axis, "axis")), x.ndim + 1))


@contrib(exact, "Trilu(X: T, k?: int64) -> Y: T", MOVES, T=f"{NUMBERS} bool")
def contrib_trilu(x: Array, k: Array | None = None, *, upper: int = 1) -> Array:
    return trilu(x, k, upper=upper)


@contrib(exact, "GatherND(data: T, indices: I) -> output: T", SELECTS, T=ANY_TYPE, I="int32 int64")
def contrib_gather_nd(data: Array, indices: Array) -> Array:
    return gather_nd(data, indices.astype(INT64))


@contrib(exact, "Pad(data: T, pads: int64, value?: T) -> output: T", MOVES(copies=(0, 2)), T=REALS)
def contrib_pad(
    x: Array, pads: Array, value: Array | None = None, *, mode: OldPadMode = "constant"
) -> Array:
    return pad(x, pads[0] if pads.ndim == 2 and len(pads) == 1 else pads, value, mode=mode)


@contrib(exact, "UnfoldTensor(input: T) -> output: T", MOVES, T=ANY_TYPE)
def unfold_tensor(x: Array, *, size: int, dim: int = -1, step: int = 1) -> Array:
    axis = normalize_axis(dim, x.ndim)
    require(step > 0 and 0 < size <= x.shape[axis], "step and size must be positive, and size fit")
    count = (x.shape[axis] - size) // step + 1
    reserve((*x.shape[:axis], count, *x.shape[axis + 1 :], size), x.dtype)
    reserve((x.shape[axis],), INT64)
    windows = sliding_window_view(np.arange(x.shape[axis]), size)[::step]
    return np.moveaxis(x.take(windows, axis), axis + 1, -1)


@contrib(
    accumulating,
    "Range(start: T, limit: T, delta?: T) -> Y: T",
    FUSED(steers=ALL),
    T="float double int16 int32 int64",
)
def contrib_range(start: Array, limit: Array, delta: Array | None = None) -> Array:
    return part("Range", start, limit, np.ones((), start.dtype) if delta is None else delta)


@contrib(
    exact,
    "Unique(x: T) -> y: T, idx: int64, counts: int64",
    FUSED(sized_by_data=True),
    T="float16 float double int32 int64 string",
)
def contrib_unique(x: Array) -> tuple[Array, Array, Array]:
    require_shape(x, (None,), "x")
    y, _, inverse, counts = part("Unique", x, sorted=0)
    return y, inverse, counts


@contrib(accumulating, "GridSample(X: T, Grid: T) -> Y: T", FUSED, T="float16 float double")
def contrib_grid_sample(
    x: Array,
    grid: Array,
    *,
    align_corners: int = 0,
    mode: Literal["bilinear", "nearest", "bicubic"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Array:
    require_shape(x, (None,) * 4, "X")
    given = {"align_corners": align_corners, "padding_mode": padding_mode}
    return part("GridSample", x, grid, mode=mode.removeprefix("bi"), **given)


@contrib(
    accumulating,
    "CropAndResize(X: T, rois: T, batch_indices: int32, crop_size: int32) -> Y: T",
    FUSED(steers=(2, 3)),
    T="float16 float double",
)
def crop_and_resize(
    x: Array,
    rois: Array,
    batch_indices: Array,
    crop_size: Array,
    *,
    extrapolation_value: float = 0.0,
    mode: Literal["bilinear", "nearest"] = "bilinear",
) -> Array:
    require_shape(x, (None,) * 4, "X")
    require_shape(rois, (None, 4), "rois")
    require_shape(batch_indices, rois.shape[:1], "batch_indices")
    require(((batch_indices >= 0) & (batch_indices < len(x))).all(), "a batch index is outside X")
    sizes = integers(crop_size, "crop_size")
    require(len(sizes) == 2 and min(sizes) > 0, "crop_size must hold two positive sizes")
    reserve(shape := (len(rois), x.shape[1], *sizes))
    y = np.empty(shape)
    for box, (index, roi) in enumerate(zip(batch_indices, rois, strict=True)):
        check_deadline()
        y[box] = part(
            "Resize",
            x[index],
            roi,
            None,
            np.array(sizes),
            axes=(1, 2),
            coordinate_transformation_mode="tf_crop_and_resize",
            extrapolation_value=extrapolation_value,
            mode=mode.removeprefix("bi"),
            nearest_mode="round_prefer_ceil",
        )
    return y


@contrib(
    accumulating,
    "ConvTransposeWithDynamicPads(X: T, W: T, Pads?: int64, B?: T) -> Y: T",
    FUSED(steers=(2,)),
    T="float16 float double",
)
def conv_transpose_with_dynamic_pads(
    x: Array,
    w: Array,
    pads: Array | None = None,
    b: Array | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    strides: Ints = None,
) -> Array:
    given: dict[str, Any] = {"auto_pad": auto_pad, "dilations": dilations, "group": group}
    given |= {"kernel_shape": kernel_shape, "output_padding": output_padding, "strides": strides}
    amounts = None if pads is None else tuple(integers(pads, "Pads"))
    return part("ConvTranspose", x, w, b, pads=amounts, **given)


def _channels_first(x: Array) -> Array:
    require(x.ndim >= 3, "the input needs a batch axis, a spatial axis and a channel axis")
    return np.moveaxis(x, -1, 1)


@contrib(
    accumulating,
    """QLinearConv(
        x: T1, x_scale: float, x_zero_point: T1, w: T2, w_scale: float, w_zero_point: T2,
        y_scale: float, y_zero_point: T3, B?: int32
    ) -> y: T3""",
    FUSED,
    T1=BYTES,
    T2=BYTES,
    T3=BYTES,
)
def contrib_q_linear_conv(
    x: Array,
    *operands: Array,
    auto_pad: AutoPad = "NOTSET",
    channels_last: int = 0,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    given: dict[str, Any] = {"auto_pad": auto_pad, "dilations": dilations, "group": group}
    given |= {"kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    y = part("QLinearConv", _channels_first(x) if channels_last else x, *operands, **given)
    return np.moveaxis(y, 1, -1) if channels_last else y


@contrib(exact, "NhwcMaxPool(x: T) -> y: T", FUSED, T=BYTES)
def nhwc_max_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    given: dict[str, Any] = {"auto_pad": auto_pad, "dilations": dilations, "ceil_mode": ceil_mode}
    given |= {"kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    y = part("MaxPool", _channels_first(x), output_count=1, **given)
    return np.moveaxis(y[0] if isinstance(y, tuple) else y, 1, -1)


@contrib(
    exact,
    "MatMulInteger16(A: TA, B: TB) -> Y: TY",
    BLENDS,
    TA="int16 uint16",
    TB="int16 uint16",
    TY="int32 uint32",
)
def mat_mul_integer_16(a: Array, b: Array) -> Array:
    dtype = np.uint32 if a.dtype.kind == b.dtype.kind == "u" else INT32
    return matrix_product(a.astype(INT64), b.astype(INT64)).astype(dtype)
