"""A blamed node, a defect, and the questions that several runtimes' defects ask."""

from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np

import refonnx

INTEGERS = "int32 uint32 int64 uint64"
RECURRENT = "RNN GRU LSTM"
REGRESSORS = "LinearRegressor SVMRegressor TreeEnsembleRegressor"
POOLS = "MaxPool AveragePool LpPool"
SUMS = "ReduceSum ReduceL1 ReduceMean ReduceSumSquare"


class Node(NamedTuple):
    x: list  # the operands as the oracle has them, padded with None
    y: list  # the oracle's results
    fed: list[bool]  # whether each operand is a graph input
    makers: list  # the node that made each operand, or None
    attributes: dict
    operator: str
    alone: refonnx.Report  # the failure of the blamed nodes on their own

    def get(self, name, default=None):
        value = self.attributes.get(name, default)
        return value.decode() if isinstance(value, bytes) else value

    def type(self, index=0):
        return str(getattr(self.x[index], "dtype", ""))

    def exceeds(self, limit, dtypes="int64 uint64"):
        """Whether an operand or a result of those types is larger than that."""
        arrays = (x for x in (*self.x, *self.y) if str(getattr(x, "dtype", None)) in dtypes.split())
        return any((np.abs(x.astype(float)) > limit).any() for x in arrays)

    def made_by(self, index, operators):
        return bool(self.makers[index]) and self.makers[index].operator in operators.split()

    def has_nan(self):
        return any((x != x).any() for x in self.x if isinstance(x, np.ndarray))

    def passes(self, **tolerances):
        """Whether the mismatch goes with other tolerances."""
        alone = self.alone
        report = refonnx.compare(alone.model, alone.feeds, alone.actual, **tolerances)
        return report.verdict != "mismatch"

    def gives(self, y):
        """Whether the backend's result is that, to three digits."""
        got, y = (np.asarray(x).astype(float) for x in (self.alone.actual[0], y))
        return got.shape == y.shape and np.allclose(got, y, rtol=2e-3, atol=0, equal_nan=True)


class Defect(NamedTuple):
    name: str
    operators: str  # or "*"
    meets: Callable[[Node], object]
    reason: str = ""
    is_fusion: bool = False  # whether it explains a region, and not a culprit


def quantizes(n, operator):
    return n.operator == "QuantizeLinear" and n.makers[0] and n.makers[0].operator == operator


def same_and_dilated(n):
    return n.get("auto_pad", "").startswith("SAME") and max(n.get("dilations", [1])) > 1


def reduces_nothing(n):
    return n.get("noop_with_empty_axes") and (n.x[1] is None or not n.x[1].size)


def keeps_aspect(n):
    return n.get("keep_aspect_ratio_policy", "stretch") != "stretch"


def inexact_scale(n):
    scales = n.x[2] if n.x[2] is not None else np.empty(0)
    return scales.size == n.x[0].ndim and (scales * n.x[0].shape % 1).any()


def stops_short_of_infinity(n):
    if "float" not in n.type() or not np.isinf(y := n.y[0].astype(float)).any():
        return False
    limits = (float(ml_dtypes.finfo(dtype).max) for dtype in (n.y[0].dtype, np.float32))
    return any(n.gives(np.clip(y, -limit, limit)) for limit in limits)
