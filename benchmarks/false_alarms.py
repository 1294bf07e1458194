"""How often refonnx accuses a runtime that is not known to be wrong.

    python -m benchmarks.false_alarms networks [--backend NAME] [--only TEXT] [--type T] [--seed N]
    python -m benchmarks.false_alarms graphs [--backend NAME] [--only OPS] [--seed N] [--seeds N]

`networks` are those of the planted bugs, in every type. `graphs` are generated from all operators
and types. The seed is fresh unless it is given. Only the cases that a backend ran are scored, and
its confirmed defects are counted apart. The backend `pytorch` needs torch.

A case is `defined` if the specification settles every element of its outputs, whatever the backend
returned. `open` counts the inconclusive cases among the others.
"""

import argparse
import secrets
import time
from collections import Counter

import refonnx
from benchmarks.known_defects import known_defect
from benchmarks.locating import blamed
from benchmarks.networks import NETWORKS, TYPES, network, types_for
from refonnx.differential.comparison import evidence_of
from refonnx.differential.oracle_run import run_oracle
from refonnx.strategies.grow import generate
from refonnx.strategies.options import Options

# The slower a backend compiles, the fewer graphs it gets by default.
GRAPHS = {"onnxruntime": 2000, "pytorch": 3000, "tract": 1500, "openvino": 400, "tvm": 200}
# `sound` is what the bugs are planted in: onnxruntime, with bfloat16 too.
SPECS = {"pytorch": "benchmarks.pytorch:run", "sound": "benchmarks.planting:sound"}
SCORED = ("match", "inconclusive", "mismatch")


def networks(args, backend):
    """Each case, after the flags that choose it."""
    names = [args.only] if args.only in NETWORKS else [n for n in NETWORKS if args.only in n]
    for seed in range(args.seed, args.seed + (args.seeds or 1)):
        for name in names:
            for dtype in (dtype for dtype in types_for(name) if args.type in (None, dtype)):
                yield f"--only {name} --type {dtype} --seed {seed}", network(name, dtype, seed)


def graphs(args, backend):
    options = Options(args.only.split(",") if args.only else None, args.type and [args.type])
    chosen = f"--only {args.only} " * bool(args.only) + f"--type {args.type} " * bool(args.type)
    for seed in range(args.seed, args.seed + (args.seeds or GRAPHS.get(backend, 1000))):
        yield f"{chosen}--seed {seed} --seeds 1", generate(options, seed)


def open_points(report):
    """The points that leave some of the outputs open, or that entitle a backend to an error."""
    if not evidence_of(report).open_points:
        return []
    oracle = run_oracle(refonnx.Session(report.model), report.feeds)
    is_masked = any(each.mask is not None and not each.is_padding for each in oracle.origins)
    return oracle.met if is_masked or oracle.may_refuse else []


def _share(count, total):
    return f"{count} ({count / (total or 1):.2%})"


def measure(args, backend):
    counts, defined, defects, started = Counter(), Counter(), Counter(), time.perf_counter()
    for flags, case in {"networks": networks, "graphs": graphs}[args.cases](args, backend):
        report = refonnx.diff(*case, SPECS.get(backend, backend), timeout=300)
        verdict = str(report.verdict)
        opened = open_points(report) if verdict in SCORED else []
        is_small = args.cases == "graphs"
        if verdict == "mismatch" and (args.shrink or (is_small and not blamed(report))):
            report = report.shrink()
        if verdict == "mismatch" and (defect := known_defect(backend, report)):
            defects[defect] += 1
        else:
            counts[verdict] += 1
            defined[verdict] += verdict in SCORED and not opened
            if verdict in SCORED[1:] or (verdict != "match" and not is_small):
                where = report.culprit.op_type if report.culprit else " ".join(blamed(report))
                label = "open" if opened and verdict == "inconclusive" else verdict
                where = " ".join(opened) if label == "open" else where
                print(f"{label:13}{args.cases} --backend {backend} {flags}  # {where}", flush=True)
        if args.show or (verdict == "mismatch" and not defect and not args.brief):
            print(report, "\n", flush=True)
    for defect, count in defects.most_common():
        print(f"{count:6} times {backend}'s {defect.name}  {defect.reason}".rstrip())
    scored = sum(counts[verdict] for verdict in SCORED)
    shares = [_share(counts[verdict], scored) for verdict in SCORED]
    shares.append(_share(counts["inconclusive"] - defined["inconclusive"], scored))
    shares += [defined.total(), _share(defined["match"], defined.total())]
    failed = counts.total() - scored - counts["unsupported"]
    seconds = f"{time.perf_counter() - started:.0f}"
    return backend, scored, *shares, defects.total(), counts["unsupported"], failed, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", choices=("networks", "graphs"))
    parser.add_argument("--backend", action="append", help=f"by default {', '.join(GRAPHS)}")
    parser.add_argument("--only", default="", help="part of a network's name; operators, by commas")
    parser.add_argument("--type", help=f"for networks, one of {', '.join(TYPES)}")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**8), help="the first")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--show", action="store_true", help="print every report")
    parser.add_argument("--brief", action="store_true", help="print one line for a mismatch")
    parser.add_argument("--shrink", action="store_true", help="shrink located mismatches too")
    args = parser.parse_args()
    print(f"Seeds from {args.seed}.", flush=True)
    rows = [measure(args, backend) for backend in args.backend or GRAPHS]
    header = (
        "backend",
        "scored",
        *SCORED,
        "open",
        "defined",
        "match of defined",
        "known defects",
        "unsupported",
        "failed to run",
        "seconds",
    )
    print()
    for row in header, ["---"] + ["--:"] * (len(header) - 1), *rows:
        print("|", " | ".join(map(str, row)), "|")


if __name__ == "__main__":
    main()
