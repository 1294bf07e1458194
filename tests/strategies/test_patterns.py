"""The library of patterns, their mutations, and the options that bound them."""

from collections import Counter
from itertools import pairwise
from random import Random

import numpy as np
import onnx
import pytest
from hypothesis import find, settings

import refonnx
from refonnx import strategies
from refonnx.graph.editable import EditableModel
from refonnx.graph.walk import stored_nodes
from refonnx.strategies.choices import Odds, SeededChoices
from refonnx.strategies.grow import can_draw, draw_around_pattern, draw_mutant
from refonnx.strategies.options import Options, Region
from refonnx.strategies.patterns import splice
from refonnx.strategies.patterns.library import shelves
from refonnx.strategies.patterns.mutations import MUTATIONS
from refonnx.strategies.patterns.mutations.quantizing import node_quantised
from refonnx.strategies.patterns.sizes import Misfit, Sizes

DRAWN = [x for shelf, patterns in shelves().items() if shelf != "parts" for x in patterns]


def around_patterns(count, *, large=False, **arguments):
    options = Options(**arguments)
    drawn = (draw_around_pattern(options, SeededChoices(s), large=large) for s in range(count))
    return [x[0] for x in drawn if x]


def operators(case):
    return [node.op_type for node in stored_nodes(case.model)]


def assert_valid(case):
    onnx.checker.check_model(case.model, full_check=True)
    refonnx.run(*case, strict=True)


def test_every_pattern_of_the_library_gives_a_valid_graph():
    options = Options()

    def works(pattern):
        return any(can_draw(options, Region(pattern.text, v, "float32")) for v in (23, 17, 21, 22))

    assert len(DRAWN) >= 200
    assert [pattern.name for pattern in DRAWN if not works(pattern)] == []


def test_mutated_patterns_are_valid_long_and_varied():
    cases = around_patterns(400)
    for case in cases:
        assert_valid(case)
    assert len(cases) >= 390
    assert max(len(case.model.graph.node) for case in cases) >= 30
    assert len({pair for case in cases for pair in pairwise(operators(case))}) >= 300
    assert any("If" in operators(case) for case in cases)
    graphs = [case.model.graph for case in cases]
    assert any({x.name for x in g.input} & {x.name for x in g.initializer} for g in graphs)


@pytest.mark.parametrize("mutation", MUTATIONS.items)
def test_each_mutation_changes_some_pattern_and_keeps_it_valid(mutation, monkeypatch):
    changed = 0

    def spy(draft):
        nonlocal changed
        before = draft.steps[:], draft.outputs[:], dict(draft.leaves)
        mutation(draft)
        draft.settle()
        changed += before != (draft.steps, draft.outputs, draft.leaves)

    monkeypatch.setattr(splice, "MUTATIONS", Odds([(spy, 1)]))
    options = Options()
    for seed in range(300):
        if drawn := draw_around_pattern(options, SeededChoices(seed)):
            assert_valid(drawn.case)
        if changed and seed >= 20:
            break
    assert changed


def test_mutants_of_mutants_are_valid_and_leave_their_parent_as_it_was():
    options, count = Options(), 0
    for seed in range(40):
        drawn = draw_around_pattern(options, SeededChoices(seed))
        for generation in range(5):
            if not (drawn and (parent := drawn.draft)):
                break
            before = parent.steps[:], parent.outputs[:], dict(parent.leaves)
            drawn = draw_mutant(parent, SeededChoices(100 * seed + generation), 2)
            assert before == (parent.steps, parent.outputs, parent.leaves)
            if drawn:
                assert_valid(drawn.case)
                count += 1
    assert count >= 80


def test_a_quantised_bias_has_the_product_of_its_operands_scales(monkeypatch):
    monkeypatch.setattr(splice, "MUTATIONS", Odds([(node_quantised, 1)]))
    text = "g (float[M,K] x) => (y) <float[K,N] w, float[N] b> { y = Gemm(x, w, b) }"
    options, seen = Options(regions=(Region(text, 21, "float32"),)), 0
    for seed in range(60):
        model, feeds = draw_around_pattern(options, SeededChoices(seed)).case
        makers = {node.output[0]: node for node in model.graph.node}
        for gemm in (node for node in model.graph.node if node.op_type == "Gemm"):
            operands = [makers.get(name) for name in gemm.input]
            if len(operands) == 3 and all(x and x.op_type == "DequantizeLinear" for x in operands):
                values = EditableModel.of(model, feeds).leaves
                codes, (a, b, c) = operands[2].input[0], (values[x.input[1]] for x in operands)
                if codes in values and values[codes].dtype == np.int32:
                    assert np.array_equal(a * b, c)
                    seen += 1
    assert seen >= 5


