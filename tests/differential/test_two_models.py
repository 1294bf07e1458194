"""`diff_models`: conversions, quantised forms and rewrites."""

import numpy as np
import pytest
from onnx import TensorProto
from onnxruntime.transformers.float16 import convert_float_to_float16

import refonnx
from benchmarks.precisions import dynamic_int8, in_float, static_int8
from tests.differential.networks import BLOCK, FEEDS, WEIGHTS, block, with_gain
from tests.support import parse, run_onnxruntime

CONVERSIONS = {
    "float16 inputs": lambda model: in_float(model, "float16"),
    "bfloat16 inputs": lambda model: in_float(model, "bfloat16"),
    "float32 inputs": lambda model: convert_float_to_float16(model, keep_io_types=True),
}
pytestmark = pytest.mark.filterwarnings("ignore")  # The converter warns of the mask that it clips.


@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
def test_a_sound_conversion_matches_with_a_figure(convert):
    report = refonnx.diff_models(block(), convert(block()), FEEDS)
    (row,) = report.outputs
    assert report.verdict == "match"
    assert 0 < row.error < row.allowed < 0.1
    assert [row.name for row in report.layers] == list("qksmpahty")


@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
def test_a_conversion_that_lost_its_causal_mask(convert):
    report = refonnx.diff_models(block(), convert(block(mask=WEIGHTS["mask"] * 0)), FEEDS)
    assert (report.verdict, report.culprit.name) == ("mismatch", "hide")


def test_the_conversion_may_come_first():
    assert refonnx.diff_models(in_float(block(), "float16"), block(), FEEDS).verdict == "match"


def test_a_constant_that_was_rounded_and_widened_again():
    def angles(dtype, rate):
        text = f"""g (float[64] x) => ({dtype}[64] y) <float rate = {{{rate}}}> {{
            a = Mul(x, rate)  s = Sin(a)  y = Cast<to = {10 if dtype == "float16" else 1}>(s) }}"""
        return parse(text)

    models = angles("float", 0.562341), angles("float16", float(np.float16(0.562341)))
    assert refonnx.diff_models(*models, {"x": range(64)}).verdict == "match"


def test_a_clipped_mask_does_not_take_the_blame_for_a_later_fault():
    report = refonnx.diff_models(block(), in_float(with_gain("h"), "float16"), FEEDS)
    assert (report.verdict, report.culprit.name) == ("mismatch", "widen")


def test_a_conversion_that_overflows():
    model = parse("g (float[4] x) => (float[4] y) { s = Mul(x, x) y = Sqrt(s) }")
    half = in_float(
        parse("g (float[4] x) => (float[4] y) { s = Mul(x, x) y = Sqrt(s) }"), "float16"
    )
    report = refonnx.diff_models(model, half, {"x": [1, 2, 300, 400]})
    assert (report.verdict, report.culprit.op_type) == ("mismatch", "Mul")
    assert half.graph.input[0].type.tensor_type.elem_type == TensorProto.FLOAT16


def test_a_scale_that_moved_to_the_next_layer_is_no_fault():
    moved = block(
        BLOCK.replace("Transpose(x)", "Transpose(half)").replace(
            "[turn]", "half = Div(x, two) [turn]"
        ),
        two=np.array(2, np.float32),
        wq=WEIGHTS["wq"] * 2,
    )
    assert refonnx.diff_models(block(), moved, FEEDS).verdict == "match"


def test_quantised_layers_are_ranked():
    def error_on_the_peer(other):
        right, given = (run_onnxruntime(x, FEEDS)[0] for x in (model, other))
        return pytest.approx(np.linalg.norm(given - right) / np.linalg.norm(right), rel=0.1)

    model, other = block(), dynamic_int8(block())
    report = refonnx.diff_models(model, other, FEEDS)
    rows = [row for row in report.layers if row.note == "quantised"]
    assert (report.verdict, [row.node for row in rows]) == ("inconclusive", ["project", "widen"])
    assert report.outputs[0].error == error_on_the_peer(other)
    for row in rows:
        assert row.effect == error_on_the_peer(dynamic_int8(model, nodes_to_quantize=[row.node]))
    assert rows[1].decibels == pytest.approx(-20 * np.log10(rows[1].error))
    first, second = sorted(rows, key=lambda row: -row.effect)
    assert str(report).index(first.node) < str(report).index(second.node)
    bounded = (refonnx.diff_models(model, other, FEEDS, atol=x).verdict for x in (1, 1e-4))
    assert list(bounded) == ["match", "mismatch"]


def test_quantising_does_not_excuse_a_fault_in_another_layer():
    other = static_int8(with_gain("t", 1.1), [FEEDS])
    faulty = refonnx.diff_models(block(), other, FEEDS)
    assert (faulty.verdict, faulty.culprit.name) == ("mismatch", "bend")
    assert refonnx.diff_models(block(), static_int8(block(), [FEEDS]), FEEDS).culprit is None


def test_two_quantised_models_part_at_the_weight_that_differs():
    model, other = (static_int8(x, [FEEDS]) for x in (block(), block(wo=WEIGHTS["wo"] * 1.2)))
    assert not any(row.error for row in refonnx.diff_models(model, model, FEEDS).layers)
    report = refonnx.diff_models(model, other, FEEDS)
    assert (report.verdict, report.culprit.name) == ("mismatch", "wo_DequantizeLinear")
    assert report.to_dict()["kind"] is None


def test_the_ranking_is_the_same_if_the_quantised_model_comes_first():
    models = block(), static_int8(block(), [FEEDS])
    forth, back = (refonnx.diff_models(*x, FEEDS) for x in (models, models[::-1]))
    assert any(row.effect for row in forth.layers)
    assert back.layers == forth.layers
