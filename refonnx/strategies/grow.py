"""From options and a source of choices to a case."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

import numpy as np

from refonnx.errors import ModelError
from refonnx.ops.core.context import Run
from refonnx.ops.core.registry import as_dtype
from refonnx.runtime.execute import active
from refonnx.strategies.arrays import mostly_finite
from refonnx.strategies.case import Case
from refonnx.strategies.choices import Choices, Odds, SeededChoices
from refonnx.strategies.graph_builder import AddedNode, GraphBuilder, Model
from refonnx.strategies.node_builder import add_node, draw_operator
from refonnx.strategies.options import Combination, Options, Region, Schema
from refonnx.strategies.patterns.draft import Draft
from refonnx.strategies.patterns.library import Pattern
from refonnx.strategies.patterns.splice import add_mutant, add_pattern, is_valid
from refonnx.values.dtypes import DType

# A case, and by name what each node is, in subgraphs too.
Labelled: TypeAlias = tuple[Case, dict[str, Combination]]

PATTERN_SHARE = 0.3
REGION_SHARE = 0.85  # of the cases with a pattern, where the caller has regions
_SYMBOLIC_SIZES = ({2}, {3}, {2, 3, 4}, set(range(2, 66)), set(range(66)))
# A rewrite lists the versions that it matches, and exporters write the older ones most.
_PATTERN_OPSETS = {21: 20, 17: 16, 13: 12, 18: 12, 14: 6, 19: 6, 20: 6, 22: 5, 23: 5, 11: 5, 12: 6}
_PATTERN_TYPES = {"float32": 120, "float16": 26, "float64": 20, "int32": 7, "int64": 7}
_PATTERN_TYPES |= {"uint8": 3, "int8": 3, "bfloat16": 2, "int16": 1, "uint32": 1, "uint64": 1}
_MOST_IN_A_PARENT = 2**14  # elements
_MOST_BYTES = 2**25  # in one tensor, which a mutated size could otherwise pass by far


class Patterned(NamedTuple):
    case: Case
    labels: dict[str, Combination]
    patterns: tuple[str, ...]  # their names. A mutant has none.
    draft: Draft | None  # if the graph is just one small pattern, which can then have mutants


def generate(options: Options, seed: int) -> Case:
    """The same case for the same options and seed, with no Hypothesis test around it."""
    return draw_case(options, SeededChoices(seed))[0]


def draw_case(options: Options, choices: Choices) -> Labelled:
    patterned = options.max_nodes > 1 and choices.chance(PATTERN_SHARE)
    drawn = draw_around_pattern(options, choices) if patterned else None
    return (drawn.case, drawn.labels) if drawn else draw_by_rules(options, choices)


def draw_by_rules(options: Options, choices: Choices) -> Labelled:
    """Node by node, each by its operator's rule."""
    leader = choices.weighted(options.leaders)
    graph = _new_graph(options, choices, leader.rpartition(".")[0], options.opsets_for(leader))
    with active(Run(tolerate=_refuse)):
        choices.unit(lambda: _extend(graph, graph.schema(leader)))
        while choices.unit(lambda: _go_on(graph)):
            pass
    return _finish(graph)


def draw_around_pattern(
    options: Options, choices: Choices, *, large: bool = False
) -> Patterned | None:
    """None if the options allow no pattern. `large` is of a real size."""
    with _trying():
        return _around_pattern(options, choices, large)


def draw_mutant(parent: Draft, choices: Choices, changes: int) -> Patterned | None:
    """The pattern with so many more mutations, or None if those that were tried did not fit."""
    old = parent.graph.model
    graph = GraphBuilder(Model(choices, old.options, old.opsets, old.symbolic))
    with _trying():
        draft = add_mutant(graph, parent, changes)
    return Patterned(*_finish(graph), (), draft) if draft else None


def can_draw(options: Options, region: Region) -> bool:
    """Whether a region is valid as it stands."""
    opset = Odds([(region.opset, 1)])
    with _trying():
        graphs = (_new_graph(options, SeededChoices(seed), "", opset) for seed in range(2))
        return any(is_valid(x, as_dtype(region.dtype), Pattern.of(region.text)) for x in graphs)


@contextmanager
def _trying() -> Iterator[None]:
    with active(Run(tolerate=_refuse, memory=_MOST_BYTES)), np.errstate(all="ignore"):
        yield


