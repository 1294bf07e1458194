"""Whether a backend's outputs are ones that a sound backend could give."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np

from refonnx.differential import elements
from refonnx.differential.comparison import Discrepancy, OutputRow, Verdict
from refonnx.differential.examiner import Subject
from refonnx.differential.executed import finite, is_float_tensor, magnitude, peak
from refonnx.differential.figures import with_figures
from refonnx.differential.formats import Arithmetic, format_of
from refonnx.differential.oracle_run import OracleRun
from refonnx.differential.origins import Ties
from refonnx.differential.tensor_pair import TensorPair
from refonnx.differential.tolerance.budgets import allowance
from refonnx.differential.tolerance.leeway import Witness
from refonnx.differential.tolerance.sums import Error
from refonnx.differential.tolerance.twins import Twin, Twins
from refonnx.runtime.outputs import Outputs
from refonnx.runtime.session import graph_of, session_scope
from refonnx.values.dtypes import FLOAT32, Array, Value

ENOUGH_CHECKED = 0.5  # the share of an output's elements below which it is not called a match
MEASURING_TWINS = 3  # typical ones, from which `allowed` is a fair figure
FUSED_SLACK = 0.003  # A fused kernel may keep to 16 bits, although each of its nodes widens alone.
GROSS = 100  # times its tolerance: no luck with twins would excuse such an error
STRAGGLERS, STRAGGLE = 1 / 4096, 4  # This share of elements may be so many times over the twins'.
NEGLIGIBLE = 2.0**-21  # of the operands: what remains of them when they cancel, or a far tail


@dataclass(slots=True)
class Judgement:
    discrepancy: Discrepancy | None
    rows: list[OutputRow]
    checked: float = 0.0
    pairs: list[TensorPair] = field(default_factory=list)
    free_shapes: list[int] = field(default_factory=list)  # the outputs whose shape may vary

    @property
    def verdict(self) -> Verdict:
        if self.discrepancy is not None:
            return Verdict.MISMATCH
        undecided = any(row.verdict != Verdict.MATCH for row in self.rows)
        return Verdict.INCONCLUSIVE if undecided else Verdict.MATCH


def judge(
    subject: Subject,
    oracle: OracleRun,
    actual: Sequence[Value],
    *,
    measure: bool = False,
    exhaust: bool = False,
) -> Judgement:
    """Tolerances grow, by ever dearer means, until the outputs pass or the means run out.

    With `measure` they grow until each output's `allowed` is known, and with `exhaust` to the most
    that any backend would be given.
    """
    names = oracle.outputs.keys()
    if len(actual) != len(names):
        found = Discrepancy("", "", "structure", f"{len(names)} outputs", f"{len(actual)} outputs")
        return Judgement(found, [OutputRow(name, Verdict.MISMATCH) for name in names])
    twins = Twins(subject, oracle.work.elements, overflows=oracle.overflows)
    with session_scope(subject.session):
        pairs: list[TensorPair] = []
        misfits: dict[int, Discrepancy] = {}
        free_shapes = []
        for position, (ours, theirs) in enumerate(zip(oracle.outputs, actual, strict=True)):
            misfit = elements.misfit(ours, theirs)
            if not misfit:
                pairs += _pairs(subject, oracle, position, theirs)
            is_reshaped = misfit is not None and misfit.kind == "shape"
            if (is_reshaped or exhaust) and _shape_may_vary(oracle, position, twins):
                free_shapes.append(position)
                misfit = elements.misfit(ours, theirs, shapes=False)
            if misfit:
                how = misfit.path, misfit.kind, misfit.expected, misfit.actual
                misfits[position] = Discrepancy(names[position], *how)
        if subject.examiner.settings.is_fixed:
            _fix_tolerances(subject, pairs)
        else:
            _derive_tolerances(subject, oracle, twins, pairs, measure, exhaust)
        judgement = _tally(subject, oracle, actual, pairs, misfits, measure)
    judgement.free_shapes = free_shapes
    return judgement


def _pairs(subject: Subject, oracle: OracleRun, position: int, theirs: Value) -> list[TensorPair]:
    ours, origin = oracle.outputs[position], oracle.origins[position]
    theirs = elements.as_tensor(theirs) if isinstance(ours, np.ndarray) else theirs
    both = zip(elements.tensors(ours), elements.tensors(theirs), strict=True)
    return [TensorPair(position, path, x, y, origin, subject.narrow) for (path, x), (_, y) in both]


def _shape_may_vary(oracle: OracleRun, position: int, twins: Twins) -> bool:
    """Because it is open, or because it follows from a near-tie, as NonZero's can."""
    origin, ours = oracle.origins[position], oracle.outputs[position]
    if origin.open_shape or origin.depth < 2:
        return origin.open_shape

    def shapes(value: Value) -> list[tuple[int, ...]]:
        return [x.shape for _, x in elements.tensors(value)]

    runs = (twin.outputs for twin in chain(twins.first(), twins.second(), twins.third()))
    may_vary = origin.ties > Ties.NONE or oracle.work.is_sized_by_data
    return may_vary and any(run is None or shapes(run[position]) != shapes(ours) for run in runs)


