"""Regions, bodies and probes: what they convict, where they point, and what they never excuse."""

import numpy as np
import pytest

import refonnx
from refonnx.cli.main import main
from refonnx.differential.examiner import Examiner, Subject
from refonnx.differential.output import standalone
from refonnx.differential.replays import Replays
from tests.differential.kernels import drops, loop_matmul, matmul, softmax
from tests.differential.rigs import BF16, F16, F32, graph, kernels, mlp, normal, ort, product
from tests.support import parse

LOCAL = ', "local" : 1'


def region_of(report):
    return [node["operator"] for node in report.to_dict()["region"]["nodes"]]


def fails_when_saved(report, folder):
    """By its stored tolerances, as its own test does."""
    report.save(folder)
    runner = report._evidence.examiner.runner
    messages = {
        role: ["TensorProto"] * len(list(folder.glob(f"test_data_set_0/{role}_*")))
        for role in ("input", "output")
    }
    with pytest.raises(AssertionError):
        standalone.check_folder(folder, lambda *case: runner.run(*case).outputs, messages, 60)


def test_parts_that_pass_never_stand_in_for_the_whole(rng):
    case = mlp(F16, 384, 12)

    def zeros_when_whole(model, feeds):
        return [y * (len(model.graph.node) < 36) for y in ort(model, feeds)]

    report = refonnx.diff(*case, zeros_when_whole)
    assert (report.verdict, report.culprit, report.to_dict()["region"]) == ("mismatch", None, None)
    assert "only the whole graph fails" in str(report)


def residual_stack(dtype, layers=12, width=192):
    """Each branch is small beside the stream, so a fault in one hardly shows at the end."""
    body, weights, read = "", {"gain": np.array(0.1, dtype)}, "x"
    for i in range(layers):
        weights[f"w{i}"] = normal(width, width, t=dtype, std=width**-0.5)
        activation = "Sigmoid" if i == 5 else "Tanh"
        body += f"""m{i} = MatMul({read}, w{i}) a{i} = {activation}(m{i})
            b{i} = Mul(a{i}, gain) h{i} = Add({read}, b{i}) """
        read = f"h{i}"
    return graph(body, {"x": normal(16, width, t=dtype)}, weights, read)


@pytest.mark.parametrize("dtype", [F16, F32])
def test_a_faulty_fusion_is_located_shrunk_and_saved(dtype, rng, tmp_path):
    fused = kernels(
        after="MatMul", Sigmoid=lambda x: (1 / (1 + np.exp(-1.2 * F32(x)))).astype(dtype)
    )
    report = refonnx.diff(*residual_stack(dtype), fused)
    assert (report.verdict, report.culprit) == ("mismatch", None)
    assert region_of(report) == ["MatMul", "Sigmoid"]
    assert report.outputs[0].verdict == "mismatch"
    fails_when_saved(report, tmp_path / "whole")
    small = report.shrink()
    assert [node.op_type for node in small.model.graph.node] == ["MatMul", "Sigmoid"]
    fails_when_saved(small, tmp_path / "small")


def loses_the_last_term(model, feeds):
    return kernels(MatMul=drops(1))(model, feeds)


@pytest.mark.parametrize("dtype", [F16, BF16])
def test_a_probe_sees_one_lost_term_of_16000(dtype, rng, tmp_path):
    case = product(dtype, 16000)
    report = refonnx.diff(*case, loses_the_last_term)
    assert (report.verdict, report.culprit.op_type, report.to_dict()["probe"]) == (
        "mismatch",
        "MatMul",
        True,
    )
    fails_when_saved(report, tmp_path / "saved")
    assert (
        main(["diff", str(tmp_path / "saved"), "--backend", f"{__name__}:loses_the_last_term"]) == 1
    )
    assert refonnx.diff(*case, kernels(MatMul=matmul)).verdict == "match"


def test_a_probe_accuses_no_narrow_accumulator(rng):
    assert refonnx.diff(*product(F16, 4096), kernels(MatMul=loop_matmul)).verdict == "match"


def test_a_probe_sees_a_softmax_that_leaves_out_its_tail(rng):
    case = graph("y = Softmax(x)", {"x": normal(4, 4096, t=F16)})
    short = kernels(Softmax=lambda x: softmax(x, slice(None, -3)))
    assert refonnx.diff(*case, short).verdict == "mismatch"


def test_a_backend_that_widens_is_held_to_less(rng):
    case = mlp(F16, 768, 4)
    wide, narrow = (refonnx.diff(*case, kernels(MatMul=kernel)) for kernel in (matmul, loop_matmul))
    assert wide.verdict == narrow.verdict == "match"
    assert wide.outputs[0].allowed < narrow.outputs[0].allowed / 2


