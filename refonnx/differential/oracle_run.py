"""The oracle's run of a model: its outputs, which of their elements are open, and their origin."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from refonnx.differential import masks
from refonnx.differential.executed import ExecutedNode, is_float_tensor
from refonnx.differential.fused import run_parts
from refonnx.differential.masks import Marker
from refonnx.differential.open_points import points_at
from refonnx.differential.origins import CLEAN, Origin, Origins, Ties, merged
from refonnx.differential.tolerance.budgets import budget_for, rounds_inside, working_type
from refonnx.differential.work import Work
from refonnx.ops.core.context import CURRENT_RUN
from refonnx.runtime.execute import Body, Event
from refonnx.runtime.outputs import Outputs
from refonnx.runtime.plan import Step
from refonnx.runtime.session import Session, graph_of, run_with_hook
from refonnx.values.dtypes import BOOL, Value


@dataclass(slots=True)
class OracleRun:
    outputs: Outputs
    origins: list[Origin]
    met: list[str]  # the open points that masked something
    may_refuse: bool  # whether a backend is entitled to an error
    work: Work
    overflows: bool = False  # whether a run in float64 gives other results: see `overflow.py`


def run_oracle(
    session: Session, feeds: Mapping[str, Value], waived: Collection[str] = ()
) -> OracleRun:
    graph = graph_of(session)
    tracker = _Tracker(set(graph.steps), {info.name: CLEAN for info in graph.outputs}, waived)
    try:
        outputs = run_with_hook(session, feeds, None, tracker.see)
    finally:
        tracker.origins.clear()
    origins = [tracker.results[name] for name, _ in outputs.items()]
    return OracleRun(outputs, origins, list(tracker.met), tracker.may_refuse, tracker.work)


@dataclass(slots=True)
class _Tracker:
    main_steps: set[Step]
    results: dict[str, Origin]
    waived: Collection[str]
    origins: Origins = field(default_factory=Origins)
    met: dict[str, None] = field(default_factory=dict)
    may_refuse: bool = False
    work: Work = field(default_factory=Work)
    # All that has happened inside the bodies of the main graph's node that is now running,
    inner: Origin = field(default_factory=Origin)
    # and in the truth values there, any of which may end a Loop.
    conditions: Origin = field(default_factory=Origin)

    def see(self, event: Event) -> None:
        node, is_main = ExecutedNode(event), event.step in self.main_steps
        self.work.add(node)
        sources = [self._origin_of(x, is_main) for x in node.inputs]
        origins = self._own_origins(node)
        has_body = Body in map(type, node.step.attributes.values())
        if node.facts.holds and (has_body or not node.operator):
            self._leave_body(node, sources, origins)
        else:
            self._carry(node, [*sources, self.inner] if has_body else sources, origins)
        outputs = list(node.outputs)
        for index, (name, y, origin) in enumerate(
            zip(node.step.outputs, outputs, origins, strict=False)
        ):
            if origin.mask is not None or origin.depth or not is_main:
                if isinstance(y, np.ndarray):  # It may be an operand, whose origin must stay.
                    y = outputs[index] = y.view()
                self.origins.record(y, origin, (node.step, index))
            if is_main and name in self.results:
                self.results[name] = origin
            elif not is_main:
                self.inner = merged((self.inner, origin))
                if getattr(y, "dtype", None) == BOOL:
                    self.conditions = merged((self.conditions, origin))
        event.outputs = outputs
        if is_main:
            self.inner = self.conditions = CLEAN

    def _origin_of(self, x: Value, is_main: bool) -> Origin:
        if (origin := self.origins.of(x)) is not None:
            return origin
        # A body can be handed a slice of a computed value. Feeds and constants are read-only.
        is_slice = not is_main and is_float_tensor(x) and x.flags.writeable
        return Origin(depth=2, is_inexact=True) if is_slice else CLEAN

    def _own_origins(self, node: ExecutedNode) -> list[Origin]:
        origins = [Origin() for _ in node.outputs]
        for point in points_at(node):
            if point.is_convention and point.name not in self.waived:
                continue
            found = point.test(node)
            each = found if isinstance(found, tuple) else (found,) * len(origins)
            for origin, opened, value in zip(origins, each, node.outputs, strict=False):
                if (mask := masks.fitted(opened, value)) is not None:
                    self.met[point.name] = None
                    self.may_refuse |= point.allows_refusal
                    origin.is_padding = point.kind == "padding" and origin.mask is None
                    origin.mask = masks.union(origin.mask, mask)
                    origin.open_shape |= point.opens_shape
        return origins

    def _carry(self, node: ExecutedNode, sources: list[Origin], origins: list[Origin]) -> None:
        """Complete the origins of a plain node's outputs from those of its operands."""
        before = merged(sources)
        open_shape = before.open_shape
        if node.facts.unread:
            sources = [CLEAN if i in node.facts.unread else x for i, x in enumerate(sources)]
            before = merged(sources)
        carried, lost_shape = masks.carried(node, [source.mask for source in sources])
        self.may_refuse |= lost_shape
        if node.facts.scrambles and before.is_inexact and _touches_floats(node):
            carried = [True] * len(origins)  # The last bit of a rounded operand is open.
        computes = not node.only_moves and (_touches_floats(node) or rounds_inside(node))
        parts, maker = list[ExecutedNode](), None if node.facts.fused else node
        # ONNX's own operators state their open points themselves.
        if node.facts.fused and node.step.operator and node.step.operator.schema:
            parts, maker = self._parts(node, origins)
        depth = before.depth + computes * (1 if maker else 2)
        is_inexact = before.is_inexact or (computes and _may_round(node))
        ties = before.ties
        for part in (*parts, node):
            ties = _ties_after(part, ties, depth > 1)
        for index, (origin, mask) in enumerate(zip(origins, carried, strict=False)):
            origin.open_shape |= open_shape or lost_shape
            origin.is_padding &= mask is None
            origin.mask = True if origin.open_shape else masks.union(origin.mask, mask)
            origin.depth, origin.ties, origin.is_inexact = depth, ties, is_inexact
            origin.is_rounded = depth > 1 and bool((budget := budget_for(node)) and budget.ulps)
            origin.maker = (maker, index) if maker and computes and depth == 1 else None

    def _parts(
        self, node: ExecutedNode, origins: list[Origin]
    ) -> tuple[list[ExecutedNode], ExecutedNode | None]:
        """Add what the parts of a fused node leave open.

        Returns the last few parts, and the only one if the node is that under another name.
        """
        parts: list[ExecutedNode] = []
        opened: list[Origin] = []

        def look(event: Event) -> None:
            part = ExecutedNode(event)
            opened.extend(origin for origin in self._own_origins(part) if origin.mask is not None)
            parts[:] = [*(_without_values(each) for each in parts[-63:]), part]

        results = run_parts(node, working_type(node), look)
        if opened:
            reached = masks.reached(
                node, lambda mark: run_parts(node, working_type(node), partial(self._mark, mark))
            )
            for origin, mask in zip(origins, reached, strict=True):
                origin.is_padding &= mask is None
                origin.mask = masks.union(origin.mask, mask)
                origin.open_shape |= any(each.open_shape for each in opened)
        if len(parts) != 1 or budget_for(node) is not None:
            return parts, None
        pairs = zip(results, parts[0].outputs, strict=False)
        is_same = all(
            a is None or (a.shape, a.tobytes()) == (b.shape, b.tobytes()) for a, b in pairs
        )
        return parts, parts[0] if is_same else None

    def _mark(self, mark: Marker, event: Event) -> None:
        opened = self._own_origins(ExecutedNode(event))
        event.outputs = [mark(y, x.mask) for y, x in zip(event.outputs, opened, strict=True)]

    def _leave_body(self, node: ExecutedNode, sources: list[Origin], origins: list[Origin]) -> None:
        """What a body returns keeps its origin. What is gathered from many calls has them all."""
        steering = [source for at, source in enumerate(sources) if at in node.facts.steers]
        choice = merged([*steering, self.conditions] if node.operator == "Loop" else steering)
        whole = merged([*sources, self.inner])
        self.may_refuse |= choice.mask is not None
        reached: Sequence[masks.Mask] = ()
        for index, (own, y) in enumerate(zip(origins, node.outputs, strict=True)):
            known = None if node.operator in ("Scan", "SequenceMap") else self.origins.of(y)
            if known is None:
                known = replace(whole, depth=2 * whole.depth)
                if whole.mask and not (whole.open_shape or choice.mask):
                    reached = reached or masks.reached(node, partial(self._marked, node, sources))
                    known.mask = reached[index]
            origins[index] = origin = replace(known)
            origin.open_shape |= own.open_shape or choice.mask is not None
            origin.mask = True if origin.open_shape else masks.union(origin.mask, own.mask)
            if choice.depth:  # Rounding may choose the other branch, or another number of trips.
                origin.depth, origin.maker = origin.depth + 2, None
                origin.ties = max(origin.ties, Ties.LOCAL)

    def _marked(self, node: ExecutedNode, sources: list[Origin], mark: Marker) -> Sequence[Value]:
        run = CURRENT_RUN.get()
        run.hook = partial(self._mark, mark)
        try:
            return node.step.call(
                [mark(x, s.mask) for x, s in zip(node.inputs, sources, strict=True)]
            )[0]
        finally:
            run.hook = self.see


