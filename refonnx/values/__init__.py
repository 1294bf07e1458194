"""Element types, rounding, and values from and to protobuf."""
