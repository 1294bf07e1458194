"""From options and a source of choices to a case."""

import numpy as np
from onnx import GraphProto, ModelProto, OperatorSetIdProto, numpy_helper

from refonnx.errors import ModelError
from refonnx.graph.build import lowest_ir_version, value_info
from refonnx.ops.core.context import Run
from refonnx.ops.core.define import MICROSOFT
from refonnx.runtime.execute import active
from refonnx.strategies.arrays import mostly_finite
from refonnx.strategies.case import Case
from refonnx.strategies.choices import Choices, SeededChoices
from refonnx.strategies.graph_builder import AddedNode, GraphBuilder, Model
from refonnx.strategies.node_builder import add_node, draw_operator
from refonnx.strategies.options import Combination, Options, Schema
from refonnx.strategies.patterns import add_pattern

_SYMBOLIC_SIZES = ({2}, {3}, {2, 3, 4}, set(range(2, 66)), set(range(66)))


def generate(options: Options, seed: int) -> Case:
    """The same case for the same options and seed, with no Hypothesis test around it."""
    return draw_case(options, SeededChoices(seed))[0]


def draw_case(options: Options, choices: Choices) -> tuple[Case, dict[str, Combination]]:
    """A case, and by name what each node is, in subgraphs too."""
    leader = choices.weighted(options.leaders)
    opsets = {
        domain: choices.weighted(
            options.opsets_for(leader) if domain == leader.rpartition(".")[0] else odds
        )
        for domain, odds in options.opsets.items()
        if odds
    }
    symbolic = not options.constant_shapes and choices.chance(0.2)
    sizes = frozenset(choices.pick(_SYMBOLIC_SIZES) if symbolic else ())
    graph = GraphBuilder(Model(choices, options, opsets, sizes))
    with active(Run(tolerate=_refuse)):
        graph.promised = options.min_nodes
        choices.unit(lambda: _extend(graph, graph.schema(leader)))
        while choices.unit(lambda: _go_on(graph)):
            pass
    nodes = [*graph.nodes, *graph.model.nested]
    return _finish(graph, nodes), {node.proto.name: node.combination for node in nodes}


def _refuse(violation: str) -> None:
    raise ModelError(violation)


def _go_on(graph: GraphBuilder) -> bool:
    enough = 1 / max(graph.options.max_nodes * 0.55, 3)
    if going := graph.promised > 0 or (graph.room > 0 and graph.choices.chance(1 - enough)):
        _extend(graph, None)
    return going


def _extend(graph: GraphBuilder, leader: Schema | None) -> None:
    """Add a node or a pattern. If its results are mostly NaN or infinite, mostly try again."""
    choices, options, start = graph.choices, graph.options, len(graph.nodes)
    undo = graph.checkpoint()
    for attempt in range(4):
        graph.special = options.special_values and attempt < 2
        graph.promised = max(graph.promised, 1)
        if not (choices.chance(0.08) and add_pattern(graph)):
            if leader:
                schema, dtype = leader, choices.weighted(options.types_for(leader))
            else:
                schema, dtype = draw_operator(graph, graph.menu)
            add_node(graph, schema, dtype)
            graph.promised -= 1
        node = graph.nodes[-1]
        if all(mostly_finite(x.value) for added in graph.nodes[start:] for x in added.results):
            return
        if attempt == 3 or (graph.special and (_reads_nothing(graph, node) or choices.chance(0.2))):
            if not (graph.special and choices.chance(0.3)):
                graph.pool[:] = [x for x in graph.pool if mostly_finite(x.value)]
            return
        undo()


def _reads_nothing(graph: GraphBuilder, node: AddedNode) -> bool:
    """The maximum of no elements is infinite, and too good an edge to drop."""
    first = graph.model.values[node.reads[0]] if node.reads else None
    return isinstance(first, np.ndarray) and not first.size


def _finish(graph: GraphBuilder, nodes: list[AddedNode]) -> Case:
    model, outputs = graph.model, graph.unread()
    inner = [result for result in graph.results() if result not in outputs]
    if inner and graph.choices.chance(0.2):
        outputs.append(graph.choices.pick(inner))
    domains = {"", *(node.proto.domain for node in nodes)}
    opsets = {domain: version for domain, version in model.opsets.items() if domain in domains}
    proto = ModelProto(
        # onnxruntime's operators take 4-bit integers in any opset.
        ir_version=max(lowest_ir_version(opsets), 10 if MICROSOFT in opsets else 0),
        opset_import=[OperatorSetIdProto(domain=d, version=v) for d, v in opsets.items()],
        graph=GraphProto(
            name="case",
            node=[node.proto for node in graph.nodes],
            input=[value_info(x.name, x.type) for x in model.inputs],
            output=[value_info(x.name, x.type) for x in outputs],
            value_info=[value_info(x.name, x.type) for x in graph.uninferred(outputs)],
            initializer=[numpy_helper.from_array(x.value, x.name) for x in model.initializers],
        ),
    )
    return Case(proto, {x.name: x.value for x in model.inputs})
