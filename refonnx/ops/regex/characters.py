"""Sets of characters, as tests: RE2's named classes and its case folding."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache
from typing import TypeAlias

from refonnx.errors import UnsupportedError

CharSet: TypeAlias = Callable[[str], object]


def _ascii(members: str) -> CharSet:
    return re.compile(f"[{members}]").match


PERL = {"d": _ascii("0-9"), "s": _ascii(r"\t\n\f\r "), "w": _ascii("0-9A-Za-z_")}
POSIX = {
    "alnum": _ascii("0-9A-Za-z"),
    "alpha": _ascii("A-Za-z"),
    "ascii": _ascii(r"\x00-\x7f"),
    "blank": _ascii(r"\t "),
    "cntrl": _ascii(r"\x00-\x1f\x7f"),
    "digit": PERL["d"],
    "graph": _ascii("!-~"),
    "lower": _ascii("a-z"),
    "print": _ascii(" -~"),
    "punct": _ascii(r"!-/:-@\[-`{-~"),
    "space": _ascii(r"\t-\r "),
    "upper": _ascii("A-Z"),
    "word": PERL["w"],
    "xdigit": _ascii("0-9A-Fa-f"),
}
_CATEGORY = re.compile("C[cfos]?|L[lmotu]?|M[cen]?|N[dlo]?|P[cdefios]?|S[ckmo]?|Z[lps]?")
_LAST_CASED = 0x1FFFF


def unicode_class(name: str) -> CharSet:
    if name == "Any":
        return lambda char: True
    if not _CATEGORY.fullmatch(name):
        raise UnsupportedError(
            f"the pattern names the Unicode class {name!r}: "
            "only general categories are supported, not scripts"
        )
    # RE2 puts unassigned characters in no class.
    return lambda char: (found := unicodedata.category(char)) != "Cn" and found.startswith(name)


def ignoring_case(members: CharSet) -> CharSet:
    return lambda char: any(map(members, _case_variants().get(_fold(char), char)))


def _fold(char: str) -> str:
    """Unicode's simple case folding, which never makes one character into several."""
    return next(form for form in (char.casefold(), char.lower(), char) if len(form) == 1)


@cache
def _case_variants() -> dict[str, str]:
    variants: dict[str, str] = {}
    for char in map(chr, range(_LAST_CASED + 1)):
        if char.casefold() != char and (folded := _fold(char)) != char:
            variants[folded] = variants.get(folded, folded) + char
    return variants
