"""Trying smaller drafts, within limits, and keeping those that fail in the same way."""

import hashlib
import pickle
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import TypeAlias

import numpy as np
from onnx import ModelProto

from refonnx.differential.comparison import Comparison, Verdict, evidence_of
from refonnx.differential.examine import examine
from refonnx.differential.examiner import no_progress
from refonnx.differential.optimizer import blaming, is_due_to
from refonnx.differential.shrink.failure import Failure
from refonnx.differential.shrink.validity import is_valid, run_noting_liberties
from refonnx.errors import RefOnnxError
from refonnx.graph.editable import EditableModel
from refonnx.graph.walk import makers_of
from refonnx.runtime.limits import Limits
from refonnx.runtime.session import Session
from refonnx.values.dtypes import Value

DRAFTS_PER_CALL = 25  # Most drafts are refused by the oracle, and never reach the backend.
SMALL_TENSOR = 1 << 24  # bytes


@dataclass(frozen=True, slots=True)
class ShrinkLimits:
    """Shrinking stops at either. The result is deterministic unless time runs out first."""

    calls: int = 600  # of the backend
    seconds: float = 120


class LimitReached(Exception):
    pass


@dataclass(frozen=True, slots=True)
class State:
    """The best draft so far."""

    draft: EditableModel
    report: Comparison
    limits: Limits

    def run(self, model: ModelProto, feeds: dict[str, Value]) -> Iterable[Value]:
        return Session(model, limits=self.limits).run(feeds)

    def values(self) -> dict[str, Value]:
        """Every value of the draft, as the oracle computes them."""
        draft = self.draft
        session = Session(draft.as_model(), limits=self.limits)
        return {**draft.leaves, **dict(session.run(draft.feeds, [*makers_of(draft.nodes)]).items())}


# A move has a key, by which a pass remembers that it did not work.
Move: TypeAlias = tuple[Hashable, EditableModel]
Moves: TypeAlias = Callable[[State], Iterator[Move]]


class Search:
    def __init__(self, report: Comparison, limits: ShrinkLimits) -> None:
        self._original, self._effort = report, limits
        self._examiner = evidence_of(report).examiner
        self._cure = evidence_of(report).cure
        self._deadline = time.monotonic() + limits.seconds
        self._calls = self._drafts = 0
        self._must_be_valid = is_valid(report.model, report.feeds, self._examiner.limits)
        self._seen: set[bytes] = set()
        self._limits = self._examiner.limits or Limits()
        _, self._liberties = run_noting_liberties(report.model, report.feeds, self._limits)
        self._failure = Failure.of(report)
        self._state: State | None = None
        self._is_hasty = False  # whether moves are taken on a lead, and confirmed afterwards
        self._trusts_leads = report.verdict == Verdict.MISMATCH
        self._best = report

    def begin(self, report: Comparison, failure: Failure) -> bool:
        """Whether the failure survives being rebuilt, with as few declarations as will do."""
        self._failure = failure
        if not self._must_be_valid or is_valid(report.model, report.feeds, self._examiner.limits):
            is_first = self._best is self._original and report is not self._original
            self._best = blaming(report, self._cure) if is_first else self._best
        draft = EditableModel.of(report.model, report.feeds)
        for stale, sized, symbolic in product(({}, draft.stale), (False, True), (False, True)):
            if self._attempt("nodes", replace(draft, symbolic=symbolic, sized=sized, stale=stale)):
                break
        if self._state is not None:
            # A changed trip count or step could otherwise run for ever, or fill the memory.
            sizes = [x.size for x in self._state.values().values() if isinstance(x, np.ndarray)]
            memory = self._limits.memory or max(SMALL_TENSOR, 64 * max(sizes, default=0))
            self._limits = Limits(memory, self._limits.seconds or self._effort.seconds / 8 or None)
        return self._state is not None

    def improve(self, stage: str, moves: Moves) -> bool:
        """Take one pass's moves for as long as any works, and say whether one did.

        Most of a mismatch's cost is in its second opinion, so only the last move gets one.
        """
        start, best, seen = self._state, self._best, set(self._seen)
        self._is_hasty = self._trusts_leads
        try:
            self._take_moves(stage, moves)
        finally:
            was_hasty, self._is_hasty = self._is_hasty, False
            if is_misled := was_hasty and self._state is not start and not self._confirm():
                self._state, self._best, self._seen, self._trusts_leads = start, best, seen, False
        return self.improve(stage, moves) if is_misled else self._state is not start

    def _confirm(self) -> bool:
        assert self._state is not None
        lead, quiet = self._best, replace(self._examiner, limits=self._limits, progress=no_progress)
        try:
            report = examine(quiet, lead.model, lead.feeds, lead.actual, locate=False)
        except RefOnnxError:
            return False
        evidence = replace(evidence_of(report), log=evidence_of(lead).log)
        self._best = blaming(replace(report, _evidence=evidence), self._cure)
        self._state = replace(self._state, report=self._best)
        return self._failure.recurs_in(report)

    def _take_moves(self, stage: str, moves: Moves) -> None:
        failed: set[Hashable] = set()
        while self._state is not None:
            for key, draft in moves(self._state):
                if key not in failed and self._attempt(stage, draft):
                    break
                failed.add(key)
            else:
                break

    def result(self) -> Comparison:
        if self._best is self._original:
            return self._best
        evidence = replace(evidence_of(self._best), examiner=self._examiner)
        return replace(self._best, _evidence=evidence)

    def _attempt(self, stage: str, draft: EditableModel) -> bool:
        self._drafts += 1
        spent = max(self._calls, self._drafts // DRAFTS_PER_CALL)
        if spent >= self._effort.calls or time.monotonic() > self._deadline:
            raise LimitReached
        draft = draft.pruned()
        quiet = replace(self._examiner, limits=self._limits, progress=no_progress)
        quiet = replace(quiet, is_hasty=self._is_hasty)
        try:
            if not draft.outputs or (model := self._valid_model(draft)) is None:
                return False
            self._calls += 1
            self._examiner.progress(f"shrinking {stage}", self._calls, None)
            report = examine(quiet, model, draft.feeds, locate=False)
        except RefOnnxError:
            return False
        if not self._failure.recurs_in(report):
            return False
        if self._cure:  # Or it could slip to a fault of another pass, or of a kernel.
            if not is_due_to(report, self._cure, examine):
                return False
            report = blaming(report, self._cure)
        self._state, self._best = State(draft, report, self._limits), report
        return True

    def _valid_model(self, draft: EditableModel) -> ModelProto | None:
        model = draft.as_model()
        digest = _digest(model, draft.feeds) + bytes([draft.sized])
        if digest in self._seen or not self._failure.may_lie_in(model):
            return None
        self._seen.add(digest)
        outputs, liberties = run_noting_liberties(model, draft.feeds, self._limits)
        if not liberties <= self._liberties:
            return None
        draft.declare_outputs(model, outputs)
        valid = not self._must_be_valid or is_valid(model, draft.feeds, self._limits)
        return model if valid else None


def _digest(model: ModelProto, feeds: Mapping[str, Value]) -> bytes:
    digest = hashlib.sha256(model.SerializeToString(deterministic=True))
    for value in feeds.values():
        plain = isinstance(value, np.ndarray) and value.dtype != object
        digest.update(value.tobytes() if plain else pickle.dumps(value))
    return digest.digest()
