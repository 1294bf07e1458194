"""Find a real disagreement with onnxruntime in a small network, and shrink it to one node.

With SAME_UPPER padding a pool's output is as long as its input, divided by the stride.
onnxruntime leaves the dilation out of the padding, so its output is shorter.
"""

import numpy as np
import onnx.parser
import onnx.printer

import refonnx

model = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["" : 21]>
network (float[2, 3, 16, 16] image, float[8, 3, 3, 3] filters, float[8, 10] weights)
    => (float[2, 10] scores) {
    features = Conv <pads = [1, 1, 1, 1]> (image, filters)
    active = Relu (features)
    pooled = MaxPool <kernel_shape = [3, 3], dilations = [2, 2], auto_pad = "SAME_UPPER"> (active)
    means = GlobalAveragePool (pooled)
    flat = Flatten (means)
    scores = MatMul (flat, weights)
}
""")
rng = np.random.default_rng(0)
shapes = {"image": (2, 3, 16, 16), "filters": (8, 3, 3, 3), "weights": (8, 10)}
feeds = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}

report = refonnx.diff(model, feeds, backend="onnxruntime")
print(report)

if report.verdict == "match":
    print("\nThis onnxruntime has the bug fixed.")
else:
    small = report.shrink()
    print(f"\nShrunk from {len(model.graph.node)} nodes to {len(small.model.graph.node)}:\n")
    print(onnx.printer.to_text(small.model))
    print(f"\n{small}")
