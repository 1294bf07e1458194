"""Printing. Names from a model stay text: they are never markup or terminal codes."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from refonnx.values.text import printable

FINE, BACKEND_AT_FAULT, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="backslashreplace")
    width = None if stream.isatty() else 200
    return Console(file=stream, width=width, markup=False, emoji=False, highlight=False)


def say(text: str = "") -> None:
    console().print(printable(text), soft_wrap=True)


def complain(level: str, message: str) -> None:
    style = "red" if level == "error" else "yellow"
    console(stderr=True).print(f"{level}: {printable(message)}", style=style, soft_wrap=True)


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], *, numeric: Sequence[str] = ()
) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        justify: Any = "right" if header in numeric else "left"
        table.add_column(printable(header), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    console().print(table)


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))
