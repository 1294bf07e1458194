import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from refonnx import Session, UnsupportedError
from refonnx.graph.bodies import body_calls
from refonnx.graph.build import passes_checker, tensor_info
from refonnx.graph.regions import Extractor
from refonnx.graph.walk import makers_of, reads, subgraphs
from refonnx.strategies.choices import SeededChoices
from refonnx.strategies.grow import draw_case
from refonnx.strategies.options import Options

FAMILIES = {
    "any": None,
    "control flow": ["If", "Loop", "Scan", "SequenceMap", "Add", "Neg", "Constant"],
    "sequences": [
        "SequenceEmpty",
        "SequenceInsert",
        "SequenceErase",
        "SplitToSequence",
        "Identity",
    ],
    "optionals": ["Optional", "OptionalHasElement", "OptionalGetElement", "Identity", "Neg"],
}


def run(model, feeds):
    return Session(model).run(feeds)


def all_values(model, feeds):
    return feeds | dict(Session(model).run(feeds, [*makers_of(model.graph.node)]).items())


def assert_same(actual, expected):
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray) and expected.dtype != object:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tobytes() == expected.tobytes()
    else:
        np.testing.assert_equal(actual, expected)


def as_drawn(model):
    pass


def with_functions(model):
    """Every other node becomes the call of a function, and one function is never called."""
    imports = model.opset_import[:]
    idle = helper.make_node("Identity", ["a"], ["b"])
    model.functions.append(helper.make_function("own", "Idle", ["a"], ["b"], [idle], imports))
    for index, node in enumerate(model.graph.node[::2]):
        names = [list(dict.fromkeys(filter(None, x))) for x in (reads(node), node.output)]
        if not node.domain and not node.op_type.startswith("Random"):
            model.functions.append(
                helper.make_function("own", f"F{index}", *names, [node], imports)
            )
            node.CopyFrom(helper.make_node(f"F{index}", *names, domain="own"))
    model.opset_import.add(domain="own", version=1)
    model.ir_version = max(model.ir_version, 8)


def with_ir_version_3(model):
    model.ir_version = 3
    model.graph.input.extend(map(tensor_info, model.graph.initializer))


def with_sparse_initializers(model):
    for tensor in [t for t in model.graph.initializer if t.dims and min(t.dims)]:
        flat = numpy_helper.to_array(tensor).ravel()
        parts = numpy_helper.from_array(flat, tensor.name), np.arange(flat.size, dtype=np.int64)
        sparse = helper.make_sparse_tensor(parts[0], numpy_helper.from_array(parts[1]), tensor.dims)
        model.graph.sparse_initializer.append(sparse)
        model.graph.initializer.remove(tensor)


def generated(family, change, count):
    options = Options(FAMILIES[family], None, None, 3, 10, undefined=False)
    for seed in range(count):
        (model, feeds), _ = draw_case(options, SeededChoices((family, change.__name__, seed)))
        if "Gradient" in operators(model):  # It means nothing without its whole graph.
            continue
        change(model)
        if change is not with_ir_version_3 or passes_checker(model):  # It lacks the newer types.
            yield model, feeds


def connected_region(nodes, rng):
    touched = [{*reads(node), *node.output} - {""} for node in nodes]
    chosen = {rng.randrange(len(nodes))}
    for _ in range(rng.randrange(len(nodes))):
        names = set().union(*(touched[index] for index in chosen))
        near = [i for i, other in enumerate(touched) if i not in chosen and other & names]
        chosen.update(rng.sample(near, min(1, len(near))))
    return [nodes[index] for index in sorted(chosen)]


def check(part, whole):
    # The full checker refuses every node that reads a sparse initializer, in the whole model too.
    onnx.checker.check_model(part, full_check=not whole.graph.sparse_initializer)


CHANGES = [as_drawn, with_functions, with_ir_version_3, with_sparse_initializers]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_region_is_valid_and_gives_the_values_of_the_whole(family, change):
    rng, several = random.Random(0), 0
    for model, feeds in generated(family, change, 25):
        check(model, model)
        values, extractor = all_values(model, feeds), Extractor(model, feeds)
        for fold_small in (False, False, True):
            nodes = connected_region(model.graph.node, rng)
            part, part_feeds = extractor.region(nodes, values, fold_small=fold_small)
            check(part, model)
            assert part.graph.output
            assert "Idle" not in [function.name for function in part.functions]
            for name, value in run(part, part_feeds).items():
                assert_same(value, values[name])
            several += len(nodes) > 1
    assert several >= 10


