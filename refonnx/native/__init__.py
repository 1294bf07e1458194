"""The C kernels. They plug in as any third party's would."""

import importlib
import os
from functools import cache
from types import ModuleType

from refonnx.errors import UnsupportedError

LEVEL_VARIABLE = "REFONNX_CPU_LEVEL"
_FAMILIES = """activations attention channels convolutions einsum elementwise pools products
    quantization quantized_products reductions recurrent rows sampling scatter selection"""


@cache
def _library() -> ModuleType | None:
    try:
        importlib.import_module(f"{__name__}._kernels")
    except ImportError:
        return None
    from refonnx.native import library

    if forced := os.environ.get(LEVEL_VARIABLE):
        try:
            library.use_level(forced)
        except ValueError as error:
            raise UnsupportedError(f"{LEVEL_VARIABLE}: {error}") from None
    return library


def cpu_level() -> str | None:
    """The build of the kernels in use: "baseline", "avx2" or "avx512". None if there is none.

    It is the best that the CPU runs, unless the environment variable REFONNX_CPU_LEVEL names one.
    """
    library = _library()
    return None if library is None else library.LEVELS[library.settings.level]


def load_kernels() -> None:
    """Register the C kernels, if they were built."""
    if _library() is not None:
        for family in _FAMILIES.split():
            importlib.import_module(f"{__name__}.{family}")
