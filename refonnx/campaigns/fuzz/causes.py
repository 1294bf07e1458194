"""What makes two failures one finding."""

import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from onnx import ModelProto

from refonnx.campaigns.fuzz.forms import FORMS
from refonnx.differential.comparison import Comparison, Verdict, evidence_of
from refonnx.differential.output.sentence import MOST_CHARACTERS, cause_lines, panic_in, sentence_of
from refonnx.differential.shrink import cause_of
from refonnx.differential.shrink.failure import names_in
from refonnx.graph.walk import all_nodes, operator_of

SHOWN_WORDS, MOST_WORDS = 16, 100
LONGEST_WORDING, CUT = 120, " ... "
DEEPEST_BRACKETS = 20  # Each level costs a pass over the message.
_WORD = re.compile(r"[A-Za-z_][\w:]*\w")
# Paths, and the names that a runtime numbers for itself.
_LOCAL = re.compile(r"(?<!\S)\S*/\S*|\b[A-Z]\w*_(?!\w)")
# Operands, shapes and types come in brackets. The condition of a failed check tells causes apart.
_ASIDE = re.compile(r"(?<!failed: )\([^()]*\)|# Metadata omitted.*?show it\.")
_TYPE_WORD = re.compile(r"(tensor_?)?(u?int|b?float|double|half|bool|string|fn|fnuz)(_t)?", re.I)
_QUOTED_OR_WORD = re.compile(r"""(?<!\w)(?:'[^' ]*'|"[^" ]*")|-?[\w/]+(?:[.+-]\d\w*)*""")
_LIST = re.compile(r"\[(?!\w+Error)[^][]*\]|\{[^{}]*\}|(?<=\w)\([^()]*\)|\([^()a-zA-Z]*\)")
_PROSE = re.compile(r"[\[({][A-Za-z]{2,}(?: [A-Za-z]+)+[\])}]")  # in brackets, and yet no list
_BEYOND_ASCII = re.compile(r"[^\W\x00-\x7f]+")
_RANK = re.compile(r"(?<=[A-Za-z_]{3})[123][dD](?![a-z\d])")  # conv2d is no numbered name.
_BLANKS = re.compile(r"#(?:[\s,.]*#)+")


@dataclass(frozen=True, slots=True)
class Remains:
    """Of a shrunk reproducer. How far shrinking gets depends on time, so no key holds this."""

    operators: tuple[str, ...]
    conventions: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()  # its attributes, optional operands and forms
    size_makers: tuple[str, ...] = ()  # the operators that give what a compiler may take for a size
    empty_constants: tuple[str, ...] = ()  # their types
    is_typed: bool = False  # of an error, whose cause lists no needs: whether float32 cures it


@dataclass(frozen=True, slots=True)
class Cause:
    verdict: str
    operators: tuple[str, ...]  # the culprit, or those of the least pattern that fails
    symptom: str
    conventions: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()  # the traits without which the failure goes away
    wording: str = ""  # of an error: its sentence, with a `#` for what belongs to the case
    optimizer: str = ""
    # Of a crash: the line of the backend's source. It moves between releases, so no key holds it.
    site: str = field(default="", compare=False)
    remains: Remains | None = field(default=None, compare=False)

    @property
    def key(self) -> str:
        parts = (
            f"{'+'.join(self.operators)} {self.verdict}",
            self.wording or _abridged(self.symptom),
            self.needs and f"needs {', '.join(self.needs)}",
            self.conventions and f"convention {', '.join(self.conventions)}",
            self.optimizer and f"pass {self.optimizer}",
        )
        return "; ".join(part for part in parts if part)

    @property
    def short_key(self) -> str:
        """Without the wording, the pass and the forms. Stored baselines and folders may have it."""
        needs = tuple(need for need in self.needs if need not in FORMS)
        return replace(self, needs=needs, wording="", optimizer="").key

    @property
    def as_shrunk(self) -> "Cause":
        """Without the operators and conventions that its reproducer has lost."""
        if self.remains is None:
            return self
        return replace(self, operators=self.remains.operators, conventions=self.remains.conventions)

    @property
    def file_name(self) -> str:
        """Readable, and safe whatever the cause holds."""
        words = [name.rpartition(".")[2] for name in self.operators[:3]]
        stem = re.sub(r"[^A-Za-z0-9]+", "-", " ".join([*words, self.verdict])).strip("-")[:60]
        return f"{stem}-{_digest(self.key)}"

    def may_explain(self, failure: "Cause") -> bool:
        """`failure` is undiagnosed: it lists all the operators and traits of its case."""
        return (
            self.verdict == failure.verdict
            and self.shows_as(failure)
            and self.conventions == failure.conventions
            and set(self.operators) <= set(failure.operators)
            and set(self.needs) <= set(failure.needs)
        )

    def shows_as(self, other: "Cause") -> bool:
        if self.wording and other.wording:
            return self.wording == other.wording
        return self.symptom == other.symptom

    def surely_explains(self, failure: "Cause") -> bool:
        """If the pass is the same, which `failure` does not tell."""
        is_same = replace(self, optimizer="") == failure
        return is_same or (self.verdict == Verdict.ERROR and self.may_explain(failure))


