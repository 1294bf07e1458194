"""Campaigns that are killed, interrupted or out of time, and workers that are lost."""

import json
import multiprocessing
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from refonnx.campaigns.fuzz.campaign import Effort, fuzz
from refonnx.campaigns.fuzz.settings import CampaignSettings, Scope
from refonnx.errors import RefOnnxError

ROOT = Path(__file__).parents[2]
BACKEND = "tests.campaigns.fuzz_backend:run"
NEG = "Neg mismatch; value"
SEED = 3  # Its first case has a positive element, and so fails.


def wait_until(holds):
    end = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < end
        time.sleep(0.02)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def settings_in(control):
    return CampaignSettings(
        f"{BACKEND}[bugs=neg,control={control}]", Scope(("Neg",), ("float32",), 21, 1), SEED
    )


@pytest.mark.parametrize(
    ("how", "jobs", "calls", "stored"),
    [
        (signal.SIGKILL, 2, 8, "*/*/model.onnx"),
        (signal.SIGINT, 1, 1, "pending/*/model.onnx"),
        pytest.param(
            signal.SIGKILL, 1, 3, "findings/*-unshrunk/model.onnx", marks=pytest.mark.slow
        ),
    ],
)
def test_a_campaign_that_is_ended_loses_nothing_and_resumes(tmp_path, how, jobs, calls, stored):
    settings, out = settings_in(tmp_path), tmp_path / "out"
    (tmp_path / "hang_after").write_text(str(calls))
    command = [
        sys.executable,
        "-m",
        "refonnx",
        "fuzz",
        "--backend",
        settings.backend,
        "--ops",
        "Neg",
    ]
    command += ["--dtypes", "float32", "--opset", "21", "--max-nodes", "1", "--seconds", "300"]
    command += ["--seed", str(SEED)]
    with subprocess.Popen(
        [*command, "--jobs", str(jobs), "--out", str(out)],
        cwd=ROOT,
        stdout=subprocess.DEVNULL,
        # A test run in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as campaign:
        try:
            wait_until((tmp_path / "hanging").exists)
            family = psutil.Process(campaign.pid).children(recursive=True)
            campaign.send_signal(how)
            assert campaign.wait(60) == (130 if how == signal.SIGINT else -how)
        finally:
            campaign.kill()
    wait_until(lambda: all(map(has_ended, family)))
    assert list(out.glob(stored))
    handed_out = json.loads((out / "state.json").read_text())["next_number"]

    (tmp_path / "hang_after").unlink()
    results = fuzz(settings, Effort(count=1), out)
    assert [finding.key for finding in results.findings] == [NEG]
    (record,) = (json.loads(path.read_text()) for path in out.glob("*/*/finding.json"))
    assert record["shrunk"] and record["number"] < handed_out
    assert results.details["pending"] == 0
    assert json.loads((out / "state.json").read_text())["next_number"] == handed_out + 1


def test_a_call_that_the_end_cuts_short_is_no_timeout(tmp_path):
    (tmp_path / "hang_after").write_text("0")
    fuzz(CampaignSettings(BACKEND, Scope(("Abs",))), Effort(count=1), tmp_path / "warm-up")
    results = fuzz(settings_in(tmp_path), Effort(seconds=1), tmp_path / "out")
    assert (results.findings, results.details["pending"], results.details["cases"]) == ([], 0, 0)


def survives(tmp_path, effort, kill):
    """A worker is killed once the campaign is under way, and the count is still reached."""
    killed = []

    def watch(status):
        if status.cases and not killed:
            killed.append(kill())

    settings = CampaignSettings(f"{BACKEND}[bugs=neg]", Scope(("Neg", "Relu"), ("float32",), 21, 2))
    results = fuzz(settings, effort, tmp_path / "out", watch)
    assert killed
    assert results.details["cases"] == effort.count
    assert [finding.key for finding in results.findings] == [NEG]
    return results


@pytest.mark.slow
def test_a_local_worker_is_replaced(tmp_path):
    def kill():
        multiprocessing.active_children()[0].kill()

    assert survives(tmp_path, Effort(count=60, jobs=2), kill).details["lost_tasks"] == 1


def test_a_dask_cluster_survives_a_lost_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
    with distributed.SpecCluster(
        scheduler={"cls": distributed.Scheduler, "options": loopback}
    ) as cluster:
        address = cluster.scheduler_address
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--no-nanny"]
        command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command += ["--nthreads", "1", "--local-directory", str(tmp_path)]
        workers = [subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            wait_until(lambda: len(cluster.scheduler.workers) == 2)
            survives(tmp_path, Effort(count=60, scheduler=address), workers[0].kill)
            wait_until(lambda: len(cluster.scheduler.workers) == 1)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_a_lost_scheduler_is_an_error_and_the_folder_resumes(tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("refonnx.campaigns.fuzz.executors.CONNECT_SECONDS", 3)
    settings = CampaignSettings(f"{BACKEND}[bugs=neg]", Scope(("Neg",), ("float32",), 21, 1))
    script = """import distributed, sys
loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
cluster = distributed.LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **loopback)
print(cluster.scheduler_address, flush=True)
sys.stdin.read()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, text=True, **pipes) as cluster:
        try:
            effort = Effort(count=10**6, scheduler=cluster.stdout.readline().strip())
            with pytest.raises(RefOnnxError, match="lost the Dask scheduler"):
                fuzz(settings, effort, tmp_path, lambda status: status.findings and cluster.kill())
        finally:
            cluster.kill()
    assert [x.key for x in fuzz(settings, Effort(count=1), tmp_path).findings] == [NEG]
