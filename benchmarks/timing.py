"""Times that can be compared: interleaved, and free of one another's spinning threads."""

import os
import platform
import time
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_info

import refonnx
from refonnx.native import cpu_level
from refonnx.runtime.limits import available_cores

Work = Callable[[], object]

_TURN = 0.03  # seconds for which one contender repeats its work
_NAP = 0.005


def wait_until_quiet() -> None:
    """onnxruntime's and OpenBLAS's threads spin for a while after their work is done."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(_NAP)
        if time.process_time() - before < _NAP / 10:
            return


def best_times(contenders: Mapping[str, Work], rounds: int, patience: float) -> dict[str, float]:
    """The least seconds for each. They take turns, until one has used `patience` seconds."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            if sum(times[name]) < patience:
                wait_until_quiet()
                times[name] += _turn(work, patience)
    return {name: min(seconds) for name, seconds in times.items()}


def _turn(work: Work, patience: float) -> list[float]:
    """The first calls wake threads and fill caches, so there are three if time allows."""
    times: list[float] = []
    total = 0.0
    while total < _TURN or (len(times) < 3 and total < patience):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
        total += times[-1]
    return times


def machine() -> dict[str, Any]:
    blas = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    fields = ("internal_api", "version", "architecture")
    return {
        "cpu": _cpu_name(),
        "cores": available_cores(),
        "kernels": cpu_level(),
        "blas": ", ".join(" ".join(str(pool.get(key)) for key in fields) for pool in blas[:1]),
        "system": f"{platform.system()} {platform.machine()}",
        "load": round(os.getloadavg()[0], 2),
        "python": platform.python_version(),
        "refonnx": refonnx.__version__,
        **{name: version(name) for name in ("numpy", "onnx", "onnxruntime")},
    }


def _cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    for line in listing.read_text().splitlines() if listing.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor()
