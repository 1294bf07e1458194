"""What should a model output?"""

import numpy as np
import onnx.parser

import refonnx

model = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["" : 21]>
demo (float[N] x) => (float[N] y) { y = Gelu(x) }""")

(y,) = refonnx.run(model, {"x": np.float32([-10, -1, 0, np.nan])})
print(y)  # Right in the tail too, where 1 + erf(x) cancels to 0.
