"""Matching in time linear in the text: Thompson's construction, with its steps remembered."""

from functools import lru_cache

from refonnx.ops.core.checks import require
from refonnx.ops.core.context import check_deadline
from refonnx.ops.regex.characters import PERL, CharSet
from refonnx.ops.regex.syntax import Anchor, Choice, Node, Repeat, parse

_MAX_STATES = 500_000
_ACCEPT = 0


class Automaton:
    def __init__(self, pattern: str) -> None:
        # Each state has a condition (None always holds) and the states that follow if it holds.
        self._states: list[tuple[CharSet | Anchor | None, list[int]]] = [(None, [])]
        self._start = frozenset({self._build(parse(pattern), _ACCEPT)})
        self._step = lru_cache(maxsize=4096)(self._advance)

    def matches(self, text: str) -> bool:
        states, before = self._start, ""
        for char in text:
            states, before = self._step(states, before, char)
            if not states:
                return False
        return _ACCEPT in self._closure(states, before, "")

    def _add(self, condition: CharSet | Anchor | None, following: list[int]) -> int:
        require(len(self._states) < _MAX_STATES, "the pattern is too large")
        self._states.append((condition, following))
        return len(self._states) - 1

    def _build(self, node: Node, then: int) -> int:
        """The state from which `node` is matched on the way to `then`."""
        if isinstance(node, Choice):
            starts = []
            for option in node.options:
                starts.append(then)
                for item in reversed(option):
                    starts[-1] = self._build(item, starts[-1])
            return self._add(None, starts)
        if not isinstance(node, Repeat):
            return self._add(node, [then])
        start, required = then, node.least
        if node.most is None:
            exits = [then]
            loop = self._add(None, exits)
            exits.append(self._build(node.body, loop))
            start, required = exits[1] if required else loop, required - 1
        else:
            for _ in range(node.most - required):
                start = self._add(None, [self._build(node.body, start), then])
        for _ in range(required):
            start = self._build(node.body, start)
        return start

    def _closure(self, states: frozenset[int], before: str, after: str) -> set[int]:
        """The states within reach between two characters, where "" is an end of the text."""
        check_deadline()
        holds = {
            "A": not before,
            "z": not after,
            "^": before in ("", "\n"),
            "$": after in ("", "\n"),
            "b" if bool(PERL["w"](before)) != bool(PERL["w"](after)) else "B": True,
        }
        reached, pending = set(), list(states)
        while pending:
            if (state := pending.pop()) not in reached:
                reached.add(state)
                condition, following = self._states[state]
                if not condition or (isinstance(condition, Anchor) and holds.get(condition.kind)):
                    pending += following
        return reached

    def _advance(
        self, states: frozenset[int], before: str, char: str
    ) -> tuple[frozenset[int], str]:
        """The states after `char`, and a character that anchors cannot tell from it."""
        reached = map(self._states.__getitem__, self._closure(states, before, char))
        following = frozenset(then[0] for test, then in reached if callable(test) and test(char))
        return following, "a" if PERL["w"](char) else char if char == "\n" else " "
