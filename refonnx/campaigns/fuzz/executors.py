"""Who performs tasks: this process, local children, or the workers of a Dask cluster."""

import contextlib
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, Protocol, TypeAlias

from refonnx.campaigns.fuzz.settings import CampaignSettings
from refonnx.campaigns.fuzz.tasks import Reply, Task, perform
from refonnx.errors import RefOnnxError

Done: TypeAlias = list[tuple[Task, Reply | None]]  # None if the worker was lost

CONNECT_SECONDS = 10
SECONDS_WITHOUT_WORKERS = 120
_ONE_THREAD = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS")


class Executor(Protocol):
    def size(self) -> int:
        """How many tasks can run at once."""

    def start(self, settings: CampaignSettings, task: Task, seconds: float) -> None: ...

    def collect(self, patience: float) -> Done:
        """The tasks that have ended, perhaps none."""

    def close(self) -> None: ...


def open_executor(jobs: int | None, scheduler: str | None) -> Executor:
    if scheduler is not None:
        return DaskCluster(scheduler, jobs)
    return ChildProcesses(jobs) if jobs and jobs > 1 else ThisProcess()


class ThisProcess:
    def __init__(self) -> None:
        self._waiting: list[tuple[CampaignSettings, Task, float]] = []

    def size(self) -> int:
        return 1

    def start(self, settings: CampaignSettings, task: Task, seconds: float) -> None:
        self._waiting.append((settings, task, seconds))

    def collect(self, patience: float) -> Done:
        waiting, self._waiting = self._waiting, []
        return [(task, perform(settings, task, seconds)) for settings, task, seconds in waiting]

    def close(self) -> None:
        self._waiting.clear()


class ChildProcesses:
    """Each has a pipe of its own, so that the death of one costs only its task."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._processes: dict[Connection, Any] = {}
        self._busy: dict[Connection, Task] = {}
        self._spawn_missing()

    def _spawn_missing(self) -> None:
        context = multiprocessing.get_context("spawn")
        unset = [name for name in _ONE_THREAD if name not in os.environ]
        os.environ.update(dict.fromkeys(unset, "1"))
        try:
            while len(self._processes) < self._count:
                near, far = context.Pipe()
                process = context.Process(target=_serve, args=(far,), daemon=True)
                process.start()
                far.close()
                self._processes[near] = process
        finally:
            for name in unset:
                del os.environ[name]

    def size(self) -> int:
        return self._count

    def start(self, settings: CampaignSettings, task: Task, seconds: float) -> None:
        pipe = next(pipe for pipe in self._processes if pipe not in self._busy)
        self._busy[pipe] = task
        with contextlib.suppress(ConnectionError):  # It has died, as `collect` will find.
            pipe.send((settings, task, seconds, time.time()))

    def collect(self, patience: float) -> Done:
        ready, done = wait(list(self._busy), patience), []
        for pipe in [pipe for pipe in self._busy if pipe in ready]:
            try:
                reply = pipe.recv()
            except (EOFError, OSError):
                reply = None
                self._kill(pipe)
                self._spawn_missing()
            if isinstance(reply, RefOnnxError):
                raise reply
            done.append((self._busy.pop(pipe), reply))
        return done

    def _kill(self, pipe: Connection) -> None:
        process = self._processes.pop(pipe)
        process.kill()
        process.join()
        pipe.close()

    def close(self) -> None:
        for pipe in list(self._processes):
            self._kill(pipe)


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C ends.
    threading.Thread(target=_die_with_parent, daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            settings, task, seconds, sent = pipe.recv()
            try:
                pipe.send(perform(settings, task, seconds - max(time.time() - sent, 0)))
            except RefOnnxError as error:
                pipe.send(RefOnnxError(str(error)))


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


class DaskCluster:
    """Dask gives a lost worker's task to another, and gives up on one that kills several."""

    def __init__(self, address: str, most: int | None) -> None:
        try:
            import distributed
        except ImportError as error:
            raise RefOnnxError("--scheduler needs Dask: pip install 'refonnx[dask]'") from error
        self._dask: Any = distributed
        try:
            self._client = self._dask.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise RefOnnxError(f"cannot reach a Dask scheduler at {address}: {error}") from error
        self._address, self._most = address, most
        self._busy: dict[Any, Task] = {}
        self._last_had_workers = time.monotonic()

    def size(self) -> int:
        if self._client.status != "running":
            raise RefOnnxError(f"lost the Dask scheduler at {self._address}")
        with self._connected():
            threads = sum(self._client.nthreads().values())
        if threads:
            self._last_had_workers = time.monotonic()
        elif time.monotonic() - self._last_had_workers > SECONDS_WITHOUT_WORKERS:
            raise RefOnnxError(f"the Dask cluster at {self._address} has no workers")
        return max(1, min(threads, self._most or threads))

    def start(self, settings: CampaignSettings, task: Task, seconds: float) -> None:
        with self._connected():
            self._busy[self._client.submit(_DaskTask(settings, task, seconds), pure=False)] = task

    @contextlib.contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Which one Dask raises depends on when the link broke.
            raise RefOnnxError(f"lost the Dask scheduler at {self._address}: {error!r}") from error

    def collect(self, patience: float) -> Done:
        self.size()  # Raises if there is nobody to wait for.
        end = time.monotonic() + patience
        while not (ended := [x for x in self._busy if x.done()]) and time.monotonic() < end:
            time.sleep(0.005)
        return [(self._busy.pop(future), self._result(future)) for future in ended]

    def _result(self, future: Any) -> Reply | None:
        from concurrent.futures import CancelledError

        try:
            return future.result(timeout=CONNECT_SECONDS)
        except (self._dask.KilledWorker, CancelledError, TimeoutError):
            return None
        except ImportError as error:
            raise RefOnnxError(f"every Dask worker needs this refonnx: {error}") from error
        except RefOnnxError:
            raise
        except Exception as error:
            self.size()  # Raises if it is the scheduler that has gone.
            raise RefOnnxError(f"a task failed on the Dask cluster: {error!r}") from error

    def close(self) -> None:
        self._busy.clear()
        with contextlib.suppress(Exception):  # A scheduler that has gone needs no goodbye.
            self._client.close(timeout=CONNECT_SECONDS)


class _DaskTask:
    """Opaque, since Dask would search plain arguments for tasks of its own."""

    __name__ = "refonnx-fuzz"

    def __init__(self, settings: CampaignSettings, task: Task, seconds: float) -> None:
        self._arguments = settings, task, seconds

    def __call__(self) -> Reply:
        return perform(*self._arguments)
