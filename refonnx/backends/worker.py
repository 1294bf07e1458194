"""The caller's handle on one worker process. One thread uses it at a time."""

import contextlib
import math
import os
import re
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from refonnx.backends import channel
from refonnx.backends.catalog import BUILT_IN
from refonnx.backends.spec import names_code, parse_spec
from refonnx.errors import RefOnnxError

_START_SECONDS = 600
_LOG_LENGTH = 4000
_PIPE_BYTES = 1 << 16
# A Rust backtrace is long enough to push the reason for a panic out of the log.
_NATIVE_FRAME = re.compile(r"^ +\d+: +0x[0-9a-f]+ - .*\n( +at .*\n)?", re.MULTILINE)
_BOOTSTRAP = (
    "import sys; control, target, *sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    "from refonnx.backends.supervisor import main; main(int(control), target)"
)
# Idle threads must sleep: a campaign runs one worker on each core.
_DEFAULT_ENVIRONMENT = {
    "OMP_WAIT_POLICY": "PASSIVE",
    "OPENBLAS_NUM_THREADS": "1",
    "TVM_NUM_THREADS": "1",
}
_FORCED_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1", "RUST_BACKTRACE": "0"}


@dataclass(frozen=True)
class Launch:
    """What a worker is started with. Calls with equal launches share workers."""

    target: str
    path: tuple[str, ...]
    directory: str | None  # None if any will do
    environment: frozenset[tuple[str, str]]

    @classmethod
    def from_here(cls, spec: str) -> Self:
        target = parse_spec(spec)[0]
        path = tuple(entry for entry in sys.path if isinstance(entry, str))
        environment = dict(os.environ)
        environment.pop("PYTEST_CURRENT_TEST", None)  # or every test would start its own worker
        directory = None if target in BUILT_IN and not names_code(spec) else os.getcwd()
        if directory and names_code(target):
            path += (directory,)  # The `refonnx` script, unlike `python -m`, leaves it out.
        return cls(target, path, directory, frozenset(environment.items()))


class WorkerDied(Exception):
    """Its message says how."""


class StillStarting(Exception):
    """The deadline of `starting_by` came before the backend was ready."""


_start_deadline = ContextVar("start_deadline", default=math.inf)


@contextlib.contextmanager
def starting_by(deadline: float) -> Iterator[None]:
    """Limits imports and start-up, which a run's own time limit leaves out. In monotonic time."""
    token = _start_deadline.set(deadline)
    try:
        yield
    finally:
        _start_deadline.reset(token)


class Worker:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self._requests: socket.socket | None = None
        self._log = b""
        self._control, far_control = _socket_pair()
        noise, far_noise = os.pipe()
        os.set_blocking(noise, False)
        self._noise = open(noise, "rb", buffering=0)  # noqa: SIM115
        arguments = [str(far_control.fileno()), launch.target, *launch.path]
        home = str(Path(__file__).parents[2])  # in case refonnx has since left the caller's path
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-c", _BOOTSTRAP, *arguments, home],
                stdin=subprocess.DEVNULL,
                stdout=far_noise,
                stderr=far_noise,
                pass_fds=[far_control.fileno()],
                cwd=launch.directory,
                env=_DEFAULT_ENVIRONMENT | dict(launch.environment) | _FORCED_ENVIRONMENT,
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
        except OSError as error:
            self._close_descriptors()
            raise RefOnnxError(f"cannot start a worker for {launch.target!r}: {error}") from error
        finally:
            far_control.close()
            os.close(far_noise)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: Any, timeout: float | None) -> Any:
        """The reply, or `TimeoutError` or `WorkerDied`. After any other exception, close it."""
        if self._requests is not None and _poll([self._requests, self._control], 0):
            self._end_child()  # It died while idle, which is no fault of this request.
        if self._requests is None:
            self._start_child()
        self.take_log()
        return self._exchange(request, timeout)

    def take_log(self) -> str:
        self._read_noise()
        log, self._log = self._log, b""
        return _NATIVE_FRAME.sub("", log.decode(errors="replace"))[-_LOG_LENGTH:]

    def close(self) -> None:
        self._close_descriptors()  # The supervisor takes this as the order to end.
        try:
            self._process.wait(0.5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def abandon(self) -> None:
        """After a fork: the worker stays with the process that started it."""
        self._close_descriptors()
        self._process.returncode = 0

    def _start_child(self) -> None:
        self._requests, far_requests = _socket_pair()
        with far_requests, contextlib.suppress(ConnectionError):
            socket.send_fds(self._control, [channel.START], [far_requests.fileno()])
        try:
            if (left := _start_deadline.get() - time.monotonic()) < _START_SECONDS:
                try:
                    self._await_reply(self._requests, max(left, 0))
                except TimeoutError:
                    raise StillStarting from None
                except EOFError:  # The exchange will say how it died.
                    pass
            if failure := self._exchange(None, _START_SECONDS):
                raise failure
        except (WorkerDied, TimeoutError) as error:
            cause = str(error) or f"still starting after {_START_SECONDS} s"
            message = f"cannot load the backend {self.launch.target!r}: {cause}\n{self.take_log()}"
            raise RefOnnxError(message.strip()) from None

    def _exchange(self, request: Any, timeout: float | None) -> Any:
        assert self._requests is not None
        try:
            if request is not None:
                channel.send(self._requests, request)
            self._await_reply(self._requests, timeout)
            reply, spent = channel.receive(self._requests)
        except TimeoutError:
            self._end_child()
            raise TimeoutError from None
        except (EOFError, ConnectionError):
            # A process closes its sockets just before it has an exit code.
            _poll([self._control], 5)
            raise WorkerDied(_describe_exit(self._end_child())) from None
        if spent:
            self._end_child()
        return reply

    def _await_reply(self, requests: socket.socket, timeout: float | None) -> None:
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            left = 3600 if deadline is None else min(deadline - time.monotonic(), 3600)
            ready = _poll([requests, self._control, self._noise], max(left, 0))
            if requests.fileno() in ready:
                return
            if self._control.fileno() in ready:
                raise EOFError
            if left <= 0:
                raise TimeoutError
            self._read_noise()

    def _end_child(self) -> int:
        """Its exit code, or the supervisor's if that has gone too."""
        assert self._requests is not None
        try:
            self._control.sendall(channel.KILL)
            if not _poll([self._control], 30):
                self._process.kill()
            return int(channel.receive(self._control))
        except (EOFError, ConnectionError):
            return self._process.wait()
        finally:
            self._requests.close()
            self._requests = None

    def _read_noise(self) -> None:
        self._log = (self._log + (self._noise.read(_PIPE_BYTES) or b""))[-_PIPE_BYTES:]

    def _close_descriptors(self) -> None:
        for end in (self._control, self._noise, self._requests):
            if end is not None:
                end.close()


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    near, far = socket.socketpair()
    near.settimeout(_START_SECONDS)  # for a message that stalls halfway
    return near, far


def _poll(ends: list[Any], seconds: float) -> dict[int, int]:
    events = select.poll()
    for end in ends:
        events.register(end, select.POLLIN)
    return dict(events.poll(1000 * seconds))


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"the process exited with status {code}"
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    return f"the process was killed by {name} ({signal.strsignal(-code)})"
