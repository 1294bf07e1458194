"""How many planted bugs are caught and located, beside the best fixed thresholds.

    python -m benchmarks.planted_bugs [--only TEXT] [--type float16] [--seed 0] [--seeds 1] [--show]

Each bug is tried once in each of its types, and the seed chooses among its networks. A run counts
only if the bug changed the backend's result. The same cases without their bug show the false
alarms, and the thresholds are the best, with hindsight, that raise no more of them than refonnx.
"""

import argparse
import shlex
import time
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import refonnx
from benchmarks import planting
from benchmarks.bugs import BUGS, REWRITE_BUGS
from benchmarks.locating import is_located
from benchmarks.networks import TYPES, network, types_for
from benchmarks.thresholds import Distance, best_allclose, best_cosine, distance

FAULTS = ("mismatch", "error", "crash", "timeout")
LARGE = 0.05


class Case(NamedTuple):
    network: str
    dtype: str
    seed: int


class Trial(NamedTuple):
    bug: str
    case: Case
    verdict: str
    located: bool
    moved: float  # the relative RMS distance from the sound backend
    distance: Distance  # from the oracle


def case_for(bug, dtype, seed):
    names = [name for name in BUGS[bug].networks.split() if dtype in types_for(name)]
    return Case(names[(seed + TYPES.index(dtype) + len(bug)) % len(names)], dtype, seed)


@cache
def without_bug(case):
    """The verdict on the sound backend, its outputs, and their distance from the oracle's."""
    report = refonnx.diff(*network(*case), "benchmarks.planting:sound")
    return str(report.verdict), report.actual, distance(report.actual, report.expected)


def judge(bug, case):
    return refonnx.diff(*network(*case), "benchmarks.bugs:backend", options={"bug": bug})


def score(bug, case, report):
    """None if the bug changed nothing."""
    model, feeds = network(*case)
    if not (moved := distance(report.actual, without_bug(case)[1]).rms):
        return None
    if report.verdict not in FAULTS:
        # The rewriting alone can undo a fusion, and so change the rounding.
        placebo = planting.faulty(model, feeds, replace(BUGS[bug], instead=planting.Site.same))
        if not distance(report.actual, placebo).rms:
            return None
    located = report.verdict in FAULTS and is_located(report, planting.sites(model, BUGS[bug]))
    away = distance(report.actual, report.expected)
    return Trial(bug, case, str(report.verdict), located, moved, away)


def tally(trials):
    """Counts, and the settings of the two thresholds."""
    sound = [without_bug(case) for case in {trial.case for trial in trials}]
    counts = Counter(
        runs=len(trials),
        caught=sum(trial.verdict in FAULTS for trial in trials),
        located=sum(trial.located for trial in trials),
        large=sum(trial.moved > LARGE for trial in trials),
        passed=sum(trial.moved > LARGE and trial.verdict == "match" for trial in trials),
        sound=len(sound),
        alarms=sum(verdict in FAULTS for verdict, *_ in sound),
    )
    scores = [trial.distance for trial in trials], [each[2] for each in sound], counts["alarms"]
    counts["allclose"], tolerances = best_allclose(*scores)
    counts["cosine"], similarity = best_cosine(*scores)
    return counts, f"{tolerances}; {similarity}"


def print_table(trials):
    by_type = defaultdict(list)
    for trial in sorted(trials, key=lambda trial: TYPES.index(trial.case.dtype)):
        by_type[trial.case.dtype].append(trial)
    rows = {dtype: tally(group) for dtype, group in by_type.items()}
    rows["all, thresholds by type"] = sum((counts for counts, _ in rows.values()), Counter()), ""
    rows["all, one threshold"] = tally(trials)
    print(
        "\n| type | runs | caught | located | over 5% and a `match` | false alarms "
        "| best `allclose` | best cosine | thresholds |\n| --- |" + " --: |" * 7 + " --- |"
    )
    for name, (n, settings) in rows.items():
        share = {
            key: f"{n[key] / n['runs']:.1%}" for key in ("caught", "located", "allclose", "cosine")
        }
        print(
            f"| {name} | {n['runs']} | {share['caught']} | {share['located']} "
            f"| {n['passed']} of {n['large']} | {n['alarms']} of {n['sound']} "
            f"| {share['allclose']} | {share['cosine']} | {settings} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="a bug's name, or text that names hold")
    parser.add_argument("--type", choices=TYPES)
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--show", action="store_true", help="print every report")
    parser.add_argument("--shrink", action="store_true", help="print every fault shrunk")
    args = parser.parse_args()
    runs = sorted(  # so that each network is built once
        (case_for(bug, dtype, seed), bug)
        for bug in ([args.only] if args.only in BUGS else [b for b in BUGS if args.only in b])
        for dtype in BUGS[bug].types
        if args.type in (None, dtype)
        for seed in range(args.seed, args.seed + args.seeds)
    )
    started, trials = time.perf_counter(), []
    for case, bug in runs:
        report = judge(bug, case)
        trial = score(bug, case, report)
        again = f"--only {shlex.quote(bug)} --type {case.dtype} --seed {case.seed}"
        trials += [trial] if trial else []
        if not trial:
            print(f"no effect     {again}  ({case.network})", flush=True)
        elif not trial.located:
            what = "not located" if trial.verdict in FAULTS else trial.verdict.upper()
            print(f"{what:14}{again}  ({case.network}, moved {trial.moved:.2g})", flush=True)
        if args.show or args.shrink:
            print(report.shrink() if args.shrink and report.verdict in FAULTS else report, "\n")
    for case in sorted({case for case, _ in runs}):
        if (verdict := without_bug(case)[0]) != "match":
            again = f"--backend sound --only {case.network} --type {case.dtype} --seed {case.seed}"
            print(f"{verdict} without a bug: python -m benchmarks.false_alarms networks {again}")
    if trials:
        print_table(trials)
    kinds = {trial.bug for trial in trials}
    print(
        f"\n{len(kinds)} kinds, of which {len(kinds & REWRITE_BUGS.keys())} need a pattern, a body "
        f"or the whole graph. {len(runs) - len(trials)} more runs changed nothing. "
        f"{time.perf_counter() - started:.0f} s"
    )


if __name__ == "__main__":
    main()
