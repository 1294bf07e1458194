"""The oracle's run of a model: its outputs, which of their elements are open, and their origin."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from refonnx.differential.executed import ExecutedNode, is_float_tensor
from refonnx.differential.fused import run_parts
from refonnx.differential.open_points import points_at
from refonnx.differential.tolerance.budgets import budget_for, rounds_inside, working_type
from refonnx.errors import RefOnnxError
from refonnx.ops.core.facts import ALL
from refonnx.runtime.execute import Event
from refonnx.runtime.outputs import Outputs
from refonnx.runtime.session import Session, graph_of, run_with_hook
from refonnx.values.dtypes import STRING, Array, Value, finite_range
from refonnx.values.rounding import round_to

# Open elements: none, all of a value of any kind, or some of a tensor's.
Mask: TypeAlias = Array | Literal[True] | None


@dataclass(slots=True)
class Origin:
    mask: Mask = None
    open_shape: bool = False
    # How many nodes that touch floats, and do not just move them, lie on the longest path to it.
    depth: int = 0
    # The node and output that made it, if that was the only such node.
    maker: tuple[ExecutedNode, int] | None = None


@dataclass(slots=True)
class OracleRun:
    outputs: Outputs
    origins: list[Origin]
    met: list[str]  # the open points that masked something
    may_refuse: bool  # whether a backend is entitled to an error
    elements: int  # in all values, as a measure of what one more run costs


def run_oracle(
    session: Session, feeds: Mapping[str, Value], waived: Collection[str] = ()
) -> OracleRun:
    tracker = _Tracker(set(graph_of(session).steps), waived)
    outputs = run_with_hook(session, feeds, None, tracker.see)
    origins = [tracker.origins.get(name, Origin()) for name, _ in outputs.items()]
    return OracleRun(outputs, origins, list(tracker.met), tracker.may_refuse, tracker.elements)


@dataclass(slots=True)
class _Tracker:
    main_steps: set[Any]
    waived: Collection[str]
    origins: dict[str, Origin] = field(default_factory=dict)
    met: dict[str, None] = field(default_factory=dict)
    may_refuse: bool = False
    elements: int = 0
    # All that has happened inside the subgraphs or the function of the node now running.
    inner: Origin = field(default_factory=Origin)

    def see(self, event: Event) -> None:
        node = ExecutedNode(event)
        self.elements += sum(y.size for y in node.outputs if isinstance(y, np.ndarray))
        own = self._own_origins(node)
        computes = not node.only_moves and (_touches_floats(node) or rounds_inside(node))
        if node.step not in self.main_steps:
            self.inner.mask = True if any(o.mask is not None for o in own) else self.inner.mask
            self.inner.open_shape |= any(origin.open_shape for origin in own)
            self.inner.depth = 2 if computes else self.inner.depth
            return
        inner, self.inner = self.inner, Origin()
        sources = [self.origins.get(name) or Origin() for name in node.step.inputs]
        open_shape = inner.open_shape or any(source.open_shape for source in sources)
        for position in node.facts.unread:
            sources[position : position + 1] = [Origin()]
        masks, lost_shape = _carried(node, [source.mask for source in sources])
        self.may_refuse |= lost_shape
        makers = self._parts(node, own) if node.facts.fused else [node]
        rounds = computes * (1 if len(makers) == 1 else 2)
        depth = max((source.depth for source in sources), default=0) + inner.depth + rounds
        for index, (name, origin) in enumerate(zip(node.step.outputs, own, strict=False)):
            origin.open_shape |= open_shape or lost_shape
            whole = origin.open_shape or inner.mask
            origin.mask = True if whole else _union(origin.mask, masks[index])
            origin.depth = depth
            origin.maker = (makers[0], index) if computes and depth == 1 else None
            if name:
                self.origins[name] = origin

    def _parts(self, node: ExecutedNode, origins: list[Origin]) -> list[ExecutedNode]:
        """Add what the parts of a fused node leave open. Returns its one part, if it is no more."""
        parts: list[ExecutedNode] = []
        opened: list[Origin] = []

        def mark(high: bool, event: Event) -> None:
            parts[1:] = [part := ExecutedNode(event)]
            found = self._own_origins(part)
            opened.extend(origin for origin in found if origin.mask is not None)
            event.outputs = [
                _marked(y, o.mask, high) for y, o in zip(part.outputs, found, strict=True)
            ]

        low = run_parts(node, working_type(node), partial(mark, False))
        is_alone = len(parts) == 1 and budget_for(node) is None
        high = run_parts(node, working_type(node), partial(mark, True)) if opened else []
        for origin, a, b in zip(origins, low, high, strict=False):
            origin.mask = _union(origin.mask, None if a is None else _fitted(a != b, a))
            origin.open_shape |= any(each.open_shape for each in opened)
        pairs = zip(low, parts[0].outputs, strict=False) if is_alone else ()
        same = all(a is None or np.array_equal(a, b) or opened for a, b in pairs)
        return parts[:1] if is_alone and same and node.y.shape == parts[0].y.shape else []

    def _own_origins(self, node: ExecutedNode) -> list[Origin]:
        origins = [Origin() for _ in node.outputs]
        for point in points_at(node):
            if point.is_convention and point.name not in self.waived:
                continue
            found = point.test(node)
            each = found if isinstance(found, tuple) else (found,) * len(origins)
            for origin, opened, value in zip(origins, each, node.outputs, strict=False):
                if (mask := _fitted(opened, value)) is not None:
                    self.met[point.name] = None
                    self.may_refuse |= point.allows_refusal
                    origin.mask = _union(origin.mask, mask)
                    origin.open_shape |= point.opens_shape
        return origins


def _touches_floats(node: ExecutedNode) -> bool:
    values = (*node.inputs, *node.outputs)
    return any(is_float_tensor(value) or isinstance(value, list | dict) for value in values)


def _fitted(opened: Any, value: Value) -> Mask:
    """A test's answer as a mask for `value`."""
    if opened is None or not np.any(opened):
        return None
    if np.ndim(opened) == 0 or not isinstance(value, np.ndarray):
        return True
    try:
        return np.broadcast_to(opened, value.shape)
    except ValueError:  # It was worked out for another of the node's outputs.
        return True


