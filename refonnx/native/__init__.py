"""The C kernels. They plug in as any third party's would."""


def load_kernels() -> None:
    """Register the C kernels, if they were built."""
