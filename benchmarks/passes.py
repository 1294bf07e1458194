"""Which of onnxruntime's optimiser passes the fuzzer's cases set off, with no feedback from it.

    python -m benchmarks.passes [--count N] [--seed N]

The cases are those of a campaign that learns nothing. A transformer counts when onnxruntime logs
that it changed the graph. The log does not name rewrite rules, so a rule counts when a rule-based
transformer changes the graph with every other rule disabled.
"""

import argparse
import os
import re
import secrets
import tempfile
from collections import Counter
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

from refonnx.campaigns.fuzz.knowledge import Knowledge
from refonnx.campaigns.fuzz.next_case import CaseSource
from refonnx.campaigns.fuzz.settings import Scope

RULES = """
    EliminateIdentity EliminateSlice UnsqueezeElimination EliminateDropout ExpandElimination
    CastElimination PreShapeNodeElimination NoopElimination DivMulFusion FuseReluClip GemmSumFusion
    GemmTransposeFusion NotWhereFusion ConvAddFusion ConvMulFusion ConvBNFusion Pad_Fusion
    MatMul_BatchNormalization_Fusion LabelEncoderFusion ClipQuantRewrite ReluQuantRewrite
"""


def transformers(model, disabled=()):
    """Whether each transformer that ran changed the graph."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 1, 1
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        os.dup2(log.fileno(), 2)
        with suppress(Exception):  # The passes before a refusal have still run.
            onnxruntime.InferenceSession(
                model, options, disabled_optimizers=set(disabled), enable_fallback=False
            )
        log.seek(0)
        lines = re.findall(r"GraphTransformer (\S+) modified: (\d)", log.read())
    return {name: (name, "1") in lines for name, _ in lines}


def by_rules(ran):
    return any(changed for name, changed in ran.items() if "RuleBased" in name)


def passes_of(model, wanted_rules):
    ran, rules = transformers(model), set(RULES.split())
    if by_rules(ran):
        # A rule under a name that this version does not know would stay on, and count for all.
        assert not by_rules(transformers(model, rules)), "RULES lacks a rule of this onnxruntime"
        ran |= {rule: by_rules(transformers(model, rules - {rule})) for rule in wanted_rules}
    return {name: changed for name, changed in ran.items() if "RuleBased" not in name}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**8), help="the first")
    args = parser.parse_args()
    fired, first, crashes = Counter(dict.fromkeys(RULES.split(), 0)), {}, 0
    source, worker = CaseSource(Scope(), Knowledge(), 0), ProcessPoolExecutor(1)
    for number in range(args.count):
        model = source.draw(args.seed + number, ()).case.model.SerializeToString()
        try:
            ran = worker.submit(passes_of, model, set(RULES.split()) - set(first)).result()
        except BrokenExecutor:
            worker, crashes = ProcessPoolExecutor(1), crashes + 1
            continue
        fired.update(ran)
        first = {name: number + 1 for name in ran if ran[name]} | first
    worker.shutdown()
    print("| Pass | First case | Cases |\n| --- | --: | --: |")
    for name in sorted(first, key=first.get):
        print(f"| {name} | {first[name]} | {'' if name in RULES.split() else fired[name]} |")
    print(f"\nNot set off: {', '.join(name for name in fired if name not in first)}.")
    print(
        f"\n{args.count} cases from seed {args.seed} set off {len(first)} of the {len(fired)} "
        f"passes of onnxruntime {onnxruntime.__version__}. It crashed on {crashes}."
    )


if __name__ == "__main__":
    main()
