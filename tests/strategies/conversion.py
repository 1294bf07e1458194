"""A model agrees with what ONNX's version converter makes of it."""

import onnx
from onnx import version_converter

import refonnx
from refonnx.values.dtypes import is_integer
from tests.strategies.comparing import differs, lenient

NEWEST = onnx.defs.onnx_opset_version()
_THROUGH_FLOAT = ("Constant", "Flatten", "Gemm", "Greater", "Less", "MatMul", "PRelu")


def converter_is_wrong(event, source, target):
    """Why the converter changes what this node means, if it does."""
    name, attributes, inputs = event.step.node.op_type, event.step.attributes, event.inputs

    def down_from(opset):
        return target < opset <= source

    def up_to(opset):
        return source < opset <= target

    if (name == "GroupNormalization" and down_from(21)) or (
        name == "MeanVarianceNormalization" and (down_from(29) or up_to(29))
    ):
        return "it is spelt out in several nodes, each of which rounds"
    if name in _THROUGH_FLOAT and down_from(9) and is_integer((inputs or event.outputs)[0].dtype):
        return "it casts integers to float and back"
    if name in ("Softmax", "LogSoftmax") and down_from(13):
        last = attributes["axis"] in (-1, inputs[0].ndim - 1)
        return None if last else "it keeps the axis, which before opset 13 takes in all later ones"
    if name in ("Softmax", "LogSoftmax", "Hardmax") and up_to(13) and not inputs[0].size:
        return "it restores the shape with a Reshape, which reads a size of 0 as a copy"
    if name in ("Max", "Mean", "Min", "Sum") and down_from(8):
        return "it ignores broadcasting" if len({x.shape for x in inputs}) > 1 else None
    if name == "ConvTranspose" and "output_shape" in attributes and (down_from(11) or up_to(11)):
        return "the two versions cut odd padding from different ends"
    if name == "Selu" and (down_from(6) or up_to(6)) and len(event.step.node.attribute) < 2:
        return "the two versions' defaults differ"
    if name == "Scan" and (down_from(9) or up_to(9)):
        return "it adds or drops the batch axis of the model's own inputs"
    mode = attributes.get("coordinate_transformation_mode")
    if (
        (mode == "half_pixel_symmetric" and down_from(19))
        or (mode == "tf_half_pixel_for_nn" and up_to(13))
        or (name == "Upsample" and attributes["mode"] == "bilinear" and up_to(7))
    ):
        return "it keeps a mode that the target lacks"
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
        with lenient():  # It declares the shapes that ONNX infers, wrong ones too.
            got = refonnx.run(converted, case.feeds, kernels=False)
    except refonnx.RefOnnxError as error:
        raise AssertionError(f"from opset {source} to {target}: {error}") from error
    reason = differs(list(got), list(outputs))
    assert not reason, f"from opset {source} to {target} {names}: {reason}"
    return True
