"""When two reports show the same failure."""

import math
import re
from dataclasses import dataclass, replace
from typing import Self

from onnx import ModelProto

from refonnx.differential.comparison import Comparison, Element, Verdict, evidence_of
from refonnx.differential.output.sentence import cause_lines
from refonnx.graph.walk import (
    all_nodes,
    index_functions,
    operator_of,
    stored_nodes,
    through_functions,
)

CLEAR = 16  # times its tolerance: an error this large is beyond doubt, and may not get smaller
SLACK = 0.9  # of a lesser error must remain, since tolerances move a little as a model shrinks

_WRAPPER = re.compile(r"Status Message:|Caused by:?")
_WORD = re.compile(r"[\w./]*\w")
_QUOTED = re.compile(r"""(?<!\w)(?:'[^'\n]*'|"[^"\n]*")""")
_NUMBER = re.compile(r"0x[0-9a-f]+|-?\d+(?:\.\d*)?(?:e[-+]?\d+)?|\b(?:nan|inf)\b")
_BLANKS = re.compile(r"[\s#,?()\[\]{}]+")


@dataclass(frozen=True, slots=True)
class Failure:
    report: Comparison
    names: frozenset[str]
    operators: frozenset[str]  # One of these must remain, unless there are none.
    least_excess: float

    @classmethod
    def of(cls, report: Comparison) -> Self:
        culprits = [] if report.culprit is None else [report.culprit]
        inside = through_functions(culprits, index_functions(report.model.functions))
        operators = frozenset(operator_of(node) for node, _ in inside)
        return cls(report, names_in(report.model), operators, min(CLEAR, SLACK * _excess(report)))

    def may_lie_in(self, model: ModelProto) -> bool:
        present = map(operator_of, all_nodes(model.graph.node))
        return not self.operators or not self.operators.isdisjoint(present)

    def recurs_in(self, other: Comparison) -> bool:
        # Both lose the same words, since a name such as "input" is also a word of the message.
        names = self.names | names_in(other.model)
        same = _cause(_unwrapped(other), names) == _cause(_unwrapped(self.report), names)
        return same and _excess(other) >= self.least_excess and not is_vaguer(other, self.report)


def _unwrapped(report: Comparison) -> Comparison:
    """An error inside a subgraph is the same one once its nodes stand in the main graph."""
    if report.verdict != Verdict.ERROR:
        return report
    return replace(report, message="\n".join(cause_lines(report.message)) or report.message)


def is_vaguer(report: Comparison, than: Comparison) -> bool:
    """Whether it meets another open point. A reproducer that does is open to dispute."""
    return not set(evidence_of(report).open_points) <= set(evidence_of(than).open_points)


def cause_of(report: Comparison) -> tuple[str, str]:
    """The verdict and what sets the failure apart, without its numbers and names."""
    return _cause(report, names_in(report.model))


def _cause(report: Comparison, names: frozenset[str]) -> tuple[str, str]:
    verdict, discrepancy = str(report.verdict), evidence_of(report).discrepancy
    if discrepancy is not None:
        return verdict, _nature(discrepancy.worst[0]) if discrepancy.worst else discrepancy.kind
    if report.verdict == Verdict.TIMEOUT:
        return verdict, ""
    if report.verdict == Verdict.CRASH and (signal := re.search(r"SIG[A-Z]+", report.message)):
        return verdict, signal[0]
    # What wraps the root cause tells where the node sits, which shrinking changes.
    text = _WRAPPER.split(report.message)[-1]
    for name in sorted((n for n in names if not _WORD.fullmatch(n)), key=lambda n: (-len(n), n)):
        text = text.replace(name, "#")
    text = _WORD.sub(lambda word: "#" if word[0] in names else word[0], _QUOTED.sub("#", text))
    return verdict, _BLANKS.sub(" ", _NUMBER.sub("#", text)).strip()


def _nature(worst: Element) -> str:
    """A lost NaN, an overflow and a wrong number are different bugs of one operator."""
    if worst.expected == worst.actual == 0:
        return "the sign of zero"
    expected, actual = (
        "NaN" if x == "NaN" else "infinity" if x in ("Infinity", "-Infinity") else "a value"
        for x in (worst.expected, worst.actual)
    )
    return "value" if expected == actual == "a value" else f"{actual} for {expected}"


def _excess(report: Comparison) -> float:
    """How many times its tolerance the worst element is off."""
    discrepancy = evidence_of(report).discrepancy
    if discrepancy is not None and discrepancy.excess is not None:
        return discrepancy.excess
    if discrepancy is None or not discrepancy.worst or not discrepancy.worst[0].allowed:
        return math.inf
    return discrepancy.worst[0].distance / discrepancy.worst[0].allowed


def names_in(model: ModelProto) -> frozenset[str]:
    names = (
        name for node in stored_nodes(model) for name in (node.name, *node.input, *node.output)
    )
    return frozenset(name for name in names if name.strip())