def _digest(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:10]


def _abridged(symptom: str) -> str:
    """A message's cause mostly comes last."""
    words = symptom.split()
    if len(words) <= SHOWN_WORDS:
        return symptom
    return f"{_digest(symptom)} ... {' '.join(words[-SHOWN_WORDS:])}"


def operators_in(model: ModelProto) -> tuple[str, ...]:
    names = {operator_of(node) for node in all_nodes(model.graph.node)}
    return tuple(sorted(names - {"Constant"} or names))


def cause_in(report: Comparison, needs: Collection[str] = ()) -> Cause:
    is_error = report.verdict == Verdict.ERROR
    return Cause(
        str(report.verdict),
        operators_in(report.model),
        symptom_of(report),
        report.conventions,
        tuple(sorted(needs)),
        _wording_of(report) if is_error else "",
        report.optimizer or "",
        _site_of(report),
    )


def _site_of(report: Comparison) -> str:
    """An absolute path is in a library, whose checks any bug can fail."""
    panic = panic_in(evidence_of(report).log) if report.verdict == Verdict.CRASH else None
    return panic[0] if panic and not panic[0].startswith("/") else ""


def _wording_of(report: Comparison) -> str:
    """The message's sentence with a `#` for each number, type, list and name of the model."""
    names = names_in(report.model)

    def blanked(found: re.Match[str]) -> str:
        parts = [found[0].strip("'\""), *re.split(r"[\W_]+", found[0])]
        is_local = any(x in names or _TYPE_WORD.fullmatch(x) or x in ("inf", "nan") for x in parts)
        return "#" if is_local or re.search(r"[\d/]", _RANK.sub("", found[0])) else found[0]

    def unlisted(found: re.Match[str]) -> str:
        return found[0] if _PROSE.fullmatch(found[0]) else "" if found[0][0] == "(" else "#"

    text = sentence_of(report.message)
    for name in sorted((x for x in names if re.search(r"\W", x)), key=lambda x: (-len(x), x)):
        text = text.replace(name, "#")
    text = _QUOTED_OR_WORD.sub(blanked, text).replace("tensor(#)", "#")
    for _ in range(DEEPEST_BRACKETS):
        text = _LIST.sub(unlisted, text)
    text = " ".join(_BLANKS.sub("#", text).split()).rstrip(". ")
    is_whole = len(report.message) <= MOST_CHARACTERS and len(cause_lines(report.message)) <= 1
    if len(text) <= LONGEST_WORDING and is_whole:
        return text
    # What is left out may be all that tells two causes apart.
    return f"{text[:LONGEST_WORDING]}{CUT}{_digest(_all_words(report, names))[:6]}"


def _all_words(report: Comparison, names: Collection[str]) -> str:
    """The symptom, which stored keys hold, and the words that it passes over."""
    rest = "\n".join(cause_lines(report.message))
    found = [*_PROSE.findall(rest), *_BEYOND_ASCII.findall(rest)]
    more = [x for x in found if not any(word in names for word in re.findall(r"\w+", x))]
    if len(report.message) > MOST_CHARACTERS:  # After a long listing, the cause comes last.
        last_line = report.message[-MOST_CHARACTERS:].strip().rpartition("\n")[2]
        more.append(symptom_of(replace(report, message=last_line)))
    return " ".join(dict.fromkeys([symptom_of(report), *more]))


def symptom_of(report: Comparison) -> str:
    """The kind of discrepancy, the signal, or the words of the message that stay the same."""
    message = report.message[:MOST_CHARACTERS]
    for _ in range(DEEPEST_BRACKETS if report.verdict == Verdict.ERROR else 0):
        message, count = _ASIDE.subn(" ", message)
        if not count:
            break
    detail = cause_of(replace(report, message=message))[1]
    discrepancy = evidence_of(report).discrepancy
    if discrepancy is not None:
        # Whether the worst element is NaN varies from case to case of one bug.
        return detail if detail == "the sign of zero" else discrepancy.kind
    if report.verdict != Verdict.ERROR:
        return detail
    # Each word once, since a message may repeat some for every axis or operand.
    words = dict.fromkeys(_WORD.findall(_LOCAL.sub(" ", detail)))
    kept = [word for word in words if len(word) > 2 and not _TYPE_WORD.fullmatch(word)]
    return " ".join(kept[:MOST_WORDS])
