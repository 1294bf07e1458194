"""Edge cases whose answers are known independently of any runtime: see cases/README.md."""

import tomllib
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx.parser
import pytest

import refonnx
from tests.support import assert_same, ulp

CASES = [
    case
    for path in sorted((Path(__file__).parent / "cases").glob("*.toml"))
    for case in tomllib.loads(path.read_text(encoding="utf-8"))["case"]
]


def decode(value):
    if isinstance(value, list):
        return [decode(item) for item in value]
    name = value["dtype"]
    dtype = object if name == "string" else getattr(ml_dtypes, name, name)
    return np.tile(np.array(value["data"], dtype), value.get("repeat", 1)).reshape(value["shape"])


def assert_within(actual, expected, ulps, atol):
    if not (ulps or atol) or "float" not in expected.dtype.name:
        assert_same(actual, expected)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    got, want = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    allowed = ulps * ulp(want[finite], expected.dtype) + atol
    assert np.all(np.abs(got[finite] - want[finite]) <= allowed), (got, want)


@pytest.mark.parametrize("kernels", [True, False], ids=["kernels", "numpy"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case, kernels):
    if case["kind"].startswith("refuses a model that onnxruntime runs"):
        with pytest.warns(refonnx.ModelWarning):
            check(case, kernels)
    else:
        check(case, kernels)


def check(case, kernels):
    model = onnx.parser.parse_model(case["model"])
    if model.opset_import[0].version > onnx.defs.onnx_opset_version():
        pytest.skip("the installed onnx is older than this case")
    feeds = {name: decode(value) for name, value in case.get("feeds", {}).items()}
    if case.get("error"):
        with pytest.raises(refonnx.RefOnnxError):
            refonnx.run(model, feeds, kernels=kernels)
        return
    outputs = refonnx.run(model, feeds, kernels=kernels)
    for name, value in case["expect"].items():
        assert_within(outputs[name], decode(value), case.get("ulps", 0), case.get("atol", 0))