def _fix_tolerances(subject: Subject, pairs: list[TensorPair]) -> None:
    settings = subject.examiner.settings
    for pair in (pair for pair in pairs if is_float_tensor(pair.expected)):
        size = magnitude(pair.expected)
        ulps = (settings.ulps or 0) * format_of(pair.expected.dtype).ulp(size)
        pair.leeway.admit((settings.atol or 0) + (settings.rtol or 0) * size + ulps)


def _derive_tolerances(
    subject: Subject,
    oracle: OracleRun,
    twins: Twins,
    pairs: list[TensorPair],
    measure: bool,
    exhaust: bool,
) -> None:
    narrow = subject.narrow
    direct: list[TensorPair] = []  # made by one node, and so held to its budget
    deep: list[TensorPair] = []
    for pair in pairs:
        if pair.leeway.format is not None and narrow is not None:
            pair.leeway.admit(pair.leeway.format.ulp(magnitude(pair.expected)))
        elif pair.leeway.format is not None and pair.origin.depth == 0 and not pair.is_same:
            pair.signs_of_zeros_count()
        if pair.origin.depth or narrow is not None:
            is_direct = pair.origin.maker and narrow is None and not pair.path
            pair.is_measured = False
            if measure or exhaust or (not pair.is_same and pair.distance.any()):
                (direct if is_direct else deep).append(pair)
    for pair in direct:
        _admit_budget(subject, pair)
    if (exhaust and direct) or _failing(direct):
        for pair, flushed in _beside(direct, twins.flushed()):
            if flushed is not None and flushed.shape == pair.expected.shape:
                pair.leeway.admit(elements.distances(pair.expected, flushed))
    for pair in (pair for pair in deep if pair.origin.is_rounded and pair.leeway.format):
        # That much needs no twin.
        pair.leeway.allow(format_of(pair.expected.dtype).ulp(pair.leeway.values))
    if subject.examiner.widened and len(graph_of(subject.session).steps) > 1:
        for pair in (pair for pair in deep if pair.leeway.format is not None):
            pair.leeway.tighten()
            pair.leeway.admit_error(Error(0.0, FUSED_SLACK / 2 * pair.leeway.scale))
    _admit_twins(subject, twins, deep, measure, exhaust)
    for pair in _failing(deep):
        _allow_stragglers(pair)
    if oracle.work.has_halves and (failing := _failing([*direct, *deep])):
        _excuse_stalled_sums(failing, twins.stalled())
    scale = max(subject.examiner.settings.scale, 1)
    if far := [pair for pair in (*direct, *deep) if pair.far_elements(scale)]:
        _look_nearer(subject, twins, far)


def _admit_budget(subject: Subject, pair: TensorPair) -> None:
    scale = subject.examiner.settings.scale
    assert pair.origin.maker is not None
    if (
        error := allowance(*pair.origin.maker, Arithmetic(widened=subject.examiner.widened))
    ) is not None:
        bound = np.where(np.isinf(error.bound), error.bound, error.bound * scale)
        pair.leeway.admit_error(Error(bound, error.scatter * scale))
    pair.is_measured = True