def test_a_pattern_keeps_to_the_limits_that_are_given():
    wanted = ["MatMul", "Add", "Relu", "Transpose", "Mul"]
    cases = around_patterns(80, ops=wanted, dtypes=["float16"], opset=13, max_nodes=3)
    assert len(cases) >= 70
    for case in cases:
        assert len(case.model.graph.node) <= 3
        assert set(operators(case)) <= {*wanted, "Constant", "Identity"}
        assert case.model.opset_import[0].version == 13
        assert all(y.dtype == np.float16 for y in refonnx.run(*case))
    assert not around_patterns(5, ops=["Det"])


def test_large_cases_have_real_sizes_with_odd_tails():
    cases = around_patterns(40, large=True)
    shapes = [x.shape for case in cases for x in case.feeds.values()]
    sizes = Counter(size for shape in shapes for size in shape)
    assert max(sizes) >= 2000
    assert any(size > 200 and size % 2 for size in sizes)
    assert 2**17 <= max(map(np.prod, shapes)) <= 2**20


@pytest.mark.parametrize(
    ("declared", "shape", "text"),
    [
        ("...,N", (5, 6, 7), "f[5,6,7]"),
        ("...,N", (7,), "f[7]"),
        ("A,2*B,B+1", (3, 8, 5), "f[3,8,5]"),
        ("A,A", (3, 4), None),
        ("A,2*B", (3, 5), None),
        ("A,B", (3,), None),
    ],
)
def test_a_pattern_takes_its_sizes_from_the_value_that_it_starts_from(declared, shape, text):
    sizes = Sizes(SeededChoices(0), large=False)
    if text:
        assert sizes.filled(f"f[{declared}]", [(declared, shape)]) == text
    else:
        with pytest.raises(Misfit):
            sizes.filled(f"f[{declared}]", [(declared, shape)])


def test_a_failure_in_a_pattern_shrinks_to_the_nodes_that_it_needs():
    def fails(case):
        nodes = case.model.graph.node
        means = {node.output[0] for node in nodes if node.op_type == "ReduceMean"}
        return any(node.op_type == "Sub" and means & set(node.input) for node in nodes)

    cases = strategies.cases(["ReduceMean", "Sub", "Pow", "Add", "Sqrt", "Div", "Mul"])
    case = find(cases, fails, settings=settings(max_examples=500), random=Random(0))
    assert operators(case) == ["ReduceMean", "Sub"]
    assert all(x.size <= 2 for x in case.feeds.values())


@pytest.mark.parametrize(
    ("node", "opset", "is_legal"),
    [
        ("Softmax<axis=-1>(x)", 10, False),
        ("Softmax<axis=-1>(x)", 11, True),
        ("Softmax<axis=2>(x)", 10, False),
        ("Flatten<axis=2>(x)", 10, True),
        ("Slice<starts=[0], ends=[1], axes=[-1]>(x)", 10, False),
        ("QuantizeLinear<axis=1>(x, one)", 21, True),
        ("QuantizeLinear<axis=2>(x, one)", 21, False),
        ("QuantizeLinear<block_size=2>(x, one)", 21, False),
        ("GlobalMaxPool(x)", 17, False),
        ("Dropout<ratio=0.5>(x)", 17, True),
        ("Dropout<ratio=1.0>(x)", 17, False),
    ],
)
def test_a_node_that_the_oracle_runs_must_also_keep_to_the_text(node, opset, is_legal):
    region = Region(f"g (float[M,N] x) => (y) {{ y = {node} }}", opset, "float32")
    assert can_draw(Options(), region) == is_legal


def test_lists_of_indices_stay_vectors_whatever_the_mutation():
    for case in around_patterns(300, ops=["Slice", "Concat", "Neg"], opset=13):
        shapes = {x.name: tuple(x.dims) for x in case.model.graph.initializer}
        shapes |= {name: x.shape for name, x in case.feeds.items()}
        slices = (node for node in stored_nodes(case.model) if node.op_type == "Slice")
        assert all(len(shapes.get(x, [1])) == 1 for node in slices for x in node.input[1:])
