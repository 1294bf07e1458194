"""The version, which any layer may read."""

__version__ = "0.1.0"
