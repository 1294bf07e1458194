"""Which pass of a backend's optimiser is at fault."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeAlias

import numpy as np

from refonnx.backends import Optimizing
from refonnx.differential.comparison import FAULTS, Comparison, Verdict, evidence_of
from refonnx.differential.examiner import no_progress
from refonnx.errors import RefOnnxError
from refonnx.values.dtypes import Value

Examine: TypeAlias = Callable[..., Comparison]  # `examine`, which is built on this module
MOST_PASSES = 4  # that each make the same mistake


def with_optimizer(report: Comparison, examine: Examine) -> Comparison:
    """The failure with the pass that causes it, if it goes away without the backend's passes.

    Of a located failure it tests the part, which may be all that shows the fault.
    """
    runner = evidence_of(report).examiner.runner
    if report.verdict not in FAULTS or not isinstance(runner, Optimizing):
        return report
    passes, part = runner.optimizers, report
    while (alone := evidence_of(part).alone) and alone.verdict == report.verdict:
        part = alone
    is_cured = cure_test(part, examine)
    suspects = evidence_of(report).examiner.suspects
    if suspects and is_due_to(part, suspects, examine):
        return blaming(report, suspects)
    # A failure that comes and goes would be put down to any pass.
    if not passes or not is_cured(passes) or is_cured(()):
        return report
    guilty: tuple[str, ...] = ()
    while len(guilty) < MOST_PASSES and (name := _first_to_fail(passes, guilty, is_cured)):
        guilty += (name,)
        if is_cured(guilty):
            again = cure_test(part, examine)  # What reads stray memory can pass by chance.
            return blaming(report, guilty) if again(guilty) and not again(()) else report
    return report


def _first_to_fail(
    passes: Sequence[str], off: tuple[str, ...], is_cured: Callable[[tuple[str, ...]], bool]
) -> str | None:
    """Passes are switched on in their order, so one that only prepares for another is cleared."""
    rest = [name for name in passes if name not in off]
    counts = range(1, len(rest))
    at = bisect_left(counts, True, key=lambda count: not is_cured((*off, *rest[count:])))
    return rest[at] if rest else None


def blaming(report: Comparison, passes: tuple[str, ...]) -> Comparison:
    evidence = replace(evidence_of(report), cure=passes)
    return replace(report, optimizer=passes[0] if passes else None, _evidence=evidence)


def is_due_to(report: Comparison, passes: tuple[str, ...], examine: Examine) -> bool:
    """Whether the failure goes away without these passes, and only if the first is among them."""
    is_cured = cure_test(report, examine)
    return is_cured(passes) and not (passes[1:] and is_cured(passes[1:]))


def cure_test(report: Comparison, examine: Examine) -> Callable[[tuple[str, ...]], bool]:
    """A test of whether the failure goes away when some passes are off."""
    examiner = evidence_of(report).examiner
    runner, quiet = examiner.runner, replace(examiner, progress=no_progress)
    judged = [] if report.actual is None else [(report.actual, False)]

    @cache
    def is_cured(passes: tuple[str, ...]) -> bool:
        assert isinstance(runner, Optimizing)
        examiner.progress("looking for the optimiser's pass", 0, None)
        try:
            outputs = runner.run_without(report.model, report.feeds, passes).outputs
            if outputs is None or report.verdict != Verdict.MISMATCH:
                return outputs is not None
            # Most passes change nothing, and the oracle need not run again for those.
            for earlier, passed in judged:
                if len(earlier) == len(outputs) and all(map(_is_identical, earlier, outputs)):
                    return passed
            again = examine(quiet, report.model, report.feeds, outputs, locate=False)
        except RefOnnxError:
            return False
        judged.append((outputs, again.verdict not in FAULTS))
        return judged[-1][1]

    return is_cured


def _is_identical(a: Value, b: Value) -> bool:
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)) or a.dtype.hasobject:
        return False
    return (a.dtype, a.shape) == (b.dtype, b.shape) and a.tobytes() == b.tobytes()
