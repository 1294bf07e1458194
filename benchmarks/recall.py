"""How many publicly reported bugs of onnxruntime a blind campaign finds in its old releases.

    python -m benchmarks.recall [--seconds S] [--jobs N] [--seed N] [--bugs FILE...] [--work FOLDER]

It installs each release in a virtual environment of its own, and fuzzes it. A bug is found if the
reproducer of a finding, in a release that has the bug:

- holds the bug's operators, and the attribute, type and message that the file gives for it;
- fails in the same way in every release that has the bug, and passes in each that has it fixed;
- passes once the bug's optimiser pass is disabled, if it has one, together with any later passes
  that then make the same mistake.

With `--seconds 0` it only scores the campaigns that `--work` already holds.
"""

import argparse
import json
import os
import re
import secrets
import site
import subprocess
import sys
import tempfile
import tomllib
import venv
from functools import cache
from importlib.metadata import version
from pathlib import Path

import onnx

import refonnx
from refonnx.graph.walk import stored_nodes, stored_tensors

RELEASES = ("1.19.2", "1.22.1")
BUG_FILES = [
    Path(__file__).with_name(f"{name}_bugs.toml") for name in ("optimiser", "studied", "held_out")
]
ROOT = Path(refonnx.__file__).parent.parent
ENVIRONMENT = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "PYTHONPATH": str(ROOT)}
# Whether an overrun kills the process or only spoils the result is chance.
ALIKE = {"crash": {"crash", "mismatch"}, "unsupported": {"unsupported", "error"}}
REPLAY = """
import json, sys, refonnx
from pathlib import Path
from refonnx.differential.output import reproducer
for folder, backend in map(json.loads, sys.stdin):
    case = reproducer.load(Path(folder))
    report = refonnx.diff(case.model, next(iter(case.data_sets.values())), backend, timeout=10)
    print(json.dumps([str(report.verdict), report.message]), flush=True)
"""


def install(release, work):
    """A Python that has this release, and all else from the running one."""
    folder = work / f"onnxruntime-{release}"
    python = folder / "bin" / "python"
    if not any(folder.glob(f"lib/*/site-packages/onnxruntime-{release}.dist-info")):
        venv.create(folder, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps"]
        subprocess.run([*pip, f"onnxruntime=={release}"], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "outer.pth").write_text("\n".join(site.getsitepackages()) + "\n")
    return python


def run_without(model, feeds, *, optimizers):
    """A backend: onnxruntime with some passes disabled, under each name that releases give them."""
    import onnxruntime

    names = {name + level for name in optimizers.split("+") for level in ("", "L1", "L2")}
    session = onnxruntime.InferenceSession(model.SerializeToString(), disabled_optimizers=names)
    return session.run(None, dict(feeds))


@cache
def replayer(python):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([python, "-c", REPLAY], env=ENVIRONMENT, cwd=ROOT, **pipes)


@cache
def replay(python, folder, backend="onnxruntime"):
    """The verdict and the message."""
    print(json.dumps([str(folder), backend]), file=replayer(python).stdin, flush=True)
    return json.loads(replayer(python).stdout.readline())


def record_in(folder):
    return json.loads((folder / "finding.json").read_text())


def looks_like(bug, model):
    nodes = list(stored_nodes(model))
    codes = [x.type.tensor_type.elem_type for x in model.graph.input]
    codes += [tensor.data_type for tensor in stored_tensors(model)]
    held = {
        "operators": [node.op_type for node in nodes],
        "attribute": [f"{a.name}={a.i}" for node in nodes for a in node.attribute],
        "dtype": [onnx.helper.tensor_dtype_to_np_dtype(code).name for code in codes if code],
    }
    wanted = [("operators", name) for name in bug["operators"]]
    wanted += [(key, bug[key]) for key in ("attribute", "dtype") if key in bug]
    return all(any(re.fullmatch(text, x) for x in held[key]) for key, text in wanted)


def is_bug(bug, folder, release, pythons):
    def same(verdict, listed):
        return verdict in ALIKE.get(listed, {listed})

    if not same(record_in(folder)["cause"]["verdict"], bug["verdicts"][release]):
        return False
    if not looks_like(bug, onnx.load(folder / "model.onnx")):
        return False
    if bug["optimizer"]:
        cure = record_in(folder)["finding"]["report"]["passes_without"]
        later = cure[1:] if cure and cure[0].startswith(bug["optimizer"]) else []
        backend = (
            f"benchmarks.recall:run_without[optimizers={'+'.join([bug['optimizer'], *later])}]"
        )
        if replay(pythons[release], folder, backend)[0] != "match":
            return False
    for other in pythons.keys() & bug["verdicts"].keys():
        verdict, message = replay(pythons[other], folder)
        if other == release and not re.search(bug.get("message", ""), message):
            return False
        too_new = other != release and re.search("(?i)opset|IR version", message)
        if not (too_new or same(verdict, bug["verdicts"][other])):
            return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=600, help="for each release")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--bugs", type=Path, nargs="+", default=BUG_FILES)
    parser.add_argument("--work", type=Path, help="keeps the environments and the campaigns")
    args = parser.parse_args()
    work = (args.work or Path(tempfile.mkdtemp(prefix="refonnx-recall-"))).resolve()
    pythons = {release: install(release, work) for release in RELEASES}
    pythons[version("onnxruntime")] = sys.executable
    findings = {}
    for release in RELEASES:
        out = work / f"campaign-{release}-{args.seed}"
        if args.seconds:
            flags = {"seconds": args.seconds, "jobs": args.jobs, "seed": args.seed, "out": out}
            words = [f"--{name}={value}" for name, value in flags.items()]
            command = [pythons[release], "-m", "refonnx", "fuzz", *words]
            quiet = {"stdout": subprocess.DEVNULL, "env": ENVIRONMENT}
            if subprocess.run(command, **quiet, check=False).returncode > 1:
                sys.exit(f"The campaign against {release} did not run.")
        state = json.loads((out / "state.json").read_text())
        findings[release] = sorted(path.parent for path in out.glob("*/*/finding.json"))
        print(
            f"{release}: {state['cases']} cases in {state['seconds']:.0f} s, "
            f"{len(findings[release])} findings and repeats, in {out}",
            flush=True,
        )
    for path in args.bugs:
        bugs = tomllib.loads(path.read_text())["bug"]
        count = score(bugs, findings, pythons)
        print(f"\nSeed {args.seed} found {count} of the {len(bugs)} bugs in {path.name}.")
    named = [
        bool(record_in(folder)["finding"]["report"]["optimizer"])
        for release in RELEASES
        for folder in findings[release]
        if not record_in(folder)["flaky"]
        and replay(pythons[release], folder, "onnxruntime[optimization=none]")[0] == "match"
    ]
    print(f"{len(named)} reproducers pass with optimisation off, and {sum(named)} name a pass.")


def score(bugs, findings, pythons):
    count = 0
    print("\n| Bug | Found in | As |\n| --- | --- | --- |")
    for bug in bugs:
        affected = (r for r in RELEASES if bug["verdicts"][r] != "match")
        hits = (
            (r, f"{x.parent.name}/{x.name}")
            for r in affected
            for x in findings[r]
            if is_bug(bug, x, r, pythons)
        )
        release, name = next(hits, ("", ""))
        count += bool(release)
        print(f"| {bug['name']} | {release} | {name} |", flush=True)
    return count


if __name__ == "__main__":
    main()
