"""A model cut at the values that another party computed, so that no piece inherits an error."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from onnx import ModelProto, NodeProto, helper

from refonnx.differential.examiner import Subject
from refonnx.differential.executed import as_float64
from refonnx.graph.edit import renamed
from refonnx.graph.regions import Extractor
from refonnx.graph.walk import backward_slice, foldable, index_functions, makers_of, reads
from refonnx.runtime.plan import Step
from refonnx.runtime.session import graph_of
from refonnx.values.dtypes import Array, Value, code_of
from refonnx.values.rounding import ARITHMETIC_FLOATS

_FIRST_NUMBERED_CAST = 6  # the opset


class Stretches:
    """A value's stretch is the nodes between it and the nearest `cuts`, feeds and constants."""

    def __init__(self, subject: Subject, cuts: Mapping[str, Array]) -> None:
        model, graph = subject.model, graph_of(subject.session)
        self.cuts, self._steps = cuts, graph.steps
        self._nodes = nodes = [step.node for step in graph.steps]
        self._makers, self._names = makers_of(nodes), graph.types
        self._inner = {name: at for name, at in self._makers.items() if name not in cuts}
        self._values = {**subject.feeds, **cuts}
        self._extractor = Extractor(model, self._values)
        stored, functions = graph.constants.keys() - subject.feeds.keys(), model.functions
        self._constant = foldable(nodes, stored, index_functions(functions), shapes=False)
        self._foldable = foldable(nodes, stored, index_functions(functions), shapes=True)
        versions = (x.version for x in model.opset_import if x.domain in ("", "ai.onnx"))
        self._has_cast = max(versions, default=0) >= _FIRST_NUMBERED_CAST

    def step_of(self, name: str) -> Step | None:
        return self._steps[self._makers[name]] if name in self._makers else None

    def is_computed(self, name: str) -> bool:
        """Whether a device must work it out as it runs, from the numbers in the feeds."""
        return name in self._makers and name not in self._foldable

    def nodes(self, names: Iterable[str]) -> list[NodeProto]:
        own = {self._makers[name] for name in names}
        operands = [name for at in own for name in reads(self._nodes[at])]
        needed = backward_slice(self._nodes, operands, self._inner)[1]
        inner = {self._inner[name] for name in needed if name in self._inner}
        return [self._nodes[at] for at in sorted(own | inner)]

    def working(self, name: str) -> list[NodeProto]:
        """The nodes of one stretch, but for those that only prepare its constants and shapes."""
        *before, last = self.nodes([name])
        return [*(x for x in before if not self._foldable.issuperset(x.output)), last]

    def edge(self, name: str) -> list[str]:
        """The cuts and feeds that one stretch starts from."""
        read = (operand for node in self.nodes([name]) for operand in reads(node))
        return [operand for operand in dict.fromkeys(read) if operand in self._values]

    def groups(self, names: Sequence[str]) -> list[list[str]]:
        """Values whose stretches overlap are judged together, so that no node is run for each."""
        leaders: dict[int, int] = {}

        def leader(at: int) -> int:
            while (above := leaders.setdefault(at, at)) != at:
                leaders[at] = leaders[above]
                at = above
            return at

        pending = list({self._makers[name] for name in names})
        seen = set(pending)
        while pending:
            at = pending.pop()
            for name in reads(self._nodes[at]):
                if name in self._inner and name not in self._constant:
                    leaders[leader(before := self._inner[name])] = leader(at)
                    pending += [before] * (before not in seen)
                    seen.add(before)
        groups = defaultdict(list)
        for name in names:
            groups[leader(self._makers[name])].append(name)
        return list(groups.values())

    def case(
        self, results: Mapping[str, Value], *, rounded: bool = False
    ) -> tuple[ModelProto, dict[str, Value]] | None:
        """The stretches as a model whose outputs are like `results`. Each reads the cuts as given.

        With `rounded`, a cut may be the rounded form of what was really read: a backend that
        records a value in float16 can hand it on in float32. It then comes in through a Cast.
        """
        nodes, values, casts = self.nodes(results), dict(results), []
        made, aliases = makers_of(nodes), {}
        for name in dict.fromkeys(name for node in nodes for name in reads(node)):
            if name not in self._values:
                continue
            x = self._values[name]
            is_loose = rounded and self._has_cast and name in self.cuts and _may_be_rounded(x)
            alias = aliases[name] = self._unused(name) if name in made or is_loose else name
            if is_loose:
                wide = as_float64(x)
                values[source := self._unused(alias)] = np.asarray(
                    np.nextafter(wide, np.copysign(np.inf, wide))
                )
                casts.append(helper.make_node("Cast", [source], [alias], to=code_of(x.dtype)))
            else:
                values[alias] = x
        return self._extractor.region([*casts, *renamed(nodes, aliases)], values, outputs=results)

    def _unused(self, name: str) -> str:
        while (name := f"{name} (recorded)") in self._names:
            pass
        return name


def _may_be_rounded(x: Array) -> bool:
    """Whole numbers are masks and sizes, which noise would make useless."""
    if x.dtype not in ARITHMETIC_FLOATS:
        return False
    wide = as_float64(x)
    return not np.array_equal(wide, np.rint(wide))


def made_in_order(subject: Subject, names: Collection[str]) -> list[str]:
    steps = graph_of(subject.session).steps
    return [name for step in steps for name in step.outputs if name and name in names]
