"""The work that goes out, and what comes back: plain data and the bytes of reproducers.

A task needs no disk but its own scratch folder, so it can run here, in a child or on a cluster.
"""

import math
import random
import re
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from refonnx.backends.worker import StillStarting, starting_by
from refonnx.campaigns.fuzz.causes import Cause, Remains, cause_in, symptom_of
from refonnx.campaigns.fuzz.deadline import BackendUnusable, DeadlineRunner, OutOfTime
from refonnx.campaigns.fuzz.diagnosis import Diagnosis, diagnose, draft_of, shrunk, traits_in
from refonnx.campaigns.fuzz.forms import FORMS, forms_of
from refonnx.campaigns.fuzz.knowledge import Knowledge
from refonnx.campaigns.fuzz.next_case import FuzzCase, case_source_for
from refonnx.campaigns.fuzz.packing import Files, packed, packed_bare, unpacked
from refonnx.campaigns.fuzz.remains import remains_of
from refonnx.campaigns.fuzz.settings import CampaignSettings
from refonnx.campaigns.fuzz.traits import attributes_set
from refonnx.campaigns.results import Finding, finding_from
from refonnx.differential.comparison import FAULTS, Comparison, Verdict, evidence_of
from refonnx.differential.examine import examine
from refonnx.differential.examiner import Examiner
from refonnx.differential.optimizer import blaming, cure_test
from refonnx.differential.settings import settings_from
from refonnx.differential.shrink import ShrinkLimits
from refonnx.errors import RefOnnxError
from refonnx.graph.editable import EditableModel
from refonnx.runtime.limits import Limits
from refonnx.runtime.violations import without_model_warnings
from refonnx.strategies.options import Combination

BATCH_SECONDS = 1.0  # after which the rest of a batch is handed back
WHOLE_ELEMENTS = 2**14  # A larger case is stored without tolerances until it is cut down.
ORACLE_LIMITS = Limits(memory=1 << 28, seconds=30)


@dataclass(frozen=True, slots=True)
class OwnFault:
    """The generator, the oracle or an adapter raised."""

    key: str
    seed: int
    traceback: str
    case: str = ""  # as code
    seen: int = 1


@dataclass(slots=True)
class Reply:
    out_of_time: bool = False
    own_faults: list[OwnFault] = field(default_factory=list)
    files: Files | None = None
    # Of `Describe`
    versions: dict[str, str] = field(default_factory=dict)
    # Of `Explore`
    tried: int = 0  # the first so many of its cases; `files` are of the last
    knowledge: Knowledge = field(default_factory=Knowledge)
    verdicts: Counter[tuple[str, tuple[str, ...]]] = field(default_factory=Counter)
    duplicates: Counter[str] = field(default_factory=Counter)  # by key
    # Of the others
    verdict: str = ""
    finding: Finding | None = None
    cause: Cause | None = None
    remains: Remains | None = None
    suspects: frozenset[str] = frozenset()  # of the case as it came
    common: bool = False
    flaky: bool = False


@dataclass(frozen=True, slots=True)
class Sign:
    """How a known finding shows itself."""

    key: str
    cause: Cause  # with no operators, if any may show it
    diagnosed: int  # how many failures turned out to be this finding
    suspects: frozenset[str] = frozenset()  # that those had
    cure: tuple[str, ...] = ()  # the passes without which it goes away


@dataclass(frozen=True, slots=True)
class Describe:
    def run(self, examiner: Examiner, settings: CampaignSettings, reply: Reply) -> None:
        assert examiner.runner is not None
        reply.versions = examiner.runner.versions()