def _touches_floats(node: ExecutedNode) -> bool:
    values = (*node.inputs, *node.outputs)
    return any(is_float_tensor(value) or isinstance(value, list | dict) for value in values)


def _may_round(node: ExecutedNode) -> bool:
    """A backend may also skip a Cast that narrows."""
    narrows = node.operator.startswith("Cast") and getattr(node.y, "itemsize", 8) < getattr(
        node.x, "itemsize", 0
    )
    return narrows or node.facts.fused or budget_for(node) is not None


def _without_values(part: ExecutedNode) -> ExecutedNode:
    """Only the types are still needed, and the scores of an attention are large."""
    part.inputs, part.outputs = (
        [None if x is None else np.empty(0, x.dtype) for x in values]
        for values in (part.inputs, part.outputs)
    )
    return part


def _ties_after(node: ExecutedNode, ties: Ties, is_rounded: bool) -> Ties:
    if node.facts.holds or node.facts.copies or node.facts.unread == (0,):
        return ties
    if ties == Ties.LOCAL and not node.facts.elementwise and not _takes_steps(node):
        ties = Ties.SPREAD
    if _takes_steps(node) and (is_rounded or ((budget := budget_for(node)) and budget.discrete)):
        mixes = node.facts.blends and not node.facts.fused and ties == Ties.LOCAL
        return Ties.CASCADE if ties >= Ties.SPREAD or mixes else Ties.LOCAL
    return ties


def _takes_steps(node: ExecutedNode) -> bool:
    """Whether it turns real numbers into whole ones, truth values or floats of a few bits."""
    y = node.y
    is_coarse = isinstance(y, np.ndarray) and (y.itemsize == 1 or not is_float_tensor(y))
    return node.facts.jumps or (is_coarse and any(map(is_float_tensor, node.inputs)))
