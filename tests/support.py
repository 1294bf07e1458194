"""What tests share: small models, the peer, and distances in ULPs."""

import ml_dtypes
import numpy as np
import onnx.parser
from onnx import TypeProto, helper

import refonnx


def parse(graph, opset=21, imports=""):
    """A model from the text of its graph, and of any functions after it."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}{imports and ", " + imports}]>'
    return onnx.parser.parse_model(f"{header}\n{graph}")


def type_of(value):
    if isinstance(value, list):
        item = helper.make_tensor_type_proto(type_of(value[0]).tensor_type.elem_type, None)
        return helper.make_sequence_type_proto(item)
    value = np.asarray(value)
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)


def node_model(op, *inputs, opset=21, domain="", outputs=1, **attributes):
    """A one-node model and its feeds. An input of None is omitted; output types are left open."""
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    feeds = {
        name: value if isinstance(value, list) else np.asarray(value)
        for name, value in zip(names, inputs, strict=True)
        if name
    }
    results = [f"y{index}" for index in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attributes)],
        op,
        [helper.make_value_info(name, type_of(value)) for name, value in feeds.items()],
        [helper.make_value_info(name, TypeProto()) for name in results],
    )
    for output in graph.output:
        output.ClearField("type")
    imports = [helper.make_opsetid(*entry) for entry in ({"": 21} | {domain: opset}).items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


def run_node(op, *inputs, options=None, **keywords):
    """One node's output on refonnx, or its outputs if it has several."""
    outputs = refonnx.run(*node_model(op, *inputs, **keywords), **options or {})
    return outputs[0] if len(outputs) == 1 else outputs


def run_onnxruntime(model, feeds):
    """The peer's outputs, with no graph optimisation."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def assert_same(actual, expected, rtol=0.0, atol=0.0):
    """Same type and shape, and equal values (the sign of zero too) unless given a tolerance."""
    if isinstance(expected, list | tuple):
        assert isinstance(actual, list | tuple)
        for got, want in zip(actual, expected, strict=True):
            assert_same(got, want, rtol, atol)
        return
    assert isinstance(actual, np.ndarray)
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if "float" not in expected.dtype.name:
        np.testing.assert_array_equal(actual, expected)
        return
    with np.errstate(all="ignore"):
        got, want = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)
    if not rtol and not atol:
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def assert_agrees_with_onnxruntime(op, *inputs, rtol=1e-5, atol=1e-6, **keywords):
    model, feeds = node_model(op, *inputs, **keywords)
    assert_same(refonnx.run(model, feeds), run_onnxruntime(model, feeds), rtol, atol)


def ulp(values, dtype):
    """The spacing of `dtype` at each of `values`, as float64."""
    info = ml_dtypes.finfo(dtype)
    magnitude = np.clip(np.abs(values), float(info.smallest_normal), float(info.max))
    return np.ldexp(1.0, np.frexp(magnitude)[1] - 1 - info.nmant)
