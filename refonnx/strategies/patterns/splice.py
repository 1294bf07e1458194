"""Draw a pattern, mutate it, and add it to a graph."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from onnx.parser import ParseError

from refonnx.errors import RefOnnxError
from refonnx.graph.build import passes_checker
from refonnx.strategies.arrays import mostly_finite
from refonnx.strategies.choices import Odds
from refonnx.strategies.graph_builder import GraphBuilder, Operand
from refonnx.strategies.patterns.draft import Draft, Source, Step
from refonnx.strategies.patterns.expand import expand
from refonnx.strategies.patterns.library import Pattern, stock_of
from refonnx.strategies.patterns.mutations import FRAMES, MUTATIONS, Mutation
from refonnx.strategies.patterns.sizes import Misfit, Sizes
from refonnx.values.dtypes import BOOL, Array, DType, is_float

ATTEMPTS = 5
MOST_NODES = 100  # in a pattern, where the caller sets no limit
_CHANGES = Odds({0: 16, 1: 44, 2: 28, 3: 12}.items())
_SMALL_ELEMENTS, _LARGE_ELEMENTS = 2**14, 2**20  # in any value


def _new_draft(graph: GraphBuilder, dtype: DType, *, large: bool, given: bool) -> Draft:
    """A pattern that is `given` has sizes of its own, which may be large."""
    choices, options = graph.choices, graph.options
    operators = options.pattern_operators
    stock = stock_of(operators, graph.model.opsets[""], dtype)
    sizes = Sizes(choices, large=large)
    most = _LARGE_ELEMENTS if large or given else _SMALL_ELEMENTS
    return Draft(graph, dtype, stock, sizes, operators, most, choices.chance(0.12))


def add_pattern(
    graph: GraphBuilder, dtype: DType, pattern: Pattern | None = None, *, large: bool = False
) -> Draft | None:
    """Add one, by default of the library, if the options and the room allow any.

    It starts from a value that the graph has, where one fits.
    """
    room = _room(graph)
    stock = stock_of(graph.options.pattern_operators, graph.model.opsets[""], dtype)
    if not (menu := Odds([(pattern, 1)]) if pattern else stock.menu(room, large=large)):
        return None
    for attempt in range(ATTEMPTS):
        undo = graph.checkpoint()
        try:
            draft = _new_draft(graph, dtype, large=large, given=pattern is not None)
            chosen = _chosen(graph, menu)
            _begin(draft, chosen, afresh=attempt >= ATTEMPTS - 2)
            _check(draft, room)
            for frame in FRAMES:
                if graph.choices.chance(0.3):
                    draft = _changed(draft, frame, room) or draft
            for _ in range(graph.choices.weighted(_CHANGES)):
                draft = graph.choices.unit(lambda: _mutated(draft, room))  # noqa: B023
            _insert(draft, room if graph.options.bounded else 2 * room)
        except (Misfit, RefOnnxError):
            undo()
        else:
            graph.model.patterns.append(chosen.name)
            return draft
    return None


def add_mutant(graph: GraphBuilder, parent: Draft, changes: int) -> Draft | None:
    """Add a pattern that stood alone in another graph of these opsets, with more mutations."""
    draft, room = parent.copy(), _room(graph)
    draft.graph, draft.sizes = graph, Sizes(graph.choices, large=False)
    start = draft
    for _ in range(changes):
        draft = _mutated(draft, room)
    try:
        if draft is not start:
            _insert(draft, room if graph.options.bounded else 2 * room)
            return draft
    except (Misfit, RefOnnxError):
        pass
    return None


def _room(graph: GraphBuilder) -> int:
    return graph.room + graph.promised if graph.options.bounded else MOST_NODES


def _chosen(graph: GraphBuilder, menu: Odds[Pattern]) -> Pattern:
    """By rejection, since menus are shared and a campaign's odds keep changing."""
    odds = graph.options.pattern_odds
    most = max(odds.values(), default=1)
    while True:
        pattern = graph.choices.weighted(menu)
        if not odds or graph.choices.chance(odds.get(pattern.name, 1) / most):
            return pattern


def is_valid(graph: GraphBuilder, dtype: DType, pattern: Pattern) -> bool:
    """Whether one instance, with no mutation, can be added to the graph."""
    draft = _new_draft(graph, dtype, large=False, given=True)
    draft.edges = False
    try:
        _begin(draft, pattern, afresh=True)
        _check(draft, MOST_NODES)
        _insert(draft, 2 * MOST_NODES)
    except (Misfit, RefOnnxError, ParseError):
        return False
    return True


def _begin(draft: Draft, pattern: Pattern, *, afresh: bool) -> None:
    def fits(x: Operand) -> bool:
        if not (x.is_tensor and x.settled and x.value.dtype == draft.dtype):
            return False
        return bool(x.value.size) and mostly_finite(x.value)

    old = [] if afresh else draft.graph.candidates(fits)[:1]
    draft.outputs = expand(draft, pattern, [draft.leaf(x.value, x) for x in old])
    draft.settle()


def _mutated(draft: Draft, room: int) -> Draft:
    for _ in range(3):
        mutation = draft.graph.choices.weighted(MUTATIONS)
        if changed := _changed(draft, mutation, room) or _changed(draft, mutation, room):
            return changed
    return draft


