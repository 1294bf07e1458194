"""What a runtime or its binding says it cannot do is `unsupported`, and nothing else is."""

import importlib.util

import numpy as np
import onnx
import pytest

import refonnx
from refonnx.backends import AdapterError, open_backend
from refonnx.backends.loaded import load_target
from tests.support import node_model, parse

X = np.float32([1, 2, 3])
ONE = np.float32([1])


def verdict_of_runtime(backend, graph, opset=21, **feeds):
    if importlib.util.find_spec(backend) is None:
        pytest.skip(f"{backend} is not installed")
    return refonnx.diff(parse(graph, opset=opset), feeds, backend=backend).verdict


def test_a_map_that_the_binding_cannot_carry_is_no_fault():
    pytest.importorskip("onnxruntime")
    model = parse(
        "g (map(string, int64) x) => (int64[1, 1] y)"
        '{ y = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a"]> (x) }',
        imports='"ai.onnx.ml" : 1',
    )
    assert refonnx.diff(model, {"x": {"a": 1}}, "onnxruntime").verdict == "unsupported"


@pytest.mark.parametrize(
    "graph",
    [
        "(float[1] y) <int64[1] k = {1}> { y, i = TopK <sorted = 0> (x, k) }",
        "(float[1] y) <int64[2] a = {0, -1}> { y = ReduceMean(x, a) }",
        "(float[3] y) { p = Cast <to = 11> (x) y = Pow(x, p) }",
        """(float[1, 1, 1, 2] y) <int64[3] s = {1, 2, 3}, int64[4] n = {1, 1, 1, 1}>
        { t = Expand(x, s) y = AffineGrid <align_corners = 1> (t, n) }""",
        "(float[3, 4] y) <int64 d = {4}, float[2] v = {0, 1}> { y = OneHot(x, d, v) }",
        "(int64[1] y) { n = Cast <to = 7> (x) y = ReduceLogSumExp(n) }",
    ],
)
def test_a_limit_that_tvm_states_is_unsupported(graph):
    assert verdict_of_runtime("tvm", f"g (float[3] x) => {graph}", x=X) == "unsupported"


@pytest.mark.parametrize(
    "graph",
    [
        """(uint64[6] y) <int64[1] s = {6}> { n = Cast <to = 13> (x) y = Resize(n, "", "", s) }""",
        """(float[6] y) <int64[2] p = {0, 3}> { y = Pad <mode = "reflect"> (x, p) }""",
        """(float[1, 1] y) <int64[2] s = {3, 1}, int64[1, 1] i = {0}>
        { c = Reshape(x, s) y = GatherElements <axis = 1> (c, i) }""",
        """(float[1, 1, 3, 1, 1] y)
        <int64[3] s = {1, 1, 3}, int64[3] image = {3, 1, 1}, int64[3] block = {1, 1, 1}>
        { c = Reshape(x, s) y = Col2Im <strides = [1, 1, 1]> (c, image, block) }""",
        """(float[3, 1, 1, 1] y) <int64[3] s = {3, 1, 1}, float[1, 1, 1] w = {1}>
        { c = Reshape(x, s) y = RNN <hidden_size = 1, activations = ["Softsign"]> (c, w, w) }""",
    ],
)
def test_a_limit_that_openvino_states_is_unsupported(graph):
    assert verdict_of_runtime("openvino", f"g (float[3] x) => {graph}", x=X) == "unsupported"


@pytest.mark.parametrize(
    "graph, opset, x",
    [
        ("(uint64[1] x) => (uint64[1] y) { y = ReduceMin(x) }", 21, np.uint64([1])),
        ("(double[1] x) => (bool[1] y) { y = IsNaN(x) }", 21, np.float64([1])),
        (
            "(float16[1] x) => (uint8[1] y) <float16 s = {15360}> { y = QuantizeLinear(x, s) }",
            21,
            np.float16([1]),
        ),
        (
            "(float[1] x) => (float[1] y) { y = LayerNormalization <stash_type = 16> (x, x) }",
            21,
            ONE,
        ),
        (
            """(float[1,1] x) => (float[1] y) <int64[1] n = {1}, float[1] s = {0}> {
                y = Scan <num_scan_inputs = 1, body = b (float p, float q) => (float r) {
                    r = Add(p, q) }> (n, s, x) }""",
            8,
            ONE[None],
        ),
        ("(float[1] x) => (float[1] y) { y = Pad <pads = [1, -1]> (x) }", 7, ONE),
        ("(float[1] x) => (float[1] y) { y = Reshape <shape = [1]> (x) }", 1, ONE),
        ('(float[1] x) => (float[1] y) { y = Cast <to = "FLOAT"> (x) }', 1, ONE),
    ],
)
def test_a_type_or_an_old_form_that_tract_lacks_is_unsupported(graph, opset, x):
    assert open_backend("tract").run(parse(f"g {graph}", opset), {"x": x}).status == "unsupported"


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="Gemm takes batches from opset 29")
def test_a_batched_gemm_is_unsupported_by_tract():
    model = parse("g (float[1,1,1] x, float[1,1] w) => (float[1,1,1] y) { y = Gemm(x, w) }", 29)
    feeds = {"x": ONE.reshape(1, 1, 1), "w": ONE.reshape(1, 1)}
    assert open_backend("tract").run(model, feeds).status == "unsupported"


