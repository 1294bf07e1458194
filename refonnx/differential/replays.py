"""Parts of a model as models of their own, on the oracle's values: nodes, regions and bodies."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice, pairwise
from typing import TypeAlias

import numpy as np
from onnx import ModelProto

from refonnx.differential.examiner import Subject
from refonnx.differential.tolerance.probes import Case
from refonnx.errors import RefOnnxError
from refonnx.graph.bodies import body_calls
from refonnx.graph.regions import Extractor
from refonnx.graph.walk import foldable, index_functions
from refonnx.runtime.execute import Body, observe
from refonnx.runtime.plan import Step, plan_for
from refonnx.runtime.session import Session, accepted_feeds, graph_of, session_scope
from refonnx.values.dtypes import Value
from refonnx.values.types import describe

Region: TypeAlias = Sequence[Step]

LEAST_STRIDE, MOST_STRIDE = 4, 16  # A region is so many new nodes, after about as many old ones.
_JOINS = ("Add", "Sum", "QLinearAdd", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
MOST_CALLS = 32  # of one body


class Replays:
    def __init__(self, subject: Subject) -> None:
        self._subject, self._graph = subject, graph_of(subject.session)

    @cached_property
    def extractor(self) -> Extractor:
        return Extractor(self._subject.model, self._subject.feeds)

    def steps_for(self, outputs: Iterable[str] | None) -> list[Step]:
        """The nodes that the outputs depend on, in order. A Constant comes with its reader."""
        steps = self._graph.steps
        if outputs is not None:
            steps = [step for step, _ in plan_for(self._graph, list(outputs)).steps]
        return [step for step in steps if step.node.op_type != "Constant"] or steps

    def working(self, steps: Sequence[Step]) -> list[Step]:
        """Those that a compiler cannot fold. A region brings the others, or their values."""
        constants = self._graph.constants.keys() - self._subject.feeds.keys()
        nodes = (step.node for step in self._graph.steps)
        functions = index_functions(self._subject.model.functions)
        known = foldable(nodes, constants, functions, shapes=True)
        return [step for step in steps if not known.issuperset(step.outputs)]

    def values(self, regions: Sequence[Region]) -> Iterator[tuple[Region, dict[str, Value]]]:
        """Each region, in the order of their ends, with the values at its edges.

        The model runs once, and a value is kept only until its last region is done.
        """
        graph, subject = self._graph, self._subject
        ending: dict[Step, list[tuple[Region, set[str]]]] = {}
        readers: dict[str, int] = {}
        for region in regions:
            made = {name for step in region for name in step.outputs if name}
            edge = {name for step in region for name in step.inputs} - made
            ending.setdefault(region[-1], []).append((region, edge))
            readers |= {name: readers.get(name, 0) + 1 for name in edge}
        live = graph.constants | accepted_feeds(subject.session, subject.feeds)
        kept = {name: live[name] for name in readers if name in live}
        shapes: dict[str, Value] = {}
        wanted = [name for region in regions for step in region for name in step.outputs if name]
        needed = {step for step, _ in plan_for(graph, wanted).steps}
        for step, dead in plan_for(graph, (), every_step=True).steps:
            if step not in needed:
                continue
            with session_scope(subject.session):
                results = dict(zip(step.outputs, observe(step, dead, live).outputs, strict=False))
            kept |= {name: value for name, value in results.items() if name in readers}
            shapes |= {name: stand_in(value) for name, value in results.items()}
            for region, edge in ending.get(step, ()):
                own = {name: shapes[name] for each in region for name in each.outputs if name}
                yield region, own | {name: kept[name] for name in edge}
                for name in edge:
                    readers[name] -= 1
                    if not readers[name]:
                        del kept[name]

    def distinct(self, regions: Sequence[Region]) -> Iterator[tuple[Region, dict[str, Value]]]:
        """The first of each kind: a backend picks its kernels by types, shapes and settings."""
        seen = set()
        for region, values in self.values(regions):
            operands = [_kind_of(values[name]) for step in region for name in step.inputs]
            nodes = [
                (step.node.op_type, [a.SerializeToString() for a in step.node.attribute])
                for step in region
            ]
            if (kind := repr((nodes, operands))) not in seen:
                seen.add(kind)
                yield region, values

    def case(
        self, region: Region, values: Mapping[str, Value], *, fold_small: bool = False
    ) -> Case | None:
        nodes = [step.node for step in region]
        return self.extractor.region(nodes, values, fold_small=fold_small)

    def calls(self, step: Step, values: Mapping[str, Value]) -> Iterator[Case]:
        """The first calls of a node's body. Nothing if it has none, or none that stands alone."""

        def run(model: ModelProto, feeds: dict[str, Value]) -> Iterable[Value]:
            return Session(model, limits=self._subject.examiner.limits).run(feeds)

        if has_body(step):
            try:
                yield from islice(body_calls(self.extractor, step.node, values, run), MOST_CALLS)
            except RefOnnxError:
                return


def has_body(step: Step) -> bool:
    return step.operator is None or any(isinstance(x, Body) for x in step.attributes.values())


def tainted_by(steps: Iterable[Step], names: Iterable[str]) -> set[str]:
    """The names, and all that is computed from them."""
    tainted = set(names)
    for step in steps:
        if not tainted.isdisjoint(step.inputs):
            tainted.update(filter(None, step.outputs))
    return tainted


def overlapping(steps: Sequence[Step]) -> list[Region]:
    """Runs of nodes that are long enough for a fusion, and too short for errors to add up.

    One ends before each sum of two computed values, where a branch is lost in a larger stream.
    """
    stride = max(LEAST_STRIDE, min(MOST_STRIDE, len(steps) // 6))
    made, ends = {name for step in steps for name in step.outputs}, [0]
    for at, step in enumerate(steps):
        joins = step.node.op_type in _JOINS and len(made.intersection(step.inputs[:2])) == 2
        if at - ends[-1] >= (LEAST_STRIDE if joins else stride):
            ends.append(at)
    spans = pairwise([*ends, len(steps)])
    regions = (steps[max(0, a - min(stride, max(b - a, 2 * LEAST_STRIDE))) : b] for a, b in spans)
    return [region for region in regions if region]


def _kind_of(value: Value) -> object:
    """A few elements may be a setting, such as an axis or an epsilon."""
    is_small = isinstance(value, np.ndarray) and value.size <= 8
    return describe(value), is_small and value.tolist()


def stand_in(value: Value) -> Value:
    """A value's type and shape, without its memory."""
    if not isinstance(value, np.ndarray):
        return value
    return np.broadcast_to(np.zeros((), value.dtype), value.shape)
