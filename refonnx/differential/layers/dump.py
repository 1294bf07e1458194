"""Judging the values that a device recorded, each on the device's own nearest operands."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from refonnx.differential import elements
from refonnx.differential.comparison import (
    Comparison,
    Evidence,
    Layers,
    OutputRow,
    Verdict,
    evidence_of,
)
from refonnx.differential.examine import examine
from refonnx.differential.examiner import Subject
from refonnx.differential.executed import as_float64, is_float_tensor, is_integer_tensor
from refonnx.differential.formats import EVERY_OPERATOR, MASK, format_of
from refonnx.differential.judge import ENOUGH_CHECKED
from refonnx.differential.layers.distance import CLIPPED_MASK, relative_error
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
from refonnx.differential.layers.stretches import Stretches, made_in_order
from refonnx.differential.replays import stand_in, tainted_by
from refonnx.differential.tensor_pair import MOST_CASCADE_ERROR
from refonnx.runtime.execute import Event
from refonnx.runtime.outputs import Outputs
from refonnx.runtime.session import graph_of, run_with_hook
from refonnx.runtime.violations import without_model_warnings
from refonnx.values.dtypes import Value
from refonnx.values.rounding import round_to
from refonnx.values.types import describe

STANDS_OUT = 4  # times the error of every layer like it


@np.errstate(all="ignore")
def examine_dump(subject: Subject, dump: Mapping[str, Value]) -> Comparison:
    """`dump` holds any of the main graph's values."""
    subject.examiner.progress("running the oracle", 0, None)
    outputs, ours, recorded, totals = _beside_the_oracle(subject, dump)
    made = made_in_order(subject, recorded)
    steps = graph_of(subject.session).steps
    read = {name for step in steps if step.node.op_type != "Softmax" for name in step.inputs}
    cuts = {
        name: x
        for name, x in recorded.items()
        if _is_usable(ours[name], x) or (name not in read and _is_masked(ours[name], x))
    }
    with without_model_warnings():
        stretches = Stretches(subject, cuts)
        judged = {
            name: _judge_leaf(subject, name, ours[name], recorded[name], totals[name])
            for name in recorded
            if stretches.step_of(name) is None
        }
        found = _judge(subject, stretches, ours, {name: recorded[name] for name in made})
        judged |= {name: found[name] for name in made}
        report = _end_to_end(subject, outputs, recorded, judged)
        return _located(subject, report, stretches, ours, recorded, judged, totals)


def _beside_the_oracle(
    subject: Subject, dump: Mapping[str, Value]
) -> tuple[Outputs, dict[str, Value], dict[str, Value], dict[str, float]]:
    """The oracle's outputs; and for the dump its types, its values in them, and their errors."""
    graph, ours, recorded, totals = graph_of(subject.session), {}, {}, {}
    main = set(graph.steps)

    def note(name: str, value: Value) -> None:
        if name and name in dump:
            recorded[name] = _as_ours(dump[name], value, subject)
            ours[name], totals[name] = stand_in(value), relative_error(value, recorded[name])

    def look(event: Event) -> None:
        if event.step in main:
            for name, value in zip(event.step.outputs, event.outputs, strict=False):
                note(name, value)

    for name, value in (graph.constants | subject.feeds).items():
        note(name, value)
    outputs = run_with_hook(subject.session, subject.feeds, None, look)
    if unused := [name for name in dump if name not in ours]:  # No output depends on these.
        run_with_hook(subject.session, subject.feeds, unused, look)
    return outputs, ours, recorded, totals


def _as_ours(theirs: Value, ours: Value, subject: Subject) -> Value:
    """Tools store halves as float32 and int64 as int32, and a device may compute in halves."""
    if not isinstance(ours, np.ndarray) or not isinstance(theirs, np.ndarray):
        return theirs
    if is_float_tensor(ours) and is_float_tensor(theirs):
        narrow = subject.examiner.settings.narrow
        if theirs.dtype == narrow or theirs.itemsize > ours.itemsize:
            theirs = round_to(theirs, ours.dtype)
        if narrow is not None and not elements.misfit(ours, theirs):
            # A mask that does not fit the type is clipped or infinite, and hides just as well.
            is_mask = (ours <= min(MASK, -format_of(narrow).max)) & (theirs <= CLIPPED_MASK)
            return np.where(is_mask, ours, theirs) if is_mask.any() else theirs
        return theirs
    is_index = all(is_integer_tensor(x) and x.itemsize >= 4 for x in (ours, theirs))
    if is_index and np.array_equal(same := theirs.astype(ours.dtype), theirs):
        return same
    return theirs


