"""A model agrees with what ONNX's version converter makes of it."""

import onnx
from onnx import version_converter

import refonnx
from tests.strategies.comparing import differs

NEWEST = onnx.defs.onnx_opset_version()
_DECOMPOSED = {("GroupNormalization", 21), ("MeanVarianceNormalization", 29)}


def converter_is_wrong(event, source, target):
    """Why the converter changes what this node means, if it does."""
    name = event.step.node.op_type
    if (name, event.step.version) in _DECOMPOSED and target < event.step.version:
        return "it is spelt out in several nodes, each of which rounds"
    return None


def check_conversion(case, outputs, events, rng):
    """Return whether there was a converted model to compare with."""
    source = case.model.opset_import[0].version
    steps = [step for step in (1, 2, 3, 5, 8, -1, -2, -4) if 1 <= source + step <= NEWEST]
    target = source + rng.choice(steps)
    if any(converter_is_wrong(event, source, target) for event in events):
        return False
    try:
        converted = version_converter.convert_version(case.model, target)
        onnx.checker.check_model(converted, full_check=True)
    except (
        RuntimeError,
        version_converter.ConvertError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
    ):
        return False  # It has no adapter, or its result is not a valid model.
    names = sorted({e.step.node.op_type for e in events})
    try:
        got = refonnx.run(converted, case.feeds, kernels=False)
    except refonnx.RefOnnxError as error:
        raise AssertionError(f"from opset {source} to {target}: {error}") from error
    reason = differs(list(got), list(outputs))
    assert not reason, f"from opset {source} to {target} {names}: {reason}"
    return True
