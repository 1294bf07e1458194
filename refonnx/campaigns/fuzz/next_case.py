"""From a seed and what is known so far to the next case."""

import copy
import json
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np

from refonnx.campaigns.fuzz.causes import Cause
from refonnx.campaigns.fuzz.family import Family
from refonnx.campaigns.fuzz.knowledge import Knowledge
from refonnx.campaigns.fuzz.settings import Scope
from refonnx.campaigns.fuzz.traits import EMPTY, OF_VALUES, traits_of
from refonnx.graph.editable import EditableModel
from refonnx.graph.walk import stored_nodes
from refonnx.strategies.case import Case
from refonnx.strategies.choices import Odds, SeededChoices
from refonnx.strategies.grow import Patterned, draw_around_pattern, draw_by_rules
from refonnx.strategies.options import Combination, Options
from refonnx.strategies.patterns.draft import Draft
from refonnx.strategies.patterns.library import shelves

T = TypeVar("T")

CANDIDATES = 3  # for one case, at most
ENOUGH_PROMISE = 0.1  # twice that of a node that has nothing new about it
OPENING_DRAWS = 16
CASES_TO_COVER = 20  # for each operator: until then, most cases are single nodes
FEWEST_GRAPHS, MOST_GRAPHS = 0.15, 0.3  # of the cases that have no pattern
FEWEST_PATTERNS, MOST_PATTERNS = 0.6, 0.7  # of all cases
OWN_PATTERN_SHARE = 0.9  # where there are regions of own models
LARGE_SHARE = 0.15  # of the new patterns
NAMELESS_SHARE = 0.15  # Rewrites name their nodes after those that they replace.


@dataclass(frozen=True, slots=True)
class FuzzCase:
    case: Case
    nodes: tuple[Combination, ...]
    traits: tuple[str, ...] = ()  # of a case that was drawn as a single node
    patterns: tuple[str, ...] = ()  # A mutant of an earlier case has none.
    draft: Draft | None = None  # if it can have mutants

    @property
    def opset(self) -> int:
        return next(o.version for o in self.case.model.opset_import if not o.domain)


class _Variation(SeededChoices):
    """Cases of one seed share their operator, opset and type, and differ in all else."""

    def __init__(self, seed: int, variant: int) -> None:
        super().__init__(seed)
        self._next_seed = seed + (variant << 36) if variant else None

    def weighted(self, odds: Odds[T]) -> T:
        item = super().weighted(odds)
        if self._next_seed is not None and isinstance(item, np.dtype):
            super().__init__(self._next_seed)
            self._next_seed = None
        return item


@lru_cache(maxsize=4)
def _unsteered(scope: Scope, max_nodes: int | None) -> tuple[Options, list[Combination]]:
    options = scope.options(max_nodes)
    return options, list(options.combinations())


