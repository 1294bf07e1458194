"""The far side of a worker: a supervisor that never runs a model, and the child that does.

The supervisor imports what is safe to fork, so that replacing a dead child takes milliseconds.
Since it runs no backend code, it can always end a child that hangs, or whose caller has gone.
"""

import contextlib
import gc
import os
import resource
import select
import signal
import socket
import sys
import traceback
from typing import NoReturn

import onnx

from refonnx.backends import channel, confinement
from refonnx.backends.catalog import BUILT_IN
from refonnx.backends.loaded import Loaded, load_target
from refonnx.backends.rewriters.loaded import load_pass
from refonnx.backends.spec import PASS
from refonnx.errors import RefOnnxError


def main(control_descriptor: int, target: str) -> NoReturn:
    caller = os.getppid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    control = socket.socket(fileno=control_descriptor)
    control.setblocking(True)
    control.set_inheritable(False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # These start no thread and open no device on import. A user's module might, and macOS
    # libraries do not survive a fork, so those are imported by each child.
    if target in BUILT_IN and sys.platform == "linux":
        with contextlib.suppress(RefOnnxError):  # The child will meet it again, and report it.
            loaded = load_target(target)
            if BUILT_IN[target].forks_when_warm:
                _warm_up(loaded)
    gc.freeze()  # Or each child's first collection would copy every page.
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            order, descriptors, _, _ = socket.recv_fds(control, 1, 1)
            if not order:
                break
            if order == channel.START:
                child = _fork(target, control, descriptors[0])
                channel.send(control, _watch(child, control, caller))
    os._exit(0)


def _warm_up(loaded: Loaded) -> None:
    """A first run loads plug-ins and compilers, which is no part of any model's time."""
    with contextlib.suppress(RefOnnxError):  # Checking the options meets it again.
        loaded.run_simplest({})


def _fork(target: str, control: socket.socket, descriptor: int) -> int:
    supervisor = os.getpid()
    if child := os.fork():
        os.close(descriptor)
        return child
    try:
        control.close()
        confinement.confine(supervisor)
        requests = socket.socket(fileno=descriptor)
        requests.setblocking(True)
        requests.set_inheritable(False)
        _serve(target, requests)
    except (EOFError, ConnectionError):
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _watch(child: int, control: socket.socket, caller: int) -> int:
    """Waits until the child dies, or should. Gives its exit code: minus the signal, if any."""
    wake, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    events = select.poll()
    events.register(wake, select.POLLIN)
    events.register(control, select.POLLIN)
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        ready = dict(events.poll(1000))
        if control.fileno() in ready or os.getppid() != caller:
            os.kill(child, signal.SIGKILL)
            ended = os.waitpid(child, 0)
            break
        if ready:
            wake.recv(64)
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGKILL)  # whatever the backend started
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.set_wakeup_fd(-1)
    wake.close()
    waker.close()
    if os.getppid() != caller:
        raise EOFError
    return os.waitstatus_to_exitcode(ended[1])


def _serve(target: str, requests: socket.socket) -> None:
    """Every reply comes with whether this process should now be replaced."""
    try:
        loaded = load_pass(target) if target.startswith(PASS) else load_target(target)
    except RefOnnxError as error:
        channel.send(requests, (error, True))
        return
    if loaded.built_in and not loaded.built_in.forks_when_warm:
        _warm_up(loaded)
    memory = confinement.Memory()
    channel.send(requests, (None, False))
    while True:
        reply: object
        try:
            match channel.receive(requests):
                case "run", options, model, feeds:
                    reply = loaded.run(onnx.ModelProto.FromString(model), feeds, options)
                case "describe", options:
                    loaded.check_options(options)
                    source = loaded.standalone_source(options)
                    reply = loaded.versions(), source, loaded.optimizers(options)
        except RefOnnxError as error:
            reply = error
        channel.send(requests, (reply, memory.has_grown()))
