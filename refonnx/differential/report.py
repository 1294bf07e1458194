"""What a comparison found."""

import os
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnx import ModelProto, NodeProto

from refonnx.differential.judge import Discrepancy
from refonnx.runtime.outputs import Outputs
from refonnx.values.dtypes import Value

if TYPE_CHECKING:
    from refonnx.differential.examine import Examiner


class Verdict(StrEnum):
    MATCH = "match"
    MISMATCH = "mismatch"
    INCONCLUSIVE = "inconclusive"  # Nothing is wrong, but too little could be checked.
    UNSUPPORTED = "unsupported"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"


# The verdicts that put the backend at fault.
FAULTS = frozenset({Verdict.MISMATCH, Verdict.ERROR, Verdict.CRASH, Verdict.TIMEOUT})


@dataclass(frozen=True, eq=False, repr=False)
class Evidence:
    """What a report is built from. Not public: it changes with the method."""

    examiner: "Examiner"
    discrepancy: Discrepancy | None = None
    log: str = ""
    open_points: tuple[str, ...] = ()  # those that masked something
    node_by_node: bool = False  # whether every node was replayed alone, and none failed
    version: int | None = None  # of the culprit's operator
    is_elementwise: bool = False  # whether the culprit is
    operands: Outputs | None = None  # the culprit's, as the oracle computed them
    alone: "Report | None" = None  # the culprit's failure as a model of its own


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The verdict on one model and its feeds. `str(report)` explains it."""

    verdict: Verdict
    backend: str
    model: ModelProto
    feeds: dict[str, Value]
    expected: Outputs
    actual: list[Value] | None
    _evidence: Evidence
    checked: float = 0.0  # the share of elements that were held to a meaningful tolerance
    culprit: NodeProto | None = None
    conventions: tuple[str, ...] = ()  # that decide the worst element
    message: str = ""  # the backend's, if it gave no result

    # These import what they need when called, since all of it is built on this class.

    def shrink(self) -> "Report":
        """A report whose model and feeds are minimal, and fail in the same way."""
        from refonnx.differential.shrink import shrink

        return shrink(self)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write a reproducer into a new or empty folder."""
        from refonnx.differential.output.reproducer import save

        return save(self, Path(folder))

    def to_dict(self) -> dict[str, Any]:
        """The report as `refonnx diff --json` prints it."""
        from refonnx.differential.output.explain import as_document

        return as_document(self)

    def __str__(self) -> str:
        from refonnx.differential.output.explain import as_text

        return as_text(self)

    def __repr__(self) -> str:
        at = f" at {self.culprit.op_type}" if self.culprit else ""
        return f"<Report: {self.verdict} on {self.backend}{at}>"


def evidence_of(report: Report) -> Evidence:
    return report._evidence
