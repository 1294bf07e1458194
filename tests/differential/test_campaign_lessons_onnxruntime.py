"""Sound results of onnxruntime and onnx.reference pass, and their wrong neighbours do not."""

import numpy as np
import onnx
import pytest

import refonnx
from refonnx.backends import open_backend
from refonnx.campaigns.fuzz.diagnosis import diagnose
from refonnx.differential.examine import Examiner
from tests.support import node_model, parse

ML = {"domain": "ai.onnx.ml", "opset": 1}


def is_wrong(case, *outputs):
    return refonnx.compare(*case, outputs).verdict == "mismatch"


def test_attention_may_take_its_scale_in_float32():
    q, k = np.float64([[[[1, 0, 0]]]]), np.float64([[[[1, 0, 0], [0, 0, 0]]]])
    case = node_model("Attention", q, k, np.float64([[[[1], [0]]]]), opset=23)

    def attended(scale):
        return np.full((1, 1, 1, 1), 1 / (1 + np.exp(-float(scale))))

    assert not is_wrong(case, attended(np.float32(3**-0.5)))
    assert is_wrong(case, attended(0.578))


def test_a_folded_batch_normalization_may_overflow():
    def case(scale):
        zero = np.float32([0])
        return node_model("BatchNormalization", zero[None], np.float32([scale]), zero, zero, zero)

    assert not is_wrong(case(3e38), np.float32([[np.nan]]))
    assert is_wrong(case(3e30), np.float32([[np.nan]]))


def test_integer_interpolation_may_fall_one_step_short():
    case = node_model("Resize", np.int32([0, -4]), None, None, np.int64([4]), mode="linear")
    assert not is_wrong(case, np.int32([0, -1, -2, -4]))
    assert is_wrong(case, np.int32([0, -1, -1, -4]))


def test_large_integers_may_be_interpolated_in_float32_but_not_wrap():
    def case(x):
        return node_model("Resize", np.int32([x]), None, None, np.int64([2]), mode="linear")

    assert not is_wrong(case(2**30 + 5), np.int32([2**30] * 2))
    assert is_wrong(case(2**31 - 1), np.int32([-(2**31)] * 2))


@pytest.mark.parametrize("dtype", [np.int32, object])
def test_the_nearest_sample_of_any_type_is_checked(dtype):
    x = np.array([[[[10, 20]]]]).astype(str).astype(dtype)
    case = node_model("GridSample", x, np.float32([[[[-0.5, 0]]]]), mode="nearest")
    assert not is_wrong(case, x[..., :1])
    assert is_wrong(case, x[..., 1:])


@pytest.mark.parametrize(("scale", "wrong"), [(0, False), (1, True)])
def test_requantising_to_a_scale_of_zero_is_open(scale, wrong):
    operand = np.int8([[0]]), np.float32(1), np.int8(0)
    case = node_model("QLinearMatMul", *operand, *operand, np.float32(scale), np.int8(0))
    assert is_wrong(case, np.int8([[-128]])) == wrong


def test_an_integer_sum_has_no_such_step():
    assert is_wrong(node_model("ReduceSum", np.int32([1, 2])), np.int32([2]))


@pytest.mark.parametrize(
    ("transform", "coefficients", "wrong"),
    [("SOFTMAX", [1.0], False), ("LOGISTIC", [1.0], True), ("SOFTMAX", [1.0, 2.0], True)],
)
def test_the_softmax_of_one_score_is_open(transform, coefficients, wrong):
    attributes = {"coefficients": coefficients, "post_transform": transform}
    case = node_model(
        "LinearClassifier",
        np.float32([[2]]),
        outputs=2,
        classlabels_ints=[3, 4],
        **attributes,
        **ML,
    )
    assert is_wrong(case, np.int64([4]), np.float32([[-1, 2]])) == wrong
    assert is_wrong(case, np.int64([3]), refonnx.run(*case)[1])


def test_probit_is_open_beyond_probabilities():
    x = np.float32([[0.5], [2]])
    case = node_model("LinearRegressor", x, coefficients=[1.0], post_transform="PROBIT", **ML)
    assert not is_wrong(case, np.float32([[0], [18]]))
    assert is_wrong(case, np.float32([[1], [18]]))


def test_a_norm_of_integers_is_open_where_its_squares_overflow():
    case = node_model("Normalizer", np.int32([[2**16, 0], [3, 4]]), norm="L2", **ML)
    assert not is_wrong(case, np.float32([[np.nan, 0], [0.6, 0.8]]))
    assert is_wrong(case, np.float32([[1, 0], [np.nan, 0.8]]))


def test_a_map_that_the_binding_cannot_carry_is_no_fault():
    pytest.importorskip("onnxruntime")
    model = parse(
        "g (map(string, int64) x) => (int64[1, 1] y)"
        '{ y = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a"]> (x) }',
        imports='"ai.onnx.ml" : 1',
    )
    assert refonnx.diff(model, {"x": {"a": 1}}, "onnxruntime").verdict == "unsupported"


def test_a_map_as_a_vector_names_its_convention():
    model = parse(
        "g (map(string, float) x) => (float[1, 1] y)"
        '{ y = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a"]> (x) }',
        imports='"ai.onnx.ml" : 1',
    )
    report = refonnx.compare(model, {"x": {"a": 2.0}}, [np.float32([2])])
    assert report.conventions == ("map-row",)