BODIES = {
    "function": (
        "y = local.f(x, w)",
        """<domain: "local", opset_import: ["" : 21]>
        f (a, b) => (c) { m = MatMul(a, b) c = Tanh(m) }""",
    ),
    "If": (
        """y = If(go) <then_branch = t () => (TYPE[8,256] c) { m = MatMul(x, w) c = Tanh(m) },
        else_branch = e () => (TYPE[8,256] d) { d = Neg(x) }>""",
        "",
    ),
    "Loop": (
        """y = Loop(n, go, x) <body = b (int64 i, bool c, TYPE[8,256] h) => (bool d, TYPE[8,256] k)
        { d = Identity(c) m = MatMul(h, w) k = Tanh(m) }>""",
        "",
    ),
}


@pytest.mark.parametrize("holder", BODIES)
@pytest.mark.parametrize(
    ("dtype", "name", "gain"), [(F32, "float", 1.0001), (F16, "float16", 1.02)]
)
def test_a_body_is_judged_as_finely_as_the_main_graph(holder, dtype, name, gain, rng):
    text, functions = BODIES[holder]
    constants = {"w": normal(256, 256, t=dtype, std=1 / 16), "go": np.array(True), "n": np.int64(3)}
    case = graph(
        text.replace("TYPE", name),
        {"x": normal(8, 256, t=dtype)},
        constants,
        domain=LOCAL * bool(functions),
        functions=functions,
    )
    assert refonnx.diff(*case, kernels(MatMul=matmul)).verdict == "match"
    report = refonnx.diff(*case, kernels(MatMul=lambda a, b: matmul(a, b) * dtype(gain)))
    assert report.verdict == "mismatch"
    assert report.to_dict()["culprit"]["inside"]["culprit"]["operator"] == "MatMul"


@pytest.mark.parametrize(
    "text",
    [
        """y = If(go) <then_branch = t () => (int32[2,3] c) { c = Cast<to = 6>(x) },
        else_branch = e () => (int32[2,3] d) { d = Cast<to = 6>(x) }>""",
        """y = Scan<num_scan_inputs = 1,
        body = b (float[3] row) => (int32[3] c) { c = Cast<to = 6>(row) }>(x)""",
        """i = Cast<to = 6>(x) y = Scan<num_scan_inputs = 1,
        body = b (int32[3] row) => (int32[3] c) { c = Abs(row) }>(i)""",
    ],
)
def test_one_open_element_in_a_body_masks_one_element(text):
    case = graph(text, {"x": F32([[1, np.nan, 3], [4, 5, 6]])}, {"go": np.array(True)})
    report = refonnx.compare(*case, [np.int32([[1, 77, 3], [4, 5, 6]])])
    assert (report.verdict, report.checked) == ("match", pytest.approx(5 / 6))
    assert refonnx.compare(*case, [np.int32([[1, 77, 3], [4, 5, 7]])]).verdict == "mismatch"


def test_a_waiver_hides_no_fault_elsewhere(rng):
    text = "r = Sqrt(d) n = Cast<to = 7>(r) f = Cast<to = 1>(n) s = Div(x, f) y = Softmax(s)"
    case = graph(text, {"x": normal(4, 16), "d": np.array(70, F32)})
    wrong = kernels(Div=lambda a, b: a / (b * b))
    report = refonnx.diff(*case, wrong)
    assert (report.verdict, report.culprit.op_type, report.conventions) == ("mismatch", "Div", ())
    assert refonnx.diff(*case, wrong, waive="cast-truncates").verdict == "mismatch"


def test_a_probe_sees_operands_that_are_kept_in_fewer_digits(rng):
    coarse = kernels(MatMul=lambda a, b: matmul(a, b.astype(BF16).astype(F16)))
    report = refonnx.diff(*product(F16, 4096), coarse)
    assert (report.verdict, report.to_dict()["probe"]) == ("mismatch", True)


def test_a_probe_sees_a_crude_exponential_in_a_long_softmax(rng):
    case = graph("y = Softmax(x)", {"x": normal(16, 4096, t=F16)})
    crude = kernels(Softmax=lambda x: softmax((np.round(F32(x) * 8) / 8).astype(F16)))
    assert refonnx.diff(*case, crude).verdict == "mismatch"


def test_a_node_that_omits_an_input_and_an_output_is_replayed():
    model = parse("""g (float[2,1,1] x) => (float[1,1,1] h)
        <float[1,1,1] w = {0.5}, int32[1] lengths = {2}> {
        "", h = RNN<hidden_size = 1>(x, w, w, "", lengths)
    }""")
    feeds = {"x": np.ones((2, 1, 1), F32)}
    replays = Replays(Subject(Examiner(None), model, refonnx.Session(model), feeds))
    ((region, values),) = replays.distinct([replays.steps_for(None)])
    np.testing.assert_allclose(ort(*replays.case(region, values)), ort(model, feeds))
