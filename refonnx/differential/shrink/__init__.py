"""Making a failure as small as it can be: fewer nodes, then shorter axes, then plainer values."""

from dataclasses import replace

from refonnx.differential.comparison import Comparison, Verdict, evidence_of
from refonnx.differential.examine import examine
from refonnx.differential.optimizer import blaming
from refonnx.differential.shrink import bodies, nodes, numbers, shapes
from refonnx.differential.shrink.failure import Failure, cause_of
from refonnx.differential.shrink.search import LimitReached, Search, ShrinkLimits
from refonnx.errors import RefOnnxError
from refonnx.runtime.load import fits_in_a_message
from refonnx.runtime.violations import without_model_warnings

__all__ = ["ShrinkLimits", "cause_of", "shrink"]

PASSES = (
    ("nodes", nodes.fewer_outputs),
    ("nodes", nodes.fewer_nodes),
    ("nodes", nodes.bypasses),
    ("nodes", bodies.entered),
    ("nodes", bodies.hollowed),
    ("nodes", bodies.without_identities),
    ("nodes", nodes.plainer_nodes),
    ("shapes", bodies.loosened),
    ("shapes", shapes.shorter_axes),
    ("shapes", shapes.lower_ranks),
    ("shapes", shapes.shorter_sequences),
    ("values", numbers.plainer_values),
)
FEW_NODES = 16  # A pattern up to this size is worth replaying node by node once more.


def shrink(report: Comparison, limits: ShrinkLimits | None = None) -> Comparison:
    """The smallest report found that fails in the same way. A passing one is returned as it is."""
    if report.verdict in (Verdict.MATCH, Verdict.INCONCLUSIVE):
        return report
    evidence = evidence_of(report)
    if evidence.examiner.runner is None or not evidence.examiner.replays:
        raise RefOnnxError(
            "recorded outputs, or those of another model, cannot be shrunk: "
            "shrinking runs the backend on smaller models\n"
            "Give the backend to refonnx.diff, or save the report as it is."
        )
    with without_model_warnings():  # The first comparison has said it.
        if report.culprit is None and not evidence.node_by_node:
            report = _located(report)
        search = Search(report, limits or ShrinkLimits())
        try:
            _reduce(search, report)
        except LimitReached:
            return search.result()
        small = search.result()
        if small is report or small.culprit or len(small.model.graph.node) > FEW_NODES:
            return small
        return _located(small)


def _located(report: Comparison) -> Comparison:
    examiner, cure = evidence_of(report).examiner, evidence_of(report).cure
    again = examine(replace(examiner, suspects=cure), report.model, report.feeds)
    if again.verdict != report.verdict:
        return report
    return blaming(again, cure) if report.optimizer else again


def _reduce(search: Search, report: Comparison) -> None:
    starts = (x for x in _starts(report) if fits_in_a_message(x[0].model))
    if not any(search.begin(start, failure) for start, failure in starts):
        return
    # Each stage starts over when it gains, since a later pass can unlock an earlier one.
    while any(_run_stage(search, stage) for stage in ("nodes", "shapes", "values")):
        pass


def _run_stage(search: Search, stage: str) -> bool:
    gains = [search.improve(stage, moves) for name, moves in PASSES if name == stage]
    return any(gains)


def _starts(report: Comparison) -> list[tuple[Comparison, Failure]]:
    """The culprit's own failure, if it is the one reported, and then the whole model."""
    alone = evidence_of(report).alone
    if alone is None:
        return [(report, Failure.of(report))]
    # A wrong type or shape reaches the model's outputs as wrong values, so the node's own counts.
    if report.verdict == Verdict.MISMATCH or Failure.of(report).recurs_in(alone):
        return [(alone, Failure.of(alone)), (report, Failure.of(report))]
    # Alone, the culprit gives a result that fails its reader, or it has an error of another cause.
    to_blame = report.culprit if alone.verdict == Verdict.MISMATCH else None
    return [(report, Failure.of(replace(report, culprit=to_blame)))]