def _is_usable(ours: Value, theirs: Value) -> bool:
    """As an operand. A half that overflowed has lost what the device may have handed on."""
    if not isinstance(ours, np.ndarray) or not isinstance(theirs, np.ndarray):
        return False
    is_lost = is_float_tensor(theirs) and theirs.itemsize == 2 and np.isinf(theirs).any()
    return not is_lost and elements.misfit(ours, theirs) is None


def _is_masked(ours: Value, theirs: Value) -> bool:
    """To a Softmax, -inf among ordinary scores is the same as whatever overflowed to it."""
    if not is_float_tensor(theirs) or not theirs.ndim or elements.misfit(ours, theirs):
        return False
    peaks = as_float64(theirs).max(axis=-1, initial=-math.inf)
    return bool(((peaks > CLIPPED_MASK) & (peaks < math.inf)).all())


def _judge_leaf(subject: Subject, name: str, ours: Value, theirs: Value, error: float) -> Judged:
    """An input or an initializer, as the device saw it."""
    settings, given = subject.examiner.settings, graph_of(subject.session).constants | subject.feeds
    is_right = not error and not elements.misfit(ours, theirs)
    if error and settings.narrow is not None and _is_usable(ours, theirs) and is_float_tensor(ours):
        ulp = format_of(settings.narrow).ulp(as_float64(given[name]))
        is_right = bool((elements.distances(given[name], theirs) <= ulp).all())
    row = OutputRow(name, Verdict.MATCH if is_right else Verdict.MISMATCH, 1.0, error, 0.0)
    note = "" if is_right else "it differs from what the model was given"
    return Judged(row, Opinion(subject.examiner), note)


def _judge(
    subject: Subject, stretches: Stretches, ours: Mapping[str, Value], theirs: Mapping[str, Value]
) -> dict[str, Judged]:
    """The sharpest opinion first. What fails it gets each of the more lenient ones."""
    lax = subject.examiner
    if lax.settings.is_fixed:
        return judge_layers(stretches, ours, theirs, Opinion(lax))
    types = graph_of(subject.session).types.values()
    has_halves = any(getattr(key, "name", "").endswith("float16") for key in types)
    strict = replace(lax, widened=EVERY_OPERATOR) if has_halves or subject.narrow else lax

    def again(opinion: Opinion, before: Mapping[str, Judged]) -> dict[str, Judged]:
        failed = {name: theirs[name] for name, x in before.items() if x.row.verdict == "mismatch"}
        return judge_layers(stretches, ours, failed, opinion)

    found = judge_layers(stretches, ours, theirs, Opinion(strict))
    found |= again(Opinion(strict, rounded=True), found)
    if strict is lax:
        return found
    odd = _odd_ones(stretches, ours, found)
    return found | again(Opinion(lax, rounded=True), {x: found[x] for x in found if x not in odd})


def _odd_ones(
    stretches: Stretches, ours: Mapping[str, Value], found: Mapping[str, Judged]
) -> set[str]:
    """Those that 16-bit arithmetic does not excuse, since the device avoids it in layers like them.

    A backend picks its kernels by operator, types and shapes.
    """
    alike: dict[Any, list[OutputRow]] = defaultdict(list)
    for name, judged in found.items():
        step = stretches.step_of(name)
        assert step is not None
        operands = tuple(describe(ours.get(operand)) for operand in step.inputs)
        alike[step.node.op_type, operands, describe(ours[name])].append(judged.row)
    odd: set[str] = set()
    for rows in alike.values():
        passed = [row.error or 0 for row in rows if row.verdict == Verdict.MATCH]
        if len(passed) >= max(2, 0.75 * len(rows)) and (usual := max(passed)):
            odd.update(row.name for row in rows if (row.error or 0) > STANDS_OUT * usual)
    return odd