@pytest.mark.parametrize("change", CHANGES)
def test_each_call_of_a_generated_body_is_a_valid_model(change):
    calls = 0
    for model, feeds in generated("control flow", change, 30):
        values, extractor = all_values(model, feeds), Extractor(model, feeds)
        for node in model.graph.node:
            if node.op_type == "Scan" and model.opset_import[0].version == 8:
                with pytest.raises(UnsupportedError, match="cannot be cut out"):
                    next(body_calls(extractor, node, values, run))
                continue
            parts = list(body_calls(extractor, node, values, run))
            assert not parts or node.domain == "own" or any(subgraphs(node))
            for part, part_feeds in parts:
                check(part, model)
                results = run(part, part_feeds)
                for name in node.output if node.domain == "own" else ():
                    assert_same(results[name], values[name])
            calls += len(parts)
    assert calls >= 30


def parse(text, functions=""):
    header = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3, "own": 1]>'
    header = header if "own." in text else header.replace(', "own": 1', "")
    return onnx.parser.parse_model(header + text + functions)


def cut(model, feeds, run_of_nodes, **options):
    nodes = model.graph.node[run_of_nodes]
    part, part_feeds = Extractor(model, feeds).region(nodes, all_values(model, feeds), **options)
    assert passes_checker(part)
    return part, part_feeds


def names(items):
    return [item.name for item in items]


def operators(model):
    return [node.op_type for node in model.graph.node]


X = {"x": np.array([[1, -2]], np.float32)}
QUANTISED = parse("""g (float[1, 2] x) => (float[1, 2] y)
    <int8[2, 2] q = {1, 2, 3, 4}, float other = {7}> {
    s = Constant<value_float = 0.5>()
    w = DequantizeLinear(q, s)
    a = Mul(x, other)
    b = MatMul(a, w)
    c = Relu(b)
    d = Neg(c)
    y = Add(c, d)
}""")


def test_several_nodes_bring_what_computes_their_constants_and_nothing_else():
    part, feeds = cut(QUANTISED, X, slice(3, 6))
    assert operators(part) == ["Constant", "DequantizeLinear", "MatMul", "Relu", "Neg"]
    assert (names(part.graph.initializer), list(feeds)) == (["q"], ["a"])
    assert [entry.domain for entry in part.opset_import] == [""]


def test_one_node_is_fed_a_computed_constant():
    part, feeds = cut(QUANTISED, X, slice(3, 4))
    assert (operators(part), list(feeds)) == (["MatMul"], ["a", "w"])
    assert operators(cut(QUANTISED, X, slice(1, 2))[0]) == ["Constant", "DequantizeLinear"]


def test_a_value_that_is_read_only_inside_stays_hidden():
    assert names(cut(QUANTISED, X, slice(3, 6))[0].graph.output) == ["c", "d"]
    assert names(cut(QUANTISED, X, slice(3, 7))[0].graph.output) == ["y"]
    assert names(cut(QUANTISED, X, slice(3, 7), outputs=["b"])[0].graph.output) == ["b"]


def test_only_the_values_at_the_edge_are_needed():
    values = all_values(QUANTISED, X)
    edge = {name: values[name] for name in "ay"}
    part, feeds = Extractor(QUANTISED, X).region(QUANTISED.graph.node[3:], edge)
    assert_same(run(part, feeds)["y"], values["y"])


def test_shapes_become_initializers_but_random_numbers_and_overrides_are_fed():
    model = parse("""g (float[n, 2] x, float k) => (float[n, 2] y) <float k = {3}> {
        s = Shape(x)
        r = RandomUniform<shape = [2]>()
        m = Neg(k)
        a = Expand(r, s)
        y = Sum(a, m, k)
    }""")
    part, feeds = cut(model, X | {"k": np.array(5, np.float32)}, slice(3, 5))
    assert (names(part.graph.initializer), list(feeds)) == (["s"], ["r", "m", "k"])