@dataclass(frozen=True, slots=True)
class Explore:
    """Run cases, and stop at the first failure that may be new, so that it is stored at once."""

    numbers: range
    tallies: str  # as JSON
    cases: int  # that the tallies come from
    signs: tuple[Sign, ...]

    def run(self, examiner: Examiner, settings: CampaignSettings, reply: Reply) -> None:
        source = case_source_for(settings.scope, self.tallies, self.cases)
        known, end = [sign.cause for sign in self.signs], time.monotonic() + BATCH_SECONDS
        runner = examiner.runner
        assert isinstance(runner, DeadlineRunner)
        for number in self.numbers:
            seed = settings.case_seed(number)
            with _noting_faults(reply, seed):
                fuzzed = source.draw(seed, known) if number else source.opening(seed)
                with _noting_faults(reply, seed, fuzzed):
                    runner.trace(bool(fuzzed.patterns or fuzzed.draft))
                    report = examine(examiner, *fuzzed.case, locate=False)
                    self._record(fuzzed, report, seed, reply)
                    if report.verdict == Verdict.MATCH:
                        source.follow(fuzzed, evidence_of(report).fired)
            reply.tried += 1
            if reply.files or time.monotonic() > end:
                return

    def _record(self, fuzzed: FuzzCase, report: Comparison, seed: int, reply: Reply) -> None:
        if report.verdict in FAULTS:
            key = None
            with _noting_faults(reply, seed, fuzzed):
                key = self._known_as(report, seed)
            if key:
                reply.duplicates[key] += 1
            else:
                is_large = (
                    sum(getattr(x, "size", 1) for x in report.feeds.values()) > WHOLE_ELEMENTS
                )
                is_large = is_large or report.model.ByteSize() > 4 * WHOLE_ELEMENTS
                reply.files = packed_bare(report) if is_large else _packed(report, seed, reply)
        nodes = _answerable(fuzzed, report)
        reply.knowledge.learn_passes(fuzzed.patterns, evidence_of(report).fired)
        traits = fuzzed.traits if len(fuzzed.nodes) == 1 else ()
        reply.knowledge.learn(report.verdict, report.message, fuzzed.opset, nodes, traits)
        reply.verdicts[str(report.verdict), tuple(sorted({n.operator for n in nodes}))] += 1

    def _known_as(self, report: Comparison, seed: int) -> str | None:
        """A likely duplicate is still diagnosed, ever more rarely: it may be a second bug.

        It always is if it has an attribute or a form that no diagnosis has yet cleared of blame.
        """
        failure, is_cured = cause_in(report, traits_in(report)), cure_test(report, examine)
        passes = getattr(evidence_of(report).examiner.runner, "optimizers", ())

        def has_its_pass(sign: Sign) -> bool:
            if not passes or report.verdict == Verdict.TIMEOUT:
                return True
            return is_cured(sign.cure) if sign.cure else not is_cured(passes)

        signs = [sign for sign in self.signs if sign.cause.may_explain(failure)]
        signs.sort(key=lambda s: (-s.cause.surely_explains(failure), -len(s.cause.needs)))
        if not (best := next((sign for sign in signs if has_its_pass(sign)), None)):
            return None
        new = _suspects(draft_of(report), best.cause) - best.suspects
        if best.cause.surely_explains(failure) and new.isdisjoint(FORMS):
            return best.key
        doubt = 1 if new else 1 / (1 + best.diagnosed)
        return None if random.Random(f"doubt {seed}").random() < doubt else best.key


def _suspects(draft: EditableModel, cause: Cause) -> frozenset[str]:
    """The traits of a case that could be a second bug's in the cause's operators or pass."""
    forms = forms_of(draft) if cause.optimizer else ()
    return frozenset([*attributes_set(draft, cause.operators), *forms])


def _answerable(fuzzed: FuzzCase, report: Comparison) -> list[Combination]:
    """The nodes that a verdict says something about."""
    nodes = list(dict.fromkeys(fuzzed.nodes))
    if report.verdict in (Verdict.MATCH, Verdict.INCONCLUSIVE):
        return nodes
    if len(working := [node for node in nodes if node.operator != "Constant"] or nodes) == 1:
        return working
    words = re.split(r"[\W_]+", report.message) if report.actual is None else []
    named = [report.culprit.op_type] if report.culprit else words
    nodes = [node for node in nodes if node.operator.rpartition(".")[2] in named]
    return nodes if len(nodes) == 1 else []


@dataclass(frozen=True, slots=True)
class Diagnose:
    number: int
    files: Files
    known: frozenset[str]  # keys, which need no reproducer

    def run(self, examiner: Examiner, settings: CampaignSettings, reply: Reply) -> None:
        seed, case = settings.case_seed(self.number), unpacked(self.files)
        found = None
        with _noting_faults(reply, seed):
            found = diagnose(examiner, *case, settings.scope.ops)
        # If the experiments fail, the failure is a finding as it stands.
        if (
            reply.own_faults
            and (report := examine(examiner, *case, locate=False)).verdict in FAULTS
        ):
            found = Diagnosis(report, cause_in(report))
        if found:
            if found.cause.key not in self.known:
                _attach(found.report, found.cause, seed, reply)
            reply.cause, reply.common, reply.flaky = found.cause, found.common, found.flaky
            reply.suspects = _suspects(EditableModel.of(*case), found.cause)


