"""The flags that campaigns share: a baseline, and report files. Call `check`, work, `finish`."""

import argparse
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from refonnx.cli.console import (
    BACKEND_AT_FAULT,
    BAD_INPUT,
    FINE,
    INTERRUPTED,
    complain,
    print_json,
    say,
)
from refonnx.cli.flags import configure_fail_on
from refonnx.errors import RefOnnxError
from refonnx.values.saving import replacing_file

# The campaigns are imported when they are needed, so that the other commands start quickly.
if TYPE_CHECKING:
    from refonnx.campaigns.baseline import Known
    from refonnx.campaigns.results import Results

FORMATS = {"junit": "JUnit XML", "markdown": "Markdown", "html": "one self-contained page"}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reports").add_argument
    configure_fail_on(add)
    add("--baseline", type=Path, metavar="FILE", help="known failures: only a new one exits 1")
    add("--update-baseline", action="store_true", help="add new failures to it, drop fixed ones")
    for flag, what in FORMATS.items():
        add(f"--{flag}", type=Path, metavar="FILE", help=f"write {what}")


def check(args: argparse.Namespace, *more_files: Path | None) -> None:
    """Before the work, so that no result is computed and then lost."""
    if args.update_baseline and not args.baseline:
        raise RefOnnxError("--update-baseline needs --baseline FILE")
    baseline_of(args)
    written = [path for path in (*(getattr(args, flag) for flag in FORMATS), *more_files) if path]
    named = [path.resolve() for path in (*written, args.baseline) if path]
    for path in named:
        if named.count(path) > 1 and not path.is_char_device():
            raise RefOnnxError(f"{path} is named by two flags: one would overwrite the other")
    for path in [*written, *[args.baseline] * args.update_baseline]:
        require_writable(path)


def require_writable(path: Path) -> None:
    if path.is_dir():
        raise RefOnnxError(f"cannot write {path}: it is a folder")
    if not _is_stream(path):
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise RefOnnxError(
                f"cannot write {path}: {folder} is not a folder that we may write in"
            )


def baseline_of(args: argparse.Namespace) -> "list[Known] | None":
    from refonnx.campaigns.baseline import read_baseline

    if not args.baseline:
        return None
    if not args.baseline.exists():
        if args.update_baseline:
            return []
        raise RefOnnxError(f"there is no baseline {args.baseline}: --update-baseline makes it")
    return read_baseline(args.baseline)


class Writes:
    """A file that cannot be written costs neither the others nor the verdict."""

    def __init__(self) -> None:
        self.failed: list[Path] = []

    @contextlib.contextmanager
    def to(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (OSError, RefOnnxError) as error:
            self.failed.append(path)
            complain("error", f"cannot write {path}: {getattr(error, 'strerror', None) or error}")


def finish(args: argparse.Namespace, results: "Results", writes: Writes | None = None) -> int:
    """Write the files, print the results, and return the exit code."""
    from refonnx.campaigns.baseline import standing_of, updated, write_baseline
    from refonnx.reports.document import as_document
    from refonnx.reports.junit import as_junit
    from refonnx.reports.markdown import as_markdown
    from refonnx.reports.page import as_page
    from refonnx.reports.text import as_text

    baseline, writes = baseline_of(args), writes or Writes()
    standing = None if baseline is None else standing_of(results, baseline)
    if args.update_baseline:
        with writes.to(args.baseline):
            write_baseline(args.baseline, updated(baseline or [], results))
    for flag, render in {"junit": as_junit, "markdown": as_markdown, "html": as_page}.items():
        if path := getattr(args, flag):
            with writes.to(path):
                write_text(path, render(results, standing))
    if args.json:
        print_json(as_document(results, standing))
    else:
        say(as_text(results, standing))
        if args.update_baseline and args.baseline not in writes.failed:
            say(f"updated {args.baseline}")
    if results.interrupted:
        return INTERRUPTED
    failures = results.failures if standing is None else standing.new
    if failures and not args.update_baseline:
        return BACKEND_AT_FAULT
    if results.void:
        complain("error", results.void)
    return BAD_INPUT if results.void or writes.failed else FINE


def write_text(path: Path, text: str) -> None:
    """Whole or not at all, where it is a file."""
    data = text.encode(errors="backslashreplace")
    if _is_stream(path):
        with contextlib.suppress(BrokenPipeError):
            path.write_bytes(data)
        return
    with replacing_file(path.resolve()) as scratch:
        scratch.write_bytes(data)


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()
