"""Text files, however an editor saved them."""

import json


def decode_text(data: bytes) -> str:
    """UTF-8, -16 or -32, with or without a byte order mark, and any line ending.

    Raises UnicodeDecodeError for anything else.
    """
    text = data.decode(json.detect_encoding(data))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def printable(text: str) -> str:
    """Text that a terminal shows and does not obey."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
