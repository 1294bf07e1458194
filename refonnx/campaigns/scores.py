"""From attempts at stored cases to tables: by operator, expanded, missing, and the allowlist."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import onnx

from refonnx.campaigns.attempt import DISPUTED, RANDOM, Attempt
from refonnx.campaigns.results import LABELS, UNJUDGED, WHOLE_GRAPH, Results, Table
from refonnx.campaigns.suite import SuiteCase
from refonnx.differential.comparison import Verdict
from refonnx.differential.output.sentence import sentence_of
from refonnx.values.documents import DocumentFormat

ALLOWLIST_FORMAT = DocumentFormat("refonnx-allowlist", 1)
REASON_CHARACTERS = 200


def score(results: Results, attempts: Sequence[Attempt], suite: Sequence[SuiteCase]) -> None:
    for done in attempts:
        results.trials.append(done.trial)
        results.findings += [done.finding] if done.finding else []
        if not done.case.expands:
            results.count(done.trial.backend, done.trial.verdict, done.trial.operators)
    results.details = {"onnx": onnx.__version__, "expanded": {}, "missing": {}, "allowlist": {}}
    for backend in results.backends:
        own = [done for done in attempts if done.trial.backend == backend]
        results.details["expanded"][backend] = _expanded(own)
        results.details["missing"][backend] = _missing(own)
        results.details["allowlist"][backend] = _allowlist(own, suite)
    results.tables = [table for table in _tables(results) if table.rows]


def allowlist_document(results: Results) -> dict[str, Any]:
    details = results.details
    return ALLOWLIST_FORMAT.stamp({"onnx": details["onnx"], "backends": details["allowlist"]})


def _expanded(attempts: Iterable[Attempt]) -> dict[str, Any]:
    """By the function and the opset of its body, such as Relu-18."""
    groups = defaultdict(list)
    for done in (done for done in attempts if done.case.expands):
        groups[done.case.expands, done.case.opset].append(done)
    return {
        f"{operator}-{opset}": {
            "counts": dict(Counter(done.trial.verdict for done in group)),
            "blocked_by": sorted({name for done in group for name in _stopped_by(done)}),
        }
        for (operator, opset), group in sorted(groups.items())
    }


def _stopped_by(done: Attempt) -> Iterable[str]:
    if done.finding:
        return done.blockers or [done.finding.operator]
    return done.blockers or [WHOLE_GRAPH] * (done.trial.verdict == Verdict.UNSUPPORTED)


def _missing(attempts: Sequence[Attempt]) -> list[dict[str, Any]]:
    """The operators that the backend refused, those that would unlock most cases first."""
    ran = {name for x in attempts if x.trial.verdict == Verdict.MATCH for name in x.case.operators}
    blocked = defaultdict(list)
    for done in (done for done in attempts if done.trial.verdict == Verdict.UNSUPPORTED):
        for operator in done.blockers:
            blocked[operator].append(done)
    ranking: list[dict[str, Any]] = [
        {
            "operator": operator,
            "unlocks": sum(len(done.blockers) == 1 for done in group),
            "blocks": len(group),
            "partly_supported": operator in ran,
            "reason": _commonest(done.blockers[operator] for done in group),
        }
        for operator, group in blocked.items()
    ]
    return sorted(ranking, key=lambda row: (-row["unlocks"], -row["blocks"], row["operator"]))


def _commonest(messages: Iterable[str]) -> str:
    text = sentence_of(Counter(messages).most_common(1)[0][0])
    half = REASON_CHARACTERS // 2  # A runtime's cause often ends a long line.
    return text if len(text) <= REASON_CHARACTERS else f"{text[:half]} ... {text[-half:]}"


def _allowlist(attempts: Sequence[Attempt], suite: Sequence[SuiteCase]) -> dict[str, list[str]]:
    """An operator is listed only if all of its cases were run."""
    ran = {done.case.name for done in attempts}
    unproven = {
        x for case in suite if not (case.expands or case.name in ran) for x in case.operators
    }
    verdicts = defaultdict(set)
    for done in (done for done in attempts if not done.case.expands):
        for operator in set(done.trial.operators) - unproven:
            verdicts[operator].add(done.trial.verdict)
    full = {operator for operator, met in verdicts.items() if met == {Verdict.MATCH}}
    sound = {x for x, met in verdicts.items() if met <= {Verdict.MATCH, DISPUTED, RANDOM}}
    return {
        "operators": sorted(full),
        "excused_operators": sorted(sound - full),
        "tests": [done.case.name for done in attempts if done.trial.verdict == Verdict.MATCH],
    }


def _tables(results: Results) -> Iterable[Table]:
    for backend, ranking in results.details["missing"].items():
        yield Table(
            f"Missing in {backend}",
            ("operator", "unlocks", "blocks", "missing", "the backend says"),
            tuple(
                (
                    row["operator"],
                    row["unlocks"],
                    row["blocks"],
                    "in part" if row["partly_supported"] else "wholly",
                    row["reason"],
                )
                for row in ranking
            ),
            "It unlocks the cases that nothing else blocks. Expanded cases are counted too.",
        )
    totals, columns = [], [x for x in LABELS if x not in (Verdict.INCONCLUSIVE, UNJUDGED)]
    for backend, functions in results.details["expanded"].items():
        rows = [
            (
                name,
                x["counts"].get("match", 0),
                sum(x["counts"].values()),
                ", ".join(x["blocked_by"]),
            )
            for name, x in functions.items()
        ]
        yield Table(
            f"Expanded cases that {backend} fails",
            ("function", "passed", "cases", "blocked by"),
            tuple(sorted((row for row in rows if row[3]), key=lambda row: row[1] - row[2])),
        )
        if counts := sum((Counter(x["counts"]) for x in functions.values()), Counter[str]()):
            totals.append((backend, counts.total(), *(counts[x] for x in columns)))
    yield Table(
        "Not held against the backend",
        ("backend", "case", "why", "against the stored expectation"),
        tuple(
            (trial.backend, trial.key, trial.verdict, trial.note)
            for trial in results.trials
            if trial.verdict in (DISPUTED, RANDOM)
        ),
        "These miss the stored expectation, but the result is random or the oracle accepts it.",
    )
    yield Table(
        "Faults of refonnx itself",
        ("backend", "case", "fault"),
        tuple((x.backend, x.key, x.note) for x in results.trials if x.verdict == UNJUDGED),
        "These cases were not judged. Please report them.",
    )
    yield Table(
        "Expanded cases",
        ("backend", "cases", *(LABELS[x] for x in columns)),
        tuple(totals),
        "Each is an operator's function body. They count for no operator, and in no other total.",
    )
