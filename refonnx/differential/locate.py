"""Replaying parts of a model: to find where a failure lies, and one that a pass could hide."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from refonnx.differential.comparison import Comparison, Verdict, evidence_of
from refonnx.differential.examiner import Examiner, Subject, no_progress
from refonnx.differential.optimizer import Examine, is_due_to
from refonnx.differential.replays import Region, Replays, has_body, overlapping, tainted_by
from refonnx.differential.tolerance import probes
from refonnx.differential.tolerance.budgets import rounds_often
from refonnx.differential.tolerance.probes import Case
from refonnx.errors import RefOnnxError
from refonnx.graph.walk import backward_slice, makers_of, operator_of
from refonnx.ops.core.facts import ALL
from refonnx.ops.core.registry import facts_of
from refonnx.runtime.outputs import Outputs
from refonnx.runtime.plan import Step
from refonnx.values.dtypes import Value

SHARPENED_CALLS = 2  # of each body, where nothing is known to be wrong


class Locator:
    def __init__(self, subject: Subject, examine: Examine) -> None:
        self._subject, self._replays, self._examine = subject, Replays(subject), examine
        self._progress = subject.examiner.progress
        self._quiet: Examiner = replace(subject.examiner, progress=no_progress)

    def located(self, report: Comparison, replay: bool) -> Comparison:
        """A failure with its culprit, or else with the region that fails although no node does."""
        discrepancy = evidence_of(report).discrepancy
        steps = self._replays.steps_for(
            [discrepancy.output] if discrepancy and discrepancy.output else None
        )
        is_alone = len(self._replays.steps_for(None)) <= 1
        if len(steps) == 1 and (is_alone or not replay):
            values = next(self._replays.values([steps]), (steps, {}))[1]
            return self._blame(report, steps[0], values, None, enter=replay)
        if not replay:
            return report
        if blamed := self._by_node(report, steps):
            return blamed
        report = _with_evidence(report, node_by_node=True)
        working = self._replays.working(steps)
        regions = [working] if len(working) <= 32 else overlapping(working)
        return self._by_region(report, [region for region in regions if region]) or report

    def sharpened(self, report: Comparison, *, regions: bool, sums: bool) -> Comparison:
        """A pass, or the mismatch that a part of the model shows. No part can make it a match."""
        steps = self._replays.steps_for(report.expected.keys())
        working, failing = self._replays.working(steps), replace(report, verdict=Verdict.MISMATCH)
        found = self._by_probe(failing, working) if sums else None
        if regions and len(working) > 1:
            found = found or self._by_node(failing, working, each_kind=True)
            pieces = [piece for piece in overlapping(working) if len(piece) < len(working)]
            found = found or self._by_region(failing, pieces)
        found = found or self._by_body(failing, working)
        return _with_wrong_outputs(found, self._replays) if found else report

    def widened_operators(self) -> frozenset[str]:
        """Those that the backend computes in float32 for 16-bit floats, in every form that is used.

        Errors of that size are a tenth of what the type allows, and so hide far less.
        """
        steps = self._replays.working(self._replays.steps_for(None))
        rounding = [[step] for step in steps if rounds_often(step)]
        widens: dict[str, bool] = {}
        for (step,), values in self._replays.distinct(rounding if len(steps) > 1 else []):
            operator = operator_of(step.node)
            if not (probes.gives_halves(step, values) and widens.get(operator, True)):
                continue
            self._progress("measuring the backend's accuracy", len(widens), None)
            trial = replace(self._quiet, widened=frozenset([operator]))
            report = self._replay([step], values, trial)
            widens[operator] = report is not None and report.verdict == Verdict.MATCH
        return frozenset(operator for operator, passed in widens.items() if passed)

    def _try(
        self, case: Case | None, examiner: Examiner | None = None, *, locate: bool = False
    ) -> Comparison | None:
        try:
            return case and self._examine(examiner or self._quiet, *case, locate=locate)
        except RefOnnxError:  # It means nothing without its graph, as Gradient does.
            return None

    def _replay(
        self, region: Region, values: Mapping[str, Value], examiner: Examiner | None = None
    ) -> Comparison | None:
        case = self._replays.case(region, values)
        report = self._try(case, examiner)
        if case and report and report.verdict in (Verdict.UNSUPPORTED, Verdict.ERROR):
            # A refusal may only mean that an operand was a constant to the backend, and is no more.
            folded = self._replays.case(region, values, fold_small=True)
            if folded and len(folded[1]) < len(case[1]):
                return self._try(folded, examiner) or report
        return report

    def _by_node(
        self, report: Comparison, steps: Sequence[Step], *, each_kind: bool = False
    ) -> Comparison | None:
        """Each node as a model of its own, so that no error adds up."""
        misshapen = None  # A result of the wrong type or shape makes a sound reader fail.
        chosen = self._replays.distinct if each_kind else self._replays.values
        alone_each = chosen([[step] for step in steps])
        for done, ((step,), values) in enumerate(alone_each):
            self._progress("checking node by node", done, len(steps))
            alone = self._replay([step], values)
            if self._fails_as(alone, report):
                return self._blame(report, step, values, alone)
            if alone and (found := evidence_of(alone).discrepancy) and not found.worst:
                misshapen = misshapen or self._blame(report, step, values, alone)
        # A node that is misshapen with every pass off is not the fault that a pass causes.
        is_other = report.verdict == Verdict.UNSUPPORTED or evidence_of(report).cure
        return None if is_other else misshapen

    def _by_region(self, report: Comparison, regions: Sequence[Region]) -> Comparison | None:
        for done, (region, values) in enumerate(self._replays.values(regions)):
            self._progress("checking region by region", done, len(regions))
            if self._fails_as(alone := self._replay(region, values), report):
                assert alone is not None
                searched = evidence_of(report).node_by_node
                blamed = None if searched else self._by_node(report, region)
                return blamed or self._narrowed(report, region, alone)
        return None

    def _narrowed(self, report: Comparison, region: Region, alone: Comparison) -> Comparison:
        """The region, cut back from its end and then from its start for as long as it fails."""
        shortest, hasty = region, replace(self._quiet, is_hasty=True)

        def replayed(part: Region, examiner: Examiner) -> Comparison | None:
            return self._replay(*next(self._replays.values([part])), examiner)

        for from_end in (True, False):
            size = len(shortest) // 2
            while size:
                shorter = shortest[:-size] if from_end else shortest[size:]
                if len(shorter) > 1 and self._fails_as(replayed(shorter, hasty), report):
                    shortest, size = shorter, min(size, len(shorter) // 2)
                else:
                    size //= 2
        if (
            shortest is not region
            and (found := replayed(shortest, self._quiet))
            and self._fails_as(found, report)
        ):
            region, alone = shortest, found
        nodes = [step.node for step in region]
        if (discrepancy := evidence_of(alone).discrepancy) and discrepancy.output in makers_of(
            nodes
        ):
            nodes = backward_slice(nodes, [discrepancy.output])[0]
        report = replace(report, conventions=())
        return _with_evidence(report, node_by_node=True, region=tuple(nodes), alone=alone)

    def _by_probe(self, report: Comparison, steps: Sequence[Step]) -> Comparison | None:
        for region, values in self._replays.distinct(probes.probed_regions(steps)):
            if not probes.is_long(region[0], values):
                continue
            self._progress("probing long sums", 0, None)
            # The sum alone is held to its own budget, which is sharper than a graph's tolerance.
            for part in [region[:1], region][: len(region)]:
                case = self._replays.case(part, values)
                for probe in probes.probes_of(case, part[0], values) if case else ():
                    if (alone := self._try(probe)) and self._fails_as(alone, report):
                        return self._blame_probe(report, part, alone)
        return None

    def _blame_probe(self, report: Comparison, region: Region, alone: Comparison) -> Comparison:
        report = _with_evidence(report, is_probe=True)
        if len(region) == 1:
            return self._blame(report, region[0], dict(evidence_of(alone).operands or {}), alone)
        nodes = tuple(step.node for step in region)
        return _with_evidence(report, node_by_node=True, region=nodes, alone=alone)

    def _by_body(self, report: Comparison, steps: Sequence[Step]) -> Comparison | None:
        holders = [[step] for step in steps if has_body(step)]
        for (step,), values in self._replays.values(holders):
            if inside := self._inside(report, step, values, SHARPENED_CALLS):
                blamed = self._blame(report, step, values, inside, enter=False)
                return _with_evidence(blamed, inside=inside)
        return None

    def _inside(
        self, report: Comparison, step: Step, values: Mapping[str, Value], calls: int | None = None
    ) -> Comparison | None:
        """The first call of the node's body that fails as a model of its own."""
        for count, case in enumerate(self._replays.calls(step, values), 1):
            if self._fails_as(found := self._try(case, locate=True), report):
                return found
            if count == calls:
                break
        return None

    def _blame(
        self,
        report: Comparison,
        step: Step,
        values: Mapping[str, Value],
        alone: Comparison | None,
        *,
        enter: bool = True,
    ) -> Comparison:
        inside = self._inside(report, step, values) if enter else None
        conventions = (inside or alone or report).conventions
        return _with_evidence(
            replace(report, culprit=step.node, conventions=conventions),
            version=step.version,
            is_elementwise=facts_of(step.operator).elementwise == ALL,
            operands=Outputs(step.node.input, [values.get(name) for name in step.node.input]),
            alone=alone,
            inside=inside,
        )

    def _fails_as(self, part: Comparison | None, whole: Comparison) -> bool:
        if part is None or part.verdict != whole.verdict:
            return False
        if cure := evidence_of(whole).cure:  # A piece of a pattern may set off another pass.
            return is_due_to(part, cure, self._examine)
        # A zero that a part only moves is computed in the whole, where its sign is open.
        found, is_known = evidence_of(part).discrepancy, evidence_of(whole).discrepancy is not None
        return is_known or not (
            found and found.worst and found.worst[0].expected == found.worst[0].actual
        )


def _with_evidence(report: Comparison, **changes: Any) -> Comparison:
    return replace(report, _evidence=replace(evidence_of(report), **changes))


def _with_wrong_outputs(report: Comparison, replays: Replays) -> Comparison:
    """An output that was computed by a faulty part is no match, however near it is."""
    nodes = [report.culprit] if report.culprit else evidence_of(report).region
    made = (name for node in nodes for name in node.output if name)
    tainted = tainted_by(replays.steps_for(None), made)
    rows = [
        replace(row, verdict=Verdict.MISMATCH) if row.name in tainted else row
        for row in evidence_of(report).rows
    ]
    return _with_evidence(report, rows=rows)
