"""Run after `pip install examples/plugin`. Nothing here imports the plug-in: refonnx finds it."""

import numpy as np
import onnx.parser

import refonnx

model = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["" : 21, "com.acme" : 1]>
demo (float[N] x) => (float[N] y) {
    scaled = com.acme.Scale<factor = 3.0>(x)
    y = Softsign(scaled)
}""")

for step in refonnx.Session(model).trace({"x": np.float32([-1, 0, 3])}):
    print(f"{step.node.op_type} ran on {step.implementation}: {step.outputs[0]}")