class CaseSource:
    def __init__(self, scope: Scope, knowledge: Knowledge, cases: int) -> None:
        self._scope, self._knowledge = scope, knowledge
        covered = min(1, cases / (CASES_TO_COVER * len(_unsteered(scope, 1)[0].ops)))
        share = FEWEST_GRAPHS + (MOST_GRAPHS - FEWEST_GRAPHS) * covered
        self._graph_share = share if scope.max_nodes != 1 else 0
        patterns = FEWEST_PATTERNS + (MOST_PATTERNS - FEWEST_PATTERNS) * covered
        patterns = OWN_PATTERN_SHARE if scope.regions else patterns
        self._pattern_share = patterns if scope.max_nodes != 1 else 0
        self._family: Family | None = None
        self._last_seed = 0

    @cached_property
    def _for_nodes(self) -> Options:
        options, nodes = _unsteered(self._scope, 1)
        return options.steered({node: self._knowledge.odds_alone(node) for node in nodes})

    @cached_property
    def _for_graphs(self) -> Options:
        options, nodes = _unsteered(self._scope, self._scope.max_nodes)
        return options.steered({node: self._knowledge.odds_in_a_graph(node) for node in nodes})

    @cached_property
    def _pattern_odds(self) -> dict[str, float]:
        return self._knowledge.pattern_odds(x.name for shelf in shelves().values() for x in shelf)

    def draw(self, seed: int, known: Sequence[Cause]) -> FuzzCase:
        if seed != self._last_seed + 1:  # What a run draws must not depend on an earlier one.
            self._family = None
        self._last_seed = seed
        for attempt in range(4):
            fuzzed = self._draw(seed + (attempt << 38), known)
            if not self._knowledge.refuses_opset(fuzzed.opset):
                break
        return fuzzed

    def follow(self, fuzzed: FuzzCase, fired: Sequence[str]) -> None:
        """Take note of the passes that the last case set off. It must be one that did not fail."""
        if fuzzed.draft is None:
            return
        if self._family:
            self._family.learn(fuzzed.draft, fired, self._last_seed)
        elif fired and fuzzed.patterns:
            knowledge = self._knowledge
            own = [name for name in fired if knowledge.is_own(name, fuzzed.patterns[0])]
            share, rarest = min((knowledge.share_of(name), name) for name in own or fired)
            self._family = Family.of(fuzzed.draft, rarest, share, is_its_own=bool(own))

    def opening(self, seed: int) -> FuzzCase:
        """A campaign's first case has ordinary values, so that even the shortest one tells.

        An empty tensor, a NaN or a huge number hides most errors.
        """
        for attempt in range(OPENING_DRAWS):
            fuzzed = self.draw(seed + (attempt << 31), ())
            if {EMPTY, *OF_VALUES}.isdisjoint(traits_of(EditableModel.of(*fuzzed.case))):
                break
        return fuzzed

    def _draw(self, seed: int, known: Sequence[Cause]) -> FuzzCase:
        chance = random.Random(f"kind {seed}").random
        wants_pattern = self._pattern_share and chance() < self._pattern_share
        if wants_pattern and (patterned := self._mutant(seed, chance) or self._new(seed, chance)):
            return patterned
        is_graph = chance() < self._graph_share
        options = copy.copy(self._for_graphs if is_graph else self._for_nodes)
        constant = (0.95 if is_graph else 0.7) if self._knowledge.wants_constants else 0.1
        options.constant_shapes = chance() < constant
        if is_graph:
            case, labels = draw_by_rules(options, SeededChoices(seed))
            return FuzzCase(case, tuple(labels.values()))
        passed_over = []
        for variant in range(CANDIDATES):
            fuzzed = _single(options, _Variation(seed, variant))
            promise = self._promise(fuzzed, known)
            if chance() < promise / ENOUGH_PROMISE:  # With luck, so that plain cases get a turn.
                return fuzzed
            passed_over.append((promise, fuzzed))
        return max(passed_over, key=lambda pair: pair[0])[1]

    def _mutant(self, seed: int, chance: Callable[[], float]) -> FuzzCase | None:
        while self._family and (left := self._family.left) > 0:
            drawn = self._family.draw(seed + (left << 40))
            if drawn and (fuzzed := self._unless_refused(drawn, chance)):
                return fuzzed
        self._family = None
        return None

    def _new(self, seed: int, chance: Callable[[], float]) -> FuzzCase | None:
        options = copy.copy(_unsteered(self._scope, self._scope.max_nodes)[0])
        options.constant_shapes = self._knowledge.wants_constants and chance() < 0.7
        options.pattern_odds = self._pattern_odds
        taken = options.opsets[""].only(lambda x: not self._knowledge.refuses_opset(x))
        options.opsets = options.opsets | {"": taken or options.opsets[""]}
        large = chance() < LARGE_SHARE
        for variant in range(CANDIDATES):
            choices = SeededChoices(seed + (variant << 36))
            if not (drawn := draw_around_pattern(options, choices, large=large)):
                break
            if fuzzed := self._unless_refused(drawn, chance):
                return fuzzed
        return None

    def _unless_refused(self, drawn: Patterned, chance: Callable[[], float]) -> FuzzCase | None:
        """One with a node that the backend refuses is mostly drawn anew."""
        nodes = tuple(drawn.labels.values())
        if chance() >= 4 * min(map(self._knowledge.odds_alone, nodes)):
            return None
        if chance() < NAMELESS_SHARE:
            for node in stored_nodes(drawn.case.model):
                node.ClearField("name")
        return FuzzCase(drawn.case, nodes, patterns=drawn.patterns, draft=drawn.draft)

    def _promise(self, fuzzed: FuzzCase, known: Sequence[Cause]) -> float:
        operator, traits = fuzzed.nodes[0].operator, set(fuzzed.traits)
        causes = (cause for cause in known if cause.operators in ((), (operator,)))
        repeats = any(cause.needs and traits.issuperset(cause.needs) for cause in causes)
        return self._knowledge.promise(operator, fuzzed.traits) * (0.05 if repeats else 1)


def _single(options: Options, choices: SeededChoices) -> FuzzCase:
    case, labels = draw_by_rules(options, choices)
    draft = EditableModel.of(*case, typed=False)
    operands = (item for node in draft.nodes for item in enumerate(node.input[1:4], 1))
    fed = {f"operand {position} fed" for position, name in operands if name in case.feeds}
    return FuzzCase(case, tuple(labels.values()), (*traits_of(draft), *sorted(fed)))


@lru_cache(maxsize=2)
def case_source_for(scope: Scope, tallies: str, cases: int) -> CaseSource:
    """Steering takes a while, and the batches of one round share it."""
    return CaseSource(scope, Knowledge(json.loads(tallies)), cases)
