"""How each runtime says "I do not implement this", as patterns searched for in its message."""

ONNXRUNTIME = r"NOT_IMPLEMENTED|not supported|unsupported|official support|not a registered"
TVM = r"not supported|unsupported"
TRACT = r"unimplemented|not supported|unsupported"
OPENVINO = r"No conversion rule|not supported|unsupported"
REFERENCE = r"not implemented"
