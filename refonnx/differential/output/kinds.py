"""Whether a failure breaks the specification's text, only a convention, or is poor accuracy."""

import math
from collections.abc import Sequence

from refonnx.differential.comparison import FAULTS, Comparison, Element, evidence_of
from refonnx.differential.examine import output_rows
from refonnx.ops.core.registry import facts_of
from refonnx.runtime.plan import Step
from refonnx.runtime.session import Session, graph_of

KINDS = {
    "breach": "the specification defines the result, and the backend does not give it",
    "convention": "the specification is silent here, and the backend departs from settled practice",
    "accuracy": "the result is close, and the specification sets no accuracy; "
    "a small slip in a formula looks the same",
}
CLOSE = 0.01  # relative RMS error, which covers a float32 result that was computed in 16 bits
CLOSE_INTEGER = 2.0**-22  # relative, as for a large integer that went through a float
STATED = {"quantize-saturates"}  # It can be waived, but the text does ask for it.


def kind_of(report: Comparison, part: Comparison) -> str | None:
    """`part` is the smallest piece of the model that shows the failure."""
    if report.verdict not in FAULTS:
        return None
    if (layers := evidence_of(report).layers) and layers.of_two_models:
        return None  # Both ran on the oracle, so no backend has broken anything.
    if set(report.conventions) - STATED:
        return "convention"
    return "accuracy" if _is_close(part) and _computes(part) else "breach"


def _is_close(report: Comparison) -> bool:
    discrepancy = evidence_of(report).discrepancy
    if discrepancy is None or not discrepancy.worst or not all(map(_is_off, discrepancy.worst)):
        return False
    if isinstance(discrepancy.worst[0].expected, int):
        return all(x.distance <= CLOSE_INTEGER * abs(x.expected) for x in discrepancy.worst)
    if not any(x.expected for x in discrepancy.worst) and not _may_cancel(report):
        return False
    row = next((row for row in output_rows(report) if row.name == discrepancy.output), None)
    return row is not None and row.error is not None and row.error <= CLOSE


def _is_off(element: Element) -> bool:
    """Both are numbers, and differ by more than the sign of a zero."""
    return not isinstance(element.expected, str | bool) and 0 < element.distance < math.inf


def _computes(report: Comparison) -> bool:
    """What is only moved has no rounding to lose digits in."""
    return not all(facts_of(step.operator).copies for step in _steps(report))


def _may_cancel(report: Comparison) -> bool:
    """Only rounded terms that cancel can miss a zero. One exact operation gives it in any type."""
    operators = [step.operator for step in _steps(report)]  # None calls a function.
    return len(operators) > 1 or any(x is None or x.numerics != "exact" for x in operators)


def _steps(report: Comparison) -> Sequence[Step]:
    return graph_of(Session(report.model)).steps
