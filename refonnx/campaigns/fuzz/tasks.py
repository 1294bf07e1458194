"""The work that goes out, and what comes back: plain data and the bytes of reproducers.

A task needs no disk but its own scratch folder, so it can run here, in a child or on a cluster.
"""

import math
import random
import re
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from onnx import ModelProto

from refonnx.backends import Outcome, open_backend
from refonnx.campaigns.fuzz.causes import Cause, cause_in
from refonnx.campaigns.fuzz.diagnosis import diagnose, shrunk, traits_in
from refonnx.campaigns.fuzz.knowledge import Knowledge
from refonnx.campaigns.fuzz.next_case import FuzzCase, case_source_for
from refonnx.campaigns.fuzz.settings import CampaignSettings
from refonnx.campaigns.results import Finding, finding_from
from refonnx.differential.comparison import FAULTS, Comparison, Verdict
from refonnx.differential.examine import examine
from refonnx.differential.examiner import Examiner
from refonnx.differential.output import reproducer
from refonnx.differential.settings import settings_from
from refonnx.differential.shrink import ShrinkLimits
from refonnx.errors import RefOnnxError
from refonnx.runtime.limits import Limits
from refonnx.runtime.violations import without_model_warnings
from refonnx.strategies.options import Combination
from refonnx.values.dtypes import Value

Files: TypeAlias = dict[str, bytes]  # a reproducer, by relative path

BATCH_SECONDS = 1.0  # after which the rest of a batch is handed back
ORACLE_LIMITS = Limits(memory=1 << 28, seconds=30)


class OutOfTime(Exception):
    pass


class BackendUnusable(Exception):
    """Not a `RefOnnxError`, which the shrinker would take for the oracle refusing a model."""


@dataclass(frozen=True, slots=True)
class OwnFault:
    """The generator or the oracle raised."""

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
    common: bool = False
    flaky: bool = False


@dataclass(frozen=True, slots=True)
class Sign:
    """How a known finding shows itself."""

    key: str
    cause: Cause  # with no operators, if any may show it
    diagnosed: int  # how many failures turned out to be this finding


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
        for seed in map(settings.case_seed, self.numbers):
            fuzzed = None
            try:
                fuzzed = source.draw(seed, known)
                self._record(fuzzed, examine(examiner, *fuzzed.case, locate=False), seed, reply)
            except (OutOfTime, BackendUnusable):
                raise
            except Exception as error:
                reply.own_faults.append(_own_fault(error, seed, fuzzed))
            reply.tried += 1
            if reply.files or time.monotonic() > end:
                return

    def _record(self, fuzzed: FuzzCase, report: Comparison, seed: int, reply: Reply) -> None:
        if report.verdict in FAULTS:
            if key := self._known_as(cause_in(report, traits_in(report)), seed):
                reply.duplicates[key] += 1
            else:
                reply.files = _packed(report)
        nodes = _answerable(fuzzed, report)
        traits = fuzzed.traits if len(fuzzed.nodes) == 1 else ()
        reply.knowledge.learn(report.verdict, report.message, fuzzed.opset, nodes, traits)
        reply.verdicts[str(report.verdict), tuple(sorted({n.operator for n in nodes}))] += 1

    def _known_as(self, failure: Cause, seed: int) -> str | None:
        """A likely duplicate is still diagnosed, ever more rarely: it may be a second bug."""
        signs = [sign for sign in self.signs if sign.cause.may_explain(failure)]
        if not signs:
            return None
        best = max(signs, key=lambda s: (s.cause.surely_explains(failure), len(s.cause.needs)))
        doubt = 0 if best.cause.surely_explains(failure) else 1 / (1 + best.diagnosed)
        return None if random.Random(f"doubt {seed}").random() < doubt else best.key


def _answerable(fuzzed: FuzzCase, report: Comparison) -> list[Combination]:
    """The nodes that a verdict says something about."""
    nodes = list(dict.fromkeys(fuzzed.nodes))
    if report.verdict in (Verdict.MATCH, Verdict.INCONCLUSIVE):
        return nodes
    if len(working := [node for node in nodes if node.operator != "Constant"] or nodes) == 1:
        return working
    named = {report.culprit.op_type} if report.culprit else re.split(r"[\W_]+", report.message)
    nodes = [node for node in nodes if node.operator.rpartition(".")[2] in named]
    return nodes if len(nodes) == 1 else []


