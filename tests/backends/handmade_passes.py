"""Optimisers for `--pass`, sound and not. Most are written for one model of test_optimisers.py."""

import os
import time

import numpy as np
import onnx
from onnx import numpy_helper

NOT_A_FUNCTION = 3


def call(model, name, **options):
    """Any of the others, so that they share one worker."""
    return globals()[name](model, **options)


def keep(model):
    return model


def replace(model, *, text):
    return onnx.parser.parse_model(text)


def fold_batch_norm(model):
    """In place."""
    graph = model.graph
    conv = graph.node[0]
    weights, scale, bias, mean, variance = map(numpy_helper.to_array, graph.initializer)
    gain = scale / np.sqrt(variance + np.float32(1e-5))
    folded = {"w": weights * gain[:, None, None, None], "b": bias - mean * gain}
    del graph.initializer[:], graph.node[1]
    graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in folded.items())
    conv.input.append("b")
    conv.output[0] = graph.output[0].name


def swap_in_place(model):
    """Right for Add and Mul, and wrong for Sub."""
    for node in model.graph.node:
        if node.op_type in ("Add", "Mul", "Sub"):
            node.input.reverse()


def swap_with_flag(model):
    swap_in_place(model)
    return model, True


def give(model, value):
    return value


def check_first(model):
    onnx.checker.check_model(model, full_check=True)


def complain(model, words):
    raise RuntimeError(words)


def misbehave(model, how):
    if how == "abort":
        os.abort()
    if how == "hang":
        time.sleep(60)
    if how == "wrap":
        raise RuntimeError("a pass failed") from NotImplementedError("no maps")
    raise {"refuse": NotImplementedError, "raise": KeyError}[how]("no luck")
