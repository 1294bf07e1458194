"""From a float32 model to the mixed one, with the errors of both conversions."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto

from refonnx.differential.comparison import Verdict
from refonnx.differential.examiner import Progress
from refonnx.differential.executed import is_float_tensor
from refonnx.differential.layers.distance import output_error
from refonnx.differential.lowering.converting import converted_model
from refonnx.differential.lowering.found import Lowering, NodeRow, OutputErrors
from refonnx.differential.lowering.losses import Losses, errors_so_far
from refonnx.differential.lowering.preparing import prepared
from refonnx.differential.lowering.search import Block, blocks_to_keep
from refonnx.differential.lowering.trials import Trials
from refonnx.errors import ExecutionError, ModelError, UnsupportedError
from refonnx.graph.walk import module_of, operator_of
from refonnx.runtime.limits import Limits
from refonnx.runtime.load import fill_in
from refonnx.runtime.outputs import Outputs
from refonnx.runtime.session import Session
from refonnx.runtime.violations import without_model_warnings
from refonnx.values.dtypes import DType

# Shares of the tolerance to aim at. Another runtime rounds elsewhere, so the first leaves room.
# The others are for a written model that errs more than its trial did.
AIMS = 0.8, 0.4, 0.1, 0.0
INDEXING = "it computes an index or a size"
SAME_MODEL = 1e-5  # relative error


@np.errstate(all="ignore")
def lower(
    model: ModelProto,
    samples: Sequence[Mapping[str, Any]],
    dtype: DType,
    tolerance: float,
    limits: Limits | None,
    progress: Progress,
) -> Lowering:
    """`model` is used up."""

    def measured(model: ModelProto) -> tuple[Trials, Losses]:
        progress("measuring each node", 0, None)
        trials = Trials(Session(model, limits=limits), samples, dtype, progress)
        return trials, Losses(trials)

    Session(model, limits=limits)  # Its errors and warnings are about the model as it was given.
    with without_model_warnings():
        fed = {name for feeds in samples for name in feeds}
        trials, losses = measured(model := prepared(model, fed))
        _require_numbers(trials.expected)
        if opset := losses.better_opset:
            before = trials.expected
            trials, losses = measured(model := prepared(model, fed, opset))
            if max(_errors(before, trials.expected)) > SAME_MODEL:
                raise UnsupportedError(
                    f"{dtype.name} needs opset {opset}, and onnx's converter changes this model's "
                    "results: export it for that opset"
                )
        operators = {found.step.node.op_type for found in losses.by_node.values()}
        if not operators or (operators == {"Cast"} and dtype in trials.graph.types.values()):
            raise ModelError(f"the model has no node in float32 that could compute in {dtype.name}")
        kept: list[Block] = []
        indexing = losses.index_arithmetic()
        free = {node: form for node, form in trials.forms.items() if node not in indexing}
        for aim in AIMS:
            if aim != AIMS[0] or trials.error(free) > tolerance:
                kept = blocks_to_keep(trials, free, losses.groups(), aim * tolerance)
            progress("checking the mixed model", 0, None)
            effects = {node: block.effect for block in kept for node in block.nodes}
            forms = {node: form for node, form in free.items() if node not in effects}
            mixed = converted_model(model, forms, dtype)
            errors = _errors(trials.expected, _outputs_of(mixed, samples, limits))
            if max(errors) <= tolerance:
                break
        plain = errors
        if len(forms) < len(trials.forms):
            plain = _errors(trials.expected, [trials.attempt(x, trials.forms) for x in samples])
        outputs = list(map(OutputErrors, trials.expected[0].keys(), plain, errors))
        rows = _rows(trials, losses, forms, effects)
    keep = [row.node for row in rows if row.kept]
    found = keep, outputs, rows, fill_in(mixed), list(losses.fixed), opset
    return Lowering(dtype.name, tolerance, *found)


def _require_numbers(expected: Sequence[Outputs]) -> None:
    """An output that is all NaN loses nothing in any conversion, and would vouch for each."""
    for at, name in enumerate(expected[0].keys()):
        values = [outputs[at] for outputs in expected]
        if all(is_float_tensor(x) and x.size and np.isnan(x).all() for x in values):
            raise ExecutionError(
                f"output {name!r} is all NaN in float32, so these inputs cannot test it"
            )


def _outputs_of(
    model: ModelProto, samples: Sequence[Mapping[str, Any]], limits: Limits | None
) -> Sequence[Outputs | None]:
    session = Session(model, limits=limits)
    try:
        return [session.run(feeds) for feeds in samples]
    except ExecutionError:
        return [None] * len(samples)


def _errors(expected: Sequence[Outputs], runs: Sequence[Outputs | None]) -> list[float]:
    """Of each output, for its worst sample."""
    pairs = list(zip(expected, runs, strict=True))
    return [
        max(math.inf if run is None else output_error(ours[at], run[at]) for ours, run in pairs)
        for at in range(len(expected[0]))
    ]


def _rows(
    trials: Trials, losses: Losses, lowered: Collection[str], effects: Mapping[str, float]
) -> list[NodeRow]:
    plain, *mixed = errors_so_far(
        trials, trials.forms, *[lowered] * (len(lowered) < len(trials.forms))
    )
    return [
        NodeRow(
            next(filter(None, found.step.outputs)),
            Verdict.MATCH if name in lowered else Verdict.MISMATCH,
            checked=1.0,
            error=found.error,
            node=name,
            operator=operator_of(found.step.node),
            module=module_of(found.step.node),
            total=plain.get(name),
            effect=effects.get(name),
            note=(found.hazard or "rounding")
            if name in effects
            else ""
            if name in lowered
            else INDEXING,
            kept=name not in lowered,
            hazard=found.hazard,
            mixed=[plain, *mixed][-1].get(name),
        )
        for name, found in losses.by_node.items()
    ]
