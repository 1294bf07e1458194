"""Fuzzing from a user's own model, and the share of patterns in a campaign."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import refonnx
from refonnx.campaigns.fuzz.knowledge import Knowledge
from refonnx.campaigns.fuzz.next_case import CaseSource
from refonnx.campaigns.fuzz.own_models import regions_of
from refonnx.campaigns.fuzz.settings import Scope
from refonnx.cli.main import main

HEADS = """
<ir_version: 8, opset_import: ["" : 17]>
g (float[1,40,384] x) => (float[1,6,40,64] y) <int64[4] heads = {1,40,6,64}, float k = {0.125}> {
  p = MatMul(x, w)
  a = Asinh(p)
  r = Reshape(a, heads)
  t = Transpose<perm=[0,2,1,3]>(r)
  y = Mul(t, k)
}
"""
CHAIN = ["MatMul", "Asinh", "Reshape", "Transpose", "Mul"]


@pytest.fixture
def path(tmp_path):
    model = onnx.parser.parse_model(HEADS)
    weights = np.random.default_rng(0).standard_normal((384, 384), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = "A|B (x)"
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def first_cases(scope, count):
    source = CaseSource(scope, Knowledge(), 0)
    return [source.draw(seed, ()).case for seed in range(count)]


def operators(case):
    return [node.op_type for node in case.model.graph.node if node.op_type != "Constant"]


def test_regions_are_scaled_down_and_mutated(path):
    cases = first_cases(Scope(regions=regions_of([path])), 100)
    own = [case for case in cases if "Asinh" in operators(case)]
    assert len(own) >= 40
    assert any(operators(case) == CHAIN for case in own)
    assert len({tuple(operators(case)) for case in own}) >= 15
    for case in own:
        onnx.checker.check_model(case.model, full_check=True)
        assert all(y.size < 40 * 384 / 4 for y in refonnx.run(*case, strict=True))


def test_a_campaign_resumes_only_from_the_same_model(path, tmp_path, capsys):
    out = tmp_path / "out"
    words = ["fuzz", "--backend", "refonnx", "--count", "5", "--out", str(out)]
    assert main([*words, "--from", str(path)]) == 0
    assert main([*words, "--from", str(path)]) == 0
    assert (out / "campaign.json").stat().st_size < 5000  # no weights
    assert main(words) == 2
    assert "--from was" in capsys.readouterr().err


def test_a_model_with_no_region_is_refused(tmp_path, capsys):
    text = "g (seq(float[2]) s) => (int64 n) { n = SequenceLength(s) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}')
    onnx.save(model, tmp_path / "m.onnx")
    assert main(["fuzz", "--from", str(tmp_path / "m.onnx"), "--out", str(tmp_path / "out")]) == 2
    assert "no run of nodes" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("flags", [[], ["--max-nodes", "8"]])
def test_a_folder_that_stored_the_default_number_of_nodes_resumes(tmp_path, flags):
    words = ["fuzz", "--backend", "refonnx", "--ops", "Neg", "--count", "2", "--out", str(tmp_path)]
    assert main(words) == 0
    stored = json.loads((tmp_path / "campaign.json").read_text())
    stored["scope"] = {"ops": ["Neg"], "dtypes": None, "opset": None, "max_nodes": 8}
    (tmp_path / "campaign.json").write_text(json.dumps(stored))
    assert main([*words, *flags]) == 0


def test_patterns_and_large_tensors_come_from_the_start():
    cases = first_cases(Scope(), 150)
    assert sum(len(operators(case)) > 1 for case in cases) >= 75
    assert any(len(operators(case)) > 8 for case in cases)
    assert any(np.size(x) > 20_000 for case in cases for x in case.feeds.values())
    assert all(len(case.model.graph.node) <= 4 for case in first_cases(Scope(max_nodes=4), 50))
