"""The messages are the runtimes' own, from failures that campaigns found."""

import numpy as np
import pytest

import refonnx
from refonnx.differential.output.sentence import sentence_of
from tests.support import node_model

ORT = "Fail: [ONNXRuntimeError] : 1 : FAIL : "
RUNNING = "Non-zero status code returned while running LRN node. Name:'LRN_0' Status Message: "


@pytest.mark.parametrize(
    ("message", "sentence"),
    [
        (
            f"{ORT}Exception during initialization: /src/core/cast_op.cc:983 onnxruntime::"
            "{anonymous}::Cast::Cast(const onnxruntime::OpKernelInfo&) Attribute saturate is only "
            "used for cast to float 8 types.",
            "Attribute saturate is only used for cast to float 8 types.",
        ),
        (
            f"{ORT}{RUNNING}/src/lrn.cc:61 onnxruntime::common::Status onnxruntime::LRN<T>::Compute"
            "(onnxruntime::OpKernelContext*) const [with T = float] X->Shape().NumDimensions() == 4"
            " was false. ",
            "X->Shape().NumDimensions() == 4 was false.",
        ),
        (
            f"{ORT}{RUNNING}/src/reduction_ops.cc:450 void onnxruntime::Check(int64_t) count == 1"
            " was false. Reduction on all axes, output size should be 1.",
            "Reduction on all axes, output size should be 1.",
        ),
        (
            f"{ORT}slice.cc:196 FillVectorsFromInput Ends must be a 1-D array",
            "Ends must be a 1-D array",
        ),
        (
            'TractError: Failed analyse for node #2 "c" Add\n\nCaused by:\n    0: Infering facts\n'
            "    1: No super type for I32 and U32",
            "No super type for I32 and U32",
        ),
        (
            "RuntimeError: Exception from src/core.cpp:105:\nCheck 'false' failed at src/report.cpp"
            ":150:\nFrontEnd API failed with OpConversionFailure:\n-- MaxPool-12 with a message:\n"
            "While validating ONNX node '<Node(MaxPool): v3>': Check 'size > 0' failed at src/pool."
            "hpp:281:\nWhile validating node 'opset8::MaxPool' with friendly_name 'MaxPool_37':\n"
            "Batch size is zero.\n\nSummary:\n-- Conversion is failed for: MaxPool-12",
            "Batch size is zero.",
        ),
        (
            "RuntimeError: Exception from src/plugin.cpp:54:\nCheck 'y != 0' failed at mod.hpp:21",
            "Check 'y != 0' failed",
        ),
        (
            "[AddTransformation] END: node: opset1::Add v7 (f32[2]) CALLBACK HAS THROWN: Check "
            "'index < size' failed at src/node.cpp:304:\nindex '0' out of range",
            "index '0' out of range",
        ),
        ("Shape inference input shapes {[1,2],[]}\nPads are too long.", "Pads are too long."),
        ("Model wasn't fully converted.\nSummary:\n-- No rule for Log1p", "No rule for Log1p"),
        (
            'TypeError: Operator ir.Op(span=None, ty=ir.Type(span=None), name="relax.negative", '
            'arguments=(ir.ArgumentInfo(name="x"),), num_inputs=1, support_level=10) needs data',
            "TypeError: Operator relax.negative needs data",
        ),
        ("TractError: Invalid axis", "Invalid axis"),
        ("KeyError: 'num_heads'", "KeyError: 'num_heads'"),
        ("ValueError: cannot parse:\n  sparse_value", "ValueError: cannot parse: sparse_value"),
        (f"it runs only without the optimiser: {ORT}no", "it runs only without the optimiser: no"),
        ("Caused by:", "Caused by:"),
        ("", ""),
    ],
)
def test_the_sentence_is_what_is_left_without_its_wrappers(message, sentence):
    assert sentence_of(message) == sentence


def test_a_report_shows_the_cause_that_ends_a_long_message():
    def backend(model, feeds):
        raise RuntimeError("a wrapper\n" * 6 + "-- Neg-13 with a message:\nThe axis is too long.")

    assert "The axis is too long." in str(
        refonnx.diff(*node_model("Neg", np.float32([1])), backend)
    )
