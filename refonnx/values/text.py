"""Text from people and for people: files however an editor saved them, and messages."""

import difflib
import json
from collections.abc import Callable, Iterable


def decode_text(data: bytes) -> str:
    """UTF-8, -16 or -32, with or without a byte order mark, and any line ending.

    Raises UnicodeDecodeError for anything else.
    """
    text = data.decode(json.detect_encoding(data))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def printable(text: str) -> str:
    """Text that a terminal shows and does not obey."""
    return "\n".join(map(one_line, text.split("\n")))


def one_line(text: str) -> str:
    """The same for a name, in which a newline could forge a line of a report."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def as_str(text: str | bytes) -> str:
    """Protobuf gives bytes for a name that is not UTF-8."""
    return text if isinstance(text, str) else text.decode(errors="backslashreplace")


def suggestion(name: object, known: Iterable[str], spelt: Callable[[str], str] = str) -> str:
    """The end of a message about an unknown name, if a known one is spelt much like it."""
    spellings = {spelt(x).casefold(): x for x in sorted(filter(None, known), key=len, reverse=True)}
    near = difflib.get_close_matches(str(name).casefold(), spellings, n=1)
    return f": did you mean {spellings[near[0]]!r}?" if near else ""
