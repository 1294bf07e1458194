"""A whole test suite for a compiler. Copy it, and point BACKEND at your own runtime."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refonnx import strategies
from refonnx.testing import assert_matches

BACKEND = "onnxruntime"  # or "my_package.adapter:run", a function (model, feeds) -> outputs
OPERATORS = ["Add", "Clip", "Gelu", "MatMul", "Softmax", "Transpose", "Trilu"]
ALLOWED = ("inconclusive", "unsupported")


@pytest.mark.parametrize("ops", [*([name] for name in OPERATORS), OPERATORS], ids="-".join)
@settings(deadline=None, max_examples=25)
@given(data=st.data())
def test_generated_graphs(ops, data):
    case = data.draw(strategies.cases(ops, dtypes=["float32"], opset=21, max_nodes=len(ops)))
    assert_matches(case.model, case.feeds, BACKEND, allow=ALLOWED, save="reproducers")