def _end_to_end(
    subject: Subject, outputs: Outputs, recorded: Mapping[str, Value], judged: Mapping[str, Judged]
) -> Comparison:
    """Small errors in every layer may add up to one that the whole model does not allow."""
    names, wrong = outputs.keys(), [x for x in judged if judged[x].row.verdict == Verdict.MISMATCH]
    # What a wrong layer has spoilt is wrong whatever a second opinion would say.
    is_settled = tainted_by(graph_of(subject.session).steps, wrong).issuperset(names)
    examiner = replace(subject.examiner, replays=False, is_hasty=is_settled)
    actual = [recorded.get(name) for name in names]
    if all(name in recorded for name in names):
        return examine(examiner, subject.model, subject.feeds, actual, measure=True)
    whole = Stretches(subject, {})
    given = {name: recorded[name] for name in names if name in recorded and whole.step_of(name)}
    found = {**judged, **judge_layers(whole, dict(outputs.items()), given, Opinion(examiner))}
    rows = [found[x].row if x in found else OutputRow(x, Verdict.INCONCLUSIVE) for x in names]
    facts = "recorded outputs", subject.model, subject.feeds, outputs, actual
    return Comparison(Verdict.INCONCLUSIVE, *facts, Evidence(examiner, rows=rows))


def _hint(row: OutputRow, ours: Value, theirs: Value) -> str:
    is_finite = not is_float_tensor(theirs) or np.isfinite(theirs).all()
    if row.verdict != Verdict.MATCH and row.error == math.inf and not is_finite:
        return "it is not finite where it should be: for an overflow, see refonnx precision"
    if is_float_tensor(ours) and is_float_tensor(theirs) and theirs.itemsize < ours.itemsize:
        return f"if the device computes in that type, give --computes-in {theirs.dtype.name}"
    return ""


def _located(
    subject: Subject,
    report: Comparison,
    stretches: Stretches,
    ours: Mapping[str, Value],
    recorded: Mapping[str, Value],
    judged: Mapping[str, Judged],
    totals: Mapping[str, float],
) -> Comparison:
    steps = graph_of(subject.session).steps
    rows = tuple(
        layer_row(
            x.row,
            stretches.step_of(name),
            total=totals[name],
            note=x.note or _hint(x.row, ours[name], recorded[name]),
        )
        for name, x in judged.items()
    )
    wrong = [row.name for row in rows if row.verdict == Verdict.MISMATCH]
    doubtful = [x.name for x in rows if x.verdict == Verdict.INCONCLUSIVE and x.note != OPEN]
    spoilt, unsure = tainted_by(steps, wrong), tainted_by(steps, doubtful)

    def settled(row: OutputRow) -> OutputRow:
        if row.name not in recorded or row.verdict == Verdict.MISMATCH:
            return row
        if row.name in spoilt:
            return replace(row, verdict=Verdict.MISMATCH)
        if row.name in unsure:
            return replace(row, verdict=Verdict.INCONCLUSIVE)
        # Every step to it is right, however wide the whole model's tolerance is.
        own = judged[row.name].row
        is_proved = own.verdict == Verdict.MATCH and totals[row.name] <= MOST_CASCADE_ERROR
        return replace(row, verdict=own.verdict, checked=own.checked) if is_proved else row

    outputs = list(map(settled, evidence_of(report).rows))
    sizes = [getattr(ours[row.name], "size", 1) for row in rows]
    checked = np.average([row.checked for row in rows], weights=sizes) if any(sizes) else 1.0
    verdicts = {row.verdict for row in outputs if row.name in recorded}
    # Inputs, constants, sizes and empty tensors alone show nothing of a device.
    shows = any(size and stretches.is_computed(x.name) for x, size in zip(rows, sizes, strict=True))
    is_whole = all(row.name in recorded for row in outputs)
    if doubtful or checked < ENOUGH_CHECKED or not (shows or is_whole):
        verdicts.add(Verdict.INCONCLUSIVE)
    verdict = Verdict.MISMATCH if wrong else gravest(verdicts)
    evidence = replace(evidence_of(report), rows=outputs)
    report = replace(report, verdict=verdict, checked=float(checked), _evidence=evidence)
    values = (name for x in steps if x.node.op_type != "Constant" for name in x.outputs if name)
    layers = Layers(rows, tuple(name for name in values if name not in recorded))
    first = wrong[0] if wrong else ""
    if not stretches.step_of(first):
        return with_blame(report, replace(layers, first=first), stretches, None)
    nodes, edge = tuple(stretches.working(first)), tuple(stretches.edge(first))
    alone = examine_stretches(stretches, [first], ours, recorded, judged[first].opinion)
    return with_blame(
        report, replace(layers, first=first, stretch=nodes, edge=edge), stretches, alone
    )
