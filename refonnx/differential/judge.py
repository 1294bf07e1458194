"""Whether a backend's outputs are ones that a sound backend could give."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from refonnx.differential import elements
from refonnx.differential.comparison import Discrepancy, Element
from refonnx.differential.examiner import Subject
from refonnx.differential.executed import is_float_tensor
from refonnx.differential.formats import FloatFormat, coarser, format_of
from refonnx.differential.oracle_run import OracleRun, Origin
from refonnx.differential.settings import Settings
from refonnx.differential.tolerance import variants
from refonnx.differential.tolerance.budgets import allowance
from refonnx.differential.tolerance.error_terms import magnitude, peak
from refonnx.runtime.outputs import Outputs
from refonnx.runtime.session import session_scope
from refonnx.values.dtypes import Array, Value
from refonnx.values.plain import to_plain

MARGIN = 4  # An element's tolerance is this multiple of its spread over the variants.
CHEAP_RUN = 2_000_000  # elements: up to this, a disagreement earns more variants before it stands
SAMPLES = 8

# In ULPs of an output's scale, by the bytes in the type: a distance that is as good as none, and
# the widest tolerance that still says something.
_CLOSE_AND_WIDE = {1: (1, 1), 2: (1, 16), 4: (128, 256), 8: (256, 4096)}


@dataclass(frozen=True, slots=True)
class Judgement:
    discrepancy: Discrepancy | None
    total: int = 0  # elements
    masked: int = 0  # at open points
    loose: int = 0  # within a tolerance that is too wide to mean much

    @property
    def checked(self) -> float:
        return 1 - (self.masked + self.loose) / self.total if self.total else 1.0


@dataclass(slots=True)
class _Pair:
    """One tensor of one output."""

    position: int
    path: str
    expected: Array
    actual: Array
    origin: Origin
    open: Array = field(init=False)
    distance: Array = field(init=False)
    allowed: Array = field(init=False)

    def __post_init__(self) -> None:
        mask = self.origin.mask
        self.open = np.broadcast_to(mask is not None and mask, self.expected.shape)
        self.distance = np.where(self.open, 0.0, elements.distances(self.expected, self.actual))
        self.allowed = np.zeros(self.expected.shape)

    def allow(self, tolerance: Array | float) -> None:
        self.allowed = np.maximum(self.allowed, tolerance)

    @property
    def key(self) -> str:
        return f"output_{self.position}{self.path}"

    @property
    def wrong(self) -> Array:
        return self.distance > self.allowed


def judge(subject: Subject, oracle: OracleRun, actual: Sequence[Value]) -> Judgement:
    names = oracle.outputs.keys()
    if len(actual) != len(names):
        ours, theirs = f"{len(names)} outputs", f"{len(actual)} outputs"
        return Judgement(Discrepancy("", "", "structure", ours, theirs))

    settings, runs = subject.examiner.settings, partial(variants.variants, subject)
    with session_scope(subject.session):
        pairs, unshaped = [], 0
        for position, (ours, origin) in enumerate(zip(oracle.outputs, oracle.origins, strict=True)):
            theirs = actual[position]
            found = elements.misfit(ours, theirs)
            if found and found.kind == "shape" and _shape_may_vary(oracle, position, runs):
                found = elements.misfit(ours, theirs, shapes=False)
                unshaped += max(1, sum(x.size for _, x in elements.tensors(ours)))
            elif not found:
                pairs += _pairs(position, ours, theirs, origin)
            if found:
                how = found.path, found.kind, found.expected, found.actual
                return Judgement(Discrepancy(names[position], *how))
        if settings.is_fixed:
            _fix_tolerances(pairs, settings)
        else:
            _derive_tolerances(pairs, subject, runs, oracle.elements)
            more = subject.examiner.slack() if any(pair.wrong.any() for pair in pairs) else {}
            for pair in (pair for pair in pairs if pair.key in more):
                pair.allowed = pair.allowed + more[pair.key]
        return _tally(pairs, names, settings, unshaped)


def tolerances(subject: Subject, oracle: OracleRun) -> dict[str, Array]:
    """The most that `judge` would allow any backend, for each element. Infinite where it is open.

    Keys are `output_N` and the path of a tensor in it. A key that ends in `.any_shape` or
    `.signed_zeros` is a flag.
    """
    settings, runs = subject.examiner.settings, partial(variants.variants, subject)
    found, pairs = {}, []
    with session_scope(subject.session):
        for position, (ours, origin) in enumerate(zip(oracle.outputs, oracle.origins, strict=True)):
            pairs += _pairs(position, ours, ours, origin)
            if _shape_may_vary(oracle, position, runs):
                found[f"output_{position}.any_shape"] = np.array(True)
        for pair in pairs:  # Nothing passes, so every means is used.
            pair.distance = np.full(pair.expected.shape, np.inf)
        if settings.is_fixed:
            _fix_tolerances(pairs, settings)
        else:
            _derive_tolerances(pairs, subject, runs, oracle.elements)
    for pair in pairs:
        found[pair.key] = np.where(pair.open, np.inf, pair.allowed)
        moved = pair.origin.depth == 0 and settings.narrow is None and not settings.is_fixed
        if moved and is_float_tensor(pair.expected):
            found[f"{pair.key}.signed_zeros"] = np.array(True)
    return found


def _pairs(position: int, ours: Value, theirs: Value, origin: Origin) -> list[_Pair]:
    theirs = elements.as_tensor(theirs) if isinstance(ours, np.ndarray) else theirs
    both = zip(elements.tensors(ours), elements.tensors(theirs), strict=True)
    return [
        _Pair(position, path, expected, actual, origin) for (path, expected), (_, actual) in both
    ]


Runs = Callable[[range], Iterable[Outputs | None]]


def _shape_may_vary(oracle: OracleRun, position: int, runs: Runs) -> bool:
    """Because it is open, or because it follows from a near-tie, as NonZero's can."""
    origin, ours = oracle.origins[position], oracle.outputs[position]
    if origin.open_shape or origin.depth < 2:
        return origin.open_shape

    def shapes(value: Value) -> list[tuple[int, ...]]:
        return [x.shape for _, x in elements.tensors(value)]

    # Two equal elements part only in a run that moves them in opposite directions.
    seeds = variants.FIRST_SEEDS if oracle.elements > CHEAP_RUN else variants.MORE_SEEDS
    perturbed = runs(range(seeds))
    return any(run is None or shapes(run[position]) != shapes(ours) for run in perturbed)


