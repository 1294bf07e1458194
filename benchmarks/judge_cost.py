"""What a verdict costs refonnx, the backend aside, beside one cold run of the model.

    python -m benchmarks.judge_cost [--only TEXT] [--seed 0]

A cold run loads the model and runs it once. Each figure comes from a fresh process, and the time
leaves out the imports. The models are those of `benchmarks.exports`. `--only small` measures
generated graphs alone.
"""

import argparse
import multiprocessing
import re
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import refonnx
from benchmarks.exports import exported
from refonnx.strategies.grow import generate
from refonnx.strategies.options import Options

MODELS = ("whisper-tiny-encoder", "distilgpt2")


def peak_megabytes():
    """Linux only. Unlike `ru_maxrss`, this does not inherit the parent's peak."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def cost(name, judged):
    """The CPU seconds and peak memory of this process, and the verdict."""
    path, feeds = exported(name)
    work, started = refonnx.diff if judged else refonnx.run, time.process_time()
    result = work(path, feeds)
    return time.process_time() - started, peak_megabytes(), judged and str(result.verdict)


def small_graphs(seed, count):
    options = Options()
    cases = [generate(options, each) for each in range(seed, seed + count + 1)]
    refonnx.diff(*cases.pop())  # starts the worker
    cpu, wall = time.process_time(), time.perf_counter()
    verdicts = Counter(str(refonnx.diff(*case).verdict) for case in cases)
    return count / (time.process_time() - cpu), count / (time.perf_counter() - wall), verdicts


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="part of a model's name, or 'small'")
    parser.add_argument("--seed", type=int, default=0, help="of the first small graph")
    parser.add_argument("--graphs", type=int, default=1000)
    args = parser.parse_args()
    for name in (name for name in MODELS if args.only in name):
        in_fresh_process(exported, name)
        run, run_peak, _ = min(in_fresh_process(cost, name, False) for _ in range(3))
        seconds, peak, verdict = in_fresh_process(cost, name, True)
        print(
            f"{name}: {verdict} in {seconds:.1f} CPU s, {seconds / run:.1f} cold runs of "
            f"{run:.2f} s; {peak:.0f} MB, {peak / run_peak:.2f} times a run's {run_peak:.0f} MB",
            flush=True,
        )
    if args.only in "small":
        by_cpu, by_clock, verdicts = in_fresh_process(small_graphs, args.seed, args.graphs)
        print(
            f"small graphs on onnxruntime: {by_cpu:.0f} verdicts a CPU second, {by_clock:.0f} a "
            f"second by the clock; {dict(verdicts.most_common())}"
        )


if __name__ == "__main__":
    main()
