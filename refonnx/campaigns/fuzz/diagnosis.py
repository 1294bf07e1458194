"""From a failure to its cause, in few calls of the backend.

The cause comes from experiments that each take one trait away. Unlike shrinking they always
run to their end, so the cause does not depend on how much time there is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
from onnx import ModelProto, helper

from refonnx.campaigns.fuzz.causes import Cause, cause_in, operators_in, symptom_of
from refonnx.campaigns.fuzz.forms import FORMS, forms_of
from refonnx.campaigns.fuzz.traits import (
    EMPTY,
    OF_VALUES,
    traits_of,
    traits_of_tensor,
    type_class,
    without,
)
from refonnx.differential.comparison import FAULTS, Comparison, Verdict, evidence_of
from refonnx.differential.examine import examine
from refonnx.differential.examiner import Examiner
from refonnx.differential.optimizer import blaming, is_due_to, with_optimizer
from refonnx.differential.output.explain import decisive
from refonnx.differential.shrink import ShrinkLimits, shrink
from refonnx.differential.shrink.failure import is_vaguer
from refonnx.differential.shrink.shapes import data_leaves
from refonnx.differential.shrink.validity import is_valid
from refonnx.errors import RefOnnxError
from refonnx.graph.editable import EditableModel, Role
from refonnx.graph.frame import Frame
from refonnx.graph.regions import Extractor
from refonnx.runtime.session import Session
from refonnx.values.dtypes import Array, Value, zeros

CONTROLS = ("Identity", "Add")
ATTEMPTS = 3  # to see a failure again
PATTERN_CALLS, PATTERN_TIMEOUTS = 40, 4  # to find the nodes that only fail together


@dataclass(frozen=True, slots=True)
class Diagnosis:
    report: Comparison
    cause: Cause
    common: bool = False  # whether any operator may show it
    flaky: bool = False


def diagnose(
    examiner: Examiner, model: ModelProto, feeds: dict[str, Value], ops: Sequence[str] | None
) -> Diagnosis | None:
    """None if the case does not fail again. `ops` are the campaign's, if it names any."""
    controls = [name for name in CONTROLS if ops is None or name in ops]
    for attempt in range(ATTEMPTS):
        report = examine(examiner, model, feeds)
        if report.verdict not in FAULTS:
            continue
        if attempt:  # Experiments mean nothing if the failure comes and goes.
            return Diagnosis(decisive(report), cause_in(decisive(report)), flaky=True)
        small = _failing_constant(report) or _least_pattern(report)
        if small.optimizer is None and len(small.model.graph.node) < len(model.graph.node):
            small = with_optimizer(small, examine)  # A second fault may have hidden it.
        report, cause = _with_needs(small)
        common = None if report.optimizer else _common_cause(report, cause, controls)
        common = common or ("Identity" in controls and _misread_constant(report)) or None
        return Diagnosis(*common, common=True) if common else Diagnosis(report, cause)
    return None


def _failing_constant(report: Comparison) -> Comparison | None:
    """A Constant is replayed with the node that reads it, which then takes the blame."""
    report = decisive(report)
    examiner, nodes = evidence_of(report).examiner, report.model.graph.node
    if report.verdict != Verdict.ERROR or len(nodes) == 1:
        return None
    extractor = Extractor(report.model, report.feeds)
    for node in (node for node in nodes if node.op_type == "Constant"):
        values = Session(report.model).run(report.feeds, list(node.output))
        case = extractor.region([node], dict(values.items()))
        if case and _alike(alone := examine(examiner, *case, locate=False), report):
            return alone
    return None


def _least_pattern(report: Comparison) -> Comparison:
    report = decisive(report)
    if len(operators_in(report.model)) == 1 and report.culprit is not None:
        return report
    calls = PATTERN_TIMEOUTS if report.verdict == Verdict.TIMEOUT else PATTERN_CALLS
    return decisive(shrink(report, ShrinkLimits(calls, seconds=3600)))


def draft_of(report: Comparison) -> EditableModel:
    """With the declarations that the model has, since the failure may need them."""
    dims = (dim for x in report.model.graph.output for dim in x.type.tensor_type.shape.dim)
    sized = all(dim.HasField("dim_value") for dim in dims)
    return replace(EditableModel.of(report.model, report.feeds), symbolic=True, sized=sized)


def traits_in(report: Comparison) -> list[str]:
    draft = draft_of(report)
    return [*forms_of(draft), *traits_of(draft, report.expected)]


def _with_needs(report: Comparison) -> tuple[Comparison, Cause]:
    """The failure without the traits that it can do without, and its cause."""
    # A message tells causes apart by itself, and experiments on a hang take too long.
    is_error = report.verdict == Verdict.ERROR
    if report.verdict == Verdict.TIMEOUT or (is_error and not report.optimizer):
        return report, cause_in(report)
    needs, tried = [], set()

    def is_open(trait: str) -> bool:
        return trait not in tried and (bool(report.optimizer) if trait in FORMS else not is_error)

    while trait := next(filter(is_open, traits_in(report)), None):
        tried.add(trait)
        plainer, cure = _run_without(report, trait), evidence_of(report).cure
        if plainer is not None and _alike(plainer, report):
            if not cure or is_due_to(plainer, cure, examine):
                report = blaming(plainer, cure)
        elif (plainer and plainer.verdict == Verdict.MATCH) or trait == EMPTY or "=" in trait:
            # Where the experiment tells nothing, only these two are likely to matter.
            needs.append(trait)
    return report, cause_in(report, set(needs).intersection(traits_in(report)))


