import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import mpmath
import numpy as np
import pytest
from onnx import defs

import refonnx
from refonnx.ops.core.registry import BUILT_IN
from refonnx.runtime import validate
from refonnx.runtime.plugins import load_implementations
from tests.support import assert_same, node_model, run_node

EXAMPLES = Path(__file__).parents[2] / "examples"


def implementation(model, feeds, **options):
    return next(iter(refonnx.Session(model, **options).trace(feeds))).implementation


@pytest.fixture
def registry():
    return refonnx.Registry()


def test_an_operator_for_one_session_is_chosen_by_opset(registry):
    @refonnx.op("Scale", domain="com.acme", since=1, registry=registry)
    def scale(x, *, by=2.0):
        return x * by

    @refonnx.op("Scale", domain="com.acme", since=3, registry=registry)
    def scale_3(x, *, by, sign: Literal["plus", "minus"] = "minus"):
        return x * by * (1 if sign == "plus" else -1)

    def run(opset, **attributes):
        where = {"domain": "com.acme", "opset": opset, "options": {"registry": registry}}
        return run_node("Scale", np.float32([3]), **where, **attributes)

    assert_same(run(2), np.float32([6]))
    assert_same(run(3, by=3.0), np.float32([-9]))
    with pytest.raises(refonnx.ModelError, match="required attribute 'by' is missing"):
        run(3)
    with pytest.raises(refonnx.ModelError, match="'sign' cannot be 'zzz'"):
        run(3, by=1.0, sign="zzz")
    with pytest.raises(refonnx.UnsupportedError, match="attribute 'shift' is not implemented"):
        run(1, shift=1.0)
    with pytest.raises(refonnx.UnsupportedError, match=r"unknown operator com\.acme\.Scale"):
        run_node("Scale", np.float32([3]), domain="com.acme", opset=1)


def test_the_runtime_widens_and_rounds_for_a_plug_in(registry):
    @refonnx.op("AddAndTakeBack", domain="com.acme", numerics="accumulating", registry=registry)
    def add_and_take_back(x, y):
        return (x + y) - x, x > y

    where = {"domain": "com.acme", "opset": 1, "outputs": 2, "options": {"registry": registry}}
    outputs = run_node("AddAndTakeBack", np.float16(4096), np.float16(1), **where)
    assert_same(outputs, [np.float16(1), np.True_])


def test_a_kernel_runs_unless_it_declines(registry):
    @refonnx.kernel("LeakyRelu", dtypes=["float32"], label="mine", registry=registry)
    def leaky_relu(x):
        return NotImplemented if x.size < 3 else np.maximum(x, np.float32(0.01) * x)

    def ran(x, kernels=True, **attributes):
        model, feeds = node_model("LeakyRelu", x, **attributes)
        return implementation(model, feeds, registry=registry, kernels=kernels)

    assert ran(np.ones(3, np.float32)) == "mine"
    assert ran(np.ones(3, np.float32), alpha=0.01) == "mine"
    assert ran(np.ones(2, np.float32)) == "numpy"
    assert ran(np.ones(3, np.float64)) == "numpy"
    assert ran(np.ones(3, np.float32), alpha=0.5) == "numpy"
    assert ran(np.ones(3, np.float32), kernels=False) == "numpy"


def test_a_replaced_operator_is_not_shadowed_by_our_kernels(registry):
    refonnx.op("Relu", registry=registry)(lambda x: -x)
    x = np.ones(100_000, np.float32)
    assert_same(run_node("Relu", x, options={"registry": registry}), -x)


@contextmanager
def registered(schema):
    defs.register_schema(schema)
    try:
        yield
    finally:
        defs.deregister_schema(schema.name, schema.since_version, schema.domain)


def unary_schema(name, domain, version):
    formal = defs.OpSchema.FormalParameter
    constraints = [("T", ["tensor(float)"], "")]
    ports = {"inputs": [formal("X", "T")], "outputs": [formal("Y", "T")]}
    return defs.OpSchema(name, domain, version, type_constraints=constraints, **ports)


def test_a_schema_version_never_seen_is_refused(monkeypatch):
    monkeypatch.setitem(validate.NEWEST_OPSETS, "", 99)
    with registered(unary_schema("Neg", "", 99)):
        assert_same(run_node("Abs", np.float32(-1), opset=99), np.float32(1))
        with pytest.raises(refonnx.UnsupportedError, match="version 99 of operator Neg"):
            run_node("Neg", np.float32(1), opset=99)


@pytest.mark.parametrize("name", ["Gelu", "Softsign"])  # The body depends on the node; or not.
def test_a_schema_function_stands_in_and_is_rounded_once(name, monkeypatch):
    load_implementations()
    monkeypatch.delitem(BUILT_IN._entries, ("", name))
    x = np.float16([-3.5, -2.25, 0.1, 2049])
    exact = {"Gelu": lambda v: v * mpmath.ncdf(v), "Softsign": lambda v: v / (1 + abs(v))}[name]
    expected = np.float16([float(exact(mpmath.mpf(float(v)))) for v in x])
    assert_same(run_node(name, x, opset=22), expected)


def test_the_example_plug_in_is_found_through_its_entry_point(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(EXAMPLES / "plugin", source)
    install = ["install", "-q", "--no-deps", "--no-index", "--no-build-isolation", "--target"]
    subprocess.run([sys.executable, "-m", "pip", *install, site, source], check=True)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), str(EXAMPLES.parent)])}
    demo = [sys.executable, EXAMPLES / "use_plugin.py"]
    printed = subprocess.run(demo, env=environment, capture_output=True, text=True, check=True)
    assert printed.stdout.splitlines() == [
        "Scale ran on numpy: [-3.  0.  9.]",
        "Softsign ran on acme C: [-0.75  0.    0.9 ]",
    ]
