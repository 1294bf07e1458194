"""What `conformance`, `fuzz` and `diff` found, in the one form that every report is made from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from refonnx.backends.spec import flag_for, names_code
from refonnx.campaigns.diagram import Diagram, diagram_of
from refonnx.differential.comparison import FAULTS, Comparison
from refonnx.differential.output.explain import as_document, summary_of
from refonnx.differential.output.printing import model_text
from refonnx.graph.walk import operator_of
from refonnx.values.documents import DocumentFormat
from refonnx.values.plain import to_plain

FORMAT = DocumentFormat("refonnx-results", 1)
WHOLE_GRAPH = "(graph)"  # stands for the operator where no single node is to blame
MODEL_CHARACTERS = 4000
UNJUDGED = "unjudged"  # Our adapter failed on the case, so there is no verdict.
# What people are shown for each verdict. The last three are conformance's own.
LABELS = {
    "match": "passed",
    "mismatch": "wrong",
    "unsupported": "unsupported",
    "error": "error",
    "crash": "crash",
    "timeout": "timeout",
    "inconclusive": "inconclusive",
    "disputed": "disputed",
    "random": "random",
    UNJUDGED: "unjudged",
}
_GRAVITY = {"mismatch": 0, "crash": 1, "timeout": 2, "error": 3}


@dataclass(frozen=True, slots=True)
class Finding:
    """One distinct failure of one backend."""

    key: str  # names it in a baseline, so the same failure must get the same key on every run
    backend: str
    verdict: str
    operator: str
    summary: str  # one line
    seen: int = 1
    report: dict[str, Any] = field(default_factory=dict)  # `Report.to_dict()`
    model_text: str = ""
    graph: Diagram = field(default_factory=Diagram)
    reproducer: str | None = None  # its folder
    command: tuple[str, ...] = ()  # the words of the command that replays it
    provisional: bool = False  # It awaits diagnosis, so its key will not last.
    title: str = ""  # what people are shown, if not the key
    short_key: str = ""  # another key under which a baseline may list it
    repeats: "tuple[Finding, ...]" = ()  # the same bug, met in other ways

    @property
    def operators(self) -> list[str]:
        return self.operator.split("+")

    @property
    def with_repeats(self) -> "tuple[Finding, ...]":
        return self, *self.repeats


def gravity_of(finding: Finding) -> tuple[int, bool]:
    """The gravest sorts first."""
    is_mild = finding.report.get("kind") in ("convention", "accuracy")
    return _GRAVITY.get(finding.verdict, len(_GRAVITY)), is_mild


def finding_from(
    report: Comparison,
    key: str,
    *,
    operator: str | None = None,
    seen: int = 1,
    reproducer: Path | str | None = None,
    command: Sequence[str] = (),
) -> Finding:
    """The operator is the culprit's, and the command replays the reproducer, unless given."""
    folder, document = None if reproducer is None else str(reproducer), as_document(report)
    if folder and not command:
        command = diff_command(folder, document["backend_spec"])
    text = model_text(report.model)
    return Finding(
        key,
        report.backend,
        str(report.verdict),
        operator or (operator_of(report.culprit) if report.culprit else WHOLE_GRAPH),
        summary_of(report),
        seen,
        document,
        text if len(text) <= MODEL_CHARACTERS else f"{text[:MODEL_CHARACTERS]}\n...\n",
        diagram_of(report.model, report.culprit),
        folder,
        tuple(command),
    )


def diff_command(folder: str, spec: str | None) -> tuple[str, ...]:
    """What replays a reproducer. A folder alone may not name code to import."""
    trust = flag_for(spec) if spec and names_code(spec) else ()
    return "refonnx", "diff", as_argument(folder), *trust


def as_argument(path: str) -> str:
    """A path that no command line takes for a flag."""
    return f"./{path}" if path.startswith("-") else path


@dataclass(frozen=True, slots=True)
class Trial:
    """A case with a name that was run, whatever came of it. Only this shows a failure fixed."""

    key: str  # as a finding of it has
    backend: str
    verdict: str
    operators: tuple[str, ...] = ()
    note: str = ""
    seconds: float = 0.0
    short_key: str = ""


@dataclass(frozen=True, slots=True)
class Table:
    """Something more that a campaign has to say. Every format shows it."""

    title: str
    headers: tuple[str, ...]
    rows: tuple[tuple[Any, ...], ...]  # of text and numbers
    note: str = ""


@dataclass(slots=True)
class Results:
    kind: str  # conformance, fuzz or diff
    command: tuple[str, ...] = ()
    backends: dict[str, dict[str, str]] = field(default_factory=dict)  # versions by package
    # Cases by operator, backend and verdict. A case counts for each of its operators.
    counts: dict[str, dict[str, dict[str, int]]] = field(default_factory=dict)
    totals: dict[str, dict[str, int]] = field(default_factory=dict)  # by backend: each case once
    findings: list[Finding] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)  # JSON of this kind's own
    seconds: float = 0.0
    interrupted: bool = False
    fail_on: tuple[str, ...] = ()  # verdicts that the user counts as failures too
    void: str = ""  # why a run without failures is still no pass

    def count(self, backend: str, verdict: str, operators: Sequence[str], times: int = 1) -> None:
        """Add a case to the totals, and to the row of each of its operators."""
        rows = [self.counts.setdefault(operator, {}) for operator in dict.fromkeys(operators)]
        for row in (self.totals, *rows):
            cell = row.setdefault(backend, {})
            cell[str(verdict)] = cell.get(verdict, 0) + times

    def cell(self, operator: str, backend: str) -> Counter[str]:
        return Counter(self.counts.get(operator, {}).get(backend, {}))

    def fails(self, verdict: str) -> bool:
        return verdict in FAULTS or verdict in self.fail_on

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if self.fails(finding.verdict)]

    def to_dict(self) -> dict[str, Any]:
        return FORMAT.stamp(to_plain(asdict(self)))
