"""Models that break a rule are refused, and the first line says which."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import refonnx
from refonnx import ExecutionError, LimitError, ModelError, UnsupportedError
from tests.support import parse, run_node

HEAD = "g (float[2] x) => (float[2] y)"
X = np.float32([1, 2])


def first_line(kind, model):
    with pytest.raises(kind) as caught:
        refonnx.run(model, {"x": X})
    return str(caught.value).splitlines()[0]


def placed(body, place):
    """`body`, which makes y from x, in the main graph, a subgraph or a function."""
    if place == "main":
        return parse(f"{HEAD} {{ {body} }}")
    if place == "function":
        function = f'<domain: "f", opset_import: ["" : 21]> F (x) => (y) {{ {body} }}'
        return parse(f"{HEAD} {{ y = f.F(x) }} {function}", imports='"f" : 1')
    return parse(f"""g (float[2] x) => (float[2] z) <bool c = {{1}}> {{ z = If(c) <
        then_branch = a () => (float[2] y) {{ {body} }},
        else_branch = b () => (float[2] s) {{ s = Neg(x) }} > }}""")


@pytest.mark.parametrize("place", ["main", "subgraph", "function"])
@pytest.mark.parametrize(
    ("body", "kind", "cause"),
    [
        ("t = Add(x, y) y = Neg(t)", ModelError, "cycle"),
        ("y = Add(x, y)", ModelError, "cycle"),
        ("y = Neg(ghost)", ModelError, "undefined name 'ghost'"),
        ("t = Neg(x)", ModelError, "undefined name 'y'"),
        ("y = Neg(x) y = Abs(x)", ModelError, "duplicate name: 'y'"),
        ("x = Constant<value = float[2] {1, 2}>() y = Neg(x)", ModelError, "duplicate name: 'x'"),
        ("y = Frobnicate(x)", UnsupportedError, "unknown operator Frobnicate"),
        ("y = Concat(x)", ModelError, "'axis' is missing"),
        ('y = Gelu<approximate = "zzz">(x)', ModelError, "'approximate' cannot be 'zzz'"),
        ("y = Softmax<axis = 1.0>(x)", ModelError, "must be of type INT"),
        ("y = Neg<axis = 1>(x)", ModelError, "no attribute 'axis'"),
        ("y = Add(x)", ModelError, "has 1 inputs"),
        ("t = Cast<to = 7>(x) y = Add(x, t)", ModelError, "mixed operand types"),
        ("y = Cast<to = 7>(x)", ModelError, "declared float32, but the graph computes type int64"),
    ],
)
def test_a_broken_graph(body, kind, cause, place):
    assert cause in first_line(kind, placed(body, place))


@pytest.mark.parametrize(
    ("declared", "operator"),
    [("seq(int64[2])", "SequenceConstruct"), ("float[2]", "SequenceConstruct"),
     ("seq(float[2])", "Neg"), ("optional(int64[2])", "Optional")],
)  # fmt: skip
def test_a_wrong_output_type_in_a_container(declared, operator):
    model = parse(f"g (float[2] x) => ({declared} y) {{ y = {operator}(x) }}")
    assert "output 'y' is declared" in first_line(ModelError, model)


def test_versions_from_the_future():
    assert "opset 999" in first_line(UnsupportedError, parse(HEAD + "{ y = Neg(x) }", 999))
    model = parse(HEAD + "{ y = Neg(x) }")
    model.ir_version = onnx.IR_VERSION + 1
    assert "IR version" in first_line(UnsupportedError, model)


def test_recursive_functions():
    header = '<domain: "f", opset_import: ["f" : 1]>'
    functions = f"{header} F (x) => (y) {{ y = f.G(x) }} {header} G (x) => (y) {{ y = f.F(x) }}"
    model = parse(f"{HEAD} {{ y = f.F(x) }} {functions}", imports='"f" : 1')
    assert "recursive" in first_line(ModelError, model)


@pytest.mark.parametrize("name", ["tt", "alpha", "xx"])
def test_a_name_that_is_not_utf_8(name):
    data = placed("tt = Elu<alpha = 1.0>(x) xx = Neg(tt) y = Neg(xx)", "main").SerializeToString()
    damaged = data.replace(name.encode(), b"\xff" * len(name))
    assert "not UTF-8" in first_line(ModelError, damaged)


@pytest.mark.parametrize("place", ["initializer", "attribute"])
@pytest.mark.parametrize(
    ("element", "fields", "cause"),
    [
        ("FLOAT", {"dims": [3], "float_data": [1, 2]}, "has 2 values in float_data and needs 3"),
        ("FLOAT", {"dims": [1], "raw_data": bytes(5)}, "has 5 bytes and needs 4"),
        ("FLOAT", {"dims": [1], "int64_data": [1]}, "has 0 values"),
        ("FLOAT", {"dims": [-1], "float_data": [1]}, "negative dimension"),
        ("FLOAT", {"dims": [2**40, 2**40]}, "does not fit"),
        ("FLOAT", {"dims": [0, 2**62, 2**62]}, "does not fit"),
        ("FLOAT", {"dims": [1] * 65, "float_data": [1]}, "does not fit"),
        ("UINT8", {"dims": [1], "int32_data": [300]}, "outside [0, 255]"),
        ("FLOAT16", {"dims": [1], "int32_data": [1 << 16]}, "outside"),
        ("INT4", {"dims": [2**40], "int32_data": [1]}, "does not fit"),
        ("INT4", {"dims": [2], "int32_data": [1, 1]}, "does not fit"),
        ("STRING", {"dims": [2], "string_data": [b"a"]}, "has 1 strings"),
        ("STRING", {"dims": [1], "string_data": [b"\xff"]}, "not UTF-8"),
        ("UNDEFINED", {}, "undefined"),
    ],
)
def test_data_that_does_not_fit(element, fields, cause, place):
    tensor = TensorProto(name="w", data_type=getattr(TensorProto, element), **fields)
    model = parse(HEAD + "{ y = Neg(x) }")
    if place == "initializer":
        model.graph.initializer.append(tensor)
    else:
        model.graph.node.append(helper.make_node("Constant", [], ["w"], value=tensor))
    assert cause in first_line(ModelError, model)


@pytest.mark.parametrize(
    ("indices", "dims", "kind", "cause"),
    [
        ([0, 4], [4], ModelError, "out of range"),
        ([-1, 0], [4], ModelError, "out of range"),
        ([[0, 0], [0, 2]], [2, 2], ModelError, "out of range"),
        ([1, 1], [4], ModelError, "twice"),
        ([0, 1, 2], [4], ModelError, "do not fit"),
        ([0.0, 1.0], [4], ModelError, "not int64"),
        ([0, 1], [-4], ModelError, "negative"),
        ([0, 1], [2**30, 2**30], LimitError, "memory limit"),
    ],
)
def test_a_bad_sparse_tensor(indices, dims, kind, cause):
    model = parse(HEAD + "{ y = Neg(x) }")
    values, where = numpy_helper.from_array(X, "w"), numpy_helper.from_array(np.array(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, where, dims))
    assert cause in first_line(kind, model)


@pytest.mark.parametrize(
    ("operator", "operands", "attributes", "cause"),
    [
        ("Gather", (X, 2), {}, "out of"),
        ("GatherElements", (X, np.array([-3])), {}, "out of"),
        ("ScatterND", (X, np.array([[2]]), X[:1]), {}, "out of"),
        ("Reshape", (X, np.array([3])), {}, "reshape"),
        ("Add", (X, np.float32([1, 2, 3])), {}, "broadcast"),
        ("Slice", (X, *np.array([[0], [1], [0], [0]])), {}, "step"),
        ("Conv", (X[None, None], X[None, None]), {"strides": [0]}, "strides"),
        ("Range", (0, 5, 0), {}, "delta"),
    ],
)
def test_impossible_operands(operator, operands, attributes, cause):
    with pytest.raises(ExecutionError) as caught:
        run_node(operator, *operands, **attributes)
    assert cause in str(caught.value).splitlines()[0]