@dataclass(frozen=True, slots=True)
class Shrink:
    number: int
    files: Files
    cause: Cause
    limits: ShrinkLimits
    cure: tuple[str, ...] = ()

    def run(self, examiner: Examiner, settings: CampaignSettings, reply: Reply) -> None:
        report = examine(examiner, *unpacked(self.files), locate=False)
        reply.flaky = report.verdict != self.cause.verdict
        if not reply.flaky:
            seed = settings.case_seed(self.number)
            small = shrunk(blaming(report, self.cure), self.cause, self.limits)
            _attach(small, self.cause, seed, reply)
            with suppress(OutOfTime):  # The reproducer is worth having all the same.
                reply.remains = remains_of(small)


@dataclass(frozen=True, slots=True)
class Recheck:
    """Run a stored finding again, to tell whether it is fixed or now fails in another way."""

    number: int
    files: Files
    cause: Cause

    def run(self, examiner: Examiner, settings: CampaignSettings, reply: Reply) -> None:
        report = examine(examiner, *unpacked(self.files), locate=False)
        reply.verdict = str(report.verdict)
        if report.verdict in FAULTS and self._has_changed(report):
            reply.files = _packed(report, settings.case_seed(self.number), reply)

    def _has_changed(self, report: Comparison) -> bool:
        """The words of an error are left out, since shrinking may have changed them."""
        is_other = report.verdict != Verdict.ERROR and symptom_of(report) != self.cause.symptom
        return is_other or report.verdict != self.cause.verdict


Task: TypeAlias = Describe | Explore | Diagnose | Shrink | Recheck


def perform(settings: CampaignSettings, task: Task, seconds: float = math.inf) -> Reply:
    """Raises only if the backend or the scratch folder cannot be used."""
    deadline, reply = time.monotonic() + seconds, Reply()
    try:
        with starting_by(deadline), without_model_warnings():
            runner = DeadlineRunner(settings, deadline, explores=isinstance(task, Explore))
            tolerances = settings_from(**settings.tolerances)
            examiner = Examiner(runner, tolerances, ORACLE_LIMITS, progress=runner.progress)
            if isinstance(task, Describe | Explore):
                task.run(examiner, settings, reply)
            else:
                with _noting_faults(reply, settings.case_seed(task.number)):
                    task.run(examiner, settings, reply)
    except (OutOfTime, StillStarting):
        reply.out_of_time = True
    except BackendUnusable as error:
        raise RefOnnxError(str(error)) from error
    except OSError as error:
        raise RefOnnxError(f"cannot store a failure in the temporary folder: {error}") from error
    return reply


@contextmanager
def _noting_faults(reply: Reply, seed: int, fuzzed: FuzzCase | None = None) -> Iterator[None]:
    """A campaign outlives a bug of ours. A full disk is none: it would lose every failure."""
    try:
        yield
    except (OutOfTime, StillStarting, BackendUnusable, OSError):
        raise
    except Exception as error:
        reply.own_faults.append(_own_fault(error, seed, fuzzed))


def _own_fault(error: Exception, seed: int, fuzzed: FuzzCase | None) -> OwnFault:
    place = traceback.extract_tb(error.__traceback__)[-1]
    words = re.sub(r"\d+", "#", str(error).partition("\n")[0])[:80]
    key = f"{type(error).__name__} in {Path(place.filename).stem}.{place.name}: {words}"
    text = "".join(traceback.format_exception(error))
    return OwnFault(key, seed, text, repr(fuzzed.case)[:20_000] if fuzzed else "")


def _attach(report: Comparison, cause: Cause, seed: int, reply: Reply) -> None:
    finding = finding_from(report, cause.key, operator="+".join(cause.operators))
    reply.files, reply.finding = _packed(report, seed, reply), finding


def _packed(report: Comparison, seed: int, reply: Reply) -> Files:
    with _noting_faults(reply, seed):
        return packed(report)
    return packed_bare(report)
