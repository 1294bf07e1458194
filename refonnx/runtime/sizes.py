"""Sizes for the open dimensions of a model's inputs that agree with one another."""

import ast
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from refonnx.errors import FeedError
from refonnx.values.types import ValueInfo, ValueType

BATCH_SIZE = 1  # for an open first dimension
OPEN_SIZE = 16  # for every other open dimension

_LONGEST_EXPRESSION = 200
_MOST_SOLVED = 1 << 24
_OPERATORS: dict[Any, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": min,
    "max": max,
    "floor": lambda x: x // 1,
    "ceil": lambda x: -(-x // 1),
    "ceiling": lambda x: -(-x // 1),
    "floordiv": operator.floordiv,
}
_CACHE = re.compile(r"past|cache|^kv", re.IGNORECASE)
_TOKENS = re.compile(r"(decoder_)?(input_ids|inputs?_embeds|tokens)|input1", re.IGNORECASE)


def names_in(dim: str) -> list[str]:
    """Those that a dimension is computed from. A plain name is its own."""
    if (tree := _expression(dim)) is None:
        return [dim]
    called = {id(x.func) for x in ast.walk(tree) if isinstance(x, ast.Call)}
    return [x.id for x in ast.walk(tree) if isinstance(x, ast.Name) and id(x) not in called]


def _expression(dim: str) -> ast.expr | None:
    """Such as `past + 1`. It is only ever walked, never executed."""
    if dim.isidentifier() or len(dim) > _LONGEST_EXPRESSION or re.fullmatch(r"[A-Za-z_-]{6,}", dim):
        return None
    try:
        tree = ast.parse(dim.strip(), mode="eval").body
        _evaluate(tree, lambda _: OPEN_SIZE)
    except (SyntaxError, ValueError, TypeError, ArithmeticError):
        return None
    return tree


def _evaluate(tree: ast.expr, size_of: Callable[[str], int]) -> Any:
    match tree:
        case ast.Constant(value=int(number)):
            return number
        case ast.Name(id=name):
            return size_of(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_evaluate(operand, size_of)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluate(left, size_of), _evaluate(right, size_of))
        case ast.Call(func=ast.Name(id=name), args=args) if name.lower() in _FUNCTIONS:
            return _FUNCTIONS[name.lower()](*(_evaluate(x, size_of) for x in args))
    raise ValueError("not arithmetic")


class Sizes:
    """In a decoder with a cache, the mask covers the `past` tokens and the `new` ones."""

    def __init__(
        self,
        inputs: Sequence[ValueInfo],
        shapes: Mapping[str, Sequence[int]],
        dims: Mapping[str, int],
        *,
        guess: bool = True,
    ) -> None:
        self._shapes, self._dims = shapes, {}
        for info in inputs:
            for dim, size in zip(info.shape or (), shapes.get(info.name, ()), strict=False):
                if isinstance(dim, str):
                    self._dims[dim] = size
        self._dims |= dims
        self._cache, self._tokens = _cache_axis(inputs), _token_axis(inputs)
        self._total = _mask_axis(inputs) if self._cache and self._tokens else None
        for dim in list(self._dims) if guess else ():
            self._solve(dim)
        self.past, self.new = self._lengths() if guess else (0, 0)

    def shape(self, name: str, declared: ValueType) -> tuple[int, ...]:
        if declared.shape is None:
            raise FeedError(f"input {name!r} declares no shape, so one must be given for it")
        return tuple(self._size(ValueInfo(name, declared), i) for i in range(len(declared.shape)))

    def known(self, info: ValueInfo, axis: int) -> int | None:
        """The size of an axis, if the model or the user has fixed it."""
        if len(given := self._shapes.get(info.name, ())) == len(info.shape or ()):
            return given[axis]
        dim = (info.shape or ())[axis]
        if isinstance(dim, str) and dim not in self._dims:
            return self._named(dim, 0) if set(names_in(dim)) <= self._dims.keys() else None
        return self._dims[dim] if isinstance(dim, str) else None if dim is None or dim < 0 else dim

    def _size(self, info: ValueInfo, axis: int) -> int:
        shape = info.shape or ()
        dim, default = shape[axis], BATCH_SIZE if axis == 0 and len(shape) > 1 else OPEN_SIZE
        if isinstance(dim, int) and dim >= 0:
            return dim
        # Exporters also give the mask the prompt's own dimension, or none.
        if self._total and (info.name, axis) == (self._total[0].name, self._total[1]):
            if dim not in self._dims or self._is_shared(dim):
                return self.past + self.new
        elif isinstance(dim, str) and self._total and "total" in dim.lower() and dim.isidentifier():
            return self._dims.get(dim, self.past + self.new)
        if isinstance(dim, str):
            return self._named(dim, default)
        if self._cache and _CACHE.search(info.name) and axis == self._cache[1]:
            return self.past
        if self._cache and self._tokens and axis == 0 and len(shape) > 1:
            return self.known(self._tokens[0], 0) or default
        return self.new if self._total and axis == 1 and len(shape) <= 3 else default

    def _is_shared(self, dim: object) -> bool:
        axes = filter(None, (self._tokens, self._cache))
        return any((info.shape or ())[axis] == dim for info, axis in axes)

    def _named(self, dim: str, default: int) -> int:
        if dim in self._dims:
            return self._dims[dim]
        if (tree := _expression(dim)) is None:
            return self._dims.setdefault(dim, BATCH_SIZE if "batch" in dim.lower() else default)
        try:
            size = int(_evaluate(tree, lambda name: self._named(name, OPEN_SIZE)))
        except ArithmeticError:
            size = -1
        if size < 0:
            raise FeedError(
                f"dimension {dim!r} comes to no size: give --dim {names_in(dim)[0]}=SIZE"
            )
        return size

    def _solve(self, dim: str) -> None:
        """Give the last free name of an expression the value that makes it the size that it has."""
        free = [name for name in dict.fromkeys(names_in(dim)) if name not in self._dims]
        if (tree := _expression(dim)) is None or not free:
            return
        target = self._dims[dim]
        for name in free[:-1]:
            self._named(name, min(OPEN_SIZE, max(target // 2, 1)))
        low, high = 0, _MOST_SOLVED
        while low < high:
            sizes = self._dims | {free[-1]: (middle := (low + high) // 2)}
            try:
                is_short = _evaluate(tree, sizes.__getitem__) < target
            except ArithmeticError:
                is_short = True
            low, high = (middle + 1, high) if is_short else (low, middle)
        if low < _MOST_SOLVED:
            self._dims[free[-1]] = low

    def _lengths(self) -> tuple[int, int]:
        past = self.known(*self._cache) if self._cache else 0
        new = self.known(*self._tokens) if self._tokens else OPEN_SIZE
        total = self.known(*self._total) if self._total else None
        if self._total and self._total[0].name not in self._shapes:
            dim = (self._total[0].shape or ())[self._total[1]]
            total = None if isinstance(dim, str) and self._is_shared(dim) else total
            # As in `past + 1`, the mask's own expression may say how many tokens are new.
            if isinstance(dim, str) and total is None and new is None and _expression(dim):
                names = set(names_in(dim))
                if len(names) == 1 and self._is_shared(*names) and dim.strip().endswith("1"):
                    new = 1
        if total is not None and past is None:
            new = min(OPEN_SIZE, max(total // 2, 1)) if new is None else new
            past = max(total - new, 0)
        past = OPEN_SIZE if past is None else past
        new = new if new is not None else OPEN_SIZE if total is None else max(total - past, 1)
        for place, size in ((self._tokens, new), (self._cache, past)):  # as `total - new` needs
            if place and isinstance(dim := (place[0].shape or ())[place[1]], str):
                self._dims.setdefault(dim, size)
                self._solve(dim)
        return past, new


def _cache_axis(inputs: Sequence[ValueInfo]) -> tuple[ValueInfo, int] | None:
    """The input and the axis that count the past tokens. An encoder's keys are not among them."""
    for info in inputs:
        shape = info.shape or ()
        if _CACHE.search(info.name) and len(shape) >= 3 and "encoder" not in info.name:
            axes = [i for i, dim in enumerate(shape) if i and "batch" not in str(dim).lower()]
            is_open = [i for i in axes if not isinstance(shape[i], int)]
            named = [i for i in is_open if re.search("past|seq|len|cache", str(shape[i]).lower())]
            return info, (named or is_open or [len(shape) - 2])[-1]
    return None


def _token_axis(inputs: Sequence[ValueInfo]) -> tuple[ValueInfo, int] | None:
    ranked = [x for x in inputs if len(x.shape or ()) >= 2 and not _CACHE.search(x.name)]
    named = [x for x in ranked if _TOKENS.fullmatch(x.name)]
    named.sort(key=lambda info: not info.name.startswith("decoder"))
    found = named or [x for x in ranked if "mask" not in x.name.lower()]
    return (found[0], 1) if found else None


def _mask_axis(inputs: Sequence[ValueInfo]) -> tuple[ValueInfo, int] | None:
    masks = [x for x in inputs if "mask" in x.name.lower() and x.shape and "encoder" not in x.name]
    masks.sort(key=lambda info: not info.name.startswith("decoder"))
    return (masks[0], len(masks[0].shape or ()) - 1) if masks else None
