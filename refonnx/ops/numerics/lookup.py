"""Finding elements in a table of keys."""

from itertools import repeat

import numpy as np

from refonnx.values.dtypes import INT64, STRING, Array


def positions(x: Array, keys: Array) -> Array:
    """Where each element is in `keys` (the last place, if repeated), or -1. NaN matches NaN."""
    if not keys.size:
        return np.full(x.shape, -1, INT64)
    if keys.dtype == STRING:
        table = {key: index for index, key in enumerate(keys.tolist())}
        return np.fromiter(map(table.get, x.flat, repeat(-1)), INT64, x.size).reshape(x.shape)
    order = np.argsort(keys, kind="stable")
    nearest = order[np.searchsorted(keys[order], x, side="right") - 1]
    found = keys[nearest]
    return np.where((found == x) | (np.isnan(found) & np.isnan(x)), nearest, -1)