def _fix_tolerances(pairs: list[_Pair], settings: Settings) -> None:
    for pair in (pair for pair in pairs if is_float_tensor(pair.expected)):
        size = magnitude(pair.expected)
        ulps = (settings.ulps or 0) * format_of(pair.expected.dtype).ulp(size)
        pair.allow((settings.atol or 0) + (settings.rtol or 0) * size + ulps)


def _derive_tolerances(pairs: list[_Pair], subject: Subject, runs: Runs, cost: int) -> None:
    """Raise each tolerance, by ever dearer means, until the outputs pass or the means run out."""
    settings = subject.examiner.settings
    direct: list[_Pair] = []
    deep: list[_Pair] = []
    for pair in pairs:
        if settings.narrow is not None and is_float_tensor(pair.expected):
            pair.allow(_format(pair, settings).ulp(magnitude(pair.expected)))
        elif pair.origin.depth == 0 and is_float_tensor(pair.expected):
            flipped = elements.zero_signs_differ(pair.expected, pair.actual) & ~pair.open
            pair.distance = np.where(flipped & (pair.distance == 0), math.ulp(0.0), pair.distance)
        if pair.distance.any() and (pair.origin.depth or settings.narrow is not None):
            alone = pair.origin.maker and settings.narrow is None and not pair.path
            (direct if alone else deep).append(pair)
    for pair in direct:
        assert pair.origin.maker is not None
        if (budget := allowance(*pair.origin.maker)) is not None:
            pair.allow(_scaled(budget, settings.scale))
    if any(pair.wrong.any() for pair in direct) and (
        run := variants.flushed(subject.session, subject.feeds)
    ):
        for pair in direct:
            pair.allowed = pair.allowed + _spread(pair, run)
    for seeds in (range(variants.FIRST_SEEDS), range(variants.FIRST_SEEDS, variants.MORE_SEEDS)):
        if not deep or (seeds.start and (cost > CHEAP_RUN or not any(p.wrong.any() for p in deep))):
            return
        for run in runs(seeds):
            for pair in deep if run is not None else ():
                pair.allow(MARGIN * _spread(pair, run))
            # Tolerances only grow, and a close result is checked however wide they would become.
            if not any((pair.wrong | _is_far(pair, settings)).any() for pair in deep):
                return


