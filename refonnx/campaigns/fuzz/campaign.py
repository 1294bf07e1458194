"""The loop: hand out tasks, and put what comes back into the folder."""

import json
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from refonnx.campaigns.baseline import without_conventions
from refonnx.campaigns.fuzz.causes import Cause
from refonnx.campaigns.fuzz.executors import Executor, open_executor
from refonnx.campaigns.fuzz.folder import FindingRecord, Folder, check_usable, open_folder
from refonnx.campaigns.fuzz.knowledge import Knowledge
from refonnx.campaigns.fuzz.repeats import first_of_its_kind
from refonnx.campaigns.fuzz.settings import CampaignSettings
from refonnx.campaigns.fuzz.summary import headline_of, results_of
from refonnx.campaigns.fuzz.tasks import (
    Describe,
    Diagnose,
    Explore,
    Recheck,
    Reply,
    Shrink,
    Sign,
    Task,
    perform,
)
from refonnx.campaigns.results import Results
from refonnx.differential.comparison import FAULTS, Verdict
from refonnx.differential.shrink import ShrinkLimits
from refonnx.errors import RefOnnxError

SMALLEST_ROUND, LARGEST_ROUND = 16, 1024  # cases for each worker between two steerings
GRACE_SECONDS = 2.0  # past the end, to finish with a failure that came at the last moment
SAVE_SECONDS = 5.0
SHRINK_CALLS, SHRINK_TIMEOUTS = 300, 3
SHRINK_SHARE = 0.2  # of a timed campaign, beyond which shrinking is kept short
LEAST_SHRINK = 0.5  # seconds
MOST_OWN_FAULTS = 50
MOST_LOSSES = 10  # in a row


@dataclass(frozen=True, slots=True)
class Effort:
    """How one run goes about it. Unlike the settings, this may change when a folder resumes."""

    seconds: float | None = None
    count: int | None = None
    jobs: int | None = None
    scheduler: str | None = None
    recheck: bool = False  # stored findings, even if the backend's versions are the same


@dataclass(frozen=True, slots=True)
class Status:
    seconds: float  # These two are of this run.
    cases: int
    findings: int
    news: tuple[str, ...]  # the findings since the last status


def fuzz(
    settings: CampaignSettings,
    effort: Effort,
    path: Path,
    watch: Callable[[Status], None] = lambda status: None,
) -> Results:
    """Start or resume the campaign in a folder. The results are of all its runs."""
    start = time.monotonic()
    check_usable(path, settings)
    with closing(open_executor(effort.jobs, effort.scheduler)) as executor:
        versions = _versions(executor, settings, start + (effort.seconds or math.inf))
        with open_folder(path, settings) as folder:
            campaign, interrupted = _Campaign(settings, effort, folder, start), False
            try:
                if versions is not None:
                    campaign.resume(versions)
                    campaign.run(executor, watch)
            except KeyboardInterrupt:
                interrupted = True
            finally:
                campaign.save()
            results = results_of(settings, folder, campaign.cleared)
    results.details["this_run"] = {"cases": campaign.cases, "seconds": time.monotonic() - start}
    results.interrupted = interrupted
    results.void = "" if interrupted else campaign.void_reason(has_started=versions is not None)
    return results


def _versions(
    executor: Executor, settings: CampaignSettings, deadline: float
) -> dict[str, str] | None:
    """Asked of a worker, since only the workers need to have the backend. None if time runs out."""
    executor.start(settings, Describe(), deadline - time.monotonic())
    while not (done := executor.collect(0.25)):
        if time.monotonic() > deadline + GRACE_SECONDS:
            return None
    reply = done[0][1] or perform(settings, Describe(), deadline - time.monotonic())
    return None if reply.out_of_time else reply.versions


def _sign_of(record: FindingRecord) -> Sign:
    cause = replace(record.cause, operators=()) if record.common else record.cause
    suspects = frozenset(record.suspects)
    return Sign(record.cause.key, cause, record.diagnosed, suspects, _cure_of(record))


