"""Scoring backends on stored cases."""

import queue
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from glob import escape

from refonnx.backends import AdapterError, Runner
from refonnx.campaigns.attempt import Attempt, attempt
from refonnx.campaigns.blockers import Prober
from refonnx.campaigns.results import UNJUDGED, Results, Trial, as_argument
from refonnx.campaigns.scores import score
from refonnx.campaigns.suite import SuiteCase
from refonnx.differential.comparison import Verdict
from refonnx.differential.examiner import Progress, no_progress
from refonnx.differential.output.reproducer import DEFAULT_SECONDS
from refonnx.errors import RefOnnxError
from refonnx.runtime.violations import without_model_warnings
from refonnx.values.text import suggestion


def select(
    cases: Sequence[SuiteCase], operators: Collection[str] = (), names: Collection[str] = ()
) -> list[SuiteCase]:
    """Cases that hold one of the operators, or expand it, and whose name fits one of the globs."""

    def subjects(case: SuiteCase) -> Collection[str]:
        return (case.expands,) if case.expands else case.operators

    def is_named(case: SuiteCase, name: str) -> bool:
        return case.name == name or fnmatchcase(case.name, name)

    known = {operator for case in cases for operator in subjects(case)}
    for operator in operators:
        if operator not in known:
            cause = f"unknown operator {operator!r}{suggestion(operator, known)}"
            raise RefOnnxError(f"{cause}\nNo case tests it.")
    for name in names:
        if not any(is_named(case, name) for case in cases):
            near = suggestion(name, (case.name for case in cases))
            raise RefOnnxError(f"unknown case {name!r}{near}")
    chosen = [
        case
        for case in cases
        if (not operators or any(operator in operators for operator in subjects(case)))
        and (not names or any(is_named(case, name) for name in names))
    ]
    if not chosen:
        raise RefOnnxError("no case has both one of these operators and one of these names")
    return chosen


def conformance(
    runners: Sequence[Runner],
    cases: Sequence[SuiteCase],
    suite: Sequence[SuiteCase] = (),
    *,
    jobs: int = 1,
    fail_on: Sequence[str] = (),
    progress: Progress = no_progress,
) -> Results:
    """Run `cases`, which were chosen from `suite`. Ctrl-C returns what is done."""
    start, total = time.monotonic(), len(runners) * len(cases)
    results = Results("conformance", backends={x.name: x.versions() for x in runners})
    results.fail_on = tuple(fail_on)
    probers = {runner.name: Prober(runner) for runner in runners}
    attempts: list[Attempt] = []

    @without_model_warnings()
    def run(runner: Runner, case: SuiteCase) -> Attempt:
        try:
            return attempt(
                case, runner, probers[runner.name], replay_command(case, runner), fail_on
            )
        except AdapterError as error:
            return Attempt(
                case, Trial(case.name, runner.name, UNJUDGED, case.operators, str(error))
            )
        except RefOnnxError as error:
            raise type(error)(f"cannot run {case.name}: {error}") from error

    failures = 0
    try:
        for done in _in_threads(run, [(x, case) for x in runners for case in cases], jobs):
            attempts.append(done)
            failures += done.finding is not None
            progress(f"{done.trial.backend}, {failures} failed", len(attempts), total)
    except KeyboardInterrupt:
        results.interrupted = True
    attempts.sort(key=lambda done: (list(probers).index(done.trial.backend), done.case.name))
    score(results, attempts, suite or cases)
    results.seconds = round(time.monotonic() - start, 3)
    return results


def void_reason(results: Results, *, chosen: bool) -> str:
    """For cases that the user has chosen, a refusal is an answer too."""
    silent = {UNJUDGED} if chosen else {UNJUDGED, Verdict.UNSUPPORTED, Verdict.INCONCLUSIVE}
    heard = {trial.backend for trial in results.trials if trial.verdict not in silent}
    idle = [backend for backend in results.backends if backend not in heard]
    return f"nothing was judged of {', '.join(idle)}" if idle and not results.interrupted else ""


def replay_command(case: SuiteCase, runner: Runner) -> list[str]:
    which = [as_argument(str(case.folder))] if case.folder else ["--name", escape(case.name)]
    words = ["refonnx", "conformance", *which, "--backend", runner.spec or runner.name]
    if (seconds := getattr(runner, "timeout", None)) not in (None, DEFAULT_SECONDS):
        words += ["--timeout", f"{seconds:g}"]
    return words + ["--networks"] * case.is_network


def _in_threads(
    run: Callable[[Runner, SuiteCase], Attempt], work: list[tuple[Runner, SuiteCase]], jobs: int
) -> Iterator[Attempt]:
    """Each thread drives a worker process. They are daemons, so that Ctrl-C waits for no case."""
    pending, lock, stop = iter(work), threading.Lock(), threading.Event()
    finished: queue.SimpleQueue[Attempt | BaseException] = queue.SimpleQueue()

    def serve() -> None:
        try:
            while not stop.is_set():
                with lock:
                    task = next(pending, None)
                if task is None:
                    return
                finished.put(run(*task))
        except BaseException as error:
            finished.put(error)

    try:
        for _ in range(min(jobs, len(work))):
            threading.Thread(target=serve, daemon=True).start()
        for _ in work:
            if isinstance(done := finished.get(), BaseException):
                raise done
            yield done
    finally:
        stop.set()
