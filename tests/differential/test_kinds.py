"""Which of the three kinds a failure is."""

import numpy as np
import pytest

import refonnx
from tests.support import parse

X = np.float32([0.5, 1, 2, 3])


@pytest.mark.parametrize(
    ("node", "x", "actual", "kind"),
    [
        ("Exp(x)", X, np.exp(X), None),
        ("Exp(x)", X, np.float32(np.float16(np.exp(X))), "accuracy"),
        ("Exp(x)", X, 2**X, "breach"),
        ("Exp(x)", X, np.exp(X) * np.float32([1, 1, np.nan, 1]), "breach"),
        ("Exp(x)", X, np.exp(X)[:3], "breach"),
        ("Identity(x)", X / 3, np.float32(np.float16(X / 3)), "breach"),
        ("Relu(x)", np.float32([np.nan]), np.float32([0]), "convention"),
        ("ReduceSum(x)", np.int64([2**60, 1]), np.int64([2**60]), "accuracy"),
        ("ReduceSum(x)", np.int64([1000, 1]), np.int64([1000]), "breach"),
        ("Identity(x)", np.int64([2**60 + 1]), np.int64([2**60]), "breach"),
    ],
)
def test_a_report_says_the_kind(node, x, actual, kind):
    declared = "float" if x.dtype == np.float32 else "int64"
    model = parse(f"g ({declared}[N] x) => ({declared}[M] y) {{ y = {node} }}")
    report = refonnx.compare(model, {"x": x}, [actual])
    assert report.to_dict()["kind"] == kind
    assert (f"kind         {kind}: " in str(report)) == (kind is not None)
