"""From a model and a backend to a report: end to end first, then node by node where needed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import ModelProto

from refonnx.backends import Outcome
from refonnx.differential.comparison import Comparison, Discrepancy, Evidence, Verdict, evidence_of
from refonnx.differential.examiner import Examiner, Subject, no_progress
from refonnx.differential.judge import Judgement, judge
from refonnx.differential.oracle_run import run_oracle
from refonnx.differential.settings import CONVENTIONS
from refonnx.errors import ModelError
from refonnx.graph.regions import Extractor
from refonnx.ops.core.facts import ALL
from refonnx.ops.core.registry import facts_of
from refonnx.runtime.execute import observe
from refonnx.runtime.feeds import release
from refonnx.runtime.outputs import Outputs
from refonnx.runtime.plan import Step, plan_for
from refonnx.runtime.session import Session, accepted_feeds, graph_of, session_scope
from refonnx.runtime.violations import without_model_warnings
from refonnx.values.dtypes import Value

ENOUGH_CHECKED = 0.5  # the share of elements below which nothing is called a match
ENOUGH_NODES = 0.9  # the same for the nodes of a model that can only be checked node by node


def examine(
    examiner: Examiner,
    model: ModelProto,
    feeds: Mapping[str, Any],
    recorded: Sequence[Value] | None = None,
    *,
    locate: bool = True,
) -> Comparison:
    """Judge the runner, or `recorded` outputs. Without `locate` the backend runs only once.

    If the oracle itself refuses the model or the feeds, that error is raised.
    """
    session = Session(model, limits=examiner.limits)
    with session_scope(session):
        accepted = accepted_feeds(session, feeds)
        own = dict(zip(accepted, release(list(accepted.values())), strict=True))
    subject = Subject(examiner, model, session, own)
    with without_model_warnings():  # The model's first load has said it.
        report, judgement = _end_to_end(subject, recorded)
        if report.verdict not in (Verdict.MATCH, Verdict.INCONCLUSIVE):
            return _with_culprit(subject, report, locate)
        replayable = examiner.runner is not None and examiner.replays
        if judgement and judgement.loose and locate and replayable:
            return _node_by_node(subject, report, judgement)
        return report


def _end_to_end(
    subject: Subject, recorded: Sequence[Value] | None
) -> tuple[Comparison, Judgement | None]:
    examiner, runner = subject.examiner, subject.examiner.runner
    examiner.progress("running the oracle", 0, None)
    oracle = run_oracle(subject.session, subject.feeds, examiner.settings.waive)
    if recorded is None and runner is not None:
        examiner.progress(f"running {runner.name}", 0, None)
        outcome = runner.run(subject.model, subject.feeds)
    else:
        outcome = Outcome("ok", list(recorded or ()))
    evidence = Evidence(examiner, log=outcome.log, open_points=tuple(oracle.met))
    name = runner.name if runner else "recorded outputs"
    facts = (name, subject.model, subject.feeds, oracle.outputs, outcome.outputs)
    if outcome.outputs is None:
        excused = outcome.status == "error" and oracle.may_refuse
        verdict = Verdict.INCONCLUSIVE if excused else Verdict(outcome.status)
        return Comparison(verdict, *facts, evidence, message=outcome.message), None
    judgement = judge(subject, oracle, outcome.outputs)
    verdict = Verdict.MATCH if judgement.checked >= ENOUGH_CHECKED else Verdict.INCONCLUSIVE
    conventions: tuple[str, ...] = ()
    if judgement.discrepancy is not None:
        verdict, conventions = Verdict.MISMATCH, _conventions(subject, judgement.discrepancy)
    evidence = replace(evidence, discrepancy=judgement.discrepancy)
    return Comparison(
        verdict, *facts, evidence, judgement.checked, conventions=conventions
    ), judgement


def _conventions(subject: Subject, discrepancy: Discrepancy) -> tuple[str, ...]:
    """The conventions that, if waived, would mask the worst element."""
    waived = subject.examiner.settings.waive
    points = set(run_oracle(subject.session, subject.feeds, CONVENTIONS).met) & set(CONVENTIONS)

    def masks(name: str) -> bool:
        oracle = run_oracle(subject.session, subject.feeds, (*waived, name))
        origin = oracle.origins[oracle.outputs.keys().index(discrepancy.output)]
        if name not in oracle.met or origin.mask is None or not discrepancy.worst:
            return name in oracle.met and origin.open_shape
        return origin.mask is True or bool(origin.mask[discrepancy.worst[0].index])

    if discrepancy.kind not in ("value", "shape"):
        return ()
    return tuple(filter(masks, sorted(points.difference(waived))))


def _suspects(subject: Subject, report: Comparison) -> list[Step]:
    """The nodes that can be at fault, in order. A Constant is tried with the node that reads it."""
    graph, discrepancy = graph_of(subject.session), evidence_of(report).discrepancy
    if discrepancy is not None and discrepancy.output:
        steps = [step for step, _ in plan_for(graph, [discrepancy.output]).steps]
    else:
        steps = graph.steps
    return [step for step in steps if step.node.op_type != "Constant"] or steps


def _values_at(subject: Subject, steps: list[Step]) -> Iterator[tuple[Step, dict[str, Value]]]:
    """Each step with its operands and results, as the oracle computes them."""
    graph, wanted = graph_of(subject.session), set(steps)
    values = graph.constants | accepted_feeds(subject.session, subject.feeds)
    made = [name for step in steps for name in step.outputs if name]
    needed = {step for step, _ in plan_for(graph, made).steps}
    for step, dead in plan_for(graph, (), every_step=True).steps:
        if step in needed:
            with session_scope(subject.session):
                event = observe(step, dead, values)
            if step in wanted:
                names, known = (*step.inputs, *step.outputs), (*event.inputs, *event.outputs)
                yield step, dict(zip(names, known, strict=False))


def _replays(
    subject: Subject, steps: list[Step]
) -> Iterator[tuple[Step, dict[str, Value], Comparison | None]]:
    """Each node as a model of its own, on the oracle's values, so that no error adds up."""
    quiet = replace(subject.examiner, progress=no_progress)
    extractor = Extractor(subject.model, subject.feeds)
    for done, (step, values) in enumerate(_values_at(subject, steps)):
        subject.examiner.progress("checking node by node", done, len(steps))
        report = None
        for fold_small in (False, True):
            case = extractor.region([step.node], values, fold_small=fold_small)
            if case is None or (report is not None and len(case[1]) == len(report.feeds)):
                break
            try:
                report = examine(quiet, *case, locate=False)
            except ModelError:  # It means nothing without its graph, as Gradient does.
                break
            # A refusal may only mean that an operand was a constant to the backend, and is no more.
            if report.verdict not in (Verdict.UNSUPPORTED, Verdict.ERROR):
                break
        yield step, values, report


