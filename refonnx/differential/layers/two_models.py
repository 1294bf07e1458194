"""Whether two models compute the same on the oracle, and in which layer they part."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto

from refonnx.differential import elements
from refonnx.differential.comparison import (
    QUANTISED,
    Comparison,
    Discrepancy,
    Evidence,
    Layers,
    OutputRow,
    Verdict,
    evidence_of,
)
from refonnx.differential.examine import BLUNT, examine, subject_of
from refonnx.differential.examiner import Examiner, Subject
from refonnx.differential.formats import EVERY_OPERATOR, format_of
from refonnx.differential.layers.counterparts import HALVES, check_interface, converted, treatments
from refonnx.differential.layers.distance import closeness, relative_error, worst_error
from refonnx.differential.layers.effects import Effects
from refonnx.differential.layers.judging import (
    OPEN,
    Judged,
    Opinion,
    examine_stretches,
    gravest,
    judge_layers,
    layer_row,
    with_blame,
)
from refonnx.differential.layers.lineup import Lineup, line_up
from refonnx.differential.layers.stretches import Stretches
from refonnx.differential.replays import tainted_by
from refonnx.differential.tensor_pair import MOST_CASCADE_ERROR
from refonnx.runtime.session import Session, graph_of
from refonnx.runtime.violations import without_model_warnings
from refonnx.values.dtypes import FLOAT32, DType, Value

HARMLESS = "it differs, but no output shows that"
UNDONE = 4  # A layer that alone would move an output this many times as far is undone by another.
LEAST_EFFECT = 1e-5  # that float32's own rounding does not explain


@np.errstate(all="ignore")
def compare_models(
    examiner: Examiner, model: ModelProto, other: ModelProto, name: str, feeds: Mapping[str, Any]
) -> Comparison:
    """The report on `other`, which is called `name`. The feeds may have either's float types."""
    examiner = replace(examiner, replays=False)
    ours, theirs = (Session(each, limits=examiner.limits) for each in (model, other))
    check_interface("input", ours.inputs, theirs.inputs, name)
    check_interface("output", ours.outputs, theirs.outputs, name)
    first = subject_of(examiner, model, _suited(feeds, ours), ours)
    second = subject_of(examiner, other, _suited(first.feeds, theirs), theirs)
    # Effects are measured in the first model, where quantisers would hide and distort them.
    if _is_quantised(first) and not _is_quantised(second):
        first, second = second, first
    lineup = line_up(first, second)
    with without_model_warnings():  # Their first runs have said it.
        stretches = Stretches(first, lineup.cuts)
        judged = _judge(first, second, stretches, lineup)
        is_quantised = any(x.note == QUANTISED for x in judged.values())
        if is_quantised and not examiner.settings.is_fixed:
            report = _by_distance(first, lineup)
        else:
            report = _end_to_end(first, second, lineup)
        return _located(first, second, replace(report, backend=name), stretches, lineup, judged)


def _is_quantised(subject: Subject) -> bool:
    return any(x.is_quantised for x in treatments(graph_of(subject.session), ()).values())


def _suited(feeds: Mapping[str, Any], session: Session) -> Any:
    if not isinstance(feeds, Mapping):
        return feeds  # The session says what is wrong with them.
    types = {info.name: info.dtype for info in graph_of(session).inputs}
    return {name: converted(x, types.get(name)) for name, x in feeds.items()}


def _allowing(examiner: Examiner, narrow: DType | None) -> Examiner:
    """For the oracle as a backend: it rounds once for each node, perhaps to a narrower type."""
    settings = examiner.settings
    if narrow is not None and settings.narrow is None:
        settings = replace(settings, computes_in=narrow.name)
    return replace(examiner, settings=settings, widened=EVERY_OPERATOR if narrow else frozenset())


def _coarsest(subject: Subject) -> DType | None:
    types = set(graph_of(subject.session).types.values())
    return next((dtype for dtype in reversed(HALVES) if dtype in types), None)