def test_a_sparse_constant_is_unsupported_by_tract():
    parts = map(onnx.numpy_helper.from_array, (ONE, np.int64([0])))
    case = node_model("Constant", sparse_value=onnx.helper.make_sparse_tensor(*parts, [2]))
    assert open_backend("tract").run(*case).status == "unsupported"


def test_a_clash_with_tracts_own_type_for_sizes_stays_an_error():
    model = parse(
        """g (float[1] x, int64 c) => (int64[1] y) <int64[2] p = {0, 0}> {
            s = Shape(x) y = Pad(s, p, c) }"""
    )
    assert open_backend("tract").run(model, {"x": ONE, "c": np.array(0)}).status == "error"


@pytest.mark.parametrize(
    "graph",
    [
        """(float[1,3] y) <int64[4] p = {0,0,0,2}, int64[2] s = {1,1}, float[1] c = {1}>
        { r = Reshape(c, s) y = Pad <mode = "reflect"> (r, p) }""",
        """(float[6] y) <int64[1] p = {3}> { q = Sub(p, p) b = Concat <axis = 0> (p, q)
        y = Pad <mode = "reflect"> (x, b) }""",
        """(float[6] y) <float[1] s = {2}>
        { y = Resize <mode = "linear", exclude_outside = 1> (x, "", s) }""",
        """(int32[2,1] y) <uint8[2,1] a = {1,2}, uint8[1,1] b = {1}, uint8[2] z = {0,1}>
        { y = MatMulInteger(a, b, z) }""",
        """(float[1] y) <float8e4m3fn[1] q = {56}, float s = {1}, float8e4m3fn z = {56}>
        { y = DequantizeLinear(q, s, z) }""",
    ],
)
def test_a_limit_that_onnxruntime_states_is_no_error(graph):
    verdict = verdict_of_runtime("onnxruntime", f"g (float[3] x) => {graph}", x=X)
    assert verdict in ("unsupported", "match")


def test_the_reference_may_state_a_limit():
    one = np.float32([[[1]]])
    for case in (
        node_model("RNN", one, one, one, hidden_size=1, activations=["Softsign"]),
        node_model("Pow", np.int64([2]), np.int64([-1])),
    ):
        assert refonnx.diff(*case, "onnx.reference").verdict in ("unsupported", "match")


@pytest.mark.parametrize("kind", [KeyError, OSError, ImportError])
def test_a_slip_of_our_adapter_is_no_limit_whatever_it_says(monkeypatch, kind):
    def slip(*_):
        raise kind("unsupported")

    monkeypatch.setattr("refonnx.backends.adapters.reference.runtime_run", slip)
    with pytest.raises(AdapterError):
        load_target("onnx.reference").run(*node_model("Neg", X), {})


@pytest.mark.parametrize("indices", [[1, 4], [[0, 1], [1, 1]]])
def test_onnxruntime_gives_a_sparse_constant_as_a_tensor(indices):
    parts = map(onnx.numpy_helper.from_array, (np.float32([5, 7]), np.int64(indices)), "vi")
    case = node_model("Constant", sparse_value=onnx.helper.make_sparse_tensor(*parts, [2, 3]))
    assert refonnx.diff(*case, "onnxruntime").actual[0].tolist() == [[0, 5, 0], [0, 7, 0]]


@pytest.mark.parametrize(("length", "verdict"), [(0, "unsupported"), (2, "error")])
def test_a_refusal_of_empty_tensors_counts_only_where_there_is_one(length, verdict):
    def backend(model, feeds):
        raise NotImplementedError("Invalid input shape. Only N can be zero.")

    assert refonnx.diff(*node_model("Neg", np.ones(length, np.float32)), backend).verdict == verdict


def test_tvm_is_given_a_training_batch_normalization_as_such():
    graph = """g (float[3,1] x, float[1] p) => (float[3,1] y)
    { y, m, v = BatchNormalization <training_mode = 1> (x, p, p, p, p) }"""
    assert verdict_of_runtime("tvm", graph, x=X[:, None], p=ONE) == "match"


@pytest.mark.parametrize(
    ("shape", "attributes"),
    [((1, 0, 1), {}), ((1, 1, 1), {"pads": [0, 1], "ceil_mode": 1})],
)
def test_a_pool_that_onnxruntime_says_it_does_not_take_is_unsupported(shape, attributes):
    case = node_model("AveragePool", np.ones(shape, np.float32), kernel_shape=[1], **attributes)
    assert refonnx.diff(*case, "onnxruntime").verdict == "unsupported"


def test_a_negative_length_from_tvm_is_its_own_error():
    graph = """g (int64[4] start) => (float16[?,?,?,?] y) <float16[2,2,4,0] x = {},
    int64[4] end = {1, 1, 3, -9223372036854775808}, int64[4] step = {100, -1, 2, -1}>
    { y = Slice(x, start, end, "", step) }"""
    feeds = {"start": np.int64([0, 0, -3, 0])}
    assert verdict_of_runtime("tvm", graph, **feeds) in ("error", "match")
