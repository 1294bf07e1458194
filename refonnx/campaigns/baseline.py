"""Known failures, so that CI fails only on a new one."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from refonnx.campaigns.results import UNJUDGED, Finding, Results
from refonnx.campaigns.stored import build
from refonnx.differential.comparison import FAULTS, Verdict
from refonnx.values.documents import DocumentFormat
from refonnx.values.saving import replacing_file

FORMAT = DocumentFormat("refonnx-baseline", 1)


@dataclass(frozen=True, slots=True, order=True)
class Known:
    kind: str  # of campaign, so that one file can serve several
    backend: str
    key: str
    verdict: str
    note: str = ""  # for people; an update keeps it


@dataclass(frozen=True, slots=True)
class Standing:
    """Results beside a baseline. A finding's repeats stand each on their own."""

    new: tuple[Finding, ...] = ()
    known: tuple[Finding, ...] = ()
    fixed: tuple[Known, ...] = ()  # tried again, and no longer failing
    untried: tuple[Known, ...] = ()  # of this kind and these backends, and not settled by this run


def read_baseline(path: Path) -> list[Known]:
    failures = FORMAT.read(path).get("failures")
    return build(list[Known], failures, f"{path}: failures")


def standing_of(results: Results, baseline: Sequence[Known]) -> Standing:
    """A known case that fails in another way, such as by crashing, is a new failure."""
    ours = [x for x in baseline if x.kind == results.kind and x.backend in results.backends]
    listed = {(x.backend, x.key, x.verdict) for x in ours}
    failures = [x for finding in results.failures for x in finding.with_repeats]
    failing = {(x.backend, key) for x in failures for key in (x.key, x.short_key)}
    now = verdicts_now(results)
    unmet = [x for x in ours if (x.backend, x.key) not in failing]
    # Releases differ in the conventions that they name. An entry that no failure has claimed
    # stands for one that differs from it only in those.
    spare = {(x.backend, without_conventions(x.key), x.verdict) for x in unmet}
    renamed = {(x.backend, without_conventions(x.short_key), x.verdict) for x in failures}
    quiet = [x for x in unmet if (x.backend, without_conventions(x.key), x.verdict) not in renamed]

    def is_known(x: Finding) -> bool:
        if x.provisional:
            return any(may_be(x, y.key, y.verdict) for y in ours if y.backend == x.backend)
        if x.short_key and (x.backend, without_conventions(x.short_key), x.verdict) in spare:
            return True
        return any((x.backend, key, x.verdict) in listed for key in (x.key, x.short_key) if key)

    return Standing(
        tuple(x for x in failures if not is_known(x)),
        tuple(x for x in failures if is_known(x)),
        tuple(x for x in quiet if _clears(x, now.get((x.backend, x.key)))),
        tuple(x for x in quiet if not _clears(x, now.get((x.backend, x.key)))),
    )


def without_conventions(key: str) -> str:
    return re.sub(r"; convention [\w, -]+$", "", key)


def verdicts_now(results: Results) -> dict[tuple[str, str], str]:
    """Of the cases that were run, by backend and key."""
    return {
        (x.backend, key): x.verdict for x in results.trials for key in (x.key, x.short_key) if key
    }


def may_be(provisional: Finding, key: str, verdict: str) -> bool:
    """Whether it has the verdict and all the operators of a fuzz finding, whose key names them."""
    operators = set(key.partition(" ")[0].split("+"))
    return verdict == provisional.verdict and operators <= set(provisional.operators)


def _clears(known: Known, verdict: str | None) -> bool:
    return verdict not in (None, known.verdict, Verdict.INCONCLUSIVE, UNJUDGED, *FAULTS)


def updated(baseline: Sequence[Known], results: Results) -> list[Known]:
    """With the new failures and without the fixed ones. What was not run stays."""
    standing = standing_of(results, baseline)
    changed = {(results.kind, x.backend, x.key) for x in standing.new}
    notes = {(x.kind, x.backend, x.key): x.note for x in baseline}
    # A case that fails in several ways in one run keeps them all.
    still = {(results.kind, x.backend, x.key, x.verdict) for x in standing.known}
    kept = {
        x
        for x in baseline
        if (x.kind, x.backend, x.key) not in changed
        or (x.kind, x.backend, x.key, x.verdict) in still
    }
    for finding in (x for x in standing.new if not x.provisional):
        name = results.kind, finding.backend, finding.key
        kept.add(Known(*name, finding.verdict, notes.get(name, "")))
    return sorted(kept.difference(standing.fixed))


def write_baseline(path: Path, baseline: Sequence[Known]) -> None:
    """One failure to a line, in order, so that a diff shows just what changed."""
    entries = [{k: x for k, x in asdict(known).items() if x or k != "note"} for known in baseline]
    lines = ",".join(f"\n    {json.dumps(entry, ensure_ascii=False)}" for entry in entries)
    stamp = "".join(f'  "{key}": {json.dumps(x)},\n' for key, x in FORMAT.stamp({}).items())
    text = f'{{\n{stamp}  "failures": [{lines}\n  ]\n}}\n'
    with replacing_file(path.resolve()) as scratch:
        scratch.write_bytes(text.encode(errors="backslashreplace"))
