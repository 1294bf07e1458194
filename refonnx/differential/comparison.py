"""What a comparison found."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from onnx import ModelProto, NodeProto

from refonnx.differential.elements import Kind
from refonnx.differential.examiner import Examiner
from refonnx.runtime.outputs import Outputs
from refonnx.values.dtypes import Value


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


@dataclass(frozen=True, slots=True)
class Element:
    index: tuple[int, ...]
    expected: Any
    actual: Any
    distance: float
    allowed: float


@dataclass(frozen=True, slots=True)
class Discrepancy:
    """How one output is wrong."""

    output: str
    path: str  # inside a sequence or a map
    kind: Kind
    expected: str = ""  # These two describe a structure, a type or a shape.
    actual: str = ""
    wrong: int = 0  # The rest is of values.
    size: int = 0
    worst: tuple[Element, ...] = ()  # the worst first


@dataclass(frozen=True, eq=False, repr=False)
class Evidence:
    """What a report is built from. Not public: it changes with the method."""

    examiner: Examiner
    discrepancy: Discrepancy | None = None
    log: str = ""
    open_points: tuple[str, ...] = ()  # those that masked something
    node_by_node: bool = False  # whether every node was replayed alone, and none failed
    version: int | None = None  # of the culprit's operator
    is_elementwise: bool = False  # whether the culprit is
    operands: Outputs | None = None  # the culprit's, as the oracle computed them
    alone: "Comparison | None" = None  # the culprit's failure as a model of its own


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The verdict on one model and its feeds, as plain data."""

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


def evidence_of(report: Comparison) -> Evidence:
    return report._evidence
