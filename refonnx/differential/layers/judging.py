"""The judge's verdict on each value, for the operands that its maker was really handed."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from refonnx.differential.comparison import (
    Comparison,
    LayerRow,
    Layers,
    OutputRow,
    Verdict,
    evidence_of,
)
from refonnx.differential.examine import examine
from refonnx.differential.examiner import Examiner, no_progress
from refonnx.differential.layers.stretches import Stretches
from refonnx.differential.tensor_pair import MOST_ERROR
from refonnx.errors import LimitError, RefOnnxError
from refonnx.graph.walk import module_of, operator_of, reads
from refonnx.ops.core.facts import ALL
from refonnx.ops.core.registry import facts_of
from refonnx.runtime.outputs import Outputs
from refonnx.runtime.plan import Step
from refonnx.values.dtypes import Value

OPEN = "the specification leaves it open"


class Opinion(NamedTuple):
    """One way to judge a stretch. See `Stretches.case` for `rounded`."""

    examiner: Examiner
    rounded: bool = False


class Judged(NamedTuple):
    row: OutputRow
    opinion: Opinion
    note: str = ""
    overflows: bool = False


def judge_layers(
    stretches: Stretches, ours: Mapping[str, Value], theirs: Mapping[str, Value], opinion: Opinion
) -> dict[str, Judged]:
    """For each of `theirs`. Only the types and ranks of `ours` are read."""
    found: dict[str, Judged] = {}
    for group in stretches.groups(list(theirs)):
        opinion.examiner.progress("checking layer by layer", len(found), len(theirs))
        found.update(_judge_group(stretches, group, ours, theirs, opinion))
    return found


def _judge_group(
    stretches: Stretches,
    names: Sequence[str],
    ours: Mapping[str, Value],
    theirs: Mapping[str, Value],
    opinion: Opinion,
) -> Iterator[tuple[str, Judged]]:
    if (report := examine_stretches(stretches, names, ours, theirs, opinion)) is not None:
        evidence = evidence_of(report)
        for row in evidence.rows:
            is_open = row.verdict == Verdict.INCONCLUSIVE and (row.error or 0) <= MOST_ERROR
            note = OPEN if is_open and evidence.open_points else ""
            yield row.name, Judged(row, opinion, note, evidence.overflow is not None)
    elif len(names) > 1:  # One wrong shape or index must not hide the value that holds it.
        for half in (names[: len(names) // 2], names[len(names) // 2 :]):
            yield from _judge_group(stretches, half, ours, theirs, opinion)
    else:
        row = OutputRow(names[0], Verdict.INCONCLUSIVE)
        yield row.name, Judged(row, opinion, "it cannot be computed from the operands given")


def examine_stretches(
    stretches: Stretches,
    names: Sequence[str],
    ours: Mapping[str, Value],
    theirs: Mapping[str, Value],
    opinion: Opinion,
) -> Comparison | None:
    case = stretches.case({name: ours[name] for name in names}, rounded=opinion.rounded)
    quiet = replace(opinion.examiner, progress=no_progress, replays=False)
    try:
        return case and examine(quiet, *case, [theirs[name] for name in names], measure=True)
    except LimitError:
        raise
    except RefOnnxError:
        return None


def layer_row(row: OutputRow, step: Step | None, **more: Any) -> LayerRow:
    if step is None:
        return LayerRow(**asdict(row), **more)
    node = step.node
    place: dict[str, Any] = {
        "node": node.name,
        "operator": operator_of(node),
        "module": module_of(node),
    }
    return LayerRow(**asdict(row), **place, **more)


def with_blame(
    report: Comparison, layers: Layers, stretches: Stretches, alone: Comparison | None
) -> Comparison:
    """`layers.stretch` has the nodes that may be at fault. One alone is the culprit."""
    evidence = replace(evidence_of(report), layers=layers, alone=alone)
    report = replace(report, conventions=alone.conventions if alone else ())
    if len(layers.stretch) != 1:
        return replace(report, _evidence=replace(evidence, region=layers.stretch))
    (node,) = layers.stretch
    step = stretches.step_of(next(filter(None, node.output)))
    assert step is not None
    known = [name for name in dict.fromkeys(reads(node)) if name in stretches.cuts]
    evidence = replace(
        evidence,
        version=step.version,
        is_elementwise=facts_of(step.operator).elementwise == ALL and layers.first in node.output,
        operands=Outputs(known, [stretches.cuts[name] for name in known]),
    )
    return replace(report, culprit=node, _evidence=evidence)


def gravest(verdicts: Container[Verdict]) -> Verdict:
    return next(
        (x for x in (Verdict.MISMATCH, Verdict.INCONCLUSIVE) if x in verdicts), Verdict.MATCH
    )
