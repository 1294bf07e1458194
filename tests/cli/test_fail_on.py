from pathlib import Path
from xml.etree import ElementTree

import onnx
import pytest

import refonnx
from tests.support import parse

BACKEND = "--backend", f"{__name__}:without_abs"
CAMPAIGNS = [
    ("conformance", *BACKEND, "--name", "test_abs", "--name", "test_neg"),
    ("fuzz", *BACKEND, "--ops", "Abs,Neg", "--dtypes", "float32", "--max-nodes", 1, "--count", 8),
]


def without_abs(model, feeds):
    if any(node.op_type == "Abs" for node in model.graph.node):
        raise NotImplementedError("no Abs")
    return list(refonnx.run(model, feeds))


@pytest.mark.parametrize(
    ("body", "verdict", "other"),
    [
        ("Abs(x)", "unsupported", "inconclusive"),
        ("RandomNormalLike(x)", "inconclusive", "unsupported"),
    ],
)
def test_diff(command, body, verdict, other):
    onnx.save(parse(f"g (float[2] x) => (float[2] y) {{ y = {body} }}"), "m.onnx")
    assert command("diff", "m.onnx", *BACKEND, "--fail-on", other).code == 0
    words = "--fail-on", f"{other},{verdict}", "--html", "page", "--save", "bug"
    done = command("diff", "m.onnx", *BACKEND, *words)
    assert done.code == 1
    assert f"because of --fail-on {verdict}\n\nsaved to bug" in done.out
    assert ">1 failure<" in Path("page").read_text("utf-8")
    assert f"diff bug {' '.join(BACKEND)} --fail-on {verdict}" in Path("page").read_text("utf-8")


@pytest.mark.parametrize("words", CAMPAIGNS, ids=lambda words: words[0])
def test_the_exit_code_the_summary_junit_and_the_baseline_agree(command, words):
    def outcome(*more):
        done = command(*words, "--junit", "junit.xml", *more)
        failures = ElementTree.parse("junit.xml").getroot().get("failures")
        return done.code, int(failures), done.out.splitlines()[-1]

    strict, known = ("--fail-on", "unsupported"), ("--baseline", "known.json")
    assert outcome() == (0, 0, "no failures")
    assert outcome(*strict) == (1, 1, "1 failure")
    assert command(*words, *strict, *known, "--update-baseline").code == 0
    assert outcome(*strict, *known) == (0, 0, "no new failures, 1 known, 0 fixed")
    assert "0 fixed" in outcome(*known)[2]


def test_a_bad_name_gets_a_suggestion(command):
    done = command("fuzz", "--fail-on", "unsuported")
    assert done.code == 2
    assert "did you mean 'unsupported'" in done.err.lower()


def test_an_empty_backend_is_not_the_default(command):
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"), "m.onnx")
    done = command("diff", "m.onnx", "--backend", "")
    assert (done.code, done.out) == (2, "")
