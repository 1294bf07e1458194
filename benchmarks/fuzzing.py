"""Fuzzing onnxruntime: graphs a second for single nodes and for all cases, or memory over time.

Run it from the repository's root: python -m benchmarks.fuzzing [--memory] [--seconds S]
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil


def campaign(seconds, *flags):
    """Graphs a second with start-up counted, graphs a CPU-second, and MB for each second."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "refonnx", "fuzz", "--backend", "onnxruntime"]
        command += ["--seconds", str(seconds), *flags, "--out", folder]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        megabytes, cpu = [], {}
        with psutil.Popen(command, **quiet) as parent:
            while parent.poll() is None:
                resident = 0
                with contextlib.suppress(psutil.NoSuchProcess):
                    for process in (parent, *parent.children(recursive=True)):
                        resident += process.memory_info().rss
                        cpu[process.pid] = sum(process.cpu_times()[:2])
                    megabytes.append(resident / 2**20)
                time.sleep(1)
        if parent.returncode not in (0, 1):
            sys.exit(f"this failed: {' '.join(command)}")
        state = json.loads(Path(folder, "state.json").read_text())
    return state["cases"] / state["seconds"], state["cases"] / sum(cpu.values()), megabytes


def speed(seconds):
    for flags in ("--max-nodes 1", "--jobs 1", "--jobs 2"):
        rate, by_cpu, _ = campaign(seconds, *flags.split())
        print(f"{flags}: {rate:.0f} graphs a second, {by_cpu:.0f} a CPU-second", flush=True)


def memory(seconds):
    rate, _, samples = campaign(seconds)
    count = len(samples)
    sixths = [statistics.median(samples[count * i // 6 : count * (i + 1) // 6]) for i in range(6)]
    print(f"{rate:.0f} graphs a second; resident MB of all processes, by sixths of the time:")
    print(" ".join(f"{size:.0f}" for size in sixths), f"(peak {max(samples):.0f})")
    growth = sixths[-1] / sixths[1]  # Caches fill during the first.
    print(f"the last is {growth:.2f} times the second")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", action="store_true")
    parser.add_argument("--seconds", type=float, help="default: 120, or 1800 for --memory")
    args = parser.parse_args()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    if args.memory:
        memory(max(args.seconds or 1800, 12))
    else:
        speed(args.seconds or 120)


if __name__ == "__main__":
    main()
