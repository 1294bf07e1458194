"""Where the specification leaves a result open.

At an undefined point any result is legal, so its elements are masked. At a convention, IEEE 754 or
settled practice gives an answer: a backend that differs is told which, and a user can waive it.
"""

from refonnx.differential.open_points import (  # noqa: F401 (importing fills the table)
    conventions,
    undefined_contrib,
    undefined_ml,
    undefined_numbers,
    undefined_structure,
)
from refonnx.differential.open_points.table import BY_NAME, points_at

__all__ = ["BY_NAME", "points_at"]
