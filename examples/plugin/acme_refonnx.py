"""A plug-in: a new operator in numpy, and a C kernel for a standard one."""

import numpy as np
from _acme_kernel import ffi, lib

import refonnx


@refonnx.op("Scale", domain="com.acme", since=1, numerics="elementary")
def scale(x: np.ndarray, *, factor: float = 1.0) -> np.ndarray:
    return x * factor  # x arrives as float64, and refonnx rounds the result to x's own type.


@refonnx.kernel("Softsign", dtypes=["float32"], label="acme C")
def softsign(x: np.ndarray) -> np.ndarray:
    if not x.flags.c_contiguous:
        return NotImplemented  # numpy runs instead.
    y = np.empty_like(x)
    lib.softsign(ffi.from_buffer("float[]", x), ffi.from_buffer("float[]", y), x.size)
    return y
