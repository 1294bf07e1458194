"""Work on constants, done once: nodes that read nothing else, and the widening of weights."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from refonnx.ops.core.signature import TypeKey
from refonnx.runtime.execute import Body
from refonnx.runtime.plan import Call, Plan, Step, is_ours
from refonnx.values.dtypes import FLOAT64, FLOATS, Array, Value
from refonnx.values.rounding import widen
from refonnx.values.tensors import read_only


@dataclass(slots=True)
class SpareMemory:
    """The bytes that a session may still keep."""

    left: int

    def take(self, size: int) -> bool:
        fits = size <= self.left
        if fits:
            self.left -= size
        return fits


def fold(plan: Plan, constants: dict[str, Value], spare: SpareMemory) -> list[Step]:
    """The steps that are left to run. What they need of the others is added to `constants`."""
    rest: list[Step] = []
    needed = set(plan.results)
    charged: dict[str, int] = {}
    given = {id(_owner(x)) for x in constants.values() if x is not None}
    for step, dead in plan.steps:
        made = _evaluate(step, constants)
        if not step.inputs:  # It hands out its attribute, which the session holds anyway.
            given.update(id(_owner(x)) for x in made.values())
        sizes = {name: _bytes_held(x, given) if step.inputs else 0 for name, x in made.items()}
        if made and spare.take(sum(sizes.values())):
            constants |= made
            charged |= sizes
        else:
            rest.append(step)
            needed.update(step.inputs)
        for name in dead:
            if name in charged and name not in needed:
                spare.left += charged[name]
                del constants[name]
    return rest


def _owner(x: Array) -> Array:
    return x.base if isinstance(x.base, np.ndarray) else x


def _bytes_held(x: Array, given: Container[int]) -> int:
    """A slice of a computed tensor keeps all of that tensor alive."""
    owner = _owner(x)
    return x.nbytes if id(owner) in given else max(x.nbytes, owner.nbytes)


def _is_pure(step: Step) -> bool:
    """A subgraph or a function may hold anything, and a plug-in may do anything."""
    if step.operator is None or not is_ours(step) or "rng" in step.operator.parameters.supplied:
        return False
    return not any(isinstance(value, Body) for value in step.attributes.values())


def _evaluate(step: Step, constants: Mapping[str, Value]) -> dict[str, Array]:
    """The step's results by name, or nothing if it has to run each time."""
    if not all(name in constants for name in step.inputs) or not _is_pure(step):
        return {}
    try:
        results = step.call([constants[name] for name in step.inputs])[0]
    except Exception:
        return {}  # Each run meets the error in its turn, and says where.
    made = {name: value for name, value in zip(step.outputs, results, strict=False) if name}
    # Only a tensor can be made read-only, which is what keeps runs and callers from changing it.
    if not all(isinstance(value, np.ndarray) for value in made.values()):
        return {}
    return {name: read_only(value) for name, value in made.items()}


def widen_weights(
    steps: Sequence[Step],
    constants: Mapping[str, Value],
    types: Mapping[str, TypeKey | None],
    spare: SpareMemory,
) -> list[Step]:
    """The steps, with float64 copies of the constants that they would widen on every call."""
    wide: dict[str, Array] = {}

    def has_copy(name: str) -> bool:
        x = constants.get(name)
        if x is None or x.dtype not in FLOATS or x.dtype == FLOAT64:
            return False
        if name not in wide and spare.take(x.size * FLOAT64.itemsize):
            wide[name] = read_only(widen(x))
        return name in wide

    def with_copies(step: Step) -> Step:
        if not _always_widens(step, types):
            return step
        copies = {place: wide[name] for place, name in enumerate(step.inputs) if has_copy(name)}
        return replace(step, call=_substituting(step.call, copies)) if copies else step

    return list(map(with_copies, steps))


def _always_widens(step: Step, types: Mapping[str, TypeKey | None]) -> bool:
    """A kernel takes declared types, and so does the check of a type that only a run can tell."""
    if step.operator is None or step.operator.numerics == "exact" or step.kernels:
        return False
    return _is_pure(step) and all(types[name] is not None for name in step.inputs)


def _substituting(call: Call, copies: Mapping[int, Array]) -> Call:
    return lambda operands: call([copies.get(place, x) for place, x in enumerate(operands)])