@dataclass(frozen=True, slots=True)
class Diagnose:
    number: int
    files: Files
    known: frozenset[str]  # keys, which need no reproducer

    def run(self, examiner: Examiner, settings: CampaignSettings, reply: Reply) -> None:
        if found := diagnose(examiner, *_unpacked(self.files), settings.scope.ops):
            reply.cause, reply.common, reply.flaky = found.cause, found.common, found.flaky
            if found.cause.key not in self.known:
                _attach(found.report, found.cause, reply)


@dataclass(frozen=True, slots=True)
class Shrink:
    number: int
    files: Files
    cause: Cause
    limits: ShrinkLimits

    def run(self, examiner: Examiner, settings: CampaignSettings, reply: Reply) -> None:
        report = examine(examiner, *_unpacked(self.files), locate=False)
        reply.flaky = report.verdict != self.cause.verdict
        if not reply.flaky:
            _attach(shrunk(report, self.cause, self.limits), self.cause, reply)


@dataclass(frozen=True, slots=True)
class Recheck:
    """Run a stored finding again, to tell whether it is fixed."""

    number: int
    files: Files
    key: str

    def run(self, examiner: Examiner, settings: CampaignSettings, reply: Reply) -> None:
        reply.verdict = str(examine(examiner, *_unpacked(self.files), locate=False).verdict)


Task: TypeAlias = Describe | Explore | Diagnose | Shrink | Recheck


def perform(settings: CampaignSettings, task: Task, seconds: float = math.inf) -> Reply:
    """Raises only if the backend cannot be used."""
    runner, reply = _DeadlineRunner(settings, seconds), Reply()
    examiner = Examiner(runner, settings_from(**settings.tolerances), ORACLE_LIMITS)
    try:
        with without_model_warnings():
            task.run(examiner, settings, reply)
    except OutOfTime:
        reply.out_of_time = True
    except BackendUnusable as error:
        raise RefOnnxError(str(error)) from error
    except Exception as error:
        if isinstance(task, Describe | Explore):
            raise
        reply.own_faults.append(_own_fault(error, settings.case_seed(task.number), None))
    return reply


class _DeadlineRunner:
    """A runner whose calls end by a deadline. One that is cut short is no timeout."""

    def __init__(self, settings: CampaignSettings, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        runner: Any = open_backend(settings.backend, timeout=settings.timeout)
        self._runner, self.timeout = runner, settings.timeout
        self.name, self.spec = runner.name, runner.spec
        self.versions, self.standalone_source = runner.versions, runner.standalone_source

    def run(self, model: ModelProto, feeds: Mapping[str, Value]) -> Outcome:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise OutOfTime
        self._runner.timeout = min(self.timeout, left)
        try:
            outcome = self._runner.run(model, feeds)
        except RefOnnxError as error:
            raise BackendUnusable(str(error)) from error
        if outcome.status == "timeout" and left < self.timeout:
            raise OutOfTime
        return outcome


def _own_fault(error: Exception, seed: int, fuzzed: FuzzCase | None) -> OwnFault:
    place = traceback.extract_tb(error.__traceback__)[-1]
    words = re.sub(r"\d+", "#", str(error).partition("\n")[0])[:80]
    key = f"{type(error).__name__} in {Path(place.filename).stem}.{place.name}: {words}"
    text = "".join(traceback.format_exception(error))
    return OwnFault(key, seed, text, repr(fuzzed.case)[:20_000] if fuzzed else "")


def _attach(report: Comparison, cause: Cause, reply: Reply) -> None:
    finding = finding_from(report, cause.key, operator="+".join(cause.operators))
    reply.files, reply.finding = _packed(report), finding


def read_files(folder: Path) -> Files:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def write_files(folder: Path, files: Files) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)


def _packed(report: Comparison) -> Files:
    with tempfile.TemporaryDirectory(prefix="refonnx-") as scratch:
        return read_files(reproducer.save(report, Path(scratch, "case")))


def _unpacked(files: Files) -> tuple[ModelProto, dict[str, Value]]:
    with tempfile.TemporaryDirectory(prefix="refonnx-") as scratch:
        write_files(Path(scratch), files)
        case = reproducer.load(Path(scratch))
    return case.model, next(iter(case.data_sets.values()), {})
