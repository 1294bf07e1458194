"""What fixed thresholds would make of the same outputs: `allclose`, and cosine similarity."""

from typing import NamedTuple

import numpy as np

# allclose(rtol, atol) is tried for each ratio of atol to rtol here, at its best size.
MIXES = [(1.0, 0.0), (0.0, 1.0), *((1.0, 10.0**power) for power in np.arange(-6, 3.1, 0.5))]


class Distance(NamedTuple):
    """Of the worst output. Infinite if a type, a shape or a NaN differs, or there is no result."""

    rms: float  # relative
    cosine: float  # 1 - the similarity
    allclose: np.ndarray  # for each mix, the least multiple of it that passes


FAR = Distance(np.inf, np.inf, np.full(len(MIXES), np.inf))


def _distance(actual, expected):
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return FAR
    a, e = (x.astype(np.float64).ravel() for x in (actual, expected))
    finite = np.isfinite(a) & np.isfinite(e)
    if not np.array_equal(a[~finite], e[~finite], equal_nan=True):
        return FAR
    a, e = a[finite], e[finite]
    if not (differs := a != e).any():
        return Distance(0.0, 0.0, np.zeros(len(MIXES)))
    gap, size, norm = np.abs(a - e)[differs], np.abs(e)[differs], np.linalg.norm
    with np.errstate(all="ignore"):
        cosine = np.nan_to_num(norm(a / norm(a) - e / norm(e)) ** 2 / 2, nan=1)
        multiples = [np.max(gap / (rtol * size + atol)) for rtol, atol in MIXES]
        return Distance(norm(gap) / norm(e), cosine, np.minimum(multiples, 1e300))


def distance(actual, expected):
    if actual is None or len(actual) != len(expected):
        return FAR
    return Distance(
        *(np.max(column, 0) for column in zip(*map(_distance, actual, expected), strict=True))
    )


def _best(faulty, sound, alarms):
    """How many faulty scores lie above the lowest threshold that only `alarms` sound ones pass."""
    threshold = [*sorted(sound, reverse=True), 0.0][alarms]
    return sum(score > threshold for score in faulty), threshold


def best_cosine(faulty, sound, alarms):
    caught, threshold = _best([d.cosine for d in faulty], [d.cosine for d in sound], alarms)
    return caught, f"1 - {threshold:.2g}"


def best_allclose(faulty, sound, alarms):
    def tried(index):
        caught, size = _best(*([d.allclose[index] for d in ds] for ds in (faulty, sound)), alarms)
        return caught, "rtol {:.2g}, atol {:.2g}".format(*(size * part for part in MIXES[index]))

    return max(map(tried, range(len(MIXES))), key=lambda result: result[0])
