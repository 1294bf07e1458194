"""Regions of the user's own models, for a campaign to mutate."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from onnx import inliner

from refonnx.differential.examiner import Examiner, Subject
from refonnx.differential.replays import Replays
from refonnx.errors import RefOnnxError
from refonnx.runtime.load import self_contained
from refonnx.runtime.sample import sample_feeds
from refonnx.runtime.session import Session, graph_of
from refonnx.runtime.violations import without_model_warnings
from refonnx.strategies.grow import can_draw
from refonnx.strategies.options import Options, Region
from refonnx.strategies.patterns.regions import scaled_forms

LENGTHS = (4, 12, 36)  # in nodes: a fusion of neighbours, a norm, an attention block
MOST_REGIONS = 400  # of one model


def regions_of(paths: Sequence[Path]) -> tuple[Region, ...]:
    """Distinct ones, and the same for the same models. A model that gives none is an error."""
    regions: list[Region] = []
    for path in paths:
        with without_model_warnings():
            found = list(dict.fromkeys(_regions_in(path)))
        if not found:
            raise RefOnnxError(f"{path} has no run of nodes on tensors that can be scaled down")
        regions += found[:: -(-len(found) // MOST_REGIONS)]
    return tuple(dict.fromkeys(regions))


def _regions_in(path: Path) -> Iterator[Region]:
    model = self_contained(path)
    session = Session(model)
    if model.functions:
        session = Session(model := inliner.inline_local_functions(model))
    replays = Replays(Subject(Examiner(None), model, session, sample_feeds(graph_of(session), {})))
    steps = replays.working(replays.steps_for(None))
    runs = [
        steps[start : start + length]
        for length in LENGTHS
        for start in range(0, max(len(steps) - length // 2, 1), length // 2)
    ]
    usable: dict[Region, bool] = {}
    options = Options(opset={"com.microsoft": 1})
    for run, values in replays.distinct([run for run in runs if run]):
        for region in scaled_forms(*case) if (case := replays.case(run, values)) else ():
            if region not in usable:
                usable[region] = can_draw(options, region)
            if usable[region]:
                yield region
                break
