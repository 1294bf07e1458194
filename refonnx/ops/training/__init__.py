"""The operators of the `ai.onnx.preview.training` domain."""