def _admit_twins(
    subject: Subject, twins: Twins, pairs: list[TensorPair], measure: bool, exhaust: bool
) -> None:
    wanted, scale = MEASURING_TWINS if measure else 0, max(subject.examiner.settings.scale, 1)
    jumpy = {pair for pair in pairs if pair.origin.ties in (Ties.LOCAL, Ties.SPREAD)}

    def is_settled() -> bool:
        if (exhaust and pairs) or any(pair.leeway.typical_twins < wanted for pair in pairs):
            return False
        return not _failing(pairs) and not any(pair.far_elements(scale) for pair in jumpy)

    def admit(stage: Iterable[Twin], batch: int) -> bool:
        remaining = iter(stage)
        while not (settled := is_settled()):
            taken = 0
            for kind, outputs in islice(remaining, batch):
                taken += 1
                for pair, tensor in _beside(pairs, outputs):
                    pair.leeway.admit_twin(kind, tensor)
                    if pair in jumpy:
                        pair.note_echo(tensor)
                    pair.is_measured = pair.leeway.typical_twins >= MEASURING_TWINS
            if not taken:
                break
        return settled

    if admit(twins.first(), 1) or admit(twins.legal(), 1) or subject.examiner.is_hasty:
        return
    if (twins.are_cheap or not _is_gross(pairs)) and not (
        admit(twins.second(), 2) or _is_gross(pairs)
    ):
        admit(twins.third(), 3)


def _allow_stragglers(pair: TensorPair) -> None:
    """Errors that are fed back, as in a recurrence, have a longer tail than a few twins show."""
    leeway = pair.leeway
    over = pair.distance > leeway.allowed
    is_few = leeway.format is not None and over.sum() <= STRAGGLERS * leeway.count
    if is_few and (pair.distance[over] <= STRAGGLE * leeway.allowed[over]).all():
        leeway.allow(np.where(over, pair.distance, 0.0))


def _is_gross(pairs: list[TensorPair]) -> bool:
    """Whether many elements are so far off that no luck with twins would excuse them.

    In 16 bits that is not known of one which no twin has moved: a constant row can lose its mean.
    """

    def share(pair: TensorPair) -> float:
        allowed = pair.leeway.allowed
        is_known = (allowed > 0) | (pair.expected.itemsize != 2)
        return float(np.mean((finite(pair.distance) > GROSS * allowed) & is_known))

    smooth = (pair for pair in pairs if pair.origin.ties == Ties.NONE and pair.distance.size)
    return any(share(pair) > 0.25 for pair in smooth)


def _failing(pairs: Iterable[TensorPair]) -> list[TensorPair]:
    return [pair for pair in pairs if pair.fault() is not None]


def _beside(pairs: list[TensorPair], run: Outputs | None) -> list[tuple[TensorPair, Array | None]]:
    """Each pair with its tensor in another run. None stands for one that has changed its place."""
    positions = {pair.position for pair in pairs} if run is not None else set()
    found = {at: dict(elements.tensors(run[at])) for at in positions if run is not None}
    return [(pair, found[pair.position].get(pair.path)) for pair in pairs if found]


def _excuse_stalled_sums(pairs: list[TensorPair], stalled: Outputs | None) -> None:
    """What a plain loop in the declared type gives is useless, but it breaks no rule."""
    for pair, tensor in _beside(pairs, stalled):
        if tensor is not None and tensor.shape == pair.expected.shape:
            apart, rms = pair.distance_to(tensor), pair.leeway.rms
            pair.is_excused = math.isfinite(rms(apart)) and rms(apart) < rms(pair.distance) / 4


def _look_nearer(subject: Subject, twins: Twins, pairs: list[TensorPair]) -> None:
    """A result that is far from ours may be near the unrounded one, or near zero."""
    for pair, tensor in _beside(
        pairs, twins.unrounded() if any(p.origin.depth > 1 for p in pairs) else None
    ):
        if tensor is not None and tensor.shape == pair.expected.shape:
            unrounded = pair.distance_to(elements.as_declared(tensor, pair.expected))
            pair.nearest = np.minimum(pair.nearest, unrounded)
    for pair in (pair for pair in pairs if pair.leeway.format is not None):
        pair.negligible = least = format_of(FLOAT32).tiny
        if (maker := pair.origin.maker) is not None:
            sizes = [size for x in maker[0].inputs if is_float_tensor(x) and (size := peak(x))]
            # A large operand of a 16-bit result may be a mask, and then says nothing of its scale.
            operands = min(min(sizes, default=1), math.inf if pair.expected.itemsize > 2 else 1)
            pair.negligible = max(NEGLIGIBLE * operands, least)
            # What remains when terms cancel may be lost. The tail of a function is still a result.
            least = pair.negligible if maker[0].facts.blends else least
        elif not pair.leeway.scale:  # Zeros have no scale but that of what went into them.
            sizes = [
                size for x in subject.feeds.values() if is_float_tensor(x) and (size := peak(x))
            ]
            pair.negligible = max(NEGLIGIBLE * min([*sizes, 1]), least)
        pair.may_vanish = pair.leeway.scale <= least


