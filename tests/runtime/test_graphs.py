"""Scopes, functions, omitted operands and external data."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import refonnx
from tests.support import assert_same, parse, run_node

LOCAL = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'


def test_a_value_read_only_by_a_subgraph_lives_until_then():
    model = parse("""g (float[2] x, int64 n) => (float[2] y) <bool go = {1}> {
        step = Neg(x)
        zero = Sub(x, x)
        y = Loop(n, go, zero) <body = b (int64 i, bool c, float[2] x) => (bool c, float[2] next) {
            next = Add(x, step) }>
    }""")
    assert_same(refonnx.run(model, {"x": [1, 2], "n": 3})[0], np.float32([-3, -6]))


def test_a_function_takes_omitted_inputs_and_default_attributes():
    model = parse(
        f"""g (float[3] x, float hi) => (float[3] a, float[3] b) {{
            a = local.Bound(x, "", hi)
            b = local.Bound<slope = 0.25>(x)
        }}
        {LOCAL} Bound<slope: float = 0.5>(x, lo, hi) => (y) {{
            t = LeakyRelu<alpha: float = @slope>(x)
            y = Clip(t, lo, hi)
        }}""",
        imports='"local" : 1',
    )
    a, b = refonnx.run(model, {"x": [-4, 1, 9], "hi": 2})
    assert_same(a, np.float32([-2, 1, 2]))
    assert_same(b, np.float32([-1, 1, 9]))


def test_an_error_in_a_function_names_both_nodes():
    model = parse(
        f"""g (float[3] x) => (float[3] y) {{ [outer] y = local.F(x) }}
        {LOCAL} F(x) => (y) {{ [inner] y = Softmax<axis = 2>(x) }}""",
        imports='"local" : 1',
    )
    with pytest.raises(refonnx.RefOnnxError, match=r"axis 2.*\n.*'inner'.*\n.*'outer'"):
        refonnx.run(model, {"x": [1, 2, 3]})


def test_an_omitted_output_does_not_become_an_omitted_input():
    model = parse("""g (float[3] x, int64[1] k) => (int64[1] i, float[3] y) {
        "", i = TopK(x, k)
        y = Clip(x, "", "")
    }""")
    outputs = refonnx.run(model, {"x": [1, 3, 2], "k": [1]})
    assert_same(outputs, [np.int64([1]), np.float32([1, 3, 2])])


def test_types_known_only_at_run_time_are_checked_then():
    model = parse("""g (seq(int32[1]) s) => (y) <int64 i = {0}> {
        x = SequenceAt(s, i)  y = Exp(x) }""")
    with pytest.raises(refonnx.ModelError, match="cannot be of type int32"):
        refonnx.run(model, {"s": [np.int32([1])]})


def test_the_opset_decides_the_allowed_types():
    assert_same(run_node("Relu", np.int32([-1]), opset=14), np.int32([0]))
    with pytest.raises(refonnx.ModelError, match="cannot be of type int32"):
        run_node("Relu", np.int32([-1]), opset=13)


def test_external_data_is_found_beside_the_model(tmp_path):
    model = parse("g (float[3] x) => (float[3] y) { y = Add(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.float32([1, 2, 3]), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert_same(refonnx.run(tmp_path / "m.onnx", {"x": [1, 1, 1]})[0], np.float32([2, 3, 4]))
    with pytest.raises(refonnx.ModelError, match="load the model by its path"):
        refonnx.Session((tmp_path / "m.onnx").read_bytes())
