"""The variants of a finding that diagnosis tries are valid models."""

import numpy as np
import onnx
import pytest

import refonnx
from refonnx.backends import open_backend
from refonnx.campaigns.fuzz.diagnosis import diagnose
from refonnx.differential.examiner import Examiner
from tests.support import parse


def test_diagnosis_keeps_a_body_and_its_operands_of_one_type():
    model = parse("""g (int64 n, bool go, int64[1] x) => (int64[1] y) {
        y = Loop (n, go, x) <body = b (int64 i, bool c, int64[1] v) => (bool d, int64[1] w) {
            d = Identity(c)  w = Neg(v) }> }""")

    def negated(model, feeds):
        return [-y for y in refonnx.run(model, feeds)]

    feeds = {"n": np.array(1), "go": np.array(True), "x": np.int64([3])}
    found = diagnose(Examiner(open_backend(negated)), model, feeds, ["Loop"])
    onnx.checker.check_model(found.report.model, full_check=True)


@pytest.mark.parametrize(("always_raises", "operator"), [(False, "Identity"), (True, "Neg")])
def test_an_error_is_put_down_to_a_misread_constant_only_if_feeding_it_helps(
    always_raises, operator
):
    def misreads(model, feeds):
        is_misread = bool(model.graph.initializer)
        if model.graph.node[0].op_type == "Neg" and (is_misread or always_raises):
            raise ValueError("rank 0")
        return [
            np.zeros((), y.dtype) if is_misread and not y.size else y
            for y in refonnx.run(model, feeds)
        ]

    model = parse("g () => (float[0] y) <float[0] c = {}> { y = Neg(c) }")
    found = diagnose(Examiner(open_backend(misreads)), model, {}, None)
    assert found.cause.operators == (operator,)


def test_narrowed_integers_are_one_cause_also_where_the_operator_takes_no_float():
    def narrows(model, feeds):
        outputs = refonnx.run(model, feeds)
        return [y.astype(np.int32).astype(y.dtype) if y.dtype == np.int64 else y for y in outputs]

    model = parse("g (int64[1] x) => (int64[1] y) { y = BitwiseOr(x, x) }")
    found = diagnose(Examiner(open_backend(narrows)), model, {"x": np.int64([2**60])}, None)
    assert found.cause.key == "Identity mismatch; value; needs large values, type integer"
