"""A campaign's folder as results, from which every report is made."""

from collections.abc import Collection
from dataclasses import asdict, replace

from refonnx.campaigns.fuzz.folder import FindingRecord, Folder
from refonnx.campaigns.fuzz.knowledge import Knowledge
from refonnx.campaigns.fuzz.settings import CampaignSettings
from refonnx.campaigns.results import WHOLE_GRAPH, Finding, Results, Table, Trial, diff_command


def results_of(settings: CampaignSettings, folder: Folder, cleared: Collection[str]) -> Results:
    """`cleared` are the findings that this run saw pass. No other is called fixed."""
    state, backend = folder.state, settings.backend
    records = [record for _, record in sorted(folder.records.items())]
    failing = [record for record in records if not record.now]
    unsupported = Knowledge(state.tallies).unsupported(sorted(state.counts))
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
        findings=[_finding(settings, folder, record) for record in failing],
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
            "pending": len(folder.pending()),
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
        for operator, times in seen.items():
            if times > 0:
                summary = f"a failure, because of --fail-on {verdict}"
                key = f"{operator} {verdict}"
                results.findings.append(Finding(key, backend, verdict, operator, summary, times))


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
