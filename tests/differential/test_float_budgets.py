"""Sound ways to compute in floats pass, and their wrong neighbours do not."""

import math

import numpy as np
import pytest

import refonnx
from tests.differential.verdicts import is_wrong, verdict_on
from tests.support import node_model, parse

X = np.float32([1, 2, 3])


def test_attention_may_take_its_scale_in_float32():
    q, k = np.float64([[[[1, 0, 0]]]]), np.float64([[[[1, 0, 0], [0, 0, 0]]]])
    case = node_model("Attention", q, k, np.float64([[[[1], [0]]]]), opset=23)

    def attended(scale):
        return np.full((1, 1, 1, 1), 1 / (1 + np.exp(-float(scale))))

    assert not is_wrong(case, attended(np.float32(3**-0.5)))
    assert is_wrong(case, attended(0.578))


def test_lrn_may_divide_its_attributes_in_float32():
    case = node_model("LRN", np.ones((1, 1, 1, 1)), size=3, alpha=1.0, beta=1.0)
    assert not is_wrong(case, np.full((1, 1, 1, 1), 1 / (1 + float(np.float32(1 / 3)))))
    assert is_wrong(case, np.full((1, 1, 1, 1), 0.7501))


@pytest.mark.parametrize(
    "attributes, slope, verdict",
    [
        ("", 0.01, "match"),
        ("", float(np.float32(0.01)), "match"),
        ("", 0.01000001, "mismatch"),
        ("<alpha = 0.01>", 0.01, "mismatch"),
    ],
)
def test_a_default_may_be_the_decimal_that_the_text_writes(attributes, slope, verdict):
    model = parse(f"g (double[3] x) => (double[3] y) {{ y = LeakyRelu {attributes} (x) }}")
    x = -X.astype(np.float64)
    assert refonnx.compare(model, {"x": x}, [x * slope]).verdict == verdict


def test_softplus_may_cancel_two_terms_of_the_size_of_x():
    model = parse("g (float[200] x) => (float[200] y) { y = Softplus(x) }")
    x = np.linspace(-20, 0, 200, dtype=np.float32)
    y = x + np.log(1 + np.exp(-x))
    assert refonnx.compare(model, {"x": x}, [y]).verdict == "match"
    assert refonnx.compare(model, {"x": x}, [y + np.float32(1e-5)]).verdict == "mismatch"


@pytest.mark.parametrize("exponent, expected", [(2**53 + 1, "match"), (2**23 + 1, "mismatch")])
def test_an_exponent_keeps_its_parity_while_a_float_can_hold_it(exponent, expected):
    case = node_model("Pow", np.float32([-1, 1]), np.array(exponent))
    assert verdict_on(case, np.float32([1, 1])) == expected


@pytest.mark.parametrize("alpha, expected", [(0.0, "match"), (1.0, "mismatch")])
def test_a_term_may_be_skipped_only_if_its_alpha_is_zero(alpha, expected):
    x = np.float32([[np.nan], [0]])
    gemm = node_model("Gemm", x, np.float32([[1]]), alpha=alpha)
    assert verdict_on(gemm, np.zeros_like(x)) == expected
    assert verdict_on(node_model("HardSigmoid", x, alpha=alpha), np.full_like(x, 0.5)) == expected


def test_a_folded_batch_normalization_may_overflow():
    def case(scale):
        zero = np.float32([0])
        return node_model("BatchNormalization", zero[None], np.float32([scale]), zero, zero, zero)

    assert not is_wrong(case(3e38), np.float32([[np.nan]]))
    assert is_wrong(case(3e30), np.float32([[np.nan]]))


@pytest.mark.parametrize(("large", "wrong"), [(3e38, False), (3e30, True)])
def test_a_partial_product_of_einsum_may_overflow(large, wrong):
    case = node_model("Einsum", *np.float32([[0.5], [large], [1.5]]), equation="a,a,a->a")
    assert is_wrong(case, np.float32([np.inf])) == wrong


@pytest.mark.parametrize("x, expected", [(0.0005116, "match"), (0.5, "mismatch")])
def test_a_norm_loses_digits_only_where_its_squares_underflow(x, expected):
    case = node_model("LpNormalization", np.float16([[x], [1]]))
    assert verdict_on(case, np.float16([[1.048], [1]])) == expected


def test_rounding_may_part_two_equal_elements():
    model = parse("g (int64 n) => (float[N] y) { w = HammingWindow(n)  y = Unique(w) }")
    unequal = np.float32([2 / 23, 35.5 / 46, 35.5 / 46 + 1e-7])
    assert not is_wrong((model, {"n": np.array(3)}), unequal)


