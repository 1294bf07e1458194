"""An assertion for test suites."""

import hashlib
import os
from pathlib import Path
from typing import Any

from refonnx.differential.api import diff
from refonnx.differential.comparison import FAULTS, Verdict
from refonnx.differential.report import Report
from refonnx.runtime.load import ModelSource
from refonnx.runtime.session import Feeds

__all__ = ["assert_matches"]

__tracebackhide__ = True  # pytest leaves this module's frames out of a failure,
__unittest = True  # and so does unittest.


def assert_matches(
    model: ModelSource,
    feeds: Feeds | None = None,
    backend: Any = "onnxruntime",
    *,
    allow: tuple[str, ...] = (),
    save: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Report:
    """Raise AssertionError, with the report, unless the verdict is `match` or one of `allow`.

    save: a folder in which each failure is shrunk and gets a reproducer's folder of its own.
    options: those of `refonnx.diff`.
    """
    passing = {Verdict.MATCH, *map(Verdict, (allow,) if isinstance(allow, str) else allow)}
    report = diff(model, feeds, backend, **options)
    if report.verdict in passing:
        return report
    lines = [str(report)]
    if report.verdict not in FAULTS:
        lines.append(f"  to let this pass: allow=({str(report.verdict)!r},)")
    elif save is not None:
        lines.append(f"  reproducer   {_save_once(report.shrink(), Path(save))}")
    raise AssertionError("\n".join(lines))


def _save_once(report: Report, parent: Path) -> Path:
    """Named by its content, since Hypothesis runs a failing example several times."""
    content = report.model.SerializeToString(deterministic=True) + str(report).encode()
    folder = parent / f"{report.verdict}-{hashlib.sha256(content).hexdigest()[:10]}"
    return folder if folder.exists() else report.save(folder)
