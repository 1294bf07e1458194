"""What a comparison found."""

import math
from dataclasses import dataclass, field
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
QUANTISED = "quantised"  # the note of a layer that only one of two models quantises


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
    # If no element is wrong on its own: which are wrong together, or "a gain" or "a bias",
    pattern: str = ""
    excess: float | None = None  # and by how many times that passes what is allowed


@dataclass(frozen=True, slots=True)
class OutputRow:
    """The verdict on one output. A figure is None if the backend gave nothing to compare."""

    name: str
    verdict: Verdict
    checked: float = 0.0
    error: float | None = None  # relative RMS
    allowed: float | None = None  # the same for an error, spread over it, that would be seen
    max_error: float | None = None  # absolute
    cosine: float | None = None


@dataclass(frozen=True, slots=True)
class LayerRow(OutputRow):
    """One value of the graph. Its `error` is what its layer made, and not what that was handed."""

    node: str = ""
    operator: str = ""
    module: str = ""  # PyTorch's, if the export names it
    total: float | None = None  # the error with all that came before
    effect: float | None = None  # the worst output's error, if only this layer erred
    note: str = ""

    @property
    def decibels(self) -> float | None:
        """The signal over the noise that the layer adds."""
        return -20 * math.log10(self.error) if self.error and self.error < math.inf else None


@dataclass(frozen=True, slots=True)
class Layers:
    rows: tuple[LayerRow, ...]  # in graph order
    missing: tuple[str, ...] = ()  # the values that a dump lacks
    first: str = ""  # the first wrong value,
    stretch: tuple[NodeProto, ...] = ()  # the nodes that may be to blame for it,
    edge: tuple[str, ...] = ()  # and the compared values that they start from
    of_two_models: bool = False


@dataclass(frozen=True, slots=True)
class Overflow:
    """A declared type overflows where a wider one would not, and that changes an output."""

    nodes: tuple[NodeProto, ...]
    dtype: str
    followed: str  # the result that the backend gave: declared, wide or neither


@dataclass(frozen=True, eq=False, repr=False)
class Evidence:
    """What a report is built from. Not public: it changes with the method."""

    examiner: Examiner
    discrepancy: Discrepancy | None = None
    log: str = ""
    open_points: tuple[str, ...] = ()  # those that masked something
    rows: list[OutputRow] = field(default_factory=list)  # see `examine.output_rows`
    overflow: Overflow | None = None
    node_by_node: bool = False  # whether every node was replayed alone, and none failed
    version: int | None = None  # of the culprit's operator
    is_elementwise: bool = False  # whether the culprit is
    operands: Outputs | None = None  # the culprit's, as the oracle computed them
    alone: "Comparison | None" = None  # the culprit's or the region's failure as a model of its own
    region: tuple[NodeProto, ...] = ()  # nodes that fail together, although each passes alone
    inside: "Comparison | None" = None  # the failure of the culprit's body
    is_probe: bool = False  # whether `alone` ran on whole numbers, and not on the oracle's values
    fired: tuple[str, ...] = ()  # the backend's passes that changed the graph, if it tells
    cure: tuple[str, ...] = ()  # the backend's passes without which the failure goes away
    layers: Layers | None = None  # from a dump or a second model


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
    conventions: tuple[str, ...] = ()  # that decide the failure
    message: str = ""  # the backend's, if it gave no result
    optimizer: str | None = None  # the pass of the backend's optimiser that is at fault


def evidence_of(report: Comparison) -> Evidence:
    return report._evidence
