"""Where the specification is silent, a result or a refusal is excused. Just beside, it is not."""

import numpy as np
import onnx
import pytest

import refonnx
from tests.differential.verdicts import is_wrong, verdict_on
from tests.support import node_model, parse

ML = {"domain": "ai.onnx.ml", "opset": 1}
X = np.float32([1, 2, 3])
ONE = np.float32([1])


@pytest.mark.parametrize(
    "operator, opset, conventions",
    [
        ("MaxPool", 21, ("pool-last-window",)),
        ("LpPool", 22, ("pool-last-window",)),
        ("MaxPool", 22, ()),
    ],
)
def test_an_extra_window_names_a_convention_where_the_text_is_silent(operator, opset, conventions):
    model = parse(
        f"""g (float[1, 1, 2] x) => (float[1, 1, ?] y)
        {{ y = {operator} <kernel_shape=[2], strides=[2], pads=[0, 1], ceil_mode=1> (x) }}""",
        opset=opset,
    )
    x = np.ones((1, 1, 2), np.float32)
    report = refonnx.compare(model, {"x": x}, [x])
    assert (report.verdict, report.conventions) == ("mismatch", conventions)


def test_same_padding_of_minus_one_names_its_convention():
    x = np.float32([[[1, 2]]])
    case = node_model("MaxPool", x, kernel_shape=[1], strides=[2], auto_pad="SAME_UPPER")
    assert refonnx.compare(*case, [x[..., 1:]]).conventions == ("spare-element",)


@pytest.mark.parametrize(
    ("x", "kernel", "conventions"),
    [
        ([[[1, 1], [2, 3]]], 2, ("pool-first-index",)),
        ([[[1, 2], [1, 2]]], 2, ()),
        ([[[1, 1], [1, 1]]], 1, ()),
    ],
)
def test_a_wrong_index_names_a_convention_only_if_maxima_can_tie(x, kernel, conventions):
    model = parse(
        f"""g (float[1, 2, 2] x) => (int64[1, 2, ?] i)
        {{ y, i = MaxPool <kernel_shape=[{kernel}]> (x) }}"""
    )
    report = refonnx.compare(model, {"x": np.float32(x)}, [np.ones((1, 2, 3 - kernel), np.int64)])
    assert (report.verdict, report.conventions) == ("mismatch", conventions)


@pytest.mark.parametrize(
    ("x", "conventions"),
    [(np.float32([100]), ("large-exponential",)), (np.float32([80]), ()), (np.float64([100]), ())],
)
def test_an_infinite_softplus_names_a_convention_where_its_body_overflows(x, conventions):
    report = refonnx.compare(*node_model("Softplus", x), [np.full_like(x, np.inf)])
    assert (report.verdict, report.conventions) == ("mismatch", conventions)


@pytest.mark.parametrize(
    ("x", "opset", "conventions"), [(800, 18, ("large-exponential",)), (100, 18, ()), (800, 28, ())]
)
def test_so_does_an_infinite_log_of_a_sum(x, opset, conventions):
    if opset > onnx.defs.onnx_opset_version():
        pytest.skip("the installed onnx lacks this opset")
    report = refonnx.compare(*node_model("ReduceLogSumExp", x * ONE, opset=opset), [np.inf * ONE])
    assert (report.verdict, report.conventions) == ("mismatch", conventions)


def test_a_map_as_a_vector_names_its_convention():
    model = parse(
        "g (map(string, float) x) => (float[1, 1] y)"
        '{ y = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a"]> (x) }',
        imports='"ai.onnx.ml" : 1',
    )
    report = refonnx.compare(model, {"x": {"a": 2.0}}, [np.float32([2])])
    assert report.conventions == ("map-row",)


@pytest.mark.parametrize(
    ("attributes", "wrong"), [({"auto_pad": "SAME_UPPER"}, False), ({"output_shape": [2]}, True)]
)
def test_same_padding_may_extend_a_transposed_convolution_at_either_end(attributes, wrong):
    one = np.float32([[[1]]])
    case = node_model("ConvTranspose", one, one, strides=[2], **attributes)
    assert is_wrong(case, np.float32([[[0, 1]]])) == wrong


@pytest.mark.parametrize("x, verdict", [(np.inf, "inconclusive"), (1.0, "mismatch")])
def test_infinity_may_meet_the_gaps_of_a_dilated_transposed_kernel(x, verdict):
    model = parse(
        """g (float[1, 1, 1] x) => (float[1, 1, 3] y) <float[1, 1, 2] w = {1, 1}>
        { y = ConvTranspose <dilations = [2]> (x, w) }"""
    )
    filled = np.float32([[[x, np.nan, x]]])
    assert refonnx.compare(model, {"x": np.float32([[[x]]])}, [filled]).verdict == verdict


