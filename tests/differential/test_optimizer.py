"""Naming the pass of a backend's optimiser that is at fault."""

import json

import numpy as np
import onnx.parser
import pytest

import refonnx
from refonnx.backends import open_backend
from refonnx.graph.walk import all_nodes
from tests.differential import toy_optimizer

FEEDS = {"x": np.float32([0.5, 1, 2])}
IN_A_WORKER = "tests.differential.toy_optimizer:run"


def chain(*operators):
    names = ["x", *(f"t{i}" for i in range(1, len(operators))), "y"]
    nodes = " ".join(f"{names[i + 1]} = {op}({names[i]})" for i, op in enumerate(operators))
    head = '<ir_version: 8, opset_import: ["" : 17]> g (float[3] x) => (float[3] y)'
    return onnx.parser.parse_model(f"{head} {{ {nodes} }}")


def operators(report):
    return [node.op_type for node in report.model.graph.node]


@pytest.mark.parametrize("backend", [toy_optimizer.run, IN_A_WORKER])
def test_the_pass_is_named_in_every_form_of_the_report(backend, tmp_path):
    report = refonnx.diff(chain("Tanh", "Exp", "Log", "Sigmoid"), FEEDS, backend)
    assert (report.verdict, report.optimizer) == ("mismatch", "fuse-exp-log")
    assert "optimizer    fuse-exp-log: the failure goes away without it" in str(report)
    small = report.shrink()
    assert (small.optimizer, operators(small)) == ("fuse-exp-log", ["Exp", "Log"])
    stored = json.loads((small.save(tmp_path / "bug") / "report.json").read_text())
    assert stored["optimizer"] == "fuse-exp-log"


def test_a_pass_that_only_prepares_is_cleared_and_one_that_repeats_the_mistake_is_listed():
    report = refonnx.diff(chain("Neg", "Abs"), FEEDS, toy_optimizer.run)
    assert report.optimizer == "fuse-neg-abs"
    assert report.to_dict()["passes_without"] == ["fuse-neg-abs", "fuse-neg-abs-late"]


def test_a_wrong_kernel_and_a_match_have_no_pass():
    assert refonnx.diff(chain("Exp", "Cos"), FEEDS, toy_optimizer.run).optimizer is None
    assert refonnx.diff(chain("Exp", "Neg"), FEEDS, toy_optimizer.run).optimizer is None


def test_shrinking_does_not_slip_to_another_pass():
    report = refonnx.diff(chain("Exp", "Log", "Neg", "Abs"), FEEDS, toy_optimizer.run)
    small = report.shrink()
    assert report.optimizer == small.optimizer == "fuse-neg-abs"
    assert operators(small) == ["Neg", "Abs"]


@pytest.mark.parametrize("backend", [toy_optimizer.run, IN_A_WORKER])
def test_a_refusal_that_a_pass_causes_is_an_error(backend):
    report = refonnx.diff(chain("Relu", "Sin"), FEEDS, backend)
    assert (report.verdict, report.optimizer) == ("error", "fuse-relu-sin")
    assert refonnx.diff(chain("Relu", "Tan"), FEEDS, backend).verdict == "unsupported"


def test_a_failure_that_does_not_come_again_has_no_pass():
    calls = []

    def once(model, feeds, *, disabled_optimizers=()):
        calls.append(model)
        return [x + np.float32(len(calls) == 1) for x in refonnx.run(model, feeds)]

    once.optimizers = ["only"]
    report = refonnx.diff(chain("Exp"), FEEDS, once)
    assert (report.verdict, report.optimizer) == ("mismatch", None)


def test_a_failure_that_goes_away_once_by_chance_has_no_pass():
    cures = []

    def stray(model, feeds, *, disabled_optimizers=()):
        cures.extend(disabled_optimizers)
        is_lucky = bool(disabled_optimizers) and len(cures) == 1
        return [x + np.float32(not is_lucky) for x in refonnx.run(model, feeds)]

    stray.optimizers = ["only"]
    report = refonnx.diff(chain("Exp"), FEEDS, stray)
    assert (report.verdict, report.optimizer) == ("mismatch", None)


def test_a_node_of_the_wrong_shape_does_not_take_the_blame_for_a_pass():
    def backend(model, feeds, *, disabled_optimizers=()):
        outputs = toy_optimizer.run(model, feeds, disabled_optimizers=disabled_optimizers)
        is_lone_tanh = [node.op_type for node in model.graph.node] == ["Tanh"]
        return [x[None] for x in outputs] if is_lone_tanh else outputs

    backend.optimizers = toy_optimizer.PASSES
    report = refonnx.diff(chain("Tanh", "Exp", "Log"), FEEDS, backend)
    assert (report.optimizer, report.culprit) == ("fuse-exp-log", None)
    assert operators(report.shrink()) == ["Exp", "Log"]


@pytest.mark.parametrize("taken", [True, False])
def test_an_error_on_loading_a_branch_shrinks_to_its_nodes(taken):
    def backend(model, feeds):
        if any(node.op_type == "Cos" for node in all_nodes(model.graph.node)):
            is_inside = any(node.op_type == "If" for node in model.graph.node)
            wrapper = "Node (If_0) Graph attribute inferencing failed: " * is_inside
            raise RuntimeError(f"Status Message: {wrapper}Cos has a wrong type")
        return list(refonnx.run(model, feeds))

    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
        g (float[3] x, bool c) => (float[3] y) { y = If(c) <
            then_branch = a () => (float[3] p) { t = Exp(x)  p = Cos(t) },
            else_branch = b () => (float[3] q) { q = Neg(x) }> }""")
    report = refonnx.diff(model, FEEDS | {"c": np.array(taken)}, backend)
    assert (report.verdict, operators(report.shrink())) == ("error", ["Cos"])


def test_passes_that_the_user_has_disabled_stay_off():
    options = {"disabled_optimizers": "fuse-neg-abs"}
    report = refonnx.diff(chain("Neg", "Abs"), FEEDS, toy_optimizer.run, options=options)
    assert report.optimizer == "fuse-neg-abs-late"


def test_onnxruntime_offers_its_transformers_and_rules_for_each_level():
    def passes(spec):
        return set(open_backend(spec).optimizers)

    basic = passes("onnxruntime[optimization=basic]")
    assert {"ConstantFolding", "FuseReluClip"} <= basic < passes("onnxruntime")
    assert "ConvActivationFusion" in passes("onnxruntime") - basic
    assert not passes("onnxruntime[optimization=none]")


@pytest.mark.parametrize(("disabled", "fired"), [([], True), (["MatMulAddFusion"], False)])
def test_onnxruntime_says_which_passes_fired_and_leaves_out_the_disabled(disabled, fired):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
        g (float[2,2] x) => (float[2,2] y) <float[2,2] w = {1,2,3,4}, float[2] b = {1,2}> {
            t = MatMul(x, w) y = Add(t, b) }""")
    runner = open_backend("onnxruntime", options={"disabled_optimizers": disabled})
    runner.traces = True
    outcome = runner.run(model, {"x": np.eye(2, dtype=np.float32)})
    assert outcome.outputs[0].tolist() == [[2, 4], [4, 6]]
    assert ("MatMulAddFusion" in outcome.fired) == fired


def test_tvm_runs_fused_and_with_all_of_its_passes_off():
    runner = open_backend("tvm[fuse=true]")
    assert "FuseOps" in runner.optimizers
    for passes in ((), runner.optimizers):
        outcome = runner.run_without(chain("Neg", "Abs"), FEEDS, passes)
        assert outcome.outputs[0].tolist() == [0.5, 1, 2], outcome.message
