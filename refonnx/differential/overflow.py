"""Where a declared type overflows and a wider one would not, both results are legal."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from refonnx.differential import elements, masks
from refonnx.differential.comparison import Overflow, Verdict
from refonnx.differential.examiner import Subject
from refonnx.differential.executed import as_float64, finite, is_float_tensor, magnitude
from refonnx.differential.formats import coarser, format_of
from refonnx.differential.judge import Judgement, judge
from refonnx.differential.oracle_run import OracleRun, run_oracle
from refonnx.errors import RefOnnxError
from refonnx.runtime.execute import Event
from refonnx.runtime.outputs import Outputs
from refonnx.runtime.plan import Step
from refonnx.runtime.session import run_with_hook, session_scope
from refonnx.values.dtypes import Array, DType, Value, dtype_name
from refonnx.values.rounding import round_to

APART = 0.1  # of a value: two results that differ by more differ through overflow, not rounding


def judge_either(
    subject: Subject, oracle: OracleRun, actual: Sequence[Value], *, measure: bool = False
) -> tuple[Judgement, Overflow | None]:
    """Judge against the declared result, or against the wide one if the two differ."""
    found = _wide_result(subject, oracle)
    if found is None:
        return judge(subject, oracle, actual, measure=measure), None
    wide, steps = found
    dtypes = list(dict.fromkeys(steps.values()))
    overflow = Overflow(tuple(step.node for step in steps), dtype_name(dtypes[0]), "neither")
    declared = replace(oracle, overflows=True)
    digits = reduce(coarser, map(format_of, dtypes), coarser(format_of(dtypes[0]), subject.narrow))
    unbounded = replace(subject, session=subject.wide_session, digits=digits.unbounded())
    run = run_oracle(unbounded.session, subject.feeds, subject.examiner.settings.waive)
    candidates = {"declared": (subject, declared), "wide": (unbounded, replace(run, outputs=wide))}
    is_wide = _count_apart(wide, actual) < _count_apart(oracle.outputs, actual)
    side = "wide" if is_wide else "declared"
    judgement = judge(*candidates[side], actual, measure=measure)
    if judgement.verdict != Verdict.MISMATCH:
        return judgement, replace(overflow, followed=side)
    opened = _with_open_overflow(oracle, wide, actual, len(steps))
    return judge(subject, opened, actual, measure=measure), overflow


def lenient_run(subject: Subject, oracle: OracleRun, actual: Sequence[Value] | None) -> OracleRun:
    """The run with the elements open that have several legal results, for a saved test."""
    if (found := _wide_result(subject, oracle)) is None:
        return oracle
    return _with_open_overflow(oracle, found[0], actual or found[0], len(found[1]))


def _with_open_overflow(
    oracle: OracleRun, wide: Outputs, actual: Sequence[Value], nodes: int
) -> OracleRun:
    """Each of several nodes may overflow or not. With one, an element has one of two values."""
    origins = []
    for origin, ours, other, theirs in zip(
        oracle.origins, oracle.outputs, wide, actual, strict=False
    ):
        opened = _apart(ours, other)
        if nodes == 1 and np.ndim(opened):
            opened = opened & ~(_apart(ours, theirs) & _apart(other, theirs))
        origins.append(replace(origin, mask=masks.union(origin.mask, masks.fitted(opened, ours))))
    return replace(oracle, origins=origins + oracle.origins[len(origins) :], overflows=True)


def _wide_result(subject: Subject, oracle: OracleRun) -> tuple[Outputs, dict[Step, DType]] | None:
    """The outputs without overflow, and the nodes that overflow, if that changes an output."""
    if not oracle.work.has_overflow:
        return None
    declared = {
        tuple(step.node.output): (step, types) for step, types in oracle.work.unbounded.items()
    }
    above: dict[Step, DType] = {}
    below: dict[Step, DType] = {}  # Most are the masks of an attention, and change nothing.

    def look(event: Event) -> None:
        step, dtypes = declared.get(tuple(event.step.node.output), (event.step, []))
        for y, dtype in zip(event.outputs, dtypes, strict=False):
            if dtype is not None and np.isinf(lost := as_float64(round_to(finite(y), dtype))).any():
                (above if lost.max() == np.inf else below).setdefault(step, dtype)

    try:
        outputs = run_with_hook(subject.wide_session, subject.feeds, None, look)
    except RefOnnxError:
        return None
    with session_scope(subject.session):
        pairs = zip(outputs, oracle.outputs, strict=True)
        wide = Outputs(outputs.keys(), [_as_declared(x, ours) for x, ours in pairs])
        matters = (above or below) and _count_apart(wide, oracle.outputs)
    return (wide, above | below) if matters else None


def _as_declared(value: Value, ours: Value) -> Value:
    if isinstance(value, list) and isinstance(ours, list) and ours:
        return [_as_declared(item, ours[0]) for item in value]
    return elements.as_declared(value, ours) if is_float_tensor(value) else value


@np.errstate(all="ignore")
def _apart(ours: Value, theirs: Value) -> Array:
    """Which elements differ by more than rounding would explain. Of a sequence, whether any do."""
    if elements.misfit(ours, theirs):
        return np.array(True)
    if not isinstance(ours, np.ndarray):
        pairs = zip(elements.tensors(ours), elements.tensors(theirs), strict=True)
        return np.array(any(_apart(a, b).any() for (_, a), (_, b) in pairs))
    theirs = elements.as_tensor(theirs)
    distance = elements.distances(ours, theirs)
    if not is_float_tensor(ours) or not ours.size:
        return np.asarray(distance > 0)
    size = np.maximum(magnitude(ours), magnitude(theirs))
    is_infinite = np.isinf(as_float64(ours)) != np.isinf(as_float64(theirs))
    return np.asarray(is_infinite | (distance > APART * np.maximum(size, np.median(size))))


def _count_apart(first: Sequence[Value], second: Sequence[Value]) -> int:
    return sum(int(_apart(a, b).sum()) for a, b in zip(first, second, strict=False))
