"""Outputs against a stored expectation, by the official runner's rule."""

from collections.abc import Sequence

import numpy as np

from refonnx.differential import elements
from refonnx.differential.comparison import Discrepancy, Element
from refonnx.differential.executed import as_float64
from refonnx.differential.tensor_pair import SAMPLES
from refonnx.values.dtypes import Array, Value, is_float
from refonnx.values.plain import to_plain

BFLOAT16_RTOL = 2**-6  # the least that the official runner allows the type


def missed(
    names: Sequence[str],
    expected: Sequence[Value],
    actual: Sequence[Value],
    rtol: float,
    atol: float,
) -> Discrepancy | None:
    """The first output that is off. Structure, type, shape and all but floats must be exact."""
    if len(actual) != len(expected):
        return Discrepancy(
            "", "", "structure", f"{len(expected)} outputs", f"{len(actual)} outputs"
        )
    for name, ours, theirs in zip(names, expected, actual, strict=True):
        if found := elements.misfit(ours, theirs):
            return Discrepancy(name, found.path, found.kind, found.expected, found.actual)
        theirs = elements.as_tensor(theirs) if isinstance(ours, np.ndarray) else theirs
        for (path, a), (_, b) in zip(elements.tensors(ours), elements.tensors(theirs), strict=True):
            with np.errstate(all="ignore"):
                if discrepancy := _values_missed(name, path, a, b, rtol, atol):
                    return discrepancy
    return None


def _values_missed(
    name: str, path: str, expected: Array, actual: Array, rtol: float, atol: float
) -> Discrepancy | None:
    distance, allowed = elements.distances(expected, actual).ravel(), np.zeros(expected.size)
    if expected.dtype.kind == "c" or is_float(expected.dtype):
        size = np.abs(expected if expected.dtype.kind == "c" else as_float64(expected)).ravel()
        rtol = max(rtol, BFLOAT16_RTOL) if expected.dtype.name == "bfloat16" else rtol
        allowed = np.where(np.isfinite(size) & np.isfinite(actual).ravel(), atol + rtol * size, 0)
    wrong = np.flatnonzero(distance > allowed)
    worst = tuple(
        Element(
            tuple(map(int, np.unravel_index(at, expected.shape))),
            to_plain(expected.flat[at]),
            to_plain(actual.flat[at]),
            float(distance[at]),
            float(allowed[at]),
        )
        for at in wrong[np.argsort(-distance[wrong] / allowed[wrong], kind="stable")[:SAMPLES]]
    )
    if not worst:
        return None
    return Discrepancy(name, path, "value", wrong=wrong.size, size=expected.size, worst=worst)