def _new_graph(
    options: Options, choices: Choices, domain: str, odds: Odds[int], *, named_sizes: float = 0.2
) -> GraphBuilder:
    """`odds` are those of the opset of one domain. `named_sizes` is the chance of symbolic ones."""
    ranges = options.opsets | {domain: odds}
    opsets = {name: choices.weighted(odds) for name, odds in ranges.items() if odds}
    symbolic = not options.constant_shapes and choices.chance(named_sizes)
    sizes = frozenset(choices.pick(_SYMBOLIC_SIZES) if symbolic else ())
    graph = GraphBuilder(Model(choices, options, opsets, sizes))
    graph.promised = options.min_nodes
    return graph


def _around_pattern(options: Options, choices: Choices, large: bool) -> Patterned | None:
    """Mostly the pattern alone, since any other node may be one that the backend refuses."""
    versions = (v for v in options.opsets[""].items if v >= 7)
    opsets = Odds((v, _PATTERN_OPSETS.get(v, 1.5 if v >= 15 else 0.4)) for v in versions)
    named = options.dtypes or map(as_dtype, _PATTERN_TYPES)
    weights = {dtype: _PATTERN_TYPES.get(dtype.name, 1) for dtype in named}
    types = Odds(sorted(weights.items(), key=lambda item: (-item[1], item[0].name)))
    pattern = None
    if options.regions and not large and choices.chance(REGION_SHARE):
        region = choices.pick(options.regions)
        pattern = Pattern.of(region.text)
        opsets = opsets.only(region.opset.__eq__) or opsets
        if not choices.chance(0.15):
            types = types.only(lambda dtype: dtype == as_dtype(region.dtype)) or types
    if not opsets:
        return None
    # Some rewrites need static sizes, and then take the nodes that others would have matched.
    graph = _new_graph(options, choices, "", opsets, named_sizes=0.3)
    dtype = choices.weighted(types)
    if not large and graph.room > 2 and choices.chance(0.08):
        choices.unit(lambda: _lead_in(graph, dtype))
    is_first = not graph.nodes
    if not (draft := choices.unit(lambda: add_pattern(graph, dtype, pattern, large=large))):
        return None
    length = len(graph.nodes)
    if not large and choices.chance(0.2):
        choices.unit(lambda: add_pattern(graph, dtype))
    more = not large and choices.chance(0.12)
    while (more or graph.promised) and graph.menu and choices.unit(lambda: _go_on(graph)):
        more = more and choices.chance(0.5)
    if graph.promised:
        return None
    is_small = sum(x.size for x in draft.values.values()) <= _MOST_IN_A_PARENT
    is_parent = is_first and is_small and len(graph.nodes) == length
    return Patterned(*_finish(graph), tuple(graph.model.patterns), draft if is_parent else None)


def _lead_in(graph: GraphBuilder, dtype: DType) -> None:
    """A node of any operator, for a pattern to start from."""
    if menu := graph.menu.only(lambda schema: dtype in graph.options.types_for(schema).weights):
        graph.promised = max(graph.promised, 1)
        add_node(graph, graph.choices.weighted(menu), dtype)
        graph.promised -= 1


def _refuse(violation: str) -> None:
    raise ModelError(violation)


def _go_on(graph: GraphBuilder) -> bool:
    enough = 1 / max(graph.options.max_nodes * 0.55, 3)
    if going := graph.promised > 0 or (graph.room > 0 and graph.choices.chance(1 - enough)):
        _extend(graph, None)
    return going


def _extend(graph: GraphBuilder, leader: Schema | None) -> None:
    """Add a node. If its results are mostly NaN or infinite, mostly try again."""
    choices, options, start = graph.choices, graph.options, len(graph.nodes)
    undo = graph.checkpoint()
    for attempt in range(4):
        graph.special = options.special_values and attempt < 2
        graph.promised = max(graph.promised, 1)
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


def _finish(graph: GraphBuilder) -> Labelled:
    outputs = list(dict.fromkeys([*graph.unread(), *graph.exposed]))
    inner = [result for result in graph.results() if result not in outputs]
    # A pattern has mutations of its own for that.
    if inner and not graph.allowance and graph.choices.chance(0.2):
        outputs.append(graph.choices.pick(inner))
    case = Case(graph.as_model(outputs), {x.name: x.value for x in graph.model.inputs})
    return case, {x.proto.name: x.combination for x in (*graph.nodes, *graph.model.nested)}
