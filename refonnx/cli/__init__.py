"""The `refonnx` command: parse, call, print."""
