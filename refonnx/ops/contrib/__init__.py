"""The `com.microsoft` operators that onnxruntime's optimisers and quantisers emit."""
