"""The verdict on recorded outputs, where a case is a model and its feeds."""

import refonnx


def verdict_on(case, *outputs):
    return refonnx.compare(*case, outputs).verdict


def is_wrong(case, *outputs):
    return verdict_on(case, *outputs) == "mismatch"
