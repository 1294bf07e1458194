"""A fused operator is judged as the standard operators that it is made of."""

import numpy as np
import pytest

import refonnx
from refonnx.differential.executed import ExecutedNode
from refonnx.differential.fused import run_parts
from refonnx.runtime.session import run_with_hook, session_scope
from refonnx.values.dtypes import FLOAT64
from tests.support import node_model, run_onnxruntime

MICROSOFT = {"domain": "com.microsoft", "opset": 1}
rng = np.random.default_rng(0)


def verdict(case, outputs, **settings):
    return refonnx.compare(*case, outputs, **settings).verdict


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_same_bytes_get_one_verdict_as_matmul_and_as_fused_matmul(dtype):
    a, b = (rng.standard_normal(shape).astype(dtype) for shape in ((8, 256), (256, 16)))
    cases = node_model("MatMul", a, b), node_model("FusedMatMul", a, b, **MICROSOFT)
    exact = a.astype(np.float64) @ b.astype(np.float64)
    verdicts = [
        [verdict(case, [(exact * gain).astype(dtype)]) for case in cases]
        for gain in (0, *(1 + 10.0**-power for power in range(9)))
    ]
    assert all(first == second for first, second in verdicts)
    assert (verdicts[0][0], verdicts[-1][0]) == ("mismatch", "match")


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_simplified_layer_normalization_gets_one_verdict_in_both_domains(dtype):
    x, gain = (rng.standard_normal(shape).astype(dtype) for shape in ((4, 64), 64))
    name = "SimplifiedLayerNormalization"
    cases = [node_model(name, x, gain, outputs=2, **domain) for domain in ({}, MICROSOFT)]
    wide = x.astype(np.float64)
    inverse = (np.mean(wide**2, -1, keepdims=True) + np.float32(1e-5)) ** -0.5
    verdicts = [
        [verdict(case, [y.astype(dtype), inverse.astype(np.float32)]) for case in cases]
        for y in (wide * inverse * gain * (1 + 10.0**-power) for power in range(9))
    ]
    assert all(first == second for first, second in verdicts)
    assert (verdicts[0][0], verdicts[-1][0]) == ("mismatch", "match")


def test_the_mask_index_of_embed_layer_normalization_is_exact():
    words, positions, gain, bias = (np.float32(rng.normal(size=s)) for s in ((5, 8), (4, 8), 8, 8))
    operands = np.int32([[1, 2, 3, 0]]), None, words, positions, None, gain, bias
    case = node_model(
        "EmbedLayerNormalization", *operands, np.int32([[1, 1, 1, 0]]), outputs=2, **MICROSOFT
    )
    y, index = run_onnxruntime(*case)
    assert (verdict(case, [y, index]), verdict(case, [y, index + 1])) == ("match", "mismatch")


@pytest.mark.parametrize("domain", [{}, MICROSOFT])
def test_quantizing_nan_is_open_in_both_domains(domain):
    case = node_model("QuantizeLinear", np.float32([np.nan, 1, 2]), np.float32(0.25), **domain)
    assert verdict(case, [np.uint8([77, 4, 8])]) == "match"
    assert verdict(case, [np.uint8([0, 4, 9])]) == "mismatch"


def test_a_fused_operator_has_the_conventions_of_its_parts():
    a, c = np.float32([[1, 2]]), np.float32([[np.nan, 1, 1]])
    case = node_model("FusedGemm", a, np.ones((2, 3), np.float32), c, beta=0.0, **MICROSOFT)
    actual = [np.float32([[np.nan, 3, 3]])]
    assert refonnx.compare(*case, actual).conventions == ("gemm-ignores-c",)
    assert verdict(case, actual, waive="gemm-ignores-c") == "match"


def test_only_a_near_tie_of_a_quantised_sum_may_be_one_off():
    a, b = (rng.integers(64, 192, 4096, np.uint8) for _ in "ab")
    zero, scales = np.uint8(128), np.float32([0.03, 0.021, 0.047])
    operands = a, scales[0], zero, b, scales[1], zero, scales[2], zero
    case = node_model("QLinearAdd", *operands, **MICROSOFT)
    (y,) = run_onnxruntime(*case)
    assert (verdict(case, [y]), verdict(case, [y + 1])) == ("match", "mismatch")


def test_a_part_runs_in_float64_although_its_schema_lacks_that_type():
    """DynamicQuantizeLinear takes only float32. These operands are their own codes."""
    a, b = np.float32([[0, 3, 255]]), np.uint8([[1], [2], [1]])
    model, feeds = node_model("DynamicQuantizeMatMul", a, b, np.float32(0.5), **MICROSOFT)
    events = []
    run_with_hook(refonnx.Session(model), feeds, None, events.append)
    session = refonnx.Session(model, precision="float64")
    with session_scope(session):
        (y,) = run_parts(ExecutedNode(events[0]), FLOAT64, lambda part: None)
    assert y.tolist() == [[130.5]]