def _marked(x: Value, mask: Mask, high: bool) -> Value:
    """Two runs, with the open elements marked in two ways, differ wherever those elements reach."""
    if mask is None:
        return x
    lowest, highest = finite_range(x.dtype)
    mark = highest if high else np.nan if is_float_tensor(x) else lowest
    return np.where(mask, np.array(mark).astype(x.dtype), x)


def _union(a: Mask, b: Mask) -> Mask:
    if a is None or b is None:
        return b if a is None else a
    return True if a is True or b is True else a | b


def _carried(node: ExecutedNode, masks: list[Mask]) -> tuple[list[Mask], bool]:
    """The outputs' masks for those of the operands, and whether the outputs' shapes are open."""
    count = len(node.outputs)
    masked = [position for position, mask in enumerate(masks) if mask is not None]
    if not masked:
        return [None] * count, False
    if node.operator == "Where" and masked != [0] and masks[0] is None:
        return _moved(node, masks, (1, 2)), False
    pointwise = node.facts.elementwise == ALL and not node.attribute("broadcast")
    if pointwise or (node.facts.elementwise and masked == [0] and not node.attribute("broadcast")):
        union: Mask = None
        for position in masked:
            union = _union(union, _fitted(masks[position], node.y))
        return [union], False
    data = node.copied
    if all(position in data for position in masked):
        return _moved(node, masks, data), False
    steers = bool(data) or any(position in node.facts.steers for position in masked)
    return [True] * count, steers or node.facts.sized_by_data


def _moved(node: ExecutedNode, masks: list[Mask], data: Collection[int]) -> list[Mask]:
    """Move the masks as the node moves its data: see which elements follow a change to them."""
    positions = [i for i, x in enumerate(node.inputs) if i in data and x is not None]
    if not all(isinstance(node.inputs[position], np.ndarray) for position in positions):
        return [True] * len(node.outputs)

    def run(marked: bool) -> Any:
        operands = list(node.inputs)
        for position in positions:
            x, mask = operands[position], masks[position]
            flags = np.broadcast_to(marked and mask is not None and mask, x.shape)
            text = x.dtype == STRING
            operands[position] = (
                flags.astype(str).astype(STRING) if text else round_to(flags, x.dtype)
            )
        return node.step.call(operands)[0]

    try:
        pairs = zip(run(False), run(True), node.outputs, strict=True)
    except RefOnnxError:
        return [True] * len(node.outputs)
    return [None if y is None else _fitted(plain != marked, y) for plain, marked, y in pairs]
