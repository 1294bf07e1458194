"""Twins: the model run again, with the errors and liberties of a sound backend."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from refonnx.differential.examiner import Subject
from refonnx.differential.executed import ExecutedNode, as_float64, is_float_tensor
from refonnx.differential.formats import MASK, FloatFormat, format_of
from refonnx.differential.fused import run_parts
from refonnx.differential.tolerance import rows, sums
from refonnx.differential.tolerance.budgets import BUDGETS, Budget, allowance, working_type
from refonnx.differential.tolerance.noise import Noise
from refonnx.errors import LimitError, RefOnnxError
from refonnx.runtime.execute import Event, Hook
from refonnx.runtime.outputs import Outputs
from refonnx.runtime.session import Session, run_with_hook
from refonnx.values.dtypes import FLOAT32, Array
from refonnx.values.rounding import round_to

# typical: errors of the size that a plain, inaccurate backend has.
# extreme: every element moved by its whole budget, at random, so that each near-tie falls.
# biased:  every element moved by its whole budget, all the same way.
# legal:   a result that some backend gives exactly, such as one with subnormals flushed.
Kind = Literal["typical", "extreme", "biased", "legal"]

CHEAP_RUN = 60_000  # elements: up to this, every element of a twin gets its own budget
DEAR_RUN = 20_000_000  # From this on, a disagreement earns fewer twins before it stands.


class Twin(NamedTuple):
    kind: Kind
    outputs: Outputs | None  # None if it failed, as one does whose index left its range


class Twins:
    """The twins of one subject, all seeded."""

    def __init__(self, subject: Subject, elements: float, *, overflows: bool) -> None:
        self._subject, self.are_cheap = subject, elements <= CHEAP_RUN
        self._overflows, self._are_dear = overflows, elements > DEAR_RUN
        self._fits: dict[Any, Any] = {}

    def first(self) -> Iterator[Twin]:
        """Those that a sound result usually needs no more than."""
        if self.are_cheap:  # One such run covers most results of a few nodes.
            yield self._noisy("biased", 0)
        for seed in range(3 if self.are_cheap else 6):
            yield self._noisy("typical", seed)

    def legal(self) -> Iterator[Twin]:
        if not self._overflows:  # Everything between its result and ours would pass.
            yield Twin("legal", self.unrounded())
        yield Twin("legal", self.flushed())

    def second(self) -> Iterator[Twin]:
        """A second opinion, before a result is called wrong."""
        yield from (self._noisy("extreme", 0, sign) for sign in (1, -1))
        yield self._noisy("biased", 0, -1)
        if not self.are_cheap:  # A fit misses the absolute error that a small result can have.
            yield self._noisy("biased", 0, by_element=True)
        for seed in range(6, 10 if self.are_cheap else 8):
            yield self._noisy("typical", seed, by_element=True)
        yield Twin("legal", self._run(partial(_saturate, self._subject)))
        yield Twin("extreme", self._run(partial(_snap, self._subject), is_wild=True))

    def third(self) -> Iterator[Twin]:
        """For what needs luck: two equal elements part only in a run that moves them apart."""
        for seed in range(1, 12 if self.are_cheap else 1 if self._are_dear else 4):
            if seed % 2 or not self.are_cheap:
                yield self._noisy("typical", 10 + seed)
            yield from (self._noisy("extreme", seed, sign) for sign in (1, -1))

    def unrounded(self) -> Outputs | None:
        return self._run(None, self._subject.wide_session)

    def flushed(self) -> Outputs | None:
        return self._run(_flush)

    def stalled(self) -> Outputs | None:
        return self._run(_stall)

    def _noisy(self, kind: Kind, seed: int, sign: int = 1, *, by_element: bool = False) -> Twin:
        subject, rng = self._subject, np.random.default_rng([seed, kind == "typical"])
        fits = None if by_element or self.are_cheap else self._fits
        if kind == "biased" and fits is not None:
            fits = self._fits.setdefault(kind, {})
        style = kind != "typical", kind == "biased", subject.examiner.settings.scale
        hook = partial(_perturb, Noise(rng, sign, *style, subject.arithmetic, fits))
        return Twin(kind, self._run(hook, is_wild=kind != "typical"))

    def _run(
        self, hook: Hook | None, session: Session | None = None, *, is_wild: bool = False
    ) -> Outputs | None:
        """A twin that fails allows any result, so one that only lacks time or room is an error.

        A wild one may fail by its own doing, with a size that it has made huge.
        """
        subject, started = self._subject, time.monotonic()
        subject.examiner.progress("deriving tolerances", 0, None)
        try:
            return run_with_hook(session or subject.session, subject.feeds, None, hook)
        except LimitError:
            seconds = subject.examiner.limits and subject.examiner.limits.seconds
            if not is_wild or (seconds and time.monotonic() - started > seconds):
                raise
            return None
        except RefOnnxError:
            return None


def _with_parts(event: Event, hook: Hook, narrow: FloatFormat | None = None) -> ExecutedNode:
    """The node, after `hook` has had its way with the parts that it is made of."""
    node = ExecutedNode(event)
    if node.facts.fused:
        event.outputs = node.outputs = run_parts(node, working_type(node, narrow), hook)
    return node


def _perturb(noise: Noise, event: Event) -> None:
    narrow = noise.arithmetic.narrow
    if narrow is not None and event.step.operator is not None and not _has_body(event):
        _rerun_on(event, partial(_through, narrow))
    node = ExecutedNode(event)
    if node.facts.fused:
        inside = replace(noise, arithmetic=noise.arithmetic.inside(node.operator))
        node = _with_parts(event, partial(_perturb, inside), narrow)
    if not node.only_moves:
        moved = (noise.moved(node, index) for index in range(len(node.outputs)))
        event.outputs = [_through(narrow, y) if is_float_tensor(y) else y for y in moved]


def _has_body(event: Event) -> bool:
    return any(attribute.HasField("g") for attribute in event.step.node.attribute)


def _through(narrow: FloatFormat | None, x: Array) -> Array:
    """`x` as it is after a stay in a narrower type."""
    if narrow is None or not narrow.is_bounded or narrow.eps <= format_of(x.dtype).eps:
        return x
    if not x.flags.writeable and x.size and x.min() <= MASK:  # Converters clip a constant mask.
        x = np.where((x <= MASK) & np.isfinite(x), np.maximum(x, -narrow.max), x)
    return round_to(round_to(x, narrow.dtype), x.dtype)


def _rerun_on(event: Event, change: Callable[[Array], Array]) -> None:
    """Run the node again if `change` alters one of its float operands."""
    operands = [change(x) if is_float_tensor(x) else x for x in event.inputs]
    if any(new is not old for new, old in zip(operands, event.inputs, strict=True)):
        event.inputs, event.outputs = operands, event.step.call(operands)[0]


def _without_subnormals(x: Array) -> Array:
    if x.itemsize == 1:
        return x
    subnormal = (x != 0) & (np.abs(x) < x.dtype.type(format_of(x.dtype).tiny))
    return np.where(subnormal, x * x.dtype.type(0), x) if subnormal.any() else x


def _flush(event: Event) -> None:
    """Treat subnormal operands and results as zero."""
    if not ExecutedNode(event).only_moves:
        _rerun_on(event, _without_subnormals)
        _with_parts(event, _flush)
        event.outputs = [_without_subnormals(y) if is_float_tensor(y) else y for y in event.outputs]


def _saturate(subject: Subject, event: Event) -> None:
    """Stop Sigmoid and Tanh short of their limits, as a rational approximation does.

    All of a tail then has its whole budget in one direction, which no typical twin shows.
    """
    node = _with_parts(event, partial(_saturate, subject), subject.narrow)
    if node.operator in ("Sigmoid", "Tanh") and node.y.dtype == FLOAT32:
        gap = (BUDGETS[node.operator] or Budget()).absolute * format_of(FLOAT32).eps
        lowest = gap - (node.operator == "Tanh")
        event.outputs = [np.asarray(np.clip(node.y, lowest, 1 - gap), FLOAT32)]


def _snap(subject: Subject, event: Event) -> None:
    """Make zero whatever is within its budget of zero, as the tail of a Sigmoid often is.

    What has no bound becomes NaN. The noisy runs may miss it: noise cures a zero variance.
    """
    node = _with_parts(event, partial(_snap, subject), subject.narrow)
    outputs = list(event.outputs)
    for index, y in enumerate(outputs):
        if is_float_tensor(y) and (error := allowance(node, index, subject.arithmetic)) is not None:
            wide = as_float64(y)
            snapped = np.where(
                np.abs(wide) <= error.usual * subject.examiner.settings.scale, 0, wide
            )
            outputs[index] = round_to(np.where(np.isinf(error.bound), np.nan, snapped), y.dtype)
    event.outputs = outputs


def _stall(event: Event) -> None:
    """Add up in a plain loop of 16-bit floats, which stops growing in a long sum."""
    node = _with_parts(event, _stall)
    if not (
        is_float_tensor(y := node.y)
        and y.itemsize == 2
        and y.size
        and node.facts.blends
        and node.x.size
    ):
        return
    if node.operator in sums.REDUCTIONS:
        share = sums.loop_share(sums.reduced_terms(node), format_of(y.dtype)).reshape(y.shape)
        event.outputs = [round_to(as_float64(y) * share, y.dtype)]
    elif node.operator in ("Softmax", "LogSoftmax"):
        terms, shape = rows.softmax_terms(node)
        share, wide = sums.loop_share(terms, format_of(y.dtype)).reshape(shape), as_float64(y)
        stalled = wide / share if node.operator == "Softmax" else wide - np.log(share)
        event.outputs = [round_to(stalled, y.dtype)]
