"""The worker process, with a backend that misbehaves on request."""

import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from refonnx import RefOnnxError
from refonnx.backends import backend_names, open_backend
from tests.support import parse

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

OBEY = "tests.backends.unruly:obey"
MODEL = parse("g (string x) => (int64 y) { y = Size(x) }")


@pytest.fixture(autouse=True)
def small_workers(monkeypatch):
    monkeypatch.setenv("REFONNX_WORKER_MEMORY", str(128 << 20))


def order(word, backend=OBEY, **keywords):
    return open_backend(backend, **keywords).run(MODEL, {"x": np.array(word, object)})


def worker_id(word="", **keywords):
    return int(order(word, **keywords).outputs[0])


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_the_worker_is_reused_and_kept_apart():
    pid = worker_id()
    assert pid == worker_id() != os.getpid()
    assert os.getsid(pid) != os.getsid(0)
    limits = Path(f"/proc/{pid}/limits").read_text()
    assert limits.partition("Max core file size")[2].split()[0] == "0"


def test_an_exception_costs_no_restart():
    pid = worker_id()
    assert order("refuse").status == "unsupported"
    failed = order("fail")
    assert (failed.status, failed.message) == ("error", "ValueError: bad luck")
    assert "unruly.py" in failed.log
    assert worker_id() == pid


@pytest.mark.parametrize(
    "word, cause, log", [("segfault", "SIGSEGV", "last words\n"), ("exit", "status 3", "")]
)
def test_a_crash_is_named_and_the_next_call_works(word, cause, log):
    outcome = order(word)
    assert (outcome.status, outcome.log) == ("crash", log) and cause in outcome.message
    assert order("").status == "ok"


def test_a_timeout_ends_the_worker_and_what_it_started():
    pid = worker_id()
    outcome = order("spawn", timeout=1)
    assert (outcome.status, outcome.message) == ("timeout", "no result after 1 s")
    wait_until(lambda: not is_running(pid) and not is_running(int(outcome.log)))
    assert order("").status == "ok"


def test_noise_is_captured_for_its_own_call(capfd):
    outcome = order("shout")
    assert outcome.status == "ok" and outcome.log.endswith("the end\n") and len(outcome.log) < 5000
    assert order("").log == "" and capfd.readouterr() == ("", "")


def test_a_death_between_calls_is_not_blamed_on_the_next():
    pid = worker_id("die later")
    wait_until(lambda: not is_running(pid))
    assert worker_id() != pid


def test_threads_get_their_own_replies():
    with ThreadPoolExecutor(2) as threads:
        outcomes = list(threads.map(order, ["slow", "exit", "refuse", "fail"] * 2))
    assert [outcome.status for outcome in outcomes] == ["ok", "crash", "unsupported", "error"] * 2


def test_an_interrupt_leaves_no_stale_reply():
    def interrupt(*_):
        raise KeyboardInterrupt

    worker_id()
    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            order("slow")
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert worker_id() > 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_caller_starts_its_own_worker():
    pid = worker_id()
    if not (child := os.fork()):
        try:
            os._exit(int(worker_id() == pid))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0 and worker_id() == pid


@pytest.mark.slow
def test_a_busy_worker_dies_with_its_caller(tmp_path):
    marker = tmp_path / "pid"
    script = (
        f"import sys; sys.path[:] = {sys.path!r}; import onnx, refonnx.backends as backends\n"
        f"runner = backends.open_backend({OBEY!r}, options={{'marker': {str(marker)!r}}})\n"
        "runner.run(onnx.ModelProto(), {'x': 'hang'})"
    )
    with subprocess.Popen([sys.executable, "-c", script]) as caller:
        try:
            wait_until(lambda: marker.exists() and marker.read_text())
        finally:
            caller.kill()
    wait_until(lambda: not is_running(int(marker.read_text())))


def test_memory_is_capped_and_a_grown_worker_is_replaced():
    outcome = order("gorge")
    assert outcome.status == "error" and "MemoryError" in outcome.message
    first, second, third = (worker_id("leak") for _ in range(3))
    assert first == second != third


def test_options_are_part_of_the_spec():
    runner = open_backend(f"{OBEY}[marker=a]", options={"marker": os.devnull})
    assert runner.spec == f"{OBEY}[marker={os.devnull}]"
    assert order("", pickle.loads(pickle.dumps(runner))).status == "ok"


def test_an_entry_point_sees_the_callers_path_and_directory(tmp_path, monkeypatch):
    (tmp_path / "acme.py").write_text(
        "import os, time\ntime.sleep(0.6)\n__version__ = '7'\n"
        "def run(model, feeds):\n    if str(feeds['x']): os.abort()\n    return os.getcwd()\n"
    )
    (info := tmp_path / "acme-7.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 7\n")
    (info / "entry_points.txt").write_text("[refonnx.backends]\nacme = acme:run\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(info)
    assert backend_names()[-1] == "acme"
    assert open_backend("acme").versions()["acme"] == "7"
    assert order("abort", "acme").status == "crash"
    # The import after the restart takes longer than the limit, and is not charged to it.
    assert order("", "acme", timeout=0.5).outputs == [str(info)]


@pytest.mark.parametrize(
    "backend, text, cause",
    [
        ("tvm", "raise ModuleNotFoundError(name='tvm')", "not installed: pip install apache-tvm"),
        pytest.param("tvm:run", "", "has no attribute 'run'", marks=pytest.mark.slow),
        pytest.param("tvm:run", "import os; os.abort()", "load .* SIGABRT", marks=pytest.mark.slow),
    ],
)
def test_a_backend_that_does_not_load_is_no_verdict(backend, text, cause, tmp_path, monkeypatch):
    (tmp_path / "tvm.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RefOnnxError, match=cause):
        open_backend(backend)