def _judge(
    first: Subject, second: Subject, stretches: Stretches, lineup: Lineup
) -> dict[str, Judged]:
    """A layer passes if the rounding of either model's stretch explains the difference."""
    found, plain = {}, Opinion(first.examiner)
    differing: dict[DType | None, dict[str, Value]] = defaultdict(dict)
    for name, theirs in lineup.theirs.items():
        error, treatment = relative_error(lineup.local[name], theirs), lineup.treatments[name]
        if not error:
            found[name] = Judged(OutputRow(name, Verdict.MATCH, 1.0, 0.0, None, 0.0, 1.0), plain)
        elif treatment.is_quantised and name in lineup.cuts:
            found[name] = Judged(
                OutputRow(name, Verdict.INCONCLUSIVE, 0.0, error), plain, QUANTISED
            )
        else:
            differing[treatment.narrow][name] = theirs
    for narrow, values in differing.items():
        opinion = Opinion(_allowing(first.examiner, narrow))
        found |= judge_layers(stretches, lineup.values, values, opinion)
    types = graph_of(second.session).types
    failed = [x for x in found if found[x].row.verdict == Verdict.MISMATCH and x in types]
    if failed and not first.examiner.settings.is_fixed:

        def as_theirs(name: str, value: Value) -> Value:
            return converted(value, key if isinstance(key := types[name], np.dtype) else None)

        cuts = {name: as_theirs(name, x) for name, x in lineup.cuts.items() if name in types}
        ours = {name: as_theirs(name, lineup.local[name]) for name in failed}
        opinion = Opinion(_reversed(first, second))
        for name, back in judge_layers(Stretches(second, cuts), ours, ours, opinion).items():
            if _vouches(back.row, found[name].row) and not back.overflows:
                found[name] = back
    return {name: found[name] for name in lineup.theirs}


def _widened(subject: Subject) -> frozenset[str]:
    return EVERY_OPERATOR if _coarsest(subject) else frozenset()


def _reversed(first: Subject, second: Subject) -> Examiner:
    """For the first model as the backend of the second, which may be the wider of the two."""
    if _coarsest(first) and not _coarsest(second):
        return _allowing(first.examiner, _coarsest(first))
    return replace(first.examiner, widened=_widened(second))


def _vouches(back: OutputRow, forth: OutputRow) -> bool:
    """The second model may not pass by leaving open what the first one defines."""
    return back.verdict == Verdict.MATCH and back.checked >= forth.checked


def _end_to_end(first: Subject, second: Subject, lineup: Lineup) -> Comparison:
    half = max((x.half for x in lineup.treatments.values()), default=0)
    examiner = _allowing(first.examiner, HALVES[half - 1] if half else None)
    examiner = replace(examiner, widened=examiner.widened or _widened(first))
    report = examine(examiner, first.model, first.feeds, lineup.actual, measure=True)
    # Twins that overflow in 16 bits allow anything, although a mixed model does not overflow.
    boundless = {row.name for row in evidence_of(report).rows if row.allowed == math.inf and half}
    if not (boundless or report.verdict == Verdict.MISMATCH) or examiner.settings.is_fixed:
        return report
    ours = [converted(lineup.expected[x.name], x.dtype) for x in second.session.outputs]
    examiner = _reversed(first, second)
    back = evidence_of(examine(examiner, second.model, second.feeds, ours, measure=True))
    theirs, rows = {row.name: row for row in back.rows}, []
    for row in evidence_of(report).rows:
        other, is_wrong = theirs[row.name], row.verdict == Verdict.MISMATCH
        is_better = _vouches(other, row) if is_wrong else row.name in boundless
        rows.append(other if is_better and not back.overflow else row)
    if (verdict := gravest({row.verdict for row in rows})) == Verdict.MISMATCH:
        return _with(report, verdict, rows=rows)
    return _with(replace(report, conventions=()), verdict, rows=rows, discrepancy=None)


def _by_distance(first: Subject, lineup: Lineup) -> Comparison:
    """Quantising is no rounding error, and only its user can say how much of it is too much."""
    rows, found = [], None
    for (name, ours), theirs in zip(lineup.expected.items(), lineup.actual, strict=True):
        if misfit := elements.misfit(ours, theirs):
            how = misfit.path, misfit.kind, misfit.expected, misfit.actual
            found = found or Discrepancy(name, *how)
            rows.append(OutputRow(name, Verdict.MISMATCH))
            continue
        error = relative_error(ours, theirs)
        verdict = Verdict.MISMATCH if error > MOST_CASCADE_ERROR else Verdict.INCONCLUSIVE
        row = OutputRow(name, verdict if error else Verdict.MATCH, 1.0, error, MOST_CASCADE_ERROR)
        rows.append(replace(row, **closeness(ours, theirs)))
    facts = "", first.model, first.feeds, lineup.expected, lineup.actual
    return Comparison(
        gravest({row.verdict for row in rows}),
        *facts,
        Evidence(first.examiner, found, rows=rows),
        1.0,
    )


