"""Workers between calls. Each thread that is running a model has one to itself."""

import atexit
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from refonnx.backends.worker import Launch, Worker

_MAX_IDLE = max(8, os.cpu_count() or 1)

_lock = threading.Lock()
_idle: list[Worker] = []  # the longest unused first
_all: weakref.WeakSet[Worker] = weakref.WeakSet()


@contextmanager
def borrow(launch: Launch) -> Iterator[Worker]:
    worker = _take(launch)
    try:
        yield worker
    except BaseException:
        worker.close()  # After an interrupt, a reply may still be on its way.
        raise
    with _lock:
        _idle.append(worker)
        surplus = _idle.pop(0) if len(_idle) > _MAX_IDLE else None
    if surplus:
        surplus.close()


def close_idle() -> None:
    with _lock:
        workers = _idle[:]
        _idle.clear()
    for worker in workers:
        worker.close()


def _take(launch: Launch) -> Worker:
    with _lock:
        for worker in _idle[::-1]:
            if worker.launch == launch:
                _idle.remove(worker)
                if worker.is_alive():
                    return worker
                worker.close()
        worker = Worker(launch)
        _all.add(worker)
        return worker


def _forget_after_fork() -> None:
    _lock.release()
    for worker in _all:
        worker.abandon()
    _all.clear()
    _idle.clear()


atexit.register(close_idle)
if hasattr(os, "register_at_fork"):
    # Locked, so that no fork inherits the descriptors of a half-started worker.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_forget_after_fork
    )
