"""The mutants of a pattern that set off one of the backend's passes.

A rewrite can only go wrong where it still fires, and most patterns set off none. So one that does
is mutated again and again, and the mutations that the pass puts up with accumulate.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from refonnx.strategies.choices import SeededChoices
from refonnx.strategies.grow import Patterned, draw_mutant
from refonnx.strategies.patterns.draft import Draft

USUAL_SHARE = 0.03  # of patterns. A pass that fires in so many gets about a mutant for each node.
MOST_CHANGES = 3
MOST_GROWTH = 6  # nodes
ADOPTION = 0.5  # Otherwise the next mutant is a sibling, since a mutation may also hide a bug.


@dataclass(slots=True)
class Family:
    parent: Draft
    target: str  # the pass
    left: int  # mutants
    most_nodes: int
    changes: int = 1

    @classmethod
    def of(cls, parent: Draft, target: str, share: float, *, is_its_own: bool) -> Self:
        """`share` is that of all patterns which set the pass off.

        A pass that is not the pattern's own, such as the folding of constants, meets many others.
        """
        nodes, rarity = len(parent.steps), min(max(math.sqrt(USUAL_SHARE / share), 0.8), 2)
        mutants = round((3 + min(nodes, 9)) * (rarity if is_its_own else 0.1))
        return cls(parent, target, mutants, nodes + MOST_GROWTH)

    def draw(self, seed: int) -> Patterned | None:
        self.left -= 1
        return draw_mutant(self.parent, SeededChoices(seed), self.changes)

    def learn(self, mutant: Draft, fired: Sequence[str], seed: int) -> None:
        """Of a mutant that passed. While the pass goes on firing, more is changed at a time."""
        still_fires = self.target in fired
        self.changes = min(self.changes + 1, MOST_CHANGES) if still_fires else 1
        is_adopted = random.Random(f"adopt {seed}").random() < ADOPTION
        if still_fires and is_adopted and len(mutant.steps) <= self.most_nodes:
            self.parent = mutant
