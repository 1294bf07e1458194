"""One comparison as results, so that `refonnx diff` shares the campaigns' page."""

from collections.abc import Sequence
from pathlib import Path

from refonnx.campaigns.results import Results, diff_command, finding_from
from refonnx.differential.comparison import Comparison, Verdict, evidence_of
from refonnx.differential.output.explain import as_document
from refonnx.graph.walk import nodes_of, operator_of


def results_of(
    report: Comparison,
    name: str,
    command: Sequence[str],
    saved: Path | None,
    fail_on: Sequence[str] = (),
) -> Results:
    """A reproducer replays the finding if there is one, and otherwise `command` does."""
    runner = evidence_of(report).examiner.runner
    results = Results("diff", tuple(command), {report.backend: runner.versions() if runner else {}})
    results.fail_on = tuple(fail_on)
    nodes = [report.culprit] if report.culprit else nodes_of(report.model)
    results.count(report.backend, report.verdict, list(map(operator_of, nodes)))
    if report.verdict == Verdict.MATCH:
        results.details["passed"] = as_document(report)
    else:
        replay = () if saved else command
        if saved and report.verdict in fail_on:
            spec = runner.spec if runner else None
            replay = *diff_command(str(saved), spec), "--fail-on", str(report.verdict)
        results.findings.append(finding_from(report, name, reproducer=saved, command=replay))
    return results
