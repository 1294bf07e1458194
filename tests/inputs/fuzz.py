"""Run damaged models and feeds: each must end in a result or a RefOnnxError.

    python -m tests.inputs.fuzz --count 100000 --seed 0
    python -m tests.inputs.fuzz --count 20000 --judge

With `--judge`, each goes through `diff` or `compare`, shrinking, saving and every report instead.

Trials run in a child process, under a cap on memory and a watchdog. `--first N --count 1 --show`
replays one trial. With an odd seed, even the smallest tensors go to the C kernels.
"""

import argparse
import faulthandler
import json
import multiprocessing
import random
import re
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx.parser
from onnx import ModelProto, TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

import refonnx
from refonnx.native import cpu_level
from refonnx.runtime.plugins import load_implementations
from refonnx.values.types import describe
from tests.inputs import judging
from tests.inputs.mutations import mutate
from tests.test_cases import CASES, decode

MEMORY_CAP = 2 << 30
CPU_SECONDS = 10  # for one trial, whose own time limit is far shorter
WALL_SECONDS = 600
FAULTS = ("exception", "shared", "crash", "hang")


def own_cases():
    for case in CASES:
        if not case.get("error"):
            feeds = {name: decode(value) for name, value in case.get("feeds", {}).items()}
            yield case["name"], onnx.parser.parse_model(case["model"]), feeds


def official_cases():
    def value(x):
        x = numpy_helper.to_array(x) if isinstance(x, TensorProto) else x
        return np.asarray(x) if isinstance(x, np.generic) else x

    for case in load_model_tests(kind="node"):
        if case.model is not None and len(case.model.graph.node) < 30:
            names = [info.name for info in case.model.graph.input]
            yield case.name, case.model, dict(zip(names, map(value, case.data_sets[0][0])))  # noqa: B905


def corpus(official):
    """Cases by operator, so that one with hundreds of them does not crowd out the rest."""
    groups = {}
    for name, model, feeds in [*own_cases(), *(official_cases() if official else ())]:
        if sum(getattr(x, "size", 0) for x in feeds.values()) < 20_000:
            key = model.graph.node[0].op_type if len(model.graph.node) == 1 else name[:14]
            key = name[:6] if "_expanded" in name else key
            groups.setdefault(key, []).append((name, model.SerializeToString(), feeds))
    return [sorted(groups[key], key=lambda case: case[0]) for key in sorted(groups)]


def trial(groups, seed, index, judge=False):
    rng = random.Random(f"{seed}/{index}")
    name, data, feeds = rng.choice(rng.choice(groups))
    if judge and rng.random() < 0.25:  # Most damaged models are refused before any verdict.
        model, done = ModelProto.FromString(data), []
    else:
        model, feeds, done = mutate(rng, data, feeds)
    if judge and (not done or rng.random() < 0.2):
        model, feeds = judging.with_odd_name(rng, model, feeds)
    # A time limit takes the slower of the two run loops, so only what may need one gets one.
    endless = b"Loop" in data or b"Scan" in data or {"operand", "shared_dimension"} & {*done}
    seconds = 0.5 if endless else None
    options = {
        "kernels": rng.random() < 0.7,
        "precision": "float64" if rng.random() < 0.1 else "declared",
        "limits": refonnx.Limits(memory=rng.choice([None, 1 << 24]), seconds=seconds),
        "threads": 1,
    }
    return f"{name}: {', '.join(done)}", model, feeds, options


def outcome(model, feeds, options):
    """The kind of ending, and where it came from if it was an exception of somebody else's."""
    try:
        outputs = refonnx.run(model, feeds, **options)
    except refonnx.RefOnnxError as error:
        root, culprit = error, None
        while root.__cause__ is not None and "\n  at " in str(root):
            root = root.__cause__
        if not isinstance(root, refonnx.RefOnnxError):
            culprit = origin(root)
        return type(error).__name__, culprit
    except Exception as error:
        return "exception", origin(error)
    given = [x for x in feeds.values() if isinstance(x, np.ndarray)]
    for y in (y for y in outputs if isinstance(y, np.ndarray) and y.size):
        if not y.flags.writeable or any(np.may_share_memory(x, y) for x in given):
            return "shared", "an output is not the caller's own"
    return "result", None


