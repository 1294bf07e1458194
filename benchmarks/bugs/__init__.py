"""Bugs of the kinds that compilers have, and a backend that has one of them.

A bug is planted in every type whose own rounding is smaller than it: a hidden float16, say, is no
bug in a bfloat16 model.
"""

from benchmarks.bugs.kernels import KERNEL_BUGS
from benchmarks.bugs.rewrites import REWRITE_BUGS
from benchmarks.planting import faulty

BUGS = KERNEL_BUGS | REWRITE_BUGS


def backend(model, feeds, *, bug):
    return faulty(model, feeds, BUGS[bug])
