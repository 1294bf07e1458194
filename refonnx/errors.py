"""Everything that refonnx raises or warns. The first line of a message names the cause."""


class RefOnnxError(Exception):
    """The base of every error that refonnx raises."""


class ModelError(RefOnnxError):
    """The model cannot be read, or breaks a rule of the specification."""


class FeedError(RefOnnxError):
    """The feeds, or the requested outputs, do not fit the model."""


class UnsupportedError(RefOnnxError):
    """The model may be valid, but refonnx does not know what it means."""


class ExecutionError(RefOnnxError):
    """A node met operands that its specification calls an error."""


class LimitError(RefOnnxError):
    """The run would pass a limit on memory, time or model size."""


class ModelWarning(UserWarning):
    """The model breaks a rule in a common and harmless way. `strict=True` makes it an error."""
