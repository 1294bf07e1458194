"""Who judges, and what is judged."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from onnx import ModelProto

from refonnx.backends import Runner
from refonnx.differential.settings import Settings
from refonnx.runtime.limits import Limits
from refonnx.runtime.session import Session
from refonnx.values.dtypes import Value

Progress = Callable[[str, int, int | None], None]  # the stage, work done, work in all


def no_progress(stage: str, done: int, total: int | None) -> None:
    """For work that nobody watches."""


@dataclass(frozen=True, slots=True)
class Examiner:
    runner: Runner | None  # None for outputs that were recorded elsewhere
    settings: Settings = field(default_factory=Settings)
    limits: Limits | None = None  # for the oracle
    replays: bool = True  # whether the runner can be given other models than the first
    progress: Progress = no_progress
    # As `judge.tolerances` gives it: how far the runner's own outputs may be off, if it is a model.
    slack: Callable[[], Mapping[str, Any]] = dict

    def __reduce__(self) -> tuple[Any, ...]:
        """A report may go to another process, and its progress bar stays here."""
        kept = self.runner, self.settings, self.limits, self.replays
        return type(self), (*kept, no_progress, self.slack)


@dataclass(frozen=True, slots=True)
class Subject:
    examiner: Examiner
    model: ModelProto
    session: Session
    feeds: dict[str, Value]
