"""The variants of a finding that diagnosis tries are valid models."""

import numpy as np
import onnx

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
