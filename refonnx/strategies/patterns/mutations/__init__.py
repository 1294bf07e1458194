"""General changes that turn any pattern into a near miss.

A rewrite goes wrong where its matcher accepts a graph that is almost its pattern. No mutation knows
which changes are valid: it makes one, and the oracle's run of the result decides.
"""

from collections.abc import Callable
from typing import TypeAlias

from refonnx.strategies.choices import Odds
from refonnx.strategies.patterns.draft import Draft
from refonnx.strategies.patterns.mutations import attributes, leaves, nodes, quantizing

Mutation: TypeAlias = Callable[[Draft], None]

# Many rewrites pass over a node that reads an input of the graph, or makes one of its outputs.
FRAMES: tuple[Mutation, ...] = (nodes.nodes_before, nodes.nodes_after)
MUTATIONS: Odds[Mutation] = Odds({
    nodes.inner_value_as_output: 6,
    nodes.second_reader: 5,
    nodes.read_in_a_branch: 2,
    attributes.another_attribute: 20,
    attributes.attributes_respelt: 3,
    leaves.another_constant: 13,
    leaves.another_broadcast: 15,
    leaves.another_shape: 6,
    leaves.another_size: 4,
    leaves.another_type: 3,
    leaves.edge_values: 3,
    nodes.another_operator: 4,
    nodes.another_operand: 6,
    nodes.another_result: 1,
    nodes.swapped_operands: 7,
    nodes.operand_left_out: 4,
    leaves.constant_as_input: 6,
    leaves.input_as_constant: 3,
    leaves.operand_computed: 6,
    nodes.node_dropped: 3,
    nodes.node_doubled: 3,
    nodes.node_between: 5,
    nodes.cast_between: 5,
    nodes.pattern_doubled: 2,
    nodes.nodes_before: 2,
    nodes.nodes_after: 1,
    quantizing.node_quantised: 4,
    quantizing.operand_quantised: 3,
}.items())  # fmt: skip
