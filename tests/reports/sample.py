"""Small results, with one name that the caller chooses in every place that takes one."""

from dataclasses import replace
from pathlib import Path

import numpy as np

import refonnx
from refonnx.campaigns.results import FORMAT, Results, Table, Trial, finding_from
from refonnx.campaigns.stored import build
from tests.support import parse

V1 = Path(__file__).parent / "v1"
MARKUP = "</script></title>\"'><img src=x onerror=document.title='run'>|`[a](b)&amp;{{7*7}}"


def sample(name="exp"):
    model = parse("g (float[2] x) => (float[2] y) { y = Exp(x) }")
    model.graph.node[0].name = name.encode(errors="replace").decode()
    report = refonnx.diff(model, {"x": np.float32([0, 0])}, lambda *_: [np.float32([1, 1.5])])
    wrong = finding_from(report, "test_exp", command=["refonnx", "diff", name])
    crash = replace(wrong, key=name, verdict="crash", operator="Pad", summary=name)
    results = Results(
        "conformance",
        ("refonnx", "conformance", name),
        {"acme": {"acme": name}, "zeta": {}},
        findings=[
            replace(wrong, backend="acme"),
            replace(crash, backend="zeta", report={"message": name}),
        ],
        tables=[Table(name, (name, "cases"), ((name, 1),), name)],
    )
    for key, backend, verdict, operator in (
        ("test_exp", "acme", "mismatch", "Exp"),
        ("test_abs", "acme", "match", "Abs"),
        ("test_custom", "acme", "unsupported", name),
        (name, "zeta", "crash", "Pad"),
    ):
        results.trials.append(Trial(key, backend, verdict, (operator,)))
        results.count(backend, verdict, [operator])
    return results


def read_results(path):
    return build(Results, FORMAT.read(path), str(path))
