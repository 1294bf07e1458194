"""How two models line up: their inputs and outputs, and the values that they share."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from refonnx.errors import ModelError
from refonnx.graph.walk import all_nodes
from refonnx.runtime.plan import Graph, Step
from refonnx.values.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType, Value, is_float
from refonnx.values.rounding import round_to
from refonnx.values.types import ValueInfo, describe_shape

HALVES = FLOAT16, BFLOAT16  # the finer first
_QUANTISING = ("Quant", "quant", "QLinear", "Integer", "NBits", "Bnb4", "QGemm", "QAtt", "QMoE")


def check_interface(
    role: str, ours: Sequence[ValueInfo], theirs: Sequence[ValueInfo], name: str
) -> None:
    first, second = ({info.name: info for info in infos} for infos in (ours, theirs))
    if first.keys() != second.keys():
        only = (
            f"only {owner} has {', '.join(repr(x) for x in has if x not in lacks)}"
            for owner, has, lacks in (("the first", first, second), (name, second, first))
            if has.keys() - lacks.keys()
        )
        raise ModelError(f"the models have different {role}s: {'; '.join(only)}")
    # Outputs of another type or shape are a mismatch, but one feed must suit both models.
    for a, b in ((first[x], second[x]) for x in first if role == "input"):
        if not _takes_the_same(a, b):
            raise ModelError(
                f"the models have different inputs: {a.name!r} is {_type_text(a)} in the first, "
                f"and {_type_text(b)} in {name}"
            )


def _type_text(info: ValueInfo) -> str:
    return f"{info.declared}{'' if info.shape is None else describe_shape(info.shape)}"


def _takes_the_same(a: ValueInfo, b: ValueInfo) -> bool:
    is_same = (a.declared.kind, a.declared.dtype) == (b.declared.kind, b.declared.dtype)
    if not is_same and not is_conversion(a.dtype, b.dtype):
        return False
    if a.shape is None or b.shape is None:
        return True
    fixed = [(m, n) for m, n in zip(a.shape, b.shape, strict=False) if type(m) is type(n) is int]
    return len(a.shape) == len(b.shape) and all(m == n for m, n in fixed)


def is_conversion(a: DType | None, b: DType | None) -> bool:
    """Whether one type is what a conversion to or from 16 bits makes of the other."""
    if a is None or b is None:
        return False
    return a != b and {a, b} <= {*HALVES, FLOAT32, FLOAT64} and not {a, b}.isdisjoint(HALVES)


@np.errstate(all="ignore")
def converted(value: Value, dtype: DType | None) -> Value:
    """A value of one model in the type that the other has for it, if that is a conversion."""
    if dtype is not None and is_conversion(getattr(value, "dtype", None), dtype):
        return round_to(value, dtype)
    return value


def after_quantisers(graph: Graph) -> dict[str, str]:
    """Each value that is only read through a quantiser, with the name that it has after that.

    That is what later layers get, and it holds the Relu that a quantiser has absorbed.
    """
    readers: dict[str, list[Step]] = defaultdict(list)
    for step in graph.steps:
        for name in step.inputs:
            readers[name].append(step)
    found, outputs = {}, {info.name for info in graph.outputs}
    for name, steps in readers.items():
        if name not in outputs and all(_is(step, "QuantizeLinear", name) for step in steps):
            whole = steps[0].outputs[0]
            for back in readers.get(whole, ()):
                if _is(back, "DequantizeLinear", whole):
                    found[name] = back.outputs[0]
    return found


def _is(step: Step, operator: str, operand: str) -> bool:
    return step.node.op_type == operator and step.inputs[0] == operand


def stored_as_integers(graph: Graph) -> dict[str, str]:
    """The values that onnxruntime's operator format keeps only quantised, with their new names."""
    found = {}
    for whole in graph.types:
        name = whole.removesuffix("_quantized")
        parameters = (graph.constants.get(f"{name}_{x}") for x in ("scale", "zero_point"))
        if name not in graph.types and all(x is not None and x.size == 1 for x in parameters):
            found[name] = whole
    return found


def dequantised(graph: Graph, name: str, whole: Value) -> Value:
    scale, zero = (graph.constants[f"{name}_{x}"].reshape(()) for x in ("scale", "zero_point"))
    return round_to((round_to(whole, FLOAT64) - float(zero)) * float(scale), scale.dtype)


class Treatment(NamedTuple):
    """What the nodes on the way to a value do to its precision."""

    is_quantised: bool = False
    half: int = 0  # 1 plus the position in `HALVES` of the coarsest one used

    @property
    def narrow(self) -> DType | None:
        return HALVES[self.half - 1] if self.half else None


def treatments(graph: Graph, cuts: Collection[str]) -> Mapping[str, Treatment]:
    """Of each value's stretch. With no `cuts`, that is all that it depends on."""
    found: dict[str, Treatment] = {}
    for step in graph.steps:
        before = [found[x] for x in step.inputs if x in found and x not in cuts]
        inside = list(all_nodes([step.node]))
        is_quantised = any(part in node.op_type for node in inside for part in _QUANTISING)
        types = [graph.types.get(name) for name in (*step.inputs, *step.outputs)]
        floats = [key for key in types if isinstance(key, np.dtype) and is_float(key)]
        half = max((HALVES.index(key) + 1 for key in floats if key in HALVES), default=0)
        own = Treatment(is_quantised or any(key.itemsize == 1 for key in floats), half)
        merged = Treatment(*map(max, zip(own, *before, strict=True)))
        found |= dict.fromkeys(filter(None, step.outputs), merged)
    return found
