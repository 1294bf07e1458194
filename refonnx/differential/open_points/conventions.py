"""Open points with a settled answer. Each docstring is the rule."""

from typing import Any

import ml_dtypes
import numpy as np

from refonnx.differential.executed import (
    ExecutedNode,
    as_float64,
    is_float_tensor,
    is_integer_tensor,
)
from refonnx.differential.open_points import probes
from refonnx.differential.open_points.probes import nans
from refonnx.differential.open_points.table import ELEMENTWISE, open_point


@open_point("clip-nan", "convention", "Clip")
def _clip_nan(node: ExecutedNode) -> Any:
    """Clip keeps a NaN input as NaN, and a NaN bound sets no limit."""
    bounds = [node.attribute("min", 0.0), node.attribute("max", 0.0), node.wide(1), node.wide(2)]
    return nans(node.x) | any(np.isnan(bound).any() for bound in bounds)


@open_point("nan-propagates", "convention", ELEMENTWISE)
def _nan_propagates(node: ExecutedNode) -> Any:
    """Relu, Max, Min, Sign and every other elementwise function of NaN is NaN."""
    has_own_rule = node.operator in ("Clip", "Where", "Cast", "CastLike")
    return not has_own_rule and any(nans(x).any() for x in node.inputs) and nans(node.y)


@open_point("large-exponential", "convention", "Softplus ReduceLogSumExp")
def _large_exponential(node: ExecutedNode) -> Any:
    """Softplus of a large x is finite, although exp(x) overflows in its function body. So is
    ReduceLogSumExp, whose body avoids the overflow only from opset 28."""
    x = as_float64(node.x)
    is_softplus = node.operator == "Softplus"
    largest = ml_dtypes.finfo(node.x.dtype if is_softplus else np.float64).max  # as the bodies do
    overflows = np.isfinite(x) & (x > np.log(float(largest)))
    return overflows if is_softplus else node.version < 28 and bool(overflows.any())


@open_point("cast-truncates", "convention", "Cast CastLike", reach=lambda node: 1)
def _cast_truncates(node: ExecutedNode) -> Any:
    """A fraction cast to an integer is truncated toward zero."""
    return is_float_tensor(node.x) and is_integer_tensor(node.y) and as_float64(node.x) % 1 != 0


@open_point("integer-wraps", "convention", "Add Sub Mul Neg Abs PRelu")
def _integer_wraps(node: ExecutedNode) -> Any:
    """Integer Add, Sub, Mul, Neg, Abs and PRelu wrap around."""
    return probes.overflows(node)


@open_point(
    "integer-truncates",
    "convention",
    "ReduceMean Pow Resize Upsample GridSample",
    reach=lambda node: 1,
)
def _integer_truncates(node: ExecutedNode) -> Any:
    """An inexact integer mean, power or interpolation is truncated toward zero."""
    if node.operator in ("ReduceMean", "Pow"):
        exact = probes.unrounded_result(node)
        return exact is not None and exact % 1 != 0
    return is_integer_tensor(node.y) and node.attribute("mode") != "nearest"


@open_point("gemm-ignores-c", "convention", "Gemm")
def _gemm_ignores_c(node: ExecutedNode) -> Any:
    """With beta = 0, Gemm ignores a NaN or an infinity in C."""
    return node.attribute("beta") == 0 and ~np.isfinite(node.wide(2))


@open_point("quantize-saturates", "convention", "QuantizeLinear")
def _quantize_saturates(node: ExecutedNode) -> Any:
    """A finite quotient of any size saturates, also beyond the range of int32."""
    return np.abs(node.wide(0)) >= 2.0**31 * np.abs(node.wide(1)).min(initial=np.inf)


@open_point("resize-asymmetric", "convention", "Resize Upsample")
def _resize_asymmetric(node: ExecutedNode) -> Any:
    """Resize-10 and Upsample use asymmetric coordinates. Nearest takes the floor, or the ceiling
    on an axis that shrinks."""
    return node.version <= 10


@open_point("resize-given-scale", "convention", "Resize")
def _resize_given_scale(node: ExecutedNode) -> Any:
    """Where length times scale is a fraction, coordinates use the given scale and not the ratio of
    the lengths; align_corners uses the whole output length."""
    return any(length * scale % 1 for length, scale in probes.resize_scales(node))


@open_point("pool-overhang", "convention", "AveragePool")
def _pool_overhang(node: ExecutedNode) -> Any:
    """count_include_pad does not count what a ceil_mode window reaches beyond the pads."""
    if not (node.attribute("ceil_mode") and node.attribute("count_include_pad")):
        return False
    overhangs = [s.reach > s.before + s.size + s.after for s in probes.slides(node)]
    last = np.zeros(node.y.shape[2:], bool)
    for axis in np.flatnonzero(overhangs):
        np.moveaxis(last, axis, 0)[-1:] = True
    return last