def test_lrn_may_divide_its_attributes_in_float32():
    case = node_model("LRN", np.ones((1, 1, 1, 1)), size=3, alpha=1.0, beta=1.0)
    assert not is_wrong(case, np.full((1, 1, 1, 1), 1 / (1 + float(np.float32(1 / 3)))))
    assert is_wrong(case, np.full((1, 1, 1, 1), 0.7501))


@pytest.mark.parametrize(
    ("attributes", "wrong"), [({"auto_pad": "SAME_UPPER"}, False), ({"output_shape": [2]}, True)]
)
def test_same_padding_may_extend_a_transposed_convolution_at_either_end(attributes, wrong):
    one = np.float32([[[1]]])
    case = node_model("ConvTranspose", one, one, strides=[2], **attributes)
    assert is_wrong(case, np.float32([[[0, 1]]])) == wrong


def test_the_reference_may_state_a_limit():
    one = np.float32([[[1]]])
    for case in (
        node_model("RNN", one, one, one, hidden_size=1, activations=["Softsign"]),
        node_model("Pow", np.int64([2]), np.int64([-1])),
    ):
        assert refonnx.diff(*case, "onnx.reference").verdict in ("unsupported", "match")


def test_diagnosis_keeps_a_body_and_its_operands_of_one_type():
    model = parse("""g (int64 n, bool go, int64[1] x) => (int64[1] y) {
        y = Loop (n, go, x) <body = b (int64 i, bool c, int64[1] v) => (bool d, int64[1] w) {
            d = Identity(c)  w = Neg(v) }> }""")

    def negated(model, feeds):
        return [-y for y in refonnx.run(model, feeds)]

    feeds = {"n": np.array(1), "go": np.array(True), "x": np.int64([3])}
    found = diagnose(Examiner(open_backend(negated)), model, feeds, ["Loop"])
    onnx.checker.check_model(found.report.model, full_check=True)


def test_shrinking_keeps_the_rank_that_a_body_declares():
    model = parse("""g (int64 n, bool go, float[1, 1] x) => (float[1, 1] y) {
        y = Loop (n, go, x) <body = b (int64 i, bool c, float[1, 1] v) => (bool d, float[1, 1] w) {
            d = Identity(c)  w = Identity(v) }> }""")

    def wrong_in_loops(model, feeds):
        loops = any(node.op_type == "Loop" for node in model.graph.node)
        return [y + loops for y in refonnx.run(model, feeds)]

    feeds = {"n": np.array(1), "go": np.array(True), "x": np.float32([[3]])}
    assert refonnx.diff(model, feeds, wrong_in_loops).shrink().feeds["x"].ndim == 2


@pytest.mark.parametrize(("large", "wrong"), [(3e38, False), (3e30, True)])
def test_a_partial_product_of_einsum_may_overflow(large, wrong):
    case = node_model("Einsum", *np.float32([[0.5], [large], [1.5]]), equation="a,a,a->a")
    assert is_wrong(case, np.float32([np.inf])) == wrong


def test_same_padding_of_minus_one_names_its_convention():
    x = np.float32([[[1, 2]]])
    case = node_model("MaxPool", x, kernel_shape=[1], strides=[2], auto_pad="SAME_UPPER")
    assert refonnx.compare(*case, [x[..., 1:]]).conventions == ("spare-element",)


def test_the_reference_is_given_a_map_of_plain_strings():
    model = parse(
        "g (map(int64, string) x) => (string[1, 2] y)"
        "{ y = ai.onnx.ml.DictVectorizer <int64_vocabulary = [1, 2]> (x) }",
        imports='"ai.onnx.ml" : 1',
    )
    assert refonnx.diff(model, {"x": {1: "a", 2: "b"}}, "onnx.reference").actual[0].size == 2


@pytest.mark.parametrize(("operator", "wrong"), [("QLinearConv", False), ("QLinearMatMul", True)])
def test_an_exact_tie_is_open_where_no_rounding_is_specified(operator, wrong):
    x, one, zero = np.int8([[[1]]]), np.float32(1), np.int8(0)
    case = node_model(operator, x, one, zero, x, one / 2, zero, one, np.int8(1))
    assert is_wrong(case, np.int8([[[2]]])) == wrong
    assert is_wrong(case, np.int8([[[3]]]))


def test_rounding_may_part_two_equal_elements():
    model = parse("g (int64 n) => (float[N] y) { w = HammingWindow(n)  y = Unique(w) }")
    unequal = np.float32([2 / 23, 35.5 / 46, 35.5 / 46 + 1e-7])
    assert not is_wrong((model, {"n": np.array(3)}), unequal)


@pytest.mark.parametrize(("at", "verdict"), [(np.inf, "inconclusive"), (0, "error")])
def test_a_coordinate_that_is_not_finite_may_be_refused(at, verdict):
    def refuses(model, feeds):
        raise ValueError("no such pixel")

    case = node_model("GridSample", np.float32([[[[np.inf]]]]), np.float32([[[[at, 0]]]]))
    assert refonnx.diff(*case, refuses).verdict == verdict


@pytest.mark.parametrize(("length", "verdict"), [(9, "inconclusive"), (8, "error")])
def test_an_average_over_negative_padding_may_be_refused(length, verdict):
    def refuses(model, feeds):
        raise ValueError("padding values must be non-negative")

    x = np.ones((1, 1, length), np.float32)
    case = node_model("AveragePool", x, auto_pad="SAME_UPPER", strides=[3], kernel_shape=[2])
    assert refonnx.diff(*case, refuses).verdict == verdict
