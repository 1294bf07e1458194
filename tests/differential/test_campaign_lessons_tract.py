"""What fuzzing tract blamed on it wrongly, each beside a real fault that must still show."""

import numpy as np
import onnx
import pytest

import refonnx
from refonnx.backends import open_backend
from tests.support import node_model, parse

ONE = np.float32([1])


def verdict(case, output):
    return refonnx.compare(*case, [output]).verdict


def test_an_integer_window_may_truncate_a_sum_just_under_one():
    case = node_model("BlackmanWindow", np.array(2), output_datatype=7)
    assert verdict(case, np.int64([0, 0])) == "match"
    assert verdict(case, np.int64([0, 3])) == "mismatch"


def test_integers_may_be_interpolated_with_float32_weights():
    x = np.int64([0, 3 * 2**40])
    keywords = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    case = node_model("Resize", x, None, None, np.int64([4]), **keywords)
    weights = np.float32([0, 1, 2, 3]) / np.float32(3)
    assert verdict(case, (weights.astype(np.float64) * x[1]).astype(np.int64)) != "mismatch"
    assert verdict(case, np.int64([0, 1.001 * 2**40, 2**41, x[1]])) == "mismatch"


def test_small_integers_are_interpolated_to_one_step():
    keywords = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    case = node_model("Resize", np.uint8([0, 30]), None, None, np.int64([4]), **keywords)
    assert verdict(case, np.uint8([0, 9, 20, 30])) == "match"
    assert verdict(case, np.uint8([0, 8, 20, 30])) == "mismatch"


def test_the_nearest_integer_is_moved_exactly():
    case = node_model("Resize", np.int64([2**40 + 1]), None, None, np.int64([2]))
    assert verdict(case, np.int64([2**40] * 2)) == "mismatch"


@pytest.mark.parametrize("alpha, expected", [(0.0, "match"), (1.0, "mismatch")])
def test_a_term_may_be_skipped_only_if_its_alpha_is_zero(alpha, expected):
    x = np.float32([[np.nan], [0]])
    gemm = node_model("Gemm", x, np.float32([[1]]), alpha=alpha)
    assert verdict(gemm, np.zeros_like(x)) == expected
    assert verdict(node_model("HardSigmoid", x, alpha=alpha), np.full_like(x, 0.5)) == expected


@pytest.mark.parametrize("exponent, expected", [(2**53 + 1, "match"), (2**23 + 1, "mismatch")])
def test_an_exponent_keeps_its_parity_while_a_float_can_hold_it(exponent, expected):
    case = node_model("Pow", np.float32([-1, 1]), np.array(exponent))
    assert verdict(case, np.float32([1, 1])) == expected


@pytest.mark.parametrize("x, expected", [(0.0005116, "match"), (0.5, "mismatch")])
def test_a_norm_loses_digits_only_where_its_squares_underflow(x, expected):
    case = node_model("LpNormalization", np.float16([[x], [1]]))
    assert verdict(case, np.float16([[1.048], [1]])) == expected


@pytest.mark.parametrize("equation, expected", [("a,a->a", "inconclusive"), ("...,...", "error")])
def test_only_an_ellipsis_has_to_broadcast(equation, expected):
    def strict(model, feeds):
        raise ValueError("2 is not 1")

    case = node_model("Einsum", np.float32([1, 2]), ONE, equation=equation)
    assert refonnx.diff(*case, backend=strict).verdict == expected


@pytest.mark.parametrize(
    "graph, opset, x",
    [
        ("(uint64[1] x) => (uint64[1] y) { y = ReduceMin(x) }", 21, np.uint64([1])),
        ("(double[1] x) => (bool[1] y) { y = IsNaN(x) }", 21, np.float64([1])),
        (
            "(float16[1] x) => (uint8[1] y) <float16 s = {15360}> { y = QuantizeLinear(x, s) }",
            21,
            np.float16([1]),
        ),
        (
            "(float[1] x) => (float[1] y) { y = LayerNormalization <stash_type = 16> (x, x) }",
            21,
            ONE,
        ),
        (
            """(float[1,1] x) => (float[1] y) <int64[1] n = {1}, float[1] s = {0}> {
                y = Scan <num_scan_inputs = 1, body = b (float p, float q) => (float r) {
                    r = Add(p, q) }> (n, s, x) }""",
            8,
            ONE[None],
        ),
        ("(float[1] x) => (float[1] y) { y = Reshape <shape = [1]> (x) }", 1, ONE),
        ('(float[1] x) => (float[1] y) { y = Cast <to = "FLOAT"> (x) }', 1, ONE),
    ],
)
def test_a_type_or_an_old_form_that_tract_lacks_is_unsupported(graph, opset, x):
    assert open_backend("tract").run(parse(f"g {graph}", opset), {"x": x}).status == "unsupported"


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="Gemm takes batches from opset 29")
def test_a_batched_gemm_is_unsupported_by_tract():
    model = parse("g (float[1,1,1] x, float[1,1] w) => (float[1,1,1] y) { y = Gemm(x, w) }", 29)
    feeds = {"x": ONE.reshape(1, 1, 1), "w": ONE.reshape(1, 1)}
    assert open_backend("tract").run(model, feeds).status == "unsupported"


def test_a_sparse_constant_is_unsupported_by_tract():
    parts = map(onnx.numpy_helper.from_array, (ONE, np.int64([0])))
    case = node_model("Constant", sparse_value=onnx.helper.make_sparse_tensor(*parts, [2]))
    assert open_backend("tract").run(*case).status == "unsupported"


def test_a_clash_with_tracts_own_type_for_sizes_stays_an_error():
    model = parse(
        """g (float[1] x, int64 c) => (int64[1] y) <int64[2] p = {0, 0}> {
            s = Shape(x) y = Pad(s, p, c) }"""
    )
    assert open_backend("tract").run(model, {"x": ONE, "c": np.array(0)}).status == "error"
