"""The figures that a report gives for each output."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from refonnx.differential.comparison import OutputRow, Verdict
from refonnx.differential.tensor_pair import TensorPair, ratio


def with_figures(row: OutputRow, pairs: list[TensorPair]) -> OutputRow:
    """`allowed` stays None if the tolerances stopped growing as soon as the output passed."""
    if not pairs:  # It holds no tensor, or none that can be compared.
        return replace(row, error=0.0, allowed=0.0, max_error=0.0) if row.checked else row

    def overall(figures: Iterable[float]) -> float:
        weights = (math.sqrt(pair.leeway.count) for pair in pairs)
        return math.hypot(
            *(x * weight for x, weight in zip(figures, weights, strict=True) if weight)
        )

    # Zeros have no scale of their own, so their figures are absolute.
    size = overall(pair.leeway.scale for pair in pairs) or overall(1.0 for _ in pairs)
    error = ratio(overall(pair.leeway.rms(pair.distance) for pair in pairs), size)
    allowed = None
    if all(pair.is_measured for pair in pairs):
        allowed = ratio(overall(pair.leeway.allowed_rms() for pair in pairs), size)
        allowed = allowed if row.verdict == Verdict.MISMATCH else max(allowed, error)
    largest = max(float(pair.distance.max(initial=0.0)) for pair in pairs)
    return replace(row, error=error, allowed=allowed, max_error=largest, cosine=_cosine(pairs))


def _cosine(pairs: list[TensorPair]) -> float | None:
    unit = max(pair.leeway.scale for pair in pairs) or 1.0
    sums = np.zeros(3)
    for pair in pairs:
        if pair.products is None:
            return None
        sums += np.array(pair.products) * ((pair.leeway.scale or 1.0) / unit) ** 2
    both, ours, theirs = map(float, sums)
    if not ours or not theirs:
        return float(ours == theirs)
    return max(-1.0, min(both / math.sqrt(ours) / math.sqrt(theirs), 1.0))