def _scaled(budget: Array, scale: float) -> Array:
    return np.where(np.isinf(budget), budget, budget * scale)


def _spread(pair: _Pair, run: Any) -> Array | float:
    variant = dict(elements.tensors(run[pair.position])).get(pair.path)
    if variant is None or variant.shape != pair.expected.shape:
        return math.inf
    return elements.spread(pair.expected, variant)


def _format(pair: _Pair, settings: Settings) -> FloatFormat:
    return coarser(pair.expected.dtype, settings.narrow)


def _yardsticks(pair: _Pair, settings: Settings) -> tuple[Any, Any]:
    """The distance that is as good as none, and the tolerance that is too wide, per element."""
    if not is_float_tensor(pair.expected):
        return 0.0, 1.0
    f, size = _format(pair, settings), magnitude(pair.expected)
    largest = size.max(initial=f.tiny)
    typical = largest * math.sqrt(np.mean((size / largest) ** 2)) if size.size else 0.0
    unit = f.eps * np.maximum(size, max(typical, f.tiny / f.eps))
    close, wide = _CLOSE_AND_WIDE[f.dtype.itemsize]
    widest = wide * unit
    if pair.origin.maker is not None:
        # One node's budget stands, also where the result cancels or is a tail, unless it is so
        # large that it rivals the operands.
        node = pair.origin.maker[0]
        operands = [peak(node.inputs[index]) for index in node.float_positions()]
        widest = np.maximum(widest, np.maximum(size, max([typical, 1.0, *operands])) / 16)
    return close * unit, widest * max(settings.scale, 1)


def _is_far(pair: _Pair, settings: Settings) -> Array:
    return pair.distance > _yardsticks(pair, settings)[0]


def _tally(
    pairs: list[_Pair], names: Sequence[str], settings: Settings, unshaped: int
) -> Judgement:
    discrepancy, total, masked, loose = None, unshaped, unshaped, 0
    for pair in pairs:
        total += pair.expected.size
        masked += int(pair.open.sum())
        if pair.wrong.any():
            discrepancy = discrepancy or _discrepancy(pair, names[pair.position])
        elif pair.distance.any() and not settings.is_fixed:
            close, wide = _yardsticks(pair, settings)
            loose += int(((pair.distance > close) & (pair.allowed > wide)).sum())
    return Judgement(discrepancy, total, masked, loose)


def _discrepancy(pair: _Pair, name: str) -> Discrepancy:
    wrong = np.flatnonzero(pair.wrong)
    distance, allowed = pair.distance.ravel()[wrong], pair.allowed.ravel()[wrong]
    order = np.lexsort((-distance, -(distance / allowed)))[:SAMPLES]
    worst = []
    for at in order:
        index = tuple(map(int, np.unravel_index(wrong[at], pair.expected.shape)))
        values = to_plain(pair.expected[index]), to_plain(pair.actual[index])
        worst.append(Element(index, *values, float(distance[at]), float(allowed[at])))
    size = pair.expected.size
    return Discrepancy(name, pair.path, "value", wrong=wrong.size, size=size, worst=tuple(worst))
