"""Edges at which today's runtimes are wrong. Each takes a node's event and its attributes."""

import numpy as np


def _is(event, *names):
    return event.step.node.op_type in names


def _is_int64_past(x, bound):
    return x.dtype == np.int64 and bool((np.abs(x.astype(float)) > bound).any())


def dilated_same_upper_pool(e, a):
    pool = _is(e, "MaxPool", "AveragePool", "LpPool") and a["auto_pad"] == "SAME_UPPER"
    return (
        pool and ((np.array(a["kernel_shape"]) - 1) * (np.array(a.get("dilations", 1)) - 1)).any()
    )


def dropped_ceil_mode_window(e, a):
    if not (_is(e, "MaxPool", "AveragePool") and a.get("ceil_mode")):
        return False
    spans = (np.array(a["kernel_shape"]) - 1) * a.get("dilations", 1) + 1
    pads = np.reshape(a.get("pads", (0, 0)), (2, -1)).sum(axis=0)
    steps = np.ceil((e.inputs[0].shape[2:] + pads - spans) / a.get("strides", 1)) + 1
    return (steps > e.outputs[0].shape[2:]).any()


def power_past_2_53(e, a):
    fits = _is(e, "Pow") and (np.abs(e.inputs[0].astype(float) ** e.inputs[1]) < 2.0**63).all()
    return fits and _is_int64_past(e.outputs[0], 2**53)


def sum_past_2_53(e, a):
    fits = _is(e, "ReduceSum") and np.abs(e.inputs[0].astype(float)).sum() < 2.0**63
    return fits and _is_int64_past(e.outputs[0], 2**53)


def arithmetic_past_2_32(e, a):
    return _is(e, "Add", "Sub", "Max", "Min") and _is_int64_past(e.outputs[0], 2**32)


def empty_reduced_axis(e, a):
    return _is(e, "ReduceMax", "ReduceProd") and e.outputs[0].size > e.inputs[0].size


def noop_sum_of_squares(e, a):
    noop = _is(e, "ReduceSumSquare") and a.get("noop_with_empty_axes")
    return noop and not any(axes.size for axes in e.inputs[1:])


def linear_resize_by_a_fraction(e, a):
    by_scales = _is(e, "Resize") and a["mode"] == "linear" and len(e.inputs) == 3
    return by_scales and np.float32(0.6) in e.inputs[2]


def nan_into_clip(e, a):
    return _is(e, "Clip") and (e.inputs[0] != e.inputs[0]).any()


def large_softplus(e, a):
    return _is(e, "Softplus") and ((e.inputs[0] >= 90) & np.isfinite(e.inputs[0])).any()


def negative_pad(e, a):
    return _is(e, "Pad") and len(e.inputs) > 1 and (e.inputs[1] < 0).any()


EDGES = {
    dilated_same_upper_pool: ["MaxPool"],
    dropped_ceil_mode_window: ["AveragePool"],
    power_past_2_53: ["Pow"],
    sum_past_2_53: ["ReduceSum"],
    arithmetic_past_2_32: ["Add"],
    empty_reduced_axis: ["ReduceMax"],
    noop_sum_of_squares: ["ReduceSumSquare"],
    linear_resize_by_a_fraction: ["Resize"],
    nan_into_clip: ["Clip"],
    large_softplus: ["Softplus"],
    negative_pad: ["Pad"],
}
