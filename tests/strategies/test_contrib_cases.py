"""Cases of onnxruntime's operators: drawn on request, valid, and in every form."""

from collections import defaultdict
from random import Random

import onnx
import pytest
from hypothesis import find, settings
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import refonnx
from refonnx import strategies
from refonnx.campaigns.fuzz.settings import Scope
from refonnx.ops.core.define import MICROSOFT
from refonnx.strategies.grow import generate
from refonnx.strategies.options import Options, schema_at
from refonnx.strategies.rulebook import OUTPUT
from refonnx.values.dtypes import dtype_name, onnx_name

NAMES = Options([MICROSOFT, "SimplifiedLayerNormalization"]).ops
# Inputs that refonnx refuses, and attributes of which it implements only the default.
NOT_IMPLEMENTED = {
    "Attention": "past_sequence_length do_rotary past_present_share_buffer",
    "CausalConvWithState": """input_channel_offset input_channels ndim state_channels_last
        state_length state_update state_update_capacity state_window""",
    "GatedAdd": "gate_weight",
    "GatedDeltaNet": "capture_count state_update_active state_update state_update_capacity",
    "GroupQueryAttention": "q_norm_weight k_norm_weight qk_norm_epsilon",
    "LinearAttention": "state_window",
    "MatMulNBits": "weight_prepacked",
    "MoE": "use_sparse_mixer swiglu_limit_after_activation",
    "QAttention": "do_rotary past_present_share_buffer",
    "QMoE": """use_sparse_mixer swiglu_limit_after_activation quant_type fc1_global_scale
        fc2_global_scale fc1_act_scale fc2_act_scale fc1_act_block_scale fc2_act_block_scale""",
    "VarlenCausalConvWithState": "delta_offset group_size kernel_delta previous_mask",
}


def test_they_are_drawn_only_on_request():
    assert len(NAMES) == 76
    assert not set(NAMES) & {*Options().ops, *Options(["ai.onnx", "ai.onnx.ml"]).ops}
    assert set(Options(opset={MICROSOFT: 1}).ops) == {*Options().ops, *Options([MICROSOFT]).ops}


def test_a_domain_gives_the_operators_that_fit_the_other_options():
    scope = Scope((MICROSOFT,), ("int4",)).canonical()
    assert scope.ops == (f"{MICROSOFT}.DequantizeLinear", f"{MICROSOFT}.GatherBlockQuantized")
    with pytest.raises(ValueError, match="FusedGemm cannot be of type int4"):
        Options([f"{MICROSOFT}.FusedGemm", MICROSOFT], ["int4"])


@pytest.mark.parametrize("name", NAMES)
def test_every_input_output_and_attribute_is_drawn(name):
    schema, options = schema_at(name, 1), Options([name], max_nodes=1)
    signature = schema.signature
    unseen = {*(x.name for x in signature.inputs + signature.outputs), *signature.attribute_types}
    unseen -= set(NOT_IMPLEMENTED.get(schema.operator.name, "").split())
    for seed in range(300):
        (node,) = generate(options, seed).model.graph.node
        unseen -= {signature.input(i).name for i, x in enumerate(node.input) if x}
        unseen -= {signature.output(i).name for i, y in enumerate(node.output) if y}
        unseen -= {attribute.name for attribute in node.attribute}
        if not unseen:
            break
    assert not unseen


def test_the_types_are_those_that_both_we_and_onnxruntimes_schemas_have():
    theirs = {
        schema.name: schema for schema in get_all_operator_schema() if schema.domain == MICROSOFT
    }
    drawn = defaultdict(set)
    for seed, (name, _, dtype) in enumerate(Options([MICROSOFT]).combinations()):
        refonnx.run(*generate(Options([name], [dtype], max_nodes=1), seed), strict=True)
        drawn[name].add(dtype)
    for name, dtypes in drawn.items():
        schema = schema_at(name, 1)
        if peer := theirs.get(schema.operator.name):
            at = schema.rule.typed_by
            allowed = (peer.outputs[0] if at == OUTPUT else peer.inputs[at]).types
            both = {
                dtype_name(t) for t in schema.main.dtypes if f"tensor({onnx_name(t)})" in allowed
            }
            assert dtypes == both, name


@pytest.mark.parametrize("count", [150, pytest.param(5000, marks=pytest.mark.slow)])
def test_they_read_and_are_read_by_standard_operators(count):
    options = Options([MICROSOFT, "Add", "Cast", "If", "Relu", "Reshape", "Transpose"], min_nodes=3)
    edges = set()
    for seed in range(count):
        model, feeds = generate(options, seed)
        onnx.checker.check_model(model, full_check=True)
        refonnx.run(model, feeds, strict=True)
        nodes = [node for node in model.graph.node if node.op_type not in ("Constant", "Identity")]
        made_in = {name: node.domain for node in nodes for name in node.output if name}
        edges |= {(made_in[x], node.domain) for node in nodes for x in node.input if x in made_in}
    assert edges >= {("", MICROSOFT), (MICROSOFT, ""), (MICROSOFT, MICROSOFT)}


def test_a_failure_shrinks_to_one_small_node():
    def fails(case):
        return any(node.op_type == "FusedGemm" for node in case.model.graph.node)

    cases = strategies.cases(ops=[f"{MICROSOFT}.FusedGemm", f"{MICROSOFT}.BiasGelu", "Relu", "Add"])
    case = find(cases, fails, settings=settings(max_examples=200), random=Random(0))
    assert [node.op_type for node in case.model.graph.node] == ["FusedGemm"]
    assert all(x.size <= 2 for x in case.feeds.values())
