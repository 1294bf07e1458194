"""Comparing values."""

import warnings

import numpy as np

import refonnx
from refonnx.values.dtypes import is_float
from tests.support import ulp


def lenient():
    """For models that leave out declarations, or are damaged."""
    return warnings.catch_warnings(action="ignore", category=refonnx.ModelWarning)


def wide(x):
    with np.errstate(all="ignore"):
        return x.astype(np.float64)


def differs(got, want, *, ulps=0, rtol=0.0, atol=0.0, where=None):
    """Why two values differ, or None. With no tolerance, the sign of zero counts too."""
    if isinstance(want, list | tuple):
        if len(got) != len(want):
            return f"lengths {len(got)} and {len(want)}"
        options = {"ulps": ulps, "rtol": rtol, "atol": atol, "where": where}
        reasons = (differs(a, b, **options) for a, b in zip(got, want, strict=True))
        return next(filter(None, reasons), None)
    if not isinstance(want, np.ndarray):
        return None if repr(got) == repr(want) else f"{got!r} and {want!r}"
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{got.shape} and {want.dtype}{want.shape}"
    if want.dtype != object and got.tobytes() == want.tobytes():
        return None
    if want.dtype.kind == "c":
        return differs([got.real, got.imag], [want.real, want.imag], ulps=ulps, rtol=rtol)
    if is_float(want.dtype):
        a, b = wide(got), wide(want)
        with np.errstate(all="ignore"):
            same = (a == b) & (np.signbit(a) == np.signbit(b)) | (np.isnan(a) & np.isnan(b))
            if ulps or rtol:
                bound = ulps * ulp(b, want.dtype) + rtol * np.abs(b) + atol
                same |= np.isfinite(b) & (np.abs(a - b) <= bound)
            if where:
                same |= ~where(b)
    else:
        same = np.asarray(got == want)
    return None if same.all() else f"{got[~same][:4]} where {want[~same][:4]} was expected"


def largest(values):
    """The greatest finite magnitude among float tensors."""
    floats = [wide(x) for x in values if isinstance(x, np.ndarray) and is_float(x.dtype)]
    return max((np.abs(x[np.isfinite(x)]).max(initial=0.0) for x in floats), default=0.0)
