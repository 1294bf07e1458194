"""A campaign's folder as results, from which every report is made."""

from collections.abc import Collection
from dataclasses import asdict, replace

from refonnx.campaigns.baseline import may_be
from refonnx.campaigns.fuzz.causes import operators_in
from refonnx.campaigns.fuzz.folder import FindingRecord, Folder
from refonnx.campaigns.fuzz.knowledge import Knowledge
from refonnx.campaigns.fuzz.settings import CampaignSettings
from refonnx.campaigns.results import WHOLE_GRAPH, Finding, Results, Table, Trial, diff_command
from refonnx.differential.comparison import FAULTS
from refonnx.differential.output.explain import FORMAT
from refonnx.errors import RefOnnxError
from refonnx.runtime.load import self_contained


def results_of(settings: CampaignSettings, folder: Folder, cleared: Collection[str]) -> Results:
    """`cleared` are the findings that this run saw pass. No other is called fixed."""
    state, backend = folder.state, settings.backend
    records = [record for _, record in sorted(folder.records.items())]
    failing = [record for record in records if not record.now]
    unsupported = Knowledge(state.tallies).unsupported(sorted(state.counts))
    findings = [_finding(settings, folder, record) for record in failing]
    pending = [_provisional(settings, folder, number) for number in folder.pending()]
    findings += [x for x in pending if not any(may_be(x, y.key, y.verdict) for y in findings)]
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
        counts={name: {backend: cell} for name, cell in sorted(state.counts.items())},
        totals={backend: state.totals},
        findings=findings,
        trials=[
            Trial(x.cause.key, backend, x.now, x.cause.operators)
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
    needs = f" (needs {', '.join(record.cause.needs)})" if record.cause.needs else ""
    return replace(
        record.finding,
        summary=f"{'flaky: ' * record.flaky}{record.finding.summary}{needs}",
        seen=record.seen,
        reproducer=place,
        command=diff_command(place, settings.backend),
    )
