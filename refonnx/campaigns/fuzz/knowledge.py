"""What a campaign has learnt about its backend, and the odds that follow from it.

It is a table of counts by subject: an operator, a type, a version, a trait, or several of these.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from refonnx.differential.comparison import FAULTS, Verdict
from refonnx.strategies.options import Combination

LEAST_ODDS = 0.002  # Never none: a refusal may have been put down to the wrong thing.
RARE_SHARE = 0.004  # of the cases with a pattern: a pass that fires in fewer is rare
LIFT = 2  # A pass is a pattern's own if it fires so many times as often there as elsewhere.
FAVOUR = 3  # A pattern is drawn at most this many times more, on top of its own share.
_ABOUT_CONSTANTS = re.compile(r"const|dynamic|static|variable|\bknown|determined", re.I)
_ABOUT_OPSET = re.compile(r"\bopset\b|IR version", re.I)
_USUAL_TYPES = ("float32", "int64", "bool", "string", "uint8")
_NOTHING = (0, 0, 0)


@dataclass(slots=True)
class Knowledge:
    # For each subject: cases that the backend took, those of them that failed, and those refused.
    tallies: dict[str, list[int]] = field(default_factory=dict)

    def add(self, other: Mapping[str, Sequence[int]]) -> None:
        for subject, counts in other.items():
            known = self.tallies.get(subject, _NOTHING)
            self.tallies[subject] = [a + b for a, b in zip(known, counts, strict=True)]

    def learn(
        self,
        verdict: Verdict,
        message: str,
        opset: int,
        nodes: Sequence[Combination],
        traits: Sequence[str],
    ) -> None:
        """`nodes` are those to which the verdict applies. Only a single node has `traits`."""
        refused = verdict == Verdict.UNSUPPORTED
        subjects = [f"opset {opset}"]
        for node in () if refused and _ABOUT_OPSET.search(message) else nodes:
            subjects += _trait_subjects(node.operator, traits)
            if refused and _ABOUT_CONSTANTS.search(message):
                subjects.append("constants")
                continue
            subjects += [_typed(node), _exact(node), f"type {node.dtype}"]
            # That a rare type is refused says little about the operator.
            if not refused or node.dtype in _USUAL_TYPES or re.search("(?i)operator", message):
                subjects += [node.operator, _versioned(node)]
        counts = (0, 0, 1) if refused else (1, int(verdict in FAULTS), 0)
        self.add(dict.fromkeys(subjects, counts))

    def learn_passes(self, patterns: Sequence[str], fired: Sequence[str]) -> None:
        subjects = [f"pass {name}" for name in fired if patterns]
        for pattern in patterns:
            subjects += ["patterns", f"pattern {pattern}"]
            subjects += [f"pattern {pattern} sets off {name}" for name in fired]
        self.add(dict.fromkeys(subjects, (1, 0, 0)))

    def share_of(self, name: str) -> float:
        """Of the patterns, those that set this pass off. Before any is known, it is a few."""
        return (self._of(f"pass {name}")[0] + 1) / (self._of("patterns")[0] + 20)

    def is_own(self, name: str, pattern: str) -> bool:
        """Whether the pattern sets this pass off far more often than others do."""
        times, tries = (self._of(f"pattern {pattern}{x}")[0] for x in (f" sets off {name}", ""))
        return times + 1 > LIFT * self.share_of(name) * (tries + 1)

    def pattern_odds(self, patterns: Iterable[str]) -> dict[str, float]:
        """Toward what the backend rewrites, above all by a rare pass. Empty if it does not tell.

        Nothing says which pattern a silent pass waits for, so those that were tried least go first.
        """
        appeal: dict[str, float] = {}
        for subject in self.tallies:
            pattern, found, name = subject.removeprefix("pattern ").partition(" sets off ")
            if found:
                worth = (1 + min(RARE_SHARE / self.share_of(name), 1)) / 2
                worth *= self.is_own(name, pattern)
                appeal[pattern] = max(appeal.get(pattern, 0), worth)
        tries = {name: self._of(f"pattern {name}")[0] for name in patterns if appeal}
        return {x: 1 + FAVOUR * max(appeal.get(x, 0), 4 / (4 + n)) for x, n in tries.items()}

    def _of(self, subject: str) -> Sequence[int]:
        return self.tallies.get(subject, _NOTHING)

    def _hope(self, subject: str, decay: float) -> float:
        """Falls with each refusal, until one case is taken."""
        taken, _, refused = self._of(subject)
        return 1.0 if taken else decay**refused

    def _support(self, node: Combination) -> float:
        taken, _, refused = self._of(_exact(node))
        if taken:
            return (taken + 1) / (taken + refused + 1)
        odds = 0.5**refused * self._hope(_typed(node), 0.4) * self._hope(_versioned(node), 0.7)
        return odds * self._hope(node.operator, 0.5) * self._hope(f"type {node.dtype}", 0.75)

    def _health(self, node: Combination) -> float:
        tallies = self._of(_typed(node)), self._of(f"type {node.dtype}")
        return min(1 - failed / (taken + 2) for taken, failed, _ in tallies)

    def odds_alone(self, node: Combination) -> float:
        """Toward what is new. What keeps failing is still tried: it may have a second bug."""
        novelty = 1 + 1 / (1 + self._of(_exact(node))[0])
        return max(self._support(node) * max(self._health(node), 0.15) * novelty, LEAST_ODDS)

    def odds_in_a_graph(self, node: Combination) -> float:
        """Toward what works alone, since one bad node wastes the whole graph."""
        proven = 1 if self._of(_typed(node))[0] else 0.05
        return max(self._support(node) * self._health(node) ** 8 * proven, LEAST_ODDS / 10)

    def refuses_opset(self, opset: int) -> bool:
        return self._hope(f"opset {opset}", 0.5) < 0.02

    @property
    def wants_constants(self) -> bool:
        return self._of("constants")[2] >= 5

    def promise(self, operator: str, traits: Sequence[str]) -> float:
        """Of one case among others of its operator: high if new, low if likely to be refused."""
        subjects = _trait_subjects(operator, traits)
        novelty = sum(1 / (1 + sum(self._of(subject))) ** 2 for subject in subjects)
        promise = 0.05 + novelty / (1 + len(traits))
        for trait in traits:
            promise *= self._hope(f"{operator} with {trait}", 0.3)
        return promise

    def unsupported(self, operators: Iterable[str]) -> list[str]:
        """Those that were refused several times, and never taken."""
        return [name for name in operators if self._hope(name, 0.5) < 0.3]


def _versioned(node: Combination) -> str:
    return f"{node.operator}-{node.version}"


def _typed(node: Combination) -> str:
    return f"{node.operator} {node.dtype}"


def _exact(node: Combination) -> str:
    return f"{node.operator}-{node.version} {node.dtype}"


def _trait_subjects(operator: str, traits: Sequence[str]) -> list[str]:
    pairs = map(" and ".join, combinations(traits, 2))
    return [f"{operator} with {trait}" for trait in (*traits, *pairs)]