def judged_outcome(rng, model, feeds, options):
    limits = refonnx.Limits(memory=1 << 22, seconds=options["limits"].seconds)
    try:
        return judging.judge(rng, model, feeds, limits), None
    except refonnx.RefOnnxError as error:
        return type(error).__name__, None
    except Exception as error:
        if "--show" in sys.argv:
            traceback.print_exc()
        return "exception", origin(error)


def origin(error):
    frames = traceback.extract_tb(error.__traceback__)
    frame = [f for f in frames if "refonnx" in Path(f.filename).parts or f is frames[0]][-1]
    message = re.sub(r"\(.*\)|-?\d+", "#", str(error).partition("\n")[0])[:80]
    return f"{Path(frame.filename).name}:{frame.lineno} {type(error).__name__}: {message}"


def cap_memory(spare, kind=resource.RLIMIT_AS):
    """Let this process have `spare` bytes more than it has."""
    pages = Path("/proc/self/statm")
    used = int(pages.read_text().split()[0]) * resource.getpagesize() if pages.exists() else 0
    resource.setrlimit(kind, (used + spare,) * 2)


def work(groups, seed, indices, current, log, judge):
    cap_memory(MEMORY_CAP)
    if cpu_level() and seed % 2:
        from refonnx.native.library import settings

        settings.least_cheap = settings.least_costly = 1
    faulthandler.enable(sys.__stderr__)
    faulthandler.register(signal.SIGPROF, sys.__stderr__, chain=True)
    with open(log, "a", buffering=1) as file:
        for current.value in indices:
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            signal.alarm(WALL_SECONDS)
            _, *case = trial(groups, seed, current.value, judge)
            rng = random.Random(f"backend {seed}/{current.value}")
            ending = judged_outcome(rng, *case) if judge else outcome(*case)
            print(json.dumps([current.value, *ending]), file=file)


def campaign(groups, seed, indices, judge=False):
    """Each trial's index, ending and origin. A child that dies is replaced by another."""
    context = multiprocessing.get_context("fork")
    current, deaths = context.RawValue("q"), []
    load_implementations()
    with tempfile.NamedTemporaryFile("r") as log:
        while indices:
            current.value = indices.start
            child = context.Process(
                target=work, args=(groups, seed, indices, current, log.name, judge)
            )
            child.start()
            child.join()
            if child.exitcode:
                kind = "hang" if -child.exitcode in (signal.SIGPROF, signal.SIGALRM) else "crash"
                deaths.append([current.value, kind, f"trial {current.value}"])
                print(f"{kind} in trial {current.value}", file=sys.stderr, flush=True)
            indices = range(current.value + 1, indices.stop)
        return [*map(json.loads, log), *deaths]


def show(groups, seed, index, judge):
    title, model, feeds, options = trial(groups, seed, index, judge)
    text = onnx.printer.to_text(model) if isinstance(model, ModelProto) else repr(model)
    print(index, title, options, text, sep="\n")
    for name, value in feeds.items():
        print(name, describe(value), value if getattr(value, "size", 9) < 9 else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the index of the first trial")
    parser.add_argument("--own-cases", action="store_true", help="leave out the official suite")
    parser.add_argument("--wrapped", action="store_true", help="list errors in numpy's own words")
    parser.add_argument("--judge", action="store_true", help="judge, shrink, save and report")
    parser.add_argument("--show", action="store_true", help="print each trial's model and feeds")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    groups, indices = corpus(not args.own_cases), range(args.first, args.first + args.count)
    for index in indices if args.show else ():
        show(groups, args.seed, index, args.judge)
    endings = campaign(groups, args.seed, indices, args.judge)
    print(json.dumps(dict(Counter(kind for _, kind, _ in endings).most_common())))
    listed = [e for e in endings if e[1] in FAULTS or (args.wrapped and e[2])]
    examples = {(kind, source): index for index, kind, source in reversed(listed)}
    for (kind, source), count in Counter((kind, at) for _, kind, at in listed).most_common():
        print(f"{count:5} {kind}, first in trial {examples[kind, source]}: {source}")
    return int(any(kind in FAULTS for _, kind, _ in endings))


if __name__ == "__main__":
    sys.exit(main())
