"""Every built-in operator states its facts, and has a budget or a reason to have none."""

import numpy as np
import onnx
import pytest

import refonnx
from refonnx.differential.tolerance.budgets import BUDGETS
from refonnx.graph.walk import foldable
from refonnx.ops import load_operators
from refonnx.ops.core.context import CURRENT_RUN
from refonnx.ops.core.facts import ALL
from refonnx.ops.core.registry import BUILT_IN, Operator, entries, qualified_name
from refonnx.ops.core.schemas import signature_of
from refonnx.runtime.session import Session, run_with_hook
from refonnx.strategies.grow import generate
from refonnx.strategies.options import Options
from refonnx.strategies.rulebook import rules

load_operators()
OPERATORS = {
    qualified_name(entry.domain, entry.name): entry
    for entry in sorted(entries(BUILT_IN), key=lambda entry: entry.since)
    if isinstance(entry, Operator)
}
# Operands that can only be wide integers, and yet are data.
COUNTS = {"T", "B", "C", "X", "input", "mask", "tensor"}


def test_every_operator_has_facts_and_a_budget_or_rounds_nothing():
    for entry in (entry for entry in entries(BUILT_IN) if isinstance(entry, Operator)):
        name, facts = qualified_name(entry.domain, entry.name), entry.facts
        assert facts is not None, name
        only_moves = facts.holds or (facts.copies and not facts.computes_if)
        assert name in BUDGETS or only_moves or facts.fused or facts.random, name
        assert BUDGETS.get(name, True) or entry.numerics == "exact", name
    assert BUDGETS.keys() <= OPERATORS.keys()


def test_an_operand_that_can_only_be_an_index_is_known_to_steer():
    indices = {np.dtype(np.int32), np.dtype(np.int64)}
    for name, entry in OPERATORS.items():
        signature = signature_of(entry.domain, entry.name, entry.until)
        for position, formal in enumerate(signature.inputs if signature else ()):
            if formal.types <= indices and formal.name not in COUNTS:
                facts = entry.facts
                known = position in facts.steers or facts.copies or facts.holds
                assert known or facts.sized_by_data, (name, formal.name)


def events_of(name, look):
    def hook(event):
        if event.step.operator.name == OPERATORS[name].name:
            look(event)

    options = Options(ops=[name], max_nodes=1, special_values=False)
    for case in (generate(options, seed) for seed in range(8)):
        run_with_hook(Session(case.model), case.feeds, None, hook)


def having(fact):
    return [name for name, entry in OPERATORS.items() if fact(entry.facts) and name in rules()]


@pytest.mark.parametrize("name", having(lambda facts: facts.elementwise == ALL and not facts.fused))
def test_an_elementwise_operator_commutes_with_flipping_its_operands(name):
    def look(event):
        if "broadcast" not in event.step.attributes and event.step.version >= 7:
            flipped = [
                x if x is None else np.array(np.flip(x), x.dtype, order="C") for x in event.inputs
            ]
            (y,) = event.step.call(flipped)[0]
            assert repr(y.ravel()[::-1].tolist()) == repr(event.outputs[0].ravel().tolist())

    events_of(name, look)


@pytest.mark.parametrize("name", having(lambda facts: facts.fused))
def test_a_fused_operator_calls_parts(name):
    class Called(Exception):
        pass

    def refuse(*_):
        raise Called

    called = []

    def look(event):
        CURRENT_RUN.get().part_hook = refuse
        try:
            event.step.call(event.inputs)
        except Called:
            called.append(True)
        CURRENT_RUN.get().part_hook = None

    events_of(name, look)
    assert called


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_open_scales_leave_the_shape_of_a_resize_open_in_every_mode(mode):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
    g (float[4] x) => (float[?] y) {{
        scales = RandomUniform<shape = [1], low = 1.0, high = 3.0>()
        y = Resize<mode = "{mode}">(x, , scales)
    }}""")
    feeds = {"x": np.zeros(4, np.float32)}
    for length in (5, 9):
        assert refonnx.compare(model, feeds, [np.zeros(length, np.float32)]).verdict != "mismatch"


@pytest.mark.parametrize(
    ("node", "known"),
    [
        ("Relu(c)", True),
        ("Dropout(c)", False),
        ("Bernoulli(c)", False),
        ("RandomNormalLike(c)", False),
        ('ai.onnx.preview.training.Gradient<xs = ["c"], y = "z">(c)', False),
    ],
)
def test_what_draws_or_differentiates_is_no_constant(node, known):
    nodes = [onnx.parser.parse_node(f"y = {node}")]
    assert ("y" in foldable(nodes, ["c"], {}, shapes=False)) == known