@open_point("pool-last-window", "shape convention", "MaxPool AveragePool LpPool")
def _pool_last_window(node: ExecutedNode) -> Any:
    """ceil_mode drops a window that would start past the input. MaxPool and AveragePool say so
    from opset 22; it also holds before that, and for LpPool."""
    stated = node.version >= 22 and node.operator != "LpPool"
    if stated or not node.attribute("ceil_mode") or node.attribute("auto_pad") != "NOTSET":
        return False
    return any(s.reach < s.before + s.size + s.after for s in probes.slides(node))


@open_point(
    "spare-element", "convention", "MaxPool AveragePool LpPool Conv ConvInteger QLinearConv"
)
def _spare_element(node: ExecutedNode) -> Any:
    """Where SAME padding would be -1, as for a kernel of 1 with a stride of 2, the element that is
    left out is the last."""
    return node.attribute("auto_pad").startswith("SAME") and any(
        s.reach == s.size - 1 for s in probes.slides(node)
    )


@open_point("pool-first-index", "convention", "MaxPool")
def _pool_first_index(node: ExecutedNode) -> Any:
    """Of equal maxima, MaxPool gives the index of the first in row-major order."""
    if len(node.outputs) < 2 or not node.x.size or max(node.attribute("kernel_shape")) == 1:
        return False
    # A window never leaves its channel, so only values of one channel can tie.
    channels = np.sort(as_float64(node.x).reshape(node.x.shape[0] * node.x.shape[1], -1))
    return bool((channels[:, 1:] == channels[:, :-1]).any())


@open_point("pad-crops-first", "convention", "Pad")
def _pad_crops_first(node: ExecutedNode) -> Any:
    """Reflect, edge and wrap crop first, then pad from what is left, as often as it takes."""
    pads = node.attribute("pads") or node.attribute("paddings") or node.input(1)
    return node.attribute("mode") != "constant" and pads is not None and min(pads, default=0) < 0


@open_point("transpose-same", "shape convention", "ConvTranspose")
def _transpose_same(node: ExecutedNode) -> Any:
    """ConvTranspose with SAME padding gives input times stride, whatever output_padding is."""
    return node.attribute("auto_pad").startswith("SAME") and any(
        node.attribute("output_padding", ())
    )


@open_point("unpool-indices", "convention", "MaxUnpool")
def _unpool_indices(node: ExecutedNode) -> Any:
    """With output_shape, MaxUnpool's indices address that shape."""
    return node.input(2) is not None


@open_point("roialign-max", "convention", "RoiAlign")
def _roialign_max(node: ExecutedNode) -> Any:
    """RoiAlign's max is that of the weighted corners, as in the official case."""
    return node.attribute("mode") == "max"


@open_point("suppression-order", "shape convention", "NonMaxSuppression")
def _suppression_order(node: ExecutedNode) -> Any:
    """Of boxes with equal scores, NonMaxSuppression takes the lower index first."""
    return bool((np.diff(np.sort(node.inputs[1], axis=-1)) == 0).any())


@open_point("recurrent-padding", "convention", "RNN GRU LSTM")
def _recurrent_padding(node: ExecutedNode) -> Any:
    """Past a sequence's length Y is zero and the state is kept."""
    steps = node.x.shape[node.attribute("layout", 0)]
    return bool((node.wide(4, default=steps) < steps).any())


@open_point("lstm-cell", "convention", "LSTM")
def _lstm_cell(node: ExecutedNode) -> Any:
    """input_forget makes the forget gate 1 - i, and clip does not bound the cell state."""
    return bool(node.attribute("input_forget")) or node.attribute("clip") is not None


def _reach_of_scores(node: ExecutedNode) -> float:
    """An SVM's rho may be subtracted. Two classes' scores may be made up in any way."""
    is_plain = node.attribute("post_transform") == "NONE" and not node.attribute("one_class")
    is_plain = is_plain and node.operator.endswith("Regressor")
    return 2 * max(map(abs, node.attribute("rho", ())), default=0) if is_plain else np.inf


@open_point(
    "classifier-scores",
    "convention",
    """ai.onnx.ml.LinearClassifier ai.onnx.ml.TreeEnsembleClassifier ai.onnx.ml.SVMClassifier
    ai.onnx.ml.SVMRegressor""",
    reach=_reach_of_scores,
)
def _classifier_scores(node: ExecutedNode) -> Any:
    """A binary classifier's one score s becomes [1 - s, s] or [-s, s], and an SVM adds rho."""
    return "SVM" in node.operator or node.outputs[-1].shape[-1] == 2


@open_point("map-row", "shape convention", "ai.onnx.ml.DictVectorizer ai.onnx.ml.CastMap")
def _map_row(node: ExecutedNode) -> Any:
    """A map becomes one row, of shape [1, N], as exporters expect. The text says 1-D."""
    return True
