"""The whole official suite, through `refonnx.compat.Backend`, with kernels on and off."""

import unittest
import warnings

import numpy as np
import onnx.backend.test
import pytest
from onnx import defs

from refonnx.compat import Backend
from refonnx.ops.core.registry import BUILT_IN, find
from refonnx.runtime.plugins import load_implementations
from tests.official_exceptions import EXPECTED_FAILURES
from tests.support import assert_same


class NumpyBackend(Backend):
    @classmethod
    def prepare(cls, model, device="CPU", **options):
        return super().prepare(model, device, kernels=False, **options)


class StrictRunner(onnx.backend.test.BackendTest):
    """Also checks the length of sequences, and the type and shape of their items."""

    @classmethod
    def assert_similar_outputs(cls, ref_outputs, outputs, rtol, atol, model_dir=None):
        for expected, actual in zip(ref_outputs, outputs, strict=True):
            if expected is None:
                assert actual is None
            elif isinstance(expected, list):
                assert isinstance(actual, list)
                cls.assert_similar_outputs(expected, actual, rtol, atol)
            elif expected.dtype.kind == "U":
                assert_same(actual, expected.astype(object))
            elif "float" in expected.dtype.name:
                super().assert_similar_outputs([expected], [actual], rtol, atol)
            else:
                assert_same(actual, expected)


def cpu_tests(backend):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # from the code that makes the cases
        tests = vars(StrictRunner(backend, __name__).tests)
    return {name.removesuffix("_cpu"): test for name, test in tests.items() if name[-4:] == "_cpu"}


SUITES = {"kernels": cpu_tests(Backend), "numpy": cpu_tests(NumpyBackend)}


def marked(name):
    if name not in EXPECTED_FAILURES:
        return name
    expected = pytest.mark.xfail(reason=EXPECTED_FAILURES[name], raises=AssertionError)
    return pytest.param(name, marks=expected)


@pytest.mark.filterwarnings("ignore::refonnx.ModelWarning")
@pytest.mark.parametrize("path", SUITES)
@pytest.mark.parametrize("name", [marked(name) for name in sorted(SUITES["numpy"])])
def test_official_case(name, path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ONNX_HOME", str(tmp_path_factory.getbasetemp()))
    try:
        SUITES[path][name](None)
    except unittest.SkipTest as skipped:
        pytest.fail(f"the runner skipped it: {skipped}")


def test_every_expected_failure_is_a_case():
    assert EXPECTED_FAILURES.keys() <= SUITES["numpy"].keys()


def test_every_schema_has_an_implementation():
    load_implementations()
    missing = [
        f"{schema.domain}:{schema.name}-{schema.since_version}"
        for schema in defs.get_all_schemas_with_history()
        if not find([BUILT_IN], schema.domain, schema.name, *[schema.since_version] * 2)[0]
    ]
    assert not missing


def test_every_attribute_of_every_schema_is_taken():
    load_implementations()
    untaken = []
    for schema in defs.get_all_schemas_with_history():
        operator, _ = find([BUILT_IN], schema.domain, schema.name, *[schema.since_version] * 2)
        parameters = operator.parameters
        taken = parameters.attributes | {"consumed_inputs"}
        taken |= {"seed"} if "rng" in parameters.supplied else set()
        if not parameters.takes_any_attribute:
            names = schema.attributes.keys() - taken
            untaken += [f"{schema.name}-{schema.since_version}.{name}" for name in names]
    assert not untaken
