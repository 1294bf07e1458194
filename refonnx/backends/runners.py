"""Opening a backend: strings run in a worker process, objects in the caller's."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pickle import PickleBuffer
from typing import Any

from google.protobuf.message import EncodeError
from onnx import ModelProto

from refonnx.backends.catalog import BUILT_IN, backend_names
from refonnx.backends.loaded import DISABLED, FIRED, load_object, unknown
from refonnx.backends.outcome import ONLY_UNOPTIMIZED, Outcome, Runner
from refonnx.backends.pool import borrow
from refonnx.backends.portable import as_names
from refonnx.backends.rewriters.runner import PassRunner
from refonnx.backends.spec import PASS, format_spec, parse_spec
from refonnx.backends.worker import Launch, WorkerDied
from refonnx.errors import LimitError, RefOnnxError
from refonnx.values.dtypes import Value

_RUNNER_MEMBERS = ("name", "spec", "run", "versions", "standalone_source")


def open_backend(
    backend: Any, *, options: Mapping[str, Any] | None = None, timeout: float | None = 60
) -> Runner:
    """A runner for a name, a `module:attribute`, an onnx `Backend` or a callable.

    `options` win over those written in the string. `timeout` is in seconds for each run, and
    holds for strings only. Raises `RefOnnxError` if the backend cannot be used.
    """
    if timeout is not None and not timeout > 0:
        raise RefOnnxError(f"the time limit must be positive, not {timeout!r}")
    if isinstance(backend, str):
        target, written = parse_spec(backend)
        worker = WorkerRunner(target, written | dict(options or {}), timeout)
        return PassRunner(worker) if target.startswith(PASS) else worker
    if not all(hasattr(backend, member) for member in _RUNNER_MEMBERS):
        return ObjectRunner(backend, dict(options or {}))
    if options:
        raise RefOnnxError(f"the backend {backend.name} is already open: it takes no more options")
    return backend


class BaseRunner(ABC):
    """What both kinds of runner do about an optimiser."""

    optimizers: tuple[str, ...]
    _options: dict[str, Any]
    traces = False  # whether outcomes say which passes fired

    def run(self, model: ModelProto, feeds: Mapping[str, Value]) -> Outcome:
        outcome = self._run(model, feeds, self._options | ({FIRED: []} if self.traces else {}))
        # A node that the optimiser made and has no kernel for is a bug, and no limit.
        is_doubtful = outcome.status == "unsupported" and self.optimizers
        if is_doubtful and self.run_without(model, feeds, self.optimizers).status == "ok":
            message = ONLY_UNOPTIMIZED + outcome.message
            return replace(outcome, status="error", message=message)
        return outcome

    def run_without(
        self, model: ModelProto, feeds: Mapping[str, Value], passes: Sequence[str]
    ) -> Outcome:
        disabled = [*as_names(self._options.get(DISABLED)), *passes]
        return self._run(model, feeds, self._options | ({DISABLED: disabled} if passes else {}))

    @abstractmethod
    def _run(
        self, model: ModelProto, feeds: Mapping[str, Value], options: dict[str, Any]
    ) -> Outcome: ...


class ObjectRunner(BaseRunner):
    def __init__(self, backend: Any, options: dict[str, Any]) -> None:
        self._loaded, self._options = load_object(backend), options
        self._loaded.check_options(options)
        self.name = self._loaded.name
        self.spec: str | None = None
        self.optimizers = self._loaded.optimizers(options)

    def _run(
        self, model: ModelProto, feeds: Mapping[str, Value], options: dict[str, Any]
    ) -> Outcome:
        own = ModelProto()
        own.CopyFrom(model)
        return self._loaded.run(own, feeds, options)

    def versions(self) -> dict[str, str]:
        return self._loaded.versions()

    def standalone_source(self) -> str | None:
        return self._loaded.standalone_source(self._options)


class WorkerRunner(BaseRunner):
    """Holds no process of its own, so it needs no closing and can be pickled."""

    def __init__(self, target: str, options: dict[str, Any], timeout: float | None) -> None:
        self.name = format_spec(target, options)
        self.spec: str | None = self.name
        # Read back, so that a replay from the string gets the very same options.
        self._options, self.timeout = parse_spec(self.name)[1], timeout
        self._launch = Launch.from_here(self.name)
        self._versions, self._source, self.optimizers = _describe(self._launch, self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another machine opens it afresh, with its own paths and environment."""
        return type(self), (self._launch.target, self._options, self.timeout)

    def _run(
        self, model: ModelProto, feeds: Mapping[str, Value], options: dict[str, Any]
    ) -> Outcome:
        try:
            request = "run", options, PickleBuffer(model.SerializeToString()), dict(feeds)
        except (EncodeError, ValueError) as error:
            raise LimitError(
                f"a ModelProto over 2 GB cannot be sent to a worker: {error}\n"
                "Save it with external data, and give its path."
            ) from error
        with borrow(self._launch) as worker:
            try:
                outcome = worker.ask(request, self.timeout)
            except TimeoutError:
                outcome = Outcome("timeout", message=f"no result after {self.timeout or 0:g} s")
            except WorkerDied as death:
                outcome = Outcome("crash", message=str(death))
            log = worker.take_log()
        if isinstance(outcome, RefOnnxError):
            raise outcome
        return replace(outcome, log=log + outcome.log) if log else outcome

    def versions(self) -> dict[str, str]:
        return dict(self._versions)

    def standalone_source(self) -> str | None:
        return self._source


@lru_cache(maxsize=256)
def _describe(launch: Launch, spec: str) -> tuple[dict[str, str], str | None, tuple[str, ...]]:
    """Versions, source and passes. Asking proves that the backend loads and takes the options."""
    target, options = parse_spec(spec)
    if target not in BUILT_IN and ":" not in target and target not in backend_names():
        raise unknown("backend", target, [*backend_names(), "module:attribute"])
    if target.startswith("__main__:"):
        raise RefOnnxError(f"a worker cannot import {target!r}: pass the object, or move it")
    if os.name != "posix":
        raise RefOnnxError("worker processes need Linux or macOS: pass the backend as an object")
    with borrow(launch) as worker:
        try:
            reply = worker.ask(("describe", options), None)
        except WorkerDied as death:
            raise RefOnnxError(f"cannot load the backend {target!r}: {death}") from None
        log = worker.take_log()
    if isinstance(reply, RefOnnxError):
        raise RefOnnxError(f"{reply}\n{log}".strip())
    return reply
