"""A campaign's folder as results, from which every report is made."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace

from refonnx.campaigns.baseline import may_be
from refonnx.campaigns.fuzz.causes import Cause, operators_in
from refonnx.campaigns.fuzz.folder import FindingRecord, Folder
from refonnx.campaigns.fuzz.knowledge import Knowledge
from refonnx.campaigns.fuzz.repeats import first_of_its_kind
from refonnx.campaigns.fuzz.settings import CampaignSettings
from refonnx.campaigns.results import (
    WHOLE_GRAPH,
    Finding,
    Results,
    Table,
    Trial,
    diff_command,
    gravity_of,
)
from refonnx.differential.comparison import FAULTS, Verdict
from refonnx.differential.output.explain import FORMAT
from refonnx.differential.output.sentence import sentence_of
from refonnx.errors import RefOnnxError
from refonnx.runtime.load import self_contained

LONGEST_SENTENCE = 300


def results_of(settings: CampaignSettings, folder: Folder, cleared: Collection[str]) -> Results:
    """`cleared` are the findings that this run saw pass. No other is called fixed."""
    state, backend = folder.state, settings.backend
    records = [record for _, record in sorted(folder.records.items())]
    failing = [record for record in records if not record.now]
    unsupported = Knowledge(state.tallies).unsupported(sorted(state.counts))
    apart = {record.cause: _finding(settings, folder, record) for record in failing}
    pending = [_provisional(settings, folder, number) for number in folder.pending()]
    unknown = [x for x in pending if not any(may_be(x, y.key, y.verdict) for y in apart.values())]
    groups = (sorted((apart[x] for x in group), key=_rank) for group in _grouped(failing))
    findings = [replace(first, repeats=tuple(rest)) for first, *rest in groups]
    faults = state.own_faults.values()
    tables = [
        Table(
            "Faults of refonnx itself",
            ("fault", "seen", "first seed"),
            tuple((fault.key, fault.seen, str(fault.seed)) for fault in faults),
            "These do not count against the backend. state.json has their tracebacks.",
        )
    ]
    return Results(
        "fuzz",
        backends={backend: state.versions},
        counts={
            name: {backend: cell} for name, cell in _rows(state.counts, [*apart.values(), *unknown])
        },
        totals={backend: state.totals},
        findings=sorted(findings, key=lambda x: x.key) + unknown,
        trials=[
            Trial(x.cause.key, backend, x.now, x.cause.operators, short_key=x.cause.short_key)
            for x in records
            if x.now and x.cause.key in cleared
        ],
        tables=[table for table in tables if table.rows],
        details={
            "folder": str(folder.path),
            "plan": asdict(settings),
            "cases": state.cases,
            "unsupported": unsupported,
            "flaky": [record.cause.key for record in failing if record.flaky],
            "pending": len(pending),
            "damaged": folder.damaged,
            "unconfirmed": state.unconfirmed,
            "lost_tasks": state.lost_tasks,
            "own_faults": [asdict(fault) for fault in faults],
        },
        seconds=state.seconds,
    )


def _rank(finding: Finding) -> tuple[bool, int]:
    """The gravest of a group stands for it, so that no breach is shown under a convention."""
    verdict, is_mild = gravity_of(finding)
    return is_mild, verdict


def _grouped(records: Sequence[FindingRecord]) -> list[list[Cause]]:
    """The causes of each bug."""
    groups: dict[Cause, list[Cause]] = {}
    for record in sorted(records, key=lambda x: (x.repeat, not x.cause.optimizer, x.number)):
        if first := first_of_its_kind(record.cause, groups):
            groups[first].append(record.cause)
        else:
            groups[record.cause] = [record.cause]
    return list(groups.values())


def _rows(
    counts: dict[str, dict[str, int]], findings: Sequence[Finding]
) -> list[tuple[str, dict[str, int]]]:
    """A failing graph is counted for no operator until its diagnosis tells which."""
    seen: Counter[tuple[str, str]] = Counter()
    for finding in findings:
        seen.update({(name, finding.verdict): finding.seen for name in finding.operators})
    rows = {name: dict(row) for name, row in counts.items()}
    for (name, verdict), times in seen.items():
        row = rows.setdefault(name, {})
        row[verdict] = max(row.get(verdict, 0), times)
    return sorted(rows.items())


def headline_of(record: FindingRecord) -> str:
    """As its reproducer shows it. An error goes by the backend's own sentence."""
    cause, message = record.cause.as_shrunk, record.finding.report.get("message", "")
    if cause.verdict != Verdict.ERROR or not message:
        return cause.key
    return replace(cause, wording=sentence_of(message)[:LONGEST_SENTENCE]).key


def add_failing_verdicts(results: Results, verdicts: Collection[str]) -> None:
    """Such cases are counted and not kept, so each operator that had one is a finding."""
    results.fail_on, (backend,) = tuple(dict.fromkeys(verdicts)), results.backends
    for verdict in results.fail_on:
        seen = {operator: results.cell(operator, backend)[verdict] for operator in results.counts}
        seen[WHOLE_GRAPH] = results.totals[backend].get(verdict, 0) - sum(seen.values())
        # A stored finding that now has this verdict is in no count.
        for trial in (trial for trial in results.trials if trial.verdict == verdict):
            operator = trial.operators[0] if len(trial.operators) == 1 else WHOLE_GRAPH
            seen[operator] = max(seen.get(operator, 0), 0) + 1
        for operator, times in seen.items():
            if times > 0:
                summary = f"a failure, because of --fail-on {verdict}"
                key = f"{operator} {verdict}"
                results.findings.append(Finding(key, backend, verdict, operator, summary, times))


def _provisional(settings: CampaignSettings, folder: Folder, number: int) -> Finding:
    """A failure counts from the moment that it is stored."""
    place = folder.pending_place(number)
    try:
        verdict = str(FORMAT.read(place / "report.json").get("verdict"))
        operators = "+".join(operators_in(self_contained(place / "model.onnx")))
        if verdict not in FAULTS:
            raise RefOnnxError(f"its verdict, {verdict!r}, is no failure")
    except RefOnnxError as error:
        raise RefOnnxError(f"{place} is damaged, so remove it: {error}") from error
    facts = f"pending/{number}", settings.backend, verdict, operators, "it awaits diagnosis"
    command = diff_command(str(place), settings.backend)
    return Finding(*facts, reproducer=str(place), command=command, provisional=True)


def _finding(settings: CampaignSettings, folder: Folder, record: FindingRecord) -> Finding:
    place = str(folder.place_of(record))
    return replace(
        record.finding,
        summary=f"{'flaky: ' * record.flaky}{record.finding.summary}",
        seen=record.seen,
        title=headline_of(record),
        short_key=record.cause.short_key,
        reproducer=place,
        command=diff_command(place, settings.backend),
    )