def test_a_sparse_initializer_stays_sparse():
    model = onnx.ModelProto()
    model.CopyFrom(QUANTISED)
    with_sparse_initializers(model)
    values, extractor = all_values(model, X), Extractor(model, X)
    assert len(extractor.region(model.graph.node[3:], values)[0].graph.sparse_initializer) == 1
    assert not extractor.region(model.graph.node[4:], values)[0].graph.sparse_initializer


def test_an_optional_is_never_folded_into_an_initializer():
    model = parse("g (optional(int64[2]) x) => (int64[2] y) { y = OptionalGetElement(x) }")
    part, feeds = cut(model, {"x": np.array([1, 2])}, slice(1), fold_small=True)
    assert (names(part.graph.initializer), list(feeds)) == ([], ["x"])


def test_a_value_of_unknown_type_gives_no_region():
    model = parse("g (float[1] x) => (float[1] y) { e = own.Unknown(x)  y = Identity(e) }")
    assert Extractor(model, ["x"]).region(model.graph.node[1:], {"e": [], "y": []}) is None


def calls_of(model, feeds):
    values = all_values(model, feeds)
    return body_calls(Extractor(model, feeds), model.graph.node[-1], values, run)


def test_each_trip_of_a_loop_starts_from_the_last_and_keeps_its_constants():
    model = parse("""g (float[1, 2] x) => (float[1, 2] y) <int64 n = {3}, float two = {2}> {
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[1, 2] v) => (bool c, float[1, 2] w) {
            w = Mul(v, two)
        }>
    }""")
    calls = list(calls_of(model, X))
    assert [feeds["v"].tolist() for _, feeds in calls] == [[[1, -2]], [[2, -4]], [[4, -8]]]
    assert all(names(part.graph.initializer) == ["two"] for part, _ in calls)


def test_the_trips_of_an_endless_loop_come_one_at_a_time():
    model = parse("""g (float[1, 2] x) => (float[1, 2] y) {
        y = Loop("", "", x) <body = b (int64 i, bool c, float[1, 2] v) => (bool c, float[1, 2] w) {
            w = Neg(v)
        }>
    }""")
    calls = body_calls(Extractor(model, X), model.graph.node[0], X, run)
    assert [next(calls)[1]["v"][0, 0] for _ in range(40)] == [1, -1] * 20


def test_a_scan_goes_along_its_axis_in_its_direction():
    model = parse("""g (float[1, 2] x) => (float[2, 1] y) {
        y = Scan(x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            body = b (float[1] v) => (float[1] w) { w = Neg(v) }>
    }""")
    assert [feeds["v"].tolist() for _, feeds in calls_of(model, X)] == [[-2], [1]]


@pytest.mark.parametrize(("condition", "taken"), [(True, "Neg"), (False, "Abs")])
def test_only_the_taken_branch_is_called(condition, taken):
    model = parse("""g (float[1, 2] x, bool c) => (float[1, 2] y) {
        y = If(c) <then_branch = t () => (float[1, 2] a) { a = Neg(x) },
                   else_branch = e () => (float[1, 2] b) { b = Abs(x) }>
    }""")
    calls = calls_of(model, X | {"c": np.array(condition)})
    assert [operators(part) for part, _ in calls] == [[taken]]


def test_a_function_gets_its_attributes_and_loses_its_omitted_operands():
    model = parse(
        """g (float[1, 2] x) => (float[1, 2] y) <float low = {-0.25}> {
            y = own.F<slope = 0.5>(x, low)
        }""",
        """<domain: "own", opset_import: ["": 21]> F <slope> (a, least, most) => (b) {
            t = LeakyRelu<alpha: float = @slope>(a)
            b = Clip(t, least, most)
        }""",
    )
    ((part, feeds),) = calls_of(model, X)
    assert passes_checker(part) and not part.functions
    assert (names(part.graph.initializer), list(feeds)) == (["least"], ["a"])
    assert run(part, feeds)["b"].tolist() == [[1, -0.25]]
    assert part.graph.output[0].type.tensor_type.elem_type == TensorProto.FLOAT


def test_a_captured_constant_of_text_stays_constant():
    model = parse("""g (bool c) => (string y) {
        s = Constant<value_string = "a">()
        y = If(c) <then_branch = t () => (string a) { a = StringConcat(s, s) },
                   else_branch = e () => (string b) { b = Identity(s) }>
    }""")
    ((part, feeds),) = calls_of(model, {"c": np.array(True)})
    assert not feeds and run(part, feeds)["a"].item() == "aa"