def needs_its_type(report: Comparison) -> bool:
    """Whether the failure is not seen again in float32, where the case can be put in that."""
    typed = (trait for trait in traits_in(report) if trait.startswith("type "))
    plainer = (_run_without(report, trait) for trait in typed)
    return any(other is not None and not _alike(other, report) for other in plainer)


def _alike(one: Comparison, other: Comparison) -> bool:
    return (one.verdict, symptom_of(one)) == (other.verdict, symptom_of(other))


def _run_without(report: Comparison, trait: str) -> Comparison | None:
    examiner = evidence_of(report).examiner
    try:
        drafts = (
            [FORMS[trait](draft_of(report))] if trait in FORMS else without(draft_of(report), trait)
        )
        for draft in filter(None, drafts):
            model = draft.as_model()
            outputs = Session(model, limits=examiner.limits).run(draft.feeds)
            if trait not in traits_of(draft, outputs):
                draft.declare_outputs(model, outputs)
                valid = is_valid(model, draft.feeds, examiner.limits)
                if not valid and is_valid(report.model, report.feeds, examiner.limits):
                    continue  # A body may still declare the old type.
                plainer = examine(examiner, model, draft.feeds, locate=False)
                return None if plainer.verdict in FAULTS and is_vaguer(plainer, report) else plainer
    except (RefOnnxError, ValueError, TypeError):  # no valid model, or strings made numbers
        pass
    return None


def _common_cause(
    report: Comparison, cause: Cause, controls: Sequence[str]
) -> tuple[Comparison, Cause] | None:
    """A backend that narrows every int64, or fails on every empty tensor, has one bug.

    It shows in that one of the simplest operators fails in the same way on the same data.
    """
    is_error, special = report.verdict == Verdict.ERROR, {EMPTY, *OF_VALUES} & {*cause.needs}
    typed = any(need.startswith("type ") for need in cause.needs)
    # A type is left without being a need where the operator takes no float32.
    held = {*cause.needs, *(x for x in traits_in(report) if x.startswith("type "))}
    values = [*data_leaves(draft_of(report)).values(), *report.expected]
    tensors = [x for x in values if isinstance(x, np.ndarray) and special <= {*traits_of_tensor(x)}]
    tensors.sort(key=lambda x: typed and f"type {type_class(x.dtype)}" not in cause.needs)
    if tensors and not is_error and EMPTY not in special:  # The result may be what is lost.
        tensors = [np.concatenate([x.ravel() for x in tensors if x.dtype == tensors[0].dtype])]
    for operator in takewhile(lambda name: (name,) != cause.operators, controls):
        # That Add and Div are both wrong for integers does not make them one bug.
        if not tensors or not (is_error or special or (typed and operator == "Identity")):
            break
        control = _run_control(report, operator, tensors[0])
        if control is not None and _alike(control, report):
            control, common = _with_needs(control)
            needs = set(common.needs)
            if is_error or (needs and needs & special == special and needs <= held):
                return control, common
    return None


def _misread_constant(report: Comparison) -> tuple[Comparison, Cause] | None:
    """An empty constant that is read with another shape upsets each operator in its own way."""
    if report.verdict not in (Verdict.ERROR, Verdict.CRASH) or report.optimizer:
        return None
    draft = draft_of(report)
    empty = draft.empty_constants
    control = _run_control(report, "Identity", next(iter(empty.values()))) if empty else None
    if control is None or (control.verdict, symptom_of(control)) != (Verdict.MISMATCH, "shape"):
        return None
    fed = draft.with_leaves(empty, "input")
    model = fed.declare_outputs(fed.as_model(), report.expected)
    again = examine(evidence_of(report).examiner, model, fed.feeds, locate=False)
    return None if again.actual is None else _with_needs(control)


def _run_control(report: Comparison, operator: str, x: Array) -> Comparison | None:
    """On `x` both fed and as a constant, since runtimes convert the two in different places."""
    more = ["zeros"] if operator == "Add" else []
    nodes = tuple(helper.make_node(operator, [name, *more], [f"{name}_out"]) for name in "xc")
    leaves = {"x": x, "c": x, "zeros": zeros(x.shape, x.dtype)}
    roles: dict[str, Role] = {"x": "input", "c": "initializer", "zeros": "input"}
    draft = EditableModel(Frame.of(report.model), nodes, ("x_out", "c_out"), leaves, roles).pruned()
    model = draft.declare_outputs(draft.as_model(), [x, x])
    try:
        return examine(evidence_of(report).examiner, model, draft.feeds, locate=False)
    except RefOnnxError:  # The operator does not take this type.
        return None


def shrunk(report: Comparison, cause: Cause, limits: ShrinkLimits) -> Comparison:
    """Shrinking may slip to another bug of the same operator, and is then not worth having."""
    small = shrink(report, limits)
    return small if set(cause.needs) <= set(traits_in(small)) else report