def _changed(draft: Draft, mutation: Mutation, room: int) -> Draft | None:
    try:
        mutation(changed := draft.copy())
        changed.settle()
        _check(changed, room)
    except Misfit:
        return None
    return changed


def _check(draft: Draft, room: int) -> None:
    """What the options ask of the whole, and that a fault could show in the results."""
    options = draft.graph.options
    if len(draft.steps) > room:
        raise Misfit
    if options.dtypes and options.dtypes.isdisjoint(map(draft.dtype_of, draft.steps)):
        raise Misfit
    if not all(mostly_finite(draft.values[name]) for name in draft.outputs):
        raise Misfit
    if options.constant_shapes:
        for step in draft.steps:
            if any(draft.leaves.get(name) != "constant" for name in _sizing(draft, step)):
                raise Misfit


def _sizing(draft: Draft, step: Step) -> list[str]:
    """The operands that are shapes, axes or counts. Indices and conditions only pick elements."""
    facts, signature = step.schema.facts, step.schema.signature
    steering = ((at, name) for at, name in enumerate(step.inputs) if name and at in facts.steers)
    return [x for at, x in steering if signature.input(at).name not in ("indices", "condition")]


def _insert(draft: Draft, room: int) -> None:
    graph, choices, start = draft.graph, draft.graph.choices, len(draft.graph.nodes)
    branches = "If" in draft.operators and graph.has("If", draft.dtype) and choices.chance(0.03)
    # Constant nodes take only the room that the pattern leaves.
    promised, graph.promised = graph.promised, max(graph.promised, len(draft.steps))
    graph.allowance += 0 if graph.options.bounded else len(draft.steps) + len(draft.leaves)
    as_nodes = choices.chance(0.15)
    leaves = {
        name: _operand(graph, draft.values[name], source, as_node=as_nodes)
        for name, source in draft.leaves.items()
    }
    if branches:
        results = _in_branches(draft, lambda body: _add_steps(body, draft, leaves))
    else:
        named = zip(draft.outputs, _add_steps(graph, draft, leaves), strict=True)
        results = [_captured(draft, x) if name in draft.captured else x for name, x in named]
    added = len(graph.nodes) - start
    graph.promised = max(promised - added, 0)
    graph.allowance -= 0 if graph.options.bounded else len(draft.steps) + len(draft.leaves) - added
    graph.exposed += _also_read(draft, results)
    # Every result is declared, so that no later node builds on a shape that ONNX infers otherwise.
    if added > room or not passes_checker(graph.as_model(list(graph.results()))):
        raise Misfit
    for result in results:
        graph.offer(result)


def _also_read(draft: Draft, results: Sequence[Operand]) -> list[Operand]:
    read = {name for _, _, name in draft.readers()}
    return [x for name, x in zip(draft.outputs, results, strict=True) if name in read]


def _operand(graph: GraphBuilder, x: Array, source: Source, *, as_node: bool) -> Operand:
    if isinstance(source, Operand):
        return source
    if source == "constant":
        return graph.source(x, "Constant" if as_node else "initializer")
    operand = graph.source(x, "input", symbolic=source == "input")
    if source == "overridden":  # Shape inference reads a default, so only floats differ from it.
        stale = np.ones_like(x) if is_float(x.dtype) and x.size > 4 else x
        stale = np.zeros_like(x) if is_float(x.dtype) and not x.ndim else stale
        graph.model.initializers.append(replace(operand, value=stale))
    return operand


def _add_steps(graph: GraphBuilder, draft: Draft, leaves: dict[str, Operand]) -> list[Operand]:
    operands = dict(leaves)
    known = {"", *(name for name, source in draft.leaves.items() if source == "constant")}
    for step in draft.steps:
        facts = step.schema.facts
        results = graph.add(
            step.schema,
            draft.dtype_of(step),
            [operands.get(name) for name in step.inputs],
            step.attributes,
            [True] * len(step.outputs),
            static=not facts.sized_by_data and known.issuperset(_sizing(draft, step)),
            settled=not facts.random,
        )
        operands.update(zip(step.outputs, results, strict=True))
        if known.issuperset(step.inputs):
            known.update(step.outputs)
    return [operands[name] for name in draft.outputs]


def _captured(draft: Draft, x: Operand) -> Operand:
    dtype, identity = x.value.dtype, draft.schema("Identity")
    if not (draft.graph.has("If", dtype) and draft.graph.has("Identity", dtype)):
        raise Misfit
    return _in_branches(draft, lambda body: body.add(identity, dtype, [x], {}))[0]


def _in_branches(draft: Draft, fill: Callable[[GraphBuilder], list[Operand]]) -> list[Operand]:
    """The same nodes in both branches of an If, so that what they read is of an outer scope."""
    graph, bodies = draft.graph, {}
    for branch in ("then_branch", "else_branch"):
        body = graph.nested()
        results = fill(body)
        bodies[branch] = body.as_body(results)
    truth = np.array(graph.choices.chance(0.5), BOOL)
    condition = graph.source(truth, graph.choices.pick(("input", "initializer")))
    static, settled = all(x.static for x in results), all(x.settled for x in results)
    outputs = [True] * len(results)
    return graph.add(
        graph.schema("If"),
        draft.dtype,
        [condition],
        bodies,
        outputs,
        static=static,
        settled=settled,
    )
