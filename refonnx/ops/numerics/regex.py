"""RE2's regular expressions. Python's differ in meaning, and can take exponential time."""

import re
from collections.abc import Callable
from typing import Any, TypeAlias

from refonnx.errors import ExecutionError, UnsupportedError
from refonnx.ops.core.checks import require
from refonnx.ops.core.context import check_deadline

_MOST_BYTES = 500_000  # RE2 writes to stderr about a million terms, whatever its options say.
_MOST_OPTIONAL = 30_000  # RE2 compiles a run of optional terms in quadratic time.
_MOST_CLASSES = 5_000  # It spells out each Unicode class before it counts any memory.
_MEMORY = 64 << 20  # enough for the largest repeat of the largest class
_OPTIONAL = re.compile(r"\?|\{(\d{1,4}),(\d{1,4})\}")


# From a text in UTF-8 and a position, to where the next match starts and ends.
Finder: TypeAlias = Callable[[bytes, int], tuple[int, int] | None]


def _re2() -> Any:
    try:
        import re2
    except ImportError:  # It is not installed with refonnx on a free-threaded Python.
        raise UnsupportedError("regular expressions need RE2: pip install google-re2") from None
    return re2


def _checked(pattern: str) -> tuple[bytes, Any]:
    """The pattern as RE2 takes it, and the options to compile it with."""
    re2 = _re2()
    source = utf8(pattern)
    for count, most, what in (
        (len(source), _MOST_BYTES, "bytes"),
        (_optional_terms(pattern), _MOST_OPTIONAL, "optional repeats"),
        (pattern.lower().count(r"\p"), _MOST_CLASSES, "Unicode classes"),
    ):
        require(count <= most, f"the pattern is too large: it has over {most:,} {what}")
    options = re2.Options()
    options.log_errors, options.max_mem = False, _MEMORY
    return source, options


def longest_finder(pattern: str) -> Finder:
    """Finds the leftmost match, and of those the longest."""
    re2 = _re2()
    source, options = _checked(pattern)
    options.longest_match = options.never_capture = True
    try:
        compiled = re2.compile(source, options)
    except re2.error:
        raise ExecutionError(f"the pattern is not valid RE2: {_fault(source, options)}") from None

    def find(text: bytes, start: int) -> tuple[int, int] | None:
        check_deadline()
        match = compiled.search(text, start)
        return match and match.span()

    return find


def full_matcher(pattern: str) -> Callable[[str], bool]:
    """Tells whether a whole text matches, in time linear in the text."""
    re2 = _re2()
    source, options = _checked(pattern)
    # A set of one, since `fullmatch` also tracks every named group, at a cost for each byte.
    patterns = re2.Set.FullMatchSet(options)
    try:
        patterns.Add(source)
    except re2.error:
        raise ExecutionError(f"the pattern is not valid RE2: {_fault(source, options)}") from None
    try:
        patterns.Compile()
    except re2.error:
        raise ExecutionError("the pattern is too large for RE2") from None

    def matches(text: str) -> bool:
        check_deadline()
        return bool(patterns.Match(utf8(text)))

    return matches


def utf8(text: str) -> bytes:
    """RE2 reads a lone surrogate as one character."""
    return text.encode(errors="surrogatepass")


def from_utf8(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


def _optional_terms(pattern: str) -> int:
    """As written, so a question mark with another meaning counts too."""
    counts = _OPTIONAL.findall(pattern)
    return sum(max(int(most) - int(least), 0) if most else 1 for least, most in counts)


def _fault(source: bytes, options: Any) -> str:
    """A set does not say why it cannot parse a pattern, but a single pattern does."""
    re2 = _re2()
    try:
        re2.compile(source, options)
    except re2.error as error:
        cause, _, part = error.args[0].decode(errors="replace").partition(": ")
        return f"{cause} in {part[:60]!r}" if part else cause
    return "RE2 gives no cause"
