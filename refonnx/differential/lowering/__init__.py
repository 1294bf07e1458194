"""What a model loses in 16-bit floats, and the nodes that must stay in float32."""
