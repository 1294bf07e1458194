"""What the rest of refonnx sees of a backend."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

from onnx import ModelProto

from refonnx.errors import RefOnnxError
from refonnx.values.dtypes import Value

ONLY_UNOPTIMIZED = "it runs only without the optimiser: "  # begins the message of such an error


class AdapterError(RefOnnxError):
    """Our own code around a runtime failed on one model, which says nothing of the runtime."""


@dataclass(frozen=True)
class Outcome:
    status: Literal["ok", "unsupported", "error", "crash", "timeout"]
    outputs: list[Value] | None = None  # in the graph's order
    message: str = (
        ""  # the cause; for a crash it names the signal; for a result, what ran elsewhere
    )
    log: str = ""  # the tail of what the backend printed
    fired: tuple[str, ...] = ()  # the passes that changed the graph, if asked for and told


class Runner(Protocol):
    name: str  # for people
    spec: str | None  # the string that opens it again, options included; None for an object

    def run(self, model: ModelProto, feeds: Mapping[str, Value]) -> Outcome:
        """Whatever the backend does is an outcome; only its adapter or its start can raise."""

    def versions(self) -> dict[str, str]:
        """By package name."""

    def standalone_source(self) -> str | None:
        """Python that defines `run(model, feeds) -> list` with onnx, numpy and the backend."""


@runtime_checkable
class Optimizing(Protocol):
    """A runner that can switch passes of its backend's optimiser off."""

    optimizers: tuple[str, ...]  # in the order in which they run; none if the backend names none

    def run_without(
        self, model: ModelProto, feeds: Mapping[str, Value], passes: Sequence[str]
    ) -> Outcome: ...
