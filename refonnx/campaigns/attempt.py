"""One stored case on one backend."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from onnx import ModelProto

from refonnx.backends import Outcome, Runner
from refonnx.campaigns.blockers import Prober
from refonnx.campaigns.expectation import missed
from refonnx.campaigns.results import WHOLE_GRAPH, Finding, Trial, finding_from
from refonnx.campaigns.suite import Content, SuiteCase
from refonnx.differential.comparison import FAULTS, Comparison, Evidence, Verdict, evidence_of
from refonnx.differential.examine import examine
from refonnx.differential.examiner import Examiner
from refonnx.differential.output.explain import summary_of
from refonnx.errors import RefOnnxError
from refonnx.graph.walk import operator_of, subgraphs
from refonnx.runtime.outputs import Outputs
from refonnx.values.dtypes import Value

# The stored expectation is missed, and the backend is not to blame.
DISPUTED, RANDOM = "disputed", "random"
LOCATED_NODES = 40  # Up to this, a wrong result is traced to its node, at one run for each.


@dataclass(frozen=True, slots=True)
class Attempt:
    case: SuiteCase
    trial: Trial  # Its operators are those to blame, or all of the case's if none is.
    blockers: dict[str, str] = field(default_factory=dict)  # with the backend's message
    finding: Finding | None = None


class _Repeating:
    """Gives the outcome that we have for one model, and runs any other."""

    def __init__(self, runner: Runner, model: ModelProto, outcome: Outcome) -> None:
        self._runner, self._model, self._outcome = runner, model, outcome
        self.name, self.spec = runner.name, runner.spec
        self.versions, self.standalone_source = runner.versions, runner.standalone_source

    def run(self, model: ModelProto, feeds: Mapping[str, Value]) -> Outcome:
        return self._outcome if model is self._model else self._runner.run(model, feeds)


def attempt(
    case: SuiteCase,
    runner: Runner,
    prober: Prober,
    command: Sequence[str],
    fail_on: Collection[str] = (),
) -> Attempt:
    """The gravest verdict over the case's data sets. `command` replays it."""
    content, seconds, judged = case.load(), 0.0, []
    for feeds, expected in content.data_sets:
        start = time.perf_counter()
        outcome = runner.run(content.model, feeds)
        seconds += time.perf_counter() - start
        examiner = Examiner(_Repeating(runner, content.model, outcome))
        judged.append((*_judge(examiner, content, feeds, expected, outcome), outcome))
        if judged[-1][0] in FAULTS:
            break
    verdict, report, outcome = max(
        judged, key=lambda x: (x[0] in FAULTS, x[0] in fail_on, x[0] != Verdict.MATCH)
    )
    blockers = {}
    if verdict in (Verdict.UNSUPPORTED, Verdict.ERROR, Verdict.CRASH):
        blockers = prober.blockers(content.model, report.feeds, outcome)
    blamed = tuple(sorted(blockers)) or _culprit(case, report)
    note = "" if verdict == Verdict.MATCH else summary_of(report)
    trial = Trial(
        case.name, runner.name, str(verdict), blamed or case.operators, note, round(seconds, 4)
    )
    if verdict in fail_on:
        command = [*command, "--fail-on", verdict]
    elif verdict not in FAULTS:
        return Attempt(case, trial, blockers)
    if report.culprit is None and blamed:
        nodes = (node for node in content.model.graph.node if operator_of(node) == blamed[0])
        report = replace(report, culprit=next(nodes, None))
    operator = trial.operators[0] if blamed or len(case.operators) == 1 else WHOLE_GRAPH
    saved = case.folder if content.settings else None
    finding = finding_from(report, case.name, operator=operator, reproducer=saved, command=command)
    return Attempt(case, trial, blockers, finding)


def _culprit(case: SuiteCase, report: Comparison) -> tuple[str, ...]:
    """Not a node that holds other nodes, since any of them may be the wrong one."""
    node = report.culprit
    if node is None or report.verdict != Verdict.MISMATCH or any(subgraphs(node)):
        return ()
    return (operator_of(node),) if operator_of(node) in case.operators else ()


def _judge(
    examiner: Examiner,
    content: Content,
    feeds: dict[str, Value],
    expected: list[Value],
    outcome: Outcome,
) -> tuple[str, Comparison]:
    assert examiner.runner is not None
    model = content.model
    locate = outcome.outputs is not None and len(model.graph.node) <= LOCATED_NODES
    if content.settings is not None:
        report = examine(replace(examiner, settings=content.settings), model, feeds, locate=locate)
        return report.verdict, report
    names = [output.name for output in model.graph.output]
    miss = None
    if outcome.outputs is None:
        verdict = Verdict(outcome.status)
    else:
        miss = missed(names, expected, outcome.outputs, content.rtol, content.atol)
        verdict = Verdict.MISMATCH if miss else Verdict.MATCH
    facts = examiner.runner.name, model, feeds, Outputs(names, expected), outcome.outputs
    stored = Comparison(
        verdict, *facts, Evidence(examiner, miss, outcome.log), message=outcome.message
    )
    if miss is None:
        return verdict, stored
    try:
        report = examine(examiner, model, feeds, locate=locate)
    except RefOnnxError:  # The oracle has no opinion, as on a custom operator.
        return verdict, stored
    if report.verdict == Verdict.MISMATCH:
        return verdict, report
    if "random" in evidence_of(report).open_points:
        return RANDOM, stored
    oracle_misses = missed(names, expected, report.expected, content.rtol, content.atol)
    return DISPUTED if report.verdict == Verdict.MATCH or oracle_misses else verdict, stored
