"""Printing. Names from a model stay text: they are never markup or terminal codes."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from refonnx.values.text import one_line, printable

FINE, BACKEND_AT_FAULT, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


class _Stream:
    """A standard stream whose reader may leave, as `head` does. The exit code stays the same."""

    def __init__(self, stream: Any, ignored: type[OSError]) -> None:
        self._stream, self._ignored = stream, ignored

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, act: Callable[[], object]) -> None:
        try:
            act()
        except OSError as error:
            # Or Python's last flush would fail too, and change the exit code.
            with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if not isinstance(error, self._ignored):
                raise


@contextlib.contextmanager
def steady_streams() -> Iterator[None]:
    with open(os.devnull, "w", encoding="utf-8") as nowhere:  # for one that was closed at the start
        out: Any = _Stream(sys.stdout or nowhere, BrokenPipeError)
        err: Any = _Stream(sys.stderr or nowhere, OSError)
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            try:
                yield
            finally:
                with contextlib.suppress(OSError):
                    out.flush()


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
        table.add_column(one_line(header), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*(one_line(str(cell)) for cell in row))
    console().print(table)


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, indent=2, allow_nan=False), flush=True)