def _blame(
    report: Comparison, step: Step, values: Mapping[str, Value], alone: Comparison | None
) -> Comparison:
    operands = Outputs(step.node.input, [values.get(name) for name in step.node.input])
    evidence = replace(evidence_of(report), version=step.version, operands=operands, alone=alone)
    evidence = replace(evidence, is_elementwise=facts_of(step.operator).elementwise == ALL)
    conventions = alone.conventions if alone else report.conventions
    return replace(report, culprit=step.node, conventions=conventions, _evidence=evidence)


def _with_culprit(subject: Subject, report: Comparison, locate: bool) -> Comparison:
    steps = _suspects(subject, report)
    if not subject.examiner.replays:
        return report
    can_replay = locate and subject.examiner.runner is not None
    working = [node for node in subject.model.graph.node if node.op_type != "Constant"]
    if len(steps) == 1 and (len(working) <= 1 or not can_replay):
        return _blame(report, *next(_values_at(subject, steps), (steps[0], {})), None)
    if not can_replay:
        return report
    misshapen = None  # A result of the wrong type or shape makes a sound reader fail.
    for step, values, alone in _replays(subject, steps):
        if alone is not None and alone.verdict == report.verdict:
            return _blame(report, step, values, alone)
        if alone is not None and (found := evidence_of(alone).discrepancy) and not found.worst:
            misshapen = misshapen or _blame(report, step, values, alone)
    if misshapen is not None and report.verdict != Verdict.UNSUPPORTED:
        return misshapen
    return replace(report, _evidence=replace(evidence_of(report), node_by_node=True))


def _node_by_node(subject: Subject, report: Comparison, judgement: Judgement) -> Comparison:
    """For outputs that are within their tolerance, where that is too wide to mean much."""
    steps, shares = _suspects(subject, report), []
    if len(steps) < 2:
        return report
    for step, values, alone in _replays(subject, steps):
        if alone is not None and alone.verdict == Verdict.MISMATCH:
            return _blame(replace(report, verdict=Verdict.MISMATCH), step, values, alone)
        shares.append(alone.checked if alone else 0.0)
    share = float(np.mean(shares))
    checked = max(report.checked, share * (1 - judgement.masked / judgement.total))
    if share < ENOUGH_NODES or checked < ENOUGH_CHECKED:
        return report
    evidence = replace(evidence_of(report), node_by_node=True)
    return replace(report, verdict=Verdict.MATCH, checked=checked, _evidence=evidence)