def _cure_of(record: FindingRecord) -> tuple[str, ...]:
    stored = record.finding.report.get("passes_without")
    return tuple(stored or filter(None, [record.cause.optimizer]))


class _Campaign:
    def __init__(
        self, settings: CampaignSettings, effort: Effort, folder: Folder, start: float
    ) -> None:
        self._settings, self._effort = settings, effort
        self._folder, self._state = folder, folder.state
        self._start, self._earlier_seconds = start, folder.state.seconds
        self._deadline = start + (effort.seconds or math.inf)
        self._saved = start
        self._knowledge = Knowledge(self._state.tallies)
        self._chores: deque[Callable[[], Task]] = deque()  # These go before any new case.
        self._batches: deque[range] = deque()
        self._steering = ("{}", 0)
        self._changed: set[str] = set()
        self._news: list[str] = []
        self._handed_out = self._losses = 0
        self._shrinking_seconds = 0.0
        self.cases = self._verdicts = 0
        self.cleared: set[str] = set()  # the findings that were run again, and no longer fail

    def resume(self, versions: dict[str, str]) -> None:
        state = self._state
        steady = [key for key, record in self._folder.records.items() if not record.flaky]
        if versions != state.versions:  # Stored with them, so that a short run forgets nothing.
            state.versions, state.rechecks, state.judged = versions, steady, 0
        if state.judged is None:  # An earlier release did not count them.
            state.judged = sum(state.totals.get(x, 0) for x in (Verdict.MATCH, *FAULTS))
        state.rechecks = [key for key in state.rechecks if key in steady]
        if self._effort.recheck and not state.rechecks:
            state.rechecks = steady
        for number in self._folder.pending():
            self._diagnose_later(number)
        # What an earlier run left goes first, so that short runs get through them all.
        for key in dict.fromkeys([*state.rechecks, *self._folder.records]):
            record = self._folder.records[key]
            if key in state.rechecks or (self._effort.recheck and not record.flaky):
                self._recheck_later(key)
            elif not record.shrunk and not record.now:
                self._shrink_later(key)

    def run(self, executor: Executor, watch: Callable[[Status], None]) -> None:
        started: dict[int, float] = {}  # by the id of the task
        while time.monotonic() < self._deadline + GRACE_SECONDS + 1:
            size = executor.size()
            while len(started) < size and (task := self._next_task(size)):
                grace = 0 if isinstance(task, Explore) else GRACE_SECONDS
                started[id(task)] = time.monotonic()
                executor.start(self._settings, task, self._deadline + grace - time.monotonic())
            if not started:
                return
            for task, reply in executor.collect(0.25):
                seconds = time.monotonic() - started.pop(id(task))
                self._shrinking_seconds += seconds / size if isinstance(task, Shrink) else 0
                self._take(task, reply)
            if time.monotonic() - self._saved > SAVE_SECONDS:
                self.save()
            watch(self._status())

    def save(self) -> None:
        self._saved = time.monotonic()
        self._state.seconds = self._earlier_seconds + self._saved - self._start
        self._folder.save_state()
        for key in self._changed:
            self._folder.update(self._folder.records[key])
        self._changed.clear()

    def void_reason(self, *, has_started: bool) -> str:
        if not has_started:
            return "nothing was judged: --seconds ran out while the backend was starting"
        if not self._verdicts:
            return "nothing was judged: no case of this run reached a verdict"
        if self._state.judged == 0:
            return "nothing was judged: every case was refused, inconclusive or not confirmed"
        if due := self._state.rechecks:
            first = self._folder.place_of(self._folder.records[due[0]])
            return f"{len(due)} stored findings, such as {first}, have yet to be run again: resume"
        return ""

    def _status(self) -> Status:
        news, self._news = tuple(self._news), []
        seconds, findings = time.monotonic() - self._start, len(self._distinct())
        return Status(seconds, self.cases, findings, news)

    def _failing(self) -> dict[str, FindingRecord]:
        return {key: record for key, record in self._folder.records.items() if not record.now}

    def _distinct(self) -> list[Cause]:
        return [record.cause for record in self._failing().values() if not record.repeat]

    # Handing out

    def _next_task(self, workers: int) -> Task | None:
        now = time.monotonic()
        if self._chores and now < self._deadline + GRACE_SECONDS:
            return self._chores.popleft()()
        if now >= self._deadline or not (self._batches or self._begin_round(workers)):
            return None
        signs = tuple(map(_sign_of, self._failing().values()))
        return Explore(self._batches.popleft(), *self._steering, signs)

    def _begin_round(self, workers: int) -> bool:
        """Steering changes only here, so it does not depend on how time cuts the batches."""
        # Every worker pays for steering, and more so the more operators there are.
        ops = self._settings.scope.ops
        least = max(SMALLEST_ROUND, len(ops) // 3 if ops else 5 * SMALLEST_ROUND)
        size = min(max(self._state.cases // 4, least), LARGEST_ROUND) * workers
        if self._effort.count is not None:
            size = min(size, self._effort.count - self._handed_out)
        if size <= 0:
            return False
        numbers = range(self._state.next_number, self._state.next_number + size)
        self._state.next_number = numbers.stop
        self._handed_out += size
        self.save()  # First, so that no case is run twice whenever the kill comes.
        self._steering = json.dumps(self._state.tallies), self._state.cases
        step = math.ceil(size / workers)
        self._batches.extend(numbers[i : i + step] for i in range(0, size, step))
        return True

    def _diagnose_later(self, number: int) -> None:
        files = self._folder.pending_files
        self._chores.append(
            lambda: Diagnose(number, files(number), frozenset(self._folder.records))
        )

    def _shrink_later(self, key: str) -> None:
        def task() -> Task:
            record = self._folder.records[key]
            files, limits = self._folder.files_of(record), self._shrink_limits(record)
            return Shrink(record.number, files, record.cause, limits, _cure_of(record))

        self._chores.append(task)

    def _recheck_later(self, key: str) -> None:
        record = self._folder.records[key]
        self._chores.append(
            lambda: Recheck(record.number, self._folder.files_of(record), record.cause)
        )

    def _shrink_limits(self, record: FindingRecord) -> ShrinkLimits:
        calls = SHRINK_TIMEOUTS if record.cause.verdict == Verdict.TIMEOUT else SHRINK_CALLS
        calls, now = 0 if record.flaky else calls, time.monotonic()
        seconds = 3600.0
        if self._effort.count is None and self._effort.seconds:
            # A slow backend with many bugs must still get to most of its operators.
            earned = SHRINK_SHARE * (now - self._start) + 4 - self._shrinking_seconds
            seconds = LEAST_SHRINK if record.repeat else min(max(earned / 2, LEAST_SHRINK), 10)
        left = self._deadline + GRACE_SECONDS / 2 - now
        return ShrinkLimits(calls, max(min(seconds, left), 0.01))

    # Taking back

    def _take(self, task: Task, reply: Reply | None) -> None:
        if reply is None:
            self._lose(task)
            return
        self._losses = 0
        for fault in reply.own_faults:
            if first := self._state.own_faults.get(fault.key):
                self._state.own_faults[fault.key] = replace(first, seen=first.seen + 1)
            elif len(self._state.own_faults) < MOST_OWN_FAULTS:
                self._state.own_faults[fault.key] = fault
        match task:
            case Explore():
                self._explored(task, reply)
            case Diagnose() if not reply.out_of_time:
                self._diagnosed(task.number, reply)
            case Shrink() if not reply.out_of_time:
                self._shrunk(task, reply)
            case Recheck() if reply.verdict:
                self._rechecked(self._folder.records[task.cause.key], reply)

    def _lose(self, task: Task) -> None:
        self._state.lost_tasks += 1
        self._losses += 1
        if self._losses >= MOST_LOSSES:
            raise RefOnnxError(f"{self._losses} workers in a row died: the campaign is saved")
        if isinstance(task, Explore):  # Other seeds make up the count: one of these may kill.
            self._handed_out -= len(task.numbers)
        elif self._losses == 1:
            self._chores.append(lambda: task)

    def _explored(self, task: Explore, reply: Reply) -> None:
        if reply.files:
            self._folder.add_pending(task.numbers[reply.tried - 1], reply.files)
            self._diagnose_later(task.numbers[reply.tried - 1])
        if rest := task.numbers[reply.tried :]:
            self._batches.appendleft(rest)
        self.cases += reply.tried
        self._state.cases += reply.tried
        self._knowledge.add(reply.knowledge.tallies)
        for (verdict, operators), times in reply.verdicts.items():
            self._count(verdict, times)
            rows = [self._state.counts.setdefault(operator, {}) for operator in operators]
            for row in (self._state.totals, *rows):
                row[verdict] = row.get(verdict, 0) + times
        for key, times in reply.duplicates.items():
            self._folder.records[key].seen += times
            self._changed.add(key)

    def _count(self, verdict: str, times: int = 1) -> None:
        self._verdicts += times
        if verdict == Verdict.MATCH or verdict in FAULTS:
            self._state.judged = (self._state.judged or 0) + times

    def _diagnosed(self, number: int, reply: Reply) -> None:
        if reply.cause is None:
            if not reply.own_faults:  # Otherwise it is not cleared, and stays a failure.
                self._folder.set_aside(number)
                self._state.judged = max((self._state.judged or 0) - 1, 0)
            return
        key = reply.cause.key
        if record := self._record_of(reply.cause):
            record.seen += 1
            record.diagnosed += 1
            record.suspects = sorted(reply.suspects.union(record.suspects))
            record.common |= reply.common
            record.flaky |= reply.flaky
            record.now = ""
            self._folder.update(record)
        else:
            assert reply.finding and reply.files
            record = FindingRecord(
                reply.cause, reply.finding, number, suspects=sorted(reply.suspects)
            )
            record.flaky, record.common = reply.flaky, reply.common
            record.repeat = bool(first_of_its_kind(record.cause, self._distinct()))
            self._folder.add(record, reply.files)
            self._shrink_later(key)
        self._folder.drop_pending(number)

    def _record_of(self, cause: Cause) -> FindingRecord | None:
        """A record of an earlier release has neither wording nor pass, and stands for any.

        It may also name other conventions.
        """
        records, plain = self._folder.records, without_conventions(cause.short_key)
        old = {key: x for key, x in records.items() if "optimizer" not in x.finding.report}
        alike = (x for key, x in old.items() if without_conventions(key) == plain)
        return records.get(cause.key) or old.get(cause.short_key) or next(alike, None)

    def _shrunk(self, task: Shrink, reply: Reply) -> None:
        old = self._folder.records[task.cause.key]
        finding, flaky = reply.finding or old.finding, old.flaky or reply.flaky
        cause = replace(old.cause, remains=reply.remains)
        others = (other for other in self._distinct() if other != cause)
        repeat = old.repeat or bool(first_of_its_kind(cause, others))
        record = replace(old, cause=cause, finding=finding, shrunk=True, flaky=flaky, repeat=repeat)
        self._folder.add(record, reply.files or task.files)
        self._news += [] if repeat else [headline_of(record)]

    def _rechecked(self, record: FindingRecord, reply: Reply) -> None:
        key, verdict = record.cause.key, reply.verdict
        self._count(verdict)
        if reply.files:  # It fails in another way, which is a failure of its own.
            self._diagnose_later(self._folder.add_next_pending(reply.files))
        if verdict == record.cause.verdict:
            record.now = ""
            if not record.shrunk:
                self._shrink_later(key)
        elif verdict != Verdict.INCONCLUSIVE:
            record.now = verdict
            self.cleared.add(key)
        self._folder.update(record)
        self._state.rechecks = [due for due in self._state.rechecks if due != key]