@pytest.mark.parametrize(("scale", "wrong"), [(0, False), (1, True)])
def test_requantising_to_a_scale_of_zero_is_open(scale, wrong):
    operand = np.int8([[0]]), np.float32(1), np.int8(0)
    case = node_model("QLinearMatMul", *operand, *operand, np.float32(scale), np.int8(0))
    assert is_wrong(case, np.int8([[-128]])) == wrong


@pytest.mark.parametrize(("operator", "wrong"), [("QLinearConv", False), ("QLinearMatMul", True)])
def test_an_exact_tie_is_open_where_no_rounding_is_specified(operator, wrong):
    x, one, zero = np.int8([[[1]]]), np.float32(1), np.int8(0)
    case = node_model(operator, x, one, zero, x, one / 2, zero, one, np.int8(1))
    assert is_wrong(case, np.int8([[[2]]])) == wrong
    assert is_wrong(case, np.int8([[[3]]]))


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


@pytest.mark.parametrize(
    "opset, low, verdict", [(12, 2, "inconclusive"), (12, 0, "error"), (13, 2, "error")]
)
def test_crossed_bounds_may_be_refused_until_the_text_settles_them(opset, low, verdict):
    def refuses(model, feeds):
        raise ValueError("min must not be above max")

    model = parse(
        f"g (float[3] x) => (float[3] y) <float a = {{{low}}}, float b = {{1}}>"
        "{ y = Clip(x, a, b) }",
        opset=opset,
    )
    assert refonnx.diff(model, {"x": X}, backend=refuses).verdict == verdict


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


@pytest.mark.parametrize(
    ("operator", "shapes", "verdict"),
    [
        ("MatMulInteger", [(1, 3), (3, 2), (), (1, 1)], "inconclusive"),
        ("MatMulInteger", [(3,), (3, 2), (1, 1)], "inconclusive"),
        ("MatMulInteger", [(1, 3), (3, 1), (1, 1), (1, 1)], "error"),
        ("MatMulInteger", [(2, 3), (3, 2), (1,), (1, 2)], "error"),
        ("QLinearMatMul", [(1, 3), (), (), (3, 2), (1,), (2,), (), ()], "inconclusive"),
        ("QLinearMatMul", [(1, 3), (), (), (3, 2), (2,), (2,), (), ()], "error"),
        ("Conv", [(1, 1, 0), (1, 1, 1)], "inconclusive"),
        ("Conv", [(1, 1, 3), (1, 1, 3)], "error"),
        ("InstanceNormalization", [(1, 2), (2,), (2,)], "inconclusive"),
        ("InstanceNormalization", [(1, 2, 1), (2,), (2,)], "error"),
    ],
)
def test_a_shape_that_the_text_does_not_name_may_be_refused(operator, shapes, verdict):
    def strict(model, feeds):
        raise ValueError("invalid shape")

    dtypes = {"MatMulInteger": "BBBB", "QLinearMatMul": "BfBBfBfB"}.get(operator, "fff")
    case = node_model(operator, *map(np.ones, shapes, dtypes))
    assert refonnx.diff(*case, strict).verdict == verdict


@pytest.mark.parametrize("equation, expected", [("a,a->a", "inconclusive"), ("...,...", "error")])
def test_only_an_ellipsis_has_to_broadcast(equation, expected):
    def strict(model, feeds):
        raise ValueError("2 is not 1")

    case = node_model("Einsum", np.float32([1, 2]), ONE, equation=equation)
    assert refonnx.diff(*case, backend=strict).verdict == expected


@pytest.mark.parametrize(
    "ranking, result, ranks",
    [
        ("ArgMin <axis = 1, keepdims = 0>", "int64[2]", np.int64([2, 0])),
        ("ArgMax <axis = 1, keepdims = 0, select_last_index = 1>", "int64[2]", np.int64([0, 2])),
    ],
)
def test_open_elements_may_rank_in_any_order(ranking, result, ranks):
    model = parse(
        f"""g (float[1, 3] x) => ({result} y) {{
            noise = RandomUniformLike(x)
            rows = Concat <axis = 0> (noise, x)
            y = {ranking} (rows) }}"""
    )
    assert not is_wrong((model, {"x": X[None]}), ranks)
    assert is_wrong((model, {"x": X[None]}), ranks[::-1])


