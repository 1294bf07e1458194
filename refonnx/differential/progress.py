"""A progress bar for one comparison."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from refonnx.differential.examiner import Progress, no_progress
from refonnx.errors import LimitError


@contextmanager
def deadline(progress: Progress, seconds: float | None) -> Iterator[Progress]:
    """The same progress, which ends the block's work at its first step after so long."""
    end = time.monotonic() + (seconds or math.inf)

    def report(stage: str, done: int, total: int | None) -> None:
        if time.monotonic() > end:
            raise LimitError(f"the work passed its time limit of {seconds:g} seconds, at: {stage}")
        progress(stage, done, total)

    yield report
    report("concluding", 0, None)  # A replay that ran out of time has checked nothing.
    end = math.inf


@contextmanager
def progress_bar(shown: bool) -> Iterator[Progress]:
    """On standard error, and gone when the block ends. Later calls of what it yields do nothing."""
    if not shown:
        yield no_progress
        return
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    stderr = console.Console(stderr=True)
    with progress.Progress(
        *columns, console=stderr, transient=True, disable=not stderr.is_terminal
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda stage, done, total: bar.update(
            task, description=stage, completed=done, total=total
        )
