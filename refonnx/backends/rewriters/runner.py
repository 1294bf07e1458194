"""The caller's side of an optimiser: the rewritten model runs on the oracle."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Protocol

from onnx import ModelProto

from refonnx.backends.outcome import AdapterError, Outcome, Runner
from refonnx.backends.rewriters.rewrite import feeds_for
from refonnx.errors import LimitError, RefOnnxError, UnsupportedError
from refonnx.graph.walk import operator_of, stored_nodes
from refonnx.runtime.limits import Limits
from refonnx.runtime.load import fits_in_a_message
from refonnx.runtime.session import Session
from refonnx.runtime.violations import collected_violations
from refonnx.values.dtypes import Value

SHOWN_OPERATORS = 6
# The strict oracle refuses these, but no rule of the specification does.
_LEFTOVERS = re.compile(r"stale value_info: the graph has no value|the unknown domain")
_DETAILS = re.compile(r"'.*?'|\".*?\"|\[.*?\]|-?\d+")


class TimedRunner(Runner, Protocol):
    timeout: float | None


class PassRunner:
    def __init__(self, worker: TimedRunner) -> None:
        self._worker = worker
        self.name, self.spec = worker.name, worker.spec

    @property
    def timeout(self) -> float | None:
        """The worker holds it, so that a new limit stops the pass as well as the oracle."""
        return self._worker.timeout

    @timeout.setter
    def timeout(self, seconds: float | None) -> None:
        self._worker.timeout = seconds

    def run(self, model: ModelProto, feeds: Mapping[str, Value]) -> Outcome:
        if not fits_in_a_message(model):
            raise LimitError(
                "a pass returns its model as one message, which cannot hold over 2 GB\n"
                "Save what it makes, and give that to --against."
            )
        outcome = self._worker.run(model, {})
        if outcome.outputs is None:
            return outcome
        rewritten = ModelProto.FromString(outcome.outputs[0].tobytes())
        return replace(self._evaluate(model, rewritten, feeds), log=outcome.log)

    def _evaluate(
        self, model: ModelProto, rewritten: ModelProto, feeds: Mapping[str, Value]
    ) -> Outcome:
        try:
            outputs, violations = self._on_oracle(rewritten, feeds_for(rewritten, feeds))
        except (UnsupportedError, LimitError) as error:
            message = f"refonnx cannot run the rewritten model: {error}"
            return Outcome("unsupported", message=message)
        except RefOnnxError as error:
            return Outcome("error", message=f"the rewritten model is invalid: {error}")
        except Exception as error:
            cause = "the oracle failed on the rewritten model, so there is no verdict"
            raise AdapterError(f"{cause}: {error!r}") from error
        if violations:
            inherited = set(map(_kind_of, self._on_oracle(model, feeds)[1]))
            if new := [x for x in violations if _kind_of(x) not in inherited]:
                return Outcome("error", message=f"the rewritten model is invalid: {new[0]}")
        return Outcome("ok", outputs, _changes(model, rewritten))

    def _on_oracle(
        self, model: ModelProto, feeds: Mapping[str, Value]
    ) -> tuple[list[Value], list[str]]:
        with collected_violations() as violations:
            outputs = Session(model, limits=Limits(seconds=self.timeout)).run(feeds)
        return list(outputs), [x for x in violations if not _LEFTOVERS.match(x)]

    def versions(self) -> dict[str, str]:
        return self._worker.versions()

    def standalone_source(self) -> str | None:
        return self._worker.standalone_source()


def _kind_of(violation: str) -> str:
    return _DETAILS.sub("", violation)


def _changes(model: ModelProto, rewritten: ModelProto) -> str:
    """A match means little if the pass did nothing, so the report says what it did."""
    if model == rewritten:
        return "the pass left the model as it was"
    old, new = (Counter(map(operator_of, stored_nodes(each))) for each in (model, rewritten))
    changes = {"took out": old - new, "put in": new - old}
    told = [f"{verb} {_listed(counts.most_common())}" for verb, counts in changes.items() if counts]
    return f"the pass {'; it '.join(told) or 'kept the same operators'}"


def _listed(counts: Iterable[tuple[str, int]]) -> str:
    words = [f"{count} {operator}" for operator, count in counts]
    return ", ".join([*words[:SHOWN_OPERATORS], *["..."] * (len(words) > SHOWN_OPERATORS)])