def test_selu_may_take_its_defaults_as_they_are_printed():
    x = np.float32([-1, 2])

    def selu(alpha, gamma):
        return np.float32([gamma * alpha * np.expm1(-1), gamma * 2])

    assert not is_wrong(node_model("Selu", x), selu(1.67326, 1.0507))
    assert is_wrong(node_model("Selu", x), selu(1.6732, 1.0507))
    given = node_model("Selu", x, alpha=1.67326319, gamma=1.05070102)
    assert is_wrong(given, selu(1.67326, 1.0507))


@pytest.mark.parametrize(("large", "wrong"), [(3e38, False), (3e30, True)])
def test_a_product_may_overflow_before_an_alpha_of_zero_meets_it(large, wrong):
    case = node_model("Gemm", *np.float32([[[large]], [[9]], [[1]]]), alpha=0.0)
    assert is_wrong(case, np.float32([[np.nan]])) == wrong


@pytest.mark.parametrize(("x", "may_vanish"), [(-87, True), (-86, False)])
def test_an_exponential_may_be_flushed_in_the_lowest_binade_alone(x, may_vanish):
    assert is_wrong(node_model("Exp", np.float32([x, 0])), np.float32([0, 1])) != may_vanish
    assert is_wrong(node_model("Softmax", np.float32([x, 0])), np.float32([0, 1])) != may_vanish


@pytest.mark.parametrize(("error", "wrong"), [(1.6e-6, False), (2e-5, True)])
def test_a_small_result_of_a_large_run_keeps_its_absolute_budget(error, wrong):
    model = parse("g (float[256,256] x) => (float[256,256] y) { a = Erf(x) y = Neg(a) }")
    x = np.float32(np.random.default_rng(0).normal(size=(256, 256)) * 3)
    y = -np.vectorize(math.erf)(x.astype(float))
    y[abs(y) < 0.1] += error
    assert is_wrong((model, {"x": x}), np.float32(y)) == wrong


@pytest.mark.parametrize("value", [0.01, 1e30])
def test_constant_channels_in_float32_are_still_checked(value):
    model = parse(
        """g (float[32,4,512] x, float[4] s, float[4] b) => (float[32,4,512] y)
        { a = InstanceNormalization(x, s, b) y = Neg(a) }"""
    )
    x, ones = np.full((32, 4, 512), 0.7, np.float32), np.ones(4, np.float32)
    assert is_wrong((model, {"x": x, "s": ones, "b": 0 * ones}), np.full_like(x, value))


@pytest.mark.parametrize(("floor", "wrong"), [(4.5e-7, False), (1e-5, True)])
def test_a_sigmoid_in_a_graph_may_stop_short_of_zero_by_its_budget(floor, wrong):
    model = parse("g (float[64,64] x) => (float[64,64] y) { s = Sigmoid(x) y = Mul(s, x) }")
    x = np.float32(np.random.default_rng(0).uniform(-40, -30, (64, 64)))
    assert is_wrong((model, {"x": x}), np.float32(floor * x)) == wrong


@pytest.mark.parametrize("transposed", [0, 1])
def test_gemm_may_overflow_only_where_alpha_makes_an_operand_do_so(transposed):
    a, b = np.float32([[0.25]]), np.float32([[3e38, 1]])
    case = node_model("Gemm", a, b.T if transposed else b, alpha=1.5, transB=transposed)
    assert not is_wrong(case, np.float32([[np.inf, 0.375]]))
    assert is_wrong(case, np.float32([[np.inf, np.inf]]))


def test_the_squares_of_a_long_float16_norm_may_overflow():
    case = node_model("ReduceL2", np.full(8192, 4, np.float16))
    assert not is_wrong(case, np.float16([np.inf]))
    assert is_wrong(node_model("ReduceL2", np.full(8192, 2, np.float16)), np.float16([np.inf]))


def test_a_constant_channel_in_float16_may_have_lost_its_mean():
    model = parse(
        """g (float16[32,4,251] x, float16[4] s, float16[4] b) => (float16[32,4,251] y)
        { a = InstanceNormalization(x, s, b) y = Neg(a) }"""
    )
    x, ones = np.full((32, 4, 251), 0.7, np.float16), np.ones(4, np.float16)
    mean = np.nextafter(x[0, 0, 0], np.float16(1))  # one ULP off
    y = np.full(x.shape, (float(mean) - float(x[0, 0, 0])) / math.sqrt(1e-5), np.float16)
    assert not is_wrong((model, {"x": x, "s": ones, "b": 0 * ones}), y)
