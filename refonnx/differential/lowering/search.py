"""Finding few nodes to keep in float32, in a number of runs that does not grow with the model."""

import math
from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from typing import NamedTuple, TypeAlias

from refonnx.differential.lowering.trials import Trials

Unit: TypeAlias = Sequence[str]  # nodes that are kept together, or not at all

MOST_TRIALS = 240  # From then on, blocks are kept whole.
MOST_RELEASES = 40


class Block(NamedTuple):
    units: Sequence[Unit]
    effect: float  # on the outputs, if only these are converted

    @property
    def nodes(self) -> list[str]:
        return list(chain.from_iterable(self.units))


def blocks_to_keep(
    trials: Trials, nodes: Collection[str], groups: Sequence[Unit], goal: float
) -> list[Block]:
    """Of `nodes`, the block that harms most is halved until the rest stay under `goal`.

    `groups` are those that are most likely to harm.
    """

    def measured(units: Sequence[Unit]) -> Block:
        return Block(units, trials.error(list(chain.from_iterable(units))))

    def error_of(blocks: Iterable[Block]) -> float:
        return trials.error([node for block in blocks for node in block.nodes])

    suspects = [unit for group in groups if (unit := [x for x in group if x in nodes])]
    taken = set(chain.from_iterable(suspects))
    others = [[node] for node in nodes if node not in taken]
    lowered, kept = [measured(units) for units in (suspects, others) if units], []
    # Rounding errors add up as squares. That estimate says when a real trial is worth its run.
    while math.hypot(*(block.effect for block in lowered)) > goal or error_of(lowered) > goal:
        if trials.count < MOST_TRIALS:
            worst = max(lowered, key=lambda block: block.effect)
        else:
            worst = max(lowered, key=lambda block: block.effect / math.sqrt(len(block.nodes)))
        lowered.remove(worst)
        if (half := len(worst.units) // 2) and trials.count < MOST_TRIALS:
            lowered += measured(worst.units[:half]), measured(worst.units[half:])
        else:
            kept.append(worst)
    # What harms alone may be harmless among the rest, as one half of a clipped mask is.
    for block in sorted(kept, key=lambda block: block.effect)[:MOST_RELEASES]:
        if error_of([*lowered, block]) <= goal:
            kept.remove(block)
            lowered.append(block)
    return kept
