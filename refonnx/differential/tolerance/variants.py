"""Other results that a sound backend could give: the model run again with legal deviations."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from refonnx.differential.examiner import Subject
from refonnx.differential.executed import (
    ExecutedNode,
    as_float64,
    is_float_tensor,
    is_integer_tensor,
)
from refonnx.differential.formats import coarser, format_of
from refonnx.differential.fused import run_parts
from refonnx.differential.settings import Settings
from refonnx.differential.tolerance.budgets import allowance, noise, working_type
from refonnx.errors import RefOnnxError
from refonnx.runtime.execute import Event, Hook
from refonnx.runtime.outputs import Outputs
from refonnx.runtime.session import Session, limits_of, run_with_hook
from refonnx.values.dtypes import Array, DType, Value, finite_range
from refonnx.values.rounding import round_to

FIRST_SEEDS = 3  # Each gives two runs with opposite signs, so that a near-tie falls both ways.
MORE_SEEDS = 16


def _attempt(session: Session, feeds: Mapping[str, Value], hook: Hook | None) -> Outputs | None:
    """None if the deviation made a later node fail, as an index that left its range does."""
    try:
        return run_with_hook(session, feeds, None, hook)
    except RefOnnxError:
        return None


def flushed(session: Session, feeds: Mapping[str, Value]) -> Outputs | None:
    return _attempt(session, feeds, _flush)


def variants(subject: Subject, seeds: range) -> Iterator[Outputs | None]:
    """Runs perturbed within budget. The first seeds come with the systematic deviations."""
    session, feeds, settings = subject.session, subject.feeds, subject.examiner.settings
    subject.examiner.progress("deriving tolerances", seeds.start, None)
    if seeds.start == 0:
        for sign in (1, -1):  # Real errors are often biased, and then do not average out.
            yield _attempt(session, feeds, partial(_perturb, settings, None, sign))
        unrounded = Session(subject.model, precision="float64", limits=limits_of(session))
        yield _attempt(unrounded, feeds, None)
        yield flushed(session, feeds)
        yield _attempt(session, feeds, partial(_snap, settings))
    for seed in seeds:
        for sign in (1, -1):
            rng = np.random.default_rng(seed)
            yield _attempt(session, feeds, partial(_perturb, settings, rng, sign))


def _perturb(settings: Settings, rng: Any, sign: int, event: Event) -> None:
    """Move each element by its whole budget, up or down."""
    narrow = settings.narrow
    if narrow is not None and event.step.operator is not None:
        _rerun_on(event, partial(_through, narrow))
    node = ExecutedNode(event)
    if node.only_moves:
        return
    _through_parts(event, node, partial(_perturb, settings, rng, sign), narrow)
    outputs = list(node.outputs)
    for index, y in enumerate(outputs):
        if not (is_float_tensor(y) or is_integer_tensor(y)):
            continue
        error = noise(node, index, narrow)
        signs = sign if rng is None else sign * (rng.integers(0, 2, y.shape) * 2 - 1)
        step = signs * (0.0 if error is None else error * settings.scale)
        if is_float_tensor(y):
            # The sign of a computed zero is open too, and a later division shows it.
            wide = as_float64(y)
            moved = np.where((wide == 0) & (step == 0), 0.0 * signs, wide + step)
            moved = np.where(np.isinf(step), step if rng is None else np.nan, moved)
            outputs[index] = _through(narrow, round_to(moved, y.dtype))
        elif error is not None:
            moved = np.clip(as_float64(y) + step, *finite_range(y.dtype))
            outputs[index] = np.where(step == 0, y, round_to(moved, y.dtype))
    event.outputs = outputs


def _through_parts(
    event: Event, node: ExecutedNode, hook: Hook, narrow: DType | None = None
) -> None:
    if node.facts.fused:
        event.outputs = node.outputs = run_parts(node, working_type(node, narrow), hook)


def _through(narrow: DType | None, x: Array) -> Array:
    """`x` as it is after a stay in a narrower type."""
    if narrow is None or coarser(x.dtype, narrow).dtype == x.dtype:
        return x
    return round_to(round_to(x, narrow), x.dtype)


def _without_subnormals(x: Array) -> Array:
    wide = as_float64(x)
    subnormal = (wide != 0) & (np.abs(wide) < format_of(x.dtype).tiny) & (x.itemsize > 1)
    return round_to(np.where(subnormal, 0.0 * wide, wide), x.dtype) if subnormal.any() else x


def _rerun_on(event: Event, change: Any) -> None:
    """Run the node again if `change` alters one of its float operands."""
    operands = [change(x) if is_float_tensor(x) else x for x in event.inputs]
    if any(new is not old for new, old in zip(operands, event.inputs, strict=True)):
        event.inputs, event.outputs = operands, event.step.call(operands)[0]


def _flush(event: Event) -> None:
    """Treat subnormal operands and results as zero."""
    if not ExecutedNode(event).only_moves:
        _rerun_on(event, _without_subnormals)
        _through_parts(event, ExecutedNode(event), _flush)
        event.outputs = [_without_subnormals(y) if is_float_tensor(y) else y for y in event.outputs]


def _snap(settings: Settings, event: Event) -> None:
    """Make zero whatever is within its budget of zero, as the tail of a Sigmoid often is.

    What has no bound becomes NaN. The perturbed runs may miss it: noise cures a zero variance.
    """
    node = ExecutedNode(event)
    _through_parts(event, node, partial(_snap, settings), settings.narrow)
    outputs = list(event.outputs)
    for index, y in enumerate(outputs):
        if is_float_tensor(y) and (error := allowance(node, index, settings.narrow)) is not None:
            wide = as_float64(y)
            snapped = np.where(np.abs(wide) <= error * settings.scale, 0.0, wide)
            outputs[index] = round_to(np.where(np.isinf(error), np.nan, snapped), y.dtype)
    event.outputs = outputs
