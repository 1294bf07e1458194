"""The backend as a task sees it: every call ends in time."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from onnx import ModelProto

from refonnx.backends import AdapterError, Outcome, open_backend
from refonnx.campaigns.fuzz.settings import CampaignSettings
from refonnx.errors import RefOnnxError
from refonnx.values.dtypes import Value

LEAST_PATIENCE, PATIENCE = 2.0, 10  # seconds, and times what the failing case took
MOST_TIMEOUTS = 4  # that one task waits out in full
JUDGE_GRACE = 1.0  # seconds, so that the result of the last call still gets its verdict


class OutOfTime(Exception):
    pass


class BackendUnusable(Exception):
    """Not a `RefOnnxError`, which the shrinker would take for the oracle refusing a model."""


class DeadlineRunner:
    """A call that the deadline cuts short is no timeout.

    Unless the task `explores`, its first call is a failure and the rest are experiments on that.
    A case that crashes often has parts that hang, so an experiment is given up far sooner.
    """

    def __init__(self, settings: CampaignSettings, deadline: float, *, explores: bool) -> None:
        self._deadline, self._explores = deadline, explores
        self._patience, self._timeouts = math.inf, 0
        self._failing: ModelProto | None = None
        runner: Any = open_backend(settings.backend, timeout=settings.timeout)
        self._runner, self.timeout = runner, settings.timeout
        self.name, self.spec = runner.name, runner.spec
        self.versions, self.standalone_source = runner.versions, runner.standalone_source
        self.optimizers = getattr(runner, "optimizers", ())

    def trace(self, is_wanted: bool) -> None:
        """Have outcomes say which passes fired, which costs about as much as a small run."""
        self._runner.traces = is_wanted and bool(self.optimizers)

    def run(self, model: ModelProto, feeds: Mapping[str, Value]) -> Outcome:
        if self._failing is not None and model is not self._failing:
            return self._in_time(lambda: self._runner.run(model, feeds), self._patience)
        started = time.monotonic()
        outcome = self._in_time(lambda: self._runner.run(model, feeds), math.inf)
        if not self._explores:
            self._failing = model
            self._patience = LEAST_PATIENCE + PATIENCE * (time.monotonic() - started)
        return outcome

    def run_without(
        self, model: ModelProto, feeds: Mapping[str, Value], passes: Sequence[str]
    ) -> Outcome:
        return self._in_time(lambda: self._runner.run_without(model, feeds, passes), self._patience)

    def progress(self, stage: str, done: int, total: int | None) -> None:
        """For the judge, whose twins of one large case can outlast the campaign."""
        if time.monotonic() > self._deadline + JUDGE_GRACE:
            raise OutOfTime

    def _in_time(self, call: Callable[[], Outcome], patience: float) -> Outcome:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise OutOfTime
        patience = min(patience, self.timeout)
        self._runner.timeout = min(patience, left)
        try:
            outcome = call()
        except AdapterError:
            raise
        except RefOnnxError as error:
            raise BackendUnusable(str(error)) from error
        if outcome.status != "timeout":
            return outcome
        if left < patience:
            raise OutOfTime
        self._timeouts += patience == self.timeout
        if self._timeouts >= MOST_TIMEOUTS and not self._explores:
            self._patience = LEAST_PATIENCE  # Or one slow case takes the whole campaign.
        return outcome if patience == self.timeout else Outcome("unsupported", message="given up")