def _ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    "operator, operands, attributes, axis",
    [
        ("Attention", [_ones(2, 1, 2, 2)] * 3, {"opset": 23}, 0),
        ("DFT", [_ones(2, 4, 1)], {"opset": 20}, 0),
        ("DFT", [_ones(2, 4, 1)], {"opset": 17}, 0),
        ("Det", [_ones(2, 2, 2)], {}, 0),
        ("GridSample", [_ones(2, 1, 2, 2), _ones(2, 2, 2, 2) / 4], {}, 0),
        ("LRN", [_ones(2, 3, 1, 1)], {"size": 1}, 0),
        ("LinearRegressor", [_ones(2, 2)], {"coefficients": [0.0, 1.0], **ML}, 0),
        ("RNN", [_ones(3, 2, 1), _ones(1, 1, 1), _ones(1, 1, 1)], {}, 2),
        ("RNN", [_ones(2, 3, 1), _ones(1, 1, 1), _ones(1, 1, 1)], {"layout": 1}, 0),
        ("RoiAlign", [_ones(1, 2, 2, 2), np.float32([[0, 0, 2, 2]]), np.int64([0])], {}, 1),
    ],
)
def test_infinity_spreads_only_within_its_own_sample(operator, operands, attributes, axis):
    x = operands[0].copy()
    x.flat[0] = np.inf
    case = node_model(operator, x, *operands[1:], **attributes)
    y = refonnx.run(*case)[0].copy()
    np.moveaxis(y, axis, 0)[0] = 7
    assert verdict_on(case, y) == "match"
    np.moveaxis(y, axis, 0)[1] = 7
    assert is_wrong(case, y)


def test_infinity_in_shared_weights_reaches_every_sample():
    case = node_model("RNN", _ones(1, 2, 1), _ones(1, 1, 1), _ones(1, 1, 1) * np.inf)
    assert verdict_on(case, _ones(1, 1, 2, 1) * 7) == "inconclusive"


@pytest.mark.parametrize("at", range(3))
def test_any_open_element_may_be_the_hard_maximum(at):
    model = parse("g (float[3] x) => (float[3] y) { r = RandomUniformLike(x) y = Hardmax(r) }")
    assert verdict_on((model, {"x": X}), np.eye(3, dtype=np.float32)[at]) == "inconclusive"


@pytest.mark.parametrize(("ratio", "region"), [(0, 0), (0, 1), (1, 0)])
def test_only_a_region_without_samples_is_open(ratio, region):
    operands = np.ones((1, 1, 2, 2), np.float32), np.float32([[1, 0, 1, 2], [0, 0, 2, 2]])
    case = node_model("RoiAlign", *operands, np.int64([0, 0]), sampling_ratio=ratio)
    (y,) = refonnx.run(*case)
    y[region] = 7
    assert is_wrong(case, y) == ((ratio, region) != (0, 0))


@pytest.mark.parametrize(
    ("operator", "operands", "attributes", "wrong"),
    [
        ("ReduceSum", [X[None], np.int64([1, -1])], {}, False),
        ("ReduceSum", [X[None], np.int64([0, -1])], {}, True),
        ("Pad", [ONE, np.int64([1, 0])], {"mode": "reflect"}, False),
        ("Pad", [X, np.int64([1, 0])], {"mode": "reflect"}, True),
        ("Pad", [ONE, np.int64([1, 0])], {"mode": "edge"}, True),
        ("Resize", [X, None, 2 * ONE], {"exclude_outside": 1}, False),
        ("Resize", [X, None, 2 * ONE], {"exclude_outside": 1, "mode": "cubic"}, True),
    ],
)
def test_what_the_text_says_nothing_of_is_open(operator, operands, attributes, wrong):
    case = node_model(operator, *operands, **attributes)
    assert is_wrong(case, refonnx.run(*case)[0] + 7) == wrong


@pytest.mark.parametrize(
    ("mode", "padding", "at", "wrong"),
    [
        ("cubic", "border", 1.1, False),
        ("cubic", "border", 0.9, True),
        ("cubic", "zeros", 1.1, True),
        ("nearest", "reflection", 2.0, False),
        ("nearest", "reflection", 1.7, True),
        ("nearest", "reflection", 0.0, True),
    ],
)
def test_two_ways_to_sample_outside_the_image_are_open(mode, padding, at, wrong):
    image, grid = np.float32([[[0, 1]]]), np.float32([[[at]]])
    case = node_model("GridSample", image, grid, mode=mode, padding_mode=padding)
    assert is_wrong(case, np.float32([[[7]]])) == wrong
