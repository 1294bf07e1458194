"""A progress bar for one comparison."""

from collections.abc import Iterator
from contextlib import contextmanager

from refonnx.differential.examiner import Progress, no_progress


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
