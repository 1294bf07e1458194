"""From a model and a backend to a verdict: end to end first, then in parts where that helps."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnx import ModelProto

from refonnx.backends import Outcome
from refonnx.backends.refusals import refuses_empty_tensors
from refonnx.differential.comparison import Comparison, Evidence, OutputRow, Verdict, evidence_of
from refonnx.differential.conventions_met import deciding_conventions
from refonnx.differential.examiner import Examiner, Subject
from refonnx.differential.formats import EVERY_OPERATOR
from refonnx.differential.locate import Locator
from refonnx.differential.optimizer import with_optimizer
from refonnx.differential.oracle_run import OracleRun, run_oracle
from refonnx.differential.overflow import judge_either
from refonnx.runtime.feeds import release
from refonnx.runtime.session import Session, accepted_feeds, session_scope
from refonnx.runtime.violations import without_model_warnings
from refonnx.values.dtypes import Value

BLUNT = 1e-3  # An output that is allowed more than this could hide a fault that a part would show.
USELESS = 0.1  # Arithmetic in 16 bits is no excuse for an error over this.
REAL_SIZE = 4096  # elements in an operand. In fewer, one ill-conditioned value can decide that.
SMALL_RUN = 20_000  # elements: below this, no error has room to hide


def examine(
    examiner: Examiner,
    model: ModelProto,
    feeds: Mapping[str, Any],
    recorded: Sequence[Value] | None = None,
    *,
    locate: bool = True,
    measure: bool = False,
) -> Comparison:
    """Judge the runner, or `recorded` outputs. Without `locate` the backend runs only once.

    With `measure`, a pass has its figures too. If the oracle itself refuses the model or the
    feeds, that error is raised.
    """
    subject = subject_of(examiner, model, feeds)
    with without_model_warnings():  # The model's first load has said it.
        examiner.progress("running the oracle", 0, None)
        oracle = run_oracle(subject.session, subject.feeds, examiner.settings.waive)
        replay = locate and examiner.runner is not None and examiner.replays
        is_large = oracle.work.elements > SMALL_RUN
        if replay and is_large and oracle.work.has_halves and not examiner.settings.is_fixed:
            subject = _widening(subject, Locator(subject, examine).widened_operators())
        report = _end_to_end(subject, oracle, recorded, measure=measure or (replay and is_large))
        if oracle.work.largest >= REAL_SIZE and oracle.work.has_halves and _is_useless(report):
            strict = _widening(subject, EVERY_OPERATOR)
            again = _end_to_end(strict, oracle, report.actual, measure=measure)
            subject, report = (
                (strict, again) if again.verdict == Verdict.MISMATCH else (subject, report)
            )
        if report.verdict not in (Verdict.MATCH, Verdict.INCONCLUSIVE):
            return _located(subject, report, replay) if examiner.replays else report
        if not replay or report.actual is None or examiner.settings.is_fixed:
            return report
        rows = evidence_of(report).rows
        is_blunt = is_large and any((row.allowed or 0) > BLUNT for row in rows)
        is_far = report.checked < 1 and (
            is_large or bool(examiner.settings.waive) or any(row.error for row in rows)
        )
        if is_blunt or is_far or oracle.work.has_long_halves:
            report = Locator(subject, examine).sharpened(
                report, regions=is_blunt or is_far, sums=oracle.work.has_long_halves
            )
        return with_optimizer(report, examine)


def subject_of(
    examiner: Examiner, model: ModelProto, feeds: Mapping[str, Any], session: Session | None = None
) -> Subject:
    """With feeds of its own, which the caller cannot change afterwards."""
    session = session or Session(model, limits=examiner.limits)
    with session_scope(session):
        accepted = accepted_feeds(session, feeds)
        own = dict(zip(accepted, release(list(accepted.values())), strict=True))
    return Subject(examiner, model, session, own)


def _located(subject: Subject, report: Comparison, replay: bool) -> Comparison:
    report = with_optimizer(report, examine) if replay else report
    report = Locator(subject, examine).located(report, replay)
    # A second fault may keep the whole model failing without the pass.
    is_open = report.optimizer is None and evidence_of(report).alone is not None
    return with_optimizer(report, examine) if is_open else report


def _widening(subject: Subject, operators: frozenset[str]) -> Subject:
    examiner = subject.examiner
    return replace(subject, examiner=replace(examiner, widened=examiner.widened | operators))


def _is_useless(report: Comparison) -> bool:
    rows = evidence_of(report).rows
    undecided = (row for row in rows if row.verdict == report.verdict == Verdict.INCONCLUSIVE)
    return any((row.error or 0) > USELESS for row in undecided)


def _end_to_end(
    subject: Subject, oracle: OracleRun, recorded: Sequence[Value] | None, measure: bool
) -> Comparison:
    examiner, runner = subject.examiner, subject.examiner.runner
    if recorded is None and runner is not None:
        examiner.progress(f"running {runner.name}", 0, None)
        outcome = runner.run(subject.model, subject.feeds)
    else:
        outcome = Outcome("ok", list(recorded or ()))
    evidence = Evidence(examiner, None, outcome.log, tuple(oracle.met), fired=outcome.fired)
    name = runner.name if runner else "recorded outputs"
    facts = (name, subject.model, subject.feeds, oracle.outputs, outcome.outputs)
    if outcome.outputs is None:
        return Comparison(
            _verdict_without_outputs(outcome, oracle), *facts, evidence, message=outcome.message
        )
    judgement, overflow = judge_either(subject, oracle, outcome.outputs, measure=measure)
    evidence = replace(
        evidence, discrepancy=judgement.discrepancy, rows=judgement.rows, overflow=overflow
    )
    conventions = deciding_conventions(subject, judgement)
    return Comparison(
        judgement.verdict,
        *facts,
        evidence,
        judgement.checked,
        conventions=conventions,
        message=outcome.message,
    )


def _verdict_without_outputs(outcome: Outcome, oracle: OracleRun) -> Verdict:
    verdict = Verdict(outcome.status)
    if verdict == Verdict.UNSUPPORTED and refuses_empty_tensors(outcome.message):
        verdict = verdict if oracle.work.has_empty else Verdict.ERROR
    return Verdict.INCONCLUSIVE if verdict == Verdict.ERROR and oracle.may_refuse else verdict


def output_rows(report: Comparison) -> list[OutputRow]:
    """A pass needs few twins, and often none. So what was allowed is measured when asked for."""
    evidence = evidence_of(report)
    if not evidence.rows:
        return [OutputRow(name, report.verdict) for name, _ in report.expected.items()]
    is_unmeasured = (row.allowed is None and (row.checked or row.error) for row in evidence.rows)
    if report.actual is not None and evidence.layers is None and any(is_unmeasured):
        with without_model_warnings():
            session = Session(report.model, limits=evidence.examiner.limits)
            subject = Subject(evidence.examiner, report.model, session, report.feeds)
            oracle = run_oracle(session, report.feeds, evidence.examiner.settings.waive)
            measured = judge_either(subject, oracle, report.actual, measure=True)[0].rows
        pairs = zip(evidence.rows, measured, strict=True)
        evidence.rows[:] = [
            replace(new, verdict=row.verdict, checked=row.checked) for row, new in pairs
        ]
    return list(evidence.rows)
