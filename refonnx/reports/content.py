"""What the formats have in common: the words for verdicts, the tables, and the order."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from refonnx.campaigns.baseline import Standing, verdicts_now
from refonnx.campaigns.results import LABELS, Finding, Results, Table, gravity_of

ALWAYS_SHOWN = 6  # of the labels; the rest are shown where they occur
MEANINGS = {
    "inconclusive": "nothing is wrong, but too little could be checked",
    "disputed": "misses the stored expectation, but the oracle finds nothing wrong",
    "random": "the stored expectation is one random generator's draw",
    "unjudged": "refonnx's own adapter failed on the case",
}


def label(verdict: str) -> str:
    return LABELS.get(verdict, verdict)


def verdicts_in(results: Results) -> list[str]:
    met = {verdict for cell in results.totals.values() for verdict in cell}
    met |= {finding.verdict for finding in results.findings}
    known = [verdict for i, verdict in enumerate(LABELS) if i < ALWAYS_SHOWN or verdict in met]
    return [*known, *sorted(met.difference(LABELS))]


def in_order(cell: Mapping[str, int]) -> list[tuple[str, int]]:
    return [(verdict, cell[verdict]) for verdict in {**LABELS, **cell} if cell.get(verdict)]


def operators_in(results: Results) -> list[str]:
    """The default domain first."""
    return sorted(results.counts, key=lambda name: ("." in name, name.casefold(), name))


def versions_text(versions: Mapping[str, str]) -> str:
    return ", ".join(f"{package} {version}" for package, version in versions.items())


def totals_table(results: Results) -> Table:
    verdicts, rows = verdicts_in(results), []
    for backend, versions in results.backends.items():
        cell = Counter(results.totals.get(backend, {}))
        rows.append((backend, cell.total(), *(cell[v] for v in verdicts), versions_text(versions)))
    note = " ".join(f"{v.capitalize()}: {MEANINGS[v]}." for v in verdicts if v in MEANINGS)
    if any(results.details.get("expanded", {}).values()):
        note = f"Expanded cases are counted apart. {note}".strip()
    headers = ("backend", "cases", *map(label, verdicts), "versions")
    return Table("Totals", headers, tuple(rows), note)


def matrix_table(results: Results, *, terse: bool = False) -> Table:
    """One backend gets a column for each verdict. Several get a column each."""
    backends, verdicts = list(results.backends), verdicts_in(results)
    rows: list[tuple[Any, ...]] = []
    for operator in operators_in(results):
        cells = [results.cell(operator, backend) for backend in backends]
        if len(backends) == 1:
            rows.append((operator, *(cells[0][verdict] for verdict in verdicts)))
        else:
            rows.append((operator, *(cell_text(cell, terse=terse) for cell in cells)))
    if len(backends) == 1:
        return Table("Operators", ("operator", *map(label, verdicts)), tuple(rows))
    legend = ", ".join(f"{label(v)[0]} {label(v)}" for v in verdicts[1:])
    note = f"Cases passed, of all; then {legend}." if terse else "Cases passed, of all."
    return Table("Operators", ("operator", *backends), tuple(rows), note)


def cell_text(cell: Mapping[str, int], *, terse: bool = False) -> str:
    if not cell:
        return ""
    share = f"{cell.get('match', 0)}/{sum(cell.values())}"
    rest = [(label(verdict), n) for verdict, n in in_order(cell) if verdict != "match"]
    if terse:
        return " ".join([share, *(f"{n}{name[0]}" for name, n in rest)])
    return ", ".join([share, *(f"{n} {name}" for name, n in rest)])


def fixed_table(results: Results, standing: Standing | None) -> Table:
    now = verdicts_now(results)
    rows = tuple(
        (known.backend, known.key, label(known.verdict), label(now[known.backend, known.key]))
        for known in (standing.fixed if standing else ())
    )
    note = "These no longer fail. --update-baseline removes them."
    return Table("Fixed", ("backend", "failure", "was", "now"), rows, note)


def ranked(results: Results, standing: Standing | None) -> list[tuple[Finding, str]]:
    """Each finding with "new", "known" or, without a baseline, "". The most urgent are first."""
    states = {id(x): "known" for x in (standing.known if standing else ())}
    new = {id(x) for x in (standing.new if standing else ())}
    states |= {id(x): "new" for x in results.findings if new & {*map(id, x.with_repeats)}}

    def urgency(x: Finding) -> tuple[Any, ...]:
        known = states.get(id(x)) == "known"
        return known, gravity_of(x), x.operator, x.backend, x.key

    return [(x, states.get(id(x), "")) for x in sorted(results.findings, key=urgency)]


def title_of(finding: Finding) -> str:
    return finding.title or finding.key


def detail_of(finding: Finding) -> str:
    """The title, for a place that already shows the operator and the verdict."""
    return title_of(finding).removeprefix(f"{finding.operator} {finding.verdict}; ")


def label_of(finding: Finding) -> str:
    """With the kind of a failure that is less than a breach of the specification."""
    kind = finding.report.get("kind")
    return label(finding.verdict) + f" ({kind})" * (kind not in (None, "breach"))


def summary_of(finding: Finding) -> str:
    """Nothing, where the title has said it."""
    return (
        ""
        if finding.title and finding.summary.removesuffix("...") in finding.title
        else finding.summary
    )


def times_seen(finding: Finding) -> str:
    times = sum(x.seen for x in finding.with_repeats)
    return f"seen {times} times" if times > 1 else ""


def operators_of(finding: Finding) -> list[str]:
    return list(dict.fromkeys(name for x in finding.with_repeats for name in x.operators))


def repeats_of(finding: Finding, standing: Standing | None) -> list[tuple[Finding, bool]]:
    """Each with whether it is new, and those first."""
    new = {id(x) for x in (standing.new if standing else ())}
    return sorted(((x, id(x) in new) for x in finding.repeats), key=lambda pair: not pair[1])


def conclusion(results: Results, standing: Standing | None) -> str:
    text = counted(len(results.failures), "failure")
    if standing is not None:
        states = Counter(state for _, state in ranked(results, standing))
        text = counted(states["new"], "new failure")
        text += f", {states['known']} known, {len(standing.fixed)} fixed"
        text += f", {len(standing.untried)} not tried again" if standing.untried else ""
    if doubt := doubt_about(results):
        text = f"{text}; {doubt}" if results.failures or standing else f"not a pass: {doubt}"
    return f"Interrupted, so this is only part of the run: {text}" if results.interrupted else text


def doubt_about(results: Results) -> str:
    """Why the run must not look like a pass, even if nothing failed."""
    met = {trial.verdict for trial in results.trials}.union(*results.totals.values())
    silent = {"unsupported", "inconclusive", "unjudged", "random"}
    is_empty = not results.failures and met <= silent
    return results.void or "nothing was judged" * is_empty


def counted(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'s' * (number != 1)}"


def shell_line(words: Sequence[str]) -> str:
    return " ".join(map(_shell_word, words))


def _shell_word(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # A page or a terminal cannot carry these characters, so the shell has to spell them.
    data = word.encode(errors="surrogateescape" if _is_file_name(word) else "backslashreplace")
    spelled = (chr(b) if 32 <= b < 127 and chr(b) not in "'\\" else f"\\x{b:02x}" for b in data)
    return f"$'{''.join(spelled)}'"


def _is_file_name(word: str) -> bool:
    return not any("\ud800" <= c <= "\udfff" and not "\udc80" <= c <= "\udcff" for c in word)


def is_numeric(table: Table, column: int) -> bool:
    return all(isinstance(row[column], int | float) for row in table.rows)
