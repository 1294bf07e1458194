"""Whether two models compute the same on the oracle, allowing for the rounding of both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from onnx import ModelProto

from refonnx.backends import Outcome
from refonnx.differential.comparison import Comparison, Discrepancy, evidence_of
from refonnx.differential.examine import examine
from refonnx.differential.examiner import Examiner, Subject
from refonnx.differential.judge import tolerances
from refonnx.differential.oracle_run import run_oracle
from refonnx.errors import ModelError
from refonnx.runtime.plan import plan_for
from refonnx.runtime.session import Session, graph_of
from refonnx.runtime.violations import without_model_warnings
from refonnx.values.dtypes import Value
from refonnx.values.types import ValueInfo, describe, describe_shape


@dataclass
class _OtherModel:
    """A backend that runs its own model, whichever it is given."""

    name: str
    session: Session
    spec: str | None = None

    def run(self, model: ModelProto, feeds: Mapping[str, Value]) -> Outcome:
        return Outcome("ok", list(self.session.run(feeds)))

    def versions(self) -> dict[str, str]:
        return {}

    def standalone_source(self) -> str | None:
        return None


def against(
    examiner: Examiner, model: ModelProto, other: ModelProto, name: str, feeds: Mapping[str, Any]
) -> tuple[Comparison, Discrepancy | None]:
    """The report on `other`, and the first value inside that both name alike but compute apart."""
    ours, theirs = (Session(each, limits=examiner.limits) for each in (model, other))
    _check_interface("input", ours.inputs, theirs.inputs, name)
    _check_interface("output", ours.outputs, theirs.outputs, name)
    with without_model_warnings():  # Loading them has said it.
        other = _with_outputs(other, [output.name for output in model.graph.output])
        report = _examine(examiner, model, other, name, feeds)
        discrepancy = evidence_of(report).discrepancy
        if discrepancy is None or not (shared := _shared(ours, theirs, discrepancy.output, feeds)):
            return report, None
        model, other = (_with_outputs(each, shared) for each in (model, other))
        return report, evidence_of(_examine(examiner, model, other, name, feeds)).discrepancy


def _examine(
    examiner: Examiner, model: ModelProto, other: ModelProto, name: str, feeds: Mapping[str, Any]
) -> Comparison:
    session, settings = Session(other, limits=examiner.limits), examiner.settings
    oracle = partial(run_oracle, session, feeds, settings.waive)
    theirs = Subject(examiner, other, session, dict(feeds))
    examiner = replace(
        examiner,
        runner=_OtherModel(name, session),
        replays=False,
        slack=lambda: tolerances(theirs, oracle()),
    )
    return examine(examiner, model, feeds)


def _check_interface(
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
    if (a.declared.kind, a.declared.dtype) != (b.declared.kind, b.declared.dtype):
        return False
    if a.shape is None or b.shape is None:
        return True
    fixed = [(m, n) for m, n in zip(a.shape, b.shape, strict=False) if type(m) is type(n) is int]
    return len(a.shape) == len(b.shape) and all(m == n for m, n in fixed)


def _with_outputs(model: ModelProto, names: Sequence[str]) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    declared = {output.name: output.type for output in model.graph.output}
    del copy.graph.output[:]
    for name in names:
        copy.graph.output.add(name=name, type=declared.get(name))
    return copy


def _shared(ours: Session, theirs: Session, output: str, feeds: Mapping[str, Any]) -> list[str]:
    """The values on the way to `output` that have one name, type and shape in both, in order."""

    def made(session: Session) -> list[str]:
        steps = plan_for(graph_of(session), [output]).steps
        return [name for step, _ in steps for name in step.outputs if name]

    known = set(made(theirs))
    names = [name for name in made(ours) if name in known]
    pairs = zip(names, ours.run(feeds, names), theirs.run(feeds, names), strict=True)
    return [x for x, a, b in pairs if isinstance(a, np.ndarray) and describe(a) == describe(b)]