def _tally(
    subject: Subject,
    oracle: OracleRun,
    actual: Sequence[Value],
    pairs: list[TensorPair],
    misfits: dict[int, Discrepancy],
    measure: bool,
) -> Judgement:
    settings, names, discrepancies = subject.examiner.settings, oracle.outputs.keys(), dict(misfits)
    by_output: list[list[TensorPair]] = [[] for _ in names]
    checked, total = [0] * len(names), [0] * len(names)
    for pair in pairs:
        at, fault = pair.position, pair.fault()
        by_output[at].append(pair)
        if fault is not None and at not in discrepancies:
            discrepancies[at] = pair.discrepancy(names[at], fault)
        total[at] += pair.leeway.count if pair.origin.is_padding else pair.expected.size
        checked[at] += pair.leeway.count
        if fault is None and not settings.is_fixed:
            checked[at] -= pair.far_elements(max(settings.scale, 1))
    for at, ours in enumerate(oracle.outputs):
        if not by_output[at] and elements.misfit(ours, actual[at]):
            total[at] = max(1, sum(x.size for _, x in elements.tensors(ours)))
    overall, rows = sum(checked) / sum(total) if any(total) else 1.0, []
    for at, own in enumerate(by_output):
        share = checked[at] / total[at] if total[at] else 1.0
        is_whole = bool(own) and checked[at] == sum(pair.leeway.count for pair in own)
        if at in discrepancies:
            verdict = Verdict.MISMATCH
        elif share >= ENOUGH_CHECKED or (
            overall >= ENOUGH_CHECKED and is_whole and all(pair.agrees_where_open() for pair in own)
        ):
            verdict = Verdict.MATCH
        else:
            verdict = Verdict.INCONCLUSIVE
        row = OutputRow(names[at], verdict, share)
        rows.append(with_figures(row, own) if measure or verdict != Verdict.MATCH else row)
    first = discrepancies[min(misfits or discrepancies)] if discrepancies else None
    return Judgement(first, rows, overall, pairs)


def tolerances(
    subject: Subject, oracle: OracleRun, actual: Sequence[Value] | None = None
) -> dict[str, Array]:
    """The most that `judge` would allow any backend, for each element. Infinite where it is open.

    Keys are `output_N` and the path of a tensor in it. A key that ends in `.any_shape` or
    `.signed_zeros` is a flag. Where `actual` fails only as a whole, `.weights`, `.limits` and
    `.most` hold the `Witness`.
    """
    fits = actual is not None and len(actual) == len(oracle.outputs)
    beside = zip(oracle.outputs, actual if actual and fits else oracle.outputs, strict=True)
    judged = [ours if elements.misfit(ours, theirs) else theirs for ours, theirs in beside]
    judgement = judge(subject, oracle, judged, exhaust=True)
    found = {f"output_{position}.any_shape": np.array(True) for position in judgement.free_shapes}
    is_derived = subject.narrow is None and not subject.examiner.settings.is_fixed
    with session_scope(subject.session):
        for pair in judgement.pairs:
            found[pair.key] = np.where(pair.counted, pair.leeway.allowed, np.inf)
            if pair.origin.depth == 0 and is_derived and is_float_tensor(pair.expected):
                found[f"{pair.key}.signed_zeros"] = np.array(True)
            if isinstance(witness := pair.fault(), Witness):
                parts = {"weights": witness.weights, "limits": witness.limits, "most": witness.most}
                found |= {
                    f"{pair.key}.{k}": np.asarray(x) for k, x in parts.items() if x is not None
                }
    return found
