"""Einsum. The equation is read here, by ONNX's rules; numpy does the contraction."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from refonnx.errors import ExecutionError, UnsupportedError
from refonnx.ops.core.checks import require
from refonnx.ops.core.context import CURRENT_RUN, check_deadline, reserve
from refonnx.ops.core.define import accumulating
from refonnx.ops.core.facts import BLENDS
from refonnx.values.dtypes import UINT64, Array, is_float

_TERM = re.compile(r"([A-Za-z]*)(?:(\.\.\.)([A-Za-z]*))?")
# Products whose binary exponents stay within this leave float64 room for any sum of them.
_SAFE_EXPONENT = 900
_PRODUCTS_AT_ONCE = 1 << 24
_MOST_CONTRACTIONS = 4096


def _parts(term: str) -> tuple[str, str, str]:
    """The letters before the ellipsis, the ellipsis if there is one, and the letters after."""
    match = _TERM.fullmatch(term)
    if match is None:
        raise ExecutionError(f"{term!r} is not a valid term of an equation")
    before, ellipsis, after = match.groups("")
    return before, ellipsis, after


def axis_labels(equation: str, ranks: list[int]) -> tuple[list[list[str]], list[str]]:
    """A label for each axis of each operand and of the output. An ellipsis gets "...0", "...1"."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = [_parts(term) for term in left.split(",")]
    require(
        len(terms) == len(ranks), f"the equation has {len(terms)} terms for {len(ranks)} inputs"
    )
    widths = set()
    for (before, ellipsis, after), rank in zip(terms, ranks, strict=True):
        spare = rank - len(before + after)
        fits = spare >= 0 if ellipsis else spare == 0
        require(fits, f"term {before + ellipsis + after!r} does not fit an input of rank {rank}")
        if ellipsis:
            widths.add(spare)
    require(len(widths) <= 1, "every ellipsis must stand for the same number of dimensions")
    hidden = [f"...{index}" for index in range(max(widths, default=0))]

    def spell(before: str, ellipsis: str, after: str) -> list[str]:
        return [*before, *(hidden if ellipsis else ()), *after]

    inputs = [spell(*term) for term in terms]
    uses = Counter(label for term in inputs for label in term)
    if not arrow:
        return inputs, hidden + sorted(k for k, n in uses.items() if n == 1 and k not in hidden)
    output = spell(*_parts(right))
    require(len(set(output)) == len(output), "the output term repeats a letter")
    require(set(output) <= set(uses), "the output term has a letter that no input has")
    return inputs, output


@accumulating("Einsum", BLENDS)
def einsum(*operands: Array, equation: str) -> Array:
    inputs, output = axis_labels(equation, [x.ndim for x in operands])
    sizes: dict[str, int] = {}
    for term, x in zip(inputs, operands, strict=True):
        own: dict[str, int] = {}
        for label, size in zip(term, x.shape, strict=True):
            require(own.setdefault(label, size) == size, f"the diagonal {label!r} is not square")
            known = sizes.get(label, 1)
            require(1 in (known, size) or known == size, f"{label!r} is both {known} and {size}")
            sizes[label] = size if known == 1 else known
    shape = [sizes[label] for label in output]
    reserve(shape)
    if 0 in sizes.values():
        return np.zeros(shape, operands[0].dtype)
    number = {label: index for index, label in enumerate(sizes)}
    # Contract in pairs, through BLAS, with intermediates that fit in memory.
    order = ("greedy", CURRENT_RUN.get().memory // 8) if len(operands) > 1 else False

    def contract(*factors: Array) -> Array:
        arguments: list[object] = []
        for term, x in zip(inputs, factors, strict=True):
            arguments += [x, [number[k] for k in term]]
        return np.asarray(np.einsum(*arguments, [number[k] for k in output], optimize=order))  # type: ignore[call-overload]

    if not is_float(operands[0].dtype):
        # Arithmetic modulo 2**64 has the right low bits for every integer type.
        factors, y = [x.astype(UINT64) for x in operands], np.zeros(shape, UINT64)
        summed = [k for k in sizes if k not in output and all(k in term for term in inputs)]
        if len(factors) != 2 or not summed:
            return contract(*factors)
        # In pieces, since neither Ctrl-C nor a time limit ends numpy's slow loop for integers.
        label = max(summed, key=sizes.__getitem__)
        step = max(_PRODUCTS_AT_ONCE * sizes[label] // math.prod(sizes.values()), 8)
        for start in range(0, sizes[label], step):
            check_deadline()
            cut = slice(start, start + step)
            parts = (
                x[
                    tuple(
                        cut if k == label and n > 1 else slice(None)
                        for k, n in zip(term, x.shape, strict=True)
                    )
                ]
                for term, x in zip(inputs, factors, strict=True)
            )
            y += contract(*parts)
        return y
    if _SAFE_EXPONENT < sum(map(_widest_exponent, operands)) < math.inf:
        return _contract_in_bands(contract, operands)
    return contract(*operands)


def _widest_exponent(x: Array) -> float:
    """How many binary places the elements are from 1 at most; infinite if one is not finite."""
    reserve(x.shape)
    if not np.isfinite(x).all():
        return math.inf
    exponents = np.frexp(x)[1]
    return max(int(exponents.max()), -int(exponents.min()))


def _contract_in_bands(contract: Callable[..., Array], operands: Sequence[Array]) -> Array:
    """Each operand is a sum of bands of like magnitude, which are scaled to lie around 1."""
    width = max(2 * _SAFE_EXPONENT // len(operands), 1)
    shifts = [(np.frexp(x)[1] + width // 2) // width * width for x in operands]
    bands = [np.unique(shift).tolist() for shift in shifts]
    if math.prod(map(len, bands)) > _MOST_CONTRACTIONS:
        raise UnsupportedError("too many operands span too wide a range of magnitudes")
    y = smaller = np.array(-0.0)
    for chosen in itertools.product(*bands):
        check_deadline()
        factors = zip(operands, shifts, chosen, strict=True)
        part = contract(*(np.ldexp(x * (shift == band), -band) for x, shift, band in factors))
        y = y + np.ldexp(part, sum(chosen))
        smaller = smaller + np.ldexp(part, sum(chosen) - _SAFE_EXPONENT)
    # Parts that overflow may cancel.
    return np.where(np.isfinite(y), y, np.ldexp(smaller, _SAFE_EXPONENT))
