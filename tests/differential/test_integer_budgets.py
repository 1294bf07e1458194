"""Integers that are computed through floats may be a little off. Other integers may not."""

import numpy as np
import pytest

from tests.differential.verdicts import is_wrong, verdict_on
from tests.support import node_model


def test_integer_interpolation_may_fall_one_step_short():
    case = node_model("Resize", np.int32([0, -4]), None, None, np.int64([4]), mode="linear")
    assert not is_wrong(case, np.int32([0, -1, -2, -4]))
    assert is_wrong(case, np.int32([0, -1, -1, -4]))


def test_small_integers_are_interpolated_to_one_step():
    keywords = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    case = node_model("Resize", np.uint8([0, 30]), None, None, np.int64([4]), **keywords)
    assert verdict_on(case, np.uint8([0, 9, 20, 30])) == "match"
    assert verdict_on(case, np.uint8([0, 8, 20, 30])) == "mismatch"


def test_large_integers_may_be_interpolated_in_float32_but_not_wrap():
    def case(x):
        return node_model("Resize", np.int32([x]), None, None, np.int64([2]), mode="linear")

    assert not is_wrong(case(2**30 + 5), np.int32([2**30] * 2))
    assert is_wrong(case(2**31 - 1), np.int32([-(2**31)] * 2))


def test_integers_may_be_interpolated_with_float32_weights():
    x = np.int64([0, 3 * 2**40])
    keywords = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    case = node_model("Resize", x, None, None, np.int64([4]), **keywords)
    weights = np.float32([0, 1, 2, 3]) / np.float32(3)
    assert verdict_on(case, (weights.astype(np.float64) * x[1]).astype(np.int64)) != "mismatch"
    assert verdict_on(case, np.int64([0, 1.001 * 2**40, 2**41, x[1]])) == "mismatch"


def test_an_integer_window_may_truncate_a_sum_just_under_one():
    case = node_model("BlackmanWindow", np.array(2), output_datatype=7)
    assert verdict_on(case, np.int64([0, 0])) == "match"
    assert verdict_on(case, np.int64([0, 3])) == "mismatch"


def test_an_integer_sum_has_no_such_step():
    assert is_wrong(node_model("ReduceSum", np.int32([1, 2])), np.int32([2]))


def test_the_nearest_integer_is_moved_exactly():
    case = node_model("Resize", np.int64([2**40 + 1]), None, None, np.int64([2]))
    assert verdict_on(case, np.int64([2**40] * 2)) == "mismatch"


@pytest.mark.parametrize("dtype", [np.int32, object])
def test_the_nearest_sample_of_any_type_is_checked(dtype):
    x = np.array([[[[10, 20]]]]).astype(str).astype(dtype)
    case = node_model("GridSample", x, np.float32([[[[-0.5, 0]]]]), mode="nearest")
    assert not is_wrong(case, x[..., :1])
    assert is_wrong(case, x[..., 1:])


@pytest.mark.parametrize(("steps", "wrong"), [(0.499997, False), (0.4999, True)])
def test_a_zero_point_may_be_added_before_a_near_tie_is_rounded(steps, wrong):
    scale = np.float32(0.03)
    case = node_model("QuantizeLinear", np.float32([steps]) * scale, scale, np.uint8(131))
    assert is_wrong(case, np.uint8([132])) == wrong


@pytest.mark.parametrize(("quotient", "wrong"), [(2.50002, False), (2.5002, True)])
def test_signed_codes_may_be_rounded_at_the_size_of_unsigned_ones(quotient, wrong):
    case = node_model("QuantizeLinear", np.float32([quotient * 0.1]), np.float32(0.1), np.int8(0))
    assert is_wrong(case, np.int8([2])) == wrong
