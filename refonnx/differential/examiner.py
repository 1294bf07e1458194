"""Who judges, and what is judged."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from onnx import ModelProto

from refonnx.backends import Runner
from refonnx.differential.formats import Arithmetic, FloatFormat, format_of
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
    widened: frozenset[str] = frozenset()  # see `Arithmetic`; replays on the runner have shown it
    is_hasty: bool = False  # Nothing gets a second opinion, so a mismatch is only a lead.
    suspects: tuple[str, ...] = ()  # passes that are likely at fault, and so are tried first

    def __reduce__(self) -> tuple[Any, ...]:
        """A report may go to another process, and its progress bar stays here."""
        kept = self.runner, self.settings, self.limits, self.replays
        return type(self), (*kept, no_progress, self.widened)


@dataclass(frozen=True)
class Subject:
    examiner: Examiner
    model: ModelProto
    session: Session
    feeds: dict[str, Value]
    digits: FloatFormat | None = None  # how much of a float64 session's values a backend keeps

    @property
    def narrow(self) -> FloatFormat | None:
        """The format that the backend may compute in, if it is coarser than the values' own."""
        named = self.examiner.settings.narrow
        return self.digits or (None if named is None else format_of(named))

    @property
    def arithmetic(self) -> Arithmetic:
        return Arithmetic(self.narrow, self.examiner.widened)

    @cached_property
    def wide_session(self) -> Session:
        """The model with nothing rounded between nodes, and so with no overflow."""
        return Session(self.model, precision="float64", limits=self.examiner.limits)