def _with(report: Comparison, verdict: Verdict, **changes: Any) -> Comparison:
    return replace(report, verdict=verdict, _evidence=replace(evidence_of(report), **changes))


def _at_fault(
    report: Comparison, suspects: Sequence[str], effects: Effects, eps: float
) -> Sequence[str]:
    """Those of the layers that differ whose difference reaches an output.

    One name can mean two things in two models, so a layer alone decides nothing.
    """
    is_wrong = report.verdict == Verdict.MISMATCH
    if not suspects or (evidence_of(report).examiner.settings.is_fixed and not is_wrong):
        return ()
    if not (joint := effects.of(suspects)):
        return ()
    lasting = suspects[
        effects.first_lasting(suspects, min(joint / 2, max(LEAST_EFFECT, 4 * eps))) :
    ]
    actual = worst_error(report.expected, report.actual)
    if is_wrong or (joint > BLUNT and effects.of(lasting[:1]) <= UNDONE * actual):
        return lasting
    return ()


def _located(
    first: Subject,
    second: Subject,
    report: Comparison,
    stretches: Stretches,
    lineup: Lineup,
    judged: Mapping[str, Judged],
) -> Comparison:
    changes = {name: (lineup.theirs[name], lineup.local[name]) for name in judged}
    effects = Effects(first, lineup.values, changes)
    quantised = [name for name, x in judged.items() if x.note == QUANTISED]
    suspects = [
        name
        for name, x in judged.items()
        if x.row.verdict != Verdict.MATCH and x.note not in (QUANTISED, OPEN)
    ]
    eps = format_of(_coarsest(second) or _coarsest(first) or FLOAT32).eps
    wrong, measured = _at_fault(report, suspects, effects, eps), effects.ranked(quantised)
    if report.verdict == Verdict.MISMATCH and not wrong:
        wrong = [max(measured, key=measured.__getitem__)] if measured else suspects
    measured |= {name: effects.of([name]) for name in wrong[:1]}
    rows, guilty, cleared = [], set(wrong), set(suspects).difference(wrong)
    for name, (row, _, note, _) in judged.items():
        if name in guilty:
            row = replace(row, verdict=Verdict.MISMATCH)
        elif name in cleared:
            row, note = replace(row, verdict=Verdict.INCONCLUSIVE), HARMLESS
        total = relative_error(lineup.values[name], lineup.theirs[name])
        step, effect = stretches.step_of(name), measured.get(name)
        rows.append(layer_row(row, step, total=total, effect=effect, note=note))
    layers = Layers(tuple(rows), of_two_models=True)
    if not wrong:
        return with_blame(report, layers, stretches, None)
    if report.verdict != Verdict.MISMATCH:
        spoilt = tainted_by(graph_of(first.session).steps, wrong)
        outputs = [
            replace(row, verdict=Verdict.MISMATCH) if row.name in spoilt else row
            for row in evidence_of(report).rows
        ]
        report = _with(report, Verdict.MISMATCH, rows=outputs)
    name, alone = wrong[0], None
    if judged[name].note != QUANTISED:
        opinion = judged[name].opinion
        alone = examine_stretches(stretches, [name], lineup.values, lineup.theirs, opinion)
    nodes = tuple(_changed(stretches.working(name), second))
    layers = replace(layers, first=name, stretch=nodes, edge=tuple(stretches.edge(name)))
    return with_blame(report, layers, stretches, alone)


def _changed(nodes: Sequence[NodeProto], second: Subject) -> Sequence[NodeProto]:
    """A stretch without its last node, if the second model has that too and has lost others."""
    *before, last = nodes
    for step in graph_of(second.session).steps if before else ():
        if step.node.output == last.output and step.node.op_type == last.op_type:
            return before if step.node.attribute == last.attribute else nodes
    return nodes
