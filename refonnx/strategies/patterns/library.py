"""The patterns, which are ONNX text with room for choices. docs/strategies.md has the notation."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import resources

from refonnx.strategies.choices import Choices, Odds
from refonnx.strategies.options import schema_at
from refonnx.values.dtypes import FLOAT32, DType

NOTHING = "_"  # in place of a node, an operand or an attribute
_ATOM = r'(?:(?<![\w.+*-])[\w.+*-]+|\[[^\]]*\]|"[^"]*")'
_ALTERNATIVES = re.compile(rf"{_ATOM}(?:\|{_ATOM})+")
_OPERATOR = re.compile(r"= ([\w.|]+)[<(]")
_OPSETS = re.compile(r"# opsets ([\d ]+)")
_START = re.compile(r"^(?=\w)", re.MULTILINE)


@dataclass(frozen=True, slots=True, eq=False)
class Pattern:
    name: str
    text: str
    nodes: tuple[tuple[str, ...], ...]  # for each, the operators or patterns that it may be
    opsets: tuple[int, ...]  # in which it is drawn more often, since rewrites match it only there

    @classmethod
    def of(cls, text: str) -> "Pattern":
        opsets = tuple(map(int, " ".join(_OPSETS.findall(text)).split()))
        text = re.sub("#.*", "", text)
        nodes = tuple(tuple(found.split("|")) for found in _OPERATOR.findall(text))
        return cls(text.partition(" ")[0], text, nodes, opsets)


@cache
def shelves() -> Mapping[str, tuple[Pattern, ...]]:
    """By the name of their file."""
    files = sorted(resources.files(__package__).iterdir(), key=lambda file: file.name)
    texts = {f.name: f.read_text("utf-8") for f in files if f.name.endswith(".onnxtxt")}
    return {
        name.partition(".")[0]: tuple(map(Pattern.of, _START.split(text)[1:]))
        for name, text in texts.items()
    }


@cache
def forms_of(name: str) -> tuple[Pattern, ...]:
    """Patterns of one name are forms of one thing."""
    return tuple(x for shelf in shelves().values() for x in shelf if x.name == name)


def is_operator(name: str) -> bool:
    return name.rpartition(".")[2][0].isupper()


@cache
def siblings(operator: str) -> tuple[str, ...]:
    """The operators that some pattern takes in place of this one."""
    nodes = (node for shelf in shelves().values() for x in shelf for node in x.nodes)
    found = {name for node in nodes if operator in node for name in node if is_operator(name)}
    return tuple(sorted(found - {operator}))


class Stock:
    """What can be made of the library with certain operators, in one opset and type."""

    def __init__(self, operators: frozenset[str], opset: int, dtype: DType) -> None:
        self._operators, self._opset, self._dtype = operators, opset, dtype
        self._least: dict[str, float] = {NOTHING: 0}
        self._menus: dict[tuple[int, float], Odds[Pattern]] = {}

    def least_nodes(self, name: str) -> float:
        """Of an operator, or of the patterns of that name. Infinite if it cannot be made."""
        if name not in self._least:
            if is_operator(name):
                self._least[name] = 1 if self._has(name) else math.inf
            else:
                self._least[name] = min(map(self.length, forms_of(name)))
        return self._least[name]

    def length(self, pattern: Pattern) -> float:
        return sum(min(map(self.least_nodes, node)) for node in pattern.nodes)

    def _has(self, name: str) -> bool:
        if name not in self._operators or "." in name:
            return name in self._operators
        schema = schema_at(name, self._opset)
        # One that takes no float32 works on codes or truth values, whatever the pattern's type.
        return bool(schema and (self._dtype in schema.dtypes or FLOAT32 not in schema.dtypes))

    def menu(self, room: float, *, large: bool) -> Odds[Pattern]:
        """Parts are not drawn alone. Lone kernels are mostly drawn for the sake of their size."""
        if (large, room) not in self._menus:
            weights = {"parts": 0, "kernels": 6 if large else 0.15}
            self._menus[large, room] = Odds(
                (pattern, weights.get(shelf, 1) * (8 if self._opset in pattern.opsets else 1))
                for shelf, patterns in shelves().items()
                for pattern in patterns
                if self.length(pattern) <= room
            )
        return self._menus[large, room]

    def spelled(self, pattern: Pattern, choices: Choices) -> str:
        """Its text with one of each set of alternatives. Sets that are spelt alike go alike."""
        chosen: dict[str, str] = {}

        def choose(found: re.Match[str]) -> str:
            if found[0] not in chosen:
                items = found[0].split("|")
                if tuple(items) in pattern.nodes:
                    items = [x for x in items if self.least_nodes(x) < math.inf] or items
                chosen[found[0]] = choices.pick(items)
            return chosen[found[0]]

        text = _ALTERNATIVES.sub(choose, pattern.text)
        return re.sub(r"(?<=<)(\w+=_\b(, )?)+|, \w+=_\b", "", text).replace("<>", "")


stock_of = lru_cache(maxsize=1024)(Stock)
