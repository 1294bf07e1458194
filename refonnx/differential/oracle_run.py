"""The oracle's run of a model: its outputs, which of their elements are open, and their origin."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from refonnx.differential import families
from refonnx.differential.executed import ExecutedNode, is_float_tensor
from refonnx.differential.open_points import BY_OPERATOR
from refonnx.differential.tolerance.budgets import rounds_inside
from refonnx.errors import RefOnnxError
from refonnx.runtime.execute import Event
from refonnx.runtime.outputs import Outputs
from refonnx.runtime.session import Session, graph_of, run_with_hook
from refonnx.values.dtypes import STRING, Array, Value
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
        computes = not families.only_moves(node) and (_touches_floats(node) or rounds_inside(node))
        if node.step not in self.main_steps:
            self.inner.mask = True if any(o.mask is not None for o in own) else self.inner.mask
            self.inner.open_shape |= any(origin.open_shape for origin in own)
            self.inner.depth = 2 if computes else self.inner.depth
            return
        inner, self.inner = self.inner, Origin()
        sources = [self.origins.get(name) or Origin() for name in node.step.inputs]
        open_shape = inner.open_shape or any(source.open_shape for source in sources)
        for position in families.UNREAD_OPERANDS.get(node.operator, ()):
            sources[position : position + 1] = [Origin()]
        masks, lost_shape = _carried(node, [source.mask for source in sources])
        self.may_refuse |= lost_shape
        depth = max((source.depth for source in sources), default=0) + inner.depth + computes
        for index, (name, origin) in enumerate(zip(node.step.outputs, own, strict=False)):
            origin.open_shape |= open_shape or lost_shape
            whole = origin.open_shape or inner.mask
            origin.mask = True if whole else _union(origin.mask, masks[index])
            origin.depth = depth
            origin.maker = (node, index) if computes and depth == 1 else None
            if name:
                self.origins[name] = origin

    def _own_origins(self, node: ExecutedNode) -> list[Origin]:
        origins = [Origin() for _ in node.outputs]
        for point in BY_OPERATOR.get(node.operator, ()):
            if node.y is None or (point.is_convention and point.name not in self.waived):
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
    pointwise = node.operator in families.ELEMENTWISE and not node.attribute("broadcast")
    if pointwise or (node.operator in families.ELEMENTWISE_IN_FIRST and masked == [0]):
        union: Mask = None
        for position in masked:
            union = _union(union, _fitted(masks[position], node.y))
        return [union], False
    data = families.data_operands(node)
    if data is not None and all(position in data for position in masked):
        return _moved(node, masks, data), False
    # An open integer past the first operand may be an index, an axis or a size.
    steers = data is not None or any(p > 0 and _has_index_type(node.inputs[p]) for p in masked)
    return [True] * count, steers or node.operator in families.DATA_DEPENDENT_SHAPES


def _has_index_type(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "i" and value.itemsize >= 4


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
