"""Two models run side by side, and the first run again on the second's values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from refonnx.differential import elements
from refonnx.differential.examiner import Subject
from refonnx.differential.executed import is_float_tensor
from refonnx.differential.layers import counterparts
from refonnx.differential.layers.counterparts import Treatment, converted
from refonnx.errors import ExecutionError
from refonnx.runtime.execute import Event
from refonnx.runtime.outputs import Outputs
from refonnx.runtime.plan import plan_for
from refonnx.runtime.session import graph_of, run_with_hook
from refonnx.values.dtypes import BOOL, Array, Value


@dataclass(slots=True)
class Lineup:
    expected: Outputs
    actual: list[Value]  # the second model's outputs, in the first's order and types
    values: dict[str, Value]  # all of the first model's
    theirs: dict[str, Value]  # the second's that both have, in the first's order and types
    cuts: dict[str, Array]  # those of them that later layers are handed
    local: dict[str, Value]  # what the first model makes of what the second's layers were handed
    treatments: dict[str, Treatment]  # where the second model's differ from the first's


def line_up(first: Subject, second: Subject) -> Lineup:
    ours, other = graph_of(first.session), graph_of(second.session)
    first.examiner.progress("running both models", 0, None)
    values = ours.constants | first.feeds
    expected = _run(first, values.setdefault)
    steps = [step for step, _ in plan_for(ours, expected.keys()).steps]
    names = [x for step in steps if step.node.op_type != "Constant" for x in step.outputs if x]
    whole, own_pairs = counterparts.stored_as_integers(other), counterparts.after_quantisers(ours)
    # Where both quantise a value, it is compared before and after. The integers between are not,
    # since each model may have its own scale for them.
    between = {x.outputs[0] for x in steps if x.inputs and x.inputs[0] in own_pairs}
    names = [name for name in names if name not in between or name in expected]
    pairs = counterparts.after_quantisers(other).items()
    sources = {name: after for name, after in pairs if name not in own_pairs} | whole
    given, wanted = {}, {sources.get(name, name) for name in names}

    def keep(name: str, value: Value) -> Value:
        if name in wanted:
            given[name] = value
        return value

    outputs = _run(second, keep)
    theirs = {}
    for name in (name for name in names if sources.get(name, name) in given):
        value = given[sources.get(name, name)]
        value = counterparts.dequantised(other, name, value) if name in whole else value
        value = converted(value, getattr(values[name], "dtype", None))
        if name in expected or not elements.misfit(values[name], value):
            theirs[name] = value
    given.clear()
    # Another model may count or index in its own way, and its numbers would not fit here.
    cuts = {
        name: x
        for name, x in theirs.items()
        if is_float_tensor(x) or getattr(x, "dtype", None) == BOOL
        if not elements.misfit(values[name], x)
    }
    try:
        local = _on_their_values(first, theirs, cuts)
    except ExecutionError:
        cuts, local = {}, {name: values[name] for name in theirs}
    own = counterparts.treatments(ours, cuts)
    others = counterparts.treatments(other, {sources.get(name, name) for name in cuts})
    # Where a conversion computes in float32, its constants may still have been through 16 bits.
    halves = [max((x.half for x in each.values()), default=0) for each in (own, others)]
    least = halves[1] if halves[1] > halves[0] else 0
    treatments = {x: _difference(own[x], others[sources.get(x, x)], least) for x in theirs}
    actual = [converted(outputs[name], getattr(x, "dtype", None)) for name, x in expected.items()]
    return Lineup(expected, actual, values, theirs, cuts, local, treatments)


def _difference(ours: Treatment, theirs: Treatment, least: int) -> Treatment:
    half = theirs.half if theirs.half > ours.half else 0
    return Treatment(ours.is_quantised != theirs.is_quantised, max(half, least))


def _on_their_values(
    first: Subject, theirs: Mapping[str, Value], cuts: Mapping[str, Array]
) -> dict[str, Value]:
    local = {}

    def swap(name: str, value: Value) -> Value:
        if name in theirs:
            is_same = name in cuts and np.array_equal(value, cuts[name])
            local[name] = cuts[name] if is_same else value
        return cuts.get(name, value)

    _run(first, swap)
    return local


def _run(subject: Subject, see: Callable[[str, Value], Value]) -> Outputs:
    """Each value of the main graph is replaced by what `see` gives for it."""
    main = set(graph_of(subject.session).steps)

    def hook(event: Event) -> None:
        if event.step in main:
            pairs = zip(event.step.outputs, event.outputs, strict=False)
            event.outputs = [see(name, value) if name else value for name, value in pairs]

    return run_with_hook(subject.session, subject.feeds, None, hook)
