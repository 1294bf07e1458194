"""RE2 syntax, parsed. Only whole matches are asked for, so captures and greed are dropped."""

import re
from dataclasses import dataclass
from typing import NoReturn, TypeAlias

from refonnx.errors import ExecutionError, UnsupportedError
from refonnx.ops.regex.characters import PERL, POSIX, CharSet, ignoring_case, unicode_class

_MAX_REPEAT = 1000  # RE2's limit, also on the product of nested counts
_MAX_DEPTH = 100
_CONTROLS = dict(zip("afnrtv", "\a\f\n\r\t\v", strict=True))
_COUNT = "(0|[1-9][0-9]{0,8})"


@dataclass(frozen=True)
class Anchor:
    """An empty match at some positions: `A`, `z`, `b`, `B`, or `^` and `$` for lines."""

    kind: str


@dataclass(frozen=True)
class Choice:
    """Any one of several sequences."""

    options: list[list["Node"]]


@dataclass(frozen=True)
class Repeat:
    body: "Node"
    least: int
    most: int | None


Node: TypeAlias = CharSet | Anchor | Choice | Repeat


def parse(pattern: str) -> Node:
    parser = _Parser(pattern)
    tree = parser.choice(depth=0)
    if parser.position < len(pattern):
        parser.refuse("unexpected )")
    return tree


def _copies(node: Node) -> int:
    """The largest product of nested repeat counts."""
    if isinstance(node, Repeat):
        return (node.most or node.least or 1) * _copies(node.body)
    if isinstance(node, Choice):
        return max((_copies(item) for option in node.options for item in option), default=1)
    return 1


class _Parser:
    def __init__(self, pattern: str) -> None:
        self.pattern, self.position = pattern, 0
        self.flags: frozenset[str] = frozenset()

    def refuse(self, cause: str) -> NoReturn:
        raise ExecutionError(f"the pattern is not valid RE2: {cause} at position {self.position}")

    def take(self, token: str) -> re.Match[str] | None:
        found = re.compile(token, re.DOTALL).match(self.pattern, self.position)
        if found:
            self.position = found.end()
        return found

    def choice(self, depth: int) -> Choice:
        """Everything up to the end of the group."""
        options: list[list[Node]] = [[]]
        while not self.take(r"(?=\))|\Z"):
            items = options[-1]
            if self.take(r"\|"):
                options.append([])
            elif counts := self.counts():
                if not items:
                    self.refuse("nothing to repeat")
                items.append(Repeat(items.pop(), *counts))
                if self.counts():
                    self.refuse("a repeat of a repeat")
                if _copies(items[-1]) > _MAX_REPEAT:
                    self.refuse(f"more than {_MAX_REPEAT} repeats")
            elif quoted := self.take(r"\\Q(.*?)(?:\\E|\Z)"):
                items += [self.cased(char.__eq__) for char in quoted[1]]
            elif flags := self.take(r"\(\?([imsU]*)(?:-([imsU]+))?\)"):
                self.set_flags(flags)
            else:
                items.append(self.group(depth + 1) if self.take(r"\(") else self.atom())
        return Choice(options)

    def counts(self) -> tuple[int, int | None] | None:
        if found := self.take(r"([*+?])\??"):
            return int(found[1] == "+"), 1 if found[1] == "?" else None
        if not (found := self.take(rf"\{{{_COUNT}(,{_COUNT}?)?\}}\??")):
            return None
        least = int(found[1])
        if found[2] == ",":
            return least, None
        if (most := int(found[3] or least)) < least:
            self.refuse("repeat counts out of order")
        return least, most

    def set_flags(self, found: re.Match[str]) -> None:
        self.flags = self.flags.union(found[1]).difference(found[2] or "")

    def group(self, depth: int) -> Node:
        if depth > _MAX_DEPTH:
            raise UnsupportedError(f"the pattern nests groups more than {_MAX_DEPTH} deep")
        outer = self.flags
        if flags := self.take(r"\?([imsU]*)(?:-([imsU]+))?:"):
            self.set_flags(flags)
        elif not self.take(r"\?P?<\w+>") and self.take(r"\?"):
            self.refuse("a look-around or another kind of group that RE2 lacks")
        body = self.choice(depth)
        if not self.take(r"\)"):
            self.refuse("missing )")
        self.flags = outer
        return body

    def atom(self) -> Node:
        if found := self.take(r"[$^]"):
            return Anchor(found[0] if "m" in self.flags else "A" if found[0] == "^" else "z")
        if found := self.take(r"\\([AzbB])"):
            return Anchor(found[1])
        if self.take(r"\\C"):
            raise UnsupportedError(r"the pattern uses \C, which matches part of a character")
        if self.take(r"\."):
            return unicode_class("Any") if "s" in self.flags else "\n".__ne__
        if found := self.take(r"\[(\^?)"):
            return self.bracket(negated=bool(found[1]))
        return self.named_class() or self.cased(self.character().__eq__)

    def bracket(self, *, negated: bool) -> CharSet:
        parts: list[CharSet] = []
        while not (parts and self.take(r"\]")):
            if found := self.take(r"\[:(\^?)(.*?):\]"):
                if found[2] not in POSIX:
                    self.refuse(f"unknown class {found[0]!r}")
                parts.append(self.cased(POSIX[found[2]], negated=bool(found[1])))
            else:
                parts.append(self.named_class() or self.range())
        return lambda char: any(part(char) for part in parts) != negated

    def range(self) -> CharSet:
        first = self.character()
        last = self.character() if self.take(r"-(?=[^\]])") else first
        if last < first:
            self.refuse("a range out of order")
        return self.cased(lambda char: first <= char <= last)

    def named_class(self) -> CharSet | None:
        if found := self.take(r"\\([dswDSW])"):
            return self.cased(PERL[found[1].lower()], negated=found[1].isupper())
        if found := self.take(r"\\([pP])(?:\{(\^?)([^}]+)\}|([^{]))"):
            negated = (found[1] == "P") != bool(found[2])
            return self.cased(unicode_class(found[3] or found[4]), negated=negated)
        return None

    def character(self) -> str:
        if found := self.take(r"[^\\]|\\(?![0-9A-Za-z])[\x00-\x7f]"):
            return found[0][-1]
        if found := self.take(r"\\([afnrtv])"):
            return _CONTROLS[found[1]]
        if found := self.take(r"\\(0[0-7]{0,2}|[1-7][0-7]{1,2})"):
            return chr(int(found[1], 8))
        if found := self.take(r"\\x(?:([0-9A-Fa-f]{2})|\{([0-9A-Fa-f]+)\})"):
            if (code := int(found[1] or found[2], 16)) > 0x10FFFF:
                self.refuse("a code point beyond Unicode")
            return chr(code)
        escape = self.pattern[self.position : self.position + 2]
        return self.refuse(
            f"a backreference or unknown escape {escape!r}" if escape else "missing ]"
        )

    def cased(self, members: CharSet, *, negated: bool = False) -> CharSet:
        """A set under the current flags. Case is folded before the set is negated."""
        folded = ignoring_case(members) if "i" in self.flags else members
        return (lambda char: not folded(char)) if negated else folded
